//! The pace and the limits of a roll.

use std::{borrow::Cow, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, or_default};
use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RolloutPolicy {
    /// How many workers may be down at once, those already down included: a number or a percentage.
    pub max_unavailable: MaxUnavailable,
    /// All attempts at one step, the first included.
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: u32,
    /// The wait after a first failed attempt. It doubles with each further one.
    pub retry_delay: Span,
    /// How long the cluster must stay healthy after each node.
    pub settle: Span,
    /// The one deadline for evicting a node's pods and detaching their volumes.
    pub drain_timeout: Span,
    /// At that deadline: hold (uncordon and wait), or proceed (reboot with the pods that are left).
    pub on_drain_timeout: OnDrainTimeout,
    /// How nodes reboot: default (kexec where Talos can), or powercycle for hardware that hangs on kexec.
    #[serde(skip_serializing_if = "RebootMode::is_default")]
    pub reboot_mode: RebootMode,
    /// Installs Talos during an extra reboot, for nodes that cannot unmount their disks while they run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub staged_install: bool,
    /// Lets a drain evict pods that have no owner. Nothing brings those back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub evict_unowned_pods: bool,
    /// The deadline for every other step, and the time after which a wait counts as overdue.
    pub node_timeout: Span,
    /// What waits for `driftlog approve`: none, each operation, or each node.
    #[serde(skip_serializing_if = "Approval::is_none")]
    pub approval: Approval,
    /// Nodes that driftlog neither checks for drift nor changes. A control plane still counts for quorum and version skew.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub exclude: Vec<Selector>,
}

impl Default for RolloutPolicy {
    fn default() -> Self {
        Self {
            max_unavailable: MaxUnavailable::Nodes(1),
            max_retry: 3,
            retry_delay: Span::seconds(10),
            settle: Span::seconds(30),
            drain_timeout: Span::seconds(600),
            on_drain_timeout: OnDrainTimeout::Hold,
            reboot_mode: RebootMode::Default,
            staged_install: false,
            evict_unowned_pods: false,
            node_timeout: Span::seconds(1200),
            approval: Approval::None,
            exclude: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnDrainTimeout {
    Hold,
    Proceed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RebootMode {
    #[default]
    Default,
    Powercycle,
}

impl RebootMode {
    fn is_default(&self) -> bool {
        *self == Self::Default
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    None,
    Operation,
    Node,
}

impl Approval {
    fn is_none(&self) -> bool {
        *self == Self::None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Nodes(u32),
    Percent(u32),
}

impl MaxUnavailable {
    /// The number of workers that may be down. A percentage rounds down, but never below one.
    pub(crate) fn of(self, workers: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes as usize,
            Self::Percent(percent) => (workers * percent as usize / 100).max(1),
        }
    }
}

impl Serialize for MaxUnavailable {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nodes(nodes) => serializer.serialize_u32(*nodes),
            Self::Percent(percent) => serializer.collect_str(&format_args!("{percent}%")),
        }
    }
}

impl<'de> Deserialize<'de> for MaxUnavailable {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberOrPercent;

        impl serde::de::Visitor<'_> for NumberOrPercent {
            type Value = MaxUnavailable;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("maxUnavailable as a number from 1, or a percentage from 1% to 100%")
            }

            fn visit_u64<E: serde::de::Error>(self, nodes: u64) -> Result<Self::Value, E> {
                self.visit_str(&nodes.to_string())
            }

            fn visit_i64<E: serde::de::Error>(self, nodes: i64) -> Result<Self::Value, E> {
                self.visit_str(&nodes.to_string())
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self::Value, E> {
                match (text.trim().parse(), text.trim().strip_suffix('%').map(|number| number.trim().parse()))
                {
                    (Ok(nodes @ 1..), _) => Ok(MaxUnavailable::Nodes(nodes)),
                    (_, Some(Ok(percent @ 1..=100))) => Ok(MaxUnavailable::Percent(percent)),
                    _ => Err(E::invalid_value(serde::de::Unexpected::Str(text), &self)),
                }
            }
        }

        deserializer.deserialize_any(NumberOrPercent)
    }
}

impl JsonSchema for MaxUnavailable {
    fn schema_name() -> Cow<'static, str> {
        "MaxUnavailable".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 1,
            "maximum": 1_000_000,
            "pattern": "^([1-9][0-9]?|100)%$"
        })
    }
}
