//! Machine configs that a command prints, or that the real sops has encrypted.

use std::{fs, os::unix::fs::PermissionsExt};

use age::secrecy::ExposeSecret;
use serde_json::json;

use crate::rig::{BINARY, Ran, Rig, command, condition, eventually, finish};

impl Rig {
    /// Gives sops a key, and a rule that is meant for Kubernetes Secrets, as Flux users have.
    #[allow(deprecated, reason = "most people's keys are X25519")]
    pub fn set_up_sops(&self) {
        let key = age::x25519::Identity::generate();
        self.write("age.key", key.to_string().expose_secret());
        let rules = json!([{"path_regex": "talosconfig", "age": key.to_public().to_string()},
            {"age": key.to_public().to_string(), "encrypted_regex": "^(data|stringData)$"}]);
        self.write(".sops.yaml", &json!({"creation_rules": rules}).to_string());
    }

    pub async fn with_key(&self, program: &str, args: &str) -> Ran {
        finish(command(program, self.dir.path(), args).env("SOPS_AGE_KEY_FILE", self.path("age.key"))).await
    }
}

const RENDER: &str = r#"#!/bin/sh
echo "$DRIFTLOG_CLUSTER $DRIFTLOG_NODE $DRIFTLOG_NODE_ROLE $DRIFTLOG_NODE_ADDRESS" >> runs
echo hunter2 >&2
case $(cat ../vault/mood) in
    fails) exit 7 ;;
    hangs) sleep 600 ;;
    silent) exit ;;
esac
sed "s/SWAPPINESS/$(cat swappiness)/" "../vault/$DRIFTLOG_NODE.yaml"
"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_command_is_run_again_after_an_edit_or_a_refresh_and_its_failure_changes_nothing() {
    let rig = Rig::light("controlPlanes: 1, workers: 1").await;
    rig.write("marker.yaml", "machine: {sysctls: {vm.swappiness: 'SWAPPINESS'}}");
    for node in ["cp-1", "worker-1"] {
        rig.write("live.yaml", &rig.lab.active_config(node).unwrap());
        rig.write_deep(
            &format!("vault/{node}.yaml"),
            &rig.cli("config render live.yaml marker.yaml").await.exits(0).stdout,
        );
    }
    let source = json!({"command": ["./render"], "commandTimeout": "1m", "coalesce": "0s"});
    rig.declare(json!({"machineConfig": source, "drift": {"config": "correct"}, "rollout": {"settle": "0s"},
        "talosconfig": {"path": "../talosconfig"}, "kubeconfig": {"path": "../kubeconfig"}}));
    rig.write_deep("git/cluster.yaml", &rig.read("cluster.yaml"));
    rig.write("git/render", RENDER);
    fs::set_permissions(rig.path("git/render"), fs::Permissions::from_mode(0o755)).unwrap();
    rig.write("git/swappiness", "1");

    rig.write("vault/mood", "hangs");
    rig.write(
        "git/impatient.yaml",
        &rig.read("cluster.yaml").replace("\"commandTimeout\":\"1m\"", "\"commandTimeout\":\"300ms\""),
    );
    rig.cli("plan -f git/impatient.yaml").await.exits(3).says(&["machineConfig.command", "300ms"]);
    rig.write("vault/mood", "fails");
    rig.cli("config render -f git/cluster.yaml --node cp-1").await.exits(2).says(&["hunter2"]);

    let output = fs::File::create(rig.path("daemon.log")).unwrap();
    let _daemon = command(BINARY, rig.dir.path(), "run -f git/cluster.yaml --log git/log")
        .stderr(output)
        .spawn()
        .unwrap();
    assert!(rig.held_in("git/log", "exit status: 7").await);
    rig.write("vault/mood", "silent");
    rig.cli("refresh --log git/log").await.exits(0);
    assert!(rig.held_in("git/log", "printed nothing").await);
    assert!(rig.applies("cp-1").is_empty() && rig.applies("worker-1").is_empty());

    let all_have = async |value: &str| {
        let has = |node| rig.saved_documents(node)[0]["machine"]["sysctls"]["vm.swappiness"] == value;
        eventually(value, async || (has("cp-1") && has("worker-1")).then_some(())).await;
    };
    rig.write("vault/mood", "fine");
    rig.cli("refresh --log git/log").await.exits(0);
    all_have("1").await;
    rig.write("git/swappiness", "2");
    all_have("2").await;
    assert!(rig.read("git/runs").contains("lab worker-1 worker 127.0.2.1\n"));
    rig.assert_no_secret_in(&(rig.cli("export --log git/log").await.stdout + &rig.read("daemon.log")));
}

impl Rig {
    /// Waits for the hold `ConfigInvalid` with this cause. Returns whether the cluster is then not called ready.
    async fn held_in(&self, log: &str, cause: &str) -> bool {
        eventually(cause, async || {
            let status = serde_json::from_str::<serde_json::Value>(
                &self.cli(&format!("status --log {log} -o json")).await.stdout,
            )
            .ok()?;
            let status = &status["clusters"]["lab"];
            crate::rig::is_held(status, "ConfigInvalid", &[cause])
                .then(|| condition(status, "Ready")["status"] != "True")
        })
        .await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_with_sops_can_be_committed_and_is_read_without_plain_text_on_disk() {
    let shared = "{patch: {machine: {sysctls: {fs.nr_open: '9'}, env: {TOKEN: hunter2}}}}";
    let rig =
        Rig::light(&format!("controlPlanes: 1, workers: 1, nodes: {{cp-1: {shared}, worker-1: {shared}}}"))
            .await;
    rig.set_up_sops();
    rig.write_deep("home/talosconfig", &rig.read("talosconfig"));
    rig.with_key("sops", "encrypt --in-place home/talosconfig").await.exits(0);
    let import = "import --talosconfig home/talosconfig --dir home --sops";
    let files = rig.with_key(BINARY, &format!("{import} -o json")).await.exits(0).json()["files"].take();
    let all_text =
        || String::from_iter(files.as_array().unwrap().iter().map(|file| rig.read(file.as_str().unwrap())));
    let written = all_text();
    rig.assert_no_secret_in(&written);
    assert!(
        rig.read("home/patches/all.yaml").contains("fs.nr_open")
            && !written.contains(rig.dir.path().to_str().unwrap())
    );
    assert!(!rig.read("home/.gitignore").contains("machineconfig"));
    rig.with_key(BINARY, import).await.exits(0);
    assert_eq!(all_text(), written);
    rig.with_key(BINARY, "plan -f home").await.exits(0);

    // With no key, `check` names what it cannot read, and nothing else runs.
    let checked = rig.cli("check -f home -o json").await.exits(0).json();
    assert!(checked["reviews"].to_string().contains("worker.sops.yaml"), "{checked}");
    rig.cli("plan -f home").await.exits(2).says(&["talosconfig", "sops"]);

    // A secret may be adopted into an encrypted patch.
    rig.write("own.yaml", "# mine\nmachine:\n  nodeLabels: {a: b}\n");
    let encrypted = rig.with_key("sops", "encrypt --encrypted-regex .* own.yaml").await.exits(0).stdout;
    rig.write_deep("home/patches/nodes/worker-1.yaml", &encrypted);
    rig.edit_by_hand(
        "worker-1",
        "no-reboot",
        "machine: {registries: {config: {a.example: {auth: {password: hunter2}}}}}",
    )
    .await;
    rig.with_key(BINARY, "adopt worker-1 -f home --path machine.registries").await.exits(0);
    rig.assert_no_secret_in(&rig.read("home/patches/nodes/worker-1.yaml"));
    rig.with_key("sops", "decrypt home/patches/nodes/worker-1.yaml")
        .await
        .exits(0)
        .says(&["# mine", "hunter2"]);
    rig.write("home/cluster.yaml", &(rig.read("home/cluster.yaml") + "  rollout: {settle: 0s}\n"));
    rig.with_key(BINARY, "sync -f home/cluster.yaml --log log").await.exits(0);
    let machine = rig.saved_documents("worker-1").remove(0)["machine"].take();
    assert!(machine["nodeLabels"]["a"] == "b" && machine["registries"].to_string().contains("hunter2"));
}
