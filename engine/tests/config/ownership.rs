//! Patches without a base: what is set, what is removed again, and what is never touched.

use std::collections::BTreeSet;

use driftlog_engine::config::{Overlay, OwnedValues, Ownership, OwnershipKey};
use proptest::prelude::*;

use crate::*;

/// A node, and what the log knows of it.
#[derive(Clone)]
struct Node {
    live: Config,
    owned: OwnedValues,
    key: OwnershipKey,
}

fn overlay(patches: &[impl AsRef<str>]) -> Overlay {
    let mut overlay = Overlay::default();
    patches.iter().for_each(|patch| overlay.add(&Patch::parse(patch.as_ref().as_bytes()).unwrap()).unwrap());
    overlay
}

impl Node {
    fn running(live: Config) -> Self {
        Self { live, owned: OwnedValues::new(), key: OwnershipKey([7; 32]) }
    }

    /// Records what is about to be sent, and returns it.
    fn prepare(&mut self, patches: &[impl AsRef<str>]) -> Config {
        let overlay = overlay(patches);
        let ownership = Ownership::new(&overlay, &self.live, &self.owned, &self.key, &[]);
        let wanted = ownership.wanted().unwrap();
        self.owned = ownership.before_sending(&wanted);
        wanted
    }

    fn rest(&mut self, patches: &[impl AsRef<str>]) {
        let overlay = overlay(patches);
        let ownership = Ownership::new(&overlay, &self.live, &self.owned, &self.key, &[]);
        self.owned = ownership.at_rest(&ownership.wanted().unwrap());
    }

    /// Returns what changed. At no moment after the first send is there anything more to send.
    #[track_caller]
    fn sync(&mut self, patches: &[impl AsRef<str>]) -> Vec<String> {
        self.rest(patches);
        let wanted = self.prepare(patches);
        assert_same(&self.prepare(patches), &wanted, "recording must not change what is sent");
        let changes = printed_diff(&self.live, &wanted);
        self.live = config(&wanted.to_yaml());
        assert_same(&self.prepare(patches), &self.live, "a second sync, in flight");
        self.rest(patches);
        assert_same(&self.prepare(patches), &self.live, "a second sync, at rest");
        changes
    }

    fn left(&self) -> Vec<&str> {
        self.owned.values().filter(|value| value.left).map(|value| value.path.as_str()).collect()
    }
}

const NONE: &[&str] = &[];
const SWAPPINESS: &str = "machine: {sysctls: {vm.swappiness: '10'}}";

#[test]
fn a_value_that_driftlog_set_is_removed_and_one_that_it_found_stays() {
    let original = worker(SWAPPINESS);
    let mut node = Node::running(original.clone());
    assert_eq!(
        node.sync(&[SWAPPINESS, "machine: {sysctls: {fs.nr_open: '5'}}"]),
        ["+ machine.sysctls.fs.nr_open: 5"]
    );
    assert_eq!(node.sync(NONE), ["- machine.sysctls.fs.nr_open: 5"]);
    assert_eq!(
        (node.live.to_yaml(), node.left()),
        (config(&original.to_yaml()).to_yaml(), vec!["machine.sysctls.vm.swappiness"])
    );
}

#[test]
fn a_value_that_someone_changed_stays() {
    let mut node = Node::running(config(WORKER));
    node.sync(&[SWAPPINESS]);
    node.live = patched(&node.live, "machine: {sysctls: {vm.swappiness: '60'}}");
    assert_eq!((node.sync(NONE), node.left()), (vec![], vec!["machine.sysctls.vm.swappiness"]));
}

#[test]
fn a_value_that_never_reached_the_node_is_not_driftlogs_when_someone_else_sets_it() {
    let mut node = Node::running(config(WORKER));
    node.prepare(&[SWAPPINESS]);
    node.rest(&[SWAPPINESS]);
    node.live = worker(SWAPPINESS);
    assert_eq!(node.sync(NONE), [""; 0]);
}

#[test]
fn a_document_that_someone_changed_stays_whole() {
    let volume = document("UserVolumeConfig", "name: data, provisioning: {minSize: 1GiB, maxSize: 2GiB}");
    let mut node = Node::running(config(WORKER));
    node.sync(&[&volume]);
    assert_eq!(node.clone().sync(NONE).len(), 2);
    node.live =
        patched(&node.live, &document("UserVolumeConfig", "name: data, provisioning: {maxSize: 3GiB}"));
    assert_eq!(node.sync(NONE), [""; 0]);
}

#[test]
fn a_lost_log_or_key_removes_nothing() {
    let mut node = Node::running(config(WORKER));
    node.sync(&[SWAPPINESS]);
    assert_eq!(Node { owned: OwnedValues::new(), ..node.clone() }.sync(NONE), [""; 0]);
    assert_eq!(Node { key: OwnershipKey([8; 32]), ..node }.sync(NONE), [""; 0]);
}

#[test]
fn what_is_recorded_holds_no_value_and_depends_on_the_key() {
    let patch = ["machine: {env: {TOKEN: hunter2}, install: {extraKernelArgs: [token=hunter2]}}"];
    let recorded = |key| {
        let mut node = Node { key: OwnershipKey([key; 32]), ..Node::running(config(WORKER)) };
        node.sync(&patch);
        node.owned
    };
    assert!(!serde_json::to_string(&recorded(1)).unwrap().contains("hunter2"));
    let hashes = |key| {
        BTreeSet::from_iter(
            recorded(key).into_iter().flat_map(|(place, value)| [vec![place], value.set].concat()),
        )
    };
    assert!(hashes(1).len() >= 4 && hashes(1).is_disjoint(&hashes(2)));
}

#[test]
fn list_items_keep_the_order_of_the_patch_and_other_items_stay() {
    let servers = |list: &str| format!("machine: {{time: {{servers: [{list}]}}}}");
    let mut node = Node::running(worker(&servers("own")));
    node.sync(&[servers("a, b")]);
    node.sync(&[servers("c, b")]);
    assert_same(&node.live, &worker(&servers("own, c, b")), "");
}

#[test]
fn an_edited_file_replaces_the_one_with_its_path() {
    let file =
        |content: &str| format!("machine: {{files: [{{path: /var/a, op: create, content: {content}}}]}}");
    let mut node = Node::running(worker(&file("old")));
    node.sync(&[file("new")]);
    assert_same(&node.live, &worker(&file("new")), "");
}

#[test]
fn a_json_patch_is_refused() {
    let patch = Patch::parse(b"[{op: add, path: /machine/certSANs/-, value: a}]").unwrap();
    assert!(Overlay::default().add(&patch).is_err());
}

#[test]
fn an_ignored_path_keeps_what_the_node_has_or_lacks() {
    let live = worker(
        "machine: {nodeLabels: {rack: live, rack.example/x: live}, network: {interfaces: [{interface: eth9, mtu: 9000}]}}",
    );
    let declared = worker(
        "machine: {env: {A: b}, nodeLabels: {rack: git}, network: {interfaces: [{interface: eth9, mtu: 1500, dhcp: true}]}}",
    );
    let paths = ["machine.nodeLabels.rack", "machine.env.A", "machine.network.interfaces[eth9].mtu"]
        .map(String::from);
    let wanted = declared.with_values_of(&live, &paths).unwrap();
    assert_eq!(
        printed_diff(&live, &wanted),
        ["+ machine.network.interfaces[eth9].dhcp: true", "- machine.nodeLabels.rack.example/x: live"]
    );
    assert!(!wanted.to_yaml().contains("env:"));
}

#[test]
fn only_paths_that_a_config_can_have_are_accepted() {
    let is_valid = |path: &&str| driftlog_engine::config::check_path(path).is_ok();
    let good = [
        "machine",
        "machine.sysctls.vm.swappiness",
        "machine.network.interfaces[eth0.5].mtu",
        "LinkConfig/eth0.mtu",
        "HostnameConfig.hostname",
    ];
    let bad = [
        "",
        "machine.sysctl",
        "machine.nodeLabels.*",
        "/machine/env",
        "machine.certSANs[0]",
        "machine.network.interfaces.mtu",
        "LinkConf",
    ];
    assert_eq!(Vec::from_iter(good.into_iter().chain(bad).filter(is_valid)), good);
}

/// Settings that patches declare, each with the start of the paths that it may change. `@` is 1, 2 or 3.
const SETTINGS: &[(&str, &str)] = &[
    ("machine.sysctls.a", "machine: {sysctls: {a: '@'}}"),
    ("machine.sysctls.b", "machine: {sysctls: {b: '@'}}"),
    ("machine.sysctls.found", "machine: {sysctls: {found: '@'}}"),
    ("machine.sysctls.a", "machine: {sysctls: {a: {$patch: delete}}}"),
    (
        "machine.registries.mirrors.ghcr.io",
        "machine: {registries: {mirrors: {ghcr.io: {endpoints: ['https://m@', 'https://m2']}}}}",
    ),
    ("machine.time.servers", "machine: {time: {servers: [t@]}}"),
    ("machine.kernel.modules", "machine: {kernel: {modules: [{name: m@, parameters: [p, q@, p]}]}}"),
    ("machine.kernel.modules", "machine: {kernel: {modules: [{name: m@, $patch: delete}]}}"),
    (
        "machine.kubelet.clusterDNS",
        "machine: {kubelet: {clusterDNS: {$patch: delete}}}\n---\nmachine: {kubelet: {clusterDNS: [10.0.0.@]}}",
    ),
    ("machine.kubelet.extraConfig.x", "machine: {kubelet: {extraConfig: {x: {y@: [@, @], z: 0}}}}"),
    (
        "machine.network.interfaces[eth8]",
        "machine: {network: {interfaces: [{interface: eth8, mtu: 150@, routes: [{gateway: 10.0.0.@}]}]}}",
    ),
    (
        "machine.network.interfaces[eth9].mtu",
        "machine: {network: {interfaces: [{interface: eth9, mtu: 150@}]}}",
    ),
    (
        "ExtensionServiceConfig/s",
        "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: s@, environment: [A=@]}",
    ),
    (
        "ExtensionServiceConfig/s",
        "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: s@, $patch: delete}",
    ),
];

/// These stand beside and inside what the settings declare.
const FOREIGN: &str = "machine: {sysctls: {foreign: '1'}, time: {servers: [foreign]}, kernel: {modules: [{name: foreign}]}, \
    network: {interfaces: [{interface: eth9, dhcp: true}]}, registries: {mirrors: {foreign.io: {endpoints: ['https://f']}}}}";

#[derive(Clone, Debug)]
enum Happening {
    Declare(Vec<(usize, u8)>),
    /// The daemon is killed after it has recorded, and the patches change before anything is sent.
    DeclareAndDie(Vec<(usize, u8)>),
    LoseLog,
}

fn texts(settings: &[(usize, u8)]) -> Vec<String> {
    settings.iter().map(|(which, number)| SETTINGS[*which].1.replace('@', &number.to_string())).collect()
}

fn happenings() -> impl Strategy<Value = Vec<Happening>> {
    let settings = || prop::collection::vec((0..SETTINGS.len(), 1..=3u8), 0..7);
    let happening = prop_oneof![
        8 => settings().prop_map(Happening::Declare),
        2 => settings().prop_map(Happening::DeclareAndDie),
        1 => Just(Happening::LoseLog),
    ];
    prop::collection::vec(happening, 1..7)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_series_of_edits_converges_and_changes_nothing_that_was_never_declared(happenings in happenings()) {
        let original = patched(&worker(FOREIGN), "machine: {sysctls: {found: '1'}}");
        let (mut node, mut ever_declared, mut remembers_all) = (Node::running(original.clone()), BTreeSet::new(), true);
        for happening in &happenings {
            match happening {
                Happening::LoseLog => (node.owned, remembers_all) = (OwnedValues::new(), false),
                Happening::DeclareAndDie(settings) => drop(node.prepare(&texts(settings))),
                Happening::Declare(settings) => {
                    ever_declared.extend(settings.iter().map(|(which, _)| SETTINGS[*which].0));
                    node.sync(&texts(settings));
                    // With the whole log, the node ends as if these had been its first patches.
                    let mut fresh = Node::running(original.clone());
                    fresh.sync(&texts(settings));
                    let sorted = |config: &Config| BTreeSet::from_iter(config.to_yaml().lines().filter(|line| !line.contains("found")).map(str::to_owned));
                    prop_assert!(!remembers_all || sorted(&node.live) == sorted(&fresh.live), "{:?}", printed_diff(&fresh.live, &node.live));
                }
            }
            for change in original.diff(&node.live) {
                prop_assert!(ever_declared.iter().any(|path| change.path.starts_with(path)), "{change}");
            }
            prop_assert_eq!(node.live.to_yaml().matches("foreign").count(), 4);
        }
        if remembers_all {
            node.sync(NONE);
            // The earlier value of a field that driftlog overwrote is in no log, so it cannot come back.
            let mut differences = printed_diff(&original, &node.live);
            differences.retain(|change| change != "- machine.sysctls.found: 1");
            prop_assert_eq!(differences, [""; 0]);
        }
    }
}
