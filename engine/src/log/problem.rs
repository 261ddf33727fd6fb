//! Why an attempt failed, and why driftlog gave up.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Blocker, Step};
use crate::model::{Build, Version, list};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum Failure {
    /// It certainly had no lasting effect.
    Failed {
        why: String,
    },
    Interrupted {
        why: String,
    },
    TimedOut {
        why: String,
    },
    DrainTimedOut {
        blockers: Vec<Blocker>,
    },
    /// No further attempt can help.
    Fatal {
        problem: Problem,
    },
}

/// Something that stops the cluster's operations until a person has looked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum Problem {
    RetriesExhausted { step: Step, attempts: u32, last: String },
    FellBack { from: Version },
    InstallUnknown { why: String },
    NodeLost { why: String },
    NeverReady { why: String },
    WrongBuild { expected: Box<Build>, found: Box<Build> },
    LostExtensions,
    LostKernelArgs { names: Vec<String> },
    DidNotComeUp { why: String },
    ConfigRefused { why: String },
    ConfigUndone,
    MassDrift { nodes: usize },
    RemovedApis { found: String },
    UnknownManifest { why: String },
    StepRefused { step: Step, why: String },
    RollbackUnknown,
    Renamed { from: String, to: String },
    KeepsDrifting { corrections: u32 },
    TakenBack { from: Version },
}

impl Problem {
    pub fn reason(&self) -> String {
        <&str>::from(self).to_owned()
    }

    /// What happened to `node`, what is safe, and the next command.
    pub(crate) fn explain(&self, node: &str) -> String {
        format!("{node}: {self}. {}", self.advice())
    }

    pub(crate) fn advice(&self) -> &'static str {
        match self {
            Self::RetriesExhausted { .. } => {
                "The operation has stopped. Fix the cause, then run `driftlog retry`"
            }
            Self::FellBack { .. } => {
                "driftlog does not install again by itself, because that could overwrite the node's only working boot slot. Find and remove the cause, which the node's console shows. Only then run \
                 `driftlog retry`"
            }
            Self::InstallUnknown { .. } => {
                "A second install before a reboot could overwrite the node's working image, so the node stays cordoned. `driftlog retry` reboots it and checks which version comes up"
            }
            Self::NodeLost { .. } | Self::NeverReady { .. } => {
                "driftlog leaves the node as it is, and no other node begins. Look at its console, then run `driftlog retry`"
            }
            Self::DidNotComeUp { .. } => {
                "driftlog restores the node's previous config. Declare another change, or fix the cause and run \
                 `driftlog retry`"
            }
            Self::WrongBuild { .. } | Self::LostExtensions | Self::LostKernelArgs { .. } => {
                "The node stays cordoned. Correct it and run `driftlog retry`, or accept it with `driftlog cancel`"
            }
            Self::Renamed { .. } => {
                "The other nodes may do the same. Set their hostnames in their machine configs, delete the old Node, then run `driftlog retry`"
            }
            Self::ConfigRefused { .. } => {
                "The node still has its old config. Declare another config, or fix the cause and run `driftlog retry`"
            }
            Self::MassDrift { .. } => {
                "If the change was intended, update the declared config. To undo it on all these nodes, run `driftlog retry`"
            }
            Self::RemovedApis { .. } => {
                "No node was changed. Update the clients that use those APIs, then run `driftlog retry`, which does not check again"
            }
            Self::StepRefused { step: Step::Rollback, .. } => {
                "The node keeps its Talos version. If it has no previous image, run `driftlog cancel`, and install the older version with an UpgradePolicy that has `allowDowngrade: true`. Otherwise fix the cause, and run `driftlog retry`"
            }
            Self::StepRefused { .. } => {
                "Fix the cause and run `driftlog retry`, or end the operation with `driftlog cancel`"
            }
            Self::RollbackUnknown => {
                "The node has not rebooted, so the call most likely never arrived. A second rollback would undo the first, so driftlog sends the call again only if you run `driftlog retry`"
            }
            Self::TakenBack { .. } => {
                "The node stays on its old version, and no other node begins. To upgrade the other nodes, run `driftlog retry`. To end the upgrade, run `driftlog cancel`"
            }
            Self::UnknownManifest { .. } => "No node was changed. Correct `applyManifests`",
            Self::KeepsDrifting { .. } | Self::ConfigUndone => {
                "Find what keeps changing the node, then run `driftlog retry`"
            }
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::RetriesExhausted { step, attempts: 1, last } => write!(f, "{step} failed ({last})"),
            Self::RetriesExhausted { step, attempts, last } => {
                write!(f, "{step} failed {attempts} times ({last})")
            }
            Self::FellBack { from } => {
                write!(f, "fell back: {from} was installed, but the node booted its old image")
            }
            Self::InstallUnknown { why } => write!(f, "the outcome of its install is unknown ({why})"),
            Self::NodeLost { why } => write!(f, "did not come back in time ({why})"),
            Self::NeverReady { why } => write!(f, "did not become ready ({why})"),
            Self::WrongBuild { expected, found } => write!(f, "runs {found}, not {expected}"),
            Self::ConfigRefused { why } => write!(f, "did not accept the config: {why}"),
            Self::ConfigUndone => f.write_str("accepted the config, and something changed it again at once"),
            Self::MassDrift { nodes } => {
                write!(f, "is one of {nodes} nodes whose config changed while the declared one did not")
            }
            Self::RemovedApis { found } => {
                write!(f, "clients still use APIs that the new Kubernetes version removes: {found}")
            }
            Self::StepRefused { step: Step::Rollback, why } => write!(f, "was not rolled back ({why})"),
            Self::StepRefused { step, why } => write!(f, "cannot {step}: {why}"),
            Self::RollbackUnknown => {
                f.write_str("driftlog cannot tell whether the node received the call to roll back")
            }
            Self::UnknownManifest { why } => f.write_str(why),
            Self::TakenBack { from } => {
                write!(f, "someone rolled the node back from {from} during the upgrade")
            }
            Self::LostKernelArgs { names } => {
                write!(f, "came back without the kernel arguments {}", list(names))
            }
            Self::DidNotComeUp { why } => write!(f, "did not come up after the change ({why})"),
            Self::LostExtensions => f.write_str("came back without its extensions"),
            Self::Renamed { from, to } => {
                write!(f, "was called {from} before the reboot, and came back as {to}")
            }
            Self::KeepsDrifting { corrections } => write!(f, "drifted again after {corrections} corrections"),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Failed { why } | Self::Interrupted { why } => f.write_str(why),
            Self::TimedOut { why } => write!(f, "timed out: {why}"),
            Self::DrainTimedOut { blockers } => write!(f, "timed out: {}", list(blockers)),
            Self::Fatal { problem } => problem.fmt(f),
        }
    }
}
