//! With no option set, nothing is lost and nothing is leaked.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use driftlog_lab::Fault;
use serde_json::json;

use crate::rig::{BINARY, NEW_API, Rig, assert_held, command, eventually, finish, terminate};

impl Rig {
    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777
    }

    /// The files that driftlog has saved unasked, if their names have `words`.
    fn saved(&self, words: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path("log/snapshots")).into_iter().flatten();
        let names = entries.map(|entry| format!("log/snapshots/{}", entry.unwrap().file_name().display()));
        names.filter(|name| name.contains(words)).collect()
    }

    async fn staged_for_git(&self) -> String {
        let script = "git init -q && git add -A && git ls-files";
        finish(command("sh", self.dir.path(), "-c").arg(script)).await.exits(0).stdout
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_that_is_stopped_stays_stopped_and_one_that_runs_saves_what_it_wipes() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    rig.short("etcd backup --to backups").await.exits(0);
    let restore = format!("etcd restore --from backups/{} --confirm lab", rig.backups()[0]);
    let resets = || rig.lab.truth().nodes["cp-1"].resets.len();

    // A control plane that does not answer keeps the restore from beginning.
    for is_killed in [false, true] {
        rig.lab.add_fault("cp-1", Fault::Unreachable).unwrap();
        let mut run = command(BINARY, rig.dir.path(), &format!("{restore} --log log -f cluster.yaml"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        rig.status_once("it is open", |status| status["operations"].to_string().contains(r#""Pending""#))
            .await;
        match is_killed {
            true => run.kill().await.unwrap(),
            false => assert_eq!(terminate(&mut run).await, Some(3)),
        }
        rig.lab.clear_fault("cp-1", Fault::Unreachable).unwrap();
        rig.once().await.exits(0);
        rig.short("etcd backup --to later").await.exits(0);
        assert_eq!(resets(), 0);
    }

    let on_cp = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [
        {"key": "kubernetes.io/hostname", "operator": "In", "values": ["cp-1"]},
    ]}]}});
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/photos"}, "nodeAffinity": on_cp});
    rig.apply(&[
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "photos"}, "spec": spec}),
    ])
    .await;
    rig.short(&restore).await.exits(3).says(&["photos", "cp-1", "--wipe-volumes"]);
    rig.kubectl("delete pv photos").await.exits(0);
    let replica = "machine: {files: [{path: /var/lib/longhorn/replicas/a, op: create, permissions: 0o644, content: a}]}";
    rig.edit_by_hand("cp-1", "reboot", replica).await;
    rig.truth_once("its reboot", |truth| truth.nodes["cp-1"].reboots > 0 && truth.nodes["cp-1"].up).await;
    rig.once().await.exits(0);
    rig.short(&restore).await.exits(3).says(&["Longhorn"]);
    assert_eq!(resets(), 0);

    rig.short(&format!("{restore} --wipe-volumes")).await.exits(0).says(&["cp-1", "EPHEMERAL"]);
    assert_eq!((resets(), rig.mode(&rig.saved("before-restore")[0])), (1, 0o600));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_leaves_another_commands_operation_alone() {
    let rig = Rig::light("controlPlanes: 1, workers: 2, timing: {boot: 2s}").await;
    let both = "node reboot worker-1 worker-2 --log log -f cluster.yaml";
    let mut run = command(BINARY, rig.dir.path(), both).stderr(Stdio::null()).spawn().unwrap();
    rig.truth_once("a reboot", |truth| !truth.reboot_order.is_empty()).await;
    run.kill().await.unwrap();
    rig.short("node reboot cp-1").await.exits(3).says(&["lab-reboot-", "driftlog cancel"]);
    assert_eq!(rig.lab.truth().reboot_order, ["worker-1"]);

    let mut run = command(BINARY, rig.dir.path(), both).stderr(Stdio::null()).spawn().unwrap();
    rig.status_once("it runs", |status| status["operations"].to_string().contains("Running")).await;
    eventually("it is taken up", async || (!rig.lab.truth().nodes["worker-1"].cordoned).then_some(())).await;
    assert_eq!(terminate(&mut run).await, Some(3));
    rig.once().await.exits(0);
    assert!(rig.lab.truth().nodes.values().all(|node| node.reboots <= 1 && !node.cordoned));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wipe_says_what_goes_and_what_stays_and_saves_the_config_first() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;

    let ran = rig.short("node decommission worker-1 --wipe").await.exits(0);
    assert!(
        ["worker-1", "STATE", "EPHEMERAL", "user volumes"].iter().all(|name| ran.stdout.contains(name)),
        "{}",
        ran.stdout
    );
    assert!(rig.read(&rig.saved("before-wipe")[0]).contains(rig.lab.secret_marker()));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_only_etcd_is_saved_before_an_upgrade_and_every_secret_is_private_and_out_of_git() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 0")).await;
    fs::create_dir(rig.path("log")).unwrap();
    fs::set_permissions(rig.path("log"), fs::Permissions::from_mode(0o755)).unwrap();
    rig.cli("run -f cluster.yaml --log log --once --listen 127.0.0.1:0").await.exits(0);
    let snapshot = rig.saved("before-upgrade").remove(0);
    assert_eq!(["log", "log/token", &snapshot].map(|name| rig.mode(name)), [0o700, 0o600, 0o600]);

    rig.short("etcd backup --to backups").await.exits(0);
    rig.cli("import --talosconfig talosconfig --dir files").await.exits(0);
    rig.cli("import --talosconfig talosconfig --dir objects --secrets").await.exits(0);
    let staged = rig.staged_for_git().await;
    assert!(staged.contains("files/cluster.yaml") && staged.contains("objects/cluster.yaml"));
    for secret in ["machineconfig", "secrets.yaml", ".snapshot", "log/token"] {
        assert!(!staged.contains(secret), "{secret} in {staged}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_pins_its_cluster_and_replaces_nothing_of_a_persons() {
    let (rig, other) =
        tokio::join!(Rig::light("controlPlanes: 1, workers: 1"), Rig::light("controlPlanes: 1, workers: 0"));
    let import = async |more: &str| rig.cli(&format!("import --dir home {more}")).await;
    import("--talosconfig talosconfig").await.exits(0);
    let edited = rig.read("home/cluster.yaml") + "  paused: true\n";
    rig.write("home/cluster.yaml", &edited);
    rig.write("home/machineconfig/nodes/worker-1.yml", "machine: {nodeLabels: {mine: a}}");
    rig.write("home/machineconfig/nodes/worker-1.md", "notes");
    import("--talosconfig talosconfig").await.exits(3).says(&["worker-1.yml"]);
    let aside = import("--talosconfig talosconfig --force -o json").await.exits(0);
    assert_eq!(aside.json()["replaced"], json!(["home/machineconfig/nodes/worker-1.yml"]));
    assert_eq!(
        (rig.read("home/cluster.yaml"), rig.read("home/machineconfig/nodes/worker-1.md")),
        (edited, "notes".into())
    );
    finish(&mut command("grep", rig.dir.path(), "-r mine home/.driftlog-replaced")).await.exits(0);

    rig.write("talosconfig", &other.read("talosconfig"));
    import("--talosconfig talosconfig --force").await.exits(3).says(&["spec.identity"]);
    let plan = rig.cli("plan -f home/cluster.yaml -o json").await.exits(3).json();
    assert_held(&plan["clusters"]["lab"], "WrongCluster", &[]);
}
