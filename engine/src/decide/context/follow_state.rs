//! Keeps the comparisons of configs up to date with the state.

use std::sync::Arc;

use super::{NodeInputs, Readings};
use crate::state::State;

impl Readings {
    pub fn has_nodes_without_base(&self) -> bool {
        let compared =
            self.comparisons.values().filter_map(|comparison| comparison.result.as_ref().ok()?.as_ref());
        compared.into_iter().any(|compared| compared.patched.is_some())
    }

    /// Call before each decision. It compares a node's configs again if the state has news about them.
    pub fn follow_state(&mut self, state: &State, cluster: &str) {
        let Some(cluster) = state.clusters.get(cluster) else { return };
        let (ignore, config) = (&cluster.spec.drift.ignore, &cluster.spec.machine_config);
        let before = self.node_inputs.len();
        let has_inputs = !ignore.is_empty() || config.patches.is_some();
        self.node_inputs.retain(|id, _| has_inputs && cluster.nodes.contains_key(id));
        let mut has_news = self.node_inputs.len() != before;
        let selectors = config.patches.iter().flatten().map(|patch| &patch.selector);
        let mut selectors = selectors.chain(ignore.iter().map(|rule| &rule.selector)).flatten();
        let needs_labels = selectors.any(|selector| selector.reads_labels());
        let kubernetes = self.kubernetes.as_ref().and_then(|sample| sample.result.as_ref().ok());
        for (id, node) in cluster.nodes.iter().filter(|_| has_inputs) {
            let known = self.node_inputs.get(id);
            let seen =
                kubernetes.and_then(|found| found.nodes.get(&node.facts.name)).map(|found| &found.labels);
            let labels = seen.or(known.and_then(|known| known.labels.as_ref())).filter(|_| needs_labels);
            let is_current = known.is_some_and(|known| {
                (known.labels.as_ref(), &known.ignore, known.owned_at) == (labels, ignore, node.owned_at)
            });
            if !is_current {
                let (labels, ignore, owned) = (labels.cloned(), ignore.clone(), node.owned.clone());
                let inputs = NodeInputs { labels, ignore, owned, owned_at: node.owned_at };
                self.node_inputs.insert(id.clone(), Arc::new(inputs));
                has_news = true;
            }
        }
        if has_news {
            self.compare_configs();
        }
    }
}
