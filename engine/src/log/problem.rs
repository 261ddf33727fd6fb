//! Why an attempt failed, and why driftlog gave up.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Blocker, Step};
use crate::model::{Build, Version, list, variant_name};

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        variant_name(self, "reason")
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
                "Another install could overwrite its only working slot. Find the cause on its console, then run \
                 `driftlog retry`"
            }
            Self::InstallUnknown { .. } => {
                "A second install in this boot could destroy the way back, so it stays cordoned. `driftlog retry` \
                 reboots it and checks what comes up"
            }
            Self::NodeLost { .. } | Self::NeverReady { .. } => {
                "It is left as it is and no other node begins. Look at its console, then run `driftlog retry`"
            }
            Self::DidNotComeUp { .. } => {
                "driftlog puts back the config that it had before. Declare another change, or fix the cause and run \
                 `driftlog retry`"
            }
            Self::WrongBuild { .. } | Self::LostExtensions | Self::LostKernelArgs { .. } => {
                "It stays cordoned. Put it right and run `driftlog retry`, or accept it with `driftlog cancel`"
            }
            Self::Renamed { .. } => {
                "The other nodes may do the same. Pin their hostnames, delete the old Node, then run `driftlog retry`"
            }
            Self::ConfigRefused { .. } => {
                "It has its old config. Declare another, or fix the cause and run `driftlog retry`"
            }
            Self::MassDrift { .. } => {
                "If that was meant, bring the declared config up to date. `driftlog retry` changes them all back"
            }
            Self::RemovedApis { .. } => {
                "No node is changed. Move those clients on, then `driftlog retry` goes ahead without asking again"
            }
            Self::StepRefused { .. } => {
                "Fix the cause and run `driftlog retry`, or end the operation with `driftlog cancel`"
            }
            Self::RollbackUnknown => {
                "It has not rebooted, so the call most likely never arrived. Since a second one would undo the first, only `driftlog retry` sends it again"
            }
            Self::TakenBack { .. } => {
                "It stays there, and no other node begins. `driftlog retry` goes on with the others, and `driftlog cancel` does not"
            }
            Self::UnknownManifest { .. } => "No node is changed. Put `applyManifests` right",
            Self::KeepsDrifting { .. } | Self::ConfigUndone => {
                "Find what keeps changing it, then run `driftlog retry`"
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
            Self::FellBack { from } => write!(f, "fell back: it was given {from} and booted its old image"),
            Self::InstallUnknown { why } => write!(f, "the outcome of its install is unknown ({why})"),
            Self::NodeLost { why } => write!(f, "did not come back in time ({why})"),
            Self::NeverReady { why } => write!(f, "did not get ready ({why})"),
            Self::WrongBuild { expected, found } => write!(f, "runs {found}, not {expected}"),
            Self::ConfigRefused { why } => write!(f, "did not take the config: {why}"),
            Self::ConfigUndone => f.write_str("took the config, and something changed it again at once"),
            Self::MassDrift { nodes } => {
                write!(f, "is one of {nodes} nodes whose config changed while the declared one did not")
            }
            Self::RemovedApis { found } => write!(f, "APIs are in use that the target removes: {found}"),
            Self::StepRefused { step, why } => write!(f, "cannot {step}: {why}"),
            Self::RollbackUnknown => f.write_str("it is unknown whether it got the call to roll back"),
            Self::UnknownManifest { why } => f.write_str(why),
            Self::TakenBack { from } => write!(f, "someone took it back from {from} during the upgrade"),
            Self::LostKernelArgs { names } => {
                write!(f, "came back without the kernel arguments {}", list(names))
            }
            Self::DidNotComeUp { why } => write!(f, "did not come up after the change ({why})"),
            Self::LostExtensions => f.write_str("came back without its extensions"),
            Self::Renamed { from, to } => write!(f, "left as {from} and came back as {to}"),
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
