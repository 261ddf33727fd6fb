//! What an upgrade removes from a config and from the API.

use driftlog_engine::{config::Config, model::Version, talos::removals};

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

const CONFIG: &str = "
version: v1alpha1
machine:
  type: controlplane
  kubelet:
    extraArgs: {pod_infra_container_image: pause, rotate-server-certificates: 'true'}
    extraConfig: {featureGates: {SizeMemoryBackedVolumes: true}}
cluster:
  apiServer:
    extraArgs:
      cloud-config: /etc/cloud.conf
      feature-gates: KMSv2=true,UserNamespacesHostNetworkSupport=true
      enable-admission-plugins: NodeRestriction,SecurityContextDeny
  controllerManager:
    extraArgs: {cloud-config: /etc/cloud.conf}
";

fn in_config(from: &str, to: &str) -> Vec<String> {
    removals::in_config(&Config::parse(CONFIG.as_bytes()).unwrap(), &version(from), &version(to))
}

/// There is one finding for each row, and it names all of that row's data.
#[track_caller]
fn assert_finds(found: Vec<String>, rows: &[[&str; 3]]) {
    let names_all =
        found.iter().zip(rows).all(|(finding, row)| row.iter().all(|data| finding.contains(data)));
    assert!(found.len() == rows.len() && names_all, "{found:?}");
}

#[test]
fn every_minor_on_the_way_is_checked_for_the_component_that_it_concerns() {
    let expected = [
        ["1.30", "SecurityContextDeny", "kube-apiserver"],
        ["1.32", "KMSv2", "kube-apiserver"],
        ["1.33", "--cloud-config", "kube-apiserver"],
        ["1.35", "--pod-infra-container-image", "kubelet"],
        ["1.35", "SizeMemoryBackedVolumes", "kubelet"],
    ];
    assert_finds(in_config("1.26.0", "1.37.0"), &expected);
    assert_finds(in_config("1.32.9", "1.33.0-rc.1"), &expected[2..3]);
    assert_eq!(in_config("1.33.0", "1.33.5"), [""; 0]);
    assert_eq!(in_config("1.37.0", "1.26.0"), [""; 0]);
}

#[test]
fn requested_apis_count_once_each_if_the_target_removes_them() {
    let metrics = r#"# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="flowcontrol.apiserver.k8s.io",removed_release="1.32",resource="flowschemas",subresource="",version="v1beta3"} 1
apiserver_requested_deprecated_apis{group="flowcontrol.apiserver.k8s.io",removed_release="1.32",resource="flowschemas",subresource="status",version="v1beta3"} 1
apiserver_requested_deprecated_apis{group="a",removed_release="1.100",resource="later",version="v1"} 1
apiserver_requested_deprecated_apis{group="a",removed_release="1.30",resource="unused",version="v1"} 0
apiserver_requested_deprecated_apis_total{group="a",removed_release="1.30",resource="other",version="v1"} 1
apiserver_requested_deprecated_apis{group="a",removed_release="1.3"#;
    assert_eq!(removals::requested_apis(metrics, &version("1.31.9")), [""; 0]);
    for target in ["1.32.0", "1.35.0"] {
        let found = removals::requested_apis(metrics, &version(target));
        assert_finds(found, &[["1.32", "flowcontrol.apiserver.k8s.io/v1beta3", "flowschemas"]]);
    }
}

#[test]
fn locked_gates_and_disabled_plugins_count_too() {
    let found = |fields: &str, from, to| {
        removals::in_config(&Config::parse(fields.as_bytes()).unwrap(), &version(from), &version(to))
            .join("; ")
    };
    let api_server = |arguments| format!("cluster: {{apiServer: {{extraArgs: {{{arguments}}}}}}}");
    let kubelet = |gate| format!("machine: {{kubelet: {{extraConfig: {{featureGates: {{{gate}}}}}}}}}");
    let user_namespaces = "UserNamespacesPodSecurityStandards";
    for (config, from, to, expected) in [
        (api_server(format!("feature-gates: {user_namespaces}=true")), "1.34.3", "1.35.5", user_namespaces),
        (kubelet(format!("{user_namespaces}: true")), "1.34.3", "1.35.5", "sets for kubelet"),
        (api_server("cloud-provider: external".into()), "1.32.0", "1.33.0", "flag --cloud-provider"),
        (
            api_server("disable-admission-plugins: PersistentVolumeLabel".into()),
            "1.30.0",
            "1.31.0",
            "plugin PersistentVolumeLabel",
        ),
        (kubelet("SidecarContainers: false".into()), "1.32.0", "1.33.0", "SidecarContainers=false"),
        (
            api_server("feature_gates: AllowServiceLBStatusOnNonLB=true".into()),
            "1.31.0",
            "1.32.0",
            "no longer allows the feature gate AllowServiceLBStatusOnNonLB=true",
        ),
    ] {
        assert!(found(&config, from, to).contains(expected), "{config}");
    }
    assert_eq!(found(&kubelet("SidecarContainers: true".into()), "1.32.0", "1.33.0"), "");
    assert_eq!(found("machine: {kubelet: {extraArgs: {cloud-provider: external}}}", "1.26.0", "1.37.0"), "");
}
