//! Short texts about a cluster and its nodes, for `status` and for the live panel.

use driftlog_engine::report::{ClusterStatus, HUMAN_INTERVENTION_REQUIRED, NodeProgress, Phase, Truth};

pub fn headline(cluster: &ClusterStatus) -> String {
    let holds = |kind: &str| cluster.condition(kind).filter(|condition| condition.status == Truth::True);
    match (holds(HUMAN_INTERVENTION_REQUIRED), cluster.condition("Ready")) {
        (Some(_), _) => "needs a person".into(),
        _ if holds("Ready").is_some() => format!("in sync{}", if cluster.paused { ", paused" } else { "" }),
        _ if holds("Progressing").is_some() => "rolling".into(),
        (None, Some(ready)) if ready.status == Truth::False => ready.message.clone(),
        _ => "not fully seen".into(),
    }
}

pub fn doing(node: &NodeProgress) -> String {
    match (node.phase, node.step) {
        (Phase::Running, Some(step)) if node.attempt > 1 => format!("{step}, attempt {}", node.attempt),
        (Phase::Running, Some(step)) => step.to_string(),
        (Phase::Succeeded, _) => "done".into(),
        (phase, _) => format!("{phase:?}").to_lowercase(),
    }
}
