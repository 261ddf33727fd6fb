//! Guards compare what a node ends up with, wherever the config says it.

use driftlog_engine::config::{Config, guard_reason, impact};

use crate::*;

const NOTHING: [&str; 0] = [];

fn guarded(live: &Config, wanted: &Config) -> Vec<String> {
    impact(live, wanted, &"1.14.0".parse().unwrap()).guarded
}

/// A patch that deletes these fields of `cluster`.
fn without(fields: &[&str]) -> String {
    let deleted = Vec::from_iter(fields.iter().map(|field| format!("{field}: {{$patch: delete}}")));
    format!("cluster: {{{}}}", deleted.join(", "))
}

#[test]
fn a_setting_may_move_to_its_document_but_not_change_on_the_way() {
    for (fields, kind, moved, value) in [
        (
            &["ca"][..],
            "KubeAPIServerCAConfig",
            "issuingCA: {cert: \"fake-k8s-crt\\n\", key: fake-k8s-key}",
            "k8s-crt",
        ),
        (&["ca"], "KubeAPIServerCAConfig", "issuingCA: {cert: fake-k8s-crt, key: fake-k8s-key}", "k8s-key"),
        (
            &["aggregatorCA"],
            "KubeAggregatorCAConfig",
            "issuingCA: {cert: fake-aggregator-crt, key: fake-aggregator-key}",
            "aggregator-crt",
        ),
        (
            &["serviceAccount"],
            "KubeServiceAccountConfig",
            "issuer: {privateKey: fake-sa-key, issuerURL: 'https://192.0.2.10:6443'}",
            "192.0.2.10",
        ),
        (
            &["id", "secret"],
            "DiscoveryIdentityConfig",
            "clusterID: ZmFrZS1jbHVzdGVyLWlk, clusterSecret: ZmFrZS1jbHVzdGVyLXNlY3JldA==",
            "LWlk",
        ),
        (
            &["clusterName", "controlPlane"],
            "KubeClusterConfig",
            "clusterName: demo, endpoint: 'https://192.0.2.10:6443'",
            "192.0.2.10",
        ),
        (
            &["network"],
            "KubeNetworkConfig",
            "dnsDomain: cluster.local, podSubnets: [10.244.0.0/16], serviceSubnets: [10.96.0.0/12]",
            "cluster.local",
        ),
    ] {
        let (live, with) =
            (config(CONTROL_PLANE), |text: &str| control_plane(&(without(fields) + &document(kind, text))));
        assert_eq!(guarded(&live, &with(moved)), NOTHING, "{moved}");
        assert_eq!(guarded(&with(moved), &live), NOTHING, "{moved}");
        assert_ne!(guarded(&live, &with(&moved.replace(value, "other"))), NOTHING, "{moved}");
    }
    let trusting =
        worker(&(without(&["ca"]) + &document("KubeAPIServerCAConfig", "acceptedCAs: [fake-k8s-crt]")));
    assert_eq!(guarded(&config(WORKER), &trusting), NOTHING);
}

#[test]
fn the_etcd_encryption_key_must_keep_its_provider_name_and_place() {
    let same = "{secretbox: {keys: [{name: key2, secret: ZmFrZS1zZWNyZXRib3g=}]}}";
    let (new, identity) = ("{aescbc: {keys: [{name: new, secret: YQ==}]}}", "{identity: {}}");
    for (resource, providers, is_harmless) in [
        ("secrets", vec![same, identity], true),
        ("secrets", vec![same, new, identity], true),
        ("secrets", vec![&same.replace("key2", "key1"), identity], false),
        ("secrets", vec![&same.replace("secretbox", "aescbc"), identity], false),
        ("secrets", vec![&same.replace("ZmFr", "AAAA"), identity], false),
        ("secrets", vec![new, same, identity], false),
        ("secrets", vec![same], false),
        ("secrets, configmaps", vec![same, identity], false),
    ] {
        let fields = format!(
            "config: {{resources: [{{resources: [{resource}], providers: [{}]}}]}}",
            providers.join(", ")
        );
        let moved = without(&["secretboxEncryptionSecret"]) + &document("KubeEtcdEncryptionConfig", &fields);
        assert_eq!(
            guarded(&config(CONTROL_PLANE), &control_plane(&moved)).is_empty(),
            is_harmless,
            "{fields}"
        );
    }
}

#[test]
fn disk_encryption_may_change_only_while_one_key_stays() {
    let settings = |keys: &str| format!("{{provider: luks2, keys: [{keys}]}}");
    let v1alpha1 =
        |keys| worker(&format!("machine: {{systemDiskEncryption: {{state: {}}}}}", settings(keys)));
    let volume =
        |kind, name, keys| worker(&document(kind, &format!("name: {name}, encryption: {}", settings(keys))));
    let (old, new) = ("{slot: 0, nodeID: {}}", "{slot: 1, tpm: {}}");
    let both = format!("{old}, {new}");
    let plain = config(WORKER);
    for (case, live, wanted, is_harmless) in [
        ("added", &plain, &v1alpha1(old), false),
        ("added as a document", &plain, &volume("VolumeConfig", "EPHEMERAL", old), false),
        ("removed", &v1alpha1(old), &plain, false),
        ("replaced", &v1alpha1(old), &v1alpha1(new), false),
        ("another slot", &v1alpha1(old), &v1alpha1("{slot: 1, nodeID: {}}"), false),
        ("a second key", &v1alpha1(old), &v1alpha1(&both), true),
        ("one of two removed", &v1alpha1(&both), &v1alpha1(new), true),
        ("moved", &v1alpha1(old), &volume("VolumeConfig", "STATE", old), true),
        ("moved to another volume", &v1alpha1(old), &volume("VolumeConfig", "EPHEMERAL", old), false),
        ("a user's", &volume("UserVolumeConfig", "a", old), &volume("UserVolumeConfig", "a", new), false),
        (
            "a user's second",
            &volume("UserVolumeConfig", "a", old),
            &volume("UserVolumeConfig", "a", &both),
            true,
        ),
    ] {
        let paths = guarded(live, wanted);
        assert_eq!(paths.is_empty(), is_harmless, "{case}");
        assert!(paths.iter().all(|path| guard_reason(path).contains("never encrypts")), "{paths:?}");
    }
}

#[test]
fn a_new_volume_is_guarded_as_one_change_and_needs_no_reboot() {
    let wanted =
        worker(&document("UserVolumeConfig", "name: data, provisioning: {minSize: 1GB, maxSize: 2GB}"));
    let found = impact(&config(WORKER), &wanted, &"1.13.9".parse().unwrap());
    assert_eq!((found.guarded, found.reboot), (vec!["UserVolumeConfig/data".to_owned()], vec![]));
    assert!(guard_reason("UserVolumeConfig/data").contains("A new volume"));
    let mounted =
        worker(&document("ExistingVolumeConfig", "name: a, discovery: {volumeSelector: {match: b}}"));
    assert_eq!(guarded(&config(WORKER), &mounted), NOTHING);
    assert_eq!(guarded(&mounted, &config(WORKER)), ["ExistingVolumeConfig/a"]);
}

#[test]
fn names_the_cni_and_etcd_are_judged_by_their_results() {
    let of = |fields: &str| config(&format!("version: v1alpha1\n{fields}"));
    let (stable, named) =
        ("machine: {features: {stableHostname: true}}", "machine: {network: {hostname: a}}");
    let with_domain =
        |name| format!("machine: {{network: {{hostname: {name}}}, kubelet: {{registerWithFQDN: true}}}}");
    let etcd = |version| format!("cluster: {{etcd: {{image: 'r.example/etcd:{version}'}}}}");
    let no_cni = "cluster: {network: {cni: {name: none}}}";
    for (live, wanted, is_harmless) in [
        (stable, &*document("HostnameConfig", "auto: stable"), true),
        (stable, "", false),
        (named, &document("HostnameConfig", "hostname: a"), true),
        (&with_domain("a.example"), &with_domain("a.test"), false),
        (named, &with_domain("a"), false),
        ("", &document("DHCPv4Config", "name: eth0, ignoreHostname: true"), false),
        (named, &(named.to_owned() + &document("DHCPv4Config", "name: eth0, ignoreHostname: true")), true),
        ("", no_cni, true),
        (no_cni, "", false),
        ("", &document("KubeFlannelCNIConfig", "backendType: vxlan"), true),
        (no_cni, &document("KubeFlannelCNIConfig", "backendType: vxlan"), false),
        ("", &etcd("v3.7.2"), true),
        ("", &etcd("v3.6.5"), false),
        (&etcd("v3.6.5"), "", true),
        (&etcd("v3.5.9"), "", false),
        ("", &etcd("latest"), false),
    ] {
        assert_eq!(guarded(&of(live), &of(wanted)).is_empty(), is_harmless, "{live} to {wanted}");
    }
    assert_eq!(guard_reason("hostname"), guard_reason("HostnameConfig.auto"));
}
