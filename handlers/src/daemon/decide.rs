//! Gives the engine the log and the readings to decide on: first each cluster, then the FleetRollouts.

use std::sync::Arc;

use driftlog_engine::{
    decide::{Readings, StatusAnchor},
    fleet::decide_fleets,
    log::{Event, Hold, Proposal},
    model::Time,
    runtime::{self, Journal},
    state::State,
};
use driftlog_store as store;

use super::{ClusterRuntime, Daemon, Declared, Input, cluster_runtime::cluster_span};
use crate::observers::UpdateSender;

/// A pass takes a few rounds for each wave that begins or ends in it.
const MAX_FLEET_ROUNDS: usize = 200;

impl Daemon {
    /// Decides until nothing more follows. All of it goes to disk in one batch.
    pub(super) fn decide(&mut self, cluster: &str, now: Time) -> Result<(), store::Error> {
        let Some(declared) = self.declared.get(cluster) else { return Ok(()) };
        if runtime::is_left_alone(self.state(), cluster, self.only_for.as_deref()) {
            return Ok(());
        }
        let _span = cluster_span(cluster).entered();
        let status_anchor = match declared.as_ref().and_then(|declared| declared.anchor.clone()) {
            Some(anchor) => Some(StatusAnchor { log_is_behind: self.is_behind(anchor.as_ref())?, anchor }),
            None => None,
        };
        let decision = runtime::converge(&mut Deciding { daemon: self, status_anchor }, cluster, now);
        let earlier = self.decisions.remove(cluster).unwrap_or_default();
        trace_holds(&earlier.holds, decision.as_ref().map_or(&[], |decision| &decision.holds));
        self.decisions
            .extend(decision.map(|decision| (cluster.to_owned(), decision.continuing(&earlier, now))));
        Ok(())
    }

    /// A FleetRollout judges its clusters by their decisions, so those must be current.
    pub(super) fn decide_fleets(&mut self, now: Time) -> Result<(), store::Error> {
        if self.only_for.is_some() || self.rollouts.is_empty() {
            return Ok(());
        }
        for _ in 0..MAX_FLEET_ROUNDS {
            let clusters = self.declared.iter().map(|(name, declared)| {
                (
                    name.as_str(),
                    declared.as_ref().map(|declared| declared.candidate(self.decisions.get(name))),
                )
            });
            let decision = decide_fleets(self.log.state(), &self.rollouts, &clusters.collect(), now);
            self.fleet_wake = decision.wake;
            if decision.events.is_empty() {
                self.rollouts.retain(|_, declared| declared.is_some());
                return Ok(());
            }
            let before = self.state().fleet_marks();
            for (cluster, proposal) in decision.events {
                self.stage(cluster.as_deref(), vec![proposal], now);
            }
            let after = self.state().fleet_marks();
            for cluster in before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key))
            {
                self.decide(cluster, now)?;
                self.pass.clusters.insert(cluster.clone());
            }
        }
        // The rest waits for the next pass, so that clusters and commands are still served.
        crate::health::report("the decisions about the FleetRollouts do not come to an end".into());
        Ok(())
    }

    /// A cluster whose credentials have moved gets a new runtime, so that no reading from the old ones is used.
    fn ensure_runtime(&mut self, cluster: &str) {
        let Some(spec) = self.log.state().spec(cluster) else { return };
        let access = self.host.access(cluster, spec);
        if self.runtimes.get(cluster).is_some_and(|runtime| runtime.access == access) {
            return;
        }
        self.last_generation += 1;
        let (daemon, name, generation) = (self.handle(), cluster.to_owned(), self.last_generation);
        let deliver = Arc::new(move |update| daemon.send(Input::Update(name.clone(), generation, update)));
        let updates = UpdateSender { cluster: cluster.to_owned(), head: self.head.clone(), deliver };
        let mut runtime = ClusterRuntime::new(access, self.host.clone(), updates);
        runtime.generation = generation;
        runtime.configs.key = self.ownership_key.clone();
        runtime.snapshot_folder = self.log.snapshot_folder();
        // The holder includes the cluster's name, so that two names for one cluster cannot both hold its Lease.
        runtime.readings.holder = format!("{}/{cluster}", self.log.holder());
        runtime.readings.unbroken_since = self.state().seq();
        runtime.readings.commands_only = self.only_for.is_some();
        self.runtimes.insert(cluster.to_owned(), runtime);
    }
}

fn trace_holds(before: &[Hold], after: &[Hold]) {
    if tracing::enabled!(tracing::Level::DEBUG) {
        before
            .iter()
            .filter(|hold| !after.contains(hold))
            .for_each(|hold| tracing::debug!(%hold, "hold ended"));
        after
            .iter()
            .filter(|hold| !before.contains(hold))
            .for_each(|hold| tracing::debug!(%hold, "hold started"));
    }
}

/// The daemon while it decides about one cluster.
struct Deciding<'a> {
    daemon: &'a mut Daemon,
    status_anchor: Option<StatusAnchor>,
}

impl Journal for Deciding<'_> {
    fn state(&self) -> &State {
        self.daemon.state()
    }

    fn declarations(&self, cluster: &str) -> Vec<Proposal> {
        Declared::events(self.daemon.declared.get(cluster).and_then(Option::as_ref), self.state(), cluster)
    }

    fn record(&mut self, cluster: &str, events: Vec<Proposal>, now: Time) {
        if events.iter().any(|proposal| proposal.event == Event::ClusterDeleted) {
            self.daemon.runtimes.remove(cluster);
        }
        self.daemon.stage(Some(cluster), events, now);
    }

    fn inputs(&mut self, cluster: &str) -> Option<(&State, &Readings)> {
        self.daemon.ensure_runtime(cluster);
        let Daemon { runtimes, declared, attended, log, files, .. } = &mut *self.daemon;
        let (runtime, declared) =
            (runtimes.get_mut(cluster)?, declared.get(cluster).and_then(Option::as_ref));
        runtime.follow(&declared.and_then(|declared| declared.config.clone()), log.state());
        for (id, file) in declared.iter().flat_map(|declared| &declared.schematics) {
            runtime.schematics.entry(id.clone()).or_insert_with(|| file.clone());
        }
        let readings = &mut runtime.readings;
        readings.edit_pending = files.is_edit_pending();
        readings.edit_refused = files.is_refused || declared.is_some_and(|declared| declared.is_refused);
        readings.status_anchor.clone_from(&self.status_anchor);
        readings.config_author = declared.map(|declared| declared.config_by.clone()).unwrap_or_default();
        readings.config_revision = declared.and_then(|declared| declared.revision.clone());
        readings.warnings = declared.map(|declared| declared.warnings.clone()).unwrap_or_default();
        readings.attended =
            attended.iter().filter(|(of, _)| of == cluster).map(|(_, name)| name.clone()).collect();
        Some((log.state(), readings))
    }
}
