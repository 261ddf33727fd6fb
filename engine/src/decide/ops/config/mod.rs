//! MachineConfigSync, NodeMaintenance `patch` and MachineConfigRestore: each brings nodes to a wanted config.

use super::plan::{PlanInput, StagePlan, drained, node_plan, verified};
use crate::{
    decide::{
        context::{Compared, View},
        observe::{health, warnings},
    },
    log::{ConfigPlan, Hold, NodePlan, Problem, StageId, Step},
    model::{Component, Health, Role, clip},
    spec::{DriftMode, SyncSpec},
    state::Node,
    talos::{Installer, Refusal},
};

mod guards;

pub use guards::claims;

/// What a sync, a patch and a restore have in common.
struct SyncOptions<'a> {
    class: Option<Role>,
    names: Vec<&'a String>,
    force_apply: bool,
    allow: &'a [String],
}

/// Plans a sync to the declared configs.
pub fn plan_sync(view: &View, spec: &SyncSpec, input: PlanInput, plan: &mut StagePlan) {
    let names = spec.node_ref.iter().map(|node| &node.name).chain(&spec.target_nodes).collect();
    let options =
        SyncOptions { class: spec.node_class, names, force_apply: spec.force_apply, allow: &spec.allow };
    plan_nodes(view, &options, input, plan)
}

/// Plans a sync to the configs that the operation supplies, which `view` already compares with.
pub fn plan_supplied(view: &View, allow: &[String], input: PlanInput, plan: &mut StagePlan) {
    let names = input.request.target_nodes().iter().collect();
    plan_nodes(view, &SyncOptions { class: None, names, force_apply: false, allow }, input, plan)
}

fn plan_nodes(view: &View, sync: &SyncOptions, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("machine config");
    let is_selected = |node: &Node| {
        sync.class.is_none_or(|role| role == node.facts.role)
            && (sync.names.is_empty() || sync.names.contains(&&node.facts.name))
    };
    let unusable = match (view.config_error(), view.configs()) {
        (Some(why), _) => Some(why.to_string()),
        (_, None) if view.input.is_some() => return plan.block(Hold::Looking),
        (_, None) => Some("the cluster declares no machine config".to_owned()),
        _ => None,
    };
    if let Some(name) =
        sync.names.iter().find(|name| input.done.is_empty() && view.node_named(name).is_none())
    {
        return plan.refuse(format!("there is no node `{}`", clip(name)));
    }
    match unusable {
        Some(why) if view.input.is_some() => return plan.refuse(why),
        Some(why) => return plan.block(Hold::ConfigInvalid { why }),
        None => {}
    }
    if let Some(role) = sync.class.filter(|role| view.nodes_of(*role).next().is_none()) {
        return plan.refuse(format!("nodeClass: the cluster has no {role} node"));
    }
    let would_be_undone = view.input.is_some() && view.cluster.spec.drift.config == DriftMode::Correct;
    let claims = claims(view);
    for (id, node) in
        view.cluster.included_nodes().filter(|(id, node)| is_selected(node) && !input.covered.contains(id))
    {
        let name = node.facts.name.clone();
        let (Some(compared), Some(held)) = (view.compared(id), &node.config) else {
            plan.holds.extend(view.machine(id).is_none().then(|| health::down(node)));
            let is_missing =
                view.input.is_some() && !sync.names.is_empty() && view.has_no_declared_config(id);
            plan.refuse(is_missing.then(|| format!("the backup has no config of {name}")));
            continue;
        };
        if compared.is_met_by(held) && !sync.force_apply {
            continue;
        }
        if would_be_undone && view.would_drift_on(id, &compared.wanted) {
            return plan.refuse(format!("{name} would then differ from its declared config, and `drift.config: correct` would undo that. Declare the change instead, or set `report` first"));
        }
        // Someone's config is running in try mode, and any apply would stop Talos from undoing it.
        if (held.trying || compared.would_discard_staged(held)) && !sync.force_apply {
            plan.holds.push(Hold::ConfigPending { node: name, trying: held.trying });
            continue;
        }
        let mut guarded = guards::guarded(view, id, node, compared, &claims);
        guarded.retain(|change| !sync.allow.contains(change));
        let impact = &compared.impact;
        if !guarded.is_empty() {
            plan.block(Hold::GuardedChange { node: name, changes: guarded });
        } else if let Some(refusal) = new_schematic_conflict(view, node, compared) {
            plan.block(Hold::UnsafeMove { node: name, refusal });
        } else if let Some(hold) = guards::closed_ports(view, id, node, compared, sync.allow) {
            plan.block(hold);
        } else if compared.must_stage
            && !impact.network.is_empty()
            && !impact.network.iter().all(|path| sync.allow.contains(path))
        {
            plan.block(Hold::CannotTry { node: name, changes: impact.network.clone() });
        } else {
            let paths = compared.changes.iter().map(|change| change.path.clone()).collect();
            let config = Some(ConfigPlan {
                from: held.active.clone(),
                to: compared.wanted_hash.clone(),
                force: sync.force_apply,
                restarts_components: impact.restarts_kubelet || !impact.static_pods.is_empty(),
                paths,
            });
            let goal = format!("config {}", compared.wanted_hash);
            plan.nodes.push(NodePlan { config, goal, ..node_plan(id, node, steps(view, node, compared)) });
        }
    }
    let changed = |planned: &&NodePlan| {
        view.cluster.nodes.get(&planned.node).is_some_and(|node| view.cluster.has_stray_edit(node))
    };
    let changed: Vec<&NodePlan> = plan.nodes.iter().filter(changed).collect();
    // If most nodes were edited, a person probably did that on purpose, as in a CA rotation. Ask before undoing it.
    if input.requested_as.is_none() && changed.len() > 1 && 2 * changed.len() > view.cluster.nodes.len() {
        plan.problems.push((changed[0].node.clone(), Problem::MassDrift { nodes: changed.len() }));
    }
}

/// A new schematic in the install image would be synced and never installed, unless the spec asks for it too.
fn new_schematic_conflict(view: &View, node: &Node, compared: &Compared) -> Option<Refusal> {
    let image = compared.wanted.image(Component::Installer);
    let new_image = image.filter(|_| image != node.facts.install_image.as_deref())?;
    warnings::schematic_conflict(view, node, Installer::schematic_in(new_image)?)
}

/// driftlog drains and reboots a node itself, so it never uses an apply mode in which Talos may reboot.
fn steps(view: &View, node: &Node, compared: &Compared) -> Vec<Step> {
    let awaits_reboot =
        node.config.as_ref().is_some_and(|held| compared.awaiting_reboot(held).next().is_some());
    let reboots = compared.must_stage || !compared.impact.reboot.is_empty() || awaits_reboot;
    // After a guarded change the node may have used new keys or disks, and a newer etcd may have moved its data on.
    // The old config could not read those. And the old
    // config is worth going back to only if the node was ready on it.
    let changes_etcd = compared.changes.iter().any(|change| change.path.starts_with("cluster.etcd"));
    let reverts = !changes_etcd
        && compared.impact.guarded.is_empty()
        && !compared.changes.is_empty()
        && node.health == Health::Ready;
    let revert: &[Step] = match (reverts, reboots) {
        (false, _) => &[],
        (true, false) => &[Step::Revert],
        (true, true) => &[Step::Revert, Step::RevertReboot],
    };
    let rebooted =
        |work: &[Step]| [vec![Step::DryRun], drained(view, node, &[], &[work, revert].concat())].concat();
    let live = |work: &[Step], after: &[Step]| verified(view, &[work, revert].concat(), after);
    match (reboots, !compared.impact.network.is_empty() && !compared.must_stage) {
        (true, true) => rebooted(&[Step::Try, Step::Heartbeat, Step::Apply, Step::Reboot]),
        (true, false) => rebooted(&[Step::Stage, Step::Reboot, Step::Unstage]),
        (false, true) => live(&[Step::Try, Step::Heartbeat, Step::Apply], &[]),
        (false, false) => live(&[Step::Apply], &[Step::Heartbeat]),
    }
}
