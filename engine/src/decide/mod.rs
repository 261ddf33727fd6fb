//! The one decision: from state, readings and the time to events, tasks and reasons to wait.

mod access;
mod attribution;
mod calls;
mod config_steps;
mod configs;
mod context;
mod deletion;
mod drift;
mod etcd_steps;
mod fence;
mod fitness;
mod holds;
mod identity;
mod machine;
mod memory;
mod node_steps;
mod observe;
mod operations;
mod permission;
mod plan;
mod preview;
mod repair;
mod requests;
mod roll_steps;
mod rollout;
mod safety;
mod schedule;
mod steps;
mod upkeep;
mod vitals;
mod warnings;
mod withdrawal;

use crate::{model::Time, state::State};

pub use context::*;
pub use preview::{Preview, preview};
pub use requests::*;

type Rule = fn(&View, &mut Decision);

/// Each rule may rely on the state being up to date with all the rules before it.
const RULES: [Rule; 19] = [
    deletion::advance,
    fence::check_status_anchor,
    identity::check_talos,
    observe::record_nodes,
    identity::check_kubernetes,
    memory::recognize_cluster,
    configs::record,
    observe::explain_silence,
    fence::check_lease_anchor,
    vitals::record,
    access::record,
    drift::track,
    warnings::record,
    memory::recall_operations,
    withdrawal::withdraw_unattended_wipes,
    schedule::advance,
    operations::advance,
    upkeep::tidy,
    fence::keep_lease,
];

pub fn decide(state: &State, cluster: &str, readings: &Readings, now: Time) -> Decision {
    let mut decision = Decision::default();
    let Some(view) = View::new(state, cluster, readings, now) else { return decision };
    observe::choose_watches(&view, &mut decision);
    if state.is_looping(cluster) {
        decision = Decision { machines: decision.machines, ..Decision::standstill() };
        fence::keep_lease(&view, &mut decision);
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
    holds::record(&view, &mut decision);
    decision
}
