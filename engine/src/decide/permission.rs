//! When the owner allows a node to begin: inside a window, and with every gate open.

use super::{Decision, GateWatch, View, safety::MAX_AGE};
use crate::{log::Hold, model::Seq, spec::window};

/// Why no work may begin just now, by the owner's choice.
pub(super) fn rest(view: &View) -> Option<Hold> {
    view.cluster.pause().or_else(|| closed_window(view))
}

pub(super) fn closed_window(view: &View) -> Option<Hold> {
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

/// The gates are watched during a whole roll, so that their time overlaps the nodes' own settling.
pub(super) fn watch_gates(view: &View) -> GateWatch {
    GateWatch { gates: view.cluster.spec.gates.clone(), last_disruption: view.cluster.last_disruption }
}

/// Whether every gate has been seen open, without a break, for `settle` and until after the last action.
pub(super) fn gates_are_open(view: &View, after: Seq, decision: &mut Decision) -> bool {
    let (wanted, settle) = (watch_gates(view), view.rollout().settle);
    let Some(reading) = view.readings.gates.as_ref().filter(|reading| reading.of == wanted) else {
        decision.hold_all((!wanted.gates.is_empty()).then_some(Hold::Looking));
        return wanted.gates.is_empty();
    };
    let mut open = true;
    for (gate, verdict) in wanted.gates.iter().zip(&reading.verdicts) {
        let gate = gate.name.clone();
        // Time in which the daemon was frozen, or the clock jumped, proves nothing.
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

/// An edit that does not count yet may be the one that forbids the next node.
pub(super) fn awaits_an_edit(view: &View, decision: &mut Decision) -> bool {
    if view.readings.edit_pending {
        decision.hold(Hold::EditPending);
    }
    view.readings.edit_pending
}
