#[macro_use]
mod matching;

mod cluster_file;
mod decisions;
mod fuzz;
mod gates;
mod guards;
mod lifecycle;
mod memory_log;
mod moments;
mod operation_view;
mod path;
mod removals;
mod samples;
mod simulation;
mod windows;
mod wording;

/// The tests use most of the engine.
mod prelude {
    pub use driftlog_engine::{
        config::{self, ConfigSource, Slot},
        decide::*,
        log::*,
        model::*,
        report::*,
        runtime::*,
        spec::{self, ConfigInput, DriftKind, gate},
        state::*,
        talos::*,
    };

    pub use crate::matching::*;
}

/// With musl's own allocator, the seeds take twice as long.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
