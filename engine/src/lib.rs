//! driftlog's specs, events, state and decisions. No I/O, no clock, no randomness.
//!
//! [`State::apply`] folds the log, and [`decide`] turns that state, the latest [`Readings`] and the
//! time into events and [`Task`]s. This crate serves the `driftlog` binary and is no stable API.

pub mod audit;
mod backup_name;
mod comparison;
mod compatibility;
mod component;
pub mod config;
mod decide;
mod drift;
mod event;
pub mod fleet;
pub mod gate;
mod health;
mod hold;
mod image;
mod import;
mod install_log;
mod installer;
pub mod intake;
mod machine;
mod narrate;
mod node_plan;
mod order;
mod past;
pub mod path;
mod patience;
mod problem;
mod projection;
mod readings;
pub mod removals;
pub mod resources;
pub mod runtime;
mod scalar;
pub mod spec;
mod state;
pub mod status;
mod step;
mod task;
mod version;
mod warning;
pub mod window;
pub mod yaml;

pub use backup_name::BackupName;
pub use comparison::{Comparison, ConfigSource, ConfigSources, DeclaredConfig, LiveConfig, Offer, Slot};
pub use compatibility::Refusal;
pub use component::version_of;
pub(crate) use decide::Fitness;
pub use decide::{Decision, Preview, Verdict, Watch, decide, preview};
pub use drift::{Drift, DriftKind};
pub use event::{Absence, Event, Origin, Outcome, Proposal, Record};
pub use health::{AccessFacts, Certificate, Concern};
pub use hold::{Blocker, Hold};
pub use import::{Imported, import};
pub use install_log::{InstallHistory, LogMark};
pub use machine::{Build, Health, NodeFacts, NodeId, Role};
pub use narrate::narrate;
pub use node_plan::{BackupPlan, ConfigPlan, InstallPlan, JoinPlan, NodePlan};
pub use order::{Order, OrderError, declare, give_order, submit, withdraw};
pub use past::{Checkpoint, PastOperation};
pub use patience::Obstacle;
pub use problem::{Failure, Problem};
pub use readings::*;
pub use scalar::{Seq, Span, Time, bounded_name, clip, sha256_hex, shell_word};
pub use state::{DeletionStage, State};
pub use step::{Step, StepId};
pub use task::{
    ApplyMode, BackupPlace, Chore, ChoreAction, ConfigInput, HookStep, KubernetesAction, LeaseWrite, Payload,
    Placement, Report, TalosAction, TalosStep, Task,
};
pub use version::Version;
pub use warning::Warning;
