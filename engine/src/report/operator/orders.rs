//! Orders that people give by annotating a TalosCluster.
//!
//! The operator takes an order in three steps, and may be killed between any two. It writes an id beside the
//! annotation, records the order with that id, and only then removes both. So no order is lost, and the id keeps
//! one from being obeyed twice. Kubernetes has no such id: `resourceVersion` changes with any edit, and the
//! times in `managedFields` are whole seconds.

use super::{objects::Meta, writes::Write};
use crate::{
    decide::give_order_once,
    log::{Order, Warning},
    model::clip,
    state::State,
};

const ORDER_ANNOTATION: &str = "driftlog.dev/order";
const REFRESH_ANNOTATION: &str = "driftlog.dev/refresh-node-roster";
const ID_ANNOTATION: &str = "driftlog.dev/order-id";

#[derive(Debug, PartialEq)]
pub struct AnnotatedOrder {
    pub order: Order,
    pub by: String,
    pub id: String,
}

fn parse(word: &str) -> Option<Order> {
    serde_json::from_value(word.into()).ok()
}

impl Meta {
    /// The order, and the annotation that gives it.
    fn order(&self) -> Option<(Order, &'static str)> {
        match self.annotation(ORDER_ANNOTATION).and_then(parse) {
            Some(order) => Some((order, ORDER_ANNOTATION)),
            None => self.annotation(REFRESH_ANNOTATION).and(Some((Order::Refresh, REFRESH_ANNOTATION))),
        }
    }

    pub(super) fn unknown_order(&self) -> Option<Warning> {
        let value = self.annotations.get(ORDER_ANNOTATION)?;
        parse(value.trim()).is_none().then(|| Warning::UnknownOrder { value: clip(value) })
    }

    /// The order, if it has an id and would add an event to the log.
    pub(super) fn unrecorded_order(&self, state: &State, key: &str) -> Option<AnnotatedOrder> {
        let (order, annotation) = self.order()?;
        // The order is part of the id, because a person may replace it before the operator removes it.
        let id = clip(&format!("{}/{order}/{}", self.uid, self.annotation(ID_ANNOTATION)?));
        let by = format!("the annotation {annotation}");
        let events = give_order_once(state, key, order, &by, Some(&id)).ok()?;
        (!events.is_empty()).then_some(AnnotatedOrder { order, by, id })
    }

    /// Gives an order its id, or removes the order. It must not be called while there is an unrecorded order.
    pub(super) fn order_write(&self) -> Option<Write> {
        Some(match (self.order(), self.annotation(ID_ANNOTATION)) {
            (None, None) => return None,
            (Some(_), None) => self.annotate([(ID_ANNOTATION, Some(self.resource_version.clone()))]),
            (Some((_, annotation)), Some(_)) => self.annotate([(annotation, None), (ID_ANNOTATION, None)]),
            (None, Some(_)) => self.annotate([(ID_ANNOTATION, None)]),
        })
    }
}
