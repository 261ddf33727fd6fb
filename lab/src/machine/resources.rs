//! A machine's COSI state, kept in step with the machine.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use driftlog_proto::{
    cosi::resource as cosi,
    machine::{
        MachineStatusEvent,
        machine_status_event::{MachineStatus, machine_status::UnmetCondition},
    },
};
use futures::channel::mpsc::UnboundedReceiver;

use super::{
    Machine, Stage,
    catalog::{self, Kind},
    component::Component,
    instances::Health,
    kubernetes_specs,
    specs::{self, Spec, Yaml},
    static_pods::NAMESPACE,
};
use crate::feed::Feed;

/// By Node name.
pub(crate) type Members = BTreeMap<String, Arc<Spec>>;

#[derive(Clone)]
pub(crate) struct Resource {
    pub kind: Kind,
    pub id: String,
    version: u64,
    created: SystemTime,
    updated: SystemTime,
    spec: Arc<Spec>,
}

#[derive(Clone)]
pub(crate) struct Change {
    pub what: cosi::EventType,
    pub resource: Resource,
    pub old: Option<Resource>,
}

pub(crate) struct Resources {
    by_kind: BTreeMap<&'static str, BTreeMap<String, Resource>>,
    changes: Feed<Change>,
    /// What the changing resources were last built from.
    status: MachineStatusEvent,
    members: Option<Arc<Members>>,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            by_kind: BTreeMap::new(),
            changes: Feed::keeping(0),
            status: Default::default(),
            members: None,
        }
    }
}

impl Resources {
    pub fn list(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        self.by_kind.get(kind.name).into_iter().flat_map(BTreeMap::values)
    }

    pub fn follow(&mut self) -> UnboundedReceiver<Change> {
        self.changes.follow()
    }

    fn put(&mut self, kind: Kind, id: &str, spec: Arc<Spec>) {
        let resources = self.by_kind.entry(kind.name).or_default();
        let old = resources.get(id);
        if old.is_some_and(|old| old.spec.proto == spec.proto) {
            return;
        }
        let updated = SystemTime::now();
        let (what, version, created) = match old {
            Some(old) => (cosi::EventType::Updated, old.version + 1, old.created),
            None => (cosi::EventType::Created, 1, updated),
        };
        let resource = Resource { kind, id: id.into(), version, created, updated, spec };
        let old = resources.insert(id.into(), resource.clone());
        self.changes.push(Change { what, resource, old });
    }

    fn remove(&mut self, kind: Kind, id: &str) {
        if let Some(resource) = self.by_kind.get_mut(kind.name).and_then(|resources| resources.remove(id)) {
            self.changes.push(Change { what: cosi::EventType::Destroyed, resource, old: None });
        }
    }

    fn set_meta_key(&mut self, id: &str, value: Option<&str>) {
        match value {
            Some(value) => self.put(catalog::META_KEY, id, specs::meta_key(value)),
            None => self.remove(catalog::META_KEY, id),
        }
    }

    fn set_members(&mut self, members: &Arc<Members>) {
        if self.members.replace(members.clone()).is_some_and(|known| Arc::ptr_eq(&known, members)) {
            return;
        }
        self.set_all(catalog::MEMBER, members);
    }

    fn set_all(&mut self, kind: Kind, specs: &BTreeMap<String, Arc<Spec>>) {
        let ids = self.list(kind).map(|resource| &resource.id);
        for gone in ids.filter(|id| !specs.contains_key(*id)).cloned().collect::<Vec<_>>() {
            self.remove(kind, &gone);
        }
        for (id, spec) in specs {
            self.put(kind, id, spec.clone());
        }
    }
}

impl Resource {
    pub fn size(&self) -> usize {
        self.spec.proto.len()
    }

    pub fn to_wire(&self) -> cosi::Resource {
        let yaml_spec = match &self.spec.yaml {
            // JSON is YAML too.
            Yaml::Of(value) => serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string()),
            Yaml::Text(text) => text.clone(),
        };
        let is_quoted_config = self.kind == catalog::MACHINE_CONFIG && matches!(self.spec.yaml, Yaml::Of(_));
        let annotations = is_quoted_config.then(|| ("talos.dev/yaml-spec".into(), "1".into()));
        let metadata = cosi::Metadata {
            namespace: self.kind.namespace.into(),
            r#type: self.kind.name.into(),
            id: self.id.clone(),
            version: self.version.to_string(),
            phase: "running".into(),
            created: Some(self.created.into()),
            updated: Some(self.updated.into()),
            annotations: annotations.into_iter().collect(),
            ..Default::default()
        };
        cosi::Resource {
            metadata: Some(metadata),
            spec: Some(cosi::Spec { proto_spec: self.spec.proto.clone(), yaml_spec }),
        }
    }
}

impl Machine {
    pub fn publish_boot_resources(&mut self) {
        for (kind, id, spec) in specs::fixed(self) {
            self.boot.resources.put(kind, &id, spec);
        }
        if self.boot.unconfigured {
            return;
        }
        // Until discovery has run, a node knows only itself.
        let itself = specs::member(&specs::member_of(self));
        self.boot.resources.put(catalog::MEMBER, &self.hostname, itself);
    }

    pub(super) fn publish_active_config(&mut self) {
        let config = specs::machine_config(self, &self.configs.active);
        self.boot.resources.put(catalog::MACHINE_CONFIG, "v1alpha1", config);
        self.boot.resources.put(catalog::OS_ROOT, "os", specs::os_root(&self.configs.active));
        self.boot.resources.put(
            catalog::NODENAME,
            "nodename",
            specs::nodename(&self.hostname, self.configs.active.skips_node_registration()),
        );
        if let Some(rendered) = self.boot.rendered.get(&Component::Kubelet) {
            let kubelet = kubernetes_specs::kubelet(self, rendered);
            self.boot.resources.put(catalog::KUBELET_SPEC, "kubelet", kubelet);
        }
        let pods = kubernetes_specs::static_pods(self);
        self.boot.resources.set_all(catalog::STATIC_POD, &pods);
        self.boot.resources.set_all(catalog::MANIFEST, &kubernetes_specs::manifests(&self.boot.manifests));
        self.publish_static_pod_statuses();
    }

    pub(super) fn publish_static_pod_statuses(&mut self) {
        let statuses = kubernetes_specs::static_pod_statuses(self);
        self.boot.resources.set_all(catalog::STATIC_POD_STATUS, &statuses);
    }

    /// Only an apply calls this, so after a boot the resource is absent.
    pub(super) fn publish_saved_config(&mut self) {
        if self.version().minor >= 10 {
            let config = specs::machine_config(self, &self.configs.saved);
            self.boot.resources.put(catalog::MACHINE_CONFIG, "persistent", config);
        }
    }

    pub fn refresh_resources(&mut self, has_quorum: bool, members: &Arc<Members>) {
        self.record_health();
        let unmet_conditions = self.unmet_conditions(has_quorum);
        let ready = unmet_conditions.is_empty();
        match self.etcd_id().filter(|_| !self.boot.unconfigured) {
            Some(id) => self.boot.resources.put(catalog::ETCD_MEMBER, "local", specs::etcd_member(id)),
            None => self.boot.resources.remove(catalog::ETCD_MEMBER, "local"),
        }
        let boot = &mut self.boot;
        if ready && boot.stage == Stage::Running && boot.fallback_key.take().is_some() {
            // An install in this boot has armed it anew.
            self.disk.fallback_armed &= boot.finished_installs > 0;
        }
        boot.resources.set_meta_key("0x06", boot.fallback_key);
        boot.resources.set_meta_key("0x07", self.disk.staged.as_ref().map(|image| image.reference.as_str()));
        if boot.services_run {
            boot.resources.set_members(members);
        }
        let status = MachineStatusEvent {
            stage: boot.stage.into(),
            status: Some(MachineStatus { ready, unmet_conditions }),
        };
        if status != boot.resources.status {
            boot.resources.put(catalog::MACHINE_STATUS, "machine", specs::machine_status(&status));
            boot.journal.status(&status);
            boot.resources.status = status;
        }
    }

    fn record_health(&mut self) {
        self.record.boot_failure = self.boot_failure();
        self.record.log_rolled_over = self.boot.journal.has_rolled_over;
        if self.boot.unconfigured {
            return;
        }
        self.record.component_failures = self.component_failures();
        self.record.etcd = self.plan.control_plane.then(|| format!("v{}", self.boot.etcd.version));
        self.record.etcd_storage = self.etcd.data.as_ref().map(|data| format!("3.{}", data.minor));
    }

    /// In other stages Talos checks nothing, so a node that is upgrading or rebooting reads as ready.
    fn unmet_conditions(&self, has_quorum: bool) -> Vec<UnmetCondition> {
        let mut unmet = Vec::new();
        let mut add = |name: &str, reason: &str| {
            unmet.push(UnmetCondition { name: name.into(), reason: reason.into() })
        };
        if matches!(self.boot.stage, Stage::Booting | Stage::Running) {
            if self.health_of(Component::Kubelet) != Some(Health::Up) {
                add("services", "kubelet not running");
            } else if self.plan.control_plane && !(self.etcd_runs() && has_quorum) {
                add("services", "etcd not healthy");
            } else if let Some(service) = self.vitals.unhealthy_services.first() {
                add("services", &format!("{service} not healthy"));
            }
            let problem = |component: Component| {
                let state = match self.boot.reported.get(&component)?.health {
                    Health::Starting => "pending",
                    Health::Failing => "not ready",
                    Health::Up | Health::AboutToCrash => return None,
                };
                Some(format!("{NAMESPACE}/{}-{} {state}", component.name(), self.hostname))
            };
            // Talos checks only the pods that the kubelet lists, so a missing one passes.
            let problems: Vec<_> = Component::STATIC_PODS.into_iter().filter_map(problem).collect();
            if !problems.is_empty() {
                add("staticPods", &problems.join(", "));
            }
            if !self.boot.node_ready && !self.configs.active.skips_node_registration() {
                add("nodeReady", &format!("node {:?} is not ready", self.hostname));
            }
        }
        unmet
    }
}
