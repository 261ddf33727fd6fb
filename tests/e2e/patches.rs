//! Patches with no base, and the three answers to drift.

use std::fs;

use driftlog_engine::model::yaml;
use serde_json::{Value, json};

use crate::rig::{Rig, condition, names_all};

/// A sysctl, a mirror, a list item and a whole document with a secret, each in its version `n`. None needs a reboot.
pub fn settings(n: u32) -> String {
    format!(
        "machine:\n  sysctls: {{vm.swappiness: '{n}'}}\n  time: {{servers: [ntp-{n}.example]}}\n  registries:\n    \
         mirrors: {{ghcr.io: {{endpoints: ['https://mirror-{n}.example']}}}}\n---\n\
         {{apiVersion: v1alpha1, kind: KmsgLogConfig, name: remote, url: 'tcp://hunter2-{n}.example:514'}}\n"
    )
}

impl Rig {
    /// Like `write`, and makes the folders on the way.
    pub fn write_deep(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.write(name, text);
    }

    /// The documents that the node would boot with.
    pub fn saved_documents(&self, node: &str) -> Vec<Value> {
        yaml::documents(self.lab.saved_config(node).unwrap().as_bytes()).unwrap()
    }

    /// Whether the node has `original` with exactly the version `n` of the settings, or with none of them.
    pub fn has_settings(&self, node: &str, original: &[Value], n: Option<u32>) -> bool {
        let mut expected = original.to_vec();
        if let Some(n) = n {
            let patch: Vec<Value> = yaml::documents(settings(n).as_bytes()).unwrap();
            let mut names = expected[0]["machine"]["time"]["servers"].as_array().cloned().unwrap_or_default();
            names.push(patch[0]["machine"]["time"]["servers"][0].clone());
            crate::rig::merge(&mut expected[0], &patch[0]);
            expected[0]["machine"]["time"]["servers"] = names.into();
            expected.push(patch[1].clone());
        }
        self.saved_documents(node) == expected
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_settings_are_added_changed_and_removed_under_random_kills_and_nothing_else_changes() {
    let own = "{machine: {sysctls: {fs.nr_open: '9'}, time: {servers: [own.example]}}}";
    let rig =
        Rig::light(&format!("controlPlanes: 1, workers: 1, nodes: {{worker-1: {{patch: {own}}}}}")).await;
    let patches = json!([{"path": "all"}, {"path": "node/{node}"}]);
    rig.declare(
        json!({"machineConfig": {"patches": patches, "coalesce": "0s"}, "drift": {"config": "correct"}}),
    );
    let originals = ["cp-1", "worker-1"].map(|node| (node, rig.saved_documents(node)));
    rig.write_deep("node/worker-1/found.yaml", "machine: {sysctls: {fs.nr_open: '9'}}");
    let mut outputs = String::new();
    for n in [Some(1), Some(2), None] {
        rig.write_deep("all/shared.yaml", &n.map_or("# nothing\n".into(), settings));
        if n.is_none() {
            fs::remove_dir_all(rig.path("node")).unwrap();
            // Only the log knows what there is to remove.
            let plan = rig.cli("plan -f cluster.yaml -o json").await.exits(0).json();
            assert!(names_all(&plan["clusters"]["lab"]["review"]["unchecked"], &["--log"]), "{plan}");
            outputs += &rig
                .cli("plan -f cluster.yaml --log log -o markdown")
                .await
                .exits(3)
                .says(&["- machine.sysctls.vm.swappiness"])
                .stdout;
        }
        crate::crashes::run_under_fire(&rig).await;
        for (node, original) in &originals {
            assert!(rig.has_settings(node, original, n), "{n:?}: {}", rig.lab.saved_config(node).unwrap());
        }
        let sent = rig.applies("worker-1");
        rig.cli("sync -f cluster.yaml --log log").await.exits(0);
        assert_eq!(rig.applies("worker-1"), sent);
    }
    assert_eq!(
        rig.lab.truth().timeline.iter().find(|happening| happening.what.contains("apply")).unwrap().node,
        "worker-1"
    );
    let status = rig.cli("status --log log -o json").await.json();
    let enforced = condition(&status["clusters"]["lab"], "ConfigEnforced");
    assert!(
        enforced["reason"] == "PatchesOnly"
            && names_all(enforced, &["machine.sysctls.fs.nr_open (worker-1)"]),
        "{enforced}"
    );

    rig.write("all/shared.yaml", &settings(3));
    rig.once().await.exits(0);
    for command in ["export", "history", "status"] {
        outputs += &rig.cli(&format!("{command} --log log")).await.stdout;
    }
    rig.assert_no_secret_in(&(outputs + &rig.read("daemon.log")));
    rig.write("all/shared.yaml", "# nothing\n");
    rig.cli("run -f cluster.yaml --log another --once --timeout 3m").await.exits(0);
    assert!(originals.iter().all(|(node, original)| rig.has_settings(node, original, Some(3))));
}

#[tokio::test(flavor = "multi_thread")]
async fn drift_is_reverted_adopted_or_ignored() {
    let rig = Rig::light("controlPlanes: 1, workers: 2").await;
    rig.cli("import --talosconfig talosconfig --dir home").await.exits(0);
    let file = rig.read("home/cluster.yaml")
        + "  rollout: {settle: 0s}\n  drift: {ignore: [{path: machine.nodeLabels.rack, selector: {names: [worker-1]}}]}\n";
    rig.write("home/cluster.yaml", &file);
    let own = "# The fast one.\nmachine:\n  sysctls:\n    vm.swappiness: '1' # see the ticket\n";
    rig.write_deep("home/patches/nodes/worker-1.yaml", own);
    let by_hand = "machine: {nodeLabels: {rack: a1}, sysctls: {vm.swappiness: '9'}, registries: {config: {a.example: {auth: {password: hunter2}}}}}";
    rig.edit_by_hand("worker-1,worker-2", "no-reboot", by_hand).await;

    let refused =
        rig.cli("adopt worker-1 -f home/cluster.yaml").await.exits(3).says(&["machine.registries.config"]);
    assert_eq!(rig.read("home/patches/nodes/worker-1.yaml"), own);
    rig.cli("adopt worker-1 -f home/cluster.yaml --path machine.time").await.exits(3).says(&["machine.time"]);
    let adopted = rig.cli("adopt worker-1 -f home/cluster.yaml --path machine.sysctls").await.exits(0);
    assert_eq!(rig.read("home/patches/nodes/worker-1.yaml").replace('"', "'"), own.replace("'1'", "'9'"));
    rig.assert_no_secret_in(&[refused.stderr, adopted.stdout].concat());

    let rendered = rig.cli("config render -f home/cluster.yaml --node worker-1").await.exits(0).stdout;
    rig.cli("sync worker-1 -f home/cluster.yaml --log log").await.exits(0);
    let machine = rig.saved_documents("worker-1").remove(0)["machine"].take();
    assert_eq!(yaml::documents::<Value>(rendered.as_bytes()).unwrap()[0]["machine"], machine);
    assert_eq!(
        (&machine["nodeLabels"]["rack"], &machine["sysctls"]["vm.swappiness"]),
        (&json!("a1"), &json!("9"))
    );
    assert!(!rig.runs("worker-1", "hunter2") && rig.runs("worker-2", "hunter2"));

    // The other worker has no patch yet, and its label is not ignored.
    rig.cli("adopt worker-2 -f home/cluster.yaml --path machine.nodeLabels").await.exits(0);
    rig.cli("sync -f home/cluster.yaml --log log").await.exits(0);
    assert!(
        rig.runs("worker-2", "rack")
            && !rig.runs("worker-2", "swappiness")
            && !rig.runs("worker-2", "hunter2")
    );
    rig.cli("plan -f home/cluster.yaml").await.exits(0);
}
