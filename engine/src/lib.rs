//! driftlog's specs, events, state and decisions. No I/O, no clock, no randomness.
//!
//! [`state::State::apply`] folds the log, and [`decide::decide`] turns that state, the latest readings and the
//! time into events and tasks. This crate serves the `driftlog` binary and is no stable API.
//!
//! The modules are layers. Each may use only those that are listed before it.

pub mod model;

pub mod config;

pub mod talos;

pub mod spec;

pub mod log;

pub mod state;

pub mod decide;

pub mod fleet;

pub mod runtime;

pub mod report;
