//! PKIRotation: renews driftlog's own client certificates.

use super::plan::{StagePlan, absent_plan};
use crate::{
    decide::context::View,
    log::{StageId, Step},
    spec::PkiSpec,
};

pub fn plan(view: &View, spec: &PkiSpec, plan: &mut StagePlan) {
    plan.stage = StageId::named("renewal");
    plan.refuse(cannot_renew(view, spec));
    plan.add_cluster_work(absent_plan(view, &plan.operation, vec![Step::Renew]));
}

fn cannot_renew(view: &View, spec: &PkiSpec) -> Option<String> {
    let cluster = &view.cluster.spec;
    match spec.credentials.iter().find(|which| !cluster.renew_credentials.contains(which)) {
        Some(which) => {
            Some(format!("driftlog may not write the {which}; add it to the cluster's `renewCredentials`"))
        }
        None if cluster.renew_credentials.is_empty() => {
            Some("driftlog is not allowed to renew any credentials; list them in the cluster's `renewCredentials`".into())
        }
        None => spec.valid_for.filter(|valid_for| *valid_for <= cluster.renewal_lead()).map(|_| {
            "validFor is not longer than pkiRotationThresholdDays, so the certificate would be renewed again at once".into()
        }),
    }
}
