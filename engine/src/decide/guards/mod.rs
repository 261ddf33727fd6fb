//! The rules that keep a cluster safe. Each says why something must wait, and none records an event.

pub mod approval;
pub mod budget;
pub mod fence;
pub mod freshness;
pub mod order;
pub mod permission;
pub mod pods;
pub mod quorum;
pub mod repair;
pub mod takedown;
