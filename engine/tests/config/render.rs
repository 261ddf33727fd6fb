//! The recorded cases in `render-cases`, whose results came from talosctl 1.12.6.

use std::{fs, path::Path};

use driftlog_engine::config::{Config, ConfigError, Patch, render_node};

use crate::*;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/config/render-cases");

fn render(case: &str) -> Result<Config, ConfigError> {
    let folder = Path::new(CASES).join(case);
    let base = fs::read_to_string(folder.join("base")).unwrap();
    let base = Config::parse(&fs::read(Path::new(CASES).join(base.trim())).unwrap())?;
    let mut patches = (1..).map_while(|number| fs::read(folder.join(format!("{number}.yaml"))).ok());
    patches.try_fold(base, |config, patch| config.patched(&Patch::parse(&patch)?))
}

#[test]
fn every_recorded_case_gives_what_talosctl_gave() {
    let mut count = 0;
    for entry in fs::read_dir(CASES).unwrap().map(Result::unwrap) {
        let case = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() && !case.starts_with("error-") {
            let expected = config(&fs::read_to_string(entry.path().join("expected.yaml")).unwrap());
            let ours = render(&case).unwrap_or_else(|error| panic!("{case}: {error}"));
            assert_same(&ours, &expected, &case);
            assert_same(&config(&ours.to_yaml()), &expected, &case);
            count += 1;
        }
    }
    assert_eq!(count, 19);
}

#[test]
fn what_talosctl_refuses_on_purpose_is_refused() {
    for (case, cause) in [
        ("error-delete-missing-map-key", "exclude-from-external-load-balancers: cannot delete a key"),
        ("error-json6902-on-several-documents", "exactly one document"),
        ("error-same-document-twice-in-one-patch", "v1alpha1: this document appears twice"),
    ] {
        let error = render(case).unwrap_err().to_string();
        assert!(error.contains(cause), "{case}: {error}");
    }
}

#[test]
fn an_unknown_key_passes_through_although_talosctl_refuses_it() {
    let rendered = render("error-unknown-key").unwrap();
    assert_eq!(printed_diff(&config(WORKER), &rendered), ["+ machine.kubelet.extraArg.max-pods"]);
}

#[test]
fn scalars_keep_their_spelling() {
    let modes =
        ["permissions: 0o644", "permissions: 0600", "permissions: 493", "bootTimeout: 60s", "content: |-"];
    for (case, lines) in [
        ("file-modes-and-durations-are-respelled", &modes[..]),
        (
            "maps-merge-and-values-become-strings",
            &["example.com/firmware: 1.10", "net.core.somaxconn: \"4096\""],
        ),
        ("documents-merge-by-kind-and-name", &["auto: off"]),
    ] {
        let yaml = render(case).unwrap().to_yaml();
        for line in lines {
            assert!(yaml.lines().any(|written| written.trim() == *line), "{line}\n{yaml}");
        }
    }
}

#[test]
fn unknown_kinds_merge_by_name_and_are_written_back_as_they_were() {
    let text = "machine: {}\n---\napiVersion: v2\nkind: Future\nname: a\nx: 1.10\nz: '5'\nnone: []\n";
    assert_eq!(config(text).to_yaml(), text);
    let merged = patched(&config(text), "{apiVersion: v2, kind: Future, name: a, none: [1]}");
    assert_eq!(printed_diff(&config(text), &merged), ["~ Future/a.none"]);
}

#[test]
fn talosctl_accidents_give_the_sensible_result() {
    let extra = |fields: &str| format!("machine: {{kubelet: {{extraConfig: {{{fields}}}}}}}");
    let volume = |fields: &str| document("UserVolumeConfig", &format!("name: a, provisioning: {{{fields}}}"));
    let log = |url: &str| document("KmsgLogConfig", &format!("name: a, url: '{url}'"));
    let disk = |size: &str| format!("machine: {{install: {{diskSelector: {{size: '{size}'}}}}}}");
    let empty = String::new;
    for (first, second, expected) in [
        (extra("a: 5"), extra("a: 5.5"), extra("a: 5.5")),
        (extra("a: 5"), extra("a: null"), extra("a: 5")),
        (volume("minSize: 1GB, maxSize: 2GB"), volume("maxSize: 50%"), volume("minSize: 1GB, maxSize: 50%")),
        (log("tcp://a:1/old?q"), log("tcp://b:1"), log("tcp://b:1")),
        (disk("> 1GB"), disk("> 2GB"), disk("> 2GB")),
        (empty(), document("LinkConfig", "name: absent, $patch: delete"), empty()),
        (empty(), "machine: {time: {servers: {$patch: delete}}}".to_owned(), empty()),
        (empty(), "# Nothing yet.\n".to_owned(), empty()),
        (empty(), "{}".to_owned(), empty()),
    ] {
        assert_same(&patched(&worker(&first), &second), &worker(&expected), &second);
    }
}

#[test]
fn later_releases_replace_argument_lists_and_verification_rules() {
    let arguments = |value: &str| format!("cluster: {{apiServer: {{extraArgs: {{a: {value}}}}}}}");
    let rules = |rules: &str| document("ImageVerificationConfig", &format!("rules: [{rules}]"));
    let pod = |pod: &str| document("KubeStaticPodConfig", &format!("name: a, pod: {pod}"));
    for (first, second, expected) in [
        (arguments("[b, c]"), arguments("[d, e]"), arguments("[d, e]")),
        (
            rules("{image: a, skip: true}, {image: b}"),
            rules("{image: a, deny: true}"),
            rules("{image: a, deny: true}, {image: b}"),
        ),
        (pod("{a: 1}"), pod("{b: 2}"), pod("{b: 2}")),
    ] {
        assert_same(&patched(&worker(&first), &second), &worker(&expected), &second);
    }
}

#[test]
fn a_node_is_its_base_with_its_patch_or_its_own_whole_config() {
    let base = config(WORKER);
    let patch = "version: v1alpha1\nmachine: {type: worker, certSANs: [a]}";
    let whole = worker(patch);
    assert_eq!(render_node(None, None), Ok(None));
    assert_eq!(render_node(Some(&base), None), Ok(Some(base.clone())));
    assert_eq!(render_node(Some(&base), Some(patch.as_bytes())), Ok(Some(whole.clone())));
    // Merged onto a base, a whole config would double its lists.
    for base in [None, Some(&whole)] {
        assert_eq!(render_node(base, Some(whole.to_yaml().as_bytes())), Ok(Some(whole.clone())));
    }
    assert!(render_node(None, Some(patch.as_bytes())).unwrap_err().to_string().contains("no base"));
}
