//! The configs that Talos refuses. Like Talos's, the reasons quote what they were given.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use semver::Version;
use serde_json::{Map, Value, json};

use super::{Config, compare::yaml, schema, spelling, word};
use crate::{
    machine::{
        component::{Component, tagged_version},
        release::Release,
    },
    scenario::is_label,
};

/// Documents and the v1alpha1 fields that may not stand beside them, those of the components aside.
const RIVALS: [(&str, &str); 5] = [
    ("HostnameConfig", "/machine/network/hostname"),
    ("HostnameConfig", "/machine/features/stableHostname"),
    ("KubeCoreDNSConfig", "/cluster/coreDNS"),
    ("KubeNodeConfig", "/machine/nodeLabels"),
    ("UnattendedInstallConfig", "/machine/install"),
];

fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl Config {
    /// What both a node and an installer of that version check.
    pub fn validate(&self, talos: &Version) -> Result<(), String> {
        self.check_keys(talos)?;
        self.check_documents(talos)?;
        self.check_role()?;
        self.check_names()?;
        require(
            !matches!(&*spelling(&self.main["persist"]), "false" | "no" | "off"),
            ".persist should be enabled",
        )?;
        let endpoints = [&self.main["cluster"]["controlPlane"], self.document("KubeClusterConfig")];
        require(
            endpoints.iter().any(|place| word(&place["endpoint"]).is_some()),
            "cluster controlplane endpoint is required",
        )
    }

    /// What a node checks besides, from 1.11.
    pub fn validate_images(&self, talos: &Version) -> Result<(), String> {
        let is_checked = |component: &Component| match component {
            Component::Kubelet => true,
            Component::Proxy => !self.document(component.kind()).is_null(),
            _ => self.is_control_plane(),
        };
        for component in Component::ALL.into_iter().filter(is_checked).filter(|_| talos.minor >= 11) {
            let (name, image) = (component.name(), self.image(component, talos));
            let version = tagged_version(&image)
                .ok_or_else(|| format!("{name} image is not valid: invalid image reference: {image:?}"))?;
            Release::nearest(talos)
                .check_kubernetes(&version, talos)
                .map_err(|why| format!("{name} image is not valid: {why}"))?;
        }
        Ok(())
    }

    pub fn is_control_plane(&self) -> bool {
        matches!(word(&self.machine()["type"]), Some("controlplane" | "init"))
    }

    pub fn is_init(&self) -> bool {
        word(&self.machine()["type"]) == Some("init")
    }

    pub fn has_etcd_partition(&self) -> bool {
        self.others.iter().any(|document| document["kind"] == "VolumeConfig" && document["name"] == "ETCD")
    }

    fn check_keys(&self, talos: &Version) -> Result<(), String> {
        for (section, value) in
            [("", &self.main), ("machine", self.machine()), ("cluster", &self.main["cluster"])]
        {
            require(
                value.is_object() || value.is_null(),
                format!("cannot unmarshal {value} into {section}"),
            )?;
            let fields = value.as_object().into_iter().flatten();
            let unknown = fields.filter(|(key, _)| !schema::knows_key(talos, section, key));
            let unknown: Map<_, _> = unknown.map(|(key, value)| (key.clone(), value.clone())).collect();
            if !unknown.is_empty() {
                let shown = if section.is_empty() { unknown.into() } else { json!({section: unknown}) };
                return Err(format!("unknown keys found during decoding:\n{}", yaml(&shown)));
            }
        }
        require(self.machine().is_object(), "machine instructions are required")?;
        for place in
            ["machine/ca", "cluster/ca", "cluster/aggregatorCA", "cluster/serviceAccount", "cluster/etcd/ca"]
        {
            for half in ["crt", "key"] {
                let encoded =
                    self.main.pointer(&format!("/{place}/{half}")).map(spelling).unwrap_or_default();
                let is_base64 = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).is_ok();
                require(is_base64, format!("illegal base64 data in {}.{half}", place.replace('/', ".")))?;
            }
        }
        Ok(())
    }

    fn check_documents(&self, talos: &Version) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for document in &self.others {
            let [kind, version, name] = ["kind", "apiVersion", "name"].map(|key| spelling(&document[key]));
            require(!version.is_empty(), "missing API version")?;
            require(
                version == "v1alpha1" && schema::knows_kind(talos, &kind),
                format!("{kind:?} {version:?}: not registered"),
            )?;
            require(seen.insert((kind.clone(), name.clone())), format!("duplicate document: {kind}/{name}"))?;
        }
        let components =
            Component::ALL.map(|component| (component.kind(), format!("/{}", component.section().join("/"))));
        for (kind, field) in
            RIVALS.map(|(kind, field)| (kind, field.to_owned())).into_iter().chain(components)
        {
            let is_set = self
                .main
                .pointer(&field)
                .is_some_and(|value| !(value.is_null() || value == "" || value == false));
            let why = format!(
                "{kind} conflicts with {}, which is already set in v1alpha1 config",
                field.replace('/', ".")
            );
            require(!is_set || self.document(kind).is_null(), why)?;
        }
        for component in Component::ALL {
            let document = self.document(component.kind());
            let needs_image = !document.is_null() && document["enabled"] != false;
            require(
                !needs_image || word(&document["image"]).is_some(),
                format!("{} image cannot be empty", component.name()),
            )?;
        }
        Ok(())
    }

    fn check_role(&self) -> Result<(), String> {
        let has_key = |section: &str| word(&self.main[section]["ca"]["key"]).is_some();
        if self.is_control_plane() {
            return require(
                has_key("machine"),
                "issuing CA key is required for controlplane nodes (.machine.ca.key)",
            );
        }
        let role = spelling(&self.machine()["type"]);
        require(matches!(&*role, "worker" | "join" | ""), format!("unknown machine type {role:?}"))?;
        for section in ["machine", "cluster"] {
            require(
                !has_key(section),
                format!("issuing CA key is not allowed on non-controlplane nodes (.{section}.ca)"),
            )?;
        }
        require(
            self.machine()["features"]["kubernetesTalosAPIAccess"]["enabled"] != true,
            "feature Kubernetes Talos API Access can only be enabled on control plane machines",
        )
    }

    fn check_names(&self) -> Result<(), String> {
        if let Some(document) = self.documents("HostnameConfig").next() {
            let is_automatic = !matches!(&document["auto"], Value::Null) && document["auto"] != "off";
            let is_static = word(&document["hostname"]).is_some();
            require(!(is_automatic && is_static), "'auto' and 'hostname' cannot be set at the same time")?;
            require(is_automatic || is_static, "either 'auto' or 'hostname' must be set")?;
        }
        if let Some(hostname) = self.hostname() {
            require(is_label(&format!("{hostname}/name"), ""), format!("invalid hostname {hostname:?}"))?;
        }
        self.labels().iter().try_for_each(|(key, value)| {
            require(is_label(key, value), format!("invalid machine node labels: {key:?}: {value:?}"))
        })
    }
}
