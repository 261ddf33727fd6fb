//! Endpoints that go away, and credentials that change.

use std::{net::SocketAddr, time::Duration};

use driftlog_engine::model::yaml;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::rig::{BINARY, NEW_API, OLD_API, Rig, command, condition, finish};

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test(flavor = "multi_thread")]
async fn an_api_outage_lets_the_node_in_flight_finish_its_reboot_and_no_other_begin() {
    let rig =
        Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 2, nodes: {{cp-1: {{talos: v1.13.9}}}}"))
            .await;
    rig.declare(json!({"rollout": {"nodeTimeout": "4s", "maxRetry": 1}}));
    let _daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.lab.set_api_outage(true);
    let overdue = |hold: &Value| hold["reason"] == "KubernetesUnreachable" && hold["overdue"] == true;
    let status = rig
        .status_once("the outage outlasts the deadline", |status| {
            status["holds"].as_array().unwrap().iter().any(overdue)
        })
        .await;
    assert_eq!((&status["nodes"]["worker-1"]["talos"], rig.installs()), (&json!("v1.13.9"), 1));
    assert!(rig.lab.truth().nodes["worker-1"].cordoned);
    rig.lab.set_api_outage(false);
    assert!(rig.in_sync_on("v1.13.9").await.nodes.values().all(|node| !node.cordoned));
}

/// Listens on `from` and passes each connection on to `to`, until the set is dropped.
async fn forward(tasks: &mut JoinSet<()>, from: SocketAddr, to: SocketAddr) -> u16 {
    let listener = TcpListener::bind(from).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tasks.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(to).await?).await
            });
        }
    });
    port
}

#[tokio::test(flavor = "multi_thread")]
async fn a_virtual_ip_that_is_the_only_endpoint_and_goes_away_is_replaced_by_the_control_planes() {
    let rig = Rig::start(&format!("{OLD_API}, workers: 0")).await;
    let mut talosconfig: Value = yaml::documents(rig.read("talosconfig").as_bytes()).unwrap().remove(0);
    let context = talosconfig["contexts"].as_object_mut().unwrap().values_mut().next().unwrap();
    let listeners: Vec<SocketAddr> = serde_json::from_value(context["endpoints"].clone()).unwrap();
    let (mut virtual_ip, mut own_addresses) = (JoinSet::new(), JoinSet::new());
    let port = forward(&mut virtual_ip, ([127, 0, 0, 1], 0).into(), listeners[1]).await;
    for (listener, number) in listeners.into_iter().zip(1..) {
        forward(&mut own_addresses, ([127, 0, 1, number], port).into(), listener).await;
    }
    context["endpoints"] = json!([format!("127.0.0.1:{port}")]);
    rig.write("talosconfig", &talosconfig.to_string());
    let _daemon = rig.daemon();
    rig.truth_once("its holder reboots", |truth| truth.nodes["cp-2"].reboots == 1).await;
    drop(virtual_ip);
    rig.in_sync_on("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_certificate_makes_nodes_unknown_and_a_renewal_needs_no_restart() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 1")).await;
    rig.declare(json!({"rollout": {"nodeTimeout": "4s", "maxRetry": 1}}));
    let _daemon = rig.daemon();
    rig.truth_once("a reboot", |truth| truth.nodes["cp-1"].reboots == 1).await;
    rig.write("talosconfig", &rig.lab.talosconfig(&["os:admin"], Duration::ZERO).unwrap());
    let overdue = |hold: &Value| hold["overdue"] == true && hold["reason"] == "Credentials";
    let status = rig
        .status_once("the expiry is named", |status| status["holds"].as_array().unwrap().iter().any(overdue))
        .await;
    assert_eq!(
        [&status["nodes"]["worker-1"]["health"], &condition(&status, "HumanInterventionRequired")["status"]],
        ["unknown", "False"]
    );

    rig.write("talosconfig", &rig.lab.talosconfig(&["os:reader"], DAY).unwrap());
    rig.cli("plan -f cluster.yaml").await.exits(1).says(&["os:admin"]);
    rig.write("talosconfig", &rig.lab.talosconfig(&["os:admin"], DAY).unwrap());
    rig.in_sync_on("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
    assert!(rig.cli("status --log log -o json").await.json()["certificateExpiry"]["lab"].is_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_that_lead_to_another_cluster_stop_everything() {
    let scenario = "talos: v1.12.6, controlPlanes: 1, workers: 0";
    let (rig, other) = tokio::join!(Rig::start(scenario), Rig::start(scenario));
    let [talosconfig, kubeconfig] = ["talosconfig", "kubeconfig"].map(|name| rig.read(name));

    let mut proxied: Value = yaml::documents(kubeconfig.as_bytes()).unwrap().remove(0);
    proxied["clusters"][0]["cluster"]["proxy-url"] = json!("http://127.0.0.1:1");
    rig.write("kubeconfig", &proxied.to_string());
    rig.cli("plan -f cluster.yaml").await.exits(1).says(&["`proxy-url`"]);

    rig.write("kubeconfig", &other.read("kubeconfig"));
    rig.once_held("WrongCluster", &["Kubernetes"]).await;
    rig.write("kubeconfig", &kubeconfig);
    rig.once().await.exits(0);

    rig.declare(json!({"talosVersion": "v1.13.9"}));
    rig.write("kubeconfig", &other.read("kubeconfig"));
    rig.once_held("WrongCluster", &["Kubernetes"]).await;
    rig.write("talosconfig", &other.read("talosconfig"));
    rig.once_stopped("WrongCluster", &["Talos"]).await;
    assert!(rig.lab.truth().timeline.is_empty() && other.lab.truth().timeline.is_empty());

    // The right address with the wrong authority is a matter of credentials, not of the network.
    let endpoint = |text: &str| text.lines().find(|line| line.contains("127.0.0.1")).unwrap().to_owned();
    rig.write(
        "talosconfig",
        &other.read("talosconfig").replace(&endpoint(&other.read("talosconfig")), &endpoint(&talosconfig)),
    );
    rig.cli("plan -f cluster.yaml").await.exits(1).says(&["credentials", "TLS"]);
    // The calls wait for one attempt to connect, and do not each make their own.
    let mut plan = command(BINARY, rig.dir.path(), "plan -f cluster.yaml");
    let trace = finish(plan.env("DRIFTLOG_LEVEL", "debug")).await.stderr;
    assert!(trace.contains("Talos connect") && !trace.contains("Talos State/"), "{trace}");
    drop(other);

    rig.write("kubeconfig", &kubeconfig);
    rig.write("talosconfig", &talosconfig);
    rig.lab.add_fault("cp-1", driftlog_lab::Fault::Unreachable).unwrap();
    rig.cli("run -f cluster.yaml --log log --once --timeout 2s").await.exits(1);
    rig.assert_recorded(json!({"hold": {"reason": "TalosUnreachable"}})).await;
}
