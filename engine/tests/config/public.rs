//! What a review shows, and what an import moves into plain patches.

use driftlog_engine::{
    config::{PublicValues, factor},
    model::Role,
};

use crate::*;

#[test]
fn a_review_shows_the_values_of_a_public_file_and_only_the_items_that_come_and_go() {
    let patch = "machine: {env: {PROXY: 'http://a?b'}, install: {extraKernelArgs: [quiet]}, registries: {config: {a.io: {auth: {password: oops}}}}}";
    let from = worker("machine: {install: {extraKernelArgs: [token=hunter2]}}");
    let to = patched(&patched(&from, patch), "machine: {env: {OTHER: hunter2}}");
    let shown = |public: &PublicValues| {
        Vec::from_iter(from.diff_for_review(&to, public).into_iter().map(|change| change.to))
    };
    assert_eq!(shown(&PublicValues::default()), [None, None, None, None]);
    let mut public = PublicValues::default();
    public.add(patch.as_bytes());
    assert_eq!(shown(&public), [None, Some("http://a?b".into()), Some("[\"quiet\"]".into()), None]);
}

#[test]
fn shared_settings_leave_the_bases_and_secrets_stay_in_them() {
    let shared = "machine: {sysctls: {a: '1'}, env: {A: hunter2}, time: {servers: [t]}, \
        registries: {mirrors: {a.io: {endpoints: ['https://m']}, b.io: {endpoints: ['https://ann:hunter2@m']}}}}";
    let bases = [
        (Role::ControlPlane, control_plane(shared)),
        (Role::Worker, patched(&worker(shared), "machine: {sysctls: {w: '1'}}")),
    ];
    let factored = factor(&bases.clone().into()).unwrap();
    let (all, workers) = (&factored.patches[&None], &factored.patches[&Some(Role::Worker)]);
    assert!(
        ["a.io", "servers", "a: '1'"]
            .iter()
            .all(|part| all.contains(part) && !factored.bases[&Role::Worker].contains(part)),
        "{all}"
    );
    assert_eq!(workers, "machine:\n  sysctls:\n    w: '1'\n");
    assert!(factored.patches.values().all(|patch| !patch.contains("hunter2")));
    assert_same(
        &config(&talosctl::patch(&factored.bases[&Role::Worker], &[all, workers]).unwrap()),
        &bases[1].1,
        "",
    );
}
