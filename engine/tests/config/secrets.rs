use std::collections::BTreeMap;

use driftlog_engine::config::{Patch, impact, split};

use crate::*;

const SECRETS: &str = include_str!("secrets.yaml");

/// All that the module lets a caller print about two configs.
fn everything_printed(from: &str, to: &str) -> String {
    let patch = Patch::parse(to.as_bytes()).unwrap();
    let (from, to) = (config(from), config(to));
    let changes = [from.diff(&to), to.diff(&from)].concat();
    assert!(!changes.is_empty());
    let impact = impact(&from, &to, &"1.13.9".parse().unwrap());
    let split = split(&BTreeMap::from([("a".to_owned(), to.clone())]));
    let json = serde_json::to_string(&changes).unwrap();
    format!("{to:?} {patch:?} {changes:?} {json} {:?} {impact:?} {split:?}", printed_diff(&from, &to))
}

#[test]
fn a_marker_in_every_secret_field_is_never_printed() {
    for marker in ["marker00", "73917391"] {
        let planted = SECRETS.replace("SECRET", marker);
        for other in [WORKER, SECRETS] {
            let printed = everything_printed(other, &planted);
            assert!(!printed.contains(marker) && !printed.contains("SECRET"), "{printed}");
        }
    }
}

#[test]
fn a_changed_secret_is_still_named() {
    let changes = config(SECRETS).diff(&config(&SECRETS.replace("SECRET", "marker00")));
    for path in
        ["machine.token", "cluster.etcd.ca.key", "WireguardConfig/a.privateKey", "KubeFutureConfig.image"]
    {
        assert!(changes.iter().any(|change| change.path == path), "{path}");
    }
}

#[test]
fn a_secret_that_slipped_into_a_key_or_the_wrong_field_is_not_printed() {
    for slip in [
        "machine: {env: {TOKEN=marker: a}}".to_owned(),
        "machine: {password:marker: a}".to_owned(),
        "machine: {abcdef.marker0123456789: a}".to_owned(),
        "machine: {registries: {config: {'user:marker@example.com': {}}}}".to_owned(),
        "machine: {network: {interfaces: [{interface: 'key: marker'}]}}".to_owned(),
        "machine: {install: {wipe: marker}, time: {bootTimeout: marker}}".to_owned(),
        "machine: {}".to_owned() + &document("RegistryAuthConfig", "name: 'https://marker@example.com'"),
    ] {
        let printed = everything_printed(WORKER, &slip);
        assert!(!printed.contains("marker"), "{printed}");
    }
}

#[test]
fn errors_never_quote_the_input() {
    let base = config("machine: {token: marker}");
    for broken in [
        "marker",
        "machine: {env: {TOKEN=marker}}",
        "machine: {password:marker}",
        "machine: {registries: {config: {a: {auth: {password: abc,marker}}}}}",
        "machine: {token: \"marker",
        "machine: {token: *marker}",
        "machine: {token: !marker!x a}",
        "machine: {token: !!binary marker!}",
        "machine: {token: \"\\qmarker\"}",
        "machine: {token: ENC[marker]}",
        "machine: {token: [marker]}",
        "machine: {marker: a, marker: b}",
        "machine: {ca: {key: marker!}}",
        "machine: {files: [{content: marker, $patch: delete}]}",
        "machine: {env: {A=marker: {$patch: delete}}}",
        "machine:\n  token: marker: marker",
        "[{op: test, path: /machine/token, value: marker2}]",
        "[{op: marker, path: marker}]",
    ] {
        let error = Patch::parse(broken.as_bytes()).and_then(|patch| base.patched(&patch)).expect_err(broken);
        assert!(!format!("{error} {error:?}").contains("marker"), "{error}");
    }
}

#[test]
fn a_part_of_a_secret_after_a_comma_is_located_and_not_named() {
    use driftlog_engine::{config::Outline, model::yaml, spec::parse_file};

    let refusal = |text: &str| match Outline::read(text.as_bytes()) {
        Ok(outline) => outline.keys.iter().find_map(|key| key.refusal(None)).map(|why| why.to_string()),
        Err(why) => Some(why.to_string()),
    };
    let auth =
        |fields: &str| format!("machine:\n  registries:\n    config:\n      a:\n        auth: {fields}");
    let (glued, env) = ("{password: abc,marker: x}", "machine:\n  env: {TOKEN: abc,marker: x}");
    let cluster = "kind: TalosCluster\nspec:\n  talosconfig: {path: abc,marker: x}";
    for (printed, place) in [
        (refusal(&auth(glued)).unwrap(), "line 5, column 30"),
        (refusal(&auth("{password: abc, marker: x}")).unwrap(), "line 5, column 31"),
        (refusal(env).unwrap(), "line 2, column 20"),
        (parse_file(cluster.as_bytes()).unwrap_err().to_string(), "line 3, column 27"),
        (yaml::secret_documents::<u8>(glued.as_bytes()).unwrap_err().to_string(), "line 1, column 1"),
    ] {
        assert!(printed.contains(place) && !printed.contains("marker"), "{printed}");
    }
    assert!(config(WORKER).diff(&config(env)).iter().all(|change| !format!("{change:?}").contains("marker")));
    assert!(
        refusal(&auth("\n          username: a\n          pasword: b")).unwrap().contains("auth.pasword")
    );
    assert_eq!(refusal(&auth("{username: a,password: b}")), None);
    assert_eq!(
        refusal(r#"{"machine":{"kubelet":{"extraConfig":{"maxPods":250,"failSwapOn":false}}}}"#),
        None
    );
}
