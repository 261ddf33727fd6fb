//! Moves the settings that people add to a config out of the bases, and into patches that hold no secret.

use std::collections::BTreeMap;

use super::{
    Config, Patch, PublicValues,
    address::{Address, Grain, Tree},
    emit,
    scalar::Value,
};
use crate::model::Role;

/// Each entry of these maps is a setting of its own.
const MAPS: &[&str] = &[
    "cluster.apiServer.extraArgs.*",
    "cluster.controllerManager.extraArgs.*",
    "cluster.etcd.extraArgs.*",
    "cluster.scheduler.extraArgs.*",
    "machine.kubelet.extraArgs.*",
    "machine.kubelet.extraConfig.*",
    "machine.nodeLabels.*",
    "machine.nodeTaints.*",
    "machine.registries.mirrors.*",
    "machine.sysctls.*",
    "machine.sysfs.*",
];

/// These move whole. What `talosctl gen config` writes by itself stays in the base.
const SETTINGS: &[&str] = &[
    "machine.kernel",
    "machine.kubelet.clusterDNS",
    "machine.kubelet.extraMounts",
    "machine.network.extraHostEntries",
    "machine.network.nameservers",
    "machine.network.searchDomains",
    "machine.time",
    "KernelModuleConfig",
    "NetworkDefaultActionConfig",
    "NetworkRuleConfig",
    "RegistryMirrorConfig",
    "ResolverConfig",
    "StaticHostConfig",
    "SysctlConfig",
    "SysfsConfig",
    "TimeSyncConfig",
];

/// YAML texts. Only the bases hold secrets.
pub struct Factored {
    pub bases: BTreeMap<Role, String>,
    /// Under `None`, the patch for all nodes. A patch that would be empty is left out.
    pub patches: BTreeMap<Option<Role>, String>,
}

/// `None` unless the texts, read again and merged, give each base back.
pub fn factor(bases: &BTreeMap<Role, Config>) -> Option<Factored> {
    let trees = BTreeMap::from_iter(bases.iter().map(|(role, base)| (*role, Tree::of(base))));
    let meaning = |tree: &Tree, address: &Address| Some(Value::of(tree.get(address)?, address.schema()));
    let (mut rests, mut patches) = (BTreeMap::new(), BTreeMap::<Option<Role>, Tree>::new());
    for (role, tree) in &trees {
        let mut rest = tree.clone();
        for address in tree.contents(Grain::Patch).keys().filter(|address| is_a_setting(address)) {
            let value = meaning(tree, address)?;
            if !tree.get(address).is_some_and(|node| PublicValues::default().allow_node(address, node)) {
                continue;
            }
            let is_shared = trees.values().all(|other| meaning(other, address).as_ref() == Some(&value));
            let patch = patches.entry((!is_shared).then_some(*role)).or_default();
            patch.set(address, tree.get(address)?.clone(), tree);
            rest.remove_and_prune(address, |above| above.segments.len() > 1);
        }
        rests.insert(*role, emit::documents(rest.0.iter().map(|document| &document.body)));
    }
    let text = |mut patch: Tree| {
        patch.remove(&Address::root(&Default::default()).key("version"));
        emit::documents(patch.0.iter().map(|document| &document.body))
    };
    let patches = BTreeMap::from_iter(patches.into_iter().map(|(whom, patch)| (whom, text(patch))));
    for (role, rest) in &rests {
        let mut config = Config::parse(rest.as_bytes()).ok()?;
        for patch in [None, Some(*role)].iter().filter_map(|whom| patches.get(whom)) {
            config = config.patched(&Patch::parse(patch.as_bytes()).ok()?).ok()?;
        }
        (config == bases[role]).then_some(())?;
    }
    Some(Factored { bases: rests, patches })
}

fn is_a_setting(address: &Address) -> bool {
    let is_at = |address: &Address| address.path().is_one_of(MAPS) || address.path().is_one_of(SETTINGS);
    is_at(address) && !address.parent().is_some_and(|parent| is_at(&parent))
}
