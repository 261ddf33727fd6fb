//! Turns an order into events, or says why it is refused.

use super::OrderError;
use crate::{
    log::{Event, Hold, Order, OrderDetails, OrderRequest, Problem, Proposal},
    model::clip,
    state::{Cluster, State},
};

const MAX_REASON_CHARS: usize = 500;

/// The events of an order. There are none if it would change nothing.
pub fn give_order(
    state: &State,
    name: &str,
    request: impl Into<OrderRequest>,
    by: &str,
) -> Result<Vec<Proposal>, OrderError> {
    give_order_once(state, name, request.into(), by, None)
}

/// Like [`give_order`], but there are no events either if the order with this id has just been recorded.
pub fn give_order_once(
    state: &State,
    name: &str,
    OrderRequest { order, mut details }: OrderRequest,
    by: &str,
    id: Option<&str>,
) -> Result<Vec<Proposal>, OrderError> {
    let cluster = state.clusters.get(name).ok_or_else(|| OrderError::UnknownCluster(clip(name)))?;
    if id.is_some() && id == cluster.last_order_id.as_deref() {
        return Ok(Vec::new());
    }
    validate(order, &details)?;
    let open = || cluster.operations.values().filter(|operation| operation.has_work());
    let changes_something = match order {
        Order::Refresh => true,
        Order::Pause => cluster.paused.as_ref().is_none_or(|pause| details.now && !pause.now),
        Order::Resume if cluster.spec.paused && cluster.paused.is_none() => {
            return Err(OrderError::PausedBySpec);
        }
        Order::Resume => cluster.paused.is_some() || cluster.is_declined(),
        Order::Cancel => match &details.operation {
            None => open().any(|operation| operation.cancelled.is_none()),
            Some(name) => {
                let unknown = || OrderError::UnknownOperation {
                    name: clip(name),
                    open: open().map(|operation| operation.name.clone()).collect(),
                };
                open().find(|operation| operation.name == *name).ok_or_else(unknown)?.cancelled.is_none()
            }
        },
        Order::Retry => {
            let set_back = open().flat_map(|operation| &operation.runs).any(|run| run.last_failure.is_some());
            let has_looped = cluster.holds.contains_key(&Hold::DecisionLoop.key());
            set_back || has_looped || cluster.is_declined() || !cluster.interventions.is_empty()
        }
        Order::AcceptLoss => cluster.holds.values().any(|recorded| recorded.hold.loss().is_some()),
        Order::Approve => match awaited_plan(cluster, details.plan.as_deref())? {
            Some((operation, plan)) => {
                (details.operation, details.plan) = (Some(operation.clone()), Some(plan.clone()));
                true
            }
            None => {
                let is_shown =
                    cluster.holds.values().any(|held| matches!(held.hold, Hold::AfterCanary { .. }));
                details.plan.is_none() && is_shown && cluster.canary.is_some()
            }
        },
    };
    if !changes_something {
        return Ok(Vec::new());
    }
    let answers = cluster.interventions.values().map(|open| open.seq).max().filter(|_| order == Order::Retry);
    let given = Event::OrderGiven { order, by: by.to_owned(), id: id.map(str::to_owned), details };
    let mut proposals = vec![given.because(answers)];
    if order == Order::Retry {
        proposals.extend(cleared_fallbacks(cluster));
    }
    Ok(proposals)
}

fn validate(
    order: Order,
    OrderDetails { now, operation, plan, reason }: &OrderDetails,
) -> Result<(), OrderError> {
    let why = if *now && order != Order::Pause {
        "only `pause` takes --now".into()
    } else if operation.is_some() && order != Order::Cancel {
        "only `cancel` takes an operation".into()
    } else if plan.is_some() && order != Order::Approve {
        "only `approve` takes a plan".into()
    } else if reason.as_ref().is_some_and(|reason| reason.chars().count() > MAX_REASON_CHARS) {
        format!("the reason is longer than the limit of {MAX_REASON_CHARS} characters")
    } else {
        return Ok(());
    };
    Err(OrderError::Invalid(why))
}

/// The operation and the plan that an `approve` is for. Only a plan in a recorded hold counts, because only such a
/// plan has been shown to anyone.
fn awaited_plan<'a>(
    cluster: &'a Cluster,
    named: Option<&str>,
) -> Result<Option<(&'a String, &'a String)>, OrderError> {
    let is_approved =
        |plan: &str| cluster.operations.values().any(|operation| operation.approved.contains(plan));
    let mut awaited = Vec::new();
    for recorded in cluster.holds.values() {
        if let Hold::AwaitingApproval { operation, plan, .. } = &recorded.hold
            && !is_approved(plan)
            && named.is_none_or(|named| named == plan)
        {
            awaited.push((operation, plan));
        }
    }
    match (awaited.as_slice(), named) {
        ([], Some(named)) if !is_approved(named) => Err(OrderError::PlanChanged(clip(named))),
        ([], _) => Ok(None),
        ([only], _) => Ok(Some(*only)),
        (several, _) => {
            Err(OrderError::SeveralPlans(several.iter().map(|(_, plan)| (*plan).clone()).collect()))
        }
    }
}

/// `retry` allows a version that a node fell back from only while that very version is asked for.
fn cleared_fallbacks(cluster: &Cluster) -> impl Iterator<Item = Proposal> {
    cluster.interventions.iter().filter_map(|(id, intervention)| {
        let Problem::FellBack { from } = &intervention.problem else { return None };
        let requested =
            cluster.operations.values().filter(|operation| operation.is_open() && operation.by.is_some());
        // A hop on the way to a later release is asked for too.
        let unchanged = cluster.nodes.get(id).map(|node| &node.facts.build.talos);
        let mut asked = cluster
            .spec
            .talos_versions()
            .chain(requested.filter_map(|open| open.request.target_talos()))
            .chain(unchanged);
        let cleared = Event::FallbackCleared { node: id.clone(), from: from.clone() };
        asked
            .any(|version| version == from || version.minor() > from.minor())
            .then(|| cleared.because(intervention.seq))
    })
}
