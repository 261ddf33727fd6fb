//! The one decision: from the state, the readings and the time to events, tasks and reasons to wait.
//!
//! The folders are layers, and each uses only those before it: `context`, `observe`, `guards`, `steps`, `ops`,
//! `runner`. The files beside them are rules that are not part of any operation.

// A default arm would give a new step or operation some behaviour that nobody chose for it.
#![warn(clippy::wildcard_enum_match_arm)]

mod context;
mod deletion;
mod fitness;
mod gc;
mod guards;
mod lease;
mod node_notes;
mod observe;
mod ops;
mod orders;
mod preview;
mod requests;
mod runner;
mod schedule;
mod steps;
mod verdict;
mod watches;
mod withdrawal;

use guards::{fence, permission};
use observe::{
    access, configs, drift, exclusion, health, identity, memory, nodes, ownership, vitals, warnings,
};
use runner::queue;

use crate::{model::Time, state::State};

pub use context::*;
pub use orders::*;
pub use preview::{PlanVerdict, Preview, preview};
pub use requests::*;

type Rule = fn(&View, &mut Decision);

/// Each rule may rely on the state being up to date with all the rules before it.
const RULES: [Rule; 21] = [
    deletion::advance,
    fence::check_status_anchor,
    identity::check_talos,
    nodes::record_nodes,
    identity::check_kubernetes,
    memory::recognize_cluster,
    exclusion::record,
    configs::record,
    ownership::record,
    health::explain_silence,
    fence::check_lease_anchor,
    vitals::record,
    access::record,
    drift::track,
    warnings::record,
    memory::recall_operations,
    withdrawal::withdraw_unattended_wipes,
    schedule::advance,
    queue::advance,
    tidy,
    lease::keep_lease,
];

pub fn decide(state: &State, cluster: &str, readings: &Readings, now: Time) -> Decision {
    let mut decision = Decision::default();
    let Some(view) = View::new(state, cluster, readings, now) else { return decision };
    watches::choose_watches(&view, &mut decision);
    if state.is_looping(cluster) {
        decision = Decision { machines: decision.machines, ..Decision::standstill() };
        lease::keep_lease(&view, &mut decision);
        return decision;
    }
    for rule in RULES {
        rule(&view, &mut decision);
        if !decision.events.is_empty() {
            return decision;
        }
        if decision.halted {
            break;
        }
    }
    decision.has_seen_all = !decision.halted && view.can_plan();
    fitness::assess(&view, cluster, &mut decision);
    verdict::record(&view, &mut decision);
    decision
}

fn tidy(view: &View, decision: &mut Decision) {
    gc::expire(view, decision);
    permission::wake_at_window_edges(view, decision);
    node_notes::update(view, decision);
}
