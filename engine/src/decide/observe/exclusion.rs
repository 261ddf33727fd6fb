//! Records which nodes `rollout.exclude` matches, so that the answer is known while Kubernetes is down.

use std::collections::BTreeSet;

use crate::{
    decide::context::{Decision, View},
    log::Event,
    model::Role,
};

pub fn record(view: &View, decision: &mut Decision) {
    let (cluster, selectors) = (view.cluster, &view.rollout().exclude);
    if selectors.is_empty() && cluster.excluded.is_empty() {
        return;
    }
    let is_excluded = |(name, role): &(&String, Role)| {
        let labels = view.kubernetes_node(name).map(|found| &found.labels);
        // While a node's labels cannot be read, it stays as it was.
        let as_before = cluster.excluded.contains(*name);
        selectors.iter().any(|selector| selector.matches(name, *role, labels).unwrap_or(as_before))
    };
    let identified = cluster.nodes.values().map(|node| (&node.facts.name, node.facts.role));
    let nodes = identified.chain(cluster.unidentified.iter().map(|(name, role)| (name, *role)));
    let names: BTreeSet<String> = nodes.filter(is_excluded).map(|(name, _)| name.clone()).collect();
    if names != cluster.excluded {
        decision.record(Event::ExcludedNodesChanged { names }, cluster.declared);
    }
}
