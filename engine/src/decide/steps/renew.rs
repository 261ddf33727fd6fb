//! Renews driftlog's own client certificates.

use super::{Progress, StepContext};
use crate::{decide::context::LocalAction, model::Span, spec::OperationSpec, state::Attempt};

const YEAR: Span = Span::seconds(365 * 86_400);

impl StepContext<'_> {
    pub fn renew(&self, attempt: &Attempt) -> Progress {
        let OperationSpec::PKIRotation(spec) = &self.operation.part_spec else {
            return self.refused("the operation's plan does not have this step");
        };
        // The permission may have been taken back since the plan.
        let mut credentials = self.view.cluster.spec.renew_credentials.clone();
        credentials.retain(|which| spec.credentials.is_empty() || spec.credentials.contains(which));
        if credentials.is_empty() {
            return self.refused("renewCredentials no longer names them");
        }
        self.run_locally(
            attempt,
            LocalAction::Renew { credentials, valid_for: spec.valid_for.unwrap_or(YEAR) },
            "renewing",
        )
    }
}
