//! Where credentials come from. They are read again before use, so a renewal needs no restart.

use std::{
    env, fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use driftlog_engine::{Outage, yaml};

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    File(PathBuf),
}

/// How to reach one cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub talos: Credentials,
    /// `None` asks Talos for them.
    pub kubernetes: Option<Credentials>,
}

impl Credentials {
    /// Where talosctl looks.
    pub fn default_talosconfig() -> Self {
        let set = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = set("TALOS_HOME")
            .or_else(|| env::home_dir().map(|home| home.join(".talos")))
            .map(|home| home.join("config"));
        let candidates: Vec<PathBuf> =
            home.into_iter().chain(["/var/run/secrets/talos.dev/config".into()]).collect();
        let found = candidates.iter().find(|path| path.exists()).unwrap_or(&candidates[0]);
        Self::File(set("TALOSCONFIG").unwrap_or_else(|| found.clone()))
    }

    pub(crate) async fn read(&self) -> Result<Vec<u8>, Outage> {
        let Self::File(path) = self;
        read_bounded(path).map_err(|error| self.unusable(error))
    }

    pub(crate) fn unusable(&self, why: impl fmt::Display) -> Outage {
        Outage::Credentials(driftlog_engine::clip(&format!("{self}: {why}")))
    }
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self::File(path) = self;
        path.display().fmt(f)
    }
}

/// Reads one byte more than YAML may have, so that the parser refuses a larger file by its size.
pub(crate) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
