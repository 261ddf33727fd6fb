//! A config sync: how each node can take its declared config, and what it must not take unasked.

use std::collections::BTreeMap;

use super::{Asked, Plan, drained, node_plan, verified};
use crate::{
    config::Change,
    decide::{
        context::{Compared, View},
        observe,
    },
    log::{ConfigPlan, Hold, NodePlan, Problem, Step},
    model::{NodeId, Role, clip},
    spec::{ConfigRestoreSpec, DriftMode, NodeMaintenanceSpec, OperationSpec},
    state::Node,
};

/// What a sync, a patch and a restore have in common.
struct Wish<'a> {
    class: Option<Role>,
    names: Vec<&'a String>,
    force_apply: bool,
    allow: &'a [String],
}

pub(super) fn sync(view: &View, request: &OperationSpec, asked: Asked, plan: &mut Plan) {
    plan.stage = "machine config".into();
    let (is_correction, covered, names) =
        (asked.name.is_none(), asked.covered, Vec::from_iter(request.target_nodes()));
    let sync = match request {
        OperationSpec::MachineConfigSync(spec) => Wish {
            class: spec.node_class,
            names: spec.node_ref.iter().map(|node| &node.name).collect(),
            force_apply: spec.force_apply,
            allow: &spec.allow,
        },
        OperationSpec::NodeMaintenance(NodeMaintenanceSpec { allow, .. })
        | OperationSpec::MachineConfigRestore(ConfigRestoreSpec { allow, .. }) => {
            Wish { class: None, names, force_apply: false, allow }
        }
        _ => return,
    };
    let is_selected = |node: &Node| {
        sync.class.is_none_or(|role| role == node.facts.role)
            && (sync.names.is_empty() || sync.names.contains(&&node.facts.name))
    };
    let unusable = match (view.config_error(), view.configs()) {
        (Some(why), _) => Some(why),
        (_, None) if view.input.is_some() => return plan.block(Hold::Looking),
        (_, None) => Some("the cluster declares no machine config".to_owned()),
        _ => None,
    };
    if let Some(name) =
        sync.names.iter().find(|name| asked.done.is_empty() && view.node_named(name).is_none())
    {
        return plan.refuse(asked.name, format!("nodeRef: there is no node `{}`", clip(name)));
    }
    match unusable {
        Some(why) if view.input.is_some() => return plan.refuse(asked.name, why),
        Some(why) => return plan.block(Hold::ConfigInvalid { why }),
        None => {}
    }
    if let Some(role) = sync.class.filter(|role| view.nodes_of(*role).next().is_none()) {
        return plan.refuse(asked.name, format!("nodeClass: the cluster has no {role} node"));
    }
    let declared = (view.input.is_some() && view.cluster.spec.drift.config == DriftMode::Correct)
        .then(|| View { input: None, ..view.clone() });
    let claims = claims(view);
    for (id, node) in
        view.cluster.nodes.iter().filter(|(id, node)| is_selected(node) && !covered.contains(id))
    {
        let name = node.facts.name.clone();
        let (Some(compared), Some(held)) = (view.compared(id), &node.config) else {
            plan.holds.extend(view.machine(id).is_none().then(|| observe::down(node)));
            let is_missing =
                view.input.is_some() && !sync.names.is_empty() && view.has_no_declared_config(id);
            plan.refuse(asked.name, is_missing.then(|| format!("the backup has no config of {name}")));
            continue;
        };
        if held.is_at(&compared.wanted_hash) && !sync.force_apply {
            continue;
        }
        if declared
            .as_ref()
            .and_then(|declared| declared.compared(id))
            .is_some_and(|declared| declared.wanted_hash != compared.wanted_hash)
        {
            return plan.refuse(asked.name, format!("it would move {name} off its declared config, and `drift.config: correct` would undo that. Declare the change instead, or set `report` first"));
        }
        // Any apply would make the tried config stay.
        if held.trying && !sync.force_apply {
            plan.holds.push(Hold::ConfigPending { node: name, trying: true });
            continue;
        }
        let mut guarded = guarded(view, id, node, compared, &claims);
        guarded.retain(|change| !sync.allow.contains(change));
        let impact = &compared.impact;
        if !guarded.is_empty() {
            plan.block(Hold::GuardedChange { node: name, changes: guarded });
        } else if let Some(hold) = closed_ports(view, id, node, compared, sync.allow) {
            plan.block(hold);
        } else if compared.must_stage
            && !impact.network.is_empty()
            && !impact.network.iter().all(|path| sync.allow.contains(path))
        {
            plan.block(Hold::CannotTry { node: name, changes: impact.network.clone() });
        } else {
            let paths = compared
                .changes
                .iter()
                .map(|change| change.path.clone())
                .take(Change::MOST_RECORDED)
                .collect();
            let config = Some(ConfigPlan {
                from: held.active.clone(),
                to: compared.wanted_hash.clone(),
                force: sync.force_apply,
                paths,
            });
            let goal = format!("config {}", compared.wanted_hash);
            plan.nodes.push(NodePlan { config, ..node_plan(id, node, goal, steps(view, node, compared)) });
        }
    }
    let changed = |planned: &&NodePlan| {
        view.cluster.nodes.get(&planned.node).is_some_and(|node| view.cluster.has_stray_edit(node))
    };
    let changed: Vec<&NodePlan> = plan.nodes.iter().filter(changed).collect();
    // Most likely a person's work, such as a CA rotation, which the declared config has yet to follow.
    if is_correction && changed.len() > 1 && 2 * changed.len() > view.cluster.nodes.len() {
        plan.problems.push((changed[0].node.clone(), Problem::MassDrift { nodes: changed.len() }));
    }
}

/// driftlog does every reboot itself, so Talos is never asked for one, and never left to decide.
fn steps(view: &View, node: &Node, compared: &Compared) -> Vec<Step> {
    let awaits_reboot = node.config.as_ref().is_some_and(|held| !held.reboot_pending.is_empty());
    let reboots = compared.must_stage || !compared.impact.reboot.is_empty() || awaits_reboot;
    let rebooted = |work: &[Step]| [vec![Step::DryRun], drained(view, node, &[], work)].concat();
    match (reboots, !compared.impact.network.is_empty() && !compared.must_stage) {
        (true, true) => rebooted(&[Step::Try, Step::Heartbeat, Step::Apply, Step::Reboot]),
        (true, false) => rebooted(&[Step::Stage, Step::Reboot, Step::Unstage]),
        (false, true) => verified(view, &[Step::Try, Step::Heartbeat, Step::Apply], &[]),
        (false, false) => verified(view, &[Step::Apply], &[Step::Heartbeat]),
    }
}

/// Nodes keep their connections to each other and the firewall lets those live, so no try shows this.
fn closed_ports(
    view: &View,
    id: &NodeId,
    node: &Node,
    compared: &Compared,
    allow: &[String],
) -> Option<Hold> {
    /// Each port, and whether only control planes serve it and only they call it.
    const NEEDED: [(u16, bool, bool); 6] = [
        (50000, false, true),
        (10250, false, true),
        (50001, true, false),
        (6443, true, false),
        (2379, true, true),
        (2380, true, true),
    ];
    if compared.impact.network.is_empty() {
        return None;
    }
    let live = &view.machine(id)?.config.as_ref().ok()?.active;
    let closed = NEEDED.into_iter().filter_map(|(port, on_control_plane, from_control_plane)| {
        let token = format!("port={port}");
        let is_served = !on_control_plane || node.facts.role == Role::ControlPlane;
        let mut callers = view.cluster.nodes.iter().filter(|(other, caller)| {
            is_served && *other != id && (!from_control_plane || caller.facts.role == Role::ControlPlane)
        });
        let (_, caller) = callers.find(|(_, caller)| {
            caller
                .facts
                .address
                .parse()
                .is_ok_and(|from| live.admits(port, from) && !compared.wanted.admits(port, from))
        })?;
        (!allow.contains(&token)).then(|| (token, caller.facts.name.clone()))
    });
    let (changes, callers): (Vec<_>, Vec<_>) = closed.unzip();
    Some(Hold::ClosesPort { node: node.facts.name.clone(), from: callers.into_iter().next()?, changes })
}

/// How many nodes have, or are to have, each hostname and address.
pub(super) fn claims(view: &View) -> BTreeMap<String, usize> {
    let mut claims = BTreeMap::new();
    for (id, node) in &view.cluster.nodes {
        let mut own = view.compared(id).map(identity).unwrap_or_default();
        own.extend([format!("hostname={}", node.facts.name), format!("address={}", node.facts.address)]);
        own.sort();
        own.dedup();
        own.into_iter().for_each(|claim| *claims.entry(claim).or_default() += 1);
    }
    claims
}

fn identity(compared: &Compared) -> Vec<String> {
    let identity = compared.wanted.identity();
    let addresses = identity.addresses.iter().map(|address| format!("address={}", clip(address)));
    identity.hostname.iter().map(|name| format!("hostname={}", clip(name))).chain(addresses).collect()
}

/// The changes that need a person's word, by the names that `allow` takes.
fn guarded(
    view: &View,
    id: &NodeId,
    node: &Node,
    compared: &Compared,
    claims: &BTreeMap<String, usize>,
) -> Vec<String> {
    let live = view
        .machine(id)
        .and_then(|machine| machine.config.as_ref().ok())
        .map(|live| live.active.identity())
        .unwrap_or_default();
    let wanted = compared.wanted.identity();
    let is_new = |claim: &String| {
        !live.addresses.iter().any(|address| claim.strip_prefix("address=") == Some(address))
            && claim.strip_prefix("hostname=") != live.hostname.as_deref().or(Some(""))
    };
    let shared = identity(compared).into_iter().filter(|claim| claims.get(claim) > Some(&1) && is_new(claim));
    // A new hostname is a new Kubernetes Node.
    let keeps_name = wanted.hostname == live.hostname
        || wanted
            .hostname
            .as_deref()
            .is_some_and(|name| name.split('.').next() == node.facts.name.split('.').next());
    compared
        .impact
        .guarded
        .iter()
        .cloned()
        .chain(shared)
        .chain((!keeps_name).then(|| "hostname".to_owned()))
        .collect()
}
