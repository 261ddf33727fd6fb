//! Which etcd a Talos release runs. etcd starts only on data of its own minor version or the one before.

use crate::{config::Config, model::Minor};

/// The etcd that a control plane runs on this Talos: the one in its config, or Talos's `DefaultEtcdVersion`.
/// `None` for a release that this driftlog does not know.
pub(crate) fn minor_on(talos: Minor, config: Option<&Config>) -> Option<Minor> {
    let default = match talos {
        (1, ..=10) => Some((3, 5)),
        (1, 11..=13) => Some((3, 6)),
        (1, 14) => Some((3, 7)),
        _ => None,
    };
    config.and_then(Config::etcd_version).map(|pinned| pinned.minor()).or(default)
}
