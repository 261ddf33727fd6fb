//! The operator, installed with Helm and running as a pod under the chart's own ServiceAccount.

mod chart;
mod config;
mod credentials;
mod day_two;
mod deletion;
mod fleet;
mod jobs;
mod orders;
mod patches;
pub mod remote;
mod rolls;

use crate::operator_rig::{CHART, IMAGE, OPERATOR, helm, items, waits_for};
