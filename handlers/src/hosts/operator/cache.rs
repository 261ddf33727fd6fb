//! The reflector stores of every watched namespace, and which clusters' objects have changed in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
};

use driftlog_engine::{
    report::operator::{
        CLUSTER_LABEL, ClusterObjects, ClusterSecret, Kind, MACHINE_CONFIG_KEY, MADE_BY, MADE_BY_LABEL, Meta,
        Parsed, Resource, Settings, split_key,
    },
    spec::FleetSpec,
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        batch::v1::Job,
        core::v1::{Pod, Secret},
    },
};
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher,
    },
};
use tokio::{sync::watch, task::JoinSet};

use super::{
    objects::{CustomObject, api, api_resource, to_meta},
    watch::{Watched, reflect},
};
use crate::clients::root_cause;

pub(super) struct Cache {
    namespaces: BTreeMap<String, Stores>,
    pub changes: watch::Sender<Changes>,
    watches: JoinSet<()>,
}

pub(super) struct Stores {
    custom: BTreeMap<Kind, Store<CustomObject>>,
    secrets: Store<Secret>,
    pub jobs: Store<Job>,
    pub pods: Store<Pod>,
}

#[derive(Default)]
pub(super) struct Changes {
    /// The kinds that have been listed, by namespace.
    listed: BTreeMap<String, BTreeSet<Kind>>,
    /// The namespaces in which a kind was listed for the first time. That is news to every cluster in them.
    first_lists: BTreeSet<String>,
    /// As `namespace/name`.
    pub clusters: BTreeSet<String>,
}

/// The names of the clusters that an object may belong to.
fn clusters_of<K: Watched>(kind: Kind, object: &K) -> [Option<&str>; 2] {
    match kind {
        Kind::TalosCluster => [object.meta().name.as_deref(), None],
        Kind::FleetRollout => [None, None],
        _ => [object.labels().get(CLUSTER_LABEL).map(String::as_str), object.cluster_ref()],
    }
}

pub(super) fn of_cluster<K: Watched>(store: &Store<K>, kind: Kind, cluster: &str) -> Vec<Arc<K>> {
    store.state_filter(|object| clusters_of(kind, object).contains(&Some(cluster)))
}

fn to_resource(kind: Kind, object: &CustomObject) -> Resource {
    let status = object.status.clone().unwrap_or_default();
    Resource { meta: to_meta(kind, &object.metadata), spec: object.spec.clone(), status }
}

impl Cache {
    pub fn start(client: &Client, namespaces: &[String]) -> Self {
        let mut cache =
            Self { namespaces: BTreeMap::new(), changes: Default::default(), watches: JoinSet::new() };
        let ours = format!("{MADE_BY_LABEL}={MADE_BY}");
        for namespace in BTreeSet::from_iter(namespaces) {
            let custom = Kind::custom().map(|kind| {
                let writer = Writer::new(api_resource(kind));
                (kind, cache.watch(namespace, kind, api(client, namespace, kind), writer, ""))
            });
            let stores = Stores {
                custom: custom.collect(),
                secrets: cache.watch_built_in(client, namespace, Kind::Secret, CLUSTER_LABEL),
                jobs: cache.watch_built_in(client, namespace, Kind::Job, &ours),
                pods: cache.watch_built_in(client, namespace, Kind::Pod, &ours),
            };
            cache.namespaces.insert(namespace.clone(), stores);
        }
        cache
    }

    fn watch_built_in<K>(&mut self, client: &Client, namespace: &str, kind: Kind, labels: &str) -> Store<K>
    where
        K: Watched<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        self.watch(namespace, kind, Api::namespaced(client.clone(), namespace), Writer::default(), labels)
    }

    fn watch<K: Watched>(
        &mut self,
        namespace: &str,
        kind: Kind,
        api: Api<K>,
        writer: Writer<K>,
        labels: &str,
    ) -> Store<K> {
        let (store, changes, namespace) = (writer.as_reader(), self.changes.clone(), namespace.to_owned());
        let on_change = move |changed: Result<Vec<Arc<K>>, watcher::Error>| match changed {
            Ok(objects) => changes.send_modify(|changes| {
                if changes.listed.entry(namespace.clone()).or_default().insert(kind) {
                    changes.first_lists.insert(namespace.clone());
                }
                let clusters = objects.iter().flat_map(|object| clusters_of(kind, &**object)).flatten();
                changes.clusters.extend(clusters.map(|name| format!("{namespace}/{name}")));
            }),
            Err(error) => {
                tracing::warn!("cannot watch {} objects in {namespace}: {}", kind.name(), root_cause(&error))
            }
        };
        self.watches.spawn(reflect(api, watcher::Config::default().labels(labels), writer, on_change));
        store
    }

    /// The clusters whose objects have changed since the last call.
    pub fn take_changed(&self) -> BTreeSet<String> {
        let mut clusters = BTreeSet::new();
        self.changes.send_if_modified(|changes| {
            clusters = take(&mut changes.clusters);
            for namespace in take(&mut changes.first_lists) {
                let all = self.all(&namespace, Kind::TalosCluster);
                clusters.extend(all.iter().map(|cluster| format!("{namespace}/{}", cluster.name_any())));
            }
            false
        });
        clusters
    }

    /// The kinds whose stores are empty only because no list has come yet.
    pub fn unlisted(&self, namespace: &str) -> BTreeSet<Kind> {
        let listed = self.changes.borrow().listed.get(namespace).cloned().unwrap_or_default();
        let kinds = Kind::custom().chain([Kind::Job, Kind::Pod, Kind::Secret]);
        kinds.filter(|kind| !listed.contains(kind)).collect()
    }

    pub fn stores(&self, namespace: &str) -> Option<&Stores> {
        self.namespaces.get(namespace)
    }

    fn all(&self, namespace: &str, kind: Kind) -> Vec<Arc<CustomObject>> {
        self.stores(namespace).map(|stores| stores.custom[&kind].state()).unwrap_or_default()
    }

    /// The metadata of the custom resource `namespace/name`.
    pub fn get(&self, kind: Kind, key: &str) -> Option<Meta> {
        let (namespace, name) = split_key(key);
        let reference = ObjectRef::new_with(name, api_resource(kind)).within(namespace);
        Some(to_meta(kind, &self.stores(namespace)?.custom.get(&kind)?.get(&reference)?.metadata))
    }

    /// By `namespace/name`.
    pub fn rollouts(&self, namespace: &str) -> impl Iterator<Item = (String, Parsed<FleetSpec>)> {
        self.all(namespace, Kind::FleetRollout).into_iter().filter_map(move |object| {
            let rollout = Parsed::rollout(to_resource(Kind::FleetRollout, &object))?;
            Some((format!("{namespace}/{}", object.name_any()), rollout))
        })
    }

    pub fn cluster_objects(&self, settings: &Settings, key: &str) -> Option<ClusterObjects> {
        let (namespace, name) = split_key(key);
        // This is asked first, so that a list which arrives meanwhile is not taken for an empty one.
        let unlisted = self.unlisted(namespace);
        let (mut resources, mut secrets) = (Vec::new(), Vec::new());
        if let Some(stores) = self.stores(namespace) {
            for (kind, store) in &stores.custom {
                resources
                    .extend(of_cluster(store, *kind, name).iter().map(|object| to_resource(*kind, object)));
            }
            for secret in of_cluster(&stores.secrets, Kind::Secret, name) {
                let machine_config =
                    secret.data.as_ref().and_then(|data| Some(data.get(MACHINE_CONFIG_KEY)?.0.clone()));
                secrets.push(ClusterSecret { meta: to_meta(Kind::Secret, &secret.metadata), machine_config });
            }
        }
        ClusterObjects::read(settings, key, resources, secrets, unlisted)
    }
}
