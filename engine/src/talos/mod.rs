//! What driftlog knows of Talos and Kubernetes releases: installers, supported pairs, upgrade paths and removals.

mod compatibility;
mod install_log;
pub(crate) mod installer;
pub mod path;
pub mod removals;

pub use compatibility::*;
pub use install_log::*;
pub use installer::{Installer, Wanted};
