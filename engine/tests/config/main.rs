//! Tests of `driftlog_engine::config`. Some need the real `talosctl` on `PATH`.

mod adopt;
mod bad_input;
mod diff;
mod faults;
mod guards;
mod impact;
mod inspect;
mod layers;
mod meaning;
mod ownership;
mod properties;
mod public;
mod render;
mod schematic;
mod secrets;
mod split;
mod talosctl;
mod versions;

use driftlog_engine::config::{Config, Patch};

const CONTROL_PLANE: &str = include_str!("render-cases/controlplane.yaml");
const WORKER: &str = include_str!("render-cases/worker.yaml");

#[track_caller]
fn config(text: &str) -> Config {
    Config::parse(text.as_bytes()).unwrap()
}

#[track_caller]
fn patched(base: &Config, patch: &str) -> Config {
    base.patched(&Patch::parse(patch.as_bytes()).unwrap()).unwrap()
}

#[track_caller]
fn worker(patch: &str) -> Config {
    patched(&config(WORKER), patch)
}

#[track_caller]
fn control_plane(patch: &str) -> Config {
    patched(&config(CONTROL_PLANE), patch)
}

/// A document to append to a config or patch. `fields` are in flow style.
fn document(kind: &str, fields: &str) -> String {
    format!("\n---\n{{apiVersion: v1alpha1, kind: {kind}, {fields}}}\n")
}

fn printed_diff(from: &Config, to: &Config) -> Vec<String> {
    from.diff(to).iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_same(ours: &Config, expected: &Config, case: &str) {
    assert!(ours == expected, "{case}\n{:#?}\n{}", printed_diff(expected, ours), ours.to_yaml());
}
