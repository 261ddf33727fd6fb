//! Where a cluster's machine configs are declared.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, SpecError, ensure, is_object_name, or_default};
use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct MachineConfigSource {
    /// A folder with controlplane.yaml, worker.yaml and nodes/NAME.yaml, relative to the cluster file.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub path: Option<String>,
    /// A program that prints one node's whole config, with its arguments. Not for the operator.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub command: Vec<String>,
    /// How long that program may take for one node; a minute by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub command_timeout: Option<Span>,
    /// Patches, in order, over the base and under each node's own patch. With no base, only what they say is enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1000))]
    pub patches: Option<Vec<PatchSource>>,
    /// Has the operator write the Secrets from the live configs, if the cluster has none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub import: bool,
    /// How long the declared configs must have been left alone before a correction begins.
    pub coalesce: Span,
}

impl Default for MachineConfigSource {
    fn default() -> Self {
        Self {
            path: None,
            command: Vec::new(),
            command_timeout: None,
            patches: None,
            import: false,
            coalesce: Span::seconds(30),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.configMapRef) != has(self.secretRef)", "message": "give either configMapRef or secretRef"}]))]
pub struct PatchSource {
    /// A file, or a folder that is read in name order. {node} and {role} stand for each node's. Not for the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub path: Option<String>,
    /// A ConfigMap in the same namespace. Every key is a patch, in name order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<NameRef>,
    /// The same, as a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// The nodes that get it; all by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NameRef {
    /// Its name.
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[a-z0-9.-]+$"))]
    pub name: String,
}

/// A ConfigMap or a Secret that a spec refers to, by its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataObject {
    ConfigMap(String),
    Secret(String),
}

impl fmt::Display for DataObject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ConfigMap(name) => write!(f, "ConfigMap {name}"),
            Self::Secret(name) => write!(f, "Secret {name}"),
        }
    }
}

impl PatchSource {
    pub const NODE: &str = "{node}";
    pub const ROLE: &str = "{role}";

    pub fn object(&self) -> Option<DataObject> {
        let config_map = self.config_map_ref.as_ref().map(|to| DataObject::ConfigMap(to.name.clone()));
        config_map.or(self.secret_ref.as_ref().map(|to| DataObject::Secret(to.name.clone())))
    }

    fn validate(&self, field: &str) -> Result<(), SpecError> {
        let given = [self.path.is_some(), self.config_map_ref.is_some(), self.secret_ref.is_some()];
        let has_one = given.into_iter().filter(|is_given| *is_given).count() == 1;
        ensure(has_one, field, "needs one of path, configMapRef and secretRef")?;
        let mut names = self.config_map_ref.iter().chain(&self.secret_ref);
        ensure(names.all(|to| is_object_name(&to.name)), field, "names no valid ConfigMap or Secret")?;
        if let Some(path) = &self.path {
            let (field, rest) =
                (format!("{field}.path"), path.replacen(Self::NODE, "", 1).replace(Self::ROLE, ""));
            ensure(!path.trim().is_empty(), &field, "is empty")?;
            ensure(
                !rest.contains(['{', '}']),
                &field,
                "may have {role}, and {node} once, but no other braces",
            )?;
        }
        self.selector.iter().try_for_each(|selector| selector.validate(&format!("{field}.selector")))
    }
}

impl MachineConfigSource {
    const MAX_PATCHES: usize = 1000;

    /// Whether it says where machine configs are. The operator also finds them by their labels.
    pub fn is_declared(&self) -> bool {
        self.path.is_some() || !self.command.is_empty() || self.patches.is_some()
    }

    /// Each entry of `patches`, with its field.
    pub fn patch_sources(&self) -> impl Iterator<Item = (String, &PatchSource)> {
        let sources = self.patches.iter().flatten().enumerate();
        sources.map(|(index, source)| (format!("machineConfig.patches[{index}]"), source))
    }

    pub(super) fn validate(&self) -> Result<(), SpecError> {
        let has_command = !self.command.is_empty();
        ensure(
            !has_command || self.path.is_none(),
            "machineConfig.command",
            "prints the whole config, so it cannot be used with machineConfig.path",
        )?;
        ensure(
            self.command.first().is_none_or(|name| !name.is_empty()),
            "machineConfig.command",
            "names no program",
        )?;
        ensure(
            self.command_timeout.is_none_or(|timeout| has_command && timeout > Span::default()),
            "machineConfig.commandTimeout",
            "needs a command, and must be more than 0s",
        )?;
        let most = format!("has more than the limit of {} entries", Self::MAX_PATCHES);
        ensure(self.patch_sources().count() <= Self::MAX_PATCHES, "machineConfig.patches", &most)?;
        self.patch_sources().try_for_each(|(field, source)| source.validate(&field))
    }
}
