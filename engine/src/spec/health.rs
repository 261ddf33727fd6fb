//! The thresholds at which a node counts as degraded.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SpecError, ensure};
use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HealthPolicy {
    /// A node is degraded from this share of its memory in use.
    #[schemars(range(min = 1, max = 100))]
    pub memory_percent: u8,
    /// Or from this share of /var.
    #[schemars(range(min = 1, max = 100))]
    pub disk_percent: u8,
    /// How far below its threshold the use must fall again.
    #[schemars(range(max = 50))]
    pub hysteresis_percent: u8,
    /// The least time that a node counts as degraded, or as down once it has been down three times in an hour.
    pub recover_after: Span,
    /// A node that is unreachable for this long needs a person.
    pub unreachable_after: Span,
    /// How often services, memory and disks are read.
    pub interval: Span,
}

impl Default for HealthPolicy {
    fn default() -> Self {
        // The kubelet collects images from 85%, and evicts pods from 90%.
        Self {
            memory_percent: 95,
            disk_percent: 90,
            hysteresis_percent: 5,
            recover_after: Span::seconds(300),
            unreachable_after: Span::seconds(1800),
            interval: Span::seconds(60),
        }
    }
}

impl HealthPolicy {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        for (field, percent) in
            [("health.memoryPercent", self.memory_percent), ("health.diskPercent", self.disk_percent)]
        {
            ensure(
                percent > self.hysteresis_percent && percent <= 100,
                field,
                "must be above hysteresisPercent, and 100 at most",
            )?;
        }
        ensure(self.hysteresis_percent <= 50, "health.hysteresisPercent", "must be 50 at most")?;
        ensure(self.interval >= Span::millis(100), "health.interval", "must be 100ms or more")
    }
}
