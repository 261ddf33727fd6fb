use driftlog_engine::model::Component::{self, *};

use crate::*;

const DIGEST: &str = "@sha256:0123";

fn with_documents(version: &str) -> Config {
    let image = |kind, name| document(kind, &format!("image: 'example.com/{name}:{version}'"));
    config(
        &("machine: {type: controlplane}".to_owned()
            + &document(
                "UnattendedInstallConfig",
                &format!("installer: {{image: 'example.com/i:{version}'}}"),
            )
            + &image("KubeletConfig", "kubelet")
            + &image("KubeAPIServerConfig", "a")
            + &image("KubeControllerManagerConfig", "c")
            + &image("KubeSchedulerConfig", "s")
            + &image("KubeProxyConfig", "p")),
    )
}

#[test]
fn an_image_is_edited_in_the_document_that_owns_it() {
    for (base, paths) in [
        (
            config("machine: {kubelet: ~, future: 1.10}"),
            "machine.install machine.kubelet cluster.apiServer cluster.controllerManager cluster.scheduler cluster.proxy",
        ),
        (
            with_documents("v1"),
            "UnattendedInstallConfig.installer KubeletConfig KubeAPIServerConfig KubeControllerManagerConfig \
             KubeSchedulerConfig KubeProxyConfig",
        ),
    ] {
        for (component, path) in Component::ALL.into_iter().zip(paths.split(' ')) {
            let edited = config(&base.with_image(component, "example.com/new:v2").to_yaml());
            assert_eq!(edited.image(component), Some("example.com/new:v2"));
            let changed: Vec<String> = base.diff(&edited).into_iter().map(|change| change.path).collect();
            assert_eq!(changed, [format!("{path}.image")]);
        }
    }
}

#[test]
fn a_sync_after_an_upgrade_has_nothing_to_report() {
    let upgraded = with_documents(&format!("v2{DIGEST}"));
    assert_same(&with_documents("v1").with_versions_of(&upgraded), &upgraded, "documents");
    let upgraded = config(&CONTROL_PLANE.replace("v1.35.2", "v1.36.0").replace("v1.12.6", "v1.13.9"));
    assert_same(&config(CONTROL_PLANE).with_versions_of(&upgraded), &upgraded, "v1alpha1");
}

#[test]
fn the_version_is_the_live_one_and_the_rest_is_declared() {
    let factory = |schematic: &str, rest: &str| format!("f.dev/installer/{}:{rest}", schematic.repeat(64));
    for (component, declared, live, expected) in [
        (Kubelet, "a:5000/kubelet:v1-fat", "b/kubelet:v2", "a:5000/kubelet:v2-fat"),
        (Kubelet, "a/kubelet:v1", "a/kubelet:v2-rc.1-slim", "a/kubelet:v2-rc.1"),
        (Kubelet, "a/kubelet:v1-fat", "a/kubelet:v2@sha256:1", "a/kubelet:v2-fat"),
        (Proxy, "a:5000/proxy", "b/c/proxy:v2@sha256:1", "a:5000/proxy:v2@sha256:1"),
        (Proxy, "a/proxy:v1@sha256:1", "a/proxy:v2", "a/proxy:v2"),
        (Proxy, "a/proxy:v1", "a/proxy@sha256:1", "a/proxy@sha256:1"),
        (Installer, &factory("a", "v1"), &factory("b", "v2@sha256:1"), &factory("a", "v2")),
    ] {
        let with = |image| config(CONTROL_PLANE).with_image(component, image);
        assert_eq!(with(declared).with_versions_of(&with(live)).image(component), Some(expected));
    }
}

#[test]
fn a_version_follows_its_image_into_a_new_document() {
    let moved = with_documents("v1").with_versions_of(&config(CONTROL_PLANE));
    assert_eq!(moved.image(ApiServer), Some("example.com/a:v1.35.2"));
}

#[test]
fn a_kubernetes_image_stays_as_pinned_or_unpinned_as_it_is_live() {
    let pinned = config(WORKER);
    let unpinned = worker("machine: {kubelet: {image: {$patch: delete}}}");
    assert_same(&unpinned.with_versions_of(&pinned), &pinned, "pinned by an upgrade");
    assert_same(&pinned.with_versions_of(&unpinned), &unpinned, "at the default");
}

#[test]
fn an_installer_on_one_side_only_is_ordinary_config() {
    let (set, unset) = (config(WORKER), worker("machine: {install: {image: {$patch: delete}}}"));
    assert_same(&set.with_versions_of(&unset), &set, "declared");
    assert_same(&unset.with_versions_of(&set), &unset, "live");
}

#[test]
fn components_have_their_kubernetes_names() {
    assert_eq!(ControllerManager.to_string(), "kube-controller-manager");
    assert_eq!(serde_json::to_string(&ApiServer).unwrap(), "\"apiServer\"");
}
