//! Runs operations. The runner names no step and no kind of operation: it works from each step's traits,
//! precondition and progress, and from each operation's policy and plan.
//!
//! Read it from the outside in: `queue`, `operation`, `scheduler`, `attempt`.

mod attempt;
mod operation;
pub mod queue;
mod scheduler;
