//! One sentence for each event, for the history and the daemon's output.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    log::{Drift, Event, NodePlan, Origin, Outcome, Record},
    model::{Health, NodeFacts, NodeId, Version, clip, list},
    spec::{DriftKind, OperationSpec},
    state::State,
};

/// `before` is the state just before the record.
pub fn narrate(before: &State, record: &Record) -> String {
    let cluster = record.cluster.as_ref().and_then(|name| before.clusters.get(name));
    let sentence = tell(&record.event, |id| cluster?.nodes.get(id).map(|node| &node.facts));
    // A node that has left, or has yet to join, has a name only in its operation's plan.
    match (cluster, record.event.subject()) {
        (Some(cluster), Some((_, id))) => sentence.replacen(&id.0, cluster.name_of(id), 1),
        _ => sentence,
    }
}

/// `known` gives a node's facts as they were just before the event.
pub(crate) fn tell<'a>(event: &Event, known: impl Fn(&NodeId) -> Option<&'a NodeFacts>) -> String {
    let name = |id: &NodeId| known(id).map_or(&id.0, |facts| &facts.name).clone();
    let sentence = match event {
        Event::LogCreated { format, log_id } => format!("log {log_id} created in format {format}"),
        Event::LogLossAccepted { anchor, by } => {
            format!("{by} accepted the loss of records up to {}", anchor.seq)
        }
        Event::DaemonStarted { version } => format!("driftlog {version} started"),
        Event::DaemonStopped => "driftlog stopped".into(),
        Event::NotWatched { since, why } => {
            format!("GAP: nothing was seen since {}, because {why}", since.format("%Y-%m-%dT%H:%M:%SZ"))
        }
        Event::ClockSetBack { from } => {
            format!(
                "the clock was set back from {}, so every timer starts again",
                from.format("%Y-%m-%dT%H:%M:%SZ")
            )
        }
        Event::ClusterRecognized { former, .. } => {
            format!(
                "this cluster was declared before, as {former}; its pauses, stops and past operations still count"
            )
        }
        Event::OperationsRecalled { operations } => format!(
            "the cluster's Lease tells of earlier operations: {}",
            list(&Vec::from_iter(operations.iter().map(|past| &past.name)))
        ),
        Event::WarningsChanged { warnings } if warnings.is_empty() => "there are no warnings any more".into(),
        Event::WarningsChanged { warnings } => format!("warning: {}", list(warnings)),
        Event::NodeRolledBack { node, talos, kubernetes } => {
            let talos = talos.iter().map(|build| format!("Talos {}", build.talos));
            let left =
                Vec::from_iter(talos.chain(kubernetes.iter().map(|version| format!("Kubernetes {version}"))));
            format!("someone took {} back from {}, and driftlog leaves it there", name(node), list(&left))
        }
        Event::OperationResumed { operation, former, .. } => {
            format!("{operation} goes on from where {former} was taken away")
        }
        Event::OperationAlreadyRan { operation, ended, .. } => {
            format!(
                "{operation} ran before, until {}, and does not run again",
                ended.format("%Y-%m-%dT%H:%M:%SZ")
            )
        }
        Event::ClusterDeclared { spec, by } => {
            let version =
                |version: &Option<Version>| version.as_ref().map_or("any".into(), ToString::to_string);
            format!(
                "{by} declared Talos {}, Kubernetes {}",
                version(&spec.talos_version),
                version(&spec.kubernetes_version)
            )
        }
        Event::ClusterPinned { talos_id, talos_name } => {
            format!("pinned to the Talos cluster {talos_name} ({talos_id})")
        }
        Event::KubernetesPinned { kubernetes_id } => {
            format!("pinned to the Kubernetes cluster {kubernetes_id}")
        }
        Event::ClusterDeleting { stage, left_behind } => {
            let stage = format!("{stage:?}").to_lowercase();
            let left = if left_behind.is_empty() {
                String::new()
            } else {
                format!("; left behind: {}", list(left_behind))
            };
            format!("deleting the cluster, stage {stage}{left}")
        }
        Event::ClusterDeleted => "cluster deleted; its history stays".into(),
        Event::RolloutDeclared { rollout, spec, by } => {
            let targets =
                [("Talos", &spec.target_talos_version), ("Kubernetes", &spec.target_kubernetes_version)];
            let targets = targets
                .into_iter()
                .filter_map(|(what, version)| Some(format!("{what} {}", version.as_ref()?)));
            format!(
                "{by} declared the FleetRollout {rollout} to {}{}",
                list(&Vec::from_iter(targets)),
                if spec.paused { ", paused" } else { "" }
            )
        }
        Event::RolloutDeleted { rollout } => format!("FleetRollout {rollout} deleted"),
        Event::StandingChanged { rollout, membership } => {
            let colon = if membership.why.is_empty() { "" } else { ": " };
            format!(
                "in wave {} of {rollout}, the cluster {}{colon}{}",
                membership.wave,
                membership.standing.phrase(),
                membership.why
            )
        }
        Event::RolloutLeft { rollout } => format!("no longer in the FleetRollout {rollout}"),
        Event::OrderGiven { order, by } => format!("{by} ordered {order}"),
        Event::HoldStarted { hold } => format!("waiting: {hold}"),
        Event::HoldOverdue { hold } => format!("still waiting, past the deadline: {hold}"),
        Event::HoldEnded { hold } => format!("no longer waiting: {}", hold.reason()),
        Event::NodeObserved { node, facts, .. } => observed(known(node), facts),
        Event::NodeHealthChanged { node, health: Health::Ready, .. } => format!("{} is ready", name(node)),
        Event::NodeHealthChanged { node, health, why } => format!("{} is {health}: {why}", name(node)),
        Event::ConfigObserved { node, hash, saved_hash, trying, reboot_pending, changes, .. } => {
            let pending = match (hash == saved_hash, trying) {
                (true, _) => "",
                (false, true) => " in try mode",
                (false, false) => ", and has another staged",
            };
            let awaits = if reboot_pending.is_empty() {
                String::new()
            } else {
                format!("; awaiting a reboot: {}", list(reboot_pending))
            };
            let changed = if changes.is_empty() { String::new() } else { format!(" ({})", list(changes)) };
            format!("{} runs config {hash:.15}{changed}{pending}{awaits}", name(node))
        }
        Event::ConfigDeclared { hash: Some(hash), by, lost, .. } if !lost.is_empty() => {
            format!(
                "{by} declared the machine configs {hash:.12}, which have lost whole documents: {}",
                list(lost)
            )
        }
        Event::ConfigDeclared { hash: Some(hash), by, .. } => {
            format!("{by} declared the machine configs {hash:.12}")
        }
        Event::ConfigDeclared { hash: None, .. } => "no machine config is declared any more".into(),
        Event::NodeSetAside { node, .. } => {
            format!("{} waits for a person, and its after-hook runs", name(node))
        }
        Event::NodeRemoved { node } => format!("{} has left the cluster", name(node)),
        Event::UnidentifiedNodesChanged { names } if names.is_empty() => "every Node has answered".into(),
        Event::UnidentifiedNodesChanged { names } => {
            format!("never answered: {}", list(&names.keys().collect::<Vec<_>>()))
        }
        Event::NodeFellBack { node, from } => format!("{} fell back from {from}", name(node)),
        Event::FallbackCleared { node, from } => format!("{} may try {from} again", name(node)),
        Event::InstallConfirmed { node } => format!("{} is safe on its new image", name(node)),
        Event::StrayCordonFound { node } => {
            format!("{} has a cordon of driftlog's that nothing is using", name(node))
        }
        Event::StrayCordonLifted { node } => format!("{} is uncordoned", name(node)),
        Event::DriftDetected { signal, kind: DriftKind::MachineConfig, nodes, .. } => {
            let (names, paths): (BTreeSet<_>, Vec<_>) =
                nodes.values().map(|drift| (&drift.name, &drift.paths)).unzip();
            let paths: BTreeSet<_> = paths.into_iter().flatten().collect();
            format!(
                "DriftSignal {signal}: machineConfig differs on {}: {}",
                list(&Vec::from_iter(names)),
                list(&Vec::from_iter(paths))
            )
        }
        Event::DriftDetected { signal, kind, nodes, .. } => {
            format!("DriftSignal {signal}: {kind} is {}", differences(nodes))
        }
        Event::DriftChanged { signal, changed, cleared } if changed.is_empty() => {
            format!("DriftSignal {signal}: gone from {}", list(&cleared.iter().map(name).collect::<Vec<_>>()))
        }
        Event::DriftChanged { signal, changed, .. } => {
            format!("DriftSignal {signal}: now {}", differences(changed))
        }
        Event::DriftConfirmed { signal } => format!("DriftSignal {signal}: confirmed, the drift is gone"),
        Event::SignalDeleted { signal } => format!("DriftSignal {signal} deleted"),
        Event::NodeConcernsChanged { node, concerns } if concerns.is_empty() => {
            format!("{} is no longer degraded", name(node))
        }
        Event::NodeConcernsChanged { node, concerns } => {
            format!("{} is degraded: {}", name(node), list(&Vec::from_iter(concerns.values())))
        }
        Event::AccessObserved { access } => access.to_string(),
        Event::OperationCreated { operation, request, origin: Origin::Schedule(standing), .. } => {
            format!("{} {operation} created by the schedule of {standing}", request.kind())
        }
        Event::OperationCreated { operation, request, origin: Origin::Expiry, .. } => {
            format!("{} {operation} created, since a certificate expires soon", request.kind())
        }
        Event::OperationCreated { operation, request, by: None, .. } => {
            format!("{} {operation} created to correct the drift", request.kind())
        }
        Event::OperationCreated { operation, request, by: Some(by), .. } => {
            let reason = if let OperationSpec::MachineConfigSync(sync) = &**request {
                sync.reason.as_deref()
            } else {
                None
            };
            let reason = reason.map(|reason| format!(": {}", clip(reason))).unwrap_or_default();
            format!("{} {operation} requested by {by}{reason}", request.kind())
        }
        Event::OperationPlanned { operation, nodes, .. } if nodes.is_empty() => {
            format!("{operation} has nothing to do")
        }
        Event::OperationPlanned { operation, stage, nodes, .. } if nodes[0].name == *operation => {
            format!("{operation}: {stage}")
        }
        Event::OperationPlanned { operation, stage, nodes, .. } => {
            let wipes: String =
                nodes.iter().filter_map(NodePlan::wipe_notice).map(|notice| format!(". {notice}")).collect();
            format!(
                "{operation}: {stage}, on {}{wipes}",
                list(&nodes.iter().map(|node| &node.name).collect::<Vec<_>>())
            )
        }
        Event::OperationWithdrawn { operation } => format!("{operation} is no longer asked for"),
        Event::OperationFinished { operation, outcome } => match outcome {
            Outcome::Succeeded => format!("{operation} succeeded"),
            Outcome::Cancelled => format!("{operation} was cancelled"),
            Outcome::Superseded => format!("{operation} was superseded; what is left is planned afresh"),
        },
        Event::OperationDeleted { operation } => format!("{operation} deleted after its TTL"),
        Event::NodeStarted { node, .. } => format!("{} begins", name(node)),
        Event::NodeBackingOut { node, why, .. } => format!("{} goes back into service: {why}", name(node)),
        Event::NodeBackedOut { node, .. } => format!("{} is back in service", name(node)),
        Event::NodeSkipped { node, why, .. } => format!("{} is skipped: {why}", name(node)),
        Event::NodeFinished { node, .. } => format!("{} is done", name(node)),
        Event::StepStarted { node, step, attempt: 1, .. } => format!("{}: {step} started", name(node)),
        Event::StepStarted { node, step, attempt, .. } => {
            format!("{}: {step} started, attempt {attempt}", name(node))
        }
        Event::StepSucceeded { node, step, evidence, .. } => {
            format!("{}: {step} done: {evidence}", name(node))
        }
        Event::StepSkipped { node, step, why, .. } => format!("{}: {step} skipped: {why}", name(node)),
        Event::StepPostponed { node, step, .. } => {
            format!("{}: {step} is put off until the cluster is well", name(node))
        }
        Event::StepFailed { node, step, failure, .. } => format!("{}: {step} failed: {failure}", name(node)),
        Event::HumanInterventionRequired { node, problem, .. } => {
            format!("HumanInterventionRequired: {}", problem.explain(&name(node)))
        }
        Event::InterventionObsolete { node } => {
            format!("{} no longer needs a person: the spec has changed", name(node))
        }
    };
    sentence.replace(char::is_control, " ")
        + if event.is_outside() { "; driftlog did not do this" } else { "" }
}

fn differences(nodes: &BTreeMap<NodeId, Drift>) -> String {
    let mut alike = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    for drift in nodes.values() {
        alike.entry((&drift.observed, &drift.declared)).or_default().insert(&drift.name);
    }
    let group = |((observed, declared), names): ((&str, &str), BTreeSet<&str>)| {
        format!("{observed:.16} instead of {declared:.16} on {}", list(&Vec::from_iter(names)))
    };
    alike.into_iter().map(group).collect::<Vec<_>>().join("; ")
}

fn observed(before: Option<&NodeFacts>, now: &NodeFacts) -> String {
    let NodeFacts { name, build, address, role, .. } = now;
    match before {
        None => format!("{name} ({role}, {address}) runs {build}"),
        Some(before) if before.name != *name => format!("{} is now called {name}", before.name),
        Some(before) if before.boot_id != now.boot_id => format!("{name} booted {build}"),
        Some(before) if before.address != *address => format!("{name} is now at {address}"),
        Some(before) if before.kubelet != now.kubelet => {
            format!(
                "{name} runs kubelet {}",
                now.kubelet.as_ref().map_or_else(String::new, ToString::to_string)
            )
        }
        Some(before) if before.components != now.components => {
            let moved = now
                .components
                .iter()
                .filter(|(component, version)| before.components.get(component) != Some(version));
            let moved: Vec<String> =
                moved.map(|(component, version)| format!("{component} {version}")).collect();
            if moved.is_empty() {
                format!("{name} no longer runs kube-proxy")
            } else {
                format!("{name} runs {}", list(&moved))
            }
        }
        Some(_) => {
            format!("{name} has the install image {}", now.install_image.as_deref().unwrap_or("unset"))
        }
    }
}
