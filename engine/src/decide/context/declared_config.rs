//! A cluster's declared machine configs, parsed. They hold secrets, so they stay out of the log.

use std::{collections::BTreeMap, fmt};

use crate::{
    config::{self, Config, ConfigSource, ConfigSources, Fault, Host, KeyUse, Outline, Patch, Slot},
    log::Warning,
    model::{Build, Role, Version, clip, sha256_hex},
    spec::ClusterSpec,
};

/// Stands for a patch that is laid over every node's config.
const ANY_NODE: Slot = Slot::Node(String::new());

#[derive(Debug)]
pub struct DeclaredConfig {
    pub(crate) hash: String,
    bases: BTreeMap<Role, Config>,
    pub(crate) nodes: BTreeMap<String, ConfigSource>,
    /// A patch that is applied to each node's live config. `bases` and `nodes` are then empty.
    patch: Option<ConfigSource>,
    /// Sorted, such as `worker-1: UserVolumeConfig/data`.
    pub(crate) documents: Vec<String>,
    /// The keys that each source uses, with the source's file or Secret.
    keys: BTreeMap<Slot, (String, Vec<KeyUse>)>,
}

impl DeclaredConfig {
    /// Finds everything that is wrong whichever node it is for. Errors name the source.
    pub fn parse(sources: &ConfigSources) -> Result<Self, String> {
        let (mut bases, mut nodes, mut hashes) = (BTreeMap::new(), BTreeMap::new(), String::new());
        let (mut documents, mut keys) = (Vec::new(), BTreeMap::new());
        // Classes sort first, so the bases are known when their patches come.
        for (slot, source) in sources {
            let refuse = |why: &dyn fmt::Display| clip(&format!("{}: {why}", source.origin));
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

    /// Why the node `name`, which runs `live`, must not be given its config `rendered`.
    pub(super) fn refusal(
        &self,
        rendered: &Config,
        live: &Config,
        name: &str,
        role: Role,
        build: &Build,
    ) -> Option<String> {
        self.unknown_key(rendered, name, role, &build.talos).or_else(|| {
            // The sync may be changing the node's role, and the rules are about the role that it will have.
            let host = Host::new(build, rendered.role().unwrap_or(role));
            let faults = rendered.faults_after(live, host);
            Some(clip(&format!("the config for {name}: {}", faults.first()?)))
        })
    }

    /// The first key in `rendered` that `talos` lacks. A key that the node's own file deletes does not count.
    fn unknown_key(&self, rendered: &Config, name: &str, role: Role, talos: &Version) -> Option<String> {
        let used = rendered.keys();
        let without_places = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
        let is_used =
            |key: &KeyUse| used.iter().any(|other| without_places(&other.path) == without_places(&key.path));
        let mut keys = self.keys_for(name, role).filter(|(_, key)| is_used(key));
        keys.find_map(|(origin, key)| Some(clip(&format!("{origin}: {}", key.refusal(Some(talos))?))))
    }

    /// Checks the keys against the Talos versions that `spec` declares, which needs no cluster.
    pub fn check_keys(&self, spec: &ClusterSpec) -> (Vec<String>, Vec<Warning>) {
        let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
        for (slot, (origin, keys)) in &self.keys {
            let talos = spec.talos_for(slot);
            refusals.extend(self.faults_in(slot, talos).iter().map(|fault| format!("{origin}: {fault}")));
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
        let common = |mut all: Vec<Fault>, next: Vec<Fault>| {
            all.retain(|fault| fault.is_among(&next));
            all
        };
        added_to_each.reduce(common).unwrap_or_default()
    }

    pub fn of_patch(source: ConfigSource) -> Result<Self, String> {
        let outline = Patch::parse(&source.bytes).and_then(|_| Outline::read(&source.bytes));
        let outline = outline.map_err(|error| clip(&format!("{}: {error}", source.origin)))?;
        Ok(Self {
            hash: sha256_hex(&source.bytes),
            bases: BTreeMap::new(),
            nodes: BTreeMap::new(),
            documents: Vec::new(),
            keys: [(ANY_NODE, (source.origin.clone(), outline.keys))].into(),
            patch: Some(source),
        })
    }

    pub(super) fn render_over(
        &self,
        live: &Config,
        name: &str,
        role: Role,
    ) -> Result<Option<Config>, String> {
        let Some(source) = &self.patch else { return self.render(name, role) };
        let patched = Patch::parse(&source.bytes).and_then(|patch| live.patched(&patch));
        patched.map(Some).map_err(|error| clip(&format!("{} on {name}: {error}", source.origin)))
    }

    pub(crate) fn render(&self, name: &str, role: Role) -> Result<Option<Config>, String> {
        let own = self.nodes.get(name);
        let rendered = config::render_node(self.bases.get(&role), own.map(|source| source.bytes.as_slice()));
        rendered.map_err(|error| clip(&format!("{}: {error}", own.map_or(name, |source| &source.origin))))
    }
}
