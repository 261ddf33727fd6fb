//! Lookup tables that are built once for each decision, because every rule asks about every node.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::fast::FixedState;

use super::{Comparison, ConfigLoad, KubernetesNode, KubernetesReading, Machine, Outage, Readings, Sample};
use crate::{
    model::NodeId,
    state::{Cluster, Node},
};

pub(crate) type Lookup<K, V> = indexmap::IndexMap<K, V, FixedState>;
pub(crate) type Set<K> = indexmap::IndexSet<K, FixedState>;

pub(crate) struct Index<'a> {
    /// Every address at which a node is known or said to be. Those that were asked come first, sorted.
    pub addresses: Vec<&'a str>,
    pub machines: Lookup<&'a NodeId, Seen<'a>>,
    nodes: Lookup<&'a NodeId, KnownNode<'a>>,
    /// The position in `nodes` of the one that was asked for last.
    last_asked: Cell<usize>,
    pub registered: Lookup<&'a str, &'a KubernetesNode>,
    pub in_flight: BTreeSet<&'a NodeId>,
    pub refused: Option<&'a Outage>,
    pub has_looked: bool,
    pub is_complete: bool,
}

/// A node that the log knows, with its readings.
pub(crate) struct KnownNode<'a> {
    pub node: &'a Node,
    pub seen: Option<Seen<'a>>,
    registered: Option<&'a KubernetesNode>,
}

#[derive(Clone, Copy)]
pub(crate) struct Seen<'a> {
    pub address: &'a str,
    pub sample: &'a Sample<Machine>,
    pub machine: &'a Machine,
    pub to_declared: Option<&'a Comparison>,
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
        let mut unasked = addresses(cluster, readings, &registered);
        let mut addresses = Vec::with_capacity(unasked.len());
        let mut machines = Lookup::with_capacity_and_hasher(unasked.len(), FixedState::default());
        let (mut comparison, mut refused) = (in_order(&readings.comparisons), None);
        for (address, sample) in &readings.machines {
            let is_wanted = unasked.swap_remove(address.as_str());
            addresses.extend(is_wanted.then_some(address.as_str()));
            match &sample.result {
                Ok(machine) if is_wanted => {
                    let seen = Seen { address, sample, machine, to_declared: comparison(address) };
                    let is_at_home =
                        || cluster.nodes.get(&machine.id).is_some_and(|node| node.facts.address == *address);
                    machines
                        .entry(&machine.id)
                        .and_modify(|other| {
                            if is_at_home() {
                                *other = seen
                            }
                        })
                        .or_insert(seen);
                }
                Err(outage @ Outage::Credentials(_)) => refused = refused.or(Some(outage)),
                _ => {}
            }
        }
        let has_looked = readings.talos.is_some()
            && readings.kubernetes.is_some()
            && readings.config_load != ConfigLoad::First
            && !cluster.nodes.values().any(|node| unasked.contains(node.facts.address.as_str()));
        let runs = cluster.repairs().chain(cluster.running()).flat_map(|operation| operation.in_flight());
        addresses.extend(&unasked);
        let nodes = Lookup::from_iter(cluster.nodes.iter().map(|(id, node)| {
            let registered = registered.get(node.facts.name.as_str()).copied();
            (id, KnownNode { node, seen: machines.get(id).copied(), registered })
        }));
        Self {
            addresses,
            machines,
            nodes,
            last_asked: Cell::new(0),
            registered,
            in_flight: runs.map(|run| &run.plan.node).collect(),
            refused,
            has_looked,
            is_complete: has_looked && unasked.is_empty() && readings.config_load != ConfigLoad::NewNodes,
        }
    }

    /// Most rules go through `cluster.nodes` in order and ask several things about each node. So the node that was
    /// asked for last, and the one after it, are tried before the id is hashed.
    pub fn known(&self, id: &NodeId) -> Option<&KnownNode<'a>> {
        let is_at = |at: &usize| self.nodes.get_index(*at).is_some_and(|(own, _)| std::ptr::eq(*own, id));
        let last = self.last_asked.get();
        let position = [last, last + 1].into_iter().find(is_at).or_else(|| self.nodes.get_index_of(id))?;
        self.last_asked.set(position);
        Some(&self.nodes[position])
    }

    pub fn kubernetes_node(&self, name: &str) -> Option<&'a KubernetesNode> {
        match self.nodes.get_index(self.last_asked.get()) {
            Some((_, last)) if last.node.facts.name == name => last.registered,
            _ => self.registered.get(name).copied(),
        }
    }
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

/// A Node's InternalIP is preferred, because a member's addresses can include a shared virtual IP.
fn addresses<'a>(
    cluster: &'a Cluster,
    readings: &'a Readings,
    registered: &Lookup<&'a str, &'a KubernetesNode>,
) -> Set<&'a str> {
    let recorded = cluster.nodes.values().map(|node| node.facts.address.as_str());
    let answers =
        |node: &Node| readings.machines.get(&node.facts.address).is_none_or(|sample| sample.result.is_ok());
    let members = readings.talos.iter().flatten().flat_map(|talos| &talos.members).filter(|member| {
        readings.kubernetes.is_some()
            && !registered.contains_key(member.name.as_str())
            && !cluster.nodes.get(&member.id).is_some_and(answers)
    });
    let of_nodes = registered.values().filter_map(|node| node.address.as_deref());
    recorded.chain(of_nodes).chain(members.map(|member| member.address.as_str())).collect()
}
