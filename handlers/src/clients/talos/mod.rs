//! The Talos API: credentials, connections, calls, and readings of the cluster and its machines.

mod calls;
mod client;
mod config;
pub(crate) mod live_config;
pub(crate) mod maintenance;
pub(crate) mod node;
pub(crate) mod probe;
pub(crate) mod rendered;

pub(crate) use calls::{POD_IMAGES, SYSTEM_IMAGES};
pub(crate) use client::TalosClient;
pub(crate) use config::Talosconfig;
pub(crate) use node::{CallError, Node};
