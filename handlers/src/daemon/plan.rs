//! Makes the plans that `driftlog plan --namespace` asks an operator for.

use std::{collections::BTreeMap, sync::Arc};

use driftlog_engine::{
    config::PublicValues, model::split_key, report::ClusterStatus, runtime::Declared, spec::Declaration,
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
    host: Arc<dyn Host>,
    declaration: Declaration,
    declared: Declared,
    past: PastOwnership,
    status: ClusterStatus,
}

/// For each cluster, what its plan is made from, or why none can be made.
pub(crate) type PlanInputs = Vec<(String, Result<PlanInput, DryRunError>)>;

impl Plans {
    pub fn add(&mut self, cluster: &str, plan: Result<PlanReport, DryRunError>) {
        match plan {
            Ok(report) => _ = self.clusters.insert(cluster.to_owned(), report),
            Err(why) => self.unseen.push(format!("{cluster}: {why}")),
        }
    }

    pub(crate) async fn of(inputs: PlanInputs) -> Self {
        let plan = |(cluster, input): (String, Result<PlanInput, DryRunError>)| async {
            let plan = async { input?.plan(&cluster).await }.await;
            (cluster, plan)
        };
        let (mut plans, mut made) =
            (Self::default(), futures::stream::iter(inputs).map(plan).buffered(PLANS_AT_ONCE));
        while let Some((cluster, plan)) = made.next().await {
            plans.add(&cluster, plan);
        }
        plans
    }
}

impl Daemon {
    pub(super) fn plan_inputs(&self, namespace: &str, only: Option<&str>) -> PlanInputs {
        let is_wanted = |key: &&String| split_key(key).0 == namespace && only.is_none_or(|only| only == *key);
        let input = |key: &String| Some((key.clone(), self.plan_input(key, self.declared[key].as_ref()?)));
        self.declared.keys().filter(is_wanted).filter_map(input).collect()
    }

    fn plan_input(&self, key: &str, declared: &Declared) -> Result<PlanInput, DryRunError> {
        // A plan for an earlier spec would be taken for the plan of the one that the person sees.
        let declaration = self.state().declaration_to_plan(key).filter(|_| declared.declaration.is_some());
        Ok(PlanInput {
            host: self.host.clone(),
            declaration: declaration.ok_or(DryRunError::NotAccepted)?.map_err(DryRunError::Unreachable)?,
            declared: declared.clone(),
            past: PastOwnership { key: self.ownership_key.clone(), nodes: self.state().owned_values(key) },
            status: self
                .state()
                .cluster_status(key, self.decisions.get(key))
                .ok_or(DryRunError::NotAccepted)?,
        })
    }
}

impl PlanInput {
    async fn plan(self, cluster: &str) -> Result<PlanReport, DryRunError> {
        let Self { host, declaration, declared, past, status } = self;
        let input = DryRun {
            declaration: &declaration,
            config: &declared.config,
            past,
            // Whoever asks may have no right to read the configs, so no value counts as public.
            public: &PublicValues::default(),
            schematics: &declared.schematics,
        };
        let mut report = dry_run(host, cluster, input).await?;
        report.preview.add_status(&status);
        Ok(report)
    }
}
