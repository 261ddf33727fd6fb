//! A base, the listed patches and a node's own patch, against the real talosctl.

use driftlog_engine::{
    config::{ConfigSource, OwnershipKey, Slot},
    decide::{Audience, ConfigTexts, DeclaredConfig, NodeDeclaration, PatchText, Subject, SubjectLabels},
    model::Role,
    spec::Selector,
};

use crate::*;

fn source(origin: &str, text: &str) -> ConfigSource {
    ConfigSource { origin: origin.into(), bytes: text.into() }
}

fn declared(patches: &[(&str, &str, Audience)], slots: &[(Slot, &str)]) -> Result<DeclaredConfig, String> {
    let patch = |(origin, text, audience): &(&str, &str, Audience)| PatchText {
        source: source(origin, text),
        audience: audience.clone(),
    };
    let texts = ConfigTexts {
        slots: slots.iter().map(|(slot, text)| (slot.clone(), source("slot", text))).collect(),
        patches: Some(patches.iter().map(patch).collect()),
        ..ConfigTexts::default()
    };
    DeclaredConfig::of_texts(&texts, &OwnershipKey::default()).map_err(|error| error.to_string())
}

#[test]
fn each_node_gets_what_talosctl_makes_of_its_layers() {
    let all = "machine: {sysctls: {a: '1', b: '1'}, certSANs: [x], network: {interfaces: [{interface: eth7, mtu: 1400}]}}".to_owned()
        + &document("ExtensionServiceConfig", "name: s, environment: [A=1]");
    let workers = "machine: {sysctls: {a: '2'}, certSANs: [x, y]}";
    let ssd = "machine: {sysctls: {b: {$patch: delete}}}".to_owned()
        + &document("ExtensionServiceConfig", "name: s, $patch: delete");
    let (named, own) =
        ("machine: {network: {interfaces: [{interface: eth7, dhcp: true}]}}", "machine: {sysctls: {a: '3'}}");
    let labels = [("disk".to_owned(), "ssd".to_owned())].into();
    let selector = Selector { match_labels: Clone::clone(&labels), ..Selector::default() };
    let declared = declared(
        &[
            ("all", &all, Audience::default()),
            ("workers", workers, Audience { role: Some(Role::Worker), ..Audience::default() }),
            ("ssd", &ssd, Audience { selector, ..Audience::default() }),
            ("named", named, Audience { node: Some("w1".into()), ..Audience::default() }),
        ],
        &[
            (Slot::Class(Role::ControlPlane), CONTROL_PLANE),
            (Slot::Class(Role::Worker), WORKER),
            (Slot::Node("w1".into()), own),
        ],
    )
    .unwrap();
    let none = Default::default();
    for (name, role, labels, base, layers) in [
        ("c1", Role::ControlPlane, &none, CONTROL_PLANE, vec![all.as_str()]),
        ("w1", Role::Worker, &labels, WORKER, vec![&all, workers, &ssd, named, own]),
        ("w2", Role::Worker, &none, WORKER, vec![&all, workers]),
    ] {
        let found = declared.for_node(&Subject { name, role, labels: SubjectLabels::Known(labels) });
        let Ok(Some(NodeDeclaration::Whole(ours))) = found else { panic!("{name} has no whole config") };
        assert_same(&ours, &config(&talosctl::patch(base, &layers).unwrap()), name);
    }
    assert!(
        declared
            .for_node(&Subject { name: "w2", role: Role::Worker, labels: SubjectLabels::Unknown })
            .is_err()
    );
}

#[test]
fn a_template_is_refused_with_a_pointer_to_the_command() {
    for (name, text) in [
        ("all/a.yaml.tpl", "machine: {}"),
        ("a.j2", "machine: {}"),
        ("a.yaml", "machine:\n  network:\n    hostname: {{ .Node.Host }}"),
        ("a.yaml", "machine:\n{% if x %}\n  env: {}\n{% endif %}"),
        ("a.yaml", "machine: {env: {A: '{{ .Data.a }}'}}"),
        ("a.yaml", "machine: {env: {A: 'https://${DOMAIN}/a'}}"),
        ("a.yaml", "machine: {token: op://vault/item/field}"),
        ("a.yaml", "machine: {token: ref+vault://secret/talos}"),
    ] {
        let refusal = declared(&[(name, text, Audience::default())], &[]).unwrap_err();
        assert!(refusal.starts_with(name) && refusal.contains("machineConfig.command"), "{refusal}");
    }
    for text in [
        "machine:\n  env:\n    A: |-\n      ${HOME}",
        "machine: {install: {extraKernelArgs: ['talos.config=http://a/${uuid}']}}",
    ] {
        declared(&[("a.yaml", text, Audience::default())], &[]).unwrap();
    }
}

#[test]
fn a_patch_may_be_commented_out_but_not_be_half_written() {
    let is_accepted = |text: &&str| declared(&[("a.yaml", text, Audience::default())], &[]).is_ok();
    let texts = ["# machine: {}\n", "{}", "[]", "", " \n", "machine:\n"];
    assert_eq!(Vec::from_iter(texts.into_iter().filter(is_accepted)), texts[..3]);
}
