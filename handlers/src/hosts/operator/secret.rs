//! One Secret, watched by its name, so that the operator never holds Secrets that are not its business.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{TryFutureExt, future::BoxFuture};
use kube::{
    Client,
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{cache::follow, kinds::Kind};
use crate::clients::credentials::Secret;

pub struct WatchedSecret {
    pub(super) name: String,
    seen: watch::Receiver<Option<Seen>>,
    api: kube::Api<DynamicObject>,
    _task: AbortOnDropHandle<()>,
}

struct Seen {
    /// As it last was, even if it is gone now.
    secret: Option<std::sync::Arc<DynamicObject>>,
    problem: Option<String>,
}

impl WatchedSecret {
    pub(super) fn new(client: &Client, namespace: &str, name: &str) -> Self {
        let (sender, seen) = watch::channel(None::<Seen>);
        let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let task = tokio::spawn(follow(Kind::Secret.api(client, namespace), only_it, move |found| {
            sender.send_modify(|seen| match found.map(|secrets| secrets.values().next()) {
                Ok(Some(secret)) => *seen = Some(Seen { secret: Some(secret.clone()), problem: None }),
                Ok(None) => {
                    *seen = Some(Seen {
                        secret: seen.take().and_then(|seen| seen.secret),
                        problem: Some("it does not exist".into()),
                    })
                }
                // While the API server is away, what it said last still holds.
                Err(why) => {
                    _ = seen.get_or_insert_with(|| Seen { secret: None, problem: Some(why.to_owned()) })
                }
            });
        }));
        Self {
            name: name.to_owned(),
            seen,
            api: Kind::Secret.api(client, namespace),
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub(crate) async fn replace(&self, key: &str, old: &[u8], new: &[u8]) -> Result<(), String> {
        let secret = self.seen.borrow().as_ref().and_then(|seen| seen.secret.clone());
        let unchanged = secret
            .filter(|secret| secret.data["data"][key] == BASE64_STANDARD.encode(old))
            .ok_or("someone has just changed it")?;
        let patch = serde_json::json!({"metadata": {"resourceVersion": unchanged.metadata.resource_version}, "data": {key: BASE64_STANDARD.encode(new)}});
        let params = PatchParams { field_manager: Some("driftlog".into()), ..PatchParams::default() };
        crate::clients::kubernetes::call(self.api.patch(&self.name, &params, &Patch::Merge(patch)))
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }

    /// `even_if_deleted` is for letting go of a cluster whose Secret was deleted along with it.
    pub(crate) async fn read(&self, key: &str, even_if_deleted: bool) -> Result<Vec<u8>, String> {
        let mut seen = self.seen.clone();
        let seen = seen.wait_for(Option::is_some).await.map_err(|_| "it is no longer watched")?;
        match seen.as_ref().map(|seen| (&seen.secret, &seen.problem)) {
            Some((Some(secret), problem)) if problem.is_none() || even_if_deleted => {
                let entry = |key: &str| BASE64_STANDARD.decode(secret.data["data"][key].as_str()?).ok();
                let value = entry(key);
                if let (None, super::host::KUBECONFIG_KEY, Some(server), Some(config)) =
                    (&value, key, entry("server"), entry("config"))
                {
                    return super::argo_secret::kubeconfig(&server, &config);
                }
                let keys = || {
                    secret.data["data"]
                        .as_object()
                        .into_iter()
                        .flat_map(|data| data.keys().map(String::as_str))
                        .collect::<Vec<_>>()
                };
                value.ok_or_else(|| format!("it has no such key, only: {}", keys().join(", ")))
            }
            other => Err(other.and_then(|(_, problem)| problem.clone()).unwrap_or_default()),
        }
    }
}

impl Secret for WatchedSecret {
    fn name(&self) -> &str {
        &self.name
    }

    fn read<'a>(&'a self, key: &'a str, even_if_deleted: bool) -> BoxFuture<'a, Result<Vec<u8>, BoxError>> {
        Box::pin(self.read(key, even_if_deleted).err_into())
    }

    fn replace<'a>(
        &'a self,
        key: &'a str,
        old: &'a [u8],
        new: &'a [u8],
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(self.replace(key, old, new).err_into())
    }
}
