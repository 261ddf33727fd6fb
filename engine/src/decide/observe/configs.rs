//! Records machine configs, the nodes' and the declared ones, by their hashes.

use super::attribution::{self, Author};
use crate::{
    decide::context::{Decision, LiveConfig, Machine, View},
    log::{Event, Hold, Proposal},
    model::same_text,
    spec::DriftMode,
    state::Node,
};

pub fn record(view: &View, decision: &mut Decision) {
    for known in view.known_nodes() {
        if let Some(machine @ Machine { config: Ok(live), .. }) = known.machine()
            && view.shows_its_config(machine)
        {
            decision.events.extend(observed(view, known.node, machine, live));
        }
    }
    // This comes after the nodes' configs, so that edits made while the daemon was off count as older.
    let declared = match &view.readings.declared_config {
        Some(Ok(declared)) => Some(Some(declared)),
        Some(Err(_)) => None,
        None => Some(None),
    };
    let known = view.cluster.config.as_ref();
    if let Some(declared) = declared.filter(|_| view.cluster.deletion.is_none())
        && declared.map(|new| &new.hash) != known.map(|old| &old.hash)
    {
        let documents = declared.map(|new| new.documents.clone()).unwrap_or_default();
        let before = known.into_iter().flat_map(|old| &old.documents);
        let lost = before.filter(|document| documents.binary_search(document).is_err()).cloned().collect();
        let (hash, by) = (declared.map(|new| new.hash.clone()), view.readings.config_author.clone());
        let revision = view.readings.config_revision.clone();
        let removed_sources =
            declared.map(|_| view.readings.removed_config_sources.clone()).unwrap_or_default();
        decision.record(Event::ConfigDeclared { hash, by, documents, lost, removed_sources, revision }, None);
    }
    if view.cluster.spec.drift.config != DriftMode::Ignore && view.readings.declared_config.is_some() {
        decision.hold_all(view.config_error().map(|why| Hold::ConfigInvalid { why: why.to_string() }));
        let unreadable = view.answering().filter_map(|seen| {
            seen.machine.config.as_ref().err().map(|why| (seen.machine.name.clone(), why.to_string()))
        });
        decision.hold_all(unreadable.map(|(node, why)| Hold::ConfigUnreadable { node, why }));
    }
}

fn observed(view: &View, node: &Node, machine: &Machine, live: &LiveConfig) -> Option<Proposal> {
    let (hash, held) = (&live.active_hash, node.config.as_ref());
    // From Talos 1.10 a config that was saved is shown as such, so a change without one is in try mode.
    let unsaved = live.replacements > 0 && machine.build.talos.minor() >= (1, 10);
    let saved_hash = match (&live.saved_hash, held.map(|held| &held.saved).filter(|saved| !saved.is_empty()))
    {
        (Some(saved), _) => saved.as_str(),
        (None, Some(booted)) if unsaved => booted,
        // A try replaces the config once, and undoing it does so again. An odd count means that one is running.
        (None, None) if unsaved && live.replacements % 2 == 1 => "",
        (None, _) => hash,
    };
    let trying = !same_text(saved_hash, hash) && !live.saved_is_newer;
    let unchanged = held.filter(|held| same_text(&held.active, hash));
    // A restarted daemon has not seen the boot's first config, so it keeps what the log knows.
    let kept = unchanged.filter(|_| live.boot_changes.is_empty()).map(|held| &held.reboot_pending);
    let reboot_pending = kept.unwrap_or(&live.boot_changes);
    let is_known = unchanged.is_some_and(|held| {
        same_text(&held.saved, saved_hash) && (held.trying, &held.reboot_pending) == (trying, reboot_pending)
    });
    if is_known {
        return None;
    }
    let replaced =
        live.replaced.as_ref().filter(|(earlier, _)| held.is_some_and(|held| held.active == *earlier));
    let changes = replaced.map(|(_, changes)| changes.clone()).unwrap_or_default();
    let author = attribution::of_config(node, hash, saved_hash, &changes, view.is_in_flight(&machine.id));
    let event = Event::ConfigObserved {
        node: machine.id.clone(),
        hash: hash.clone(),
        saved_hash: saved_hash.to_owned(),
        trying,
        reboot_pending: reboot_pending.clone(),
        outside: author == Author::Outside,
        changes,
        staged: live.staged.clone(),
    };
    Some(event.because(author.step()))
}
