//! The kinds of operation as one type, and what they have in common.

mod bundle;

pub use bundle::*;
use serde::{Deserialize, Serialize};

use super::{
    ConfigBackupSpec, ConfigRestoreSpec, DriftKind, EtcdSpec, NodeAction, NodeMaintenanceSpec,
    NodeOperationSpec, PkiSpec, SecretSource, SpecError, Store, SyncSpec, UpgradeSpec, ensure,
    ensure_max_retry, window,
};
use crate::model::{Time, Version, sha256_hex};

pub const UNCHECKED_MACHINE: &str = "an unchecked machine would get the cluster's secrets. Give the fingerprint on its \
     console as `certFingerprint` (--cert-fingerprint), or allow it with `insecure: true` (--insecure)";

/// Every kind of document that asks for an operation. See `Action` for what each can ask for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[strum_discriminants(name(OperationKind), derive(PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter))]
#[serde(tag = "kind", content = "spec")]
#[allow(clippy::large_enum_variant, reason = "there are few, and events box them")]
pub enum OperationSpec {
    UpgradePolicy(UpgradeSpec),
    MachineConfigSync(SyncSpec),
    NodeOperation(NodeOperationSpec),
    NodeMaintenance(NodeMaintenanceSpec),
    EtcdMaintenance(EtcdSpec),
    MachineConfigBackup(ConfigBackupSpec),
    MachineConfigRestore(ConfigRestoreSpec),
    PKIRotation(PkiSpec),
    MaintenanceBundle(BundleSpec),
}

/// A field that every kind has.
macro_rules! common {
    ($spec:expr, $field:ident) => {
        match $spec {
            Self::UpgradePolicy(spec) => &spec.$field,
            Self::MachineConfigSync(spec) => &spec.$field,
            Self::NodeOperation(spec) => &spec.$field,
            Self::NodeMaintenance(spec) => &spec.$field,
            Self::EtcdMaintenance(spec) => &spec.$field,
            Self::MachineConfigBackup(spec) => &spec.$field,
            Self::MachineConfigRestore(spec) => &spec.$field,
            Self::PKIRotation(spec) => &spec.$field,
            Self::MaintenanceBundle(spec) => &spec.$field,
        }
    };
}

impl OperationKind {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }

    /// As in a document's `kind`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(super) fn read<'de, D: serde::Deserializer<'de>>(self, spec: D) -> Result<OperationSpec, D::Error> {
        match self {
            Self::UpgradePolicy => Deserialize::deserialize(spec).map(OperationSpec::UpgradePolicy),
            Self::MachineConfigSync => Deserialize::deserialize(spec).map(OperationSpec::MachineConfigSync),
            Self::NodeOperation => Deserialize::deserialize(spec).map(OperationSpec::NodeOperation),
            Self::NodeMaintenance => Deserialize::deserialize(spec).map(OperationSpec::NodeMaintenance),
            Self::EtcdMaintenance => Deserialize::deserialize(spec).map(OperationSpec::EtcdMaintenance),
            Self::MachineConfigBackup => {
                Deserialize::deserialize(spec).map(OperationSpec::MachineConfigBackup)
            }
            Self::MachineConfigRestore => {
                Deserialize::deserialize(spec).map(OperationSpec::MachineConfigRestore)
            }
            Self::PKIRotation => Deserialize::deserialize(spec).map(OperationSpec::PKIRotation),
            Self::MaintenanceBundle => Deserialize::deserialize(spec).map(OperationSpec::MaintenanceBundle),
        }
    }
}

impl OperationSpec {
    pub fn kind(&self) -> &'static str {
        OperationKind::from(self).into()
    }

    pub fn cluster(&self) -> &str {
        &common!(self, cluster_ref).name
    }

    pub(crate) fn max_retry(&self) -> Option<u32> {
        *common!(self, max_retry)
    }

    /// Tells whether two documents ask for the same thing. It leaves out the cluster's name and `maxRetry`,
    /// so that changing those runs nothing again. It is stored, so it must stay the same in every release.
    pub fn fingerprint(&self) -> String {
        self.hash_without(&["clusterRef", "confirm", "maxRetry"])
    }

    /// The same for two documents that ask for the same thing on different nodes.
    pub(crate) fn fingerprint_without_nodes(&self) -> String {
        self.hash_without(&["clusterRef", "confirm", "maxRetry", "targetNodes"])
    }

    fn hash_without(&self, fields: &[&str]) -> String {
        let mut tagged = serde_json::json!(self);
        if let Some(spec) = tagged["spec"].as_object_mut() {
            spec.retain(|field, _| !fields.contains(&field.as_str()));
            if let Some(serde_json::Value::Array(nodes)) = spec.get_mut("targetNodes") {
                nodes.sort_by_key(ToString::to_string);
            }
        }
        tagged.sort_all_objects();
        sha256_hex(tagged.to_string())[..16].to_owned()
    }

    pub(crate) fn runs_again(&self) -> bool {
        matches!(
            self,
            Self::NodeOperation(NodeOperationSpec { run_again: true, .. })
                | Self::EtcdMaintenance(EtcdSpec { run_again: true, .. })
                | Self::MachineConfigRestore(ConfigRestoreSpec { run_again: true, .. })
        )
    }

    pub(crate) fn wipes(&self) -> bool {
        self.restore().is_some() || matches!(self, Self::NodeOperation(spec) if spec.perform_wipe)
    }

    pub(crate) fn destination(&self) -> Option<&Store> {
        match self {
            Self::EtcdMaintenance(spec) => spec.destination.as_ref(),
            Self::MachineConfigBackup(spec) => Some(&spec.destination),
            _ => None,
        }
    }

    /// Why it would let secrets leave unprotected, if it would.
    pub(crate) fn leak(&self) -> Option<&'static str> {
        self.parts().iter().find_map(|part| match part {
            Self::NodeOperation(spec) if spec.operation == NodeAction::ScaleUp => {
                (spec.cert_fingerprint.is_none() && !spec.insecure).then_some(UNCHECKED_MACHINE)
            }
            _ => part.destination()?.refusal(),
        })
    }

    /// What a bundle consists of, or else this one alone.
    pub fn parts(&self) -> Vec<Self> {
        if let Self::MaintenanceBundle(bundle) = self { bundle.parts().collect() } else { vec![self.clone()] }
    }

    pub(crate) fn target_nodes(&self) -> &[String] {
        match self {
            Self::UpgradePolicy(spec) => &spec.target_nodes,
            Self::MachineConfigSync(spec) => &spec.target_nodes,
            Self::NodeOperation(spec) => &spec.target_nodes,
            Self::NodeMaintenance(spec) => &spec.target_nodes,
            Self::MachineConfigBackup(spec) => &spec.target_nodes,
            Self::MachineConfigRestore(spec) => &spec.target_nodes,
            Self::EtcdMaintenance(spec) => &spec.lost_nodes,
            _ => &[],
        }
    }

    /// It never runs itself, but has others run, for as long as it is declared.
    pub(crate) fn is_standing(&self) -> bool {
        matches!(self, Self::MachineConfigBackup(spec) if spec.schedule.is_some())
            || matches!(self, Self::EtcdMaintenance(spec) if spec.schedule.is_some() || spec.before_upgrade)
    }

    pub(crate) fn next_run(&self, after: Time) -> Option<Time> {
        let (Self::EtcdMaintenance(EtcdSpec { schedule, timezone, .. })
        | Self::MachineConfigBackup(ConfigBackupSpec { schedule, timezone, .. })) = self
        else {
            return None;
        };
        window::next_start(schedule.as_ref()?, timezone.unwrap_or_default(), after)
    }

    /// One run of a standing operation.
    pub(crate) fn once(&self) -> Self {
        match self.clone() {
            Self::EtcdMaintenance(spec) => Self::EtcdMaintenance(EtcdSpec {
                schedule: None,
                timezone: None,
                before_upgrade: false,
                ..spec
            }),
            Self::MachineConfigBackup(spec) => {
                Self::MachineConfigBackup(ConfigBackupSpec { schedule: None, timezone: None, ..spec })
            }
            other => other,
        }
    }

    /// The configs that it brings, if those are not the declared ones.
    pub fn config_input(&self) -> Option<ConfigInput> {
        match self {
            Self::NodeMaintenance(spec) => spec.patch.clone().map(ConfigInput::Patch),
            Self::MachineConfigRestore(spec) => {
                Some(ConfigInput::Backup { store: spec.source.clone(), name: spec.backup.clone() })
            }
            _ => None,
        }
    }

    pub(crate) fn upgrade(&self) -> Option<&UpgradeSpec> {
        if let Self::UpgradePolicy(spec) = self { Some(spec) } else { None }
    }

    pub(crate) fn corrects(&self, drift: DriftKind) -> bool {
        match drift {
            DriftKind::TalosVersion | DriftKind::Schematic => {
                self.upgrade().is_some_and(UpgradeSpec::moves_talos)
            }
            DriftKind::KubernetesVersion => self.upgrade().is_some_and(UpgradeSpec::moves_kubernetes),
            DriftKind::MachineConfig => matches!(self, Self::MachineConfigSync(_)),
        }
    }

    pub(crate) fn target_talos(&self) -> Option<&Version> {
        self.upgrade()?.target_talos_version.as_ref()
    }

    pub(crate) fn ignores_windows(&self) -> bool {
        self.upgrade().is_some_and(|spec| spec.ignore_windows)
    }

    /// Whether it upgrades only the nodes that it names.
    pub(crate) fn is_canary(&self) -> bool {
        self.upgrade().is_some_and(|spec| !spec.target_nodes.is_empty())
    }

    pub(crate) fn allows_downgrade(&self) -> bool {
        self.upgrade().is_some_and(|spec| spec.allow_downgrade)
    }

    pub fn validate(&self) -> Result<(), SpecError> {
        ensure(!self.cluster().is_empty(), "clusterRef.name", "is missing or empty")?;
        self.validate_own()
    }

    pub(super) fn validate_own(&self) -> Result<(), SpecError> {
        match self {
            Self::UpgradePolicy(spec) => spec.validate()?,
            Self::MachineConfigSync(spec) => spec.validate()?,
            Self::NodeOperation(spec) => spec.validate()?,
            Self::NodeMaintenance(spec) => spec.validate()?,
            Self::EtcdMaintenance(spec) => spec.validate()?,
            Self::MachineConfigBackup(spec) => spec.validate()?,
            Self::MachineConfigRestore(spec) => spec.validate()?,
            Self::MaintenanceBundle(spec) => spec.validate()?,
            Self::PKIRotation(_) => {}
        }
        self.max_retry().map_or(Ok(()), |max_retry| ensure_max_retry(max_retry, "maxRetry"))
    }
}

/// Configs that an operation brings along.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(clippy::large_enum_variant, reason = "there are few at a time")]
pub enum ConfigInput {
    Patch(SecretSource),
    Backup { store: Store, name: String },
}
