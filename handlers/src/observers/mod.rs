//! Tasks that watch a cluster and send what they see to the daemon.

pub(crate) mod access;
pub(crate) mod gates;
pub(crate) mod kubernetes;
mod poll_schedule;
pub(crate) mod talos;
mod update;

pub(crate) use poll_schedule::{PollSchedule, WatchRequest};
pub(crate) use update::{Update, UpdateSender};
