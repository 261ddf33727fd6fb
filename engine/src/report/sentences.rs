//! One sentence for each event, for the history and the daemon's output.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use super::conditions::NEEDS_RENEWAL;
use crate::{
    config::OwnedValue,
    log::{Drift, Event, NodePlan, OrderRequest, Origin, Outcome, Record, Warning, with_pointer},
    model::{Health, NodeFacts, NodeId, Version, clip, list, utc},
    spec::{DriftKind, OperationSpec},
    state::State,
};

/// `before` is the state just before the record.
pub fn narrate(before: &State, record: &Record) -> String {
    let cluster = record.cluster.as_ref().and_then(|name| before.clusters.get(name));
    let facts = record.event.subject().and_then(|(_, id)| Some(&cluster?.nodes.get(id)?.facts));
    describe(&record.event, facts, |id| cluster.map_or(id.0.as_str(), |known| known.name_of(id)).to_owned())
}

/// `before` has the facts of the event's node just before the event, and `name` gives any node's name.
pub(crate) fn describe(
    event: &Event,
    before: Option<&NodeFacts>,
    name: impl Fn(&NodeId) -> String,
) -> String {
    let node = event.subject().map(|(_, id)| name(id)).unwrap_or_default();
    let operation = event.operation().unwrap_or_default();
    let sentence = match event {
        Event::LogCreated { format, log_id } => format!("log {log_id} created in format {format}"),
        Event::LogLossAccepted { anchor, by } => {
            format!("{by} accepted the loss of records up to {}", anchor.seq)
        }
        Event::DaemonStarted { version } => format!("driftlog {version} started"),
        Event::DaemonStopped => "driftlog stopped".into(),
        Event::NotWatched { since, why } => {
            format!("GAP: driftlog did not watch the cluster since {}, because {why}", utc(*since))
        }
        Event::ClockSetBack { from } => {
            format!("the clock was set back from {}, so every timer starts again", utc(*from))
        }
        Event::ClusterRecognized { former, .. } => format!(
            "this cluster was declared before, as {former}; its pauses, stops and past operations still count"
        ),
        Event::OperationsRecalled { operations } => {
            let names = listed(operations.iter().map(|past| &past.name));
            format!("the cluster's Lease lists earlier operations: {names}")
        }
        Event::WarningsChanged { warnings } if warnings.is_empty() => "there are no warnings any more".into(),
        Event::WarningsChanged { warnings } => format!("warning: {}", list(warnings)),
        Event::NodeRolledBack { talos, kubernetes, .. } => {
            let left = versions(talos.as_ref().map(|build| &build.talos), kubernetes.as_ref());
            format!("someone rolled {node} back from {left}, and driftlog does not upgrade it again")
        }
        Event::OperationResumed { former, .. } => {
            format!("{operation} continues the work of {former}, which was removed")
        }
        Event::OperationAlreadyRan { ended, .. } => {
            format!("{operation} ran before, until {}, and does not run again", utc(*ended))
        }
        Event::ClusterDeclared { by, revision, changes, .. } if !changes.is_empty() => {
            format!("{by} changed {}{}", list(changes), at_revision(revision))
        }
        Event::ClusterDeclared { spec, by, revision, .. } => {
            let or_any =
                |version: &Option<Version>| version.as_ref().map_or("any".into(), Version::to_string);
            let (talos, kubernetes) = (or_any(&spec.talos_version), or_any(&spec.kubernetes_version));
            format!("{by} declared Talos {talos}, Kubernetes {kubernetes}{}", at_revision(revision))
        }
        Event::ClusterPinned { talos_id, talos_name } => {
            format!("driftlog will accept only the Talos cluster {talos_name} ({talos_id})")
        }
        Event::KubernetesPinned { kubernetes_id: id } => {
            format!("driftlog will accept only the Kubernetes cluster {id}")
        }
        Event::ClusterDeleting { stage, left_behind } => {
            let stage = format!("{stage:?}").to_lowercase();
            format!("deleting the cluster, stage {stage}{}", clause("; left behind: ", &list(left_behind)))
        }
        Event::ClusterDeleted => "cluster deleted; its history stays".into(),
        Event::RolloutDeclared { rollout, spec, by } => {
            let to = versions(spec.target_talos_version.as_ref(), spec.target_kubernetes_version.as_ref());
            let paused = if spec.paused { ", paused" } else { "" };
            format!("{by} declared the FleetRollout {rollout} to {to}{paused}")
        }
        Event::RolloutDeleted { rollout } => format!("FleetRollout {rollout} deleted"),
        Event::StandingChanged { rollout, membership } => {
            let (standing, why) = (membership.standing.phrase(), clause(": ", &membership.why));
            format!("in wave {} of {rollout}, the cluster {standing}{why}", membership.wave)
        }
        Event::RolloutLeft { rollout } => format!("no longer in the FleetRollout {rollout}"),
        Event::OrderGiven { order, by, details, .. } => {
            let request = OrderRequest { order: *order, details: details.clone() };
            let approved =
                details.operation.as_deref().filter(|_| details.plan.is_some()).unwrap_or_default();
            format!(
                "{by} ordered {request}{}{}",
                clause(" for ", approved),
                clause(": ", details.reason.as_deref().unwrap_or_default())
            )
        }
        Event::ExcludedNodesChanged { names } if names.is_empty() => "no node is excluded any more".into(),
        Event::ExcludedNodesChanged { names } => format!(
            "these nodes are excluded, so driftlog neither checks nor changes them: {}",
            listed(names)
        ),
        Event::OrderRefused { order, by, why, .. } => {
            format!("{by} ordered {order}, which did nothing: {why}")
        }
        Event::HoldStarted { hold } => format!("waiting: {hold}"),
        Event::HoldOverdue { hold } => format!("still waiting, past the deadline: {hold}"),
        Event::HoldEnded { hold } => format!("no longer waiting: {}", hold.reason()),
        Event::NodeObserved { facts, .. } => observed(before, facts),
        Event::NodeHealthChanged { health: Health::Ready, .. } => format!("{node} is ready"),
        Event::NodeHealthChanged { health, why, .. } => format!("{node} is {health}: {why}"),
        Event::ConfigObserved { hash, saved_hash, trying, reboot_pending, changes, staged, .. } => {
            let pending = match (hash == saved_hash, trying) {
                (true, _) => "",
                (false, true) => " in try mode",
                (false, false) => ", and has another staged",
            };
            let staged = if staged.is_empty() { String::new() } else { format!(" ({})", list(staged)) };
            let awaits = clause("; awaiting a reboot: ", &list(reboot_pending));
            let changed = if changes.is_empty() { String::new() } else { format!(" ({})", list(changes)) };
            format!("{node} runs config {hash:.15}{changed}{pending}{staged}{awaits}")
        }
        Event::ConfigDeclared { hash: Some(hash), by, lost, removed_sources, revision, .. } => {
            let lost = clause(", from which whole documents were removed: ", &list(lost));
            let removed = clause("; no longer declared: ", &list(removed_sources));
            format!("{by} declared the machine configs {hash:.12}{}{lost}{removed}", at_revision(revision))
        }
        Event::ConfigDeclared { hash: None, .. } => "no machine config is declared any more".into(),
        Event::ConfigOwnershipChanged { changed, released, .. } => {
            let paths = |is_meant: fn(&OwnedValue) -> bool| {
                listed(BTreeSet::from_iter(
                    changed.values().filter(|value| is_meant(value)).map(|value| &value.path),
                ))
            };
            let parts = [
                clause("; driftlog sets ", &paths(|value| !value.set.is_empty())),
                clause(
                    "; declared, and not set by driftlog: ",
                    &paths(|value| value.set.is_empty() && !value.left),
                ),
                clause(
                    "; no longer declared, and left in place because driftlog did not set the value: ",
                    &paths(|value| value.left),
                ),
                if released.is_empty() {
                    String::new()
                } else {
                    format!("; fields that driftlog no longer manages: {}", released.len())
                },
            ];
            format!("the patches of {node}: {}", parts.concat().trim_start_matches("; "))
        }
        Event::NodeSetAside { .. } => format!("{node} waits for a person, and its after-hook runs"),
        Event::NodeRemoved { .. } => format!("{node} has left the cluster"),
        Event::UnidentifiedNodesChanged { names } if names.is_empty() => "every Node has answered".into(),
        Event::UnidentifiedNodesChanged { names } => {
            format!("these Nodes have never answered the Talos API: {}", listed(names.keys()))
        }
        Event::NodeFellBack { from, .. } => format!("{node} fell back from {from}"),
        Event::FallbackCleared { from, .. } => format!("{node} may be upgraded to {from} again"),
        Event::InstallConfirmed { .. } => {
            format!("{node} has booted its new image, and will no longer fall back")
        }
        Event::StrayCordonFound { .. } => {
            format!("{node} was cordoned by driftlog, but no operation needs that cordon")
        }
        Event::StrayCordonLifted { .. } => format!("{node} is uncordoned"),
        Event::DriftDetected { signal, kind: DriftKind::MachineConfig, nodes, .. } => {
            format!("DriftSignal {signal}: {}", config_differences(nodes))
        }
        Event::DriftDetected { signal, kind, nodes, .. } => {
            format!("DriftSignal {signal}: {kind} is {}", differences(nodes))
        }
        Event::DriftChanged { signal, changed, cleared } if changed.is_empty() => {
            format!("DriftSignal {signal}: gone from {}", listed(cleared.iter().map(name)))
        }
        Event::DriftChanged { signal, changed, .. } if changed.values().any(is_of_a_config) => {
            format!("DriftSignal {signal}: now {}", config_differences(changed))
        }
        Event::DriftChanged { signal, changed, .. } => {
            format!("DriftSignal {signal}: now {}", differences(changed))
        }
        Event::DriftConfirmed { signal } => format!("DriftSignal {signal}: resolved, the drift is gone"),
        Event::SignalDeleted { signal } => format!("DriftSignal {signal} deleted"),
        Event::NodeConcernsChanged { concerns, .. } if concerns.is_empty() => {
            format!("{node} is no longer degraded")
        }
        Event::NodeConcernsChanged { concerns, .. } => {
            format!("{node} is degraded: {}", listed(concerns.values()))
        }
        Event::AccessObserved { access } => access.to_string(),
        Event::OperationCreated { request, by, origin, revision, .. } => {
            format!(
                "{} {operation} {}{}",
                request.kind(),
                created(request, by.as_deref(), origin),
                at_revision(revision)
            )
        }
        Event::OperationPlanned { nodes, .. } if nodes.is_empty() => format!("{operation} has nothing to do"),
        // Work that has no node is planned under the operation's own name.
        Event::OperationPlanned { stage, nodes, .. } if nodes[0].name == operation => {
            format!("{operation}: {stage}")
        }
        Event::OperationPlanned { stage, nodes, .. } => {
            let wipes = Vec::from_iter(nodes.iter().filter_map(NodePlan::wipe_notice)).join(". ");
            let names = listed(nodes.iter().map(|node| &node.name));
            format!("{operation}: {stage}, on {names}{}", clause(". ", &wipes))
        }
        Event::OperationWithdrawn { .. } => format!("the request for {operation} was withdrawn"),
        Event::OperationFinished { outcome, .. } => match outcome {
            Outcome::Succeeded => format!("{operation} succeeded"),
            Outcome::Cancelled => format!("{operation} was cancelled"),
            Outcome::Superseded => format!("{operation} was superseded; the remaining work is planned again"),
        },
        Event::OperationDeleted { .. } => format!("{operation} deleted after its TTL"),
        Event::NodeStarted { .. } => format!("{node} begins"),
        Event::NodeBackingOut { why, .. } => format!("{node} goes back into service: {why}"),
        Event::NodeBackedOut { .. } => format!("{node} is back in service"),
        Event::NodeSkipped { why, .. } => format!("{node} is skipped: {why}"),
        Event::NodeFinished { .. } => format!("{node} is done"),
        Event::StepStarted { step, attempt: 1, .. } => format!("{node}: {step} started"),
        Event::StepStarted { step, attempt, .. } => format!("{node}: {step} started, attempt {attempt}"),
        Event::StepSucceeded { step, evidence, .. } => format!("{node}: {step} done: {evidence}"),
        Event::StepSkipped { step, why, .. } => format!("{node}: {step} skipped: {why}"),
        Event::StepPostponed { step, .. } => {
            format!("{node}: {step} is postponed until the cluster is healthy")
        }
        Event::StepFailed { step, failure, .. } => format!("{node}: {step} failed: {failure}"),
        Event::HumanInterventionRequired { problem, .. } => {
            format!("HumanInterventionRequired: {}", problem.explain(&node))
        }
        Event::InterventionObsolete { .. } => {
            format!("{node} no longer needs a person: the spec has changed")
        }
    };
    let outside = if event.is_outside() { "; driftlog did not do this" } else { "" };
    with_pointer(sentence.replace(char::is_control, " ") + outside, reasons(event))
}

/// The entries of the runbook that explain the event.
fn reasons(event: &Event) -> Vec<String> {
    match event {
        Event::HoldStarted { hold } | Event::HoldOverdue { hold } if !hold.is_routine() => {
            vec![hold.reason()]
        }
        Event::HumanInterventionRequired { problem, .. } => vec![problem.reason()],
        Event::WarningsChanged { warnings } => warnings.iter().map(Warning::reason).collect(),
        Event::AccessObserved { .. } if event.is_bad_news() => vec![NEEDS_RENEWAL.into()],
        _ => Vec::new(),
    }
}

fn at_revision(revision: &Option<String>) -> String {
    revision.as_ref().map(|revision| format!(" (revision {revision})")).unwrap_or_default()
}

fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    list(&Vec::from_iter(items))
}

/// `text` after `lead`, or nothing if there is no text.
fn clause(lead: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{lead}{text}") }
}

fn versions(talos: Option<&Version>, kubernetes: Option<&Version>) -> String {
    let both = [("Talos", talos), ("Kubernetes", kubernetes)];
    listed(both.into_iter().filter_map(|(what, version)| Some(format!("{what} {}", version?))))
}

fn created(request: &OperationSpec, by: Option<&str>, origin: &Origin) -> String {
    match (origin, by, request) {
        (Origin::Schedule(standing), ..) => format!("created by the schedule of {standing}"),
        (Origin::Expiry, ..) => "created, since a certificate expires soon".into(),
        (_, None, _) => "created to correct the drift".into(),
        (_, Some(by), OperationSpec::MachineConfigSync(sync)) if let Some(reason) = &sync.reason => {
            format!("requested by {by}: {}", clip(reason))
        }
        (_, Some(by), OperationSpec::UpgradePolicy(upgrade)) if let Some(reason) = &upgrade.reason => {
            format!("requested by {by}: {}", clip(reason))
        }
        (_, Some(by), _) => format!("requested by {by}"),
    }
}

/// `DriftChanged` does not say its kind. Only configs and Kubernetes have paths, and a config's hash is no version.
fn is_of_a_config(drift: &Drift) -> bool {
    !drift.paths.is_empty() && drift.declared.parse::<Version>().is_err()
}

fn config_differences(nodes: &BTreeMap<NodeId, Drift>) -> String {
    let names = listed(BTreeSet::from_iter(nodes.values().map(|drift| &drift.name)));
    let paths = listed(BTreeSet::from_iter(nodes.values().flat_map(|drift| &drift.paths)));
    format!("machineConfig differs on {names}: {paths}")
}

/// Nodes that differ in the same way are named together.
fn differences(nodes: &BTreeMap<NodeId, Drift>) -> String {
    let mut alike = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    for drift in nodes.values() {
        alike.entry((&drift.observed, &drift.declared)).or_default().insert(&drift.name);
    }
    let groups = alike
        .iter()
        .map(|((is, wanted), names)| format!("{is:.16} instead of {wanted:.16} on {}", listed(names)));
    Vec::from_iter(groups).join("; ")
}

/// Names the most important fact that has changed.
fn observed(before: Option<&NodeFacts>, now: &NodeFacts) -> String {
    let NodeFacts { name, build, address, role, .. } = now;
    let Some(before) = before else { return format!("{name} ({role}, {address}) runs {build}") };
    let moved = now.components.iter().filter(|(part, version)| before.components.get(part) != Some(version));
    let moved = listed(moved.map(|(component, version)| format!("{component} {version}")));
    if before.name != *name {
        format!("{} is now called {name}", before.name)
    } else if before.boot_id != now.boot_id {
        format!("{name} booted {build}")
    } else if before.address != *address {
        format!("{name} is now at {address}")
    } else if before.kubelet != now.kubelet {
        format!("{name} runs kubelet {}", listed(&now.kubelet))
    } else if !moved.is_empty() {
        format!("{name} runs {moved}")
    } else if before.components != now.components {
        format!("{name} no longer runs kube-proxy")
    } else {
        format!("{name} has the install image {}", now.install_image.as_deref().unwrap_or("unset"))
    }
}
