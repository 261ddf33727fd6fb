//! When the cluster's owner allows a node to begin: not paused, approved, inside a window, and with every gate open.

use super::{approval, freshness::MAX_AGE};
use crate::{
    decide::{
        context::{ConfigLoad, Decision, GateWatch, View},
        observe::warnings,
    },
    log::Hold,
    model::{Seq, Span},
    spec::window,
    state::Operation,
};

pub fn closed_window(view: &View) -> Option<Hold> {
    let windows = &view.cluster.spec.windows;
    if windows.is_empty() || window::open_at(windows, view.now).is_some() {
        return None;
    }
    let next = window::openings(windows, view.now).next();
    Some(Hold::OutsideWindow {
        window: next.as_ref().map(|next| next.name.clone()),
        opens: next.map(|next| next.opens),
    })
}

/// Gates are watched during the whole roll, so that their `settle` time runs while the nodes settle.
pub fn watch_gates(view: &View) -> GateWatch {
    GateWatch { gates: view.cluster.spec.gates.clone(), last_disruption: view.cluster.last_disruption }
}

/// Whether every gate has been seen open, without a break, for `settle` and until after the last action.
pub fn require_open_gates(view: &View, after: Seq, decision: &mut Decision) -> bool {
    let (wanted, settle) = (watch_gates(view), view.rollout().settle);
    let Some(reading) = view.readings.gates.as_ref().filter(|reading| reading.of == wanted) else {
        decision.hold_all((!wanted.gates.is_empty()).then_some(Hold::Looking));
        return wanted.gates.is_empty();
    };
    let mut open = true;
    for (gate, verdict) in wanted.gates.iter().zip(&reading.verdicts) {
        let gate = gate.name.clone();
        // A gate's time counts from when the daemon last resumed watching, since it may have closed unseen.
        let settled = verdict.as_ref().map(|since| view.state.watching_since.max(*since) + settle);
        let hold = match settled {
            Err(why) => Hold::GateClosed { gate, why: why.clone() },
            Ok(until) if reading.at < until => Hold::GateSettling { gate, until },
            Ok(_) if reading.after < after || view.now >= reading.at + MAX_AGE => Hold::Looking,
            Ok(_) => continue,
        };
        decision.hold(hold);
        open = false;
    }
    decision.gates_after = after;
    open
}

/// Holds the next node while a file is being edited, since the edit may forbid it. Returns whether it is held.
pub fn hold_for_pending_edit(view: &View, decision: &mut Decision) -> bool {
    let is_pending = view.readings.edit_pending || view.readings.config_load == ConfigLoad::Again;
    if is_pending {
        decision.hold(Hold::EditPending);
    }
    is_pending
}

/// An edit with a mistake in it may have been meant to protect the very node that is next.
pub fn refused_edit(view: &View) -> Option<Hold> {
    view.readings.edit_refused.then_some(Hold::EditRefused)
}

/// Why the owner allows no further node of this operation to begin just now.
pub fn hold_on(view: &View, operation: &Operation) -> Option<Hold> {
    if operation.request.is_non_disruptive() && !operation.is_repair {
        return None;
    }
    // A node that is down does not wait for a maintenance window.
    let needs_window = !operation.is_repair && !operation.request.ignores_windows();
    // The approval comes before the window, so that it can be given by day for the night.
    view.cluster
        .pause()
        .or_else(|| {
            refused_edit(view).or_else(|| warnings::unknown_exclusions(view)).filter(|_| !operation.is_repair)
        })
        .or_else(|| approval::hold(view, operation))
        .or_else(|| closed_window(view).filter(|_| needs_window))
}

/// Asks to be woken when the next window opens, and when the open one closes.
pub fn wake_at_window_edges(view: &View, decision: &mut Decision) {
    let windows = &view.cluster.spec.windows;
    let edges = window::openings(windows, view.now + Span::millis(1))
        .take(1)
        .map(|next| next.opens)
        .chain(window::open_at(windows, view.now).map(|open| open.closes));
    edges.for_each(|edge| _ = decision.wait_until(view.now, edge));
}
