//! Backups of etcd and of machine configs, to a real S3 server and to folders, and the way back.

use std::{fs, os::unix::fs::PermissionsExt};

use age::secrecy::ExposeSecret;
use driftlog_lab::{Fault, S3};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    crashes::run_killed_at_every_step,
    rig::{OLD_API, Rig, eventually},
};

pub fn s3_keys(s3: &S3) -> String {
    format!(
        "[default]\r\naws_access_key_id = {}\r\naws_secret_access_key = {}\r\n",
        s3.access_key(),
        s3.secret_key()
    )
}

impl Rig {
    /// Writes the private key to `age.key`, and gives the public one.
    #[allow(deprecated, reason = "most people's keys are X25519")]
    fn age_key(&self) -> String {
        let identity = age::x25519::Identity::generate();
        self.write("age.key", &format!("# created for a test\n{}\n", identity.to_string().expose_secret()));
        identity.to_public().to_string()
    }

    pub fn backups(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("backups")).into_iter().flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort();
        names
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn etcd_goes_to_s3_encrypted_and_comes_back_with_a_new_log_after_the_quorum_is_lost() {
    let dir = TempDir::new().unwrap();
    let (rig, s3) = tokio::join!(Rig::start("workers: 1"), S3::start(dir.path()));
    let s3 = s3.unwrap();
    rig.write("s3.keys", &s3_keys(&s3));
    let (recipient, server) = (rig.age_key(), format!("--endpoint {} --credentials s3.keys", s3.endpoint()));
    rig.declare(json!({"rollout": {"maxRetry": 1}}));
    rig.kubectl("create configmap precious --from-literal=word=hunter2").await.exits(0);

    let in_clear = format!("etcd backup --to s3://{}/etcd {server}", s3.bucket());
    rig.short(&in_clear).await.exits(3).says(&["--unencrypted"]);
    rig.short(&format!("etcd backup --to s3://no-such-bucket/etcd {server} --unencrypted"))
        .await
        .exits(3)
        .says(&["s3://no-such-bucket/etcd", "NoSuchBucket"]);
    let store = json!({"s3": {"bucket": s3.bucket(), "prefix": "home/", "endpoint": s3.endpoint(), "credentials": {"path": "s3.keys"}}, "ageRecipients": [recipient]});
    rig.request("EtcdMaintenance", "save", json!({"operation": "backup", "destination": store}));
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    let [key] = &s3.keys().await.unwrap()[..] else { panic!("{:?}", s3.keys().await) };
    let sealed = s3.get(key).await.unwrap();
    assert!(key.starts_with("home/lab-") && !sealed.windows(7).any(|window| window == b"hunter2"), "{key}");

    rig.kubectl("delete configmap precious").await.exits(0);
    ["cp-1", "cp-2"].into_iter().for_each(|node| rig.lab.add_fault(node, Fault::EtcdDown).unwrap());
    rig.write_documents(&rig.documents()[..1]);
    fs::remove_dir_all(rig.path("log")).unwrap();
    s3.put("cut", &sealed[..sealed.len() / 2]).await.unwrap();
    let restore = async |from: &str, more: &str| {
        rig.short(&format!("etcd restore --from s3://{}/{from} {server} {more}", s3.bucket())).await
    };
    restore(key, "--confirm prod").await.exits(2).says(&["confirm", "`lab`"]);
    for (from, more, data) in [
        (key.as_str(), "", "ageIdentity"),
        ("cut", "--age-identity age.key", "cut"),
        ("home/none", "", &key[5..]),
    ] {
        restore(from, &format!("--confirm lab {more}")).await.exits(3).says(&[data]);
        let stop = rig.records("HumanInterventionRequired").await.pop().unwrap();
        assert_eq!(stop["problem"]["step"], "checkSnapshot", "{stop}");
        rig.order("cancel").await;
    }
    assert!(rig.lab.truth().nodes.values().all(|node| node.resets.is_empty()));

    restore(key, "--confirm lab --age-identity age.key").await.exits(0);
    rig.kubectl("get configmap precious -o yaml").await.exits(0).says(&["hunter2"]);
    let truth = rig.lab.truth();
    assert!(
        truth.etcd_restores == 1 && truth.violations.is_empty() && truth.nodes["worker-1"].reboots == 0,
        "{truth:#?}"
    );
    rig.once().await.exits(0);
    let log = rig.cli("export --log log").await.stdout;
    assert!(!log.contains(s3.secret_key()) && !log.contains("AGE-SECRET-KEY"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_snapshot_is_neither_kept_nor_restored_and_a_restore_survives_a_kill_at_every_step() {
    let rig = Rig::start("talos: v1.14.0, workers: 0").await;
    rig.declare(json!({"rollout": {"maxRetry": 1}}));
    rig.kubectl("create configmap precious").await.exits(0);
    ["cp-1", "cp-2", "cp-3"]
        .into_iter()
        .for_each(|node| rig.lab.add_fault(node, Fault::SnapshotCut).unwrap());
    rig.short("etcd backup --to backups").await.exits(3).says(&["checksum"]);
    assert_eq!(fs::read_dir(rig.path("backups")).unwrap().count(), 1, "only .gitignore");
    rig.write("backups/.driftlog-killed.partial", "half a snapshot");
    rig.short("etcd backup --to backups").await.exits(0);
    assert!(!rig.path("backups/.driftlog-killed.partial").exists());
    let name = rig.backups().remove(0);
    let mut snapshot = fs::read(rig.path("backups").join(&name)).unwrap();
    assert_eq!(fs::metadata(rig.path("backups").join(&name)).unwrap().permissions().mode() & 0o777, 0o600);
    snapshot[9000] ^= 1;
    fs::write(rig.path("garbled"), snapshot).unwrap();
    rig.short("etcd restore --from garbled --confirm lab").await.exits(3).says(&["checksum"]);
    rig.order("cancel").await;
    rig.short("etcd restore --from lab-000000-etcd-20260101T000000000Z.snapshot --confirm lab")
        .await
        .exits(3)
        .says(&["lab-000000"]);
    assert!(rig.lab.truth().timeline.is_empty());

    // With etcd on a partition of its own, a wipe of EPHEMERAL leaves its data.
    let own_partition =
        "---\n{apiVersion: v1alpha1, kind: VolumeConfig, name: ETCD, provisioning: {maxSize: 2GB}}";
    let config = |node| rig.lab.active_config(node).unwrap();
    let original = config("cp-2");
    rig.lab.apply_config("cp-2", &original.replace("controlplane", "init")).unwrap();
    rig.short(&format!("etcd restore --from backups/{name} --confirm lab"))
        .await
        .exits(3)
        .says(&["cp-2", "machine.type: init"]);
    rig.order("cancel").await;
    rig.lab.apply_config("cp-2", &format!("{original}\n{own_partition}")).unwrap();

    rig.kubectl("delete configmap precious").await.exits(0);
    rig.request(
        "EtcdMaintenance",
        "back",
        json!({"operation": "restore", "source": {"path": "backups"}, "backup": name, "confirm": "lab"}),
    );
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    rig.kubectl("get configmap precious").await.exits(0);
    assert_eq!((rig.lab.truth().etcd_restores, rig.lab.truth().violations), (1, Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_standing_backup_runs_before_an_upgrade_and_by_its_schedule_and_prunes_only_its_own() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 0")).await;
    rig.short("etcd backup --to backups").await.exits(0);
    assert_eq!(rig.installs(), 0, "a command begins nothing else");
    let first = rig.backups().remove(0);
    rig.write("backups/lab-000000-etcd-20200101T000000000Z.snapshot", "another cluster's");
    rig.request(
        "EtcdMaintenance",
        "standing",
        json!({"operation": "backup", "destination": {"path": "backups"}, "beforeUpgrade": true, "keep": 1}),
    );
    let _daemon = rig.daemon();
    rig.truth_once("the upgrade", |truth| !truth.timeline.is_empty()).await;
    assert!(rig.backups().len() == 3 && rig.backups().contains(&first), "{:?}", rig.backups());

    rig.request(
        "MachineConfigBackup",
        "often",
        json!({"destination": {"path": "backups"}, "schedule": "* * * * *"}),
    );
    rig.in_sync_on("v1.13.9").await;
    rig.order("cancel").await;
    rig.order("pause").await;
    eventually("the schedule", async || rig.backups().into_iter().find(|name| name.ends_with(".tar"))).await;
    assert!(rig.reaches("often", "Scheduled").await["operations"]["often"]["nextRun"].is_string());

    // Neither a smaller `keep` nor an archive of one node pushes out what the schedules keep.
    let before = rig.backups();
    let to = json!({"path": "backups"});
    rig.request(
        "EtcdMaintenance",
        "many",
        json!({"operation": "backup", "destination": to, "beforeUpgrade": true, "keep": 5}),
    );
    rig.request("EtcdMaintenance", "few", json!({"operation": "backup", "destination": to, "keep": 1}));
    rig.request("MachineConfigBackup", "one", json!({"destination": to, "targetNodes": ["cp-1"], "keep": 1}));
    rig.reaches("few", "Succeeded").await;
    rig.reaches("one", "Succeeded").await;
    let after = rig.backups();
    assert!(before.iter().all(|name| after.contains(name)), "{after:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn configs_are_saved_encrypted_and_restored_under_the_syncs_safeguards() {
    let rig = Rig::start("staticNetwork: true, controlPlanes: 1, workers: 2").await;
    rig.request(
        "MachineConfigBackup",
        "save",
        json!({"destination": {"path": "backups", "ageRecipients": [rig.age_key()]}}),
    );
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    let name = rig.backups().remove(0);
    rig.assert_no_secret_in(&String::from_utf8_lossy(&fs::read(rig.path("backups").join(&name)).unwrap()));

    rig.edit_by_hand("worker-1", "no-reboot", "machine: {sysctls: {net.core.somaxconn: '9'}, install: {disk: /dev/sdb}, kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.34.1'}}").await;
    rig.declare(json!({"kubernetesVersion": null}));
    let restore = |allow: Value| json!({"source": {"path": "backups", "ageIdentity": {"path": "age.key"}}, "backup": name, "allow": allow});
    rig.request("MachineConfigRestore", "back", restore(json!([])));
    rig.once_held("GuardedChange", &["machine.install.disk"]).await;
    assert_eq!(rig.applies("worker-1").len(), 1);
    rig.write_documents(&rig.documents()[..1]);
    rig.request("MachineConfigRestore", "back", restore(json!(["machine.install.disk"])));
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    assert_eq!(
        (rig.applies("worker-1")[1..].to_vec(), rig.applies("worker-2").len()),
        (vec!["try".to_owned(), "no-reboot".to_owned()], 0)
    );
    assert!(
        !rig.runs("worker-1", "somaxconn")
            && rig.runs("worker-1", "kubelet:v1.34.1")
            && rig.runs("worker-1", "127.0.2.1")
    );
    rig.assert_no_secret_in(&(rig.read("daemon.log") + &rig.cli("export --log log").await.stdout));
}
