//! What `driftlog check` can refuse without looking at the cluster.

use crate::{
    model::Version,
    spec::{ClusterSpec, Declaration},
    talos::{
        Refusal, check_downgrade,
        path::{self, Stack},
    },
};

impl Declaration {
    /// What can be known to be unsafe without looking at the cluster, which is taken to be on `older`.
    pub fn refusals(&self, older: Option<&ClusterSpec>) -> Vec<String> {
        let (spec, table) = (&self.spec, &self.spec.compatibility);
        let pairs = spec.talos_versions().map(|talos| match &spec.kubernetes_version {
            Some(kubernetes) => path::supports(talos, kubernetes, table),
            None => path::knows(talos, table),
        });
        let may_downgrade = |to: &Version| {
            self.operations.values().any(|request| {
                request.allows_downgrade() && request.target_talos().is_none_or(|target| target == to)
            })
        };
        let kubernetes =
            older.and_then(|older| older.kubernetes_version.as_ref()).zip(spec.kubernetes_version.as_ref());
        let stack = |talos: &Version, kubernetes: &Version| Stack {
            talos: talos.clone(),
            kubernetes: kubernetes.clone(),
        };
        let moves =
            older.into_iter().flat_map(|older| spec.moves_from(older)).map(|(from, to)| match kubernetes {
                _ if to < from && !may_downgrade(to) => {
                    Err(Refusal::Downgrade { from: from.clone(), to: to.clone() })
                }
                _ if to < from => check_downgrade(from, to, spec.kubernetes_version.as_ref(), table),
                Some((was, is)) => path::hops(&stack(from, was), &stack(to, is), table).map(drop),
                // The way depends on a Kubernetes version that only the cluster knows.
                None => path::knows(from, table),
            });
        let back = kubernetes.filter(|(from, to)| to < from);
        let moves = moves.chain(
            back.map(|(from, to)| Err(Refusal::KubernetesDowngrade { from: from.clone(), to: to.clone() })),
        );
        let tugs =
            self.operations.iter().filter_map(|(name, request)| request.conflict_with_declared(name, spec));
        let mut refusals: Vec<String> =
            pairs.chain(moves).filter_map(Result::err).map(|refusal| refusal.to_string()).collect();
        refusals.extend(tugs.map(|hold| hold.to_string()));
        let leaks = self.operations.iter().filter_map(|(name, request)| Some((name, request.leak()?)));
        refusals.extend(leaks.map(|(name, why)| format!("{name}: {why}")));
        refusals.sort();
        refusals.dedup();
        refusals
    }
}
