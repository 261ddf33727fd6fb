//! The steps that operations are made of, and what the step machine must know about each.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Pull,
    /// Done when etcd is healthy and led by another member, if there is one.
    CheckEtcd,
    Cordon,
    Drain,
    /// Talos 1.13 and later: writes the other boot slot while the node runs.
    Install,
    Reboot,
    /// Talos up to 1.12: install and reboot in one call.
    Upgrade,
    Verify,
    Uncordon,
    Settle,
}

impl Step {
    /// As in JSON.
    pub fn name(self) -> String {
        serde_json::to_value(self).unwrap_or_default().as_str().unwrap_or_default().to_owned()
    }

    /// Runs on every node before the first one begins, and takes nothing from the budget.
    pub(crate) fn prepares(self) -> bool {
        self == Self::Pull
    }

    /// Its effect waits until the Lease names the node and anchors the record that ordered it.
    pub(crate) fn disrupts(self) -> bool {
        matches!(self, Self::CheckEtcd | Self::Cordon | Self::Drain) || self.commits()
    }

    /// From its first attempt on, the only way out for the node is forward.
    pub(crate) fn commits(self) -> bool {
        self.installs() || self.reboots()
    }

    pub(crate) fn installs(self) -> bool {
        matches!(self, Self::Install | Self::Upgrade)
    }

    pub fn reboots(self) -> bool {
        matches!(self, Self::Reboot | Self::Upgrade)
    }

    /// Also runs when a node is backed out.
    pub(crate) fn cleans_up(self) -> bool {
        self == Self::Uncordon
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Pull => "pull",
            Self::CheckEtcd => "check etcd",
            Self::Cordon => "cordon",
            Self::Drain => "drain",
            Self::Install => "install",
            Self::Reboot => "reboot",
            Self::Upgrade => "install and reboot",
            Self::Verify => "verify",
            Self::Uncordon => "uncordon",
            Self::Settle => "settle",
        })
    }
}

/// One attempt at one step. No two attempts in a cluster's life share an id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepId {
    pub operation: String,
    /// The record that created the operation, since its name can be used again.
    pub created: crate::Seq,
    pub node: NodeId,
    pub step: Step,
    pub attempt: u32,
}
