//! What people have declared in a cluster's objects, and in a FleetRollout.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;

use super::{
    objects::{FINALIZER, Kind, Resource, last_author, split_key},
    secrets::{ClusterSecret, ConfigSecretError, read_configs},
    settings::{AccessError, Claim, Settings},
};
use crate::{
    config::{ConfigSources, Slot},
    fleet::DeclaredRollout,
    log::{Anchor, Warning},
    model::{Role, clip},
    report::Phase,
    spec::{ClusterSpec, Declaration, FleetSpec, OperationSpec, SpecError},
};

/// Why an object's spec cannot be used. Its status then says so.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSpec {
    #[error("{}", clip(&format!("spec: {}", .0)))]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Invalid(#[from] SpecError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("a {} of this cluster has the same name", .0.name())]
    DuplicateName(Kind),
}

/// A custom resource with its spec parsed and validated.
pub struct Parsed<Spec> {
    pub object: Resource,
    pub spec: Result<Spec, InvalidSpec>,
}

impl<Spec> Parsed<Spec> {
    fn new(object: Resource, parse: impl FnOnce(&Resource) -> Result<Spec, InvalidSpec>) -> Self {
        Self { spec: parse(&object), object }
    }
}

impl Parsed<FleetSpec> {
    /// `None` if it is being deleted.
    pub fn rollout(object: Resource) -> Option<Self> {
        let rollout = Self::new(object, |object| {
            let spec = FleetSpec::deserialize(&object.spec.json)?;
            Ok(spec.validate().map(|()| spec)?)
        });
        (!rollout.object.meta.is_deleting).then_some(rollout)
    }

    /// `None` if another operator has it.
    pub fn declared(&self, settings: &Settings) -> Option<DeclaredRollout> {
        let spec = match settings.claim(&self.object.meta) {
            Claim::Foreign(_) => return None,
            Claim::Unclaimed => None,
            Claim::Ours => self.spec.as_ref().ok().cloned(),
        };
        Some(DeclaredRollout { spec, by: last_author([&self.object.meta]) })
    }
}

/// One cluster's objects at one moment.
#[derive(Default)]
pub struct ClusterObjects {
    pub cluster: Option<Parsed<ClusterSpec>>,
    pub claim: Claim,
    /// People's operations and driftlog's own.
    pub(super) operations: Vec<Parsed<OperationSpec>>,
    /// Its DriftSignals, and operations that mention it but are labelled as another cluster's.
    pub(super) others: Vec<Resource>,
    pub secrets: Vec<ClusterSecret>,
    /// The kinds that the operator has not been able to list yet.
    pub(super) unlisted: BTreeSet<Kind>,
    pub(super) awaits_schematic: bool,
}

impl ClusterObjects {
    /// `resources` are all that name the cluster `key` in their own name, their label or their `clusterRef`.
    ///
    /// `None` if too little is known, because a list that is missing must not be taken for an empty one.
    pub fn read(
        settings: &Settings,
        key: &str,
        mut resources: Vec<Resource>,
        mut secrets: Vec<ClusterSecret>,
        unlisted: BTreeSet<Kind>,
    ) -> Option<Self> {
        resources.sort_by_key(|object| (object.meta.kind, object.meta.name.clone()));
        secrets.sort_by_key(|secret| secret.meta.name.clone());
        let mut found = Self { secrets, unlisted, ..Self::default() };
        for object in resources {
            match object.meta.kind {
                Kind::TalosCluster => found.add_cluster(settings, key, object),
                Kind::Operation(_) if object.cluster_name() == Some(split_key(key).1) => {
                    found.add_operation(object)
                }
                _ => found.others.push(object),
            }
        }
        let stays = found.cluster.as_ref().is_some_and(|cluster| !cluster.object.meta.is_deleting);
        let is_needed = |kind: &Kind| match kind {
            Kind::TalosCluster => settings.watches(key),
            Kind::Operation(_) | Kind::Secret => stays,
            Kind::FleetRollout | Kind::DriftSignal | Kind::Job | Kind::Pod => false,
        };
        (!found.unlisted.iter().any(is_needed)).then_some(found)
    }

    fn add_cluster(&mut self, settings: &Settings, key: &str, object: Resource) {
        self.claim = settings.claim(&object.meta);
        self.cluster = Some(Parsed::new(object, |object| {
            let spec = ClusterSpec::deserialize(&object.spec.json)?;
            spec.validate()?;
            settings.check_access(key, &spec)?;
            Ok(spec)
        }));
    }

    fn add_operation(&mut self, object: Resource) {
        let operation = Parsed::new(object, |Resource { meta, spec, .. }| {
            if let Some(other) = self.operations.iter().find(|other| other.object.meta.name == meta.name) {
                return Err(InvalidSpec::DuplicateName(other.object.meta.kind));
            }
            let request = OperationSpec::deserialize(json!({"kind": meta.kind.name(), "spec": spec}))?;
            Ok(request.validate().map(|()| request)?)
        });
        self.operations.push(operation);
    }

    /// The TalosCluster, unless it is gone, is being deleted, or is another operator's.
    pub fn declared_cluster(&self) -> Option<&Parsed<ClusterSpec>> {
        self.cluster.as_ref().filter(|cluster| !cluster.object.meta.is_deleting && !self.claim.is_foreign())
    }

    /// `None` keeps the last declaration in force. Nothing begins before the operator's finalizer is on the
    /// TalosCluster, because without it a deletion would not wait for the node in flight.
    pub fn declaration(&self) -> Option<Declaration> {
        let Parsed { object, spec } = self.declared_cluster()?;
        if self.awaits_schematic
            || self.claim != Claim::Ours
            || !object.meta.finalizers.iter().any(|name| name == FINALIZER)
        {
            return None;
        }
        let operations =
            self.requests().filter(|request| !has_ended(&request.object)).filter_map(|request| {
                Some((request.object.meta.name.clone(), request.spec.as_ref().ok()?.clone()))
            });
        Some(Declaration { spec: spec.as_ref().ok()?.clone(), operations: operations.collect() })
    }

    fn requests(&self) -> impl Iterator<Item = &Parsed<OperationSpec>> {
        self.operations
            .iter()
            .filter(|Parsed { object, .. }| !object.meta.is_made_by_driftlog() && !object.meta.is_deleting)
    }

    /// Who asked for each operation.
    pub fn authors(&self) -> BTreeMap<String, String> {
        let requests = self.requests().map(|request| &request.object.meta);
        requests.map(|meta| (meta.name.clone(), last_author([meta]))).collect()
    }

    /// `None` if no Secret holds a machine config.
    pub fn machine_configs(&self) -> Option<Result<ConfigSources, ConfigSecretError>> {
        self.secrets.iter().any(ClusterSecret::is_config).then(|| read_configs(&self.secrets))
    }

    /// An import that was cut off goes on. It is complete with the control planes' Secret, which is written last.
    pub fn wants_import(&self) -> bool {
        let spec = self.declared_cluster().and_then(|cluster| cluster.spec.as_ref().ok());
        let ends_import = |secret: &ClusterSecret| {
            let is_last = matches!(secret.content(), Ok((Slot::Class(Role::ControlPlane), _)));
            is_last || (secret.is_config() && !secret.meta.is_made_by_driftlog())
        };
        spec.is_some_and(|spec| spec.machine_config.import) && !self.secrets.iter().any(ends_import)
    }

    /// The log's head, as the TalosCluster's status has it.
    pub fn anchor(&self) -> Option<Anchor> {
        self.cluster.as_ref()?.object.status.typed.log.typed.clone()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let order = self.cluster.iter().filter_map(|cluster| cluster.object.meta.unknown_order());
        order.chain(self.secrets.iter().filter_map(ClusterSecret::warning)).collect()
    }
}

/// The object's own status is asked, because it outlives a lost log. A second run could restore etcd twice.
fn has_ended(operation: &Resource) -> bool {
    operation.has_current_status()
        && matches!(operation.status.typed.phase.typed, Phase::Succeeded | Phase::Cancelled)
}
