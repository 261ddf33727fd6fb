//! The way of an upgrade through Talos and Kubernetes, and its preview.

use crate::prelude::*;

use super::{UPGRADE, cluster, kubernetes, quiet, step_of};
use crate::simulation::{Fault, Simulation};

impl Simulation {
    fn stages(&self) -> Vec<String> {
        let stages = self.daemons[0].log.iter().filter_map(|record| match &record.event {
            Event::OperationPlanned { stage, .. } => Some(stage.to_string()),
            _ => None,
        });
        stages.collect()
    }

    /// Of the cluster as it is, which no operation has touched.
    fn preview(&mut self) -> Preview {
        self.distort(|seen| seen.commands_only = true);
        self.wait(3);
        preview(&self.daemons[0].state, "home", &self.daemons[0].readings, self.model.now())
    }

    fn run_talos(&mut self, version: &str) {
        self.model.nodes.iter_mut().for_each(|node| node.build.talos = version.parse().unwrap());
    }
}

#[test]
fn a_hop_moves_the_components_in_the_order_of_the_skew_rules() {
    let mut sim = cluster(1, 1, "kubernetesVersion: 1.34.1");
    sim.assert_converges();
    let stages = "etcd backup, removed APIs, pull, kube-apiserver, kube-controller-manager, kube-scheduler, kube-proxy's config, kube-proxy and CoreDNS, kubelet";
    assert_eq!(sim.stages().join(", ").replace("Kubernetes v1.34.1: ", ""), stages);
    assert_eq!(sim.steps_of("worker-1"), "pull patch verify settle");
    assert_eq!(
        sim.model.nodes[1].pulled,
        ["k.example/kubelet:v1.34.1", "registry.k8s.io/kube-proxy:v1.34.1"]
    );
    assert!(sim.model.reboot_order.is_empty());
}

#[test]
fn a_long_jump_goes_exactly_as_its_preview_says() {
    let mut sim = cluster(1, 1, "talosVersion: 1.13.9, kubernetesVersion: 1.36.1");
    sim.run_talos("1.11.1");
    let preview = sim.preview();
    assert!(preview.hops.len() >= 5 && preview.holds.is_empty() && preview.notes.len() == 1);
    assert!(
        preview.drift.keys().eq(&[DriftKind::TalosVersion, DriftKind::KubernetesVersion])
            && preview.config_changes.is_empty()
    );
    sim.distort(|seen| seen.commands_only = false);
    sim.wait(1);
    sim.assert_converges();
    let planned = sim.daemons[0].log.iter().flat_map(|record| match &record.event {
        Event::OperationPlanned { nodes, .. } => nodes.clone(),
        _ => Vec::new(),
    });
    let outline = |plan: &NodePlan| (plan.name.clone(), plan.steps.clone(), plan.to.clone());
    assert_eq!(
        Vec::from_iter(planned.map(|plan| outline(&plan))),
        Vec::from_iter(preview.nodes().map(outline))
    );
    assert_eq!(sim.stages(), Vec::from_iter(preview.stages.iter().map(|stage| stage.name.to_string())));
    assert_eq!(sim.records("OperationCreated").len(), 1);
}

#[test]
fn a_preview_names_what_is_in_the_way() {
    let window = "windows: [{name: w, start: '0 2 * * *', durationMinutes: 1}]";
    let mut sim = cluster(3, 2, &format!("{UPGRADE}, {window}"));
    sim.model.care.declare("nodeLabels: {a: b}");
    sim.wait(3);
    sim.model.nodes[2].faults.push(Fault::EtcdDown);
    (sim.model.nodes[4].reboots, sim.model.nodes[4].faults) = (1, vec![Fault::NotReady]);
    sim.ask("NodeOperation", "operation: reboot, targetNodes: [worker-1]");
    let preview = sim.preview();
    let reasons = Vec::from_iter(preview.holds.iter().map(Hold::reason)).join(" ");
    assert_eq!(
        reasons,
        "BudgetSpent EtcdUnhealthy NodeDown NodeDown OtherOperation OutsideWindow ReportOnly"
    );
    assert!(preview.stages.iter().map(|stage| stage.name.to_string()).eq([
        "reboot",
        "Talos v1.13.9",
        "machine config"
    ]));
    assert!(preview.next_window.is_some() && preview.notes.is_empty() && preview.config_changes.len() == 5);

    let preview = quiet(1, 1, window).preview();
    assert!(
        preview.stages.is_empty()
            && preview.holds.is_empty()
            && preview.notes.is_empty()
            && preview.drift.is_empty()
    );
}

#[test]
fn what_cannot_be_reached_safely_is_refused_before_anything_is_touched() {
    type Case = (&'static str, fn(&mut Simulation), IsHold);
    let cases: [Case; 7] = [
        ("kubernetesVersion: 1.32.1", |_| {}, hold!(KubernetesAhead)),
        ("talosVersion: 1.13.1", |_| {}, hold!(UnsafeMove { refusal: Refusal::Downgrade { .. } })),
        ("talosVersion: 1.20.0", |_| {}, hold!(UnsafeMove)),
        ("kubernetesVersion: 1.36.1", |sim| sim.run_talos("1.11.1"), hold!(UnsafeMove)),
        (
            "talosVersion: 1.14.0, kubernetesVersion: 1.37.0",
            |sim| sim.distort(|seen| _ = kubernetes(seen).map(|found| found.proxy_stays = true)),
            hold!(UnsafeMove { refusal: Refusal::ProxyTooOld { .. } }),
        ),
        (
            "kubernetesVersion: 1.35.1",
            |sim| {
                sim.edit_config(
                    1,
                    "machine: {kubelet: {extraArgs: {pod-infra-container-image: x}}}",
                    ApplyMode::NoReboot,
                )
            },
            hold!(RemovedSettings),
        ),
        (
            UPGRADE,
            |sim| {
                (sim.model.nodes[1].build.platform, sim.model.nodes[1].build.schematic) =
                    ("equinixMetal".into(), Some("a".repeat(64)))
            },
            hold!(NoInstaller),
        ),
    ];
    for (spec, flaw, is_wanted) in cases {
        let mut sim = cluster(1, 1, spec);
        flaw(&mut sim);
        sim.assert_refused(is_wanted);
        assert!(sim.steps().is_empty() && sim.daemons[0].decision.holds.len() <= 2, "{}", sim.history());
    }
}

#[test]
fn a_kube_proxy_that_stays_allows_three_minors() {
    let mut sim = cluster(1, 0, "kubernetesVersion: 1.36.1");
    sim.distort(|seen| _ = kubernetes(seen).map(|found| found.proxy_stays = true));
    sim.intercept(|task| (step_of(task)? == Step::Manifests).then(|| Report::Done("left alone".into())));
    sim.run_until("the last kubelet", |sim| sim.model.nodes[0].registered.kubelet == "1.36.1".parse().ok());
}

#[test]
fn a_node_that_is_ahead_is_left_alone_unless_a_person_allows_one_minor_back() {
    let mut sim = cluster(1, 1, UPGRADE);
    sim.model.nodes[1].build.talos = "1.13.10".parse().unwrap();
    assert_eq!((sim.come_to_rest(), sim.begun()), (Verdict::Stuck, vec!["cp-1".into()]));
    for (target, is_planned) in [("1.12.6", true), ("1.11.6", false)] {
        let mut sim = quiet(1, 0, "paused: false");
        sim.ask("UpgradePolicy", &format!("targetTalosVersion: {target}, allowDowngrade: true"));
        sim.tick();
        assert_eq!(sim.stages().len(), usize::from(is_planned));
    }
}

#[test]
fn an_api_in_use_or_a_misspelt_manifest_stops_it_before_the_control_plane_moves() {
    let asks = |sim: &mut Simulation| {
        sim.ask("UpgradePolicy", "targetKubernetesVersion: 1.34.1, applyManifests: [flannel]")
    };
    let mut sim = quiet(1, 0, "paused: false");
    asks(&mut sim);
    sim.intercept(|task| (step_of(task)? == Step::CheckManifests).then(|| Report::Refused("no".into())));
    sim.assert_stops("UnknownManifest");
    sim.intercept(|task| (step_of(task)? == Step::CheckApis).then(|| Report::Refused("v1beta1".into())));
    sim.order(Order::Retry);
    sim.assert_stops("RemovedApis");
    assert_eq!(sim.steps_of("cp-1"), "checkManifests checkManifests checkApis");
    sim.order(Order::Retry);
    sim.assert_converges();
    assert_eq!(
        (sim.steps_of("cp-1").matches("manifests").count(), sim.phase("asked")),
        (1, Phase::Succeeded)
    );

    let mut there = quiet(1, 0, "paused: false");
    there.ask("UpgradePolicy", "targetKubernetesVersion: 1.33.1, applyManifests: [flannel]");
    there.assert_converges();
    assert_eq!(there.steps_of("cp-1"), "checkManifests manifests");
    let applies_it = |task: &Task| matches!(task, Task::Kubernetes(KubernetesAction::SyncManifests { whole, .. }) if *whole == ["flannel"]);
    assert!(there.daemons[0].started.iter().any(applies_it));
}

#[test]
fn a_schematic_and_an_override_reach_only_their_nodes() {
    let schematic = "b".repeat(64);
    let mut sim = cluster(
        1,
        2,
        &format!("overrides: [{{selector: {{matchLabels: {{gpu: 'yes'}}}}, schematic: {schematic}}}]"),
    );
    sim.model.nodes[2].registered.labels.insert("gpu".into(), "yes".into());
    sim.until(succeeded(Step::Pull));
    assert!(sim.status().signals.keys().all(|name| name.starts_with("home-schematic-")));
    assert_eq!(
        Vec::from_iter(sim.model.nodes.iter().flat_map(|node| &node.pulled)),
        [&format!("factory.talos.dev/metal-installer/{schematic}:v1.13.2")]
    );
}
