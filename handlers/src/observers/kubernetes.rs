//! Keeps the reading of Nodes and the Lease current: a list, then watches, and now and then a new list.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{
    decide::{ComponentPod, KubernetesReading, Outage, Sample},
    model::Component,
};
use futures::StreamExt;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Node, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use tokio::{join, try_join};

use crate::{
    clients::{
        credentials::Credentials,
        kubernetes::{
            ApiError, OwnPod, call,
            connect::Connector,
            convert::{self, LEASE_NAME, LEASE_NAMESPACE},
            lookup, volumes,
        },
        talos::TalosClient,
    },
    now,
    observers::{PollSchedule, Update, UpdateSender, update::Connection},
};

const POLL: Duration = Duration::from_millis(300);

pub(crate) async fn cluster(
    given: Option<Credentials>,
    talos: Arc<TalosClient>,
    own_pod: Option<OwnPod>,
    mut schedule: PollSchedule,
    updates: UpdateSender,
) {
    let mut connector = Connector::new(given, talos);
    loop {
        schedule.begin();
        let (after, at) = (updates.head(), now());
        let Err(outage) = follow(&mut connector, own_pod.as_ref(), &mut schedule, &updates).await else {
            continue;
        };
        connector.record_failure(&outage);
        updates.send(Update::Kubernetes(Box::new(Sample { after, at, result: Err(outage) }), None));
        schedule.next_poll(false, updates.head(), false).await;
    }
}

/// Returns when there are new credentials, or with the error that ended the connection.
async fn follow(
    connector: &mut Connector,
    own_pod: Option<&OwnPod>,
    schedule: &mut PollSchedule,
    updates: &UpdateSender,
) -> Result<(), Outage> {
    let connection = identify(connector.connect().await?.0, own_pod).await.map_err(|error| error.outage())?;
    while !connector.has_new_credentials().await {
        list_and_watch(&connection, schedule, updates).await.map_err(|error| error.outage())?;
    }
    Ok(())
}

async fn identify(client: Client, own_pod: Option<&OwnPod>) -> Result<Connection, ApiError> {
    let cluster_id =
        call(Api::<Namespace>::all(client.clone()).get(LEASE_NAMESPACE)).await?.uid().unwrap_or_default();
    let mut connection =
        Connection { client: client.clone(), cluster_id, own_node: None, own_volume_is_attached: false };
    if let Some(OwnPod { namespace, name, uid }) = own_pod
        && let Some(pod) = call(Api::<Pod>::namespaced(client.clone(), namespace).get_opt(name)).await?
        && pod.metadata.uid.as_ref() == Some(uid)
        && let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone())
    {
        let (used, attached) =
            try_join!(volumes::used_by(&client, &pod), volumes::attached_to(&client, &node))?;
        connection.own_volume_is_attached = used.iter().any(|volume| attached.contains_key(volume));
        connection.own_node = Some(node);
    }
    Ok(connection)
}

async fn list_and_watch(
    connection: &Connection,
    schedule: &mut PollSchedule,
    updates: &UpdateSender,
) -> Result<(), ApiError> {
    schedule.begin();
    let (after, at) = (updates.head(), now());
    let nodes = Api::<Node>::all(connection.client.clone());
    let leases = Api::<Lease>::namespaced(connection.client.clone(), LEASE_NAMESPACE);
    let ours = format!("metadata.name={LEASE_NAME}");
    let (all, only_ours) = (ListParams::default(), ListParams::default().fields(&ours));
    let pods = Api::<Pod>::namespaced(connection.client.clone(), LEASE_NAMESPACE);
    let of_components = ListParams::default().labels(convert::COMPONENT_PODS);
    let (node_list, lease_list, pod_list) =
        try_join!(call(nodes.list(&all)), call(leases.list(&only_ours)), call(pods.list(&of_components)))?;
    let mut running: Running = pod_list
        .items
        .into_iter()
        .filter_map(|pod| Some((pod.name_any(), convert::component(&pod)?)))
        .collect();
    let mut reading = KubernetesReading {
        cluster_id: connection.cluster_id.clone(),
        nodes: node_list.iter().filter_map(|node| Some((node.name_any(), convert::node(node)?))).collect(),
        foreign_nodes: node_list
            .iter()
            .filter(|node| convert::node(node).is_none())
            .map(|node| (node.name_any(), convert::kubelet_version(node)))
            .collect(),
        components: by_node(&running),
        proxy_stays: running.values().any(|(_, component, _)| *component == Component::Proxy)
            && lookup::proxy_stays(&connection.client).await,
        lease: lease_list.items.first().map(convert::read_lease),
    };
    let send = |reading: &KubernetesReading| {
        updates.send(Update::Kubernetes(
            Box::new(Sample { after, at, result: Ok(reading.clone()) }),
            Some(connection.clone()),
        ));
    };
    send(&reading);
    let listed = Instant::now();

    // A watch that the server ends leaves its connection for the next. One that is dropped costs a TLS handshake.
    let all = WatchParams::default().timeout(PollSchedule::SLOW.as_secs() as u32 - 1);
    let only_ours = all.clone().fields(&ours);
    let versions = [node_list.metadata, lease_list.metadata, pod_list.metadata]
        .map(|list| list.resource_version.unwrap_or_default());
    drop(node_list.items);
    let of_components = all.clone().labels(convert::COMPONENT_PODS);
    let watches = try_join!(
        call(nodes.watch(&all, &versions[0])),
        call(leases.watch(&only_ours, &versions[1])),
        call(pods.watch(&of_components, &versions[2]))
    );
    let Ok((node_events, lease_events, pod_events)) = watches else { return poll_instead().await };
    let (mut node_events, mut lease_events, mut pod_events) =
        (pin!(node_events.fuse()), pin!(lease_events.fuse()), pin!(pod_events.fuse()));
    let mut next_poll = pin!(schedule.next_poll(true, after, false));
    loop {
        let changed = tokio::select! {
            _ = &mut next_poll => return Ok(()),
            event = node_events.next() => change(event).map(|change| change.is_some_and(|(node, exists)| {
                let (name, new) = (node.name_any(), convert::node(&node).filter(|_| exists));
                let is_news_of_a_foreigner = match exists && new.is_none() {
                    true => {
                        let kubelet = convert::kubelet_version(&node);
                        reading.foreign_nodes.insert(name.clone(), kubelet.clone()) != Some(kubelet)
                    }
                    false => reading.foreign_nodes.remove(&name).is_some(),
                };
                let old = match new.clone() {
                    Some(new) => reading.nodes.insert(name, new),
                    None => reading.nodes.remove(&name),
                };
                old != new || is_news_of_a_foreigner
            })),
            event = pod_events.next() => change(event).map(|change| change.is_some_and(|(pod, exists)| {
                running.remove(&pod.name_any());
                running.extend(convert::component(&pod).filter(|_| exists).map(|found| (pod.name_any(), found)));
                std::mem::replace(&mut reading.components, by_node(&running)) != reading.components
            })),
            event = lease_events.next() => change(event).map(|change| change.is_some_and(|(lease, exists)| {
                reading.lease = exists.then(|| convert::read_lease(&lease));
                true
            })),
        };
        match changed {
            Some(true) => send(&reading),
            Some(false) => {}
            None if listed.elapsed() < POLL => return poll_instead().await,
            None => {
                _ = tokio::time::timeout(POLL, async {
                    join!(node_events.count(), lease_events.count(), pod_events.count())
                })
                .await;
                return Ok(());
            }
        }
    }
}

/// By the pod's name.
type Running = BTreeMap<String, (String, Component, ComponentPod)>;

fn by_node(running: &Running) -> BTreeMap<String, BTreeMap<Component, ComponentPod>> {
    let mut nodes = BTreeMap::<String, BTreeMap<_, _>>::new();
    for (node, component, pod) in running.values() {
        nodes.entry(node.clone()).or_default().insert(*component, pod.clone());
    }
    nodes
}

/// Whether Kubernetes answers is for the next list to say: a watch alone may be refused for good.
async fn poll_instead() -> Result<(), ApiError> {
    tokio::time::sleep(POLL).await;
    Ok(())
}

/// `None` if the watch is over. Otherwise the object that changed, if any, and whether it still exists.
fn change<T>(event: Option<kube::Result<WatchEvent<T>>>) -> Option<Option<(T, bool)>> {
    match event?.ok()? {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => Some(Some((object, true))),
        WatchEvent::Deleted(object) => Some(Some((object, false))),
        WatchEvent::Bookmark(_) => Some(None),
        WatchEvent::Error(_) => None,
    }
}
