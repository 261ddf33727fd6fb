//! The manual's examples are valid. `newcomer` runs its command lines.

use std::{fs, path::Path};

use driftlog_engine::{
    config::{Patch, SchematicFile},
    model::yaml,
    spec::parse_file,
};
use serde_json::{Value, json};

fn texts_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    entries.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok()).collect()
}

/// The pages in `folder` and its subfolders, in name order.
fn pages_in(folder: &Path) -> String {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .iter()
        .map(|path| if path.is_dir() { pages_in(path) } else { fs::read_to_string(path).unwrap_or_default() })
        .collect()
}

pub fn blocks(language: &str) -> Vec<String> {
    let manual =
        pages_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")) + include_str!("../../README.md");
    manual
        .split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
fn every_file_in_the_manual_and_the_examples_is_valid() {
    let files = [blocks("yaml"), blocks("json"), texts_in("examples"), texts_in("examples/gates")].concat();
    assert!(files.len() > 10);
    for file in files {
        let first: Value =
            yaml::documents(file.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{file}")).remove(0);
        let cluster_file = match first.as_object().unwrap().keys().next().unwrap().as_str() {
            _ if file.contains("kind: TalosCluster") => file.clone(),
            "compatibility" => json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": "a"}, "spec": first}).to_string(),
            _ if first.get("machine").is_some() => { Patch::parse(file.as_bytes()).unwrap(); continue; }
            "customization" => { SchematicFile::parse(file.as_bytes()).unwrap(); continue; }
            _ if first.get("workers").is_some() => { driftlog_lab::Scenario::parse(&file).unwrap(); continue; }
            // `newcomer` tries these.
            _ => { assert!(["fluxcd.io", "resource.customizations", "customManagers"].iter().any(|mark| file.contains(mark)), "{file}"); continue; }
        };
        let clusters = parse_file(cluster_file.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{file}"));
        assert!(
            clusters.after_rollouts().values().all(|cluster| cluster.refusals(None).is_empty()),
            "{file}"
        );
    }
}
