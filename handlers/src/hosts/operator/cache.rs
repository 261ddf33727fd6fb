//! The watched objects, as the API server last showed them.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event, watcher},
};
use tokio::sync::watch;

use super::{jobs, kinds::Kind};
use crate::backoff::Backoff;

pub(super) type Objects = BTreeMap<String, Arc<DynamicObject>>;

#[derive(Default)]
pub(super) struct Cache {
    contents: Mutex<Contents>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    /// A kind is missing here until it has been listed in that namespace.
    lists: BTreeMap<(String, Kind), Objects>,
    /// The clusters, as `namespace/name`, whose objects have changed.
    touched: BTreeSet<String>,
}

impl Cache {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn take_touched(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.contents().touched)
    }

    pub fn has_listed(&self, namespace: &str, kind: Kind) -> bool {
        self.contents().lists.contains_key(&(namespace.to_owned(), kind))
    }

    pub fn get(&self, namespace: &str, kind: Kind, name: &str) -> Option<Arc<DynamicObject>> {
        self.contents().lists.get(&(namespace.to_owned(), kind))?.get(name).cloned()
    }

    pub fn all(&self, namespace: &str, kind: Kind) -> Objects {
        self.contents().lists.get(&(namespace.to_owned(), kind)).cloned().unwrap_or_default()
    }

    /// A cluster's objects of one kind, or `None` while that is not known.
    pub fn of_cluster(&self, namespace: &str, kind: Kind, cluster: &str) -> Option<Objects> {
        let contents = self.contents();
        let objects = contents
            .lists
            .get(&(namespace.to_owned(), kind))?
            .iter()
            .filter(|(_, object)| kind.cluster_of(object) == Some(cluster));
        Some(objects.map(|(name, object)| (name.clone(), object.clone())).collect())
    }

    pub async fn follow(self: Arc<Self>, client: Client, namespace: String, kind: Kind) {
        let config = watcher::Config::default().labels(&kind.selector());
        follow(kind.api(&client, &namespace), config, |objects| match objects {
            Ok(objects) => self.replace(&namespace, kind, objects),
            Err(why) => tracing::warn!("cannot watch {} objects in {namespace}: {why}", kind.name()),
        })
        .await;
    }

    fn replace(&self, namespace: &str, kind: Kind, new: &Objects) {
        let mut contents = self.contents();
        let old = contents.lists.insert((namespace.to_owned(), kind), new.clone());
        let differs = |(name, object): &(&String, &Arc<DynamicObject>), other: &Objects| {
            !other.get(*name).is_some_and(|same| Arc::ptr_eq(same, object))
        };
        let clusters = contents
            .lists
            .get(&(namespace.to_owned(), Kind::TalosCluster))
            .into_iter()
            .flat_map(Objects::keys);
        // The first list is news to every cluster, even if it is empty.
        let mut touched: Vec<String> = clusters.filter(|_| old.is_none()).cloned().collect();
        let old = old.unwrap_or_default();
        let changed = new
            .iter()
            .filter(|entry| differs(entry, &old))
            .chain(old.iter().filter(|entry| differs(entry, new)));
        touched.extend(changed.filter_map(|(_, object)| kind.cluster_of(object).map(str::to_owned)));
        contents.touched.extend(touched.into_iter().map(|cluster| format!("{namespace}/{cluster}")));
        drop(contents);
        self.changes.send_replace(());
    }
}

/// Tells `hear` the whole list after every change, and each new error once.
pub(super) async fn follow(
    api: Api<DynamicObject>,
    config: watcher::Config,
    mut hear: impl FnMut(Result<&Objects, &str>),
) {
    let retries = || Backoff::new(Duration::from_millis(50), Duration::from_secs(3));
    let (mut objects, mut listing, mut backoff, mut last_error) =
        (Objects::new(), Objects::new(), retries(), String::new());
    // A watch ends this often, and one that has not by then is on a dead connection.
    let mut events = pin!(watcher(api, config.timeout(60)));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                listing.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                listing.insert(object.name_any(), slim(object));
                continue;
            }
            Ok(Event::InitDone) => objects = std::mem::take(&mut listing),
            Ok(Event::Apply(object)) => _ = objects.insert(object.name_any(), slim(object)),
            Ok(Event::Delete(object)) => _ = objects.remove(&object.name_any()),
            Err(error) => {
                let why = crate::clients::root_cause(&error);
                if std::mem::replace(&mut last_error, why) != last_error {
                    hear(Err(&last_error));
                }
                backoff.wait().await;
                continue;
            }
        }
        (backoff, last_error) = (retries(), String::new());
        hear(Ok(&objects));
    }
}

/// Keeps, of the bulky parts, only who has set a spec or a Secret's data.
fn slim(mut object: DynamicObject) -> Arc<DynamicObject> {
    if !object.data["spec"]["containers"].is_null() || !object.data["spec"]["template"].is_null() {
        return Arc::new(jobs::essentials(object));
    }
    object.managed_fields_mut().retain_mut(|entry| {
        entry.fields_v1.take().is_some_and(|fields| {
            ["f:spec", "f:data", "f:stringData"].iter().any(|part| fields.0.get(part).is_some())
        })
    });
    object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    Arc::new(object)
}
