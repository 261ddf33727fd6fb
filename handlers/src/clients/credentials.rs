//! Where credentials come from. They are read again before use, so a renewal needs no restart.

use std::{
    collections::BTreeMap,
    env, fmt, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use driftlog_engine::{config::is_encrypted, decide::Outage, model::Cause, spec::SecretSource};
use futures::future::BoxFuture;
use tower::BoxError;

use crate::files::{lock, read_bounded, read_regular, replace_file, without_stalling};

#[derive(Clone, PartialEq)]
pub(crate) enum Credentials {
    File(PathBuf),
    /// With `outlives_it`, the Secret's last contents are still used after it is deleted.
    Secret {
        secret: Arc<dyn Secret>,
        key: String,
        outlives_it: bool,
    },
    /// The ServiceAccount of driftlog's own pod.
    ServiceAccount,
    /// Renewed credentials, which are tested before they replace the old ones.
    Candidate {
        bytes: Vec<u8>,
        in_place_of: Box<Credentials>,
    },
    /// The spec asks for credentials that it may not have, for this reason.
    Refused(Cause),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CredentialsError {
    #[error("the secretRef {0} is not among these files; add its file with -f, or give a path")]
    NotInFiles(String),
    #[error("a secretRef works only in the operator; give a path")]
    NeedsOperator,
    #[error("the operator cannot read files; use secretRef instead of a path")]
    NeedsFile,
    #[error("the Secret {0} is the operator's own")]
    OperatorsOwn(String),
    #[error("no talosconfig is given")]
    NoTalosconfig,
    #[error("{0}")]
    Secret(#[source] BoxError),
    #[error("it cannot be written: {0}")]
    Write(#[source] BoxError),
}

impl From<CredentialsError> for Credentials {
    fn from(why: CredentialsError) -> Self {
        Self::Refused(why.into())
    }
}

/// A Kubernetes Secret that the host watches.
pub(crate) trait Secret: Send + Sync {
    fn name(&self) -> &str;

    /// With `even_if_deleted`, a Secret that is gone gives its last contents.
    fn read<'a>(&'a self, key: &'a str, even_if_deleted: bool) -> BoxFuture<'a, Result<Vec<u8>, BoxError>>;

    /// Fails unless the entry still holds `old`.
    fn replace<'a>(
        &'a self,
        key: &'a str,
        old: &'a [u8],
        new: &'a [u8],
    ) -> BoxFuture<'a, Result<(), BoxError>>;
}

/// The host keeps one watch for each Secret, so the address identifies it.
impl PartialEq for dyn Secret {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self, other)
    }
}

/// Finds the secrets, folders and variables that a spec refers to. Each host allows different ones.
pub(crate) trait Resolver: Send + Sync {
    /// `key` is the one to read in a Secret, unless the source names another.
    fn resolve(&self, cluster: &str, source: &SecretSource, key: &str) -> Credentials;

    /// The folder that a path in a spec stands for.
    fn folder(&self, path: &str) -> Result<PathBuf, BoxError>;

    /// An environment variable, if this host lets specs use it.
    fn environment(&self, name: &str) -> Option<String>;
}

/// How to reach one cluster.
#[derive(Clone, PartialEq)]
pub(crate) struct Access {
    pub talos: Credentials,
    /// With `None`, driftlog asks Talos for a kubeconfig.
    pub kubernetes: Option<Credentials>,
}

impl Credentials {
    pub(crate) async fn read(&self) -> Result<Vec<u8>, Outage> {
        match self {
            Self::File(path) => {
                let bytes = read_file(path).await.map_err(|error| self.unusable(error))?;
                crate::sops::decrypt(bytes).await.map_err(|error| self.unusable(error))
            }
            Self::Secret { secret, key, outlives_it } => secret
                .read(key, *outlives_it)
                .await
                .map_err(|why| self.unusable(CredentialsError::Secret(why))),
            Self::ServiceAccount => Ok(Vec::new()),
            Self::Candidate { bytes, .. } => Ok(bytes.clone()),
            Self::Refused(why) => Err(Outage::Credentials(why.clone())),
        }
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Candidate { in_place_of, .. } => in_place_of.file(),
            _ => None,
        }
    }

    /// Replaces the contents atomically, and only if they are still `old`.
    pub(crate) async fn replace(&self, old: &[u8], new: &[u8]) -> Result<(), Outage> {
        let replaced: Result<(), BoxError> = match self {
            Self::File(path) => {
                let (old, new) = (old.to_vec(), new.to_vec());
                let replace = move |path: &Path| {
                    if is_encrypted(&read_bounded(path)?) {
                        return Err(io::Error::other("it is encrypted with SOPS, so renew it by hand"));
                    }
                    replace_file(path, &old, &new)
                };
                without_stalling(path, replace).await.map_err(Into::into)
            }
            Self::Secret { secret, key, .. } => secret.replace(key, old, new).await,
            _ => Err("it is no file and no Secret".into()),
        };
        replaced.map_err(|why| self.unusable(CredentialsError::Write(why)))
    }

    pub(crate) fn unusable(&self, why: impl Into<Cause>) -> Outage {
        Outage::Credentials(Cause::at(self, why))
    }
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Secret { secret, key, .. } => write!(f, "key {key} of Secret {}", secret.name()),
            Self::ServiceAccount => f.write_str("the pod's ServiceAccount"),
            Self::Candidate { in_place_of, .. } => write!(f, "the renewed {in_place_of}"),
            Self::Refused(_) => f.write_str("refused credentials"),
        }
    }
}

/// While the file's mount hangs, this gives its last contents, so that a rollout and the Lease's renewal go on.
async fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    static LAST_READ: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    match without_stalling(path, read_regular).await {
        Ok(bytes) => {
            lock(&LAST_READ).insert(path.to_owned(), bytes.clone());
            Ok(bytes)
        }
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            lock(&LAST_READ).get(path).cloned().ok_or(error)
        }
        Err(error) => Err(error),
    }
}

/// The talosconfig that talosctl would use.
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
