//! Which records the webhook tells a person about, and in which words.

use serde::Serialize;
use strum::VariantArray;

use crate::{
    log::{Event, Hold, Order, Origin, Outcome},
    spec::{Action, DriftMode},
    state::{Cluster, Operation},
};

/// The names are a public interface: the `event` of a notice, and the values of `--webhook-events`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    VariantArray,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum NoticeKind {
    Started,
    Finished,
    HeldTooLong,
    NeedsPerson,
    Drift,
    Approval,
    Paused,
    DrainBlocked,
    /// A scheduled backup has succeeded.
    Backup,
}

impl NoticeKind {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    /// What is sent unless a person chooses otherwise.
    pub fn usual() -> Vec<Self> {
        Self::VARIANTS.iter().copied().filter(|kind| *kind != Self::Backup).collect()
    }

    /// It follows the cluster's name.
    pub fn headline(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Finished => "finished",
            Self::HeldTooLong => "has waited too long",
            Self::NeedsPerson => "needs a person",
            Self::Drift => "has drifted",
            Self::Approval => "waits for approval",
            Self::Paused => "is paused",
            Self::DrainBlocked => "cannot drain a node",
            Self::Backup => "is backed up",
        }
    }

    /// `known` is the cluster just before the event.
    pub(super) fn of(known: &Cluster, event: &Event) -> Option<Self> {
        let operation = event.operation().and_then(|name| known.operations.get(name));
        let is_routine = operation.is_some_and(is_routine_backup);
        let is_reported = |kind| known.spec.drift.of(kind) == DriftMode::Report;
        match event {
            Event::OperationPlanned { .. } => {
                (operation?.stages.is_empty() && !is_routine).then_some(Self::Started)
            }
            Event::OperationFinished { outcome: Outcome::Succeeded, .. } if is_routine => Some(Self::Backup),
            Event::OperationFinished { .. } => Some(Self::Finished),
            Event::DriftDetected { kind, .. } => is_reported(*kind).then_some(Self::Drift),
            Event::DriftChanged { signal, changed, .. } => {
                let signal = known.signals.get(signal)?;
                let has_spread = changed.keys().any(|node| !signal.open.contains(node));
                (has_spread && is_reported(signal.kind)).then_some(Self::Drift)
            }
            Event::OrderGiven { order: Order::Pause, .. } => Some(Self::Paused),
            Event::ClusterDeclared { spec, .. } => {
                (spec.paused && !known.spec.paused).then_some(Self::Paused)
            }
            Event::HoldStarted { hold: Hold::AwaitingApproval { .. } | Hold::AfterCanary { .. } } => {
                Some(Self::Approval)
            }
            Event::HoldStarted { hold: Hold::DrainBlocked { .. } } => Some(Self::DrainBlocked),
            Event::HoldStarted { hold } => {
                (hold.needs_person() && !hold.is_chosen()).then_some(Self::NeedsPerson)
            }
            Event::HoldOverdue { .. } => Some(Self::HeldTooLong),
            Event::HumanInterventionRequired { .. } => Some(Self::NeedsPerson),
            Event::AccessObserved { access } => {
                let is_new = |warning| known.access.warnings().all(|old| old != warning);
                access.warnings().any(is_new).then_some(Self::NeedsPerson)
            }
            _ => None,
        }
    }
}

fn is_routine_backup(operation: &Operation) -> bool {
    matches!(operation.origin, Origin::Schedule(_))
        && matches!(operation.request.action(), Action::BackUpEtcd(_) | Action::BackUpConfigs(_))
}

pub(super) fn is_notice(known: &Cluster, event: &Event) -> bool {
    NoticeKind::of(known, event).is_some()
}
