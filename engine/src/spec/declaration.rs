use std::collections::BTreeMap;

use super::{ClusterSpec, OperationSpec};
use crate::{
    Version,
    compatibility::{check_move, check_pair},
};

/// All that people declare about one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub spec: ClusterSpec,
    pub operations: BTreeMap<String, OperationSpec>,
}

impl Declaration {
    /// What can be known to be unsafe without looking at the cluster, which is taken to be on `older`.
    pub fn refusals(&self, older: Option<&ClusterSpec>) -> Vec<String> {
        let (spec, kubernetes) = (&self.spec, self.spec.kubernetes_version.as_ref());
        let pairs = spec.talos_versions().map(|talos| check_pair(talos, kubernetes));
        let may_downgrade = |to: &Version| {
            self.operations.values().any(|request| {
                request.allows_downgrade() && request.target_talos().is_none_or(|target| target == to)
            })
        };
        let moves = older.into_iter().flat_map(|older| spec.moves_from(older));
        let moves = moves.map(|(from, to)| check_move(from, to, kubernetes, may_downgrade(to)));
        let tugs = self.operations.iter().filter_map(|(name, request)| request.tug_of_war(name, spec));
        let mut refusals: Vec<String> =
            pairs.chain(moves).filter_map(Result::err).map(|refusal| refusal.to_string()).collect();
        refusals.extend(tugs.map(|hold| hold.to_string()));
        refusals.sort();
        refusals.dedup();
        refusals
    }
}
