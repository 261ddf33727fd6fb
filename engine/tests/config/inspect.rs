use driftlog_engine::{config::Identity, model::Component};

use crate::*;

#[test]
fn the_machine_type_gives_the_role() {
    for (kind, expected) in
        [("controlplane", Some(true)), ("init", Some(true)), ("worker", Some(false)), ("x", None)]
    {
        assert_eq!(config(&format!("machine: {{type: {kind}}}")).is_control_plane(), expected);
    }
}

#[test]
fn identity_comes_from_both_places_and_leaves_out_what_nodes_share() {
    assert_eq!(config(WORKER).identity(), Identity::default());
    let old = worker(
        "machine: {network: {hostname: old, interfaces: [{addresses: [192.0.2.1/24, 192.0.2.9/32, 169.254.2.53/32], \
         vip: {ip: 192.0.2.9}, vlans: [{cidr: '2001:DB8:0::1/64'}]}]}}",
    );
    assert_eq!(old.identity().hostname.as_deref(), Some("old"));
    assert_eq!(old.identity().addresses, ["192.0.2.1", "2001:db8::1"]);
    let new = worker(
        &(document("HostnameConfig", "hostname: new")
            + &document("BondConfig", "name: a, addresses: [{address: 192.0.2.2/24}]")
            + &document("Layer2VIPConfig", "name: 192.0.2.9, link: a")),
    );
    assert_eq!(
        new.identity(),
        Identity { hostname: Some("new".into()), addresses: vec!["192.0.2.2".into()] }
    );
}

#[test]
fn arguments_gates_and_plugins_come_from_both_places() {
    let arguments = "extraArgs: {feature-gates: ['B=true, A=false', 'kube:C=true'], enable-admission-plugins: X, disable-admission-plugins: Y, v: 2}";
    let old = control_plane(&format!(
        "cluster: {{apiServer: {{{arguments}}}}}\nmachine: {{kubelet: {{extraConfig: {{featureGates: {{K: true}}}}}}}}"
    ));
    let new = worker(
        &(document("KubeAPIServerConfig", arguments)
            + &document("KubeletConfig", "config: {featureGates: {K: true}}")
            + &document("KubeAdmissionControlConfig", "name: PodSecurity")),
    );
    for config in [old, new] {
        assert_eq!(config.arguments(Component::ApiServer)["v"], ["2"]);
        assert!(config.arguments(Component::Scheduler).is_empty());
        let gates =
            |of| Vec::from_iter(config.feature_gates(of).iter().map(|(gate, on)| format!("{gate}={on}")));
        assert_eq!(gates(Component::ApiServer), ["A=false", "B=true", "C=true"]);
        assert_eq!(gates(Component::Kubelet), ["K=true"]);
        assert_eq!(config.admission_plugins(), ["PodSecurity", "X", "Y"]);
    }
}

#[test]
fn the_firewall_reads_as_talos_applies_it() {
    let rule = |name: &str, ports: &str, ingress: &str| {
        crate::document(
            "NetworkRuleConfig",
            &format!("name: {name}, portSelector: {{ports: [{ports}], protocol: tcp}}, ingress: [{ingress}]"),
        )
    };
    let block = crate::document("NetworkDefaultActionConfig", "ingress: block");
    let (ours, theirs) =
        (rule("a", "50000-50001", "{subnet: 10.0.0.0/24}"), rule("b", "50000", "{subnet: 10.9.0.0/24}"));
    for (documents, admitted) in [
        (ours.clone(), true),
        (theirs.clone(), false),
        (rule("c", "80", "{subnet: 10.9.0.0/24}"), true),
        (rule("d", "50000", "{subnet: 10.0.0.0/24, except: 10.0.0.5/32}"), false),
        (rule("e", "50000", "{subnet: 10.0.0.0/8, except: 10.0.0.0/24}, {subnet: 10.0.0.5/32}"), false),
        (format!("{ours}{theirs}"), false),
        (block.clone(), false),
        (format!("{block}{ours}{theirs}"), true),
    ] {
        assert_eq!(crate::worker(&documents).admits(50000, [10, 0, 0, 5].into()), admitted, "{documents}");
    }
}
