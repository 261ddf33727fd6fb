//! Makes the plans that `driftlog plan --namespace` asks an operator for.

use std::{collections::BTreeMap, sync::Arc};

use driftlog_engine::{
    config::PublicValues, log::Hold, model::split_key, report::ClusterStatus, runtime::Declared,
    spec::Declaration,
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::{Daemon, DryRun, DryRunError, Host, PastOwnership, PlanReport, dry_run};

/// Each plan opens its own connections to every node, beside those of the daemon.
const PLANS_AT_ONCE: usize = 4;

#[derive(Default, Serialize, Deserialize)]
pub struct Plans {
    pub clusters: BTreeMap<String, PlanReport>,
    /// Why each other cluster could not be read.
    pub unseen: Vec<String>,
}

/// A copy of what the daemon knows of a cluster, so that the plan is made outside its loop.
pub(crate) struct PlanInput {
    cluster: String,
    host: Arc<dyn Host>,
    declaration: Result<Declaration, Box<Hold>>,
    declared: Declared,
    past: PastOwnership,
    status: ClusterStatus,
}

impl Plans {
    pub fn add(&mut self, cluster: &str, plan: Result<PlanReport, DryRunError>) {
        match plan {
            Ok(report) => _ = self.clusters.insert(cluster.to_owned(), report),
            Err(why) => self.unseen.push(format!("{cluster}: {why}")),
        }
    }

    pub(crate) async fn of(inputs: Vec<PlanInput>) -> Self {
        let (mut plans, mut made) =
            (Self::default(), futures::stream::iter(inputs).map(PlanInput::plan).buffered(PLANS_AT_ONCE));
        while let Some((cluster, plan)) = made.next().await {
            plans.add(&cluster, plan);
        }
        plans
    }
}

impl Daemon {
    pub(super) fn plan_inputs(&self, namespace: &str, only: Option<&str>) -> Vec<PlanInput> {
        let is_wanted = |key: &&String| split_key(key).0 == namespace && only.is_none_or(|only| only == *key);
        let input = |key: &String| {
            Some(PlanInput {
                cluster: key.clone(),
                host: self.host.clone(),
                declaration: self.state().declaration_to_plan(key)?,
                declared: self.declared[key].clone()?,
                past: PastOwnership {
                    key: self.ownership_key.clone(),
                    nodes: self.state().owned_values(key),
                },
                status: self.state().cluster_status(key, self.decisions.get(key))?,
            })
        };
        self.declared.keys().filter(is_wanted).filter_map(input).collect()
    }
}

impl PlanInput {
    async fn plan(self) -> (String, Result<PlanReport, DryRunError>) {
        let Self { cluster, host, declaration, declared, past, status } = self;
        let plan = async {
            let input = DryRun {
                declaration: &declaration.map_err(DryRunError::Unreachable)?,
                config: &declared.config,
                past,
                // Whoever asks may have no right to read the configs, so no value counts as public.
                public: &PublicValues::default(),
                schematics: &declared.schematics,
            };
            let mut report = dry_run(host, &cluster, input).await?;
            report.preview.add_status(&status);
            Ok(report)
        };
        let plan = plan.await;
        (cluster, plan)
    }
}
