//! Turns readings into events. These rules record what is so, and start no work on a node.

pub mod access;
pub mod attribution;
pub mod configs;
pub mod drift;
pub mod exclusion;
pub mod health;
pub mod identity;
pub mod installs;
pub mod memory;
pub mod nodes;
pub mod ownership;
pub mod vitals;
pub mod warnings;
