//! Where credentials come from. They are read again before use, so a renewal needs no restart.

use std::{
    env, fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use driftlog_engine::{Outage, yaml};

use crate::operator::secret::WatchedSecret;

#[derive(Clone, PartialEq)]
pub enum Credentials {
    File(PathBuf),
    /// `outlives_it`: go on with its last contents if it is deleted.
    Secret {
        secret: Arc<WatchedSecret>,
        key: String,
        outlives_it: bool,
    },
    /// The pod's own, for Kubernetes.
    ServiceAccount,
    /// The spec asks for credentials that it may not have, for this reason.
    Refused(String),
}

/// How to reach one cluster.
#[derive(Clone, PartialEq)]
pub struct Access {
    pub talos: Credentials,
    /// `None` asks Talos for them.
    pub kubernetes: Option<Credentials>,
}

impl Credentials {
    pub(crate) async fn read(&self) -> Result<Vec<u8>, Outage> {
        match self {
            Self::File(path) => read_bounded(path).map_err(|error| self.unusable(error)),
            Self::Secret { secret, key, outlives_it } => {
                secret.read(key, *outlives_it).await.map_err(|why| self.unusable(why))
            }
            Self::ServiceAccount => Ok(Vec::new()),
            Self::Refused(why) => Err(Outage::Credentials(why.clone())),
        }
    }

    pub(crate) fn unusable(&self, why: impl fmt::Display) -> Outage {
        Outage::Credentials(driftlog_engine::clip(&format!("{self}: {why}")))
    }
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Secret { secret, key, .. } => write!(f, "key {key} of Secret {}", secret.name()),
            Self::ServiceAccount => f.write_str("the pod's ServiceAccount"),
            Self::Refused(_) => f.write_str("refused credentials"),
        }
    }
}

/// Reads one byte more than YAML may have, so that the parser refuses a larger file by its size.
pub(crate) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Where talosctl looks.
pub(crate) fn default_talosconfig() -> PathBuf {
    let set = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = set("TALOS_HOME")
        .or_else(|| env::home_dir().map(|home| home.join(".talos")))
        .map(|home| home.join("config"));
    let candidates: Vec<PathBuf> =
        home.into_iter().chain(["/var/run/secrets/talos.dev/config".into()]).collect();
    let found = candidates.iter().find(|path| path.exists()).unwrap_or(&candidates[0]);
    set("TALOSCONFIG").unwrap_or_else(|| found.clone())
}
