//! What differs between the daemon on a cluster file and the operator.

use driftlog_engine::{
    decide::{HookStep, Report, TalosStep},
    log::{DeletionStage, Step},
    spec::ClusterSpec,
};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::clients::{
    credentials::{Access, Resolver},
    talos::TalosClient,
};

pub(crate) trait Host: Resolver {
    fn access(&self, cluster: &str, spec: &ClusterSpec) -> Access;

    /// Dropping the future cancels the step, as far as that can be done.
    fn run_step<'a>(
        &'a self,
        cluster: &'a str,
        step: &'a TalosStep,
        talos: &'a TalosClient,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report>;

    fn run_hook<'a>(
        &'a self,
        cluster: &'a str,
        step: &'a HookStep,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report>;

    /// The output of hooks, where the host has it. It may hold secrets, so it stays out of the log.
    fn failed_hooks(&self) -> Vec<FailedHook> {
        Vec::new()
    }

    /// Removes the Jobs or Secrets that the host made for a deleted cluster, if it makes any.
    fn clean_up<'a>(&'a self, _cluster: &'a str, _stage: DeletionStage) -> BoxFuture<'a, ()> {
        Box::pin(std::future::ready(()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedHook {
    pub cluster: String,
    pub operation: String,
    pub step: Step,
    pub last_lines: Vec<String>,
}
