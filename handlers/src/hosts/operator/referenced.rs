//! The ConfigMaps and Secrets that a TalosCluster's spec names. Each is watched by its name, so that the operator
//! never holds objects that are not its business.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use driftlog_engine::{
    decide::Entries,
    report::operator::{Kind, Referenced, split_key},
    spec::DataObject,
};
use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client,
    runtime::{reflector, watcher},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    cache::Changes,
    objects::to_meta,
    watch::{Watched, reflect},
};
use crate::{clients::root_cause, files::lock};

impl Watched for ConfigMap {}

/// By cluster, as `namespace/name`.
#[derive(Default)]
pub(super) struct References(BTreeMap<String, BTreeMap<DataObject, Watch>>);

struct Watch {
    seen: Arc<Mutex<Referenced>>,
    _task: AbortOnDropHandle<()>,
}

impl References {
    /// Watches just the `wanted` objects for this cluster from now on, and returns what is known of them.
    pub fn follow(
        &mut self,
        client: &Client,
        changes: &watch::Sender<Changes>,
        cluster: &str,
        wanted: BTreeSet<DataObject>,
    ) -> BTreeMap<DataObject, Referenced> {
        let (mut earlier, mut watches) = (self.0.remove(cluster).unwrap_or_default(), BTreeMap::new());
        for object in wanted {
            let watch = earlier.remove(&object).unwrap_or_else(|| match &object {
                DataObject::ConfigMap(name) => {
                    Watch::start(client, changes, cluster, name, config_map_entries)
                }
                DataObject::Secret(name) => {
                    Watch::start(client, changes, cluster, name, |secret: &Secret| {
                        binary_entries(&secret.data)
                    })
                }
            });
            watches.insert(object, watch);
        }
        let seen =
            watches.iter().map(|(object, watch)| (object.clone(), lock(&watch.seen).clone())).collect();
        self.0.extend((!watches.is_empty()).then(|| (cluster.to_owned(), watches)));
        seen
    }
}

#[derive(Debug, thiserror::Error)]
enum WatchError {
    #[error("it does not exist")]
    Missing,
    #[error("{}", root_cause(.0))]
    Failed(#[source] watcher::Error),
}

impl Watch {
    fn start<K: Watched<DynamicType = (), Scope = NamespaceResourceScope>>(
        client: &Client,
        changes: &watch::Sender<Changes>,
        cluster: &str,
        name: &str,
        entries_of: fn(&K) -> Entries,
    ) -> Self {
        let (seen, (store, writer)) = (Arc::new(Mutex::new(Referenced::Awaited)), reflector::store::<K>());
        let api = Api::namespaced(client.clone(), split_key(cluster).0);
        let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let (shared, changes, cluster) = (seen.clone(), changes.clone(), cluster.to_owned());
        let task = tokio::spawn(reflect(api, only_it, writer, move |changed| {
            let mut seen = lock(&shared);
            match (changed, store.state().pop()) {
                (Ok(_), Some(found)) => {
                    *seen =
                        Referenced::Present(to_meta(Kind::Secret, found.meta()).into(), entries_of(&found));
                }
                (Ok(_), None) => *seen = Referenced::Unreadable(WatchError::Missing.into()),
                // While the API server is away, what it said last still holds.
                (Err(_), Some(_)) => return,
                (Err(error), None) => *seen = Referenced::Unreadable(WatchError::Failed(error).into()),
            }
            drop(seen);
            changes.send_modify(|changes| _ = changes.clusters.insert(cluster.clone()));
        }));
        Self { seen, _task: AbortOnDropHandle::new(task) }
    }
}

fn binary_entries(data: &Option<BTreeMap<String, ByteString>>) -> Entries {
    data.iter().flatten().map(|(key, bytes)| (key.clone(), bytes.0.clone())).collect()
}

fn config_map_entries(config_map: &ConfigMap) -> Entries {
    let texts = config_map.data.iter().flatten().map(|(key, text)| (key.clone(), text.clone().into_bytes()));
    texts.chain(binary_entries(&config_map.binary_data)).collect()
}
