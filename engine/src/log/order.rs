//! What a person can tell a running driftlog to do.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Pause,
    Resume,
    Retry,
    Cancel,
    AcceptLoss,
    Refresh,
    Approve,
}

/// What may go with an order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OrderDetails {
    /// With `pause`: nodes that can still go back into service do so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub now: bool,
    /// The one operation that is cancelled or approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// With `approve`: the id of the plan that was shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// An order as a command or an annotation gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderRequest {
    pub order: Order,
    #[serde(flatten)]
    pub details: OrderDetails,
}

impl From<Order> for OrderRequest {
    fn from(order: Order) -> Self {
        Self { order, details: OrderDetails::default() }
    }
}

/// As on the command line, without the reason.
impl fmt::Display for OrderRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let OrderDetails { now, operation, plan, .. } = &self.details;
        let word = plan.as_deref().or(operation.as_deref()).or(now.then_some("--now"));
        match word {
            Some(word) => write!(f, "{} {word}", self.order),
            None => self.order.fmt(f),
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Retry => "retry",
            Self::Cancel => "cancel",
            Self::AcceptLoss => "accept-loss",
            Self::Refresh => "refresh",
            Self::Approve => "approve",
        })
    }
}
