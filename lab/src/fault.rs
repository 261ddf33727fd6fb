//! The faults that a simulated node can be given.

use serde::Deserialize;

/// A way in which a node misbehaves. Those that speak of the "next" time strike once; the rest last
/// until they are cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Installs, fails to boot the new version, and comes back on the old one.
    Fallback,
    /// Stays down after its next reboot.
    NeverReturns,
    /// Fails every image pull.
    PullFails,
    /// Fails every install.
    InstallFails,
    /// Fails its next install.
    InstallFailsOnce,
    /// Carries out its next upgrade, reboot, apply, rollback, reset, shutdown or bootstrap call,
    /// never answers, and leaves the connection open.
    ReplyLost,
    /// Takes five times as long to boot.
    SlowBoot,
    /// Comes back on the new version, but its Node never turns Ready.
    NotReady,
    /// Has an unhealthy etcd member, until EPHEMERAL is wiped.
    EtcdDown,
    /// Is down.
    Unreachable,
    /// Comes back from its next reboot under another hostname and Node name.
    Renames,
    /// Closes no sockets at its next reboot, so that open connections and streams go silent.
    HalfOpen,
    /// Cuts the reply to its next lifecycle install, and loses every trace of it from the `machined` log.
    LogLost,
    /// Reports the platform `metal` after its next boot of a new version, whatever the image.
    LosesPlatform,
    /// Answers every ApplyConfiguration with InvalidArgument, quoting a secret.
    RejectsConfig,
    /// Has an API server that never turns Ready on a new image.
    ComponentFails,
    /// Ends its next EtcdSnapshot stream early, with status OK.
    SnapshotCut,
    /// Hangs in every reboot by kexec, and survives only a power cycle.
    KexecHangs,
}
