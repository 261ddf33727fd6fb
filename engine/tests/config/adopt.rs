//! Writing a node's live values into its patch.

use driftlog_engine::config::{Adopted, adopt};

use crate::*;

const SHARED: &str = "machine: {sysctls: {shared: '1'}, time: {servers: [a, b]}, network: {interfaces: [{interface: eth9, mtu: 1500}]}}";

/// `by_hand` turns what is declared into what the node runs.
#[track_caller]
fn adopted(own: &str, by_hand: &str) -> Adopted {
    let base = worker(
        &(SHARED.to_owned() + &document("ExtensionServiceConfig", "name: shared, environment: [A=1]")),
    );
    let render = |bytes: &[u8]| base.patched(&Patch::parse(bytes).ok()?).ok();
    let declared = render(own.as_bytes()).unwrap();
    let live = patched(&declared, by_hand);
    let adopted =
        adopt(own.as_bytes(), &declared, &live, render).unwrap_or_else(|error| panic!("{error}: {by_hand}"));
    assert_same(&patched(&base, &adopted.text), &live, &adopted.text);
    adopted
}

const OWN: &str = "\
# The rack in the cellar.
machine:
    # Labels
    nodeLabels:
        rack: 'a1'   # was a0
        # Do not remove.
        zone: \"east\"

    # Tuning
    sysctls: {own: '1'}  # see the ticket
    certSANs:
        - one # first
        # second
        - two
# The end.
";

#[test]
fn only_the_lines_of_a_changed_value_change() {
    let text = adopted(OWN, "machine: {nodeLabels: {rack: b2, row: '7'}}").text;
    let expected = OWN
        .replace("rack: 'a1'   # was", "rack: b2 # was")
        .replace("\"east\"\n", "\"east\"\n        row: '7'\n");
    assert_eq!(text, expected);
    let windows = adopted(&OWN.replace('\n', "\r\n"), "machine: {nodeLabels: {rack: b2, row: '7'}}").text;
    assert_eq!(windows, expected.replace('\n', "\r\n"));
}

#[test]
fn a_new_patch_holds_only_the_difference() {
    assert_eq!(
        adopted("", "machine: {time: {servers: [c]}}").text,
        "machine:\n  time:\n    servers:\n      - c\n"
    );
}

#[test]
fn every_kind_of_change_is_adopted_and_no_comment_is_lost() {
    let service = |fields| document("ExtensionServiceConfig", fields);
    for by_hand in [
        "machine: {sysctls: {own: '2', shared: '2'}}",
        "machine: {sysctls: {own: {$patch: delete}}}",
        "machine: {sysctls: {$patch: delete}}",
        "machine: {nodeLabels: {$patch: delete}}",
        "machine: {certSANs: [three]}",
        "machine: {time: {servers: [c]}}",
        "machine: {time: {servers: {$patch: delete}}}\n---\nmachine: {time: {servers: [b]}}",
        "machine: {network: {interfaces: [{interface: eth9, mtu: 9000}, {interface: eth8, dhcp: true}]}}",
        "machine: {network: {interfaces: [{interface: eth9, $patch: delete}]}}",
        &service("name: shared, $patch: delete"),
        &service("name: shared, environment: [B=2]"),
        &(service("name: shared, environment: {$patch: delete}")
            + &service("name: shared, environment: [B=2]")),
        &service("name: new, environment: [B=2]"),
    ] {
        let text = adopted(OWN, by_hand).text;
        for comment in OWN.lines().filter_map(|line| line.split_once('#')) {
            assert!(text.contains(&format!("#{}", comment.1)), "{by_hand}\n{text}");
        }
    }
}

#[test]
fn a_value_that_may_be_secret_is_named() {
    for (by_hand, path) in [
        ("machine: {env: {A: hunter2}}", "machine.env.A"),
        ("machine: {sysctls: {net.ipv4.tcp_fastopen_key: a-b}}", "machine.sysctls.net.ipv4.tcp_fastopen_key"),
        (
            "machine: {registries: {mirrors: {a.io: {endpoints: ['https://ann:hunter2@m']}}}}",
            "machine.registries.mirrors.a.io",
        ),
        (
            "machine: {network: {interfaces: [{interface: wg0, wireguard: {privateKey: abc}}]}}",
            "machine.network.interfaces[wg0]",
        ),
        ("machine: {kubelet: {extraArgs: {a: hunter2}}}", "machine.kubelet.extraArgs.a"),
    ] {
        assert_eq!(adopted(OWN, by_hand).secrets, [path]);
    }
    let plain = "machine: {sysctls: {a: bbr}, kubelet: {extraArgs: {max-pods: 250}}, registries: {mirrors: {a.io: {endpoints: ['https://m/v2']}}}}";
    assert_eq!(adopted(OWN, plain).secrets, [""; 0]);
}
