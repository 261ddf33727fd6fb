//! Works out each node's path through Talos and Kubernetes versions, so that every state on the way is supported.

use std::collections::BTreeMap;

use crate::{
    decide::{context::View, observe::health, ops::plan::StagePlan},
    log::Hold,
    model::{Component, NodeId, Version},
    spec::UpgradeSpec,
    talos::{
        Refusal, Wanted, check_downgrade,
        path::{self, Stack},
    },
};

/// The versions that every node passes through. This is worked out before any node is touched.
pub struct Route<'a> {
    /// The version of the newest API server, which counts as the cluster's version.
    pub kubernetes: Version,
    pub kubernetes_goal: Option<Version>,
    pub nodes: BTreeMap<&'a NodeId, (Wanted, Vec<Stack>)>,
}

pub fn route<'a>(view: &View<'a>, upgrade: &UpgradeSpec, plan: &mut StagePlan) -> Option<Route<'a>> {
    let running = || {
        view.cluster.nodes.values().flat_map(|node| node.facts.kubernetes().map(move |found| (node, found)))
    };
    let newest = |only: Option<Component>| {
        running()
            .filter(|(_, (component, _))| only.is_none_or(|only| only == *component))
            .map(|(_, (_, version))| version)
            .max()
    };
    let Some(kubernetes) = newest(Some(Component::ApiServer)).or(newest(None)).cloned() else {
        plan.holds.extend(view.cluster.nodes.values().map(health::down));
        return None;
    };
    let target = upgrade.target_kubernetes_version.as_ref().or(view.cluster.spec.kubernetes_version.as_ref());
    let target = target.filter(|_| upgrade.moves_kubernetes());
    if let Some((node, (_, from), to)) = target.and_then(|to| {
        running()
            .find(|(node, (_, from))| *from > to && !view.cluster.excluded.contains(&node.facts.name))
            .map(|(node, found)| (node, found, to))
    }) {
        plan.holds.push(Hold::KubernetesAhead {
            node: node.facts.name.clone(),
            running: from.clone(),
            declared: to.clone(),
        });
    }
    let kubernetes_goal = target.filter(|target| target.minor() >= kubernetes.minor()).cloned();
    let end = kubernetes_goal.clone().filter(|goal| *goal > kubernetes).unwrap_or(kubernetes.clone());
    let (mut nodes, mut paths) = (BTreeMap::new(), BTreeMap::new());
    let is_meant = |name: &String| upgrade.target_nodes.is_empty() || upgrade.target_nodes.contains(name);
    for (id, node) in view.cluster.included_nodes().filter(|(_, node)| is_meant(&node.facts.name)) {
        let (name, from) = (node.facts.name.clone(), &node.facts.build.talos);
        let Some(mut wanted) = (if upgrade.moves_talos() {
            view.wanted(node, upgrade.target_talos_version.as_ref())
        } else {
            Some(Wanted::default())
        }) else {
            plan.holds.push(health::down(node));
            continue;
        };
        // A node that is ahead of the target is left as it is, and does not block the others.
        if let Some(to) = wanted.talos.clone().filter(|to| to < from && !upgrade.allow_downgrade) {
            plan.holds.push(Hold::UnsafeMove {
                node: name.clone(),
                refusal: Refusal::Downgrade { from: from.clone(), to },
            });
            wanted = Wanted::default();
        }
        let to = wanted.talos.clone().unwrap_or(from.clone());
        let hops = paths.entry((from, to.clone())).or_insert_with(|| match to.cmp(from) {
            std::cmp::Ordering::Less => {
                check_downgrade(from, &to, Some(&kubernetes), &view.cluster.spec.compatibility)
                    .map(|()| vec![Stack { talos: to, kubernetes: kubernetes.clone() }])
            }
            std::cmp::Ordering::Equal if end == kubernetes => Ok(Vec::new()),
            std::cmp::Ordering::Equal | std::cmp::Ordering::Greater => {
                let (start, goal) = (
                    Stack { talos: from.clone(), kubernetes: kubernetes.clone() },
                    Stack { talos: to, kubernetes: end.clone() },
                );
                path::hops(&start, &goal, &view.cluster.spec.compatibility)
            }
        });
        match hops {
            Ok(hops) => _ = nodes.insert(id, (wanted, hops.clone())),
            // Report each refusal once, for the first node that it applies to.
            Err(refusal)
                if plan.holds.iter().any(
                    |hold| matches!(hold, Hold::UnsafeMove { refusal: given, .. } if given == refusal),
                ) => {}
            Err(refusal) => plan.block(Hold::UnsafeMove { node: name, refusal: refusal.clone() }),
        }
    }
    (!plan.blocked).then_some(Route { kubernetes, kubernetes_goal, nodes })
}
