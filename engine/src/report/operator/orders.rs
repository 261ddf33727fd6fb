//! Orders that people give by annotating a TalosCluster.
//!
//! The operator takes an order in three steps, and may be killed between any two. It writes an id beside the
//! annotation, records the order with that id, and only then removes both. So no order is lost, and the id keeps
//! one from being obeyed twice. Kubernetes has no such id: `resourceVersion` changes with any edit, and the
//! times in `managedFields` are whole seconds.

use super::{objects::Meta, writes::Write};
use crate::{
    decide::give_order_once,
    log::{Event, Order, OrderDetails, OrderRequest, Proposal, Warning, split_pointer},
    model::clip,
    state::State,
};

const ORDER_ANNOTATION: &str = "driftlog.dev/order";
const REFRESH_ANNOTATION: &str = "driftlog.dev/refresh-node-roster";
const REASON_ANNOTATION: &str = "driftlog.dev/order-reason";
/// Where a GitOps tool or a pipeline can write the commit that an object comes from.
const REVISION_ANNOTATIONS: [&str; 2] = ["driftlog.dev/revision", "org.opencontainers.image.revision"];
const ID_ANNOTATION: &str = "driftlog.dev/order-id";

#[derive(Debug, PartialEq)]
pub struct AnnotatedOrder {
    pub order: OrderRequest,
    pub by: String,
    pub id: String,
}

impl AnnotatedOrder {
    /// Nobody waits for an annotation's answer, so a refusal is recorded, and becomes a Kubernetes event.
    pub fn events(&self, state: &State, key: &str) -> Vec<Proposal> {
        let Self { order: request, by, id } = self;
        if state.clusters.get(key).is_none_or(|cluster| cluster.last_order_id.as_ref() == Some(id)) {
            return Vec::new();
        }
        let why = match give_order_once(state, key, request.clone(), by, Some(id)) {
            // A GitOps tool may put these back again and again, and the cluster already is as they ask.
            Ok(events) if !events.is_empty() || matches!(request.order, Order::Pause | Order::Resume) => {
                return events;
            }
            Ok(_) => {
                let advice =
                    state.cluster_status(key, None).map(|status| status.what_would_act()).unwrap_or_default();
                // This text is stored, so it gets no pointer.
                format!(
                    "it has nothing to act on. {}",
                    advice.first().map_or("", |first| split_pointer(first).0)
                )
            }
            Err(refusal) => refusal.to_string(),
        };
        vec![
            Event::OrderRefused { order: request.order, by: by.clone(), id: id.clone(), why: clip(&why) }
                .because(None),
        ]
    }
}

/// Reads an order as it is written on the command line, such as `pause --now` or `cancel home-reboot-12`.
fn parse(text: &str) -> Option<OrderRequest> {
    let mut words = text.split_whitespace();
    let order = serde_json::from_value(words.next()?.into()).ok()?;
    let mut details = OrderDetails::default();
    match (order, words.next()) {
        (_, None) => {}
        (Order::Pause, Some("--now")) => details.now = true,
        (Order::Cancel, Some(name)) => details.operation = Some(name.to_owned()),
        (Order::Approve, Some(plan)) => details.plan = Some(plan.to_owned()),
        _ => return None,
    }
    words.next().is_none().then_some(OrderRequest { order, details })
}

impl Meta {
    pub fn revision(&self) -> Option<String> {
        REVISION_ANNOTATIONS.into_iter().find_map(|name| self.annotation(name)).map(clip)
    }

    /// The order, and the annotation that gives it.
    fn order(&self) -> Option<(OrderRequest, &'static str)> {
        match self.annotation(ORDER_ANNOTATION).and_then(parse) {
            Some(order) => Some((order, ORDER_ANNOTATION)),
            None => {
                self.annotation(REFRESH_ANNOTATION).and(Some((Order::Refresh.into(), REFRESH_ANNOTATION)))
            }
        }
    }

    pub(super) fn unknown_order(&self) -> Option<Warning> {
        let value = self.annotations.get(ORDER_ANNOTATION)?;
        parse(value.trim()).is_none().then(|| Warning::UnknownOrder { value: clip(value) })
    }

    /// The order, if it has an id and would add an event to the log.
    pub(super) fn unrecorded_order(&self, state: &State, key: &str) -> Option<AnnotatedOrder> {
        let (mut order, annotation) = self.order()?;
        // A reason that is too long must not keep a `pause` from being obeyed.
        order.details.reason = self.annotation(REASON_ANNOTATION).map(clip);
        // The order is part of the id, because a person may replace it before the operator removes it.
        let id = clip(&format!("{}/{order}/{}", self.uid, self.annotation(ID_ANNOTATION)?));
        let by = format!("the annotation {annotation}");
        let annotated = AnnotatedOrder { order, by, id };
        (!annotated.events(state, key).is_empty()).then_some(annotated)
    }

    /// Gives an order its id, or removes the order. It must not be called while there is an unrecorded order.
    pub(super) fn order_write(&self) -> Option<Write> {
        Some(match (self.order(), self.annotation(ID_ANNOTATION)) {
            (None, None) => return None,
            (Some(_), None) => self.annotate([(ID_ANNOTATION, Some(self.resource_version.clone()))]),
            (Some((_, annotation)), Some(_)) if self.annotations.contains_key(REASON_ANNOTATION) => {
                self.annotate([(annotation, None), (REASON_ANNOTATION, None), (ID_ANNOTATION, None)])
            }
            (Some((_, annotation)), Some(_)) => self.annotate([(annotation, None), (ID_ANNOTATION, None)]),
            (None, Some(_)) => self.annotate([(ID_ANNOTATION, None)]),
        })
    }
}
