//! What `driftlog import` writes: the versions and machine configs of a cluster as it runs now.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    config::{self, Config, Factored, Patch, Slot},
    decide::Readings,
    model::{Role, Version},
    spec::Identity,
    state::State,
};

#[derive(Default)]
pub struct Imported {
    /// YAML texts, which hold the cluster's secrets.
    pub configs: BTreeMap<Slot, String>,
    pub cluster_name: String,
    pub identity: Option<Identity>,
    pub nodes: Vec<String>,
    pub talos: BTreeSet<Version>,
    pub kubernetes: BTreeSet<Version>,
    /// The nodes that are left out, and why.
    pub missing: BTreeMap<String, String>,
}

impl Imported {
    /// Takes the settings that all nodes or a role share out of the bases, and returns them as patches.
    pub fn factor(&mut self) -> BTreeMap<Option<Role>, String> {
        let mut bases = BTreeMap::new();
        for (slot, text) in &self.configs {
            match slot {
                Slot::Class(role) => bases.extend(Config::parse(text.as_bytes()).map(|base| (*role, base))),
                // A node's whole config has those settings too, and would get their list items twice.
                Slot::Node(_) if Patch::parse(text.as_bytes()).is_ok_and(|own| own.is_whole_config()) => {
                    return BTreeMap::new();
                }
                Slot::Node(_) => {}
            }
        }
        let Some(Factored { bases, patches }) = config::factor(&bases) else { return BTreeMap::new() };
        self.configs.extend(bases.into_iter().map(|(role, text)| (Slot::Class(role), text)));
        patches
    }
}

/// A node is imported only if its texts, parsed again and rendered, give exactly its live config.
pub fn import(state: &State, cluster: &str, readings: &Readings) -> Imported {
    let mut imported = Imported { identity: state.identity(cluster), ..Imported::default() };
    let Some(cluster) = state.clusters.get(cluster) else { return imported };
    imported.cluster_name =
        readings.talos.iter().flatten().map(|talos| talos.cluster_name.as_str()).collect();
    let reading = |address: &String| readings.machines.get(address).map(|sample| sample.result.as_ref());
    let silence = |address: Option<&String>| match address.and_then(reading) {
        Some(Err(outage)) => format!("it does not answer ({outage})"),
        _ => "it does not answer".to_owned(),
    };
    let kubernetes = readings.kubernetes.as_ref().and_then(|sample| sample.result.as_ref().ok());
    for name in cluster.unidentified.keys() {
        let address = kubernetes.and_then(|found| found.nodes.get(name)?.address.as_ref());
        imported.missing.insert(name.clone(), silence(address));
    }
    let mut classes = BTreeMap::<Role, BTreeMap<String, Config>>::new();
    for (id, node) in &cluster.nodes {
        let facts = &node.facts;
        imported.talos.insert(facts.build.talos.clone());
        imported.kubernetes.extend(facts.kubernetes().map(|(_, version)| version.clone()));
        let machine = reading(&facts.address).and_then(Result::ok).filter(|machine| machine.id == *id);
        match machine.map(|machine| &machine.config) {
            Some(Ok(live)) => {
                let class = classes.entry(facts.role).or_default();
                class.insert(facts.name.clone(), live.active.as_ref().clone());
            }
            Some(Err(why)) => _ = imported.missing.insert(facts.name.clone(), why.to_string()),
            None => _ = imported.missing.insert(facts.name.clone(), silence(Some(&facts.address))),
        }
    }
    for (role, configs) in classes {
        let mut split = config::split(&configs);
        let base = Config::parse(split.base.as_bytes()).ok();
        for (name, live) in configs {
            let own = split.nodes.remove(&name);
            let rendered = config::render_node(base.as_ref(), own.as_deref().map(str::as_bytes));
            if rendered.is_ok_and(|rendered| rendered == Some(live)) {
                imported.nodes.push(name.clone());
                imported.configs.extend(own.map(|text| (Slot::Node(name), text)));
            } else {
                imported.missing.insert(name, "no patch reproduces its config".into());
            }
        }
        imported.configs.insert(Slot::Class(role), split.base);
    }
    imported
}
