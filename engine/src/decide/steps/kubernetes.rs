//! The steps of a Kubernetes upgrade that go through the Kubernetes API.

use super::{
    Progress, StepContext,
    context::{ended, fatal},
};
use crate::{
    decide::context::{KubernetesAction, Report, Task},
    log::{Problem, Step},
    model::{Version, version_of},
    state::Attempt,
};

impl StepContext<'_> {
    /// These steps run through the Kubernetes API, and only their task's report shows that they are done.
    pub fn through_kubernetes(&self, attempt: &Attempt) -> Progress {
        let detail = match self.report(attempt) {
            Some((_, Report::Waiting(why))) => why.clone(),
            Some((_, Report::Refused(why))) if self.step == Step::CheckManifests => {
                return fatal(Problem::UnknownManifest { why: why.clone() });
            }
            Some((_, Report::Refused(found))) => return fatal(Problem::RemovedApis { found: found.clone() }),
            Some((_, report)) if let Some(ended) = ended(report) => return ended,
            _ => "asking Kubernetes".into(),
        };
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        let version: Option<Version> = self.run.plan.images.values().find_map(|image| version_of(image));
        let address = self.node.facts.address.clone();
        let whole = self
            .operation
            .request
            .upgrade()
            .map(|upgrade| upgrade.apply_manifests.clone())
            .unwrap_or_default();
        let action = if self.step == Step::CheckManifests {
            Some(KubernetesAction::CheckManifests { id, address, names: whole })
        } else if self.step == Step::CheckApis {
            version.map(|version| KubernetesAction::CheckApis { id, version })
        } else {
            version.map(|version| KubernetesAction::SyncManifests { id, address, version, whole })
        };
        Progress::Working { task: action.map(Task::Kubernetes), detail }
    }
}
