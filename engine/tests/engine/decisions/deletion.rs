//! Letting go of a cluster that does not answer, or whose node is still down.

use crate::prelude::*;

use super::{UPGRADE, cluster, quiet};
use crate::simulation::{Fault, Simulation};

impl Simulation {
    /// The seconds that it takes, and what is left behind.
    fn delete(&mut self) -> (i64, Vec<String>) {
        let began = self.model.now();
        self.daemons[0].declaration = None;
        self.run_until("deleted", |sim| sim.daemons[0].state.cluster_names().next().is_none());
        let left = self.daemons[0].log.iter().flat_map(|record| match &record.event {
            Event::ClusterDeleting { left_behind, .. } => left_behind.clone(),
            _ => Vec::new(),
        });
        ((self.model.now() - began).num_seconds(), left.collect())
    }

    /// `left` has a name from each line about what is left behind.
    #[track_caller]
    fn assert_deleted(&mut self, after: i64, left: &[&str]) {
        let (seconds, found) = self.delete();
        let names_all =
            found.len() == left.len() && found.iter().zip(left).all(|(line, name)| line.contains(name));
        assert!((after..after + 5).contains(&seconds) && names_all, "{seconds} s, {found:?}");
    }
}

#[test]
fn a_cluster_at_rest_or_never_seen_goes_at_once_after_each_clean_up() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.assert_deleted(0, &[]);
    let stages = [DeletionStage::Jobs, DeletionStage::Secrets, DeletionStage::Complete];
    assert_eq!(sim.daemons[0].started, stages.map(Task::CleanUp));
    let mut unseen = cluster(1, 1, UPGRADE);
    unseen.model.api_outage = true;
    unseen.wait(3);
    unseen.assert_deleted(0, &[]);
}

#[test]
fn a_stage_that_cannot_finish_gives_up_in_time_and_says_what_it_leaves() {
    let mut silent = quiet(1, 1, "paused: false");
    silent.model.api_outage = true;
    silent.wait(2);
    silent.assert_deleted(15, &["Lease"]);

    let rebooting = || {
        let mut sim = cluster(1, 1, UPGRADE);
        sim.model.nodes[1].faults.push(Fault::NeverReturns);
        sim.until(on("worker-1", started(Step::Reboot)));
        sim.wait(3);
        sim
    };
    let mut patient = rebooting();
    patient.spec().rollout.node_timeout = Span::seconds(40);
    patient.wait(1);
    let (seconds, left) = patient.delete();
    assert!((30..45).contains(&seconds) && left.is_empty(), "{seconds} s, {left:?}");

    let mut blind = rebooting();
    blind.model.api_outage = true;
    blind.wait(2);
    blind.assert_deleted(30, &["worker-1", "Lease"]);

    let mut unclean = quiet(1, 0, "paused: false");
    unclean.distort(|seen| _ = seen.cleaned_up.take_if(|stage| *stage == DeletionStage::Jobs));
    unclean.assert_deleted(30, &["Jobs"]);

    let mut finalized = quiet(1, 0, "paused: false");
    finalized.distort(|seen| _ = seen.cleaned_up.take_if(|stage| *stage == DeletionStage::Complete));
    finalized.daemons[0].declaration = None;
    finalized.wait(90);
    assert_eq!(finalized.status().deletion_stage, Some(DeletionStage::Complete));
}

#[test]
fn a_cordon_that_cannot_be_lifted_is_named_unless_it_is_another_driftlogs() {
    for (holder, after, left) in [(None, 15, &["worker-1"][..]), (Some("other"), 0, &[])] {
        let mut sim = quiet(1, 1, "drift: {versions: report}");
        let registered = &mut sim.model.nodes[1].registered;
        (registered.cordoned, registered.cordon_is_ours) = (true, true);
        let (holder, renewed) = (holder.map(str::to_owned), sim.model.now());
        sim.model.lease = Some(Lease {
            past: Vec::new(),
            resource_version: "1".into(),
            holder,
            renewed,
            nodes: Vec::new(),
            anchor: None,
            log_is_behind: false,
        });
        sim.wait(2);
        sim.assert_deleted(after, left);
    }
}
