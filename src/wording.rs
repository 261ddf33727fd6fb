//! Short texts about a cluster and its nodes, for `status` and for the live panel.

use driftlog_engine::report::{ClusterState, ClusterStatus, NodeProgress, Phase};

use crate::output::with_local_times;

pub fn headline(ClusterStatus { summary, .. }: &ClusterStatus) -> String {
    // "paused: paused; …" would say it twice.
    match summary.headline.as_str() {
        "" => summary.label.clone(),
        why if why.starts_with(&summary.label) => with_local_times(why),
        unchecked if matches!(summary.state, ClusterState::InSync | ClusterState::WasInSync) => {
            format!("{}, but {unchecked}", summary.label)
        }
        why => format!("{}: {}", summary.label, with_local_times(why)),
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
