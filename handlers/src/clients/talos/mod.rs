//! The Talos API: credentials, connections, and readings of the cluster and its machines.

mod client;
mod config;
mod day_two;
pub(crate) mod live_config;
pub(crate) mod maintenance;
pub(crate) mod node;
pub(crate) mod probe;

pub(crate) use client::TalosClient;
pub(crate) use config::Talosconfig;
pub(crate) use node::{CallError, Node, POD_IMAGES, SYSTEM_IMAGES};
pub(crate) use probe::pulse;
