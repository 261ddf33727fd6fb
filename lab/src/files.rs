//! The files that a lab leaves in its directory.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use crate::{
    error::{Context, Error},
    scenario::{Profile, Scenario},
};

pub(crate) fn write_public(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    replace(path, contents.as_ref(), 0o644)
}

pub(crate) fn write_secret(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    replace(path, contents.as_ref(), 0o600)
}

/// Readers see the old contents or the new, never a part.
fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<(), Error> {
    let draft = path.with_added_extension("part");
    remove(&draft)?;
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&draft)
        .and_then(|mut file| file.write_all(contents))
        .and_then(|()| fs::rename(&draft, path))
        .cannot(format_args!("write {}", path.display()))
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.cannot(format_args!("remove {}", path.display())),
    }
}

pub(crate) fn create_dir(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).cannot(format_args!("create {}", path.display()))
}

pub(crate) fn remove_tree(path: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.cannot(format_args!("remove {}", path.display())),
    }
}

/// A TalosCluster that declares the scenario's target, with waits that suit its timing.
/// On the real profile those are driftlog's defaults.
pub(crate) fn cluster_spec(scenario: &Scenario) -> String {
    let node_timeout = Duration::from_secs(10) + 6 * (scenario.timing.install + scenario.timing.boot);
    let node_timeout = match node_timeout.subsec_millis() {
        0 => format!("{}s", node_timeout.as_secs()),
        _ => format!("{}ms", node_timeout.as_millis()),
    };
    let rollout = match scenario.timing.profile {
        Profile::Real => String::new(),
        Profile::Fast => format!(
            "  rollout:\n    settle: 200ms\n    retryDelay: 200ms\n    drainTimeout: 15s\n    nodeTimeout: {node_timeout}\n"
        ),
    };
    format!(
        "\
apiVersion: driftlog.dev/v1alpha1
kind: TalosCluster
metadata:
  name: lab
spec:
  talosVersion: v{}
  kubernetesVersion: v{}
  talosconfig: {{path: talosconfig}}
  kubeconfig: {{path: kubeconfig}}
{rollout}",
        scenario.target_talos, scenario.target_kubernetes
    )
}
