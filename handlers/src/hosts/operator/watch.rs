//! Keeps one of kube's reflector stores up to date, and says what changes in it.

use std::{fmt::Debug, hash::Hash, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::store::Writer,
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;

use super::objects::{CustomObject, is_author};
use crate::{backoff::Backoff, clients::root_cause};

/// A watch ends this often. One that has not ended by then is on a dead connection.
const TIMEOUT_SECONDS: u32 = 60;

pub(super) trait Watched:
    Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// Drops the bulky parts that the operator never reads, before the object is stored.
    fn slim(&mut self) {
        self.managed_fields_mut().retain(is_author);
        self.managed_fields_mut().iter_mut().for_each(|entry| entry.fields_v1 = None);
        self.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    }

    /// The cluster that its spec names.
    fn cluster_ref(&self) -> Option<&str> {
        None
    }
}

impl Watched for Secret {}

impl Watched for CustomObject {
    fn cluster_ref(&self) -> Option<&str> {
        self.spec.typed.cluster_name()
    }
}

/// Gives `on_change` the old and the new version of what changed in the store, and each new error once.
pub(super) async fn reflect<K: Watched>(
    api: Api<K>,
    config: watcher::Config,
    mut writer: Writer<K>,
    mut on_change: impl FnMut(Result<Vec<Arc<K>>, watcher::Error>),
) {
    let store = writer.as_reader();
    let affected = |event: &Event<K>| match event {
        Event::Apply(new) | Event::Delete(new) => {
            Some(store.state_filter(|old| old.meta().name == new.meta().name))
        }
        Event::InitDone => Some(store.state()),
        Event::Init | Event::InitApply(_) => None,
    };
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(3));
    let mut last_error = None;
    let mut events = pin!(watcher(api, config.timeout(TIMEOUT_SECONDS)).modify(K::slim));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                let old = affected(&event);
                writer.apply_watcher_event(&event);
                let Some((old, new)) = old.zip(affected(&event)) else { continue };
                backoff.reset();
                last_error = None;
                on_change(Ok([old, new].concat()));
            }
            Err(error) => {
                if last_error.replace(root_cause(&error)) != last_error {
                    on_change(Err(error));
                }
                backoff.wait().await;
            }
        }
    }
}
