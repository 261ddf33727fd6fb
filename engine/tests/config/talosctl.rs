//! The real talosctl as the judge, through its offline commands.

use std::{fs, process::Command, sync::LazyLock};

use driftlog_engine::{
    config::{Config, Patch},
    model::Component,
};

use crate::*;

/// Runs talosctl in a folder that holds the files.
fn run(arguments: &[&str], files: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let output =
        Command::new("talosctl").args(arguments).current_dir(&folder).env("HOME", folder.path()).output();
    let output = output.expect("these tests need talosctl on PATH; see scripts/tools");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn patch(base: &str, patches: &[&str]) -> Result<String, String> {
    let names: Vec<String> = (0..patches.len()).map(|number| format!("@{number}.yaml")).collect();
    let mut arguments = vec!["machineconfig", "patch", "base.yaml"];
    arguments.extend(names.iter().flat_map(|name| ["--patch", name.as_str()]));
    let mut files = vec![("base.yaml", base)];
    files.extend(names.iter().map(|name| &name[1..]).zip(patches.iter().copied()));
    run(&arguments, &files)
}

/// The text as Talos decodes it, in Talos's own spelling.
pub fn reencoded(text: &str) -> String {
    patch(text, &["machine: {}"]).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// With real keys, and with its comments and examples.
static GENERATED: LazyLock<String> = LazyLock::new(|| {
    let arguments = ["gen", "config", "demo", "https://192.0.2.10:6443", "-t", "controlplane", "-o", "-"];
    run(&arguments, &[]).unwrap()
});

#[track_caller]
fn assert_agrees(base: &str, patches: &[&str]) {
    let theirs = patch(base, patches).unwrap_or_else(|error| panic!("{error}\n{patches:#?}"));
    let ours = patches.iter().fold(config(base), |config, patch| patched(&config, patch));
    assert_same(&ours, &config(&theirs), &format!("{patches:#?}\n{theirs}"));
}

#[test]
fn a_generated_config_survives_being_rewritten() {
    let written = config(&GENERATED).to_yaml();
    assert_eq!(reencoded(&written), reencoded(&GENERATED));
    assert_eq!(config(&reencoded(&GENERATED)).hash(), config(&GENERATED).hash());
    assert!(Patch::parse(GENERATED.as_bytes()).unwrap().is_whole_config());
}

#[test]
fn a_new_image_is_all_that_changes_and_the_config_still_validates() {
    let image = "registry.k8s.io/kube-scheduler:v1.35.3";
    let ours = config(&GENERATED).with_image(Component::Scheduler, image).to_yaml();
    let theirs = patch(&GENERATED, &[&format!("cluster: {{scheduler: {{image: '{image}'}}}}")]).unwrap();
    assert_eq!(reencoded(&ours), theirs);
    run(&["validate", "--mode", "metal", "--config", "config.yaml"], &[("config.yaml", &ours)]).unwrap();
}

#[test]
fn awkward_spellings_mean_to_talos_what_they_mean_here() {
    let text = include_str!("spellings.yaml").trim_end();
    let theirs = reencoded(text);
    assert_same(&config(text), &config(&theirs), &theirs);
    assert_eq!(reencoded(&config(text).to_yaml()), theirs);
}

#[test]
fn zero_values_merge_alike() {
    let first =
        "machine: {nodeLabels: {a: b, c: d}, time: {bootTimeout: 1m}, kubelet: {extraConfig: {a: b, c: ~}}}"
            .to_owned()
            + &document("BondConfig", "name: bond0, miimon: 100, mtu: 1500")
            + &document("EthernetConfig", "name: eth0, features: {a: true}")
            + &document("NetworkDefaultActionConfig", "ingress: block");
    let second = "machine: {nodeLabels: {a: '', c: ~, e: ~}, time: {bootTimeout: 0s}, \
                  kubelet: {extraConfig: {a: '', c: 0, d: ~, e: []}}}\n\
                  cluster: {network: {podSubnets: []}, apiServer: {auditPolicy: {}}}"
        .to_owned()
        + &document("BondConfig", "name: bond0, miimon: 0, mtu: 0")
        + &document("EthernetConfig", "name: eth0, features: {a: false, b: false}")
        + &document("NetworkDefaultActionConfig", "ingress: accept");
    assert_agrees(CONTROL_PLANE, &[&first, &second]);
}

#[test]
fn repeats_within_one_patch_merge_alike() {
    let twice = "machine: {network: {interfaces: [{interface: a, mtu: 1}, {interface: a, dhcp: true}]}}";
    assert_agrees(WORKER, &[twice]);
    assert_agrees("version: v1alpha1\nmachine: {type: worker}", &[twice]);
}

#[test]
fn deleting_and_setting_again_in_one_file_works_alike() {
    let link = |fields| document("LinkConfig", fields);
    let first = "machine: {certSANs: [a]}".to_owned()
        + &link("name: a, mtu: 1400, up: true")
        + &link("name: b, mtu: 1400, addresses: [{address: '2001:db8::1/64'}, {address: 192.0.2.1/24}]");
    let second = "machine: {certSANs: [b]}\n---\nmachine: {certSANs: {$patch: delete}}".to_owned()
        + &link("name: a, $patch: delete")
        + &link("name: a, up: false")
        + &link("name: b, mtu: {$patch: delete}, addresses: [{address: 192.0.2.1/24, $patch: delete}]");
    assert_agrees(WORKER, &[&first, &second]);
}

#[test]
fn anchors_reach_across_documents_alike() {
    let patch = "machine: {certSANs: &names [a], nodeLabels: {a: &host one}}\n\
                 cluster: {clusterName: &host two}\n---\n\
                 {apiVersion: v1alpha1, kind: StaticHostConfig, name: &ip 192.0.2.1, hostnames: *names}\n---\n\
                 {apiVersion: v1alpha1, kind: StaticHostConfig, name: 192.0.2.2, hostnames: [*host, *ip]}";
    assert_agrees(WORKER, &[patch]);
}

#[test]
fn all_json_patch_operations_work_alike() {
    let operations = r#"[
        {"op": "add", "path": "/machine/certSANs", "value": ["a", "b", "c"]},
        {"op": "add", "path": "/machine/certSANs/-1", "value": "d"},
        {"op": "add", "path": "/machine/certSANs/0", "value": "e"},
        {"op": "remove", "path": "/machine/certSANs/-2"},
        {"op": "replace", "path": "/machine/certSANs/1", "value": "f"},
        {"op": "copy", "from": "/machine/certSANs", "path": "/cluster/apiServer/certSANs"},
        {"op": "move", "from": "/cluster/clusterName", "path": "/machine/nodeLabels/a~1b~0c"},
        {"op": "test", "path": "/machine/features/kubePrism/port", "value": 7445}
    ]"#;
    assert_agrees(CONTROL_PLANE, &[&document("HostnameConfig", "$patch: delete"), operations]);
}

#[test]
fn both_refuse_the_same_mistakes() {
    let base = WORKER.split("---").next().unwrap();
    let rivals = document("LinkConfig", "name: a") + &document("BondConfig", "name: a");
    for (mistake, cause) in [
        ("machine: {install: {wipe: 'true'}}", "machine.install.wipe: expected true or false"),
        ("machine: {features: {kubePrism: {port: '7445'}}}", "port: expected a whole number"),
        ("machine: {time: {bootTimeout: 60}}", "bootTimeout: expected a duration"),
        ("machine: {ca: {crt: '!'}}", "machine.ca.crt: expected base64"),
        ("machine: {certSANs: a}", "machine.certSANs: expected a list"),
        ("machine: {files: [{permissions: rw}]}", "machine.files[0].permissions: expected a file mode"),
        ("machine: {install: {$patch: replace}}", "can only be `delete`"),
        ("machine: {network: {interfaces: [{interface: a, $patch: delete}]}}", "no item matches"),
        ("machine: {network: {interfaces: [{interface: a, mtu: {$patch: delete}}]}}", "inside a list item"),
        ("machine: {type: a, type: b}", "line 1: this key appears twice"),
        ("kind: HostnameConfig", "no `apiVersion`"),
        (&rivals, "BondConfig/a: a LinkConfig has the same name"),
        ("[{op: remove, path: /machine/time}]", "operation 1, on machine.time"),
        ("[{op: add, path: /machine/time/servers, value: []}]", "no such parent"),
        ("[{op: test, path: /machine/type, value: init}]", "than the `test` operation expects"),
    ] {
        let ours: Result<Config, _> =
            Patch::parse(mistake.as_bytes()).and_then(|patch| config(base).patched(&patch));
        let error = ours.expect_err(mistake).to_string();
        assert!(error.contains(cause), "{mistake}: {error}");
        assert!(patch(base, &[mistake]).is_err(), "talosctl accepts {mistake}");
    }
}
