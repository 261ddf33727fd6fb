//! Client certificates that expire, and a CA that is rotated.

use std::time::Duration;

use driftlog_engine::model::Time;
use serde_json::json;

use crate::{
    crashes::run_killed_at_every_step,
    rig::{Rig, condition},
};

const TEN_DAYS: Duration = Duration::from_secs(10 * 86_400);

#[tokio::test(flavor = "multi_thread")]
async fn credentials_are_renewed_only_where_allowed_and_the_real_tools_connect_with_them() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let old = [
        format!("# mine\n{}", rig.lab.talosconfig_valid_for(TEN_DAYS).unwrap()),
        rig.lab.kubeconfig_valid_for(TEN_DAYS).unwrap(),
    ];
    rig.write("talosconfig", &old[0]);
    rig.write("kubeconfig", &old[1]);
    let now = || ["talosconfig", "kubeconfig"].map(|file| rig.read(file));
    rig.request("PKIRotation", "unasked", json!({"credentials": ["talosconfig"]}));
    rig.once_held("Refused", &["talosconfig", "renewCredentials"]).await;
    assert_eq!(now(), old);

    rig.write_documents(&rig.documents()[..1]);
    rig.declare(json!({"renewCredentials": ["talosconfig", "kubeconfig"]}));
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    assert!(now()[0].starts_with("# mine\n") && now()[0] != old[0] && now()[1] != old[1]);
    rig.talosctl("-n cp-1 get machineconfig").await;
    rig.kubectl("get nodes").await.exits(0);
    let days_left = async || {
        let mut status = rig.cli("run -f cluster.yaml --log log --once -o json").await.exits(0).json();
        let expiry: Time = serde_json::from_value(status["clusters"]["lab"]["pkiExpiryDate"].take()).unwrap();
        (expiry - driftlog_handlers::now()).num_days()
    };
    assert_eq!(days_left().await, 364);
    rig.request("PKIRotation", "shorter", json!({"credentials": ["talosconfig"], "validFor": "90d"}));
    assert_eq!(days_left().await, 89);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expiry_is_warned_of_and_a_rotated_ca_is_followed_and_never_synced_back() {
    let rig = Rig::imported("controlPlanes: 1, workers: 1").await;
    let (_daemon, lasting) = (rig.daemon(), rig.read("talosconfig"));
    rig.in_sync_on("v1.12.6").await;
    rig.write("talosconfig", &rig.lab.talosconfig_valid_for(Duration::from_secs(600)).unwrap());
    rig.order("refresh").await;
    rig.status_once("the warning", |status| {
        condition(status, "CredentialsExpiring")["message"]
            .as_str()
            .is_some_and(|why| why.contains("talosctl config new"))
    })
    .await;
    rig.write("talosconfig", &lasting);

    rig.talosctl("-n cp-1 rotate-ca --kubernetes=false --dry-run=false --control-plane-nodes 127.0.1.1 --worker-nodes 127.0.2.1 -o rotated").await;
    let applies = [rig.applies("cp-1"), rig.applies("worker-1")];
    rig.write("talosconfig", &rig.read("rotated"));
    assert!(rig.held("GuardedChange").await.to_string().contains("machine.ca"));
    rig.declare(json!({"talosVersion": "v1.12.7"}));
    rig.truth_once("an upgrade", |truth| truth.nodes.values().all(|node| node.talos == "v1.12.7" && node.up))
        .await;
    assert_eq!(
        (applies.clone().map(|modes| modes.len()), [rig.applies("cp-1"), rig.applies("worker-1")]),
        ([3, 3], applies)
    );
}
