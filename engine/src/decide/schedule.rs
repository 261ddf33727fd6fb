//! Creates the runs of scheduled backups when they are due. Several missed runs are made up for by one.

use super::{Decision, View};
use crate::{
    log::{Event, Hold, Origin, Outcome},
    model::{Time, bounded_name, sha256_hex},
};

pub fn advance(view: &View, decision: &mut Decision) {
    let open = || view.cluster.open_operations();
    for standing in open().filter(|operation| operation.cancelled.is_none() && view.acts_by_itself()) {
        if let Some(why) = standing.request.leak().filter(|_| standing.request.is_standing()) {
            decision.hold(Hold::Refused {
                operation: standing.name.clone(),
                why: why.into(),
                is_final: false,
            });
            continue;
        }
        let mut targets = standing.request.target_nodes().iter().filter(|_| standing.request.is_standing());
        if view.can_plan()
            && let Some(name) = targets.find(|name| view.node_named(name).is_none())
        {
            let why = format!("there is no node `{name:.100}`");
            decision.hold(Hold::Refused { operation: standing.name.clone(), why, is_final: false });
            continue;
        }
        let Some(due) =
            standing.request.next_run(standing.last_run).filter(|due| decision.wait_until(view.now, *due))
        else {
            continue;
        };
        let origin = Origin::Schedule(standing.name.clone());
        match open().find(|run| run.origin == origin) {
            // A run that failed gives way to the next one, so that one bad night does not end all backups.
            Some(run) if view.cluster.has_stopped(run) => {
                decision.record(
                    Event::OperationFinished { operation: run.name.clone(), outcome: Outcome::Superseded },
                    standing.created,
                );
            }
            Some(_) => {}
            None => {
                let operation = run_name(view, &standing.name, due);
                decision.record(
                    Event::OperationCreated {
                        revision: None,
                        operation,
                        request: Box::new(standing.request.once()),
                        by: None,
                        origin,
                    },
                    standing.created,
                );
            }
        }
    }
}

fn run_name(view: &View, schedule: &str, due: Time) -> String {
    let stamp = due.format("%Y%m%d-%H%M").to_string();
    let plain = bounded_name(schedule, &stamp);
    let is_taken = view
        .cluster
        .operations
        .get(&plain)
        .is_some_and(|other| other.origin != Origin::Schedule(schedule.into()));
    if plain == format!("{schedule}-{stamp}") && !is_taken {
        return plain;
    }
    // A name that was shortened or had its dots replaced could equal another schedule's, so it gets a hash.
    bounded_name(schedule, &format!("{:.6}-{stamp}", sha256_hex(schedule)))
}
