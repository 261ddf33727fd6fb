//! Deletes finished operations and resolved DriftSignals once their TTL is over.

use super::{Decision, View};
use crate::log::Event;

pub fn expire(view: &View, decision: &mut Decision) {
    let ttl = view.cluster.spec.operation_ttl;
    for operation in view.cluster.operations.values() {
        if operation.ended().is_some_and(|(_, ended)| decision.wait_until(view.now, ended + ttl)) {
            decision.record(Event::OperationDeleted { operation: operation.name.clone() }, operation.created);
        }
    }
    for (name, signal) in &view.cluster.signals {
        if signal.confirmed.is_some_and(|confirmed| decision.wait_until(view.now, confirmed + ttl)) {
            decision.record(Event::SignalDeleted { signal: name.clone() }, signal.detected);
        }
    }
}
