//! Bootstrap manifests: creating what is missing, and seeing which versions are really deployed.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
    discovery::{Scope, pinned_kind},
    runtime::watcher::{self, Event},
};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{RETRY_DELAY, tolerating, typed, untyped, watch_untyped};
use crate::{
    machine::{component::tagged_version, static_pods::NAMESPACE},
    world::{Gone, Handle, State, World},
};

/// An object may be waiting for its namespace or its CRD.
const FAILED_OBJECT_RETRY: Duration = Duration::from_secs(1);
/// Known without discovery, which the built-in Kubernetes lacks.
const NAMESPACED_KINDS: [(&str, &str); 5] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "Deployment"),
];

/// A control plane does this at its boot and when its manifests change. It never updates or deletes.
pub(crate) async fn create_missing(node: Handle) -> Result<(), Gone> {
    loop {
        let manifests = node.read(|machine| machine.boot.manifests.clone())?;
        let keeps_inventory = node.read(|machine| machine.version().minor >= 13)?;
        let mut failures = Vec::new();
        for object in manifests.values().flatten() {
            failures.extend(create(node.reachable_client().await, object, keeps_inventory).await.err());
        }
        node.change(|machine| {
            machine.boot.manifests_tried = true;
            failures.iter().for_each(|error| {
                machine.boot.journal.log(format_args!("error creating a manifest: {error}"))
            });
        })?;
        let changed =
            node.world.until(|state| !Arc::ptr_eq(&state.machines[node.index].boot.manifests, &manifests));
        if failures.is_empty() {
            changed.await;
        } else {
            let _ = timeout(FAILED_OBJECT_RETRY, changed).await;
        }
    }
}

async fn create(client: kube::Client, object: &Value, keeps_inventory: bool) -> kube::Result<()> {
    let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default());
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let gvk = GroupVersionKind::gvk(group, version, kind);
    let (resource, scope) = if NAMESPACED_KINDS.contains(&(api_version, kind)) {
        (ApiResource::from_gvk(&gvk), Scope::Namespaced)
    } else {
        pinned_kind(&client, &gvk).await.map(|(resource, capabilities)| (resource, capabilities.scope))?
    };
    let mut object: DynamicObject = typed(object.clone())?;
    if keeps_inventory {
        object
            .annotations_mut()
            .insert("config.k8s.io/owning-inventory".into(), "talos-bootstrap-manifests-inventory".into());
    }
    let api = match scope {
        Scope::Cluster => Api::all_with(client, &resource),
        Scope::Namespaced => {
            Api::namespaced_with(client, &object.namespace().unwrap_or("default".into()), &resource)
        }
    };
    tolerating(&[409], api.create(&PostParams::default(), &object).await)
}

pub(crate) fn follow_addons(world: &Arc<World>) {
    let client = &world.client;
    follow(world, untyped(Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE)), "kube-proxy", |state| {
        &mut state.kube_proxy
    });
    follow(world, untyped(Api::<Deployment>::namespaced(client.clone(), NAMESPACE)), "coredns", |state| {
        &mut state.core_dns
    });
}

fn follow(
    world: &Arc<World>,
    api: Api<DynamicObject>,
    name: &str,
    place: fn(&mut State) -> &mut Option<String>,
) {
    let (world, config) =
        (world.clone(), watcher::Config::default().fields(&format!("metadata.name={name}")));
    world.tasks.clone().spawn(async move {
        let mut events = watch_untyped(&world, api, config);
        while let Some(event) = events.next().await {
            let version = match event {
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    object.data["spec"]["template"]["spec"]["containers"][0]["image"].as_str().map(version_of)
                }
                Ok(Event::Delete(_)) => None,
                Ok(Event::Init | Event::InitDone) => continue,
                Err(_) => {
                    sleep(RETRY_DELAY).await;
                    continue;
                }
            };
            world.change(|state| *place(state) = version);
        }
    });
}

/// The whole name, if its tag is no version.
fn version_of(image: &str) -> String {
    tagged_version(image).map_or_else(|| image.into(), |version| format!("v{version}"))
}
