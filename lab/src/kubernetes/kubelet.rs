//! A machine's kubelet: it keeps the Node and its Lease up to date.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{drain::CORDONED_BY_TALOS, mirrors, persist, pods, typed};
use crate::{
    machine::{Machine, vitals::PRESSURES},
    world::{Gone, Handle, State},
};

const STATUS_CHECK: Duration = Duration::from_secs(10);
const OWNED_LABELS: &str = "talos.dev/owned-labels";
const SCHEMATIC: &str = "extensions.talos.dev/schematic";

/// Runs until the machine's services stop, which kills its pods' processes.
pub(crate) async fn run(node: Handle) -> Result<(), Gone> {
    while let Some(name) = node.read(|machine| machine.boot.services_run.then(|| machine.hostname.clone()))? {
        let is_standalone = node.read(|machine| machine.configs.active.skips_node_registration())?;
        let has_to_stop = |state: &State| {
            let machine = &state.machines[node.index];
            !machine.boot.services_run
                || machine.hostname != name
                || machine.configs.active.skips_node_registration() != is_standalone
        };
        if is_standalone {
            node.change(Machine::run_standalone)?;
            node.world.until(has_to_stop).await;
            continue;
        }
        tokio::select! {
            biased;
            () = node.world.until(has_to_stop) => {}
            outcome = keep_node(&node, &name) => outcome?,
            () = pods::run(&node, &name) => {}
        }
    }
    Ok(())
}

impl Machine {
    /// A kubelet that registers no Node has nothing more to wait for.
    fn run_standalone(&mut self) {
        self.record.up = true;
        if std::mem::take(&mut self.counts_as_down) {
            self.in_cluster = true;
            self.happenings.push("up");
        }
    }
}

/// Pauses while it cannot reach a simulated API server.
async fn keep_node(node: &Handle, name: &str) -> Result<(), Gone> {
    let is_isolated = |state: &State| state.machines[node.index].isolated;
    let mut starting = true;
    loop {
        node.world.until(State::api_answers).await;
        if node.read_cluster(is_isolated)? {
            report_lost(node.clone()).await?;
            node.world.until(|state| !is_isolated(state)).await;
            continue;
        }
        tokio::select! {
            biased;
            () = node.world.until(|state| !state.api_answers_node(node.index)) => {}
            outcome = report(node, &mut starting) => outcome?,
            outcome = mirrors::keep(node, name) => outcome?,
            () = renew_lease(node, name) => {}
        }
    }
}

/// Does at once what the node lifecycle controller would do a minute after the last heartbeat.
pub(crate) async fn report_lost(off: Handle) -> Result<(), Gone> {
    let mut wanted = off.read(describe)?;
    wanted["status"]["conditions"] = unknown_conditions();
    publish(&off, &wanted, false).await
}

/// The same for a machine that is about to go for good.
pub(crate) async fn report_gone(node: &Handle) -> Result<(), Gone> {
    report_abandoned(node.world.client.clone(), node.read(|machine| machine.hostname.clone())?).await;
    Ok(())
}

/// The same for a Node whose machine now goes by another name.
async fn report_abandoned(client: kube::Client, name: String) {
    let patch = Patch::Merge(json!({"status": {"conditions": unknown_conditions()}}));
    if let Err(error) = Api::<Node>::all(client).patch_status(&name, &PatchParams::default(), &patch).await {
        tracing::debug!(%error, node = name, "the lab cannot mark an abandoned Node");
    }
}

fn unknown_conditions() -> Value {
    conditions(&BTreeSet::new(), "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
}

async fn report(node: &Handle, starting: &mut bool) -> Result<(), Gone> {
    while let Some(name) = node.read(|machine| machine.abandoned_nodes.last().cloned())? {
        report_abandoned(node.world.client.clone(), name).await;
        node.change(|machine| machine.abandoned_nodes.pop())?;
    }
    let news = |machine: &Machine| {
        (
            machine.is_broken(),
            machine.configs.active.labels(),
            machine.record.kubelet.clone(),
            machine.vitals.pressures.clone(),
            machine.plan.address,
        )
    };
    loop {
        let (reported, wanted) = node.read(|machine| (news(machine), describe(machine)))?;
        publish(node, &wanted, *starting).await?;
        *starting = false;
        let overruled = async {
            loop {
                sleep(STATUS_CHECK).await;
                if node.read(|machine| machine.boot.node_ready)? == reported.0 {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            outcome = overruled => outcome?,
            () = node.world.until(|state| news(&state.machines[node.index]) != reported) => {}
        }
    }
}

async fn publish(node: &Handle, wanted: &Value, starting: bool) -> Result<(), Gone> {
    let nodes = Api::<Node>::all(node.world.client.clone());
    let (name, registered) = node.read(|machine| (machine.hostname.clone(), machine.registered))?;
    let params = PatchParams::default();
    let published = persist("report a node's status", || async {
        let Some(found) = nodes.get_opt(&name).await? else {
            // A deleted Node comes back only when its kubelet starts again.
            if registered && !starting {
                return Ok(None);
            }
            return nodes.create(&PostParams::default(), &typed(wanted.clone())?).await.map(Some);
        };
        for patch in [boot_patch(&found, wanted).filter(|_| starting), label_patch(&found, wanted)]
            .into_iter()
            .flatten()
        {
            nodes.patch(&name, &params, &Patch::Merge(patch)).await?;
        }
        nodes.patch_status(&name, &params, &Patch::Merge(json!({"status": wanted["status"]}))).await.map(Some)
    });
    match published.await {
        Some(published) => node.change(|machine| machine.note(&published)),
        None => Ok(()),
    }
}

/// What Talos changes on its Node after a boot: its own cordon goes, and the schematic follows the image.
fn boot_patch(found: &Node, wanted: &Value) -> Option<Value> {
    let schematic = wanted["metadata"]["annotations"][SCHEMATIC].as_str();
    let mut patch = json!({"metadata": {"annotations": {SCHEMATIC: schematic, CORDONED_BY_TALOS: null}}});
    if found.annotations().contains_key(CORDONED_BY_TALOS) {
        patch["spec"] = json!({"unschedulable": null});
        return Some(patch);
    }
    (found.annotations().get(SCHEMATIC).map(String::as_str) != schematic).then_some(patch)
}

/// Talos removes only the labels that it set itself, and lists those in an annotation.
fn label_patch(found: &Node, wanted: &Value) -> Option<Value> {
    let owned = |list: Option<&str>| {
        list.and_then(|list| serde_json::from_str::<Vec<String>>(list).ok()).unwrap_or_default()
    };
    let (labels, listing) =
        (&wanted["metadata"]["labels"], wanted["metadata"]["annotations"][OWNED_LABELS].as_str());
    let found_listing = found.annotations().get(OWNED_LABELS).map(String::as_str);
    let keys = owned(found_listing).into_iter().chain(owned(listing));
    let stale = keys.filter(|key| found.labels().get(key).map(String::as_str) != labels[key].as_str());
    let changes: serde_json::Map<_, _> = stale.map(|key| (key.clone(), labels[key].clone())).collect();
    (!changes.is_empty() || listing != found_listing)
        .then(|| json!({"metadata": {"labels": changes, "annotations": {OWNED_LABELS: listing}}}))
}

fn describe(machine: &Machine) -> Value {
    let Machine { hostname, plan, boot, .. } = machine;
    let mut labels = json!({"kubernetes.io/hostname": hostname, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    let configured = machine.configs.active.labels();
    for (key, value) in &configured {
        labels[key] = json!(value);
    }
    let mut spec = json!({"unschedulable": (plan.cordoned && !machine.registered).then_some(true)});
    if plan.control_plane {
        let role = "node-role.kubernetes.io/control-plane";
        labels[role] = json!("");
        // A cluster without workers has nowhere else to run anything.
        if plan.has_workers {
            spec["taints"] = json!([{"key": role, "effect": "NoSchedule"}]);
        }
    }
    let owned = (!configured.is_empty()).then(|| json!(Vec::from_iter(configured.keys())).to_string());
    let annotations = [(SCHEMATIC, boot.system.flavour.schematic.clone()), (OWNED_LABELS, owned)];
    let annotations: Value = annotations.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let pressures = &machine.vitals.pressures;
    let capacity = json!({"cpu": "4", "memory": "8Gi", "ephemeral-storage": "100Gi", "pods": "110"});
    json!({
        "metadata": {"name": hostname, "labels": labels, "annotations": annotations},
        "spec": spec,
        "status": {
            "addresses": [{"type": "InternalIP", "address": plan.address}, {"type": "Hostname", "address": hostname}],
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": match machine.is_broken() {
                true => conditions(pressures, "False", "KubeletNotReady", "container runtime network not ready"),
                false => conditions(pressures, "True", "KubeletReady", "kubelet is posting ready status"),
            },
            "nodeInfo": {
                "architecture": "amd64",
                "bootID": boot.id,
                "containerRuntimeVersion": "containerd://2.1.5",
                "kernelVersion": "6.18.0-talos",
                "kubeProxyVersion": "",
                "kubeletVersion": machine.record.kubelet,
                "machineID": hex::encode(&machine.node_id[..16]),
                "operatingSystem": "linux",
                "osImage": machine.operating_system(),
                "systemUUID": machine.system_uuid.to_string(),
            },
        },
    })
}

pub(super) fn conditions(pressures: &BTreeSet<String>, ready: &str, reason: &str, message: &str) -> Value {
    let now = Time(Timestamp::now());
    let condition = |kind: &str, status: &str, reason: &str, message: &str| {
        json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        })
    };
    let others = PRESSURES.map(|(kind, holds, holds_not)| match pressures.contains(kind) {
        true => condition(kind, "True", holds, "kubelet is short of this resource"),
        false => condition(kind, "False", holds_not, "kubelet has enough of this resource"),
    });
    others.into_iter().chain([condition("Ready", ready, reason, message)]).collect()
}

async fn renew_lease(node: &Handle, name: &str) {
    let leases = Api::<Lease>::namespaced(node.world.client.clone(), "kube-node-lease");
    loop {
        node.world
            .until(|state| {
                let machine = &state.machines[node.index];
                !machine.configs.active.mutes_kubelet() && !machine.kubelet_is_dead()
            })
            .await;
        persist("renew a node's lease", || async {
            let lease = json!({
                "metadata": {"name": name},
                "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
            });
            match leases.patch(name, &PatchParams::default(), &Patch::Merge(&lease)).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {
                    leases.create(&PostParams::default(), &typed(lease)?).await
                }
                outcome => outcome,
            }
        })
        .await;
        sleep(node.world.timing.heartbeat).await;
    }
}
