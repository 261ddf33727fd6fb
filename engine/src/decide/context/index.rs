//! Lookup tables that are built once for each decision, because every rule asks about every node.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::FixedState;

use super::{Comparison, ConfigLoad, KubernetesNode, KubernetesReading, Machine, Outage, Readings, Sample};
use crate::{
    model::{NodeId, Role},
    state::{Cluster, Node},
};

pub(crate) type Lookup<K, V> = indexmap::IndexMap<K, V, FixedState>;

pub(crate) struct Index<'a> {
    /// Every address at which a node is known or said to be. Those that were asked come first, sorted.
    pub addresses: Vec<&'a str>,
    pub machines: Lookup<&'a NodeId, Seen<'a>>,
    /// Sorted by id.
    pub nodes: Lookup<&'a NodeId, KnownNode<'a>>,
    pub registered: Lookup<&'a str, &'a KubernetesNode>,
    /// The Kubernetes Nodes whose name no known node has.
    pub unclaimed: Vec<NamedNode<'a>>,
    pub in_flight: BTreeSet<&'a NodeId>,
    pub refused: Option<&'a Outage>,
    /// Whether every control plane's config has kube-proxy on. `None` while none of them shows its config.
    pub renders_proxy: Option<bool>,
    pub has_looked: bool,
    pub is_complete: bool,
}

/// A node that the log knows, with its readings.
pub(crate) struct KnownNode<'a> {
    pub id: &'a NodeId,
    pub node: &'a Node,
    pub seen: Option<Seen<'a>>,
    /// The Kubernetes Node that has its name.
    pub registered: Option<&'a KubernetesNode>,
}

impl<'a> KnownNode<'a> {
    pub fn machine(&self) -> Option<&'a Machine> {
        self.seen.map(|seen| seen.machine)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Seen<'a> {
    pub address: &'a str,
    pub sample: &'a Sample<Machine>,
    pub machine: &'a Machine,
    pub to_declared: Option<&'a Comparison>,
    /// Its place in `Index::nodes`, if the log knows it.
    place: Option<usize>,
}

impl<'a> Index<'a> {
    pub fn new(
        cluster: &'a Cluster,
        readings: &'a Readings,
        kubernetes: Option<&'a KubernetesReading>,
    ) -> Self {
        let registered = kubernetes
            .map(|found| Lookup::from_iter(found.nodes.iter().map(|(name, node)| (name.as_str(), node))));
        let registered = registered.unwrap_or_default();
        let (mut nodes, unclaimed) = claim_registered(cluster, &registered);
        let mut unasked = indexmap::IndexSet::with_capacity_and_hasher(nodes.len(), FixedState::default());
        unasked.extend(cluster.nodes.values().map(|node| node.facts.address.as_str()));
        unasked.extend(unrecorded_addresses(&nodes, &unclaimed));
        unasked.extend(addresses_of_unregistered(cluster, readings, &registered));

        let mut addresses = Vec::with_capacity(unasked.len());
        let mut machines = Lookup::with_capacity_and_hasher(unasked.len(), FixedState::default());
        let (mut comparison, mut refused) = (in_order(&readings.comparisons), None);
        for (address, sample) in &readings.machines {
            let is_wanted = unasked.swap_remove(address.as_str());
            addresses.extend(is_wanted.then_some(address.as_str()));
            match &sample.result {
                Ok(machine) if is_wanted => {
                    let place = nodes.get_index_of(&machine.id);
                    let seen = Seen { address, sample, machine, to_declared: comparison(address), place };
                    // A machine can answer at two addresses. The recorded one is preferred.
                    let is_at_home =
                        || place.is_some_and(|place| nodes[place].node.facts.address == *address);
                    let kept = machines.entry(&machine.id).and_modify(|other| {
                        if is_at_home() {
                            *other = seen
                        }
                    });
                    let kept = *kept.or_insert(seen);
                    if let Some(place) = place {
                        nodes[place].seen = Some(kept);
                    }
                }
                Err(outage @ Outage::Credentials(_)) => refused = refused.or(Some(outage)),
                _ => {}
            }
        }
        let has_looked = readings.talos.is_some()
            && readings.kubernetes.is_some()
            && readings.config_load != ConfigLoad::First
            && (unasked.is_empty()
                || !cluster.nodes.values().any(|node| unasked.contains(node.facts.address.as_str())));
        let runs = cluster.repairs().chain(cluster.running()).flat_map(|operation| operation.in_flight());
        addresses.extend(&unasked);
        let control_planes = nodes.values().filter(|known| known.node.facts.role == Role::ControlPlane);
        let configs = control_planes.filter_map(|known| known.machine()?.config.as_ref().ok());
        let renders_proxy = configs.map(|live| live.active.renders_proxy()).min();
        Self {
            addresses,
            machines,
            nodes,
            registered,
            unclaimed,
            in_flight: runs.map(|run| &run.plan.node).collect(),
            refused,
            renders_proxy,
            has_looked,
            is_complete: has_looked && unasked.is_empty() && readings.config_load != ConfigLoad::NewNodes,
        }
    }

    /// The log's node for a machine that answered, unless that machine is new.
    pub fn known_as(&self, seen: &Seen) -> Option<&KnownNode<'a>> {
        seen.place.map(|place| &self.nodes[place])
    }
}

type NamedNode<'a> = (&'a str, &'a KubernetesNode);

/// Gives each known node the Kubernetes Node of its name, and also returns the Nodes that are left over.
fn claim_registered<'a>(
    cluster: &'a Cluster,
    registered: &Lookup<&'a str, &'a KubernetesNode>,
) -> (Lookup<&'a NodeId, KnownNode<'a>>, Vec<NamedNode<'a>>) {
    let mut unclaimed = Vec::from_iter(registered.iter().map(|(name, node)| Some((*name, *node))));
    let nodes = Lookup::from_iter(cluster.nodes.iter().map(|(id, node)| {
        let place = registered.get_index_of(node.facts.name.as_str());
        if let Some(place) = place {
            unclaimed[place] = None;
        }
        (id, KnownNode { id, node, seen: None, registered: place.map(|place| registered[place]) })
    }));
    (nodes, unclaimed.into_iter().flatten().collect())
}

/// Looks up keys that are asked for in ascending order, in one pass over the map.
pub(crate) fn in_order<'a, K: Ord, V>(map: &'a BTreeMap<K, V>) -> impl FnMut(&K) -> Option<&'a V> {
    let mut entries = map.iter().peekable();
    move |key| loop {
        match entries.peek()?.0.cmp(key) {
            std::cmp::Ordering::Less => _ = entries.next(),
            std::cmp::Ordering::Equal => return entries.next().map(|(_, value)| value),
            std::cmp::Ordering::Greater => return None,
        }
    }
}

/// The addresses of the Kubernetes Nodes that are new or have moved.
fn unrecorded_addresses<'a>(
    nodes: &Lookup<&'a NodeId, KnownNode<'a>>,
    unclaimed: &[NamedNode<'a>],
) -> impl Iterator<Item = &'a str> {
    let moved = nodes.values().filter_map(|known| {
        known.registered?.address.as_deref().filter(|address| *address != known.node.facts.address)
    });
    moved.chain(unclaimed.iter().filter_map(|(_, node)| node.address.as_deref()))
}

/// Talos's own list of members is the last resort, because a member's addresses can include a shared virtual IP.
fn addresses_of_unregistered<'a>(
    cluster: &'a Cluster,
    readings: &'a Readings,
    registered: &Lookup<&'a str, &'a KubernetesNode>,
) -> impl Iterator<Item = &'a str> {
    let answers =
        |node: &Node| readings.machines.get(&node.facts.address).is_none_or(|sample| sample.result.is_ok());
    let members = readings.talos.iter().flatten().flat_map(|talos| &talos.members).filter(move |member| {
        readings.kubernetes.is_some()
            && !registered.contains_key(member.name.as_str())
            && !cluster.nodes.get(&member.id).is_some_and(answers)
    });
    members.map(|member| member.address.as_str())
}
