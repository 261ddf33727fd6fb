use std::collections::BTreeMap;

use driftlog_engine::config::{Config, Identity, Patch, Split, render_node, split};

use crate::*;

/// Splits the configs, naming them `0`, `1` and so on, and checks that each comes back.
#[track_caller]
pub fn round_trip(configs: &[Config]) -> Split {
    let named: BTreeMap<String, Config> =
        configs.iter().enumerate().map(|(number, config)| (number.to_string(), config.clone())).collect();
    let split = split(&named);
    for (name, expected) in &named {
        let own = split.nodes.get(name).map(String::as_bytes);
        assert_same(&render_node(Some(&config(&split.base)), own).unwrap().unwrap(), expected, name);
    }
    split
}

fn node(number: u8) -> Config {
    control_plane(
        &(format!(
            "machine: {{nodeLabels: {{site: north, rack: r{number}}}, time: {{servers: [a, b{number}]}}, \
             network: {{interfaces: [{{interface: eth1, addresses: [198.51.100.{number}/24]}}]}}}}\n\
             cluster: {{apiServer: {{admissionControl: [{{name: PodSecurity, configuration: {{n: {number}}}}}]}}}}"
        ) + &document("HostnameConfig", &format!("auto: 'off', hostname: node{number}"))
            + &document("LinkConfig", &format!("name: eth0, addresses: [{{address: 192.0.2.{number}/24}}]"))
            + &document("Layer2VIPConfig", "name: 192.0.2.100, link: eth0")
            + &document("KmsgLogConfig", &format!("name: a, url: 'tcp://192.0.2.6{number}:5140/'"))
            + &document(
                "UserVolumeConfig",
                &format!("name: a, provisioning: {{minSize: 1GB, maxSize: {number}GB}}"),
            )),
    )
}

#[test]
fn the_base_holds_what_is_shared_and_talosctl_agrees_with_the_patches() {
    let nodes = [node(1), node(2)];
    let split = round_trip(&nodes);
    assert_eq!(config(&split.base).identity(), Identity::default());
    for shared in ["site: north", "Layer2VIPConfig", "enforce: baseline", "token", "- a\n"] {
        assert!(split.base.contains(shared) && !split.nodes["0"].contains(shared), "{shared}");
    }
    for (patch, expected) in split.nodes.values().zip(&nodes) {
        assert_same(&config(&talosctl::patch(&split.base, &[patch]).unwrap()), expected, patch);
    }
}

#[test]
fn a_lone_node_still_keeps_its_identity_out_of_the_base() {
    let split = round_trip(&[node(1)]);
    assert_eq!(config(&split.base).identity(), Identity::default());
    assert!(split.base.contains("rack: r1") && !split.base.contains("/dev/sda"));
    assert_same(&config(&talosctl::patch(&split.base, &[&split.nodes["0"]]).unwrap()), &node(1), "talosctl");
}

#[test]
fn a_node_that_equals_the_base_needs_no_patch() {
    let split = round_trip(&[config(WORKER), worker("machine: {nodeLabels: {a: b}}")]);
    assert_eq!(split.nodes, BTreeMap::from([("1".into(), "machine:\n  nodeLabels:\n    a: b\n".into())]));
}

#[test]
fn authorizers_in_another_order_come_back_in_that_order() {
    let chain = |names: [&str; 2]| {
        worker(&names.map(|name| document("KubeAuthorizerConfig", &format!("name: {name}"))).concat())
    };
    let split = round_trip(&[chain(["a", "b"]), chain(["b", "a"])]);
    assert!(!split.base.contains("KubeAuthorizerConfig"));
}

#[test]
fn a_node_that_no_patch_can_give_keeps_its_whole_config() {
    let with = |interfaces: &str| {
        config(
            &WORKER
                .replace("network: {}", &format!("network: {{nameservers: [a], interfaces: {interfaces}}}")),
        )
    };
    // A patch would merge the two items into one.
    let split = round_trip(&[with("[]"), with("[{interface: a}, {interface: a}]")]);
    assert!(Patch::parse(split.nodes["1"].as_bytes()).unwrap().is_whole_config());
}

#[test]
fn no_nodes_give_nothing() {
    assert_eq!(split(&BTreeMap::new()), Split::default());
}
