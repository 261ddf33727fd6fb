//! `schematicFrom`, with the lab's Image Factory.

use serde_json::json;

use crate::rig::{Rig, command, finish, has_fields, planned_nodes};

pub const FACTORY: &str =
    "factory: {customization: {systemExtensions: {officialExtensions: [siderolabs/nut-client]}}}";
pub const SCHEMATIC: &str = "# For Longhorn\ncustomization:\n  systemExtensions:\n    officialExtensions:\n      \
    - siderolabs/iscsi-tools\n      - siderolabs/util-linux-tools\n";

/// What the public factory calls it.
pub const ID: &str = "613e1592b2da41ae5e265e8789429f22e121aab91cb4deb6bc3c0b6262961245";

#[tokio::test(flavor = "multi_thread")]
async fn a_schematic_file_is_planned_by_its_extensions_and_registered_before_the_first_pull() {
    let rig = Rig::start(&format!("controlPlanes: 1, workers: 1, {FACTORY}")).await;
    rig.write("schematic.yaml", SCHEMATIC);
    rig.declare(json!({"schematicFrom": {"path": "schematic.yaml"}, "rollout": {"settle": "0s"}}));
    let change = rig.plan().await["review"]["extensions"][0].take();
    let expected = json!({"nodes": ["cp-1", "worker-1"], "to": ID, "removed": ["siderolabs/nut-client"],
        "added": ["siderolabs/iscsi-tools", "siderolabs/util-linux-tools"]});
    assert!(has_fields(&change, &expected), "{change}");
    rig.cli("plan -f cluster.yaml")
        .await
        .exits(3)
        .says(&["+ siderolabs/iscsi-tools", "- siderolabs/nut-client"]);

    // The factory has never heard of it, so `plan` has registered nothing.
    let plan = rig.plan().await;
    let image = planned_nodes(&plan).into_iter().find_map(|node| node["install"]["image"].as_str());
    let pull =
        format!("--talosconfig talosconfig -n worker-1 image pull --namespace system {}", image.unwrap());
    finish(&mut command("talosctl", rig.dir.path(), &pull)).await.exits(1).says(&["not found"]);

    rig.once().await.exits(0);
    for node in rig.lab.truth().nodes.values() {
        assert!(node.installs.len() == 1 && node.installs[0].contains(ID), "{node:?}");
    }
    rig.talosctl("-n worker-1 get extensions").await.says(&["util-linux-tools"]);
}
