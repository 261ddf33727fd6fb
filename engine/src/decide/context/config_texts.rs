//! A cluster's machine configs as a host found them: not yet parsed, and perhaps not yet decrypted or rendered.

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    config::{ConfigSource, ConfigSources, is_encrypted},
    model::{Role, Span},
    spec::{DataObject, Labels, PatchSource, Selector},
    state::State,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigTexts {
    /// The bases, and each node's own patch or whole config.
    pub slots: ConfigSources,
    /// In order. `None` if the spec has no `patches`.
    pub patches: Option<Vec<PatchText>>,
    /// What it prints for each node has yet to be put into `slots`.
    pub command: Option<RenderCommand>,
    /// The host can run `sops` for the texts that are encrypted.
    pub may_decrypt: bool,
    /// The host has not yet heard whether the objects that the spec names exist.
    pub is_awaited: bool,
    /// Texts were left out for a check that has no key and runs no command.
    pub is_partial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatchText {
    pub source: ConfigSource,
    pub audience: Audience,
}

/// The nodes that a patch is for. A node must match all three parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Audience {
    pub selector: Selector,
    /// What `{node}` and `{role}` stood for in its path.
    pub node: Option<String>,
    pub role: Option<Role>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderCommand {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub timeout: Span,
    /// Its error output may hold secrets, so it is shown only to a person who asks for the config itself.
    pub shows_errors: bool,
}

/// A node that the command is run for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RenderTarget {
    pub name: String,
    pub role: Role,
    pub address: String,
}

/// How far the host is with decrypting and rendering.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConfigLoad {
    #[default]
    Done,
    /// Nothing is known yet, so nothing is decided.
    First,
    /// A node has no config yet, so nothing is planned.
    NewNodes,
    /// The configs may be about to change, so no further node begins.
    Again,
}

/// The keys and values of a ConfigMap or a Secret.
pub type Entries = BTreeMap<String, Vec<u8>>;

/// A node, or a kind of node, that a config is put together for.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub role: Role,
    pub labels: SubjectLabels<'a>,
}

#[derive(Clone, Copy)]
pub enum SubjectLabels<'a> {
    Known(&'a Labels),
    Unknown,
    /// Where no cluster is asked: it has the labels that this selector asks for, and fits no other that needs any.
    Assumed(Option<&'a Selector>),
}

impl Subject<'_> {
    /// `None` if that depends on labels that are not known.
    pub fn matches(&self, selector: &Selector) -> Option<bool> {
        let with = |labels| selector.matches(self.name, self.role, labels);
        match self.labels {
            SubjectLabels::Known(labels) => with(Some(labels)),
            SubjectLabels::Unknown => with(None),
            SubjectLabels::Assumed(assumed) => with(None).or(Some(assumed == Some(selector))),
        }
    }
}

impl Audience {
    pub fn of(source: &PatchSource) -> Self {
        Self { selector: source.selector.clone().unwrap_or_default(), node: None, role: None }
    }

    pub fn includes(&self, subject: &Subject) -> Option<bool> {
        let is_for_others = self.node.as_ref().is_some_and(|node| node != subject.name)
            || self.role.is_some_and(|role| role != subject.role);
        if is_for_others { Some(false) } else { subject.matches(&self.selector) }
    }
}

impl PatchText {
    /// One for each key of the object that `source` names.
    pub fn of_entries(source: &PatchSource, object: &DataObject, entries: &Entries) -> Vec<Self> {
        let patch = |(key, bytes): (&String, &Vec<u8>)| Self {
            source: ConfigSource { origin: format!("{object}, key {key}"), bytes: bytes.clone() },
            audience: Audience::of(source),
        };
        entries.iter().map(patch).collect()
    }
}

impl ConfigTexts {
    pub fn sources(&self) -> impl Iterator<Item = &ConfigSource> {
        self.slots.values().chain(self.patches.iter().flatten().map(|patch| &patch.source))
    }

    pub fn sources_mut(&mut self) -> impl Iterator<Item = &mut ConfigSource> {
        self.slots.values_mut().chain(self.patches.iter_mut().flatten().map(|patch| &mut patch.source))
    }

    /// Whether a program must run before these can be parsed.
    pub fn needs_programs(&self) -> bool {
        self.command.is_some()
            || (self.may_decrypt && self.sources().any(|source| is_encrypted(&source.bytes)))
    }

    /// The part that can be read with no key and no command.
    pub fn plain_part(&self) -> Self {
        if !self.needs_programs() {
            return self.clone();
        }
        let mut plain = Self { command: None, is_partial: true, ..self.clone() };
        plain.slots.retain(|_, source| !is_encrypted(&source.bytes));
        plain.patches.get_or_insert_default().retain(|patch| !is_encrypted(&patch.source.bytes));
        plain
    }
}

impl From<ConfigSources> for ConfigTexts {
    fn from(slots: ConfigSources) -> Self {
        Self { slots, ..Self::default() }
    }
}

impl RenderTarget {
    /// The cluster's nodes, and those that are about to join it.
    pub fn all(state: &State, cluster: &str) -> Vec<Self> {
        let Some(cluster) = state.clusters.get(cluster) else { return Vec::new() };
        let joining = cluster.open_operations().flat_map(|open| open.request.parts());
        let joining = joining.filter_map(|part| {
            let crate::spec::Action::AddNode(spec) = part.action() else { return None };
            let (name, address) = (spec.target_nodes.first()?.clone(), spec.target_node_ip?.to_string());
            Some(Self { name, role: spec.node_role?, address })
        });
        let known = cluster.nodes.values().map(|node| &node.facts);
        let known = known.map(|facts| Self {
            name: facts.name.clone(),
            role: facts.role,
            address: facts.address.clone(),
        });
        let by_name = BTreeMap::from_iter(joining.chain(known).map(|target| (target.name.clone(), target)));
        by_name.into_values().collect()
    }
}
