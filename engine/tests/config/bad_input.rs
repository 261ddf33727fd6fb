use std::io::Write;

use driftlog_engine::config::{Config, Patch, unpack};
use flate2::{Compression, write::GzEncoder};

use crate::*;

const MIB: usize = 1 << 20;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, cause: &str) {
    let error = Config::parse(input.as_ref()).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn corrupt_gzip_is_refused() {
    let mut packed = gzip(WORKER.as_bytes());
    assert_eq!(&*unpack(&packed).unwrap(), WORKER.as_bytes());
    assert_refused(&packed[..packed.len() - 1], "corrupt");
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert_refused(packed, "corrupt");
}

#[test]
fn the_size_limit_holds_packed_and_plain() {
    let member = gzip(&vec![b' '; MIB]);
    assert_eq!(unpack(&member.repeat(16)).unwrap().len(), 16 * MIB);
    assert_refused(member.repeat(1000), "limit of 16 MiB");
    assert_refused(vec![b' '; 16 * MIB + 1], "limit of 16 MiB");
}

#[test]
fn aliases_cannot_expand_without_bound() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(10));
    assert_refused(
        "machine: &l0 a\n".to_owned() + &(1..10).map(level).collect::<String>(),
        "200000 keys and values",
    );
    assert_refused(format!("machine: &a {}\nb: [{}]", "a".repeat(100_000), "*a, ".repeat(200)), "16 MiB");
    assert_refused("machine: &a [*a]", "names no anchor");
}

#[test]
fn deep_nesting_is_refused_however_it_is_built() {
    assert_refused(format!("machine: {}", "[".repeat(100_000)), "nested deeper");
    assert_refused(format!("machine:\n{}a", "- ".repeat(100_000)), "nested deeper");
    let level = |n: usize| format!("l{n}: &l{n} [*l{}]\n", n - 1);
    assert_refused("machine: &l0 a\n".to_owned() + &(1..100).map(level).collect::<String>(), "nested deeper");
}

#[test]
fn a_json_patch_cannot_grow_a_config_without_bound() {
    let doubling =
        Patch::parse("- {op: copy, from: /machine, path: /machine/-}\n".repeat(100).as_bytes()).unwrap();
    let error = config("machine: []").patched(&doubling).unwrap_err().to_string();
    assert!(error.contains("limit"), "{error}");
}

#[test]
fn sops_files_are_refused_as_such() {
    for text in [
        "machine:\n  token: ENC[AES256_GCM,data:YQ==,iv:YQ==,tag:YQ==,type:str]",
        "machine: {}\nsops: {version: 3.9.0}",
        r#"{"data": "YQ==", "sops": {}}"#,
    ] {
        assert_refused(text, "SOPS");
        assert!(Patch::parse(text.as_bytes()).unwrap_err().to_string().contains("SOPS"));
    }
}

#[test]
fn what_is_no_config_is_refused_with_its_line_and_cause() {
    assert_refused("", "no v1alpha1 document");
    assert_refused(document("HostnameConfig", "hostname: a"), "no v1alpha1 document");
    assert_refused("machine:\n  a: b\n c: d\n", "line 3: not valid YAML");
    assert_refused("machine: {}\n---\nmachin: {}", "line 3: the document has no `kind`");
    assert_refused("machine:\n  a: b\n  a: c", "line 3: this key appears twice");
    assert_refused("machine:\n  token: {{ token }}", "line 2: a key is a list or a map");
    assert_refused("machine: {time: {$patch: delete}}", "belongs in a patch");
    assert_refused("machine: {}\n\0cluster: {}", "line 2: not YAML");
    assert_refused(b"machine: {}\n\xff", "line 2 is not UTF-8");
    assert_refused(format!("{WORKER}\n---\n{WORKER}"), "appears twice");
}
