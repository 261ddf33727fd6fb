//! What a change to the declared files would do, for whoever reviews it.

mod configs;
mod document;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

pub use configs::ReviewedChange;
pub use document::{Line, Section, markdown};

use crate::{
    config::PublicValues,
    decide::{DeclaredConfig, Preview, Readings, View},
    model::{Schematic, Time, Version},
    spec::{Action, ClusterSpec, Declaration, OperationSpec, Schematics},
    state::State,
    talos::path::{self, Stack},
};

/// A cluster in one revision of the files.
#[derive(Clone, Copy)]
pub struct Revision<'a> {
    pub declaration: &'a Declaration,
    pub config: Option<&'a DeclaredConfig>,
    pub schematics: &'a Schematics,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub versions: Vec<VersionMove>,
    pub hops: Vec<Stack>,
    pub extensions: Vec<ExtensionChange>,
    pub config_changes: Vec<ReviewedChange>,
    /// Those that are new, or whose spec has changed.
    pub operations: Vec<NewOperation>,
    /// The other fields of the spec that have changed.
    pub settings: Vec<String>,
    pub notes: Vec<String>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionMove {
    /// Talos or Kubernetes.
    pub of: String,
    /// `None` if it was not declared.
    pub from: Option<Version>,
    pub to: Version,
}

/// A change of schematic. The extensions are empty if one of the two schematics is known only by its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExtensionChange {
    pub nodes: Vec<String>,
    pub from: Option<String>,
    pub to: String,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewOperation {
    pub name: String,
    pub kind: String,
    pub nodes: Vec<String>,
    /// What it wipes or restores.
    pub danger: Option<String>,
}

impl ExtensionChange {
    /// Returns also whether both schematics were among `known`.
    pub fn new(nodes: Vec<String>, from: Option<&str>, to: &str, known: &Schematics) -> (Self, bool) {
        let extensions = |id: &str| match known.get(id) {
            Some(file) => Some(file.extensions.as_slice()),
            None => (id == crate::model::EMPTY_SCHEMATIC).then_some(&[][..]),
        };
        let both = from.and_then(extensions).zip(extensions(to));
        let (old, new) = both.unwrap_or_default();
        let only_in = |one: &[String], other: &[String]| {
            one.iter().filter(|name| !other.contains(name)).cloned().collect()
        };
        let (added, removed) = (only_in(new, old), only_in(old, new));
        (Self { nodes, from: from.map(Into::into), to: to.into(), added, removed }, both.is_some())
    }
}

impl Review {
    /// Compares two revisions, with no cluster. The cluster is taken to run what `old` declares.
    pub fn of_revisions(old: Revision, new: Revision, public: &PublicValues) -> Self {
        let mut review = Self::default();
        let (was, is) = (&old.declaration.spec, &new.declaration.spec);
        review.add_versions(was, is);
        review.add_schematics(old, new);
        review.add_configs(old, new, public);
        for (name, request) in &new.declaration.operations {
            if old.declaration.operations.get(name) != Some(request) {
                review.operations.push(NewOperation::of(name, request));
            }
        }
        let (was, is) = (json!(was), json!(is));
        let fields = [&was, &is]
            .into_iter()
            .flat_map(|spec| spec.as_object().into_iter().flat_map(|fields| fields.keys()));
        let reviewed = ["talosVersion", "kubernetesVersion", "schematic", "schematicFrom"];
        let changed = fields.filter(|field| was[field] != is[field] && !reviewed.contains(&field.as_str()));
        review.settings = std::collections::BTreeSet::from_iter(changed.cloned()).into_iter().collect();
        review
    }

    /// The same for a live cluster and its plan. The plan gets the values that `public` allows to be shown.
    pub fn of_plan(
        state: &State,
        cluster: &str,
        readings: &Readings,
        now: Time,
        preview: &mut Preview,
        public: &PublicValues,
    ) -> Self {
        let mut review = Self { hops: preview.hops.clone(), ..Self::default() };
        let Some(view) = View::new(state, cluster, readings, now) else { return review };
        review.add_planned_configs(&view, preview, public);
        let requested = view
            .cluster
            .operations
            .iter()
            .filter(|(_, operation)| operation.has_work() && operation.by.is_some());
        review.operations =
            requested.map(|(name, operation)| NewOperation::of(name, &operation.request)).collect();
        review
    }

    fn add_versions(&mut self, was: &ClusterSpec, is: &ClusterSpec) {
        let overridden = is.moves_from(was).map(|(from, to)| ("Talos", Some(from), Some(to)));
        let own = [
            ("Talos", was.talos_version.as_ref(), is.talos_version.as_ref()),
            ("Kubernetes", was.kubernetes_version.as_ref(), is.kubernetes_version.as_ref()),
        ];
        for (of, from, to) in own.into_iter().chain(overridden) {
            let Some(to) = to.filter(|to| from != Some(to)) else { continue };
            let found = VersionMove { of: of.into(), from: from.cloned(), to: to.clone() };
            self.versions.extend((!self.versions.contains(&found)).then_some(found));
        }
        let stack = |spec: &ClusterSpec| {
            Some(Stack { talos: spec.talos_version.clone()?, kubernetes: spec.kubernetes_version.clone()? })
        };
        match stack(was).zip(stack(is)) {
            // If there is no safe path, `Declaration::refusals` reports that.
            Some((from, to)) => self.hops = path::hops(&from, &to, &is.compatibility).unwrap_or_default(),
            None if self.versions.is_empty() => {}
            None => self.unchecked.push(
                "the version path, because a Talos or Kubernetes version is not declared in both revisions"
                    .into(),
            ),
        }
    }

    fn add_schematics(&mut self, old: Revision, new: Revision) {
        let (was, is) = (&old.declaration.spec, &new.declaration.spec);
        let known = BTreeMap::from_iter(old.schematics.clone().into_iter().chain(new.schematics.clone()));
        let selectors = is.overrides.iter().chain(&was.overrides).map(|rule| Some(&rule.selector));
        for selector in [None].into_iter().chain(selectors) {
            let id = |spec: &ClusterSpec| {
                let of = |id: &Option<Schematic>, installer: &Option<crate::talos::Installer>| {
                    id.as_ref()
                        .map(ToString::to_string)
                        .or_else(|| Some(installer.as_ref()?.schematic()?.to_owned()))
                };
                let mut rules = spec.overrides.iter().rev().filter(|rule| Some(&rule.selector) == selector);
                rules
                    .find_map(|rule| of(&rule.schematic, &rule.installer))
                    .or_else(|| of(&spec.schematic, &spec.installer))
            };
            let (from, Some(to)) = (id(was), id(is)) else { continue };
            if from.as_ref() == Some(&to)
                || self.extensions.iter().any(|other| (&other.from, &other.to) == (&from, &to))
            {
                continue;
            }
            let everyone =
                if is.overrides.is_empty() { configs::ALL_NODES } else { "nodes without an override" };
            let nodes = vec![selector.map_or_else(|| everyone.to_owned(), configs::describe)];
            let (change, is_known) = ExtensionChange::new(nodes, from.as_deref(), &to, &known);
            self.add_extensions(
                change,
                (!is_known).then_some("that can be shown only if both revisions use schematicFrom"),
            );
        }
    }

    pub fn add_extensions(&mut self, change: ExtensionChange, unknown_because: Option<&str>) {
        let to = &change.to;
        self.unchecked
            .extend(unknown_because.map(|why| {
                format!("which extensions are added or removed by the schematic {to:.12}: {why}")
            }));
        self.extensions.push(change);
    }
}

impl NewOperation {
    fn of(name: &str, request: &OperationSpec) -> Self {
        let parts = request.parts();
        let danger = parts.iter().find_map(|part| match part.action() {
            Action::RestoreEtcd(_) => Some("wipes the control planes' data, and restores etcd from a backup"),
            Action::RestoreConfig(_) => Some("restores machine configs from a backup"),
            Action::Decommission(spec) if spec.perform_wipe => {
                Some("wipes nodes, and removes them from the cluster")
            }
            Action::Decommission(_) => Some("removes nodes from the cluster"),
            _ => None,
        });
        let nodes = std::collections::BTreeSet::from_iter(
            parts.iter().flat_map(|part| part.target_nodes().iter().cloned()),
        );
        Self {
            name: name.into(),
            kind: request.kind().to_string(),
            nodes: nodes.into_iter().collect(),
            danger: danger.map(Into::into),
        }
    }
}
