//! Finds out whether an install held, fell back, or was rolled back by a person.

use crate::{
    decide::context::{Decision, KnownNode, MachineStage, View},
    log::{Event, Proposal},
    model::{Build, Component, Health, NodeFacts, NodeId},
    state::Node,
};

/// Judges an install by the boots after it, even if its operation has ended.
pub fn judge_install(view: &View, known: &KnownNode, decision: &mut Decision) {
    let KnownNode { id, node, registered, .. } = *known;
    let runs = || known.machine().is_some_and(|machine| machine.stage == MachineStage::Running);
    if let Some(install) =
        node.install.as_ref().filter(|install| runs() && install.boot_id != node.facts.boot_id)
    {
        if node.facts.build.same_image(&install.from) {
            decision.record(
                Event::NodeFellBack { node: id.clone(), from: install.version.clone() },
                node.observed,
            );
        } else if node.health == Health::Ready && !view.is_in_flight(id) {
            decision.record(Event::InstallConfirmed { node: id.clone() }, node.observed);
        }
        return;
    }
    let is_unknown_to_this_log =
        node.installed.is_none() && node.install.is_none() && node.rolled_back_from.is_none();
    let installed = registered.and_then(|found| found.installed.as_ref());
    if let Some((_, talos)) =
        installed.filter(|(machine, talos)| machine == id && *talos > node.facts.build.talos)
        && is_unknown_to_this_log
    {
        let talos = Some(Build { talos: talos.clone(), ..node.facts.build.clone() });
        decision.record(Event::NodeRolledBack { node: id.clone(), talos, kubernetes: None }, None);
    }
    // A fallback that is on the Node and not in this log was recorded by another log, perhaps a lost one.
    let noted = view.kubernetes_node(&node.facts.name).into_iter().flat_map(|found| &found.fell_back_from);
    for version in noted.filter(|version| node.install.is_none() && !node.fallbacks.contains_key(version)) {
        decision.record(Event::NodeFellBack { node: id.clone(), from: version.clone() }, None);
    }
}

/// The event if the node came back from an install on its old image, and was given a third one before that boot had
/// finished. `judge_install` waits for the end of the boot, and would take the third image for the install.
pub fn fell_back_meanwhile(id: &NodeId, node: &Node, now: &NodeFacts) -> Option<Proposal> {
    let (install, was) = (node.install.as_ref()?, &node.facts);
    let was_on_old_image = install.boot_id != was.boot_id && was.build.same_image(&install.from);
    let is_on_a_third = !now.build.same_image(&install.from) && now.build.talos != install.version;
    (was_on_old_image && is_on_a_third).then(|| {
        Event::NodeFellBack { node: id.clone(), from: install.version.clone() }.because(node.observed)
    })
}

/// The event if a person took the node back, as with `talosctl rollback`. driftlog does not undo that.
pub fn rolled_back(id: &NodeId, node: &Node, now: &NodeFacts) -> Option<Proposal> {
    let was = &node.facts;
    let is_other_slot = now.build.talos == was.build.talos
        && node.previous_build.as_ref().is_some_and(|previous| previous.same_image(&now.build));
    // What follows an install that is not confirmed yet is judged as a fallback.
    let went_back = (now.build.talos < was.build.talos || is_other_slot) && node.install.is_none();
    let talos = went_back.then(|| was.build.clone());
    // kube-proxy is left out, because Helm often owns it and an older version there is not a person's repair.
    let left = was.kubernetes().filter(|(component, earlier)| {
        *component != Component::Proxy
            && now.kubernetes().any(|(same, running)| same == *component && running < earlier)
    });
    let kubernetes = left.map(|(_, earlier)| earlier.clone()).max();
    (talos.is_some() || kubernetes.is_some())
        .then(|| Event::NodeRolledBack { node: id.clone(), talos, kubernetes }.because(None))
}
