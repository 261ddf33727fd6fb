//! What counts as drift and what does not.

use driftlog_engine::{config::Config, model::sha256_hex};

use crate::*;

/// A config from the fields under `machine`, or from further documents.
fn small(text: &str) -> Config {
    if text.starts_with('\n') {
        config(&format!("machine: {{}}{text}"))
    } else {
        config(&format!("machine: {{{text}}}"))
    }
}

fn link(address: &str) -> String {
    document("LinkConfig", &format!("name: a, addresses: [{{address: '{address}'}}]"))
}

fn volume(size: &str) -> String {
    document("VolumeConfig", &format!("name: a, provisioning: {{maxSize: {size}}}"))
}

fn two(kind: &str, first: &str, second: &str) -> String {
    document(kind, &format!("name: {first}")) + &document(kind, &format!("name: {second}"))
}

#[test]
fn these_are_equal() {
    for (a, b) in [
        ("type: a, token: b", "token: 'b', \"type\": a"),
        ("type: &x a, token: *x", "type: a, token: a"),
        ("env: {<<: [{a: b}, {a: c, d: e}], d: f}", "env: {a: b, d: f}"),
        ("sysctls: {a: 5}", "sysctls: {a: '5'}"),
        ("install: {wipe: yes}", "install: {wipe: true}"),
        (
            "files: [{permissions: 0o644}, {permissions: 0644}]",
            "files: [{permissions: 420}, {permissions: 420}]",
        ),
        ("time: {bootTimeout: 60s}", "time: {bootTimeout: 1m0s}"),
        ("", "token: '', type: null, certSANs: [], env: {}, time: {}, kubelet: {extraConfig: {}}"),
        ("", "features: {kubePrism: {port: 0}}"),
        ("kubelet: {extraArgs: {a: [b]}}", "kubelet: {extraArgs: {a: b}}"),
        (&link("2001:0DB8:0::1/64"), &link("2001:db8::1/64")),
        (&volume("1GiB"), &volume("1024 MiB")),
        (&volume("1.5GB"), &volume("1500000000")),
        (&two("LinkConfig", "a", "b"), &two("LinkConfig", "b", "a")),
        ("", "\n---\n# Nothing.\n---\n"),
    ] {
        assert_same(&small(a), &small(b), b);
        assert_eq!(small(a).hash(), small(b).hash(), "{b}");
        assert_eq!(small(a).diff(&small(b)), [], "{b}");
    }
}

#[test]
fn these_are_different() {
    for (a, b) in [
        ("certSANs: [a, b]", "certSANs: [b, a]"),
        ("certSANs: [a]", "certSANs: [a, a]"),
        (
            "network: {interfaces: [{interface: a}, {interface: b}]}",
            "network: {interfaces: [{interface: b}, {interface: a}]}",
        ),
        ("", "install: {wipe: false}"),
        ("", "nodeLabels: {a: ''}"),
        ("nodeLabels: {a: 1.10}", "nodeLabels: {a: 1.1}"),
        ("systemDiskEncryption: {state: {keys: [{}]}}", "systemDiskEncryption: {state: {keys: [{tpm: {}}]}}"),
        (
            "systemDiskEncryption: {state: {keys: [{}]}}",
            "systemDiskEncryption: {state: {keys: [{nodeID: {}}]}}",
        ),
        ("", "kubelet: {extraConfig: {a: []}}"),
        ("", "kubelet: {extraConfig: {a: {}}}"),
        ("kubelet: {extraConfig: {a: 5}}", "kubelet: {extraConfig: {a: '5'}}"),
        ("kubelet: {extraConfig: {a: 60s}}", "kubelet: {extraConfig: {a: 1m0s}}"),
        ("kubelet: {extraArgs: {a: 60s}}", "kubelet: {extraArgs: {a: 1m0s}}"),
        ("files: [{permissions: 644}]", "files: [{permissions: 0644}]"),
        ("files: [{content: \"a\\n\"}]", "files: [{content: a}]"),
        ("", "future: {}"),
        ("network: {hostname: a}", &document("HostnameConfig", "hostname: a")),
        ("", &document("LinkConfig", "name: a")),
        (&document("BondConfig", "name: a"), &document("BondConfig", "name: a, miimon: 0")),
        (&volume("1GB"), &volume("1GiB")),
        (&two("KubeAuthorizerConfig", "a", "b"), &two("KubeAuthorizerConfig", "b", "a")),
    ] {
        assert_ne!(small(a), small(b), "{b}");
        assert_ne!(small(a).hash(), small(b).hash(), "{b}");
        assert_ne!(small(a).diff(&small(b)), [], "{b}");
    }
}

#[test]
fn encodings_and_line_endings_do_not_matter() {
    let windows = format!("\u{feff}# Edited.\n{CONTROL_PLANE}").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16, &bad_input::gzip(CONTROL_PLANE.as_bytes())] {
        assert_eq!(Config::parse(bytes).unwrap().hash(), config(CONTROL_PLANE).hash());
    }
}

/// If this fails, recorded hashes have changed their meaning: give the canonical form a new version.
#[test]
fn version_1_of_the_canonical_form_is_pinned() {
    let text = "{kind: Future, apiVersion: v9, b: [1.0, '1', ~], a: {}}\n---\n\
                version: v1alpha1\n\
                machine: {time: {bootTimeout: 1m500ms}, files: [{permissions: 0o644, op: ''}], \
                sysctls: {a: 5}, install: {wipe: no}, udev: {}}";
    let canonical = concat!(
        r#"[{"machine":{"files":[{"permissions":420}],"install":{"wipe":false},"sysctls":{"a":"5"},"#,
        r#""time":{"bootTimeout":"60.5s"}},"version":"v1alpha1"},"#,
        r#"{"a":{},"apiVersion":"v9","b":[1,"1",null],"kind":"Future"}]"#,
    );
    assert_eq!(config(text).hash(), format!("v1:{}", sha256_hex(canonical)));
    assert_eq!(
        config(include_str!("spellings.yaml")).hash(),
        "v1:39d49c8d899829747b41f683b15c14ae45d004767d26489774257f1bbf777494"
    );
}
