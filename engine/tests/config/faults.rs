//! Configs that Talos rejects, or accepts and then cannot boot with.

use driftlog_engine::{
    config::{Config, ConfigSource, Host, Slot},
    decide::DeclaredConfig,
    model::{Role, Version},
    spec::ClusterSpec,
};

use crate::*;

const NOTHING: [&str; 0] = [];
const CRI_FILE: &str = "{op: create, path: /etc/cri/conf.d/20-customization.part}";

fn on_metal<'a>(config: &Config, talos: &'a Version) -> Host<'a> {
    Host { talos: Some(talos), role: config.role(), platform: Some("metal") }
}

/// The path in each sentence.
fn paths<T: ToString>(sentences: Vec<T>) -> Vec<String> {
    sentences.iter().map(|sentence| sentence.to_string().split('`').nth(1).unwrap().to_owned()).collect()
}

fn faults(config: &Config, talos: &str) -> Vec<String> {
    paths(config.faults(on_metal(config, &talos.parse().unwrap())))
}

#[test]
fn what_fails_a_boot_or_a_validation_is_named() {
    let files = |entries: &str| format!("machine: {{files: [{entries}]}}");
    for (patch, path) in [
        (&*files("{op: create, path: /var/a}, {op: create, path: /srv/a}"), "machine.files[1]"),
        (&files("{op: create, path: /variable}"), "machine.files[0]"),
        (&files("{op: create, path: /etc/kubernetes/manifests/a/b}"), "machine.files[0]"),
        (&files("{path: /var/a}"), "machine.files[0]"),
        (&files(&format!("{CRI_FILE}, {CRI_FILE}")), "machine.files[1]"),
        ("machine: {env: {'': a}}", "machine.env.<hidden>"),
        ("machine: {kubelet: {extraArgs: {config: a, v: 2}}}", "machine.kubelet.extraArgs.config"),
        ("cluster: {apiServer: {extraArgs: {etcd-servers: a}}}", "cluster.apiServer.extraArgs.etcd-servers"),
        ("cluster: {etcd: {extraArgs: {data-dir: a}}}", "cluster.etcd.extraArgs.data-dir"),
        ("cluster: {network: {podSubnets: [10.244.0.0]}}", "cluster.network.podSubnets[0]"),
        ("machine: {install: {extraKernelArgs: [a]}}", "machine.install.extraKernelArgs"),
        ("machine: {install: {disk: {$patch: delete}}}", "machine.install"),
        (&document("HostnameConfig", "hostname: a"), "HostnameConfig"),
        ("machine: {network: {hostname: a}}", "machine.network.hostname"),
    ] {
        assert_eq!(faults(&control_plane(patch), "1.13.9"), [path], "{patch}");
    }
    assert_eq!(
        faults(&worker("cluster: {etcd: {advertisedSubnets: [10.0.0.0/8]}}"), "1.13.9"),
        ["cluster.etcd"]
    );
    for patch in [
        "",
        &files(&format!("{CRI_FILE}, {{op: overwrite, path: /etc/a}}, {{op: create, path: //var/a}}")),
        &files("{op: create, path: /etc/kubernetes/manifests/a.yaml}"),
        &document("HostnameConfig", "auto: 'off', hostname: a"),
        "machine: {features: {stableHostname: false}}",
    ] {
        for talos in ["1.12.6", "1.14.0"] {
            assert_eq!(
                [faults(&control_plane(patch), talos), faults(&worker(patch), talos)],
                [NOTHING; 2],
                "{patch}"
            );
        }
    }
    let overrides = |value| {
        let patch = format!("machine: {{type: worker, baseRuntimeSpecOverrides: {value}}}");
        faults(&config(&(patch + &document("CRIBaseRuntimeSpecConfig", "overrides: {a: b}"))), "1.14.0")
    };
    assert_eq!([overrides("{a: b}"), overrides("{}")], [vec!["machine.baseRuntimeSpecOverrides"], vec![]]);
    assert_eq!(faults(&worker("cluster: {apiServer: {extraArgs: {etcd-servers: a}}}"), "1.13.9"), NOTHING);
}

#[test]
fn an_api_server_document_needs_its_authorizers() {
    let moved =
        "cluster: {apiServer: {$patch: delete}}".to_owned() + &document("KubeAPIServerConfig", "image: a");
    let with_node = moved + &document("KubeAuthorizerConfig", "name: node, type: Node");
    assert_eq!(faults(&control_plane(&with_node), "1.14.0"), ["KubeAPIServerConfig"]);
    let with_both = with_node + &document("KubeAuthorizerConfig", "name: rbac, type: RBAC");
    assert_eq!(faults(&control_plane(&with_both), "1.14.0"), NOTHING);
}

#[test]
fn a_fault_that_the_node_has_already_counts_only_if_it_fails_the_boot() {
    let talos = "1.13.9".parse().unwrap();
    let after = |live: &Config| {
        paths(patched(live, "machine: {nodeLabels: {a: b}}").faults_after(live, on_metal(live, &talos)))
    };
    assert_eq!(after(&worker("machine: {install: {extraKernelArgs: [a]}}")), NOTHING);
    assert_eq!(
        after(&worker("machine: {kubelet: {extraArgs: {config: a}}}")),
        ["machine.kubelet.extraArgs.config"]
    );
}

#[test]
fn a_hop_is_checked_against_the_talos_that_it_boots() {
    let obstacles = |patch: &str, from: &str, to: &str, installs| {
        let live = control_plane(patch);
        paths(live.obstacles_to(&to.parse().unwrap(), on_metal(&live, &from.parse().unwrap()), installs))
    };
    for (patch, path) in [
        (
            "cluster: {apiServer: {extraArgs: {tls-min-version: a}}}",
            "cluster.apiServer.extraArgs.tls-min-version",
        ),
        ("cluster: {etcd: {extraArgs: {feature-gates: a}}}", "cluster.etcd.extraArgs.feature-gates"),
        ("cluster: {etcd: {image: 'r.example/etcd:v3.5.21'}}", "cluster.etcd.image"),
        ("cluster: {network: {$patch: delete}}", "cluster.network"),
        ("cluster: {secretboxEncryptionSecret: {$patch: delete}}", "cluster.secretboxEncryptionSecret"),
    ] {
        assert_eq!(obstacles(patch, "1.12.6", "1.13.9", true), NOTHING, "{patch}");
        assert_eq!(obstacles(patch, "1.13.9", "1.14.0", true), [path]);
    }
    let kernel_arguments = "machine: {install: {extraKernelArgs: [a]}}";
    assert_eq!(obstacles(kernel_arguments, "1.13.2", "1.13.9", true), ["machine.install.extraKernelArgs"]);
    assert_eq!(obstacles(kernel_arguments, "1.13.9", "1.13.2", false), NOTHING);
    assert_eq!(obstacles("", "1.13.9", "1.12.6", false), NOTHING);
    assert_eq!(
        obstacles("", "1.12.6", "1.11.6", false),
        ["machine.install.grubUseUKICmdline", "HostnameConfig"]
    );
    let list = "machine: {kubelet: {extraArgs: {a: [b, c]}}}";
    assert_eq!(obstacles(list, "1.13.9", "1.12.6", false), ["machine.kubelet.extraArgs.a"]);
    assert_eq!(obstacles("machine: {future: a}", "1.15.0", "1.14.0", false), ["machine.future"]);
}

#[test]
fn check_blames_the_file_that_brings_the_fault() {
    let refusals = |worker: &str, node: &str| {
        let source = |origin: &str, text: &str| ConfigSource { origin: origin.into(), bytes: text.into() };
        let sources = [
            (Slot::Class(Role::ControlPlane), source("controlplane.yaml", CONTROL_PLANE)),
            (Slot::Class(Role::Worker), source("worker.yaml", worker)),
            (Slot::Node("a".into()), source("a.yaml", node)),
        ];
        let (refusals, _) =
            DeclaredConfig::parse(&sources.into()).unwrap().check_keys(&ClusterSpec::default());
        Vec::from_iter(refusals.iter().map(|refusal| refusal.split(':').next().unwrap().to_owned()))
    };
    let (outside, label) =
        ("machine: {files: [{op: create, path: /srv/a}]}", "machine: {nodeLabels: {a: b}}");
    assert_eq!(refusals(&worker(outside).to_yaml(), label), ["worker.yaml"]);
    for node in [
        outside,
        &worker(outside).to_yaml(),
        &document("HostnameConfig", "hostname: a"),
        "cluster: {scheduler: {extraArgs: {config: a}}}",
    ] {
        assert_eq!(refusals(WORKER, node), ["a.yaml"], "{node}");
    }
    // Each is right for one of the two classes.
    for node in
        ["cluster: {etcd: {advertisedSubnets: [10.0.0.0/8]}}", &document("KubeNodeConfig", "labels: {a: b}")]
    {
        assert_eq!(refusals(WORKER, node), NOTHING, "{node}");
    }
}
