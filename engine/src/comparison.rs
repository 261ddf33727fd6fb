//! Declared machine configs beside live ones. Both hold secrets, so they stay in readings and out of the log.

use std::{collections::BTreeMap, fmt, sync::Arc};

use crate::{
    Machine, Readings, Role, Version, Warning,
    config::{self, Change, Config, Impact, KeyUse, Outline, Patch},
    sha256_hex,
};

/// What a file or a Secret is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Class(Role),
    Node(String),
}

/// Stands for a patch that is laid over every node's config.
const ANY_NODE: Slot = Slot::Node(String::new());

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Class(role) => role.fmt(f),
            Self::Node(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct ConfigSource {
    /// The file's or the Secret's name, for messages.
    pub origin: String,
    pub bytes: Vec<u8>,
}

impl fmt::Debug for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

pub type ConfigSources = BTreeMap<Slot, ConfigSource>;

#[derive(Debug)]
pub struct DeclaredConfig {
    pub(crate) hash: String,
    bases: BTreeMap<Role, Config>,
    pub(crate) nodes: BTreeMap<String, ConfigSource>,
    /// Laid over each node's live config, in place of the above.
    patch: Option<ConfigSource>,
    /// Sorted, such as `worker-1: UserVolumeConfig/data`.
    pub(crate) documents: Vec<String>,
    /// With the origin of each source.
    keys: BTreeMap<Slot, (String, Vec<KeyUse>)>,
}

impl DeclaredConfig {
    /// Finds everything that is wrong whichever node it is for. Errors name the source.
    pub fn parse(sources: &ConfigSources) -> Result<Self, String> {
        let (mut bases, mut nodes, mut hashes) = (BTreeMap::new(), BTreeMap::new(), String::new());
        let (mut documents, mut keys) = (Vec::new(), BTreeMap::new());
        // Classes sort first, so the bases are known when their patches come.
        for (slot, source) in sources {
            let refuse = |why: &dyn fmt::Display| crate::clip(&format!("{}: {why}", source.origin));
            let outline = Outline::read(&source.bytes).map_err(|error| refuse(&error))?;
            documents.extend(outline.documents.iter().map(|document| format!("{slot}: {document}")));
            keys.insert(slot.clone(), (source.origin.clone(), outline.keys));
            match slot {
                Slot::Class(role) => {
                    let base = Config::parse(&source.bytes).map_err(|error| refuse(&error))?;
                    hashes += &format!("{role}={};", base.hash());
                    bases.insert(*role, base);
                }
                Slot::Node(name) => {
                    let plain = config::unpack(&source.bytes).map_err(|error| refuse(&error))?;
                    Patch::parse(&plain).map_err(|error| refuse(&error))?;
                    let fits = |role| config::render_node(bases.get(&role), Some(&plain));
                    fits(Role::Worker)
                        .or_else(|_| fits(Role::ControlPlane))
                        .map_err(|error| refuse(&error))?;
                    hashes += &format!("{name}={};", sha256_hex(&plain));
                    nodes.insert(name.clone(), source.clone());
                }
            }
        }
        documents.sort();
        Ok(Self { hash: sha256_hex(hashes), bases, nodes, patch: None, documents, keys })
    }

    pub(crate) fn covers(&self, name: &str, role: Role) -> bool {
        self.bases.contains_key(&role) || self.nodes.contains_key(name)
    }

    /// The keys in a node's sources that not every Talos has, each with its file.
    fn keys_for(&self, name: &str, role: Role) -> impl Iterator<Item = (&String, &KeyUse)> {
        let sources =
            [Slot::Class(role), Slot::Node(name.to_owned()), ANY_NODE].map(|slot| self.keys.get(&slot));
        sources.into_iter().flatten().flat_map(|(origin, keys)| keys.iter().map(move |key| (origin, key)))
    }

    pub(crate) fn warnings_for(&self, name: &str, role: Role, talos: &Version) -> Vec<Warning> {
        let unknown = self.keys_for(name, role).filter(|(_, key)| key.may_be_new_in(talos));
        let warn = |(origin, key)| Warning::UnknownConfigKey {
            place: format!("{origin}: {key}"),
            talos: talos.clone(),
        };
        unknown.map(warn).collect()
    }

    /// Why Talos would refuse `rendered`, which is this node's. A key that the node's own file takes away is no fault.
    fn refusal(&self, rendered: &Config, name: &str, role: Role, talos: &Version) -> Option<String> {
        let used = rendered.keys();
        let without_places = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
        let is_used =
            |key: &KeyUse| used.iter().any(|other| without_places(&other.path) == without_places(&key.path));
        let mut keys = self.keys_for(name, role).filter(|(_, key)| is_used(key));
        keys.find_map(|(origin, key)| Some(crate::clip(&format!("{origin}: {}", key.refusal(Some(talos))?))))
    }

    /// The refusals and the warnings that need no cluster: against the versions that `spec` declares.
    pub fn check_keys(&self, spec: &crate::spec::ClusterSpec) -> (Vec<String>, Vec<Warning>) {
        let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
        for (slot, (origin, keys)) in &self.keys {
            let talos = spec.talos_for(slot);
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

    pub fn of_patch(source: ConfigSource) -> Result<Self, String> {
        let outline = Patch::parse(&source.bytes).and_then(|_| Outline::read(&source.bytes));
        let outline = outline.map_err(|error| crate::clip(&format!("{}: {error}", source.origin)))?;
        Ok(Self {
            hash: sha256_hex(&source.bytes),
            bases: BTreeMap::new(),
            nodes: BTreeMap::new(),
            documents: Vec::new(),
            keys: [(ANY_NODE, (source.origin.clone(), outline.keys))].into(),
            patch: Some(source),
        })
    }

    fn render_over(&self, live: &Config, name: &str, role: Role) -> Result<Option<Config>, String> {
        let Some(source) = &self.patch else { return self.render(name, role) };
        let patched = Patch::parse(&source.bytes).and_then(|patch| live.patched(&patch));
        patched.map(Some).map_err(|error| crate::clip(&format!("{} on {name}: {error}", source.origin)))
    }

    pub(crate) fn render(&self, name: &str, role: Role) -> Result<Option<Config>, String> {
        let own = self.nodes.get(name);
        let rendered = config::render_node(self.bases.get(&role), own.map(|source| source.bytes.as_slice()));
        rendered
            .map_err(|error| crate::clip(&format!("{}: {error}", own.map_or(name, |source| &source.origin))))
    }
}

/// A node's config as Talos shows it.
#[derive(Debug, PartialEq, Eq)]
pub struct LiveConfig {
    pub active: Arc<Config>,
    pub active_hash: String,
    /// What the next boot will use. Talos shows it from 1.10, and only once something is saved in this boot.
    pub saved_hash: Option<String>,
    pub saved_is_newer: bool,
    /// How often the active config has been replaced in this boot.
    pub replacements: u64,
    /// Boot-time settings that have changed since the first look in this boot.
    pub boot_changes: Vec<String>,
    /// The hash of the config that was seen before this one, and what changed from it.
    pub replaced: Option<(String, Vec<Change>)>,
}

/// One node's declared config against its live one.
#[derive(Debug)]
pub(crate) struct Compared {
    /// With the node's own versions, since only upgrades move those.
    pub wanted: Arc<Config>,
    pub wanted_hash: String,
    pub changes: Vec<Change>,
    pub impact: Impact,
    /// Talos would refuse to take it without a reboot.
    pub must_stage: bool,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    inputs: (Arc<DeclaredConfig>, Arc<LiveConfig>, String, Version),
    /// `Ok(None)` if nothing is declared for the node.
    pub(crate) result: Result<Option<Arc<Compared>>, String>,
}

impl Comparison {
    fn new(declared: &Arc<DeclaredConfig>, live: &Arc<LiveConfig>, machine: &Machine) -> Self {
        let talos = &machine.build.talos;
        let compare = |rendered: Config| {
            let wanted = rendered.with_versions_of(&live.active);
            let wanted_hash = wanted.hash();
            Arc::new(Compared {
                changes: live.active.diff(&wanted),
                impact: config::impact(&live.active, &wanted, talos),
                must_stage: config::refused_without_reboot(&live.active, &wanted, talos),
                // Most nodes are in sync, and a fleet's configs are most of its memory.
                wanted: if wanted_hash == live.active_hash { live.active.clone() } else { Arc::new(wanted) },
                wanted_hash,
            })
        };
        let result = declared
            .render_over(&live.active, &machine.name, machine.role)
            .map(|rendered| rendered.map(compare))
            .and_then(|compared| {
                // What a node already runs, it has accepted.
                let differing = compared.as_ref().filter(|compared| compared.wanted_hash != live.active_hash);
                let refusal = differing
                    .and_then(|new| declared.refusal(&new.wanted, &machine.name, machine.role, talos));
                refusal.map_or(Ok(compared), Err)
            });
        Self { inputs: (declared.clone(), live.clone(), machine.name.clone(), talos.clone()), result }
    }

    fn is_of(&self, declared: &Arc<DeclaredConfig>, live: &Arc<LiveConfig>, machine: &Machine) -> bool {
        let (was_declared, was_live, name, talos) = &self.inputs;
        Arc::ptr_eq(was_declared, declared)
            && Arc::ptr_eq(was_live, live)
            && (name, talos) == (&machine.name, &machine.build.talos)
    }
}

/// Configs that an operation brings, beside the live ones.
#[derive(Clone, Debug)]
pub struct Offer {
    pub(crate) config: Result<Arc<DeclaredConfig>, String>,
    pub(crate) comparisons: BTreeMap<String, Comparison>,
}

impl Offer {
    pub fn new(config: Result<DeclaredConfig, String>) -> Self {
        Self { config: config.map(Arc::new), comparisons: BTreeMap::new() }
    }
}

impl Readings {
    /// Call before deciding. Rendering is too slow to repeat at every decision, so only what changed is redone.
    pub fn compare_configs(&mut self) {
        let offered = self.offers.values_mut().map(|offer| (Some(&offer.config), &mut offer.comparisons));
        for (declared, comparisons) in offered.chain([(self.declared_config.as_ref(), &mut self.comparisons)])
        {
            let mut earlier = std::mem::take(comparisons);
            let Some(Ok(declared)) = declared else { continue };
            for (address, sample) in &self.machines {
                if let Ok(machine @ Machine { config: Ok(live), .. }) = &sample.result {
                    let kept = earlier
                        .remove(address)
                        .filter(|comparison| comparison.is_of(declared, live, machine));
                    comparisons.insert(
                        address.clone(),
                        kept.unwrap_or_else(|| Comparison::new(declared, live, machine)),
                    );
                }
            }
        }
    }
}
