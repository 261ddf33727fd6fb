//! A cluster's declared machine configs, parsed. They hold secrets, so they stay out of the log.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Audience, ConfigTexts, DeclaredError, Subject, SubjectLabels,
    config_patches::{ListedPatch, NodeDeclaration},
    declared_error::blame,
};
use crate::{
    config::{
        self, Config, ConfigError, ConfigSource, ConfigSources, Fault, Host, KeyUse, Outline, Overlay,
        OwnershipKey, Patch, Slot,
    },
    log::Warning,
    model::{Build, Role, Version, sha256_hex},
    spec::{ClusterSpec, Selector},
};

/// Stands for a patch that is laid over every node's config.
const ANY_NODE: Slot = Slot::Node(String::new());

#[derive(Debug)]
pub struct DeclaredConfig {
    pub(crate) hash: String,
    bases: BTreeMap<Role, Config>,
    nodes: BTreeMap<String, ConfigSource>,
    /// The nodes whose own file is a whole config. It is filled only where [`Self::misses_base`] needs it.
    own_bases: BTreeSet<String>,
    /// `None` if the spec has no `patches`. Otherwise a node without a base gets only its patches.
    patches: Option<Vec<ListedPatch>>,
    pub(super) key: OwnershipKey,
    /// A patch that is applied to each node's live config. `bases` and `nodes` are then empty.
    pub(super) patch: Option<ConfigSource>,
    /// Sorted, such as `worker-1: UserVolumeConfig/data`.
    pub(crate) documents: Vec<String>,
    /// The keys that each source uses, with the source's file or Secret.
    keys: BTreeMap<Slot, (String, Vec<KeyUse>)>,
}

impl DeclaredConfig {
    pub fn parse(sources: &ConfigSources) -> Result<Self, DeclaredError> {
        Self::of_texts(&sources.clone().into(), &OwnershipKey::default())
    }

    /// Finds everything that is wrong whichever node it is for. Errors name the source.
    pub fn of_texts(texts: &ConfigTexts, key: &OwnershipKey) -> Result<Self, DeclaredError> {
        let (mut bases, mut nodes, mut hashes) = (BTreeMap::new(), BTreeMap::new(), String::new());
        let (mut documents, mut keys) = (Vec::new(), BTreeMap::new());
        for (slot, source) in &texts.slots {
            let refuse = |error| blame(&source.origin, error);
            let outline = match slot {
                Slot::Class(role) => {
                    let (base, outline) = Config::parse_with_outline(&source.bytes).map_err(refuse)?;
                    hashes += &format!("{role}={};", base.hash());
                    bases.insert(*role, base);
                    outline
                }
                Slot::Node(name) => {
                    hashes +=
                        &format!("{name}={};", sha256_hex(config::unpack(&source.bytes).map_err(refuse)?));
                    nodes.insert(name.clone(), source.clone());
                    Outline::read(&source.bytes).map_err(refuse)?
                }
            };
            documents.extend(outline.documents.iter().map(|document| format!("{slot}: {document}")));
            keys.insert(slot.clone(), (source.origin.clone(), outline.keys));
        }
        let parse_all = |texts: &Vec<_>| texts.iter().map(ListedPatch::parse).collect::<Result<Vec<_>, _>>();
        let patches = texts.patches.as_ref().map(parse_all).transpose()?;
        for (text, patch) in texts.patches.iter().flatten().zip(patches.iter().flatten()) {
            let Audience { selector, node, role } = &text.audience;
            hashes +=
                &format!("{}={};", serde_json::json!([selector, node, role]), sha256_hex(&text.source.bytes));
            documents.extend(patch.outline.documents.iter().map(|document| format!("patches: {document}")));
        }
        documents.sort();
        documents.dedup();
        // Without a base there is no CA key among the texts, so a plain hash would let a password be guessed.
        let hash = sha256_hex(if patches.is_some() { key.hash(hashes) } else { hashes });
        let is_whole =
            |source: &ConfigSource| Patch::parse(&source.bytes).is_ok_and(|patch| patch.is_whole_config());
        let own_bases =
            nodes.iter().filter(|(_, source)| bases.len() == 1 && patches.is_some() && is_whole(source));
        let own_bases = own_bases.map(|(name, _)| name.clone()).collect();
        let declared =
            Self { hash, bases, nodes, own_bases, patches, key: key.clone(), patch: None, documents, keys };
        // What is left out may be the very base that a patch needs.
        if texts.is_partial {
            for source in declared.nodes.values() {
                Patch::parse(&source.bytes).map_err(|error| blame(&source.origin, error))?;
            }
        } else {
            declared.check_fit()?;
        }
        Ok(declared)
    }

    /// Each patch must fit what is under it. Only the cluster knows a node's role, so either may do.
    fn check_fit(&self) -> Result<(), DeclaredError> {
        let fits = |name, role| {
            self.for_node(&Subject { name, role, labels: SubjectLabels::Assumed(None) }).map(drop)
        };
        // A patch may delete what only a patch for certain labels adds, which cannot be judged without a node.
        if self.label_selectors().next().is_some() {
            return Ok(());
        }
        for name in self.named_nodes().keys() {
            fits(name, Role::Worker).or_else(|error| fits(name, Role::ControlPlane).map_err(|_| error))?;
        }
        // Where there is no base for a role, every node of it may have a whole config of its own.
        let has_whole_configs = self.bases.is_empty() && !self.nodes.is_empty();
        let roles = [Role::ControlPlane, Role::Worker].into_iter();
        let mut roles =
            roles.filter(|role| self.bases.contains_key(role) || self.bases.is_empty() && !has_whole_configs);
        roles.try_for_each(|role| fits("", role))
    }

    pub(crate) fn listed_patches(&self) -> &[ListedPatch] {
        self.patches.as_deref().unwrap_or_default()
    }

    /// The files or objects that it was read from.
    pub(super) fn sources(&self) -> BTreeSet<String> {
        let listed = self.listed_patches().iter().map(|patch| &patch.origin);
        self.keys.values().map(|(origin, _)| origin).chain(listed).cloned().collect()
    }

    /// The nodes that a file or a folder is named after, each with one such file.
    pub(crate) fn named_nodes(&self) -> BTreeMap<&String, &String> {
        let listed = self.listed_patches().iter();
        let listed = listed.filter_map(|patch| Some((patch.audience.node.as_ref()?, &patch.origin)));
        listed.chain(self.nodes.iter().map(|(name, source)| (name, &source.origin))).collect()
    }

    /// Those nodes, and the ones that a patch's selector names.
    pub(crate) fn mentioned_nodes(&self) -> BTreeSet<&String> {
        let selected = self.listed_patches().iter().flat_map(|patch| &patch.audience.selector.names);
        self.named_nodes().into_keys().chain(selected).collect()
    }

    pub(crate) fn label_selectors(&self) -> impl Iterator<Item = &Selector> {
        self.listed_patches()
            .iter()
            .map(|patch| &patch.audience.selector)
            .filter(|selector| selector.reads_labels())
    }

    pub(crate) fn covers(&self, name: &str, role: Role) -> bool {
        self.patches.is_some() || self.bases.contains_key(&role) || self.nodes.contains_key(name)
    }

    /// Whether only the other role has a base. The patches would hide that this node's base has been lost.
    pub(crate) fn misses_base(&self, name: &str, role: Role) -> bool {
        let only_the_other_has_one = !self.bases.is_empty() && !self.bases.contains_key(&role);
        only_the_other_has_one && self.patches.is_some() && !self.own_bases.contains(name)
    }

    /// A node's base, the listed patches and its own patch, in that order. `None` if nothing is declared for it.
    pub fn for_node(&self, subject: &Subject) -> Result<Option<NodeDeclaration>, DeclaredError> {
        let (mut base, mut own_patch) = (self.bases.get(&subject.role).cloned(), None);
        if let Some(ConfigSource { origin, bytes }) = self.nodes.get(subject.name) {
            let patch = Patch::parse(bytes).map_err(|error| blame(origin, error))?;
            if patch.is_whole_config() {
                base = Some(Config::parse(bytes).map_err(|error| blame(origin, error))?);
            } else {
                own_patch = Some((origin, patch));
            }
        }
        let mut declaration = match (base, &own_patch) {
            (Some(base), _) => NodeDeclaration::Whole(base),
            (None, _) if self.patches.is_some() => NodeDeclaration::Patches(Overlay::default()),
            (None, None) => return Ok(None),
            (None, Some((origin, _))) => return Err(blame(origin, ConfigError::NoBase)),
        };
        for listed in self.listed_patches() {
            if listed.is_for(subject)? {
                declaration.add(&listed.origin, &listed.patch)?;
            }
        }
        own_patch.iter().try_for_each(|(origin, patch)| declaration.add(origin, patch))?;
        Ok(Some(declaration))
    }

    /// The keys in a node's sources that not every Talos has, each with its file.
    fn keys_for(&self, name: &str, role: Role) -> Vec<(&String, &KeyUse)> {
        let slots =
            [Slot::Class(role), Slot::Node(name.to_owned()), ANY_NODE].map(|slot| self.keys.get(&slot));
        let subject = Subject { name, role, labels: SubjectLabels::Unknown };
        let listed =
            self.listed_patches().iter().filter(|patch| patch.audience.includes(&subject) != Some(false));
        let sources = slots.into_iter().flatten().map(|(origin, keys)| (origin, keys));
        let sources = sources.chain(listed.map(|patch| (&patch.origin, &patch.outline.keys)));
        sources.flat_map(|(origin, keys)| keys.iter().map(move |key| (origin, key))).collect()
    }

    pub(crate) fn warnings_for(&self, name: &str, role: Role, talos: &Version) -> Vec<Warning> {
        if !KeyUse::table_is_older_than(talos) {
            return Vec::new();
        }
        let unknown = self.keys_for(name, role).into_iter().filter(|(_, key)| key.may_be_new_in(talos));
        let warn = |(origin, key)| Warning::UnknownConfigKey {
            place: format!("{origin}: {key}"),
            talos: talos.clone(),
        };
        unknown.map(warn).collect()
    }

    /// Why the node `name`, which runs `live`, must not be given its config `rendered`.
    pub(super) fn refusal(
        &self,
        rendered: &Config,
        live: &Config,
        name: &str,
        role: Role,
        build: &Build,
    ) -> Option<DeclaredError> {
        self.unknown_key(rendered, name, role, &build.talos).or_else(|| {
            // The sync may be changing the node's role, and the rules are about the role that it will have.
            let host = Host::new(build, rendered.role().unwrap_or(role));
            let faults = rendered.faults_after(live, host);
            Some(DeclaredError::Refused { node: name.into(), fault: faults.first()?.clone() })
        })
    }

    /// The first key in `rendered` that `talos` lacks. A key that the node's own file deletes does not count.
    fn unknown_key(
        &self,
        rendered: &Config,
        name: &str,
        role: Role,
        talos: &Version,
    ) -> Option<DeclaredError> {
        let used = rendered.keys();
        let without_places = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
        let is_used =
            |key: &KeyUse| used.iter().any(|other| without_places(&other.path) == without_places(&key.path));
        let mut keys = self.keys_for(name, role).into_iter().filter(|(_, key)| is_used(key));
        keys.find_map(|(origin, key)| {
            Some(DeclaredError::Key { origin: origin.clone(), source: key.refusal(Some(talos))?.into() })
        })
    }

    /// Checks the keys against the Talos versions that `spec` declares, which needs no cluster.
    pub fn check_keys(&self, spec: &ClusterSpec) -> (Vec<String>, Vec<Warning>) {
        let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
        let mut sources = Vec::new();
        for (slot, (origin, keys)) in &self.keys {
            let talos = spec.talos_for(slot);
            if self.patches.is_none() {
                refusals.extend(self.faults_in(slot, talos).iter().map(|fault| format!("{origin}: {fault}")));
            }
            sources.push((origin, keys, talos));
        }
        for ListedPatch { origin, audience, outline, .. } in self.listed_patches() {
            let name = audience.node.as_ref().or(audience.selector.names.first()).cloned();
            let slot = name.map(Slot::Node).or(audience.role.or(audience.selector.role).map(Slot::Class));
            let talos = slot.map_or(spec.talos_version.as_ref(), |slot| spec.talos_for(&slot));
            sources.push((origin, &outline.keys, talos));
        }
        if self.patches.is_some() {
            refusals.extend(self.faults_with_patches(spec));
        }
        for (origin, keys, talos) in sources {
            for key in keys {
                refusals.extend(key.refusal(talos).map(|why| format!("{origin}: {why}")));
                if let Some(talos) = talos.filter(|talos| key.may_be_new_in(talos)) {
                    warnings.push(Warning::UnknownConfigKey {
                        place: format!("{origin}: {key}"),
                        talos: talos.clone(),
                    });
                }
            }
        }
        (refusals, warnings)
    }

    /// A patch can mend its base, so the faults are sought in what each role, selector and node would get.
    fn faults_with_patches(&self, spec: &ClusterSpec) -> Vec<String> {
        let names = self.mentioned_nodes();
        let faults_of = |name: &str, role, selector, talos| {
            let subject = Subject { name, role, labels: SubjectLabels::Assumed(selector) };
            let (config, is_complete) = match self.for_node(&subject).ok()?? {
                NodeDeclaration::Whole(config) => (config, !name.is_empty() || names.is_empty()),
                NodeDeclaration::Patches(overlay) => {
                    (overlay.applied_to(&Overlay::stand_in(role, &[])).ok()?, false)
                }
            };
            let mut faults = config.faults(Host { talos, role: config.role(), platform: None });
            faults.retain(|fault| is_complete || !fault.is_omission);
            Some(faults)
        };
        let (mut found, mut refusals) = (Vec::new(), Vec::new());
        let mut add = |whom: String, faults: Vec<Fault>| {
            for fault in faults {
                if !fault.is_among(&found) {
                    refusals.push(format!("the config for {whom}: {fault}"));
                    found.push(fault);
                }
            }
        };
        for role in [Role::ControlPlane, Role::Worker] {
            for selector in [None].into_iter().chain(self.label_selectors().map(Some)) {
                let faults = faults_of("", role, selector, spec.talos_for(&Slot::Class(role)));
                add(format!("the role {role}"), faults.unwrap_or_default());
            }
        }
        for name in &names {
            let talos = spec.talos_for(&Slot::Node((*name).clone()));
            let of_roles = [Role::ControlPlane, Role::Worker].map(|role| faults_of(name, role, None, talos));
            add((*name).clone(), of_roles.into_iter().flatten().reduce(common_faults).unwrap_or_default());
        }
        refusals
    }

    /// The faults that one source has whichever node it is for.
    fn faults_in(&self, slot: &Slot, talos: Option<&Version>) -> Vec<Fault> {
        let host = |role| Host { talos, role, platform: None };
        let source = match slot {
            Slot::Class(role) => {
                let mut faults =
                    self.bases.get(role).map(|base| base.faults(host(base.role()))).unwrap_or_default();
                // The nodes' own files may add what the base leaves out.
                faults.retain(|fault| !fault.is_omission || self.nodes.is_empty());
                return faults;
            }
            Slot::Node(name) => self.nodes.get(name).map(|source| source.bytes.as_slice()),
        };
        if let Ok(Some(whole)) = config::render_node(None, source) {
            return whole.faults(host(whole.role()));
        }
        // Only the cluster knows the node's class, so a patch is blamed for what it adds to every base. It is
        // judged as a control plane's, because a worker has no use for the settings that those rules are about.
        let host = host(Some(Role::ControlPlane));
        let added_to_each = self.bases.values().filter_map(|base| {
            let (mut added, existing) =
                (config::render_node(Some(base), source).ok()??.faults(host), base.faults(host));
            added.retain(|fault| !fault.is_among(&existing));
            Some(added)
        });
        added_to_each.reduce(common_faults).unwrap_or_default()
    }

    pub fn of_patch(source: ConfigSource) -> Result<Self, DeclaredError> {
        let outline = Patch::parse(&source.bytes).and_then(|_| Outline::read(&source.bytes));
        let outline = outline.map_err(|error| blame(&source.origin, error))?;
        Ok(Self {
            hash: sha256_hex(&source.bytes),
            bases: BTreeMap::new(),
            nodes: BTreeMap::new(),
            own_bases: BTreeSet::new(),
            patches: None,
            key: OwnershipKey::default(),
            documents: Vec::new(),
            keys: [(ANY_NODE, (source.origin.clone(), outline.keys))].into(),
            patch: Some(source),
        })
    }

    /// The config for a machine that joins the cluster, and so has no labels yet.
    pub(crate) fn for_new_node(&self, name: &str, role: Role) -> Result<Config, DeclaredError> {
        if !name.is_empty() && !self.mentioned_nodes().iter().any(|mentioned| *mentioned == name) {
            return Err(DeclaredError::NothingForNode(name.into()));
        }
        match self.for_node(&Subject { name, role, labels: SubjectLabels::Known(&BTreeMap::new()) })? {
            Some(NodeDeclaration::Whole(config)) => Ok(config),
            Some(NodeDeclaration::Patches(_)) => Err(DeclaredError::OnlyPatches(role)),
            None => Err(DeclaredError::NothingForClass(role)),
        }
    }
}

fn common_faults(mut all: Vec<Fault>, next: Vec<Fault>) -> Vec<Fault> {
    all.retain(|fault| fault.is_among(&next));
    all
}
