//! Machine config drift. The real talosctl makes it.

use std::{fs, os::unix::fs::PermissionsExt};

use driftlog_lab::Fault;
use serde_json::{Value, json};

use crate::rig::{Rig, command, condition, finish, names_all};

pub const FILE: &str = "machine: {files: [{path: /var/x, op: create, permissions: 0o644, content: hunter2}]}";

impl Rig {
    /// A lab whose configs are imported and declared, to be corrected.
    pub async fn imported(scenario: &str) -> Self {
        let rig = Self::start(&format!("staticNetwork: true, {scenario}")).await;
        rig.cli("import --talosconfig talosconfig --dir imported").await.exits(0);
        rig.declare(json!({"machineConfig": {"path": "imported/machineconfig", "coalesce": "300ms"}, "drift": {"config": "correct"}}));
        rig
    }

    pub async fn edit_by_hand(&self, nodes: &str, mode: &str, patch: &str) {
        self.write("by-hand.yaml", patch);
        self.talosctl(&format!("-n {nodes} patch machineconfig --mode {mode} --patch @by-hand.yaml")).await;
    }

    /// Merges `patch` into a declared base.
    pub async fn edit_base(&self, class: &str, patch: &str) {
        self.write("edit.yaml", patch);
        let file = format!("imported/machineconfig/{class}.yaml");
        self.write(&file, &self.cli(&format!("config render {file} edit.yaml")).await.exits(0).stdout);
    }

    pub fn applies(&self, node: &str) -> Vec<String> {
        self.lab.truth().nodes[node].apply_modes.clone()
    }

    pub fn runs(&self, node: &str, words: &str) -> bool {
        self.lab.active_config(node).unwrap().contains(words)
    }

    #[track_caller]
    pub fn assert_no_secret_in(&self, text: &str) {
        let secrets = self
            .lab
            .secret_values()
            .into_iter()
            .chain([self.lab.secret_marker().to_owned(), "hunter2".to_owned()]);
        secrets.for_each(|secret| assert!(!text.contains(&secret), "{secret} is in:\n{text}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_has_no_drift_names_what_it_misses_and_overwrites_nothing() {
    let nodes = "nodes: {worker-1: {talos: v1.13.2, patch: {machine: {nodeLabels: {disk: ssd}}}}, worker-3: {faults: [unreachable]}}";
    let rig = Rig::start(&format!("staticNetwork: true, {nodes}")).await;
    let import =
        async |more: &str| rig.cli(&format!("import --talosconfig talosconfig --dir imported {more}")).await;
    let imported = import("-o json").await.exits(0).says(&["secrets"]).json();
    assert!(imported["missing"]["worker-3"].is_string(), "{imported}");
    assert!(rig.read("imported/cluster.yaml").contains("versions: report"));
    for file in ["cluster.yaml", "machineconfig/worker.yaml", "machineconfig/nodes/worker-1.yaml"] {
        assert_eq!(
            fs::metadata(rig.path("imported").join(file)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    let patch = rig.read("imported/machineconfig/nodes/worker-1.yaml");
    assert!(
        patch.contains("ssd")
            && !patch.contains("token")
            && !rig.read("imported/machineconfig/worker.yaml").contains("127.0.2.1"),
        "{patch}"
    );
    rig.write("live.yaml", &rig.lab.active_config("worker-1").unwrap());
    rig.write(
        "rendered.yaml",
        &rig.cli(
            "config render imported/machineconfig/worker.yaml imported/machineconfig/nodes/worker-1.yaml",
        )
        .await
        .stdout,
    );
    rig.cli("config diff live.yaml rendered.yaml").await.exits(0);
    assert!(
        rig.cli("plan -f imported/cluster.yaml -o json")
            .await
            .exits(3)
            .stdout
            .contains("\"configChanges\": {}")
    );

    import("").await.exits(0);
    rig.write("imported/machineconfig/nodes/worker-1.yaml", "# mine\n");
    import("").await.exits(3).says(&["--force"]);
    assert_eq!(rig.read("imported/machineconfig/nodes/worker-1.yaml"), "# mine\n");
    rig.lab.clear_fault("worker-3", Fault::Unreachable).unwrap();
    rig.truth_once("it is up", |truth| truth.nodes["worker-3"].up).await;
    assert_eq!(import("--force -o json").await.exits(0).json()["missing"], json!({}));

    let other = "contexts:\n    work: {endpoints: [work.example], key: b3RoZXIta2V5}\n";
    rig.write("two-contexts", &rig.read("talosconfig").replacen("contexts:\n", other, 1));
    assert!(rig.read("two-contexts").contains("b3RoZXIta2V5"));
    rig.cli("import --talosconfig two-contexts --dir for-operator --secrets").await.exits(0);
    let secrets = rig.read("for-operator/secrets.yaml");
    assert!(secrets.contains("-talosconfig") && !secrets.contains("b3RoZXIta2V5"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_reported_by_default_and_undone_on_request_with_each_nodes_identity_kept() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"drift": {"config": null}}));
    rig.write("cluster.yaml", &rig.read("cluster.yaml").replace("\"config\":null", ""));
    let _daemon = rig.daemon();
    rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;

    // Another spelling of the same config is no drift, and neither is a version that an upgrade moved.
    rig.write(
        "respelt.yaml",
        &format!("# a comment\n{}", rig.lab.active_config("cp-1").unwrap().replace('\n', "\r\n")),
    );
    rig.talosctl("-n cp-1 apply-config --mode no-reboot --file respelt.yaml").await;
    rig.declare(json!({"kubernetesVersion": null}));
    rig.edit_by_hand(
        "worker-1",
        "no-reboot",
        "machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.34.1'}, sysctls: {vm.swappiness: '9'}}",
    )
    .await;
    let status =
        rig.status_once("drift", |status| status["signals"].to_string().contains("machine.sysctls")).await;
    let signal = status["signals"]
        .as_object()
        .unwrap()
        .values()
        .find(|signal| signal["drift"] == "machineConfig")
        .unwrap();
    assert!(
        signal["remaining"] == json!(["worker-1"]) && !signal.to_string().contains("kubelet"),
        "{signal}"
    );
    rig.held("ReportOnly").await;
    assert_eq!(rig.applies("worker-1").len(), 1);

    rig.request("MachineConfigSync", "fix", json!({"nodeClass": "worker", "reason": "undo"}));
    rig.status_once("synced", |status| status["operations"]["fix"]["phase"] == "Succeeded").await;
    assert!(
        !rig.runs("worker-1", "swappiness")
            && rig.runs("worker-1", "kubelet:v1.34.1")
            && rig.runs("worker-1", "127.0.2.1")
    );
    rig.request("MachineConfigSync", "again", json!({}));
    rig.status_once("synced again", |status| status["operations"]["again"]["phase"] == "Succeeded").await;
    assert_eq!([rig.applies("worker-1").len(), rig.applies("worker-2").len()], [2, 0]);
    rig.request("MachineConfigSync", "forced", json!({"nodeRef": {"name": "worker-2"}, "forceApply": true}));
    rig.status_once("forced", |status| status["operations"]["forced"]["phase"] == "Succeeded").await;
    assert_eq!(rig.applies("worker-2"), ["no-reboot"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_needs_a_reboot_is_rolled_like_an_upgrade_and_leaks_nothing() {
    for scenario in ["talos: v1.12.6, workers: 0", "talos: v1.14.0, controlPlanes: 1, workers: 0"] {
        let rig = Rig::imported(scenario).await;
        rig.edit_base("controlplane", FILE).await;
        let planned = rig.cli("plan -f cluster.yaml").await.exits(3).says(&["machine.files"]);
        assert!(names_all(&rig.plan().await["stages"], &[r#""drain","stage""#, r#""reboot""#]));
        let ran = rig.once().await.exits(0);
        let truth = rig.lab.truth();
        for (name, node) in &truth.nodes {
            assert!(
                node.apply_modes == ["staged"]
                    && node.reboots == 1
                    && node.cordoned_at_reboot
                    && !node.cordoned,
                "{node:#?}"
            );
            assert!(node.reboots_by_apply == 0 && !node.reboot_pending && rig.runs(name, "hunter2"));
        }
        assert_eq!(truth.max_control_planes_down, 1);
        rig.assert_no_secret_in(
            &[planned.stdout, ran.stdout, ran.stderr, rig.cli("export --log log").await.stdout].concat(),
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_boot_time_change_that_1_14_took_without_a_word_is_pending_until_a_drained_reboot() {
    let rig = Rig::imported("talos: v1.14.0, controlPlanes: 1, workers: 1").await;
    rig.declare(json!({"paused": true}));
    let mut daemon = rig.daemon();
    rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    rig.edit_base("worker", FILE).await;
    let rendered = rig
        .cli("config render imported/machineconfig/worker.yaml imported/machineconfig/nodes/worker-1.yaml")
        .await;
    rig.write("new.yaml", &rendered.exits(0).stdout);
    rig.talosctl("-n worker-1 apply-config --file new.yaml").await;
    rig.status_once("pending", |status| status["signals"].to_string().contains("machine.files")).await;
    let is_pending = async || rig.records("ConfigObserved").await.pop()?["rebootPending"].get(0).cloned();
    crate::rig::eventually("the node has taken it", is_pending).await;
    daemon.kill().await.unwrap();
    rig.declare(json!({"paused": false}));
    rig.once().await.exits(0);
    let node = &rig.lab.truth().nodes["worker-1"];
    assert!(node.reboots == 1 && node.cordoned_at_reboot && !node.reboot_pending);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_network_change_is_tried_first_and_one_that_cuts_the_node_off_is_never_saved() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"rollout": {"maxUnavailable": 2, "nodeTimeout": "12s"}}));
    let good = rig.read("imported/machineconfig/worker.yaml");
    rig.edit_base("worker", "machine: {sysctls: {lab.cut-off: '1', net.core.somaxconn: '1'}}").await;
    rig.once_stopped("ConfigRefused", &["worker-1"]).await;
    assert_eq!((rig.applies("worker-1"), rig.applies("worker-2").len()), (vec!["try".into()], 0));
    assert!(!rig.lab.saved_config("worker-1").unwrap().contains("cut-off"));

    rig.write("imported/machineconfig/worker.yaml", &good);
    rig.edit_base("worker", "machine: {sysctls: {net.core.somaxconn: '65535'}}").await;
    rig.once().await.exits(0);
    assert_eq!(rig.applies("worker-2"), ["try", "no-reboot"]);
    assert!(rig.lab.saved_config("worker-1").unwrap().contains("65535"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_node_that_a_config_harms_stops_the_rest_and_gets_its_config_back() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(
        json!({"rollout": {"maxUnavailable": 2, "nodeTimeout": "4s", "maxRetry": 1, "settle": "1s"}}),
    );
    let good = rig.read("imported/machineconfig/worker.yaml");
    rig.edit_base("worker", "machine: {sysctls: {lab.not-ready: '1'}}").await;
    rig.once_stopped("DidNotComeUp", &["worker-1"]).await;
    assert!(!rig.runs("worker-1", "not-ready") && rig.applies("worker-2").is_empty());

    rig.write("imported/machineconfig/worker.yaml", &good);
    rig.once().await.exits(0);
    assert!(!rig.runs("worker-1", "not-ready") && rig.applies("worker-2").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_persons_try_is_left_to_run_out_and_a_staged_config_is_drift() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    let _daemon = rig.daemon();
    rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    rig.edit_by_hand("worker-1", "try --timeout 5s", "machine: {sysctls: {vm.swappiness: '9'}}").await;
    assert_eq!(rig.held("ConfigPending").await["node"], "worker-1");
    rig.cli("plan -f cluster.yaml").await.exits(3);
    let node = &rig.truth_once("the revert", |truth| truth.nodes["worker-1"].tries_reverted == 1).await.nodes
        ["worker-1"];
    assert_eq!((node.config_applies, node.dry_runs, node.tries_cancelled), (1, 0, 0));

    rig.edit_by_hand("worker-2", "staged", FILE).await;
    rig.truth_once("the correction", |truth| truth.nodes["worker-2"].config_applies == 2).await;
    rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    assert!(
        !rig.lab.saved_config("worker-2").unwrap().contains("hunter2")
            && rig.lab.truth().reboot_order.is_empty()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn identity_disk_and_secrets_change_only_when_a_person_allows_that_very_change() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    let [base, own] = ["worker.yaml", "nodes/worker-2.yaml"]
        .map(|file| rig.read(&format!("imported/machineconfig/{file}")));
    rig.write(
        "imported/machineconfig/nodes/worker-2.yaml",
        &rig.read("imported/machineconfig/nodes/worker-1.yaml"),
    );
    rig.once_held("GuardedChange", &["hostname=worker-1", "address=127.0.2.1"]).await;
    rig.write("imported/machineconfig/nodes/worker-2.yaml", &own);
    for (patch, path) in [
        ("cluster: {token: abcdef.hunter2hunter2abc}", "cluster.token"),
        ("machine: {type: controlplane}", "machine.type"),
        ("machine: {install: {disk: /dev/sdb}}", "machine.install.disk"),
    ] {
        rig.write("imported/machineconfig/worker.yaml", &base);
        rig.edit_base("worker", patch).await;
        let refused = rig.once_held("GuardedChange", &[path]).await;
        rig.assert_no_secret_in(&(refused.stdout + &refused.stderr));
    }
    rig.request("MachineConfigSync", "another-change", json!({"allow": ["machine.type"]}));
    rig.once().await.exits(3);
    assert!(rig.applies("worker-1").is_empty() && rig.applies("worker-2").is_empty());
    rig.request("MachineConfigSync", "new-disks", json!({"allow": ["machine.install.disk"]}));
    rig.once().await.exits(0);
    assert!(rig.runs("worker-2", "/dev/sdb"));
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_bursts_are_coalesced_and_a_tug_of_war_or_drift_on_most_nodes_goes_to_a_person() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    let _daemon = rig.daemon();
    let in_sync =
        async || rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    let stopped_for = async |reason: &str| {
        rig.status_once(reason, |status| condition(status, "HumanInterventionRequired")["reason"] == reason)
            .await
    };
    let stray = "machine: {sysctls: {vm.swappiness: '9'}}";
    in_sync().await;
    for round in 1..=3 {
        rig.edit_by_hand("worker-1", "no-reboot", stray).await;
        rig.truth_once("the correction", |truth| truth.nodes["worker-1"].config_applies == 2 * round).await;
        in_sync().await;
    }
    rig.edit_by_hand("worker-1", "no-reboot", stray).await;
    stopped_for("KeepsDrifting").await;
    rig.order("retry").await;
    in_sync().await;

    rig.declare(json!({"machineConfig": {"coalesce": "5s"}}));
    rig.edit_by_hand("worker-1,worker-2", "no-reboot", stray).await;
    stopped_for("MassDrift").await;
    assert_eq!(rig.applies("worker-2").len(), 1);
    rig.edit_base("worker", stray).await;
    in_sync().await;

    for value in 1..=3 {
        rig.edit_base("controlplane", &format!("machine: {{nodeLabels: {{edit: 'n{value}'}}}}")).await;
        crate::rig::eventually("the edit is seen", async || {
            (rig.records("ConfigDeclared").await.len() == 2 + value).then_some(())
        })
        .await;
    }
    rig.truth_once("one apply", |truth| truth.nodes["cp-1"].config_applies > 0).await;
    in_sync().await;
    assert!(rig.applies("cp-1").len() == 1 && rig.runs("cp-1", "n3"));
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_configs_change_no_node_and_say_where_the_fault_is() {
    let rig = Rig::imported("controlPlanes: 1, workers: 1").await;
    let (base, path) =
        (rig.read("imported/machineconfig/worker.yaml"), rig.path("imported/machineconfig/worker.yaml"));
    let shell = async |script: &str| finish(command("sh", rig.dir.path(), "-c").arg(script)).await.exits(0);
    shell("head -c 17000000 /dev/zero | gzip > bomb; gzip -c imported/machineconfig/worker.yaml > packed")
        .await;
    let [bomb, packed] = ["bomb", "packed"].map(|name| fs::read(rig.path(name)).unwrap());
    let broken = base.replacen("machine:", "machine: [", 1);
    for (bytes, words) in
        [(&bomb[..], "16 MiB"), (&packed[..packed.len() / 2], "gzip"), (broken.as_bytes(), "line ")]
    {
        fs::write(&path, bytes).unwrap();
        let refused = rig.cli("check -f cluster.yaml").await.exits(2).says(&["worker.yaml", words]);
        rig.assert_no_secret_in(&refused.stderr);
    }

    // Packed or plain, it is the same config.
    fs::write(&path, packed).unwrap();
    let _daemon = rig.daemon();
    rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    let invalid = |words: &'static str| {
        move |status: &Value| {
            condition(status, "Ready")["reason"] == "ConfigInvalid"
                && status["holds"].to_string().contains(words)
        }
    };
    fs::write(&path, broken).unwrap();
    rig.status_once("the broken file", invalid("worker.yaml")).await;
    rig.write("imported/machineconfig/nodes/wroker-1.yaml", "machine: {sysctls: {a: b}}");
    fs::write(&path, base).unwrap();
    rig.edit_base("worker", "machine: {sysctls: {vm.swappiness: '9'}}").await;
    rig.status_once("the misspelt node", invalid("wroker-1")).await;

    rig.lab.add_fault("worker-1", Fault::RejectsConfig).unwrap();
    fs::remove_file(rig.path("imported/machineconfig/nodes/wroker-1.yaml")).unwrap();
    let status = rig
        .status_once("the refusal", |status| condition(status, "Ready")["reason"] == "ConfigRefused")
        .await;
    rig.assert_no_secret_in(
        &[status.to_string(), rig.read("daemon.log"), rig.cli("export --log log").await.stdout].concat(),
    );
    assert!(rig.applies("worker-1").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_sync_that_is_killed_at_random_moments_reboots_each_node_once() {
    let rig = Rig::imported("talos: v1.13.2, controlPlanes: 1, workers: 2, nodes: {worker-2: {talos: v1.9.6, faults: [reply-lost]}}, kubernetes: v1.32.4").await;
    rig.declare(json!({"talosVersion": null, "rollout": {"nodeTimeout": "1m"}}));
    rig.edit_base("worker", FILE).await;
    rig.edit_base("controlplane", "machine: {sysctls: {net.core.somaxconn: '65535'}}").await;
    crate::crashes::run_under_fire(&rig).await;
    let nodes = rig.lab.truth().nodes;
    assert_eq!(["cp-1", "worker-1", "worker-2"].map(|name| nodes[name].reboots), [0, 1, 1]);
    assert!(rig.runs("worker-2", "hunter2") && rig.lab.saved_config("cp-1").unwrap().contains("65535"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_is_withdrawn_during_its_reboot_is_taken_off_the_node_again() {
    let rig = Rig::imported("controlPlanes: 1, workers: 1, timing: {boot: 2s}").await;
    let good = rig.read("imported/machineconfig/worker.yaml");
    rig.edit_base("worker", FILE).await;
    let _daemon = rig.daemon();
    rig.truth_once("the reboot", |truth| truth.nodes["worker-1"].reboots == 1).await;
    rig.write("imported/machineconfig/worker.yaml", &good);
    rig.truth_once("the revert", |truth| truth.nodes["worker-1"].reboots == 2).await;
    rig.in_sync_on("v1.12.6").await;
    assert!(!rig.runs("worker-1", "hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_staged_config_holds_every_upgrade_before_it_begins() {
    for target in ["talos: v1.13.9", "kubernetes: v1.35.2"] {
        let rig = Rig::start(&format!("controlPlanes: 1, workers: 1, target: {{{target}}}")).await;
        rig.edit_by_hand("worker-1", "staged", FILE).await;
        let _daemon = rig.daemon();
        assert_eq!(rig.held("ConfigPending").await["node"], "worker-1");
        assert!(rig.applies("cp-1").is_empty() && rig.records("OperationCreated").await.is_empty());
    }
}
