//! driftlog's daemon and its links to Talos and Kubernetes. Handlers observe and act; `engine` decides.
//!
//! This crate serves the `driftlog` binary and is no stable API.

mod backoff;
pub mod client;
mod clients;
pub mod config_folder;
mod config_patches;
pub mod daemon;
pub mod executor;
pub mod files;
pub mod health;
pub mod hosts;
mod observers;
mod renderer;
pub mod server;
pub mod sops;
pub mod suggestions;

use chrono::SubsecRound;
use driftlog_engine::{
    model::{Time, clip},
    report::audit::{Moment, MomentError},
};

/// Milliseconds are what the log keeps, so they are all that a decision may depend on.
pub fn now() -> Time {
    chrono::Utc::now().trunc_subsecs(3)
}

/// A moment as a person typed it, in this machine's time zone.
pub fn typed_moment(text: &str) -> Result<Moment, MomentError> {
    Moment::typed(text, &now().with_timezone(&chrono::Local))
}

/// Who is running this process, for the log.
pub fn local_user() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    named.map_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()), |user| clip(&user))
}
