//! The latest look at a cluster. Readings are not stored: a restarted daemon looks again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    AccessReading, Comparison, ConfigLoad, DeclaredConfig, DeclaredError, GateReading, KubernetesAction,
    KubernetesReading, Machine, NodeInputs, Outage, Report, Sample, StatusAnchor, SuppliedConfig,
    TalosReading,
};
use crate::{
    log::{DeletionStage, StepId, Warning},
    model::{NodeId, Seq, Time},
    spec::ConfigInput,
};

#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// Who this daemon is in the cluster's Lease.
    pub holder: String,
    /// The Kubernetes Node that this daemon runs on, if that is in this cluster.
    pub own_node: Option<String>,
    /// The daemon's volume is attached by a CSI driver, so it works only while that driver's pods can run.
    pub own_volume_is_attached: bool,
    pub talos: Option<Result<TalosReading, Outage>>,
    /// By the address that was asked.
    pub machines: BTreeMap<String, Sample<Machine>>,
    pub kubernetes: Option<Sample<KubernetesReading>>,
    /// `None` if the cluster declares none.
    pub declared_config: Option<Result<Arc<DeclaredConfig>, DeclaredError>>,
    /// The files or objects of the last usable declared config.
    pub config_sources: BTreeSet<String>,
    /// Those that the usable config before it had, and it lacks.
    pub removed_config_sources: Vec<String>,
    pub config_load: ConfigLoad,
    /// [`Readings::follow_state`] keeps them current.
    pub node_inputs: BTreeMap<NodeId, Arc<NodeInputs>>,
    /// Who last changed the declared config.
    pub config_author: String,
    pub config_revision: Option<String>,
    /// By address. [`Readings::compare_configs`] keeps them current.
    pub comparisons: BTreeMap<String, Comparison>,
    /// The configs that operations supply in place of the declared ones.
    pub offers: BTreeMap<ConfigInput, SuppliedConfig>,
    pub access: Option<AccessReading>,
    /// The task of an attempt that began after this record was never stopped and started again.
    pub unbroken_since: Seq,
    /// This daemon was started for one command, so it corrects no drift and runs no schedule.
    pub commands_only: bool,
    /// The files have been edited, and the daemon waits for them to stop changing.
    pub edit_pending: bool,
    /// The cluster file or the TalosCluster cannot be used as it is now, so an older spec is in force.
    pub edit_refused: bool,
    /// The operations whose command is still running and following them.
    pub attended: BTreeSet<String>,
    /// Input that the host could not use, such as a file that matches no node.
    pub warnings: Vec<Warning>,
    pub gates: Option<GateReading>,
    /// `None` for a cluster file, which has no status object.
    pub status_anchor: Option<StatusAnchor>,
    /// What running tasks last said, and when.
    pub reports: BTreeMap<StepId, (Time, Report)>,
    /// Why a task that has no step to report on keeps failing.
    pub errors: BTreeMap<KubernetesAction, String>,
    /// The stage of a deletion whose clean-up task has finished.
    pub cleaned_up: Option<DeletionStage>,
}

impl Readings {
    /// Stores a reading. The Lease counts as renewed no later than when this version of it was first seen, so that a
    /// holder whose clock is ahead cannot keep it for longer than any other.
    pub fn set_kubernetes(&mut self, mut sample: Sample<KubernetesReading>, now: Time) {
        let known = self.kubernetes.as_ref().and_then(|known| known.result.as_ref().ok()?.lease.as_ref());
        if let Some(lease) = sample.result.as_mut().ok().and_then(|reading| reading.lease.as_mut()) {
            let same = known.filter(|known| known.resource_version == lease.resource_version);
            lease.renewed = same.map_or(lease.renewed, |same| same.renewed).min(now);
        }
        self.kubernetes = Some(sample);
    }

    /// Call when the clock has been set back to `now`, so that nothing seems to be from the future.
    pub fn set_clock_back(&mut self, now: Time) {
        let samples = self.machines.values_mut().map(|sample| &mut sample.at);
        let times = samples.chain(self.kubernetes.as_mut().map(|sample| &mut sample.at));
        times.chain(self.reports.values_mut().map(|(at, _)| at)).for_each(|time| *time = now.min(*time));
    }
}

impl Readings {
    /// Stores the declared config, and notes which of its files or objects have gone.
    pub fn set_declared_config(&mut self, config: Option<Result<Arc<DeclaredConfig>, DeclaredError>>) {
        if let Some(Ok(declared)) = &config {
            let before = std::mem::replace(&mut self.config_sources, declared.sources());
            self.removed_config_sources = before.difference(&self.config_sources).cloned().collect();
        }
        self.declared_config = config;
        self.compare_configs();
    }

    /// Call before deciding. Rendering is too slow to repeat at every decision, so only what changed is redone.
    pub fn compare_configs(&mut self) {
        let offered = self.offers.values_mut().map(|offer| (Some(&offer.config), &mut offer.comparisons));
        for (declared, comparisons) in offered.chain([(self.declared_config.as_ref(), &mut self.comparisons)])
        {
            let mut earlier = std::mem::take(comparisons);
            let Some(Ok(declared)) = declared else { continue };
            for (address, sample) in &self.machines {
                if let Ok(machine @ Machine { config: Ok(live), .. }) = &sample.result {
                    let node = self.node_inputs.get(&machine.id);
                    let kept = earlier
                        .remove(address)
                        .filter(|comparison| comparison.is_of(declared, live, machine, node));
                    comparisons.insert(
                        address.clone(),
                        kept.unwrap_or_else(|| Comparison::new(declared, live, machine, node)),
                    );
                }
            }
        }
    }
}
