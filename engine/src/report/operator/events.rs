//! Which records become Kubernetes events, and on which objects.

use super::objects::{Kind, split_key};
use crate::{
    log::{Event, Record},
    spec::OperationKind,
};

/// The objects, as `namespace/name`, that get an event if they exist: the record's operation and its cluster.
pub fn event_subjects(record: &Record) -> Vec<(Kind, String)> {
    let Some(key) = &record.cluster else { return Vec::new() };
    let operation = match &record.event {
        // These come so often that they would bury the others.
        Event::StepStarted { .. }
        | Event::StepSucceeded { .. }
        | Event::StepSkipped { .. }
        | Event::NodeObserved { .. }
        | Event::NodeHealthChanged { .. }
        | Event::InstallConfirmed { .. }
        | Event::DriftChanged { .. }
        | Event::KubernetesPinned { .. }
        | Event::SignalDeleted { .. } => return Vec::new(),
        Event::AccessObserved { .. } if !record.event.is_bad_news() => return Vec::new(),
        Event::OperationPlanned { operation, .. } | Event::OperationFinished { operation, .. } => {
            Some(operation.as_str())
        }
        other => other.subject().and_then(|(operation, _)| operation),
    };
    let of_kind = |kind| Some((Kind::Operation(kind), format!("{}/{}", split_key(key).0, operation?)));
    OperationKind::all().filter_map(of_kind).chain([(Kind::TalosCluster, key.clone())]).collect()
}
