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
        })
    }
}
