use driftlog_engine::config::Change;

use crate::*;

#[test]
fn a_diff_names_every_path_and_shows_harmless_values() {
    let interface =
        |mtu| format!("network: {{interfaces: [{{interface: eth1, vlans: [{{vlanId: 7, mtu: {mtu}}}]}}]}}");
    let from = worker(&format!(
        "machine: {{{}}}{}",
        interface(1400),
        document("LinkConfig", "name: eth0, up: true")
    ));
    let change = format!(
        "machine: {{{}, install: {{disk: /dev/vda, wipe: {{$patch: delete}}}}, nodeLabels: {{a/b: ''}}, \
         sysctls: {{vm.swappiness: 10}}, time: {{bootTimeout: 2m}}, kubelet: {{extraArgs: {{max-pods: 9}}}}}}",
        interface(9000)
    );
    let change = change
        + &document("HostnameConfig", "hostname: heron")
        + &document("LinkConfig", "name: eth0, addresses: [{address: 192.0.2.1/24}]")
        + &document("Layer2VIPConfig", "name: '2001:db8::1'")
        + &document("Future", "size: 5");
    assert_eq!(
        printed_diff(&from, &patched(&from, &change)),
        [
            "~ machine.install.disk: /dev/sda -> /dev/vda",
            "- machine.install.wipe: false",
            "+ machine.kubelet.extraArgs.max-pods",
            "~ machine.network.interfaces[eth1].vlans[7].mtu: 1400 -> 9000",
            "+ machine.nodeLabels.a/b: \"\"",
            "+ machine.sysctls.vm.swappiness: 10",
            "+ machine.time.bootTimeout: 120s",
            "+ Future.size",
            "+ HostnameConfig.hostname: heron",
            "+ Layer2VIPConfig/2001:db8::1",
            "+ LinkConfig/eth0.addresses",
        ]
    );
}

#[test]
fn a_change_survives_json() {
    let changes = config(WORKER).diff(&worker("machine: {network: {hostname: a}}"));
    let json = serde_json::to_string(&changes).unwrap();
    assert_eq!(json, r#"[{"path":"machine.network.hostname","kind":"added","to":"a"}]"#);
    assert_eq!(serde_json::from_str::<Vec<Change>>(&json).unwrap(), changes);
}

#[test]
fn a_change_is_short_and_cannot_steer_a_terminal() {
    let long = "a.".repeat(45);
    let patch = format!(
        "machine: {{network: {{hostname: \"a\\e[2J\"}}, nodeLabels: {{\"\\n\": a, b: {}}}, {long}: {{{long}: {{{long}: 1}}}}}}",
        long.repeat(50)
    );
    let lines = printed_diff(&config(WORKER), &worker(&patch));
    assert_eq!(lines.len(), 4);
    assert!(lines.iter().all(|line| line.len() < 300 && !line.contains(char::is_control)), "{lines:?}");
}
