//! Reviewing a pull request: `check --from` with no cluster, and `plan` on what Flux would apply.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{BINARY, Rig, command, driftlog, finish, has_fields, names_all};

const CLUSTER: &str = "apiVersion: driftlog.dev/v1alpha1
kind: TalosCluster
metadata: {name: home}
spec:
  talosVersion: v1.11.5
  kubernetesVersion: v1.33.4
  schematicFrom: {configMapRef: {name: schematic}}
  drift: {config: correct}
  machineConfig:
    patches:
      - configMapRef: {name: all}
      - {configMapRef: {name: workers}, selector: {role: worker}}
      - {configMapRef: {name: one}, selector: {names: [worker-1]}}
      - secretRef: {name: plain}
      - secretRef: {name: locked}
      - secretRef: {name: elsewhere}
";

const KUSTOMIZATION: &str = "resources: [cluster.yaml, objects.yaml]
components: [../extra]
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
  - {name: all, files: [patches/all.yaml]}
  - {name: schematic, files: [schematic.yaml]}
";

fn write(folder: &Path, name: &str, text: &str) {
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join(name), text).unwrap();
}

fn objects(workers: &str, one: &str, password: &str) -> String {
    let object = |kind: &str, name: &str, field: &str, patch: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: {"patch.yaml": patch}});
    let mut locked =
        object("Secret", "locked", "stringData", &format!("ENC[AES256_GCM,data:{}]", password.len()));
    locked["sops"] = json!({"version": "3"});
    let all = [
        object("ConfigMap", "workers", "data", workers),
        object("ConfigMap", "one", "data", one),
        object("Secret", "plain", "stringData", &format!("machine: {{env: {{PROXY: {password}}}}}")),
        locked,
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "driftlog"}}),
    ];
    all.map(|object| object.to_string()).join("\n---\n")
}

async fn commit(folder: &Path) {
    let script = "git init -q && git add -A && git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm one";
    finish(command("sh", folder, "-c").arg(script)).await.exits(0);
}

#[tokio::test]
async fn a_pull_request_is_reviewed_with_no_cluster_and_no_key() {
    let dir = TempDir::new().unwrap();
    let (old, new) = (dir.path().join("old"), dir.path().join("new"));
    let extensions =
        |names: &str| format!("customization: {{systemExtensions: {{officialExtensions: [{names}]}}}}");
    for folder in [&old, &new] {
        write(folder, "kustomization.yaml", KUSTOMIZATION);
    }
    write(&old, "cluster.yaml", CLUSTER);
    write(&old, "schematic.yaml", &extensions("siderolabs/iscsi-tools, siderolabs/nut-client"));
    write(&old, "patches/all.yaml", "machine: {sysctls: {vm.swappiness: '1'}, time: {servers: [a]}}");
    write(&old, "objects.yaml", &objects("{}", "machine: {sysctls: {vm.swappiness: '5'}}", "hunter2"));
    let wipe = "---\napiVersion: driftlog.dev/v1alpha1\nkind: NodeOperation\nmetadata: {name: bye}\n\
        spec: {clusterRef: {name: home}, operation: decommission, targetNodes: [worker-2], performWipe: true}\n";
    write(&new, "cluster.yaml", &(CLUSTER.replace("v1.11.5", "v1.13.9") + wipe));
    write(&new, "schematic.yaml", &extensions("siderolabs/iscsi-tools, siderolabs/zfs"));
    let note = "` @everyone <img src=x> [a](http://b)";
    let all = json!({"machine": {"sysctls": {"vm.swappiness": "2"}, "time": {"servers": ["a", "b"]}, "nodeAnnotations": {"note": note}}});
    write(&new, "patches/all.yaml", &all.to_string());
    let one = "machine: {sysctls: {vm.swappiness: '5'}, install: {disk: /dev/sdb}}";
    write(
        &new,
        "objects.yaml",
        &objects("machine: {udev: {rules: [r]}, kubelet: {extraArgs: {$patch: delete}}}", one, "hunter2-new"),
    );

    let review = async || driftlog(dir.path(), "check -f new --from old -o json").await.exits(0).json();
    let change = |checked: &Value, path: &str| {
        let mut found = checked["reviews"]["home"]["configChanges"].as_array().unwrap().clone();
        found.retain(|change| change["path"] == path);
        assert_eq!(found.len(), 1, "{path} in {checked:#}");
        found.remove(0)
    };
    assert_eq!(change(&review().await, "machine.nodeAnnotations.note")["to"], Value::Null);
    commit(dir.path()).await;
    let checked = review().await;
    for (path, fields) in [
        (
            "machine.sysctls.vm.swappiness",
            json!({"from": "1", "to": "2", "nodes": ["all nodes"], "except": ["worker-1"], "reboot": false}),
        ),
        ("machine.time.servers", json!({"kind": "added", "to": "[\"b\"]"})),
        ("machine.nodeAnnotations.note", json!({"to": note})),
        ("machine.udev.rules", json!({"nodes": ["worker"], "reboot": true})),
        ("machine.kubelet.extraArgs", json!({"kind": "removed", "nodes": ["worker"]})),
        ("machine.env.PROXY", json!({"kind": "changed", "from": null, "to": null})),
        ("machine.install.disk", json!({"nodes": ["worker-1"]})),
    ] {
        assert!(has_fields(&change(&checked, path), &fields), "{}", change(&checked, path));
    }
    let review = &checked["reviews"]["home"];
    assert!(
        change(&checked, "machine.install.disk")["guarded"].is_string()
            && review["operations"][0]["danger"].is_string()
    );
    let minors = review["hops"].as_array().unwrap().iter().map(|hop| &hop["talos"].as_str().unwrap()[..5]);
    assert_eq!(Vec::from_iter(minors), ["v1.11", "v1.12", "v1.13"]);
    assert!(has_fields(
        &review["extensions"][0],
        &json!({"added": ["siderolabs/zfs"], "removed": ["siderolabs/nut-client"]})
    ));
    assert!(names_all(&review["unchecked"], &["Secret locked", "Secret elsewhere"]), "{review}");
    assert!(names_all(&checked["unchecked"], &["components", "Namespace"]), "{checked}");

    let markdown = driftlog(dir.path(), "check -f new --from old -o markdown").await.exits(0).stdout;
    assert!(markdown.contains(&format!("`` + machine.nodeAnnotations.note: {note} ``")), "{markdown}");
    let text = driftlog(dir.path(), "check -f new --from old").await.exits(0).stdout;
    assert!(![checked.to_string(), markdown, text].concat().contains("hunter2"));

    write(&new, "patches/all.yaml", "machine: {sysctl: {a: b}}");
    driftlog(dir.path(), "check -f new")
        .await
        .exits(3)
        .says(&["ConfigMap all, key all.yaml", "machine.sysctl"]);
    write(&new, "kustomization.yaml", &KUSTOMIZATION.replace("true", "false"));
    driftlog(dir.path(), "check -f new").await.exits(2).says(&["disableNameSuffixHash"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_sees_the_configs_in_encrypted_secrets_and_in_config_maps() {
    let rig = Rig::light("controlPlanes: 1, workers: 1").await;
    rig.set_up_sops();
    rig.with_key(BINARY, "import --talosconfig talosconfig --dir talos --name lab --secrets --sops")
        .await
        .exits(0);
    rig.assert_no_secret_in(&rig.read("talos/secrets.sops.yaml"));
    rig.with_key(BINARY, "plan -f talos").await.exits(0);

    let patch = json!({"files.yaml": crate::config::FILE}).to_string();
    rig.write(
        "talos/patches.yaml",
        &rig.read("talos/patches.yaml").replacen("data: {}", &format!("data: {patch}"), 1),
    );
    let plan = rig.with_key(BINARY, "plan -f talos -o json").await.exits(3);
    let found = &plan.json()["clusters"]["lab"];
    assert_eq!(crate::rig::planned_reboots(found), 2);
    assert!(has_fields(
        &found["review"]["configChanges"][0],
        &json!({"path": "machine.files", "reboot": true, "nodes": ["cp-1", "worker-1"]})
    ));
    let markdown = rig
        .with_key(
            BINARY,
            "plan -f talos/cluster.yaml -f talos/patches.yaml -f talos/secrets.sops.yaml -o markdown",
        )
        .await;
    rig.assert_no_secret_in(&(plan.stdout + &markdown.exits(3).says(&["machine.files"]).stdout));

    // Without one of the objects, it must not be in sync.
    let plan = rig
        .with_key(BINARY, "plan -f talos/cluster.yaml -f talos/secrets.sops.yaml -o json")
        .await
        .exits(3)
        .json();
    crate::rig::assert_held(&plan["clusters"]["lab"], "ConfigInvalid", &["ConfigMap lab-patches-all"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_for_one_cluster_does_not_call_the_files_of_another_unused() {
    let rig = Rig::light("controlPlanes: 1, workers: 0").await;
    let cluster = |name: &str| {
        let spec = json!({"talosconfig": {"path": "../talosconfig"}, "machineConfig": {"patches": [{"path": format!("{name}-patch.yaml")}]}});
        json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": name}, "spec": spec})
    };
    for name in ["lab", "other"] {
        write(&rig.path("talos"), &format!("{name}.yaml"), &cluster(name).to_string());
    }
    for name in ["lab", "other", "stray"] {
        write(&rig.path("talos"), &format!("{name}-patch.yaml"), "machine: {nodeLabels: {a: b}}");
    }
    let unchecked =
        rig.cli("plan -f talos --cluster lab -o json").await.exits(3).json()["unchecked"].to_string();
    assert!(unchecked.contains("stray-patch") && !unchecked.contains("other-patch"), "{unchecked}");
}

#[tokio::test]
async fn the_example_workflow_is_valid() {
    finish(&mut command("actionlint", Path::new(env!("CARGO_MANIFEST_DIR")), "examples/github/review.yaml"))
        .await
        .exits(0);
}
