//! Carries out the tasks that the engine orders. Every task checks the current state first, so it can run twice.

mod attempt;
pub(crate) mod kubernetes;
pub(crate) mod local;
pub(crate) mod previous_configs;
pub mod talos;
