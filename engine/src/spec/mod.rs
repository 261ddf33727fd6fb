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

/// A spec that parses but cannot be meant.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("spec.{field}: {why}")]
pub struct SpecError {
    field: String,
    why: String,
}

fn ensure(holds: bool, field: &str, why: &str) -> Result<(), SpecError> {
    if holds { Ok(()) } else { Err(SpecError { field: field.to_owned(), why: why.to_owned() }) }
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
