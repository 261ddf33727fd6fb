//! MaintenanceBundle: several operations in order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OperationSpec;
use crate::spec::{
    ClusterRef, ConfigBackupSpec, ConfigRestoreSpec, EtcdSpec, MaintenanceAction, NodeMaintenanceSpec,
    NodeOperationSpec, PkiSpec, SpecError, ensure,
};

const MAX_OPERATIONS: usize = 100;

/// Several operations in order, as one. The first that fails stops the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BundleSpec {
    /// The cluster.
    pub cluster_ref: ClusterRef,
    /// Each has one key, with that kind's spec under it.
    #[schemars(length(min = 1, max = MAX_OPERATIONS))]
    pub operations: Vec<BundleItem>,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

impl BundleSpec {
    pub(super) fn parts(&self) -> impl Iterator<Item = OperationSpec> {
        self.operations.iter().flat_map(BundleItem::specs)
    }

    pub(super) fn validate(&self) -> Result<(), SpecError> {
        ensure(
            (1..=MAX_OPERATIONS).contains(&self.operations.len()),
            "operations",
            &format!("must have 1 to {MAX_OPERATIONS} entries"),
        )?;
        for (index, item) in self.operations.iter().enumerate() {
            let at = format!("operations[{index}]");
            ensure(item.specs().count() == 1, &at, "must have exactly one key")?;
            for part in item.specs() {
                ensure(part.cluster().is_empty(), &at, "takes its clusterRef from the bundle")?;
                let stands_alone = part.is_standing()
                    || part.restore().is_some()
                    || matches!(&part, OperationSpec::NodeMaintenance(spec) if spec.operation == MaintenanceAction::Drain);
                ensure(
                    !stands_alone,
                    &at,
                    "is a schedule, a drain or an etcd restore, which cannot be part of a bundle",
                )?;
                part.validate_own().map_err(|error| error.below(&at))?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct BundleItem {
    /// The spec of a NodeOperation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_operation: Option<NodeOperationSpec>,
    /// The spec of a NodeMaintenance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_maintenance: Option<NodeMaintenanceSpec>,
    /// The spec of an EtcdMaintenance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_maintenance: Option<EtcdSpec>,
    /// The spec of a MachineConfigBackup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_config_backup: Option<ConfigBackupSpec>,
    /// The spec of a MachineConfigRestore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_config_restore: Option<ConfigRestoreSpec>,
    /// The spec of a PKIRotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pki_rotation: Option<PkiSpec>,
}

impl BundleItem {
    fn specs(&self) -> impl Iterator<Item = OperationSpec> {
        [
            self.node_operation.clone().map(OperationSpec::NodeOperation),
            self.node_maintenance.clone().map(OperationSpec::NodeMaintenance),
            self.etcd_maintenance.clone().map(OperationSpec::EtcdMaintenance),
            self.machine_config_backup.clone().map(OperationSpec::MachineConfigBackup),
            self.machine_config_restore.clone().map(OperationSpec::MachineConfigRestore),
            self.pki_rotation.clone().map(OperationSpec::PKIRotation),
        ]
        .into_iter()
        .flatten()
    }
}
