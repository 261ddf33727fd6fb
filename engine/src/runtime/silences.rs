//! Which Alertmanager silences should exist now.

use std::collections::BTreeSet;

use crate::{model::Span, spec::Matcher, state::State};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WantedSilence {
    pub url: String,
    pub matchers: Vec<Matcher>,
    /// With the matchers, this finds the silence again after a restart.
    pub comment: String,
    pub duration: Span,
}

impl WantedSilence {
    /// Several renewals in a row may fail before the silence runs out.
    pub fn renew_every(&self) -> Span {
        self.duration.half().half().min(Span::seconds(60))
    }

    /// How long it stays once the node is back. Prometheus needs a few scrapes to resolve the node's alerts.
    pub fn linger(&self) -> Span {
        self.duration.min(Span::seconds(120))
    }
}

/// One for each entry of `silences` and each node that is drained or rebooted. A node that has failed and waits
/// for a person has none, because its alerts are real.
pub fn wanted_silences(state: &State, name: &str) -> BTreeSet<WantedSilence> {
    let Some(cluster) = state.clusters.get(name) else { return BTreeSet::new() };
    let out = cluster.active().flat_map(|operation| operation.in_flight()).filter(|run| {
        (run.plan.drains() || run.plan.reboots()) && !cluster.interventions.contains_key(&run.plan.node)
    });
    out.flat_map(|run| {
        cluster.spec.silences.iter().map(|silence| WantedSilence {
            url: silence.url.clone(),
            matchers: silence.matchers_for(&run.plan.name),
            comment: format!("{} of the cluster {name} is out of service", run.plan.name),
            duration: silence.duration,
        })
    })
    .collect()
}
