//! Patches and a schematic in ConfigMaps and Secrets.

use serde_json::{Value, json};

use super::waits_for;
use crate::{
    patches::settings,
    rig::{Rig, condition, eventually},
    schematics::{FACTORY, ID, SCHEMATIC},
};

fn object(kind: &str, name: &str, text: &str) -> Value {
    let field = if kind == "Secret" { "stringData" } else { "data" };
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "driftlog"}, field: {"a.yaml": text}})
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_the_operator_adds_changes_and_removes_settings_although_it_is_killed_and_installs_a_schematic()
{
    let rig = Rig::with_operator(&format!("controlPlanes: 1, workers: 1, {FACTORY}"), json!({})).await;
    let originals = ["cp-1", "worker-1"].map(|node| (node, rig.saved_documents(node)));
    let patches = json!([{"configMapRef": {"name": "shared"}}, {"secretRef": {"name": "secret"}}]);
    rig.apply(&[object("Secret", "secret", "# nothing")]).await;
    rig.deploy(json!({"machineConfig": {"patches": patches, "coalesce": "0s"}, "drift": {"config": "correct"}, "rollout": {"settle": "0s"}})).await;
    rig.cluster_once(|status| waits_for(status, "ConfigInvalid")).await;

    for (kind, name, n) in
        [("ConfigMap", "shared", Some(1)), ("Secret", "secret", Some(2)), ("Secret", "secret", None)]
    {
        let mut objects =
            [object("ConfigMap", "shared", "# nothing"), object("Secret", "secret", "# nothing")];
        objects[usize::from(kind == "Secret")] = object(kind, name, &n.map_or("# nothing".into(), settings));
        let sent = |truth: &driftlog_lab::Truth| {
            truth.nodes.values().map(|node| node.apply_modes.len()).sum::<usize>()
        };
        let (before, more) = (sent(&rig.lab.truth()), fastrand::usize(0..=2));
        println!("killed after {more} more applies");
        // The Secret goes first, so that the settings are never in neither object.
        objects.reverse();
        rig.apply(&objects).await;
        rig.truth_once("the applies", |truth| sent(truth) >= before + more).await;
        rig.kill_operator().await;
        eventually("the settings", async || {
            originals.iter().all(|(node, original)| rig.has_settings(node, original, n)).then_some(())
        })
        .await;
        rig.cluster_once(|status| condition(status, "Ready")["status"] == "True").await;
    }
    let status =
        rig.cluster_once(|status| condition(status, "ConfigEnforced")["reason"] == "PatchesOnly").await;

    rig.apply(&[object("ConfigMap", "schematic", SCHEMATIC)]).await;
    let only_worker =
        json!({"selector": {"role": "worker"}, "schematicFrom": {"configMapRef": {"name": "schematic"}}});
    rig.deploy(json!({"overrides": [only_worker]})).await;
    let truth = rig
        .truth_once("the install", |truth| {
            truth.nodes["worker-1"].installs.iter().any(|image| image.contains(ID))
        })
        .await;
    assert!(truth.nodes["cp-1"].installs.is_empty());
    rig.assert_no_secret_in(
        &[status.to_string(), rig.operator_log().await.stdout, rig.lab.pod_logs("driftlog", "")].concat(),
    );
    rig.assert_never_denied();
}
