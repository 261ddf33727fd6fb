//! What `driftlog check` can refuse without looking at the cluster.

use std::collections::BTreeSet;

use crate::{
    model::Version,
    spec::{ClusterSpec, Declaration},
    talos::{
        Refusal, check_downgrade,
        path::{self, Stack},
    },
};

impl Declaration {
    /// What is unsafe in this declaration, for a cluster that is taken to run what `older` declares.
    pub fn refusals(&self, older: Option<&ClusterSpec>) -> Vec<String> {
        let (spec, table) = (&self.spec, &self.spec.compatibility);
        let mut checks = Vec::from_iter(spec.talos_versions().map(|talos| match &spec.kubernetes_version {
            Some(kubernetes) => path::supports(talos, kubernetes, table),
            None => path::knows(talos, table),
        }));
        let may_downgrade = |to: &Version| {
            let mut downgrades = self.operations.values().filter(|request| request.allows_downgrade());
            downgrades.any(|request| request.target_talos().is_none_or(|target| target == to))
        };
        let kubernetes =
            older.and_then(|older| older.kubernetes_version.clone().zip(spec.kubernetes_version.clone()));
        for (from, to) in older.into_iter().flat_map(|older| spec.moves_from(older)) {
            let stack = |talos: &Version, kubernetes| Stack { talos: talos.clone(), kubernetes };
            checks.push(match kubernetes.clone() {
                _ if to < from && may_downgrade(to) => {
                    check_downgrade(from, to, spec.kubernetes_version.as_ref(), table)
                }
                _ if to < from => Err(Refusal::Downgrade { from: from.clone(), to: to.clone() }),
                Some((was, is)) => path::hops(&stack(from, was), &stack(to, is), table).map(drop),
                // The upgrade path depends on a Kubernetes version that only the cluster knows.
                None => path::knows(from, table),
            });
        }
        if let Some((from, to)) = kubernetes.filter(|(from, to)| to < from) {
            checks.push(Err(Refusal::KubernetesDowngrade { from, to }));
        }
        let mut refusals =
            BTreeSet::from_iter(checks.into_iter().filter_map(|check| Some(check.err()?.to_string())));
        for (name, request) in &self.operations {
            refusals.extend(request.conflict_with_declared(name, spec).map(|hold| hold.message()));
            refusals.extend(request.leak().map(|why| format!("{name}: {why}")));
        }
        refusals.into_iter().collect()
    }
}
