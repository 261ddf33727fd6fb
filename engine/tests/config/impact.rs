use driftlog_engine::{
    config::{Config, Impact, impact, refused_without_reboot},
    model::Component,
};

use crate::*;

/// Whether the change needs a reboot to take effect, and whether Talos refuses it without one.
fn reboot_and_refusal(live: &Config, wanted: &Config, talos: &str) -> (bool, bool) {
    let talos = talos.parse().unwrap();
    (!impact(live, wanted, &talos).reboot.is_empty(), refused_without_reboot(live, wanted, &talos))
}

fn impact_of(patch: &str) -> Impact {
    impact(&config(CONTROL_PLANE), &control_plane(patch), &"1.13.9".parse().unwrap())
}

#[test]
fn reboots_depend_on_the_release() {
    const AT_ONCE: (bool, bool) = (false, false);
    const REFUSED: (bool, bool) = (true, true);
    const ACCEPTED_BUT_IDLE: (bool, bool) = (true, false);
    for (patch, expected) in [
        ("machine: {nodeLabels: {a: b}, features: {kubePrism: {port: 1}}}", [AT_ONCE; 3]),
        (
            "machine: {kernel: {modules: [{name: a}]}}\ncluster: {apiServer: {extraArgs: {a: b}}}",
            [AT_ONCE; 3],
        ),
        (&document("KernelModuleConfig", "name: a, parameters: [b]"), [AT_ONCE; 3]),
        ("machine: {features: {imageCache: {localEnabled: true}}}", [AT_ONCE; 3]),
        ("machine: {controlPlane: {scheduler: {disabled: true}}}", [AT_ONCE; 3]),
        ("machine: {udev: {rules: [a]}}", [REFUSED, REFUSED, AT_ONCE]),
        ("machine: {files: [{path: /a}]}", [REFUSED, REFUSED, ACCEPTED_BUT_IDLE]),
        ("machine: {future: a}", [REFUSED, REFUSED, ACCEPTED_BUT_IDLE]),
        ("cluster: {etcd: {extraArgs: {a: b}}}", [ACCEPTED_BUT_IDLE; 3]),
        (
            "machine: {registries: {config: {ghcr.io: {auth: {password: a}}}}}",
            [ACCEPTED_BUT_IDLE, ACCEPTED_BUT_IDLE, AT_ONCE],
        ),
        (&document("EnvironmentConfig", "variables: {A: b}"), [ACCEPTED_BUT_IDLE; 3]),
    ] {
        let (without, with) = (config(CONTROL_PLANE), control_plane(patch));
        let found =
            ["1.8.4", "1.13.9", "1.14.0-rc.1"].map(|talos| reboot_and_refusal(&without, &with, talos));
        assert_eq!(found, expected, "{patch}");
    }
}

#[test]
fn a_loaded_module_changes_only_with_a_reboot() {
    let listed = |fields| worker(&format!("machine: {{kernel: {{modules: [{{{fields}}}]}}}}"));
    let documented = |fields| worker(&document("KernelModuleConfig", fields));
    let (before, after) = ("name: a", "name: a, parameters: [b]");
    assert_eq!(reboot_and_refusal(&listed(before), &listed(after), "1.13.9"), (true, false));
    assert_eq!(reboot_and_refusal(&documented(before), &documented(after), "1.14.0"), (true, false));
}

#[test]
fn talos_tells_an_empty_section_from_none() {
    let none = config("machine: {type: worker}");
    let features = config("machine: {type: worker, features: {kubePrism: {port: 1}}}");
    assert_eq!(reboot_and_refusal(&none, &features, "1.13.9"), (true, true));
    assert_eq!(reboot_and_refusal(&none, &features, "1.14.0"), (false, false));
    assert_eq!(
        reboot_and_refusal(&none, &config("machine: {type: worker, files: []}"), "1.13.9"),
        (false, true)
    );
    assert_eq!(
        reboot_and_refusal(&none, &config("machine: {type: 'worker', token: ''}"), "1.13.9"),
        (false, false)
    );
}

#[test]
fn what_could_cut_a_node_off_is_named() {
    let patch = "machine: {certSANs: [a], network: {nameservers: [a]}, sysctls: {net.a: 1, vm.a: 1}}"
        .to_owned()
        + &document("NetworkDefaultActionConfig", "ingress: block")
        + &document("WireguardConfig", "name: wg0, listenPort: 1")
        + &document("KmsgLogConfig", "name: a, url: b");
    let expected = [
        "machine.certSANs",
        "machine.network.nameservers",
        "machine.sysctls.net.a",
        "NetworkDefaultActionConfig.ingress",
        "WireguardConfig/wg0.listenPort",
    ];
    assert_eq!(impact_of(&patch), Impact { network: expected.map(String::from).into(), ..Impact::default() });
}

#[test]
fn type_disk_and_cluster_secrets_are_guarded() {
    let patch = "machine: {type: worker, install: {disk: /dev/vda, wipe: true}}\n\
                 cluster: {secretboxEncryptionSecret: {$patch: delete}, etcd: {ca: {crt: YQ==, key: YQ==}}}"
        .to_owned()
        + &document("DiscoveryIdentityConfig", "clusterSecret: a");
    assert_eq!(
        impact_of(&patch).guarded,
        [
            "cluster.etcd.ca.crt",
            "cluster.etcd.ca.key",
            "cluster.secretboxEncryptionSecret",
            "machine.install.disk",
            "machine.type",
            "DiscoveryIdentityConfig.clusterSecret",
        ]
    );
}

#[test]
fn restarts_of_static_pods_and_the_kubelet_are_named() {
    use Component::{ApiServer, ControllerManager, Scheduler};
    for (patch, pods, kubelet) in [
        ("machine: {nodeLabels: {a: b}}", &[][..], false),
        ("machine: {kubelet: {extraArgs: {v: 2}}}", &[], true),
        ("cluster: {apiServer: {extraArgs: {v: 2}}}", &[ApiServer], false),
        ("cluster: {controllerManager: {env: {A: b}}}", &[ControllerManager], false),
        ("cluster: {scheduler: {extraArgs: {v: 2}}}", &[ApiServer, Scheduler], false),
        ("cluster: {apiServer: {certSANs: [a]}}", &[ApiServer, ControllerManager, Scheduler], false),
        ("machine: {features: {kubePrism: {port: 1}}}", &[ApiServer, ControllerManager, Scheduler], true),
    ] {
        let found = impact_of(patch);
        assert_eq!(
            (Vec::from_iter(found.static_pods), found.restarts_kubelet),
            (pods.into(), kubelet),
            "{patch}"
        );
        assert!(impact(&config(WORKER), &worker(patch), &"1.13.9".parse().unwrap()).static_pods.is_empty());
    }
}

#[test]
fn an_unknown_key_or_kind_gets_the_careful_treatment() {
    for (patch, path) in [
        ("machine: {kubelet: {future: a}}", "machine.kubelet.future"),
        ("cluster: {future: {a: b}}", "cluster.future.a"),
        (&document("FutureConfig", "a: b"), "FutureConfig.a"),
        (&document("UserVolumeConfig", "name: a, future: b"), "UserVolumeConfig/a.future"),
    ] {
        let found = impact_of(patch);
        assert_eq!([found.guarded, found.network, found.reboot], [[path]; 3]);
    }
    assert_eq!(impact_of("machine: {kubelet: {extraConfig: {future: a}}}").guarded, [""; 0]);
}
