//! The part of the Talos and COSI gRPC API that driftlog calls and the lab serves.
//!
//! Names and field numbers are those of Talos 1.8 to 1.14, between which none conflict.
//!
//! `generated/` is made from `api/` by `tests/generated.rs`. It is kept in Git, because the generator would add a
//! tenth to the time of a first build.

mod codec;

#[allow(clippy::all, reason = "generated code")]
mod generated {
    include!("generated/api.rs");
}

pub use generated::*;
