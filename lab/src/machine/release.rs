//! What differs between Talos releases.

use std::ops::RangeInclusive;

use semver::Version;

/// One minor release of Talos 1. The numbers are minors of Talos 1 and Kubernetes 1.
pub(crate) struct Release {
    pub minor: u64,
    /// The running versions that its installer accepts.
    installs_over: RangeInclusive<u64>,
    kubernetes: RangeInclusive<u64>,
    /// What an image that the config leaves out runs.
    pub default_kubernetes: &'static str,
    pub core_dns: &'static str,
    pub etcd: &'static str,
}

pub(crate) static RELEASES: [Release; 7] = [
    Release {
        minor: 8,
        installs_over: 5..=9,
        kubernetes: 26..=31,
        default_kubernetes: "1.31.4",
        core_dns: "1.11.3",
        etcd: "3.5.17",
    },
    Release {
        minor: 9,
        installs_over: 8..=10,
        kubernetes: 27..=32,
        default_kubernetes: "1.32.4",
        core_dns: "1.12.0",
        etcd: "3.5.21",
    },
    Release {
        minor: 10,
        installs_over: 8..=11,
        kubernetes: 28..=33,
        default_kubernetes: "1.33.6",
        core_dns: "1.12.1",
        etcd: "3.5.26",
    },
    Release {
        minor: 11,
        installs_over: 9..=12,
        kubernetes: 29..=34,
        default_kubernetes: "1.34.1",
        core_dns: "1.12.4",
        etcd: "3.6.5",
    },
    Release {
        minor: 12,
        installs_over: 10..=13,
        kubernetes: 30..=35,
        default_kubernetes: "1.35.4",
        core_dns: "1.13.2",
        etcd: "3.6.11",
    },
    Release {
        minor: 13,
        installs_over: 11..=14,
        kubernetes: 31..=36,
        default_kubernetes: "1.36.3",
        core_dns: "1.14.6",
        etcd: "3.6.12",
    },
    Release {
        minor: 14,
        installs_over: 12..=15,
        kubernetes: 32..=37,
        default_kubernetes: "1.37.0-rc.1",
        core_dns: "1.14.7",
        etcd: "3.7.1",
    },
];

impl Release {
    pub fn of(version: &Version) -> Option<&'static Release> {
        RELEASES.iter().find(|release| version.major == 1 && release.minor == version.minor)
    }

    /// For the version of a machine, which is always one that the lab simulates.
    pub fn nearest(version: &Version) -> &'static Release {
        RELEASES.iter().rfind(|release| release.minor <= version.minor).unwrap_or(&RELEASES[0])
    }

    /// Talos's words for a version that it does not support.
    pub fn check_kubernetes(&self, kubernetes: &Version, talos: &Version) -> Result<(), String> {
        if self.supports(kubernetes) {
            return Ok(());
        }
        let age = if kubernetes.minor < *self.kubernetes.start() { "old" } else { "new" };
        Err(format!("version of Kubernetes {kubernetes} is too {age} to be used with Talos {talos}"))
    }

    pub fn supports(&self, kubernetes: &Version) -> bool {
        kubernetes.major == 1 && self.kubernetes.contains(&kubernetes.minor)
    }
}

/// The checks that the installer of `target` makes before it writes anything.
pub(crate) fn check_install(
    target: &Version,
    running: &Version,
    kubernetes: Option<Version>,
) -> Result<(), String> {
    let release = Release::of(target).ok_or_else(|| format!("unknown Talos version {target}"))?;
    if running.minor < *release.installs_over.start() {
        return Err(format!("host version {running} is too old to upgrade to Talos {target}"));
    }
    if running.minor > *release.installs_over.end() {
        return Err(format!("host version {running} is too new to downgrade to Talos {target}"));
    }
    let checks_kubernetes = !(11..=13).contains(&release.minor);
    match kubernetes {
        Some(kubernetes) if checks_kubernetes => release.check_kubernetes(&kubernetes, target),
        _ => Ok(()),
    }
}

/// The version of the lab's real control plane, unless `talos` is too old for it.
pub(crate) fn default_kubernetes(talos: &Version) -> Version {
    Version::new(1, Release::of(talos).map_or(34, |release| *release.kubernetes.end()).min(34), 3)
}

pub(crate) fn has_plain_installer(talos: &Version) -> bool {
    talos.minor < 14
}

pub(crate) fn preserve_skips_etcd_checks(talos: &Version) -> bool {
    matches!((talos.minor, talos.patch), (12, 9..) | (13, 4..) | (14.., _))
}

pub(crate) fn serializes_applies(talos: &Version) -> bool {
    matches!((talos.minor, talos.patch), (12, 9..) | (13, 3..) | (14.., _))
}

pub(crate) fn guards_kubelet_spec(talos: &Version) -> bool {
    matches!((talos.minor, talos.patch), (12, 9..) | (13, 4..) | (14.., _))
}

/// Whether maintenance mode has a small server of its own, and not the ordinary API.
pub(crate) fn has_maintenance_server(talos: &Version) -> bool {
    talos.minor < 13
}
