//! Roles, routing and resources.

use std::{io::Read, time::Duration};

use driftlog_lab::Fault;
use driftlog_proto::{
    cosi::resource::{EventType, WatchRequest},
    machine::{EtcdForfeitLeadershipRequest, EtcdMemberListRequest, ImagePullRequest, ReadRequest},
    talos::resource::definitions::{enums::RuntimeMachineStage as Stage, runtime::MachineStatusSpec},
};
use futures::TryStreamExt;
use prost::Message;
use tonic::Code;

use crate::support::{HOUR, Rig, Routing, Talos, plain, soon};

const CONFIG: &str = "MachineConfigs.config.talos.dev";

#[tokio::test]
async fn each_role_may_do_only_its_part() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    let holding = async |roles| {
        Talos::connect(&rig.lab.talosconfig(roles, HOUR).unwrap(), 0, "worker-1").await.unwrap()
    };

    let reader = holding(&["os:reader"]).await;
    assert_eq!(reader.version().await.unwrap(), "v1.12.6");
    assert_eq!(reader.reboot().await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(reader.get("config", CONFIG, "v1alpha1").await.unwrap_err().message(), "not authorized");
    assert_eq!(
        holding(&["os:etcd:backup"]).await.version().await.unwrap_err().code(),
        Code::PermissionDenied
    );

    let operator = holding(&["os:reader", "os:operator"]).await;
    let boot_id = ReadRequest { path: "/proc/sys/kernel/random/boot_id".into() };
    assert_eq!(operator.machine().read(boot_id).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(operator.upgrade(&plain("v1.13.9")).await.unwrap_err().code(), Code::PermissionDenied);
    operator.reboot().await.unwrap();
    assert!(rig.back("worker-1", 1).await.installs.is_empty());
}

#[tokio::test]
async fn refuses_an_expired_certificate() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let expired = rig.lab.talosconfig(&["os:admin"], Duration::ZERO).unwrap();
    // In TLS 1.3 the client's handshake is over before the server has judged it.
    let worked = async { Talos::connect(&expired, 0, "cp-1").await.ok()?.version().await.ok() };
    assert_eq!(worked.await, None);
}

#[tokio::test]
async fn node_fails_with_a_status_and_nodes_with_a_reply() {
    let rig = Rig::start("controlPlanes: 1, workers: 2, nodes: {worker-2: {faults: [unreachable]}}").await;
    assert_eq!(rig.talos("127.0.2.2").await.version().await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(rig.talos("127.0.2.1:50000").await.version().await.unwrap_err().code(), Code::Internal);
    let mut talos = rig.talos("127.0.2.1").await;
    assert_eq!(talos.machine().version(()).await.unwrap().into_inner().messages[0].metadata, None);

    talos.routing = Routing(vec![("nodes", "worker-1".into()), ("nodes", "127.0.2.2".into())]);
    let replies = talos.machine().version(()).await.unwrap().into_inner().messages;
    assert_eq!(replies[0].metadata.as_ref().unwrap().hostname, "worker-1");
    assert_eq!(replies[1].metadata.as_ref().unwrap().status.as_ref().unwrap().code, Code::Unavailable as i32);
    assert_eq!(replies[1].version, None);
    assert_eq!(talos.get("config", CONFIG, "v1alpha1").await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn each_node_knows_only_what_its_version_has() {
    let rig = Rig::start("nodes: {worker-1: {talos: 1.9.6}, worker-3: {talos: 1.14.0}}").await;
    let (old, middle, new) =
        (rig.talos("worker-1").await, rig.talos("worker-2").await, rig.talos("worker-3").await);

    let refusal = old.get("runtime", "Versions.runtime.talos.dev", "version").await.unwrap_err();
    assert!(refusal.code() == Code::PermissionDenied && refusal.message().ends_with("is not supported"));
    assert!(middle.get("runtime", "BootIDs.runtime.talos.dev", "boot-id").await.is_err());
    let boot = new.get("runtime", "BootIDs.runtime.talos.dev", "boot-id").await.unwrap();
    assert_eq!(boot["bootID"], rig.node("worker-3").boot_id);

    assert_eq!(middle.pull(&plain("v1.13.9")).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(middle.begin_install("").await.unwrap_err().code(), Code::Unimplemented);
    for missing in ["v1.14.0", "v1.99.0", "1.13.9", "latest"] {
        assert_eq!(new.pull(&plain(missing)).await.unwrap_err().code(), Code::NotFound, "{missing}");
    }
    let nowhere = ImagePullRequest { namespace: 0, reference: plain("v1.13.9") };
    assert_eq!(middle.machine().image_pull(nowhere).await.unwrap_err().code(), Code::InvalidArgument);

    let config = new.get("config", CONFIG, "v1alpha1").await.unwrap();
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(config.as_str().unwrap()).unwrap();
    assert!(documents[0]["machine"]["install"].is_null());
    let install = documents.iter().find(|document| document["kind"] == "UnattendedInstallConfig").unwrap();
    assert!(install["installer"]["image"].as_str().unwrap().ends_with(":v1.14.0"));
}

#[tokio::test]
async fn a_watch_sees_the_reboot_begin_and_then_ends() {
    let rig = Rig::start("controlPlanes: 1, workers: 1, timing: {boot: 2s}").await;
    let talos = rig.talos("worker-1").await;
    let request = WatchRequest {
        namespace: "runtime".into(),
        r#type: "MachineStatuses.runtime.talos.dev".into(),
        id: Some("machine".into()),
        ..Default::default()
    };
    let mut watch = talos.state().watch(request).await.unwrap().into_inner();
    assert!(watch.message().await.unwrap().unwrap().event.is_empty());
    talos.reboot().await.unwrap();
    for expected in
        [(EventType::Created, Stage::MachineStageRunning), (EventType::Updated, Stage::MachineStageRebooting)]
    {
        let event = watch.message().await.unwrap().unwrap().event.remove(0);
        let spec = event.resource.clone().unwrap().spec.unwrap();
        assert_eq!(
            (event.event_type(), MachineStatusSpec::decode(&*spec.proto_spec).unwrap().stage()),
            expected
        );
    }
    assert_eq!(soon(watch.message()).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn etcd_leadership_moves() {
    let rig = Rig::start("workers: 1").await;
    let forfeit = async |node| {
        let reply =
            rig.talos(node).await.machine().etcd_forfeit_leadership(EtcdForfeitLeadershipRequest {}).await;
        reply.map(|reply| reply.into_inner().messages.remove(0).member)
    };
    assert_eq!(forfeit("worker-1").await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(forfeit("cp-3").await.unwrap(), "");
    assert_eq!(forfeit("cp-1").await.unwrap(), "cp-2");

    rig.lab.add_fault("cp-2", Fault::Unreachable).unwrap();
    assert!(rig.node("cp-2").leader_at_reboot);
    let mut machine = rig.talos("cp-1").await.machine();
    let status =
        machine.etcd_status(()).await.unwrap().into_inner().messages.remove(0).member_status.unwrap();
    assert_eq!(status.leader, status.member_id);
    assert!(forfeit("cp-1").await.is_err(), "the heir is down");
    assert!(Talos::connect(&rig.file("talosconfig"), 1, "cp-1").await.is_err());

    rig.lab.add_fault("cp-3", Fault::EtcdDown).unwrap();
    let refusal = machine.etcd_member_list(EtcdMemberListRequest::default()).await.unwrap_err();
    assert!(refusal.message().contains("no leader") && rig.lab.truth().quorum_lost);
}

#[tokio::test]
async fn the_kubeconfig_archive_has_no_padding() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let chunks = rig.talos("cp-1").await.machine().kubeconfig(()).await.unwrap().into_inner();
    let gzip = chunks.map_ok(|chunk| chunk.bytes).try_concat().await.unwrap();
    let mut archive = Vec::new();
    flate2::read::GzDecoder::new(&*gzip).read_to_end(&mut archive).unwrap();
    assert!(archive.starts_with(b"kubeconfig\0") && archive.ends_with(b"current-context: admin@lab\n"));
}
