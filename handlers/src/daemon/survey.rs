//! One read-only look at a cluster: the daemon's observers and decisions, with no log and no tasks.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use driftlog_engine::{
    Blocker, Hold, Preview, Proposal, Record, State, Task, decide, declare, preview, spec::Declaration,
};
use serde::Serialize;
use tokio::sync::mpsc;

use super::{Host, Input, Link, Uplink};
use crate::{kubernetes::budget_blockers, now};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    #[serde(flatten)]
    pub preview: Preview,
    /// By node. Some budgets give way once the node is cordoned.
    pub drain_blockers: BTreeMap<String, Vec<Blocker>>,
}

/// The error is why the cluster could not be seen.
pub async fn survey(host: Arc<dyn Host>, cluster: &str, declaration: &Declaration) -> Result<Survey, String> {
    let (inbox, mut inputs) = mpsc::unbounded_channel();
    let uplink = Uplink { cluster: cluster.to_owned(), link: 0, head: Arc::new(AtomicU64::new(0)), inbox };
    let mut link = Link::new(host.access(cluster, &declaration.spec), String::new(), host.clone(), uplink);
    let mut state = State::default();
    loop {
        let decision = loop {
            let declared = declare(&state, cluster, Some(declaration), "");
            let mut decision = decide(&state, cluster, &link.readings, now());
            let events = if declared.is_empty() { std::mem::take(&mut decision.events) } else { declared };
            if events.is_empty() {
                break decision;
            }
            for Proposal { cause, event } in events {
                state.apply(&Record {
                    seq: state.seq() + 1,
                    time: now(),
                    prev: String::new(),
                    cluster: Some(cluster.to_owned()),
                    cause,
                    event,
                });
            }
        };
        if let Some(blackout) = decision.holds.iter().find(|hold| hold.is_blackout()) {
            return Err(blackout.to_string());
        }
        let asked = decision.machines.keys().all(|address| link.readings.machines.contains_key(address));
        let acts = decision.tasks.iter().any(|task| matches!(task, Task::Kubernetes(_)));
        let alarmed = decision.holds.iter().any(|hold| matches!(hold, Hold::WrongCluster { .. }));
        if alarmed
            || (asked
                && link.readings.kubernetes.is_some()
                && (acts || !decision.holds.contains(&Hold::Looking)))
        {
            break;
        }
        link.observe(&decision);
        if let Some(Input::Update { update, .. }) = inputs.recv().await {
            link.hear(update);
        }
    }
    let preview = preview(&state, cluster, &link.readings, now());
    let mut drain_blockers = BTreeMap::new();
    for (node, client) in preview.nodes.iter().zip(link.kubernetes.iter().cycle()) {
        let blockers = budget_blockers(client, &node.name, host.own_pod().as_ref())
            .await
            .map_err(|error| error.to_string())?;
        drain_blockers
            .extend(Some((node.name.clone(), blockers)).filter(|(_, blockers)| !blockers.is_empty()));
    }
    Ok(Survey { preview, drain_blockers })
}
