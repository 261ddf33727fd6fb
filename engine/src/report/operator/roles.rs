//! What the chart's three roles let a person ask of an operator.

use crate::spec::{Action, OperationSpec};

/// Each role may create one more kind of request, so Kubernetes itself checks who has which role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum UserRole {
    /// Reads the status and the past.
    Viewer,
    /// Also gives orders, and asks for operations that stay within what the spec declares.
    Operator,
    /// Also asks for operations that delete data, or send the cluster's secrets somewhere.
    Admin,
}

impl UserRole {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];

    pub fn request_kind(self) -> &'static str {
        match self {
            Self::Viewer => "ViewerRequest",
            Self::Operator => "OperatorRequest",
            Self::Admin => "AdminRequest",
        }
    }

    /// The least role that may ask for this operation.
    pub fn for_operation(operation: &OperationSpec) -> Self {
        let is_within_the_spec = match operation.action() {
            Action::Upgrade(upgrade) => {
                upgrade.target_talos_version.is_none()
                    && upgrade.target_kubernetes_version.is_none()
                    && upgrade.apply_manifests.is_empty()
                    && !upgrade.allow_downgrade
            }
            Action::SyncConfig(sync) => sync.allow.is_empty() && !sync.force_apply,
            Action::Reboot | Action::Rollback | Action::Drain | Action::Defragment => true,
            Action::PatchConfig(_)
            | Action::RestoreConfig(_)
            | Action::BackUpConfigs(_)
            | Action::AddNode(_)
            | Action::Decommission(_)
            | Action::BackUpEtcd(_)
            | Action::RestoreEtcd(_)
            | Action::RenewCredentials(_)
            | Action::Bundle => false,
        };
        if is_within_the_spec && !operation.is_standing() { Self::Operator } else { Self::Admin }
    }
}
