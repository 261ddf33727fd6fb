//! Records a cluster's ids at first contact, and stops everything if the credentials later lead to another cluster.

use crate::{
    decide::context::{Decision, View},
    log::{Event, Hold},
    model::same_text,
};

fn wrong(api: &str, pinned: &str, found: &str) -> Hold {
    Hold::WrongCluster { api: api.to_owned(), pinned: pinned.to_owned(), found: found.to_owned() }
}

pub fn check_talos(view: &View, decision: &mut Decision) {
    let talos = view.readings.talos.as_ref().and_then(|result| result.as_ref().ok());
    if let Some(declared) = &view.cluster.spec.identity {
        let talos_id = talos.map(|talos| &talos.cluster_id).filter(|found| !found.is_empty());
        let ids = [
            ("Talos", &declared.talos, talos_id),
            ("Kubernetes", &declared.kubernetes, view.kubernetes.map(|found| &found.cluster_id)),
        ];
        let mut found = ids.into_iter().filter_map(|(api, declared, found)| Some((api, declared, found?)));
        if let Some((api, declared, found)) =
            found.find(|(_, declared, found)| !declared.is_empty() && declared != found)
        {
            return decision.halt(wrong(api, declared, found));
        }
    }
    let Some(pinned) = &view.cluster.talos_id else {
        match talos {
            Some(talos) => {
                let pin = Event::ClusterPinned {
                    talos_id: talos.cluster_id.clone(),
                    talos_name: talos.cluster_name.clone(),
                };
                decision.record(pin, view.cluster.declared);
            }
            None => {
                decision.hold_all(view.blackouts().into_iter().take(1));
                decision.halted = true;
            }
        }
        return;
    };
    let machines = view.answering().map(|seen| &seen.machine.cluster_id);
    let mut claims = talos
        .map(|talos| &talos.cluster_id)
        .into_iter()
        .chain(machines)
        .filter(|found| !found.is_empty())
        .peekable();
    let is_anonymous = pinned.is_empty() || claims.peek().is_none();
    if let Some(found) = claims.find(|found| !is_anonymous && !same_text(found, pinned)) {
        return decision.halt(wrong("Talos", pinned, found));
    }
    // A config need not have a cluster id. The cluster is then recognized by its machines.
    let knows_none = view.answering().all(|seen| view.index.known_as(seen).is_none());
    if is_anonymous && view.cluster.kubernetes_id.is_some() && view.answering().next().is_some() && knows_none
    {
        let mismatch = wrong("Talos", "the cluster with the recorded machines", "a cluster without an id");
        return decision.halt(if view.has_looked() { mismatch } else { Hold::Looking });
    }
    match (&view.cluster.kubernetes_id, view.kubernetes) {
        (Some(pinned), Some(found)) if *pinned != found.cluster_id => {
            decision.halt(wrong("Kubernetes", pinned, &found.cluster_id));
        }
        _ if !view.has_looked() => decision.halt(Hold::Looking),
        _ => {}
    }
}

/// Pins Kubernetes once one of its Nodes reports the boot id of one of the machines.
pub fn check_kubernetes(view: &View, decision: &mut Decision) {
    let (None, Some(found)) = (&view.cluster.kubernetes_id, view.kubernetes) else { return };
    let is_ours = |boot_id: &str| view.answering().any(|seen| seen.machine.boot_id == boot_id);
    if found.nodes.values().any(|node| is_ours(&node.boot_id)) {
        decision.record(
            Event::KubernetesPinned { kubernetes_id: found.cluster_id.clone() },
            view.cluster.declared,
        );
    } else if !view.is_complete() {
        decision.halt(Hold::Looking);
    } else if let Some(blackout) = view.blackouts().into_iter().next() {
        decision.halt(blackout);
    } else if view.answering().next().is_none() {
        let mut outages = view
            .readings
            .machines
            .iter()
            .filter_map(|(at, sample)| Some((at, sample.result.as_ref().err()?)));
        let first =
            outages.next().map(|(address, outage)| format!(" ({address}: {outage})")).unwrap_or_default();
        decision.halt(Hold::TalosUnreachable {
            why: format!("the endpoint reaches no node that Kubernetes or discovery names{first}"),
        });
    } else {
        decision.halt(wrong("Kubernetes", "the cluster that the Talos nodes are in", &found.cluster_id));
    }
}
