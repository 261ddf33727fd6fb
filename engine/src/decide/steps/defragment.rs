//! Defragments the etcd member of a control plane.

use super::{Precondition, Progress, StepContext};
use crate::{
    decide::{context::TalosAction, guards::quorum},
    state::Attempt,
};

impl StepContext<'_> {
    /// A member does not answer while it defragments, so all the others must be healthy.
    pub fn may_defragment(&self) -> Precondition {
        Precondition::go_unless(quorum::control_plane_holds(self.view))
    }

    pub fn defragment(&self, attempt: &Attempt) -> Progress {
        // The call waits for the Lease, and another member can fail meanwhile.
        let guard = quorum::control_plane_holds(self.view).into();
        self.call_unless(guard, attempt, TalosAction::Defragment, "defragmenting")
    }
}
