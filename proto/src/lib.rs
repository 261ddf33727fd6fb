//! The part of the Talos and COSI gRPC API that driftlog calls and the lab serves.
//!
//! Names and field numbers are those of Talos 1.8 to 1.14, between which none conflict.

#![allow(clippy::all, reason = "generated code")]

include!(concat!(env!("OUT_DIR"), "/api.rs"));
