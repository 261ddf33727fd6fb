//! One Secret, watched by its name, so that the operator never holds Secrets that are not its business.

use std::sync::Arc;

use driftlog_engine::report::operator::FIELD_MANAGER;
use futures::{TryFutureExt, future::BoxFuture};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{reflector, watcher},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{argo_secret, watch::reflect};
use crate::clients::{
    credentials,
    kubernetes::{ApiError, call},
    root_cause,
};

pub(super) const KUBECONFIG_KEY: &str = "kubeconfig";

#[derive(Debug, thiserror::Error)]
enum SecretError {
    #[error("it does not exist")]
    Missing,
    #[error("{}", root_cause(&**.0))]
    Watch(#[source] Arc<watcher::Error>),
    #[error("it is no longer watched")]
    Unwatched(#[from] watch::error::RecvError),
    #[error("it has no such key, only: {}", .0.join(", "))]
    NoKey(Vec<String>),
    #[error("someone has just changed it")]
    Changed,
    #[error(transparent)]
    Argo(#[from] argo_secret::Error),
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub(super) struct WatchedSecret {
    name: String,
    seen: watch::Receiver<Option<Seen>>,
    api: Api<Secret>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
enum Seen {
    Present(Arc<Secret>),
    /// With its last contents, if it ever had any.
    Absent(Option<Arc<Secret>>),
    Unlisted(Arc<watcher::Error>),
}

impl WatchedSecret {
    pub fn new(client: &Client, namespace: &str, name: &str) -> Self {
        let ((sender, seen), (store, writer)) = (watch::channel(None), reflector::store());
        let api = Api::namespaced(client.clone(), namespace);
        let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let task = tokio::spawn(reflect(api.clone(), only_it, writer, move |changed| {
            sender.send_modify(|seen| {
                *seen = Some(match (changed, store.state().pop(), seen.take()) {
                    (Ok(_), Some(secret), _) => Seen::Present(secret),
                    (Ok(_), None, Some(Seen::Absent(last))) => Seen::Absent(last),
                    (Ok(mut old), None, _) => Seen::Absent(old.pop()),
                    // While the API server is away, what it said last still holds.
                    (Err(error), _, last) => last.unwrap_or(Seen::Unlisted(Arc::new(error))),
                });
            });
        }));
        Self { name: name.to_owned(), seen, api, _task: AbortOnDropHandle::new(task) }
    }

    async fn current(&self, even_if_deleted: bool) -> Result<Arc<Secret>, SecretError> {
        match self.seen.clone().wait_for(Option::is_some).await?.clone() {
            Some(Seen::Present(secret)) => Ok(secret),
            Some(Seen::Absent(Some(last))) if even_if_deleted => Ok(last),
            Some(Seen::Unlisted(error)) => Err(SecretError::Watch(error)),
            Some(Seen::Absent(_)) | None => Err(SecretError::Missing),
        }
    }

    async fn replace_entry(&self, key: &str, old: &[u8], new: &[u8]) -> Result<(), SecretError> {
        let secret = self.current(false).await?;
        if entry(&secret, key) != Some(old) {
            return Err(SecretError::Changed);
        }
        let patch = Secret {
            metadata: ObjectMeta {
                resource_version: secret.metadata.resource_version.clone(),
                ..Default::default()
            },
            data: Some([(key.to_owned(), ByteString(new.to_vec()))].into()),
            ..Default::default()
        };
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        Ok(call(self.api.patch(&self.name, &params, &Patch::Merge(patch))).await.map(drop)?)
    }
}

fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

/// A Secret without a kubeconfig may be an Argo CD cluster Secret, which has the same facts under other keys.
fn read_entry(secret: &Secret, key: &str) -> Result<Vec<u8>, SecretError> {
    match [key, "server", "config"].map(|key| entry(secret, key)) {
        [Some(value), ..] => Ok(value.to_vec()),
        [None, Some(server), Some(config)] if key == KUBECONFIG_KEY => {
            Ok(argo_secret::kubeconfig(server, config)?)
        }
        _ => Err(SecretError::NoKey(secret.data.iter().flat_map(|data| data.keys().cloned()).collect())),
    }
}

impl credentials::Secret for WatchedSecret {
    fn name(&self) -> &str {
        &self.name
    }

    fn read<'a>(&'a self, key: &'a str, even_if_deleted: bool) -> BoxFuture<'a, Result<Vec<u8>, BoxError>> {
        Box::pin(async move { Ok(read_entry(&*self.current(even_if_deleted).await?, key)?) })
    }

    fn replace<'a>(
        &'a self,
        key: &'a str,
        old: &'a [u8],
        new: &'a [u8],
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(self.replace_entry(key, old, new).err_into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(entries: &[(&str, &str)]) -> Secret {
        let data =
            entries.iter().map(|(key, value)| (key.to_string(), ByteString(value.as_bytes().to_vec())));
        Secret { data: Some(data.collect()), ..Default::default() }
    }

    #[test]
    fn an_argo_secret_is_read_as_a_kubeconfig_and_as_nothing_else() {
        let argo = secret(&[
            ("server", "https://edge.example\n"),
            ("config", r#"{"bearerToken": "t", "tlsClientConfig": null}"#),
        ]);
        let kubeconfig: serde_json::Value =
            serde_json::from_slice(&read_entry(&argo, KUBECONFIG_KEY).unwrap()).unwrap();
        assert_eq!(kubeconfig["clusters"][0]["cluster"]["server"], "https://edge.example");
        assert_eq!(kubeconfig["users"][0]["user"]["token"], "t");
        assert!(
            matches!(read_entry(&argo, "other"), Err(SecretError::NoKey(keys)) if keys == ["config", "server"])
        );
    }

    #[test]
    fn an_unusable_argo_secret_is_refused_without_being_quoted() {
        for config in
            [r#"{"tlsClientConfig": "hunter2"}"#, r#"{"bearerToken": "", "execProviderConfig": "hunter2"}"#]
        {
            let error =
                read_entry(&secret(&[("server", "s"), ("config", config)]), KUBECONFIG_KEY).unwrap_err();
            assert!(
                matches!(error, SecretError::Argo(_)) && !format!("{error} {error:?}").contains("hunter2")
            );
        }
    }
}
