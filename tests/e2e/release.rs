//! What a released driftlog stored or offered still works. `tests/fixtures/README.md` describes the files.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{NEW_API, Rig, command, driftlog, finish};

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

async fn unpack(log: &Path, into: &Path) {
    finish(command("tar", into, "-xzf").arg(log.join("log.tar.gz"))).await.exits(0);
}

/// Keys and conditions may have been added since, and sentences reworded, but nothing else may have changed.
fn assert_still_says(then: &Value, now: &Value, at: &str) {
    match (then, now) {
        // Of several holds, a condition now names the most urgent, and not the first.
        (Value::Object(_), Value::Object(_))
            if then["reason"] == "ReportOnly" && now["reason"] == "UnsafeMove" =>
        {
            assert_eq!((&then["type"], &then["status"]), (&json!("Progressing"), &now["status"]), "{at}")
        }
        (Value::Object(then), Value::Object(now)) => {
            then.iter().for_each(|(key, value)| assert_still_says(value, &now[key], &format!("{at}/{key}")))
        }
        (Value::Array(then), Value::Array(now))
            if then.len() == now.len() || (at.ends_with("/conditions") && then.len() < now.len()) =>
        {
            then.iter().zip(now).for_each(|(then, now)| assert_still_says(then, now, at))
        }
        (Value::String(_), Value::String(_)) if at.ends_with("/message") => {}
        _ => assert_eq!(then, now, "{at}"),
    }
}

#[tokio::test]
async fn logs_of_every_format_still_open_whole() {
    let logs = Vec::from_iter(fs::read_dir(fixture("logs")).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!logs.is_empty());
    for log in logs {
        let temp = TempDir::new().unwrap();
        let dir = temp.path();
        unpack(&log, dir).await;
        let then = read_json(log.join("replay.json"));
        let now = driftlog(dir, "replay --log log -o json").await.exits(0).json();
        assert_still_says(&then, &now, &log.display().to_string());
        let cluster = then["clusters"].as_object().unwrap().keys().next().unwrap();
        driftlog(dir, &format!("pause --log log --cluster {cluster}")).await.exits(0);
        let verified = driftlog(dir, "verify --log log -o json").await.exits(0).json();
        assert_eq!(verified["records"], then["seq"].as_u64().unwrap() + 1);
    }
}

#[tokio::test]
async fn every_released_command_still_has_its_flags() {
    for line in fs::read_to_string(fixture("release-0.1.0/flags.txt")).unwrap().lines() {
        let (name, flags) = line.split_once(':').unwrap();
        let help = driftlog(&fixture(""), &format!("{name} --help")).await.exits(0).stdout;
        let offered: BTreeSet<&str> = help.split([' ', ',', '.', '\n']).collect();
        flags.split_whitespace().for_each(|flag| assert!(offered.contains(flag), "{name} lacks {flag}"));
    }
}

/// `*` stands for the name of a cluster, node, signal or operation.
fn collect_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    let by_name = [".clusters", ".nodes", ".signals", ".operations", ".certificateExpiry"];
    for (key, inner) in value.as_object().into_iter().flatten() {
        let key = if by_name.iter().any(|map| path.ends_with(map)) { "*" } else { key };
        keys.insert(format!("{path}.{key}"));
        collect_keys(inner, &format!("{path}.{key}"), keys);
    }
    value.as_array().into_iter().flatten().for_each(|item| collect_keys(item, &format!("{path}[]"), keys));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_released_command_still_gives_its_exit_code_and_json_keys() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 1")).await;
    unpack(&fixture("logs/format-1-operations"), rig.dir.path()).await;
    fs::rename(rig.path("log"), rig.path("old")).unwrap();
    let (mut keys, mut ran) = (BTreeSet::new(), "");
    let released = fs::read_to_string(fixture("release-0.1.0/json-keys.txt")).unwrap();
    for line in released.lines() {
        if let Some(key) = line.strip_prefix("  ") {
            assert!(keys.contains(key), "`{ran}` no longer prints {key}");
        } else {
            let (code, args) = line.split_once(' ').unwrap();
            let printed = rig.cli(&format!("{args} -o json")).await.exits(code.parse().unwrap()).json();
            (keys, ran) = (BTreeSet::new(), args);
            collect_keys(&printed, "", &mut keys);
        }
    }
}

/// Whatever the schema `then` accepted or described, `now` does too.
fn assert_still_accepts(then: &Value, now: &Value, at: &str) {
    let items = |schema: &Value, key: &str| schema[key].as_array().cloned().unwrap_or_default();
    assert_eq!(then["type"], now["type"], "{at}");
    assert!(items(now, "required").iter().all(|field| items(then, "required").contains(field)), "{at}");
    assert!(items(then, "enum").iter().all(|choice| items(now, "enum").contains(choice)), "{at}");
    for limit in ["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern"] {
        assert!(now[limit].is_null() || now[limit] == then[limit], "{at}: {limit}");
    }
    for (name, field) in then["properties"].as_object().into_iter().flatten() {
        assert!(now["properties"][name].is_object(), "{at}.{name} is gone");
        assert_still_accepts(field, &now["properties"][name], &format!("{at}.{name}"));
    }
    for inner in ["items", "additionalProperties"].into_iter().filter(|inner| then[inner].is_object()) {
        assert_still_accepts(&then[inner], &now[inner], &format!("{at}[]"));
    }
}

#[tokio::test]
async fn the_crds_and_the_chart_accept_all_that_they_did() {
    let now = driftlog(&fixture(""), "crds -o json").await.exits(0).json();
    for then in read_json(fixture("release-0.1.0/crds.json")).as_array().unwrap() {
        let name = &then["metadata"]["name"];
        let now =
            now["items"].as_array().unwrap().iter().find(|crd| crd["metadata"]["name"] == *name).unwrap();
        assert_still_says(&then["spec"]["names"], &now["spec"]["names"], "names");
        let [then, now] = [then, now].map(|crd| &crd["spec"]["versions"][0]);
        assert_eq!(then["name"], now["name"]);
        let [then, now] = [then, now].map(|version| &version["schema"]["openAPIV3Schema"]);
        assert_still_accepts(then, now, &name.to_string());
    }
    assert_still_accepts(
        &read_json(fixture("release-0.1.0/values.schema.json")),
        &read_json(fixture("../../chart/values.schema.json")),
        "values",
    );
}
