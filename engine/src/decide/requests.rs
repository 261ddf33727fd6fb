//! Turns what people declare and ask for into events.

use serde::{Deserialize, Serialize};

use crate::{
    log::{DeletionStage, Event, Origin, Proposal, SpecChange, Step},
    model::{bounded_name, clip, list},
    spec::{Declaration, OperationSpec},
    state::{Cluster, FleetMember, State},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum OrderError {
    #[error("the log has no cluster named `{0}`")]
    UnknownCluster(String),
    #[error("the spec says `paused: true`; remove that to continue")]
    PausedBySpec,
    #[error("there is no open operation `{name}`. {}", open_ones(.open))]
    UnknownOperation { name: String, open: Vec<String> },
    #[error(
        "plan {0} does not wait for approval. It may have changed; `driftlog status` shows what waits now"
    )]
    PlanChanged(String),
    #[error("several plans wait for approval, so name one: {}", list(.0))]
    SeveralPlans(Vec<String>),
    #[error("{0}")]
    Invalid(String),
}

fn open_ones(names: &[String]) -> String {
    if names.is_empty() { "None is open".into() } else { format!("These are open: {}", list(names)) }
}

/// The events that bring the log up to what is declared. `None` means that the cluster is no longer declared. Once
/// they are applied, a second call returns nothing.
pub fn declare(state: &State, name: &str, declaration: Option<&Declaration>, by: &str) -> Vec<Proposal> {
    match (state.clusters.get(name), declaration) {
        (None, None) => Vec::new(),
        (Some(cluster), _) if cluster.deletion.is_some() => Vec::new(),
        (Some(_), None) => {
            vec![
                Event::ClusterDeleting { stage: DeletionStage::Operations, left_behind: Vec::new() }
                    .because(None),
            ]
        }
        (cluster, Some(declaration)) => {
            let spec = state.with_given_versions(name, &declaration.spec);
            if let Some(cluster) = cluster.filter(|cluster| cluster.spec == spec) {
                return requests(cluster, declaration, by);
            }
            let check_for_news = |member: &FleetMember| {
                spec != declaration.spec
                    && cluster.is_some_and(|cluster| {
                        member.given_by > cluster.declared && !cluster.spec.has_targets_of(&spec)
                    })
            };
            let (by, cause) = match state.memberships(name).find(|(_, _, member)| check_for_news(member)) {
                Some((rollout, _, member)) => (format!("the FleetRollout {rollout}"), Some(member.given_by)),
                None => (by.to_owned(), None),
            };
            let changes = cluster.map(|before| SpecChange::between(&before.spec, &spec)).unwrap_or_default();
            vec![Event::ClusterDeclared { spec: Box::new(spec), by, revision: None, changes }.because(cause)]
        }
    }
}

fn requests(cluster: &Cluster, declaration: &Declaration, by: &str) -> Vec<Proposal> {
    let withdrawn = cluster.operations.values().filter(|operation| {
        let asked = declaration.operations.get(&operation.name) == Some(&operation.request);
        operation.is_declared() && operation.is_open() && !operation.withdrawn && !asked
    });
    let new = declaration.operations.iter().filter(|(name, request)| {
        // A correction keeps its name even if its object loses the label that marks it.
        let open = cluster
            .operations
            .get(*name)
            .is_some_and(|operation| operation.is_open() || !operation.is_declared());
        !open && cluster.ended_before(name, &request.fingerprint()).is_none()
    });
    withdrawn
        .map(|operation| Event::OperationWithdrawn { operation: operation.name.clone() })
        .chain(new.map(|(name, request)| Event::OperationCreated {
            operation: name.clone(),
            request: Box::new(request.clone()),
            by: Some(by.to_owned()),
            origin: Origin::Spec,
            revision: None,
        }))
        .map(|event| event.because(None))
        .collect()
}

/// An operation that a command asks for, and its name. Asking again while it is open gives the same one.
pub fn submit(
    state: &State,
    name: &str,
    request: OperationSpec,
    by: &str,
) -> Result<(String, Vec<Proposal>), OrderError> {
    let cluster = state.clusters.get(name).ok_or_else(|| OrderError::UnknownCluster(clip(name)))?;
    request.validate().map_err(|error| OrderError::Invalid(error.to_string()))?;
    let same = cluster.operations.values().find(|open| {
        open.has_work()
            && open.cancelled.is_none()
            && open.origin == Origin::Command
            && open.request == request
    });
    if let Some(open) = same {
        return Ok((open.name.clone(), Vec::new()));
    }
    let what = serde_json::to_value(&request).unwrap_or_default()["spec"]["operation"]
        .as_str()
        .unwrap_or(request.kind())
        .to_owned();
    let operation = bounded_name(&format!("{}-{what}", request.cluster()), &(state.seq + 1).to_string());
    let created = Event::OperationCreated {
        operation: operation.clone(),
        request: Box::new(request),
        by: Some(by.to_owned()),
        origin: Origin::Command,
        revision: None,
    };
    Ok((operation, vec![created.because(None)]))
}

/// Takes back what a command asked for. A restore that may have wiped a node can only go forward, and stays.
pub fn withdraw(state: &State, name: &str, operation: &str) -> Vec<Proposal> {
    let found = state.clusters.get(name).and_then(|cluster| cluster.operations.get(operation));
    let open = found.filter(|found| {
        let has_wiped = found.runs.iter().any(|run| run.attempts_at(Step::Wipe) > 0);
        found.is_open() && found.origin == Origin::Command && !found.withdrawn && !has_wiped
    });
    Vec::from_iter(open.map(|open| Event::OperationWithdrawn { operation: open.name.clone() }.because(None)))
}
