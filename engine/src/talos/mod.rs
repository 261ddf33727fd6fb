//! What driftlog knows of Talos and Kubernetes releases: installers, supported pairs, upgrade paths and removals.

mod compatibility;
pub(crate) mod etcd;
mod install_log;
pub(crate) mod installer;
mod kernel_args;
pub mod path;
pub mod removals;

pub use compatibility::*;
pub use install_log::*;
pub use installer::{Installer, InstallerError, Wanted};
pub use kernel_args::*;
