//! What real nodes do after a call that they accept, and how driftlog keeps clear of it or takes it back.

use std::sync::Arc;

use driftlog_engine::{
    spec::{OnDrainTimeout, RebootMode},
    talos::KernelCmdline,
};

use crate::prelude::*;

use super::{CORRECT, NODE, UPGRADE, cluster, kubernetes, machine, quiet, workers};
use crate::simulation::Fault;

fn booted_with(args: &str) -> Arc<KernelCmdline> {
    KernelCmdline { args: args.split_whitespace().map(Into::into).collect(), ..Default::default() }.into()
}

const WITH_IOMMU: &str = "machine: {install: {extraKernelArgs: [iommu=pt]}}";

#[test]
fn a_node_that_was_down_at_the_plan_still_keeps_its_kernel_arguments() {
    let mut sim = cluster(1, 1, UPGRADE);
    sim.model.nodes[1].kernel = booted_with("iommu=pt");
    sim.edit_config(1, WITH_IOMMU, ApplyMode::NoReboot);
    sim.distort(|seen| seen.commands_only = true);
    sim.wait(3);
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.wait(30);
    sim.distort(|seen| seen.commands_only = false);
    sim.until(succeeded(Step::Verify));
    sim.model.nodes[1].faults.clear();
    sim.wait(30);
    sim.assert_converges();
    assert_eq!(sim.steps_of("worker-1"), "pull cordon drain upgrade verify uncordon settle");
}

#[test]
fn a_node_that_comes_back_without_a_kernel_argument_stops_the_roll() {
    let mut sim = workers(2);
    sim.model.nodes[1].kernel = booted_with("iommu=pt");
    sim.edit_config(1, WITH_IOMMU, ApplyMode::NoReboot);
    sim.until_sent(Step::Upgrade);
    sim.model.nodes[1].kernel = booted_with("");
    sim.assert_stops("LostKernelArgs");
    assert!(sim.model.nodes[1].registered.cordoned && sim.begun() == ["worker-1"]);
}

#[test]
fn a_control_plane_goes_back_only_to_an_etcd_that_reads_its_data() {
    let on_new_data = |seen: &mut Readings| {
        let etcd = machine(seen, "cp-1").and_then(|machine| machine.etcd.as_mut()?.as_mut().ok());
        etcd.into_iter().for_each(|etcd| etcd.storage_version = "3.7.0".parse().ok());
    };
    let back = ("UpgradePolicy", "targetTalosVersion: 1.13.9, allowDowngrade: true");
    let rollback = (NODE, "operation: rollback, targetNodes: [cp-1]");
    for (kind, spec) in [back, rollback] {
        for (has_moved, is_pinned) in [(true, false), (true, true), (false, false)] {
            let mut sim = cluster(1, 0, "paused: false");
            sim.model.nodes[0].build.talos = "1.14.0".parse().unwrap();
            if is_pinned {
                sim.edit_config(0, "cluster: {etcd: {image: 'e.example/etcd:v3.7.1'}}", ApplyMode::NoReboot);
            }
            if has_moved {
                sim.distort(on_new_data);
            }
            sim.wait(3);
            sim.ask(kind, spec);
            sim.tick();
            assert_eq!(
                sim.records("OperationPlanned").is_empty(),
                has_moved && !is_pinned,
                "{kind} {:?}",
                sim.holds()
            );
        }
    }
}

#[test]
fn a_kubelet_or_an_etcd_that_would_be_left_behind_refuses_the_path() {
    let mut sim = cluster(1, 0, "kubernetesVersion: 1.35.1");
    sim.distort(|seen| {
        _ = kubernetes(seen)
            .map(|found| found.foreign_nodes = [("ubuntu".into(), "1.31.0".parse().ok())].into())
    });
    sim.assert_refused(hold!(UnsafeMove { refusal: Refusal::KubeletTooOld { .. } }));
    assert!(sim.steps().is_empty());

    let mut sim = cluster(1, 0, "talosVersion: 1.14.0");
    sim.edit_config(0, "cluster: {etcd: {image: 'e.example/etcd:v3.5.26'}}", ApplyMode::NoReboot);
    sim.assert_refused(hold!(RemovedSettings));

    let mut sim =
        cluster(2, 0, "talosVersion: 1.14.0, overrides: [{selector: {names: [cp-2]}, talosVersion: 1.10.9}]");
    sim.model.nodes[1].build.talos = "1.10.9".parse().unwrap();
    sim.assert_refused(hold!(UnsafeMove { refusal: Refusal::EtcdSkipsMinor { .. } }));
}

#[test]
fn a_kube_proxy_that_talos_no_longer_renders_is_named_and_not_corrected() {
    let mut sim = cluster(1, 0, "kubernetesVersion: 1.33.1");
    sim.model.nodes[0].pods.get_mut(&Component::Proxy).unwrap().version = "1.32.0".parse().unwrap();
    sim.edit_config(0, "cluster: {proxy: {disabled: true}}", ApplyMode::NoReboot);
    sim.assert_converges();
    assert!(sim.steps().is_empty());
    assert_eq!(sim.count(event!(WarningsChanged { warnings } if *warnings == [Warning::ProxyNotManaged])), 1);
}

#[test]
fn an_api_server_that_does_not_come_up_is_put_back_while_kubernetes_is_down() {
    for control_planes in [1, 3] {
        let mut sim = cluster(control_planes, 0, "kubernetesVersion: 1.34.1");
        sim.model.nodes.iter_mut().for_each(|node| node.faults.push(Fault::NewPodCrashes));
        sim.assert_stops("DidNotComeUp");
        sim.wait(10);
        let servers = sim.model.nodes.iter().map(|node| &node.pods[&Component::ApiServer]);
        assert!(
            servers.into_iter().all(|pod| pod.ready && pod.version.to_string() == "v1.33.1"),
            "{}",
            sim.history()
        );
        assert_eq!(sim.steps().iter().filter(|step| step.ends_with(" patch")).count(), 1);
        assert_eq!(sim.count(event!(ConfigObserved { outside: true })), 0);

        sim.model.nodes.iter_mut().for_each(|node| node.faults.clear());
        sim.order(Order::Retry);
        sim.assert_converges();
    }
}

#[test]
fn a_config_on_which_a_node_does_not_get_ready_is_put_back_and_booted() {
    let mut sim = quiet(1, 0, CORRECT);
    let before = sim.model.nodes[0].configs.saved.clone();
    sim.model.nodes[0].faults.push(Fault::NotReady);
    sim.model.care.declare(crate::simulation::configs::AT_BOOT);
    sim.until_sent(Step::RevertReboot);
    sim.model.nodes[0].faults.clear();
    sim.assert_stops("DidNotComeUp");
    let node = &sim.model.nodes[0];
    assert!(
        node.configs.booted == before && node.reboots == 2 && !node.registered.cordoned,
        "{}",
        sim.history()
    );
}

#[test]
fn the_last_override_that_matches_chooses_how_a_node_reboots() {
    let overrides = "{selector: {role: worker}, rebootMode: powercycle}, \
        {selector: {matchExpressions: [{key: vm, operator: Exists}, {key: zone, operator: NotIn, values: [a]}]}, rebootMode: default}";
    let mut sim = cluster(1, 2, &format!("{UPGRADE}, overrides: [{overrides}]"));
    sim.model.nodes[2].registered.labels.insert("vm".into(), String::new());
    sim.assert_converges();
    let is_power_cycle = |task: &Task| match task {
        Task::Talos(TalosStep { action: TalosAction::Reboot { mode }, .. }) => {
            Some(*mode == RebootMode::Powercycle)
        }
        _ => None,
    };
    assert_eq!(
        Vec::from_iter(sim.daemons[0].started.iter().filter_map(is_power_cycle)),
        [false, true, false]
    );
}

#[test]
fn a_drain_that_a_budget_stopped_is_tried_again_without_evicting_and_then_needs_a_person() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.run_until("a person is asked", |sim| sim.needs_person().is_some());
    let asks_first = |task: &Task| match task {
        Task::Kubernetes(KubernetesAction::Drain { budgets_first, .. }) => Some(*budgets_first),
        _ => None,
    };
    assert_eq!(Vec::from_iter(sim.daemons[0].started.iter().filter_map(asks_first)), [false, true, true]);

    sim.wait(3);
    sim.daemons[0].declaration.as_mut().unwrap().spec.rollout.on_drain_timeout = OnDrainTimeout::Proceed;
    sim.until(succeeded(Step::Drain));
}

#[test]
fn only_the_one_node_that_takes_pods_is_spared_its_drain_for_the_sake_of_the_log() {
    for (tainted, undrained) in [(0, ""), (1, "worker-1"), (2, "")] {
        let mut sim = cluster(1, 1, UPGRADE);
        sim.model.nodes.iter_mut().take(tainted).for_each(|node| node.registered.is_tainted = true);
        sim.distort(|seen| (seen.own_volume_is_attached, seen.commands_only) = (true, true));
        sim.wait(3);
        let preview = preview(&sim.daemons[0].state, "home", &sim.daemons[0].readings, sim.model.now());
        let spared =
            preview.nodes().filter(|node| node.install.is_some() && !node.steps.contains(&Step::Drain));
        assert_eq!(String::from_iter(spared.map(|node| node.name.as_str())), undrained);
    }
}

#[test]
fn a_change_to_etcd_is_never_put_back() {
    for (patch, reverts) in [
        ("machine: {nodeLabels: {a: b}}", true),
        ("cluster: {etcd: {image: 'e.example/etcd:v3.7.1'}}", false),
    ] {
        let mut sim = quiet(1, 0, CORRECT);
        sim.declare_patches(&[("cp-1", patch)]);
        sim.until(event!(OperationPlanned));
        let plans_it = event!(OperationPlanned { nodes } if nodes[0].steps.contains(&Step::Revert));
        assert_eq!(sim.count(plans_it), usize::from(reverts));
    }
}
