//! A FleetRollout over model clusters. No task runs: a test moves a cluster's nodes itself.

use std::collections::BTreeMap;

use driftlog_engine::{
    fleet::{Candidate, DeclaredRollout, decide_fleets},
    spec::{Declaration, FleetSpec, Labels, gate::Closed},
};

use crate::prelude::*;

use crate::simulation::{Fault, Model, Simulation, declaration};

struct Member {
    model: Model,
    labels: Labels,
    /// `None` cannot be used.
    own: Option<Declaration>,
}

#[derive(Default)]
struct Fleet {
    state: State,
    members: BTreeMap<&'static str, Option<Member>>,
    rollouts: BTreeMap<String, Option<DeclaredRollout>>,
    seconds: u64,
    wake: Option<Time>,
}

const WAVES: &str = "waves: [{name: canary, selector: {matchLabels: {ring: canary}}}, {name: rest, selector: {matchLabels: {ring: rest}}}]";

impl Fleet {
    /// `a` is the canary.
    fn new(more: &str) -> Self {
        let mut fleet = Self::default();
        for (name, ring) in
            [("team/a", "canary"), ("team/b", "rest"), ("team/c", "rest"), ("other/d", "rest")]
        {
            let model = Model { id: name.into(), ..Simulation::new(2, 1, "1.13.2", "paused: false").model };
            let (labels, own) =
                (Labels::from([("ring".into(), ring.into())]), Some(declaration("paused: false", "")));
            fleet.members.insert(name, Some(Member { model, labels, own }));
        }
        fleet.declare("team/spring", &format!("targetTalosVersion: 1.13.9, {more}"));
        fleet
    }

    fn declare(&mut self, name: &str, spec: &str) {
        let spec: FleetSpec = yaml::documents(format!("{{{WAVES}, {spec}}}").as_bytes()).unwrap().remove(0);
        self.rollouts.insert(name.into(), Some(DeclaredRollout { spec: Some(spec), by: "ann".into() }));
    }

    fn member(&mut self, name: &str) -> &mut Member {
        self.members.get_mut(format!("team/{name}").as_str()).unwrap().as_mut().unwrap()
    }

    fn spec(&mut self, name: &str, spec: &str) {
        self.member(name).own = Some(declaration(spec, ""));
    }

    fn arrive(&mut self, name: &str) {
        self.member(name)
            .model
            .nodes
            .iter_mut()
            .for_each(|node| node.build.talos = "1.13.9".parse().unwrap());
    }

    fn now(&self) -> Time {
        Time::UNIX_EPOCH + Span::seconds(self.seconds)
    }

    fn record(state: &mut State, time: Time, cluster: Option<&str>, Proposal { cause, event }: Proposal) {
        assert!(state.seq() < 2000, "the log is flooded");
        state.apply(&Record {
            seq: state.seq() + 1,
            time,
            prev: String::new(),
            cluster: cluster.map(str::to_owned),
            cause,
            event,
        });
    }

    fn decide(state: &mut State, name: &str, Member { model, own, .. }: &Member, at: Time) -> Decision {
        let (mut readings, after) =
            (Readings { talos: Some(model.read_talos()), ..Readings::default() }, Seq::MAX);
        readings.kubernetes = Some(Sample { after, at, result: model.read_kubernetes() });
        for address in model.nodes.iter().filter_map(|node| node.registered.address.clone()) {
            readings
                .machines
                .insert(address.clone(), Sample { after, at, result: model.read_machine(&address, false) });
        }
        loop {
            let declared = own.as_ref().map(|own| declare(state, name, Some(own), "ann")).unwrap_or_default();
            let mut decision = decide(state, name, &readings, at);
            let had_gates = readings.gates.is_some();
            let events = if declared.is_empty() { std::mem::take(&mut decision.events) } else { declared };
            if events.is_empty()
                && (had_gates || !model.care.supply_gates(&mut readings, &decision, (after, at)))
            {
                return decision;
            }
            events.into_iter().for_each(|proposal| Self::record(state, at, Some(name), proposal));
        }
    }

    /// The standings of `a`, `b` and `c`, once all that follows is recorded.
    #[track_caller]
    fn shows(&mut self, standings: &str) -> RolloutStatus {
        loop {
            let (state, now) = (&mut self.state, Time::UNIX_EPOCH + Span::seconds(self.seconds));
            let present = self.members.iter().filter_map(|(name, member)| Some((*name, member.as_ref()?)));
            let decisions = BTreeMap::from_iter(
                present.map(|(name, member)| (name, Self::decide(state, name, member, now))),
            );
            let candidates = self.members.iter().map(|(name, member)| {
                let candidate = member.as_ref().map(|Member { labels, own, .. }| Candidate {
                    labels,
                    own: own.as_ref().map(|own| &own.spec),
                    decision: decisions.get(name),
                });
                (*name, candidate)
            });
            let decision = decide_fleets(state, &self.rollouts, &candidates.collect(), now);
            self.wake = decision.wake;
            if decision.events.is_empty() {
                break;
            }
            decision
                .events
                .into_iter()
                .for_each(|(cluster, proposal)| Self::record(state, now, cluster.as_deref(), proposal));
        }
        let status = &self.state.rollouts()["team/spring"];
        assert_eq!(
            Vec::from_iter(status.members().map(|member| member.standing.to_string())).join(" "),
            standings,
            "{status:?}"
        );
        status.clone()
    }

    fn target(&self, name: &str) -> Option<String> {
        self.state.spec(name)?.talos_version.as_ref().map(Version::to_string)
    }
}

#[test]
fn a_wave_begins_once_the_one_before_has_soaked_and_only_so_many_at_once() {
    let mut fleet = Fleet::new("soak: 1m");
    fleet.shows("rolling waiting waiting");
    assert_eq!(
        ["team/a", "team/b", "other/d"].map(|name| fleet.target(name)),
        [Some("v1.13.9".into()), None, None]
    );
    fleet.member("a").model.nodes[0].build.talos = "1.13.9".parse().unwrap();
    fleet.shows("rolling waiting waiting");
    fleet.arrive("a");
    fleet.shows("soaking waiting waiting");
    assert_eq!(fleet.wake, Some(fleet.now() + Span::seconds(60)));
    let clusters = fleet.state.overview().clusters;
    let [canary, next] = ["team/a", "team/b"].map(|name| &clusters[name].summary);
    assert_eq!((canary.state, canary.waits[0].until), (ClusterState::Soaking, fleet.wake));
    assert_eq!(next.state, ClusterState::WaitsForWave);
    // Time in which nobody watched proves nothing.
    fleet.seconds = 59;
    let now = fleet.now();
    Fleet::record(&mut fleet.state, now, None, Event::DaemonStarted { version: String::new() }.because(None));
    fleet.seconds = 118;
    fleet.shows("soaking waiting waiting");
    fleet.seconds = 119;
    fleet.shows("done rolling waiting");
    assert_eq!(fleet.wake, None);
    fleet.arrive("b");
    fleet.member("a").model.nodes[2].faults.push(Fault::Unreachable);
    assert!(fleet.shows("unwell soaking waiting").message.contains("worker-1"));
    fleet.member("a").model.nodes[2].faults.clear();
    fleet.shows("done soaking rolling");
}

#[test]
fn a_canary_must_be_seen_and_past_its_gates() {
    let mut fleet = Fleet::new("soak: 0s, maxConcurrent: 2");
    fleet.spec("a", "gates: [{name: apps, argoCD: {name: root}}]");
    fleet.shows("rolling waiting waiting");
    fleet.arrive("a");
    fleet.shows("rolling waiting waiting");
    fleet.member("a").model.care.gate = Some(Err(Closed::OperationRunning { object: "root".into() }));
    assert!(fleet.shows("unwell waiting waiting").message.contains("apps"));
    (fleet.member("a").model.care.gate, fleet.member("a").model.api_outage) =
        (Some(Ok(Time::UNIX_EPOCH)), true);
    fleet.seconds = 10;
    assert!(fleet.shows("unwell waiting waiting").message.contains("KubernetesUnreachable"));
    fleet.member("a").model.api_outage = false;
    let own = fleet.member("a").own.take();
    assert!(!fleet.shows("unwell waiting waiting").message.contains("KubernetesUnreachable"));
    fleet.member("a").own = own;
    fleet.shows("done rolling rolling");
}

#[test]
fn one_failure_stops_the_rest_and_neither_a_pause_nor_a_broken_spec_hides_it() {
    let mut fleet = Fleet::new("soak: 0s");
    fleet.arrive("a");
    fleet.member("b").model.nodes[2].registered.fell_back_from = vec!["1.13.9".parse().unwrap()];
    let status = fleet.shows("done failed waiting");
    assert!(status.phase == RolloutPhase::Stopped && status.message.contains("team/b"), "{status:?}");

    let mut fleet = Fleet::new("soak: 0s");
    fleet.member("a").model.nodes.iter_mut().for_each(|node| node.build.talos = "1.13.10".parse().unwrap());
    fleet.shows("failed waiting waiting");
    fleet.spec("a", "paused: true");
    fleet.shows("failed waiting waiting");
    let own = fleet.member("a").own.take();
    fleet.shows("failed waiting waiting");
    fleet.member("a").own = own;
    fleet.arrive("a");
    fleet.shows("done rolling waiting");
    fleet.member("b").model.swapped = true;
    fleet.shows("done failed waiting");
    fleet.member("b").model.swapped = false;
    fleet.shows("done rolling waiting");
}

#[test]
fn a_cluster_that_cannot_begin_lets_the_next_go_first() {
    type Case = (fn(&mut Fleet), &'static str);
    let cases: [Case; 4] = [
        (|fleet| fleet.spec("b", "paused: true"), "done waiting rolling"),
        (
            |fleet| fleet.spec("b", "windows: [{name: w, start: '0 2 * * *', durationMinutes: 1}]"),
            "done waiting rolling",
        ),
        (|fleet| fleet.member("b").model.api_outage = true, "done waiting rolling"),
        (|fleet| (fleet.spec("b", "paused: true"), fleet.arrive("b")).0, "done done rolling"),
    ];
    for (obstacle, standings) in cases {
        let mut fleet = Fleet::new("soak: 0s");
        fleet.arrive("a");
        obstacle(&mut fleet);
        fleet.shows(standings);
    }
}

#[test]
fn each_version_has_one_owner() {
    let mut fleet = Fleet::new("soak: 0s");
    fleet.spec("a", "talosVersion: 1.13.2");
    fleet.shows("refused waiting waiting");
    fleet.spec("a", "talosVersion: 1.13.2, pinned: true");
    fleet.declare("other/autumn", "targetTalosVersion: 1.13.10");
    fleet.shows("pinned rolling waiting");
    assert_eq!(fleet.target("team/a").as_deref(), Some("v1.13.2"));
    fleet.member("a").own = None;
    fleet.shows("pinned rolling waiting");
    fleet.declare("team/autumn", "targetTalosVersion: 1.13.10");
    fleet.shows("pinned refused refused");
    fleet.rollouts.insert("team/autumn".into(), None);
    fleet.shows("pinned rolling waiting");
    fleet.member("b").labels.clear();
    fleet.shows("pinned rolling");
    assert_eq!(fleet.target("team/b"), None);
    fleet.members.insert("team/c", None);
    fleet.shows("pinned");
}

#[test]
fn an_edit_starts_again_at_the_canary_and_counts_those_still_on_their_way() {
    let mut fleet = Fleet::new("soak: 0s");
    fleet.arrive("a");
    fleet.shows("done rolling waiting");
    fleet.declare("team/spring", "soak: 0s, targetTalosVersion: 1.13.10");
    fleet.shows("waiting waiting waiting");
    assert_eq!(fleet.target("team/b").as_deref(), Some("v1.13.9"));
    fleet.rollouts.insert("team/spring".into(), Some(DeclaredRollout { spec: None, by: "ann".into() }));
    fleet.spec("b", "paused: true");
    fleet.shows("waiting waiting waiting");
    fleet.declare("team/spring", "soak: 0s, targetTalosVersion: 1.13.10");
    fleet.shows("rolling waiting waiting");

    let mut fleet = Fleet::new("soak: 0s");
    fleet.declare("team/spring", "soak: 0s, targetKubernetesVersion: 1.33.2");
    fleet.spec("a", "drift: {versions: report}");
    fleet.shows("rolling waiting waiting");
    fleet.member("a").model.nodes.iter_mut().for_each(|node| node.registered.kubelet = "1.33.2".parse().ok());
    fleet.shows("done rolling waiting");
}

#[test]
fn the_time_that_a_cluster_rolls_is_no_part_of_its_soak() {
    let mut fleet = Fleet::new("soak: 1m");
    fleet.shows("rolling waiting waiting");
    fleet.seconds = 100;
    fleet.arrive("a");
    fleet.shows("soaking waiting waiting");
    fleet.seconds = 160;
    fleet.shows("done rolling waiting");
}

#[test]
fn a_canary_whose_upgrade_is_cancelled_stops_the_rollout_until_a_retry() {
    let mut fleet = Fleet::new("soak: 0s");
    fleet.shows("rolling waiting waiting");
    for (order, standings) in [("cancel", "failed waiting waiting"), ("retry", "rolling waiting waiting")] {
        let event = serde_json::json!({"type": "OrderGiven", "order": order, "by": "ann"});
        let (event, now) = (serde_json::from_value::<Event>(event).unwrap(), fleet.now());
        Fleet::record(&mut fleet.state, now, Some("team/a"), event.because(None));
        fleet.shows(standings);
    }
}
