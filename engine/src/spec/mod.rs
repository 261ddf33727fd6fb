//! What people declare. The same documents work in a file and in Kubernetes.

mod action;
mod backups;
mod cluster;
mod corrections;
mod credentials;
mod drift;
mod file;
mod fleet;
pub mod gate;
mod health;
mod hook_env;
mod hooks;
mod machine_config;
mod manifests;
mod nodes;
mod operation;
mod reference;
mod rollout;
mod schematic;
mod schematic_source;
mod selector;
mod silence;
pub mod window;

pub(crate) use action::*;
pub use backups::*;
pub use cluster::*;
pub use corrections::*;
pub use credentials::*;
pub use drift::*;
pub use file::*;
pub use fleet::*;
pub use health::HealthPolicy;
pub use hook_env::*;
pub use hooks::*;
pub use machine_config::*;
pub use manifests::*;
pub use nodes::*;
pub use operation::*;
pub use reference::*;
pub use rollout::*;
pub use schematic::*;
pub use schematic_source::*;
pub use selector::*;
pub use silence::*;

use crate::model::Cause;

/// A spec that parses but cannot be meant.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("spec.{field}: {rule}")]
    BreaksRule { field: String, rule: String },
    #[error("spec.{field}: {source}")]
    Unusable { field: String, source: Cause },
}

impl SpecError {
    fn at<E: Into<Cause>>(field: String) -> impl FnOnce(E) -> Self {
        |source| Self::Unusable { field, source: source.into() }
    }

    /// Makes the field's path start at `parent`.
    fn below(mut self, parent: &str) -> Self {
        let (Self::BreaksRule { field, .. } | Self::Unusable { field, .. }) = &mut self;
        *field = format!("{parent}.{field}");
        self
    }
}

fn ensure(holds: bool, field: &str, rule: &str) -> Result<(), SpecError> {
    if holds { Ok(()) } else { Err(SpecError::BreaksRule { field: field.to_owned(), rule: rule.to_owned() }) }
}

/// Bounds the time and the log records that one failing step can take.
const MAX_RETRY: u32 = 100;

fn ensure_max_retry(max_retry: u32, field: &str) -> Result<(), SpecError> {
    let why = format!("counts every attempt, the first too, so it must be 1 to {MAX_RETRY}");
    ensure((1..=MAX_RETRY).contains(&max_retry), field, &why)
}

/// A key with nothing under it, as when its entries are commented out.
fn or_default<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Ok(<Option<T> as serde::Deserialize>::deserialize(value)?.unwrap_or_default())
}
