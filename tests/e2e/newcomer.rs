//! Follows the manual on the lab, with the very lines that it prints: the first hour, the chart, and the recipes.

use std::{cell::RefCell, collections::BTreeSet, fs, path::Path, process::Stdio};

use age::secrecy::ExposeSecret;
use driftlog_engine::model::yaml;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    manual::blocks,
    operator_rig::{CHART, IMAGE},
    rig::{BINARY, Ran, Rig, command, condition, eventually, finish, terminate},
};

/// They build or test the project, only prepare a shell, or need root.
const NOT_EXAMPLES: [&str; 7] =
    ["sudo ", "cargo ", "scripts/test", "PATH=", "DRIFTLOG_SEEDS=", "export ", "$EDITOR "];

struct Reader {
    rig: Rig,
    typed: RefCell<BTreeSet<String>>,
}

fn lines() -> Vec<String> {
    blocks("sh")
        .concat()
        .replace("\\\n", " ")
        .lines()
        .filter(|line| !line.is_empty())
        .map(str::to_owned)
        .collect()
}

fn block(language: &str, with: &str) -> String {
    blocks(language).into_iter().find(|block| block.contains(with)).unwrap()
}

fn document(text: &str) -> Value {
    yaml::documents(text.as_bytes()).unwrap().remove(0)
}

impl Reader {
    /// The manual's line that begins with `start`.
    fn line(&self, start: &str) -> String {
        let line = lines()
            .into_iter()
            .find(|line| line.starts_with(start))
            .unwrap_or_else(|| panic!("the manual has no `{start}`"));
        self.typed.borrow_mut().insert(line.clone());
        line
    }

    fn shell(&self, line: &str) -> Command {
        let (dir, path) = (self.rig.dir.path(), std::env::var("PATH").unwrap());
        let mut shell = command("bash", dir, "-o pipefail -c");
        shell.arg(line).env("HOME", dir).env("KUBECONFIG", dir.join("kubeconfig"));
        shell.env_remove("XDG_STATE_HOME");
        shell.env("PATH", format!("{}:{path}", Path::new(BINARY).parent().unwrap().display()));
        shell
    }

    async fn sh(&self, line: &str) -> Ran {
        finish(&mut self.shell(line)).await
    }

    async fn types(&self, start: &str) -> Ran {
        self.sh(&self.line(start)).await
    }

    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.rig.read(file);
        assert!(text.contains(old), "no `{old}` in {text}");
        self.rig.write(file, &text.replace(old, new));
    }

    async fn status_says(&self, words: &str) {
        eventually(words, async || {
            self.types("driftlog status                      # in another")
                .await
                .stdout
                .contains(words)
                .then_some(())
        })
        .await;
    }

    async fn first_hour(&self) {
        self.sh("mkdir .talos && cp talosconfig .talos/config").await.exits(0);
        self.types("driftlog import --talosconfig ~/.talos/config").await.exits(0);
        self.types("driftlog plan -f home/cluster.yaml    # in sync").await.exits(0);
        self.types("DRIFTLOG_LEVEL=debug driftlog plan").await.exits(0);
        self.edit(
            "home/cluster.yaml",
            "spec:\n",
            "spec:\n  drift: {versions: report}\n  rollout: {settle: 0s}\n",
        );
        let run = self.line("driftlog run -f home/cluster.yaml    # leave");
        let mut daemon =
            self.shell(&format!("exec {run}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        self.edit("home/cluster.yaml", "v1.13.2", "v1.13.9");
        self.status_says("`drift.versions` is `report`").await;
        self.types("driftlog plan -f home/cluster.yaml    # in sync").await.says(&["installer:v1.13.9"]);
        self.types("driftlog etcd backup --to ~/backups").await.exits(0);
        assert_eq!(self.rig.backups().len(), 1);
        self.rig.assert_untouched();

        self.edit("home/cluster.yaml", "versions: report", "versions: correct");
        self.rig
            .truth_once("the roll", |truth| truth.nodes.values().all(|node| node.talos == "v1.13.9"))
            .await;
        eventually("the cluster is ready", async || {
            let status = self.sh("driftlog status -o json").await.json();
            (condition(&status["clusters"]["home"], "Ready")["status"] == "True").then_some(())
        })
        .await;
        self.rig.assert_rolled_once("v1.13.9");
        terminate(&mut daemon).await;
    }

    async fn audits(&self) {
        self.sh("mv .local/state/driftlog log").await.exits(0);
        self.types("driftlog export --log log --gzip > ").await.exits(0);
        self.types("driftlog verify --file log.gz --anchor").await.exits(0);
        let hash = self.types("driftlog export --log log | sed").await.exits(0).stdout;
        let export = self.sh("driftlog export --log log").await.stdout;
        assert_eq!(document(export.lines().nth(41).unwrap())["prev"], hash[..64]);
    }

    async fn chart(&self) {
        self.rig.lab.provide_image(IMAGE, Path::new(BINARY));
        std::os::unix::fs::symlink(CHART, self.rig.path("chart")).unwrap();
        let mut cluster = document(&self.rig.read("home/cluster.yaml"));
        cluster["spec"].as_object_mut().unwrap().remove("talosconfig");
        cluster["spec"]["machineConfig"] = json!({"import": true});
        self.rig.write_documents(&[cluster]);
        self.types("helm install driftlog").await.exits(0);
        self.types("kubectl apply --namespace driftlog").await.exits(0);
        self.rig
            .get_once("secret --selector driftlog.dev/sync-status=synced", |found| {
                found["items"][0].is_object()
            })
            .await;
        let mut cluster = self
            .rig
            .get_once("taloscluster home", |found| condition(&found["status"], "Ready")["status"] == "True")
            .await;
        self.types("kubectl get driftlog").await.exits(0).says(&["home", "v1.13.9"]);
        self.types("kubectl describe taloscluster").await.exits(0).says(&["InSync"]);
        assert_eq!(self.argo_health(&cluster).await, "Healthy");
        cluster["metadata"]["generation"] = json!(99);
        assert_eq!(self.argo_health(&cluster).await, "Progressing");

        for order in ["retry", "'pause --now'"] {
            let start =
                format!("kubectl annotate taloscluster home --namespace driftlog driftlog.dev/order={order}");
            self.types(&start).await.exits(0);
            self.rig
                .get_once("taloscluster home", |found| {
                    found["metadata"]["annotations"]["driftlog.dev/order"].is_null()
                })
                .await;
        }
        self.sh(&self.line("kubectl create rolebinding").replace("team", "driftlog")).await.exits(0);
        self.sh(&self.line("driftlog status --namespace team").replace("team", "driftlog"))
            .await
            .exits(0)
            .says(&["home: paused"]);

        let stranger = json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": "edge-1", "namespace": "driftlog"}, "spec": {}});
        self.rig.apply(&[stranger]).await;
        let refused = self.rig.get_once("taloscluster edge-1", |found| found["status"].is_object()).await;
        assert_eq!(self.argo_health(&refused).await, "Degraded");
        self.sh(&self.line("kubectl annotate taloscluster edge-1").replace("fleet", "driftlog"))
            .await
            .exits(0);
        self.rig.get_once("events", |events| events.to_string().contains("AnotherOperator")).await;
        self.rig.assert_never_denied();
        self.types("helm upgrade driftlog").await.exits(0);
    }

    async fn argo_health(&self, object: &Value) -> String {
        fn lua(value: &Value) -> String {
            match value {
                Value::Object(fields) => format!(
                    "{{{}}}",
                    Vec::from_iter(fields.iter().map(|(key, value)| format!("[{key:?}] = {}", lua(value))))
                        .join(", ")
                ),
                Value::Array(items) => format!("{{{}}}", Vec::from_iter(items.iter().map(lua)).join(", ")),
                Value::Null => "nil".into(),
                scalar => scalar.to_string(),
            }
        }
        let setting = document(&block("yaml", "resource.customizations"));
        let checks = document(setting["resource.customizations"].as_str().unwrap());
        let check = checks["driftlog.dev/*"]["health.lua"].as_str().unwrap();
        self.rig.write(
            "health.lua",
            &format!("obj = {}\nio.write((function()\n{check}\nend)().status)", lua(object)),
        );
        self.sh("lua health.lua").await.exits(0).stdout
    }

    #[allow(deprecated, reason = "most people's keys are X25519")]
    async fn secrets_in_git(&self) {
        let key = age::x25519::Identity::generate();
        let recipient = key.to_public().to_string();
        fs::create_dir_all(self.rig.path(".config/sops/age")).unwrap();
        self.rig.write(".config/sops/age/keys.txt", key.to_string().expose_secret());
        self.rig.write(".sops.yaml", &format!("creation_rules: [{{age: {recipient}}}]"));
        self.types("driftlog import --dir encrypted --sops").await.exits(0);
        self.sh("driftlog plan -f encrypted").await.exits(0);

        self.types("driftlog import --secrets --sops").await.exits(0);
        assert!(!self.rig.read("talos/secrets.sops.yaml").contains(self.rig.lab.secret_marker()));
        // Flux sees what Git has.
        self.sh("cd talos && git init -q && git clean -qfX && rm -r .git").await.exits(0);
        self.rig.write("flux.yaml", &block("yaml", "fluxcd.io"));
        let flux = "flux install --export --components kustomize-controller | kubectl create -f - --dry-run=client -o json";
        let objects = self.sh(flux).await.exits(0).stdout;
        let objects = serde_json::Deserializer::from_str(&objects).into_iter::<Value>().map(Result::unwrap);
        let wanted = objects
            .filter(|object| object["kind"] == "Namespace" || object["kind"] == "CustomResourceDefinition");
        self.rig.apply(&Vec::from_iter(wanted)).await;
        eventually("Flux's CRD is served", async || {
            (self.sh("kubectl get kustomizations").await.code == 0).then_some(())
        })
        .await;
        self.sh("kubectl create --validate=strict -f flux.yaml").await.exits(0);
        let built = self
            .sh("flux build kustomization talos --path talos --kustomization-file flux.yaml --dry-run")
            .await;
        built.exits(0).says(&["kind: TalosCluster", "kind: Secret", "namespace: driftlog"]);
    }

    async fn pull_request(&self) {
        let (renovate, file) =
            (document(&block("json", "customManagers")), self.rig.read("home/cluster.yaml"));
        let found = renovate["customManagers"].as_array().unwrap().iter().map(|manager| {
            let regex = |field: &str| {
                regex::Regex::new(manager[field][0].as_str().unwrap().trim_matches('/')).unwrap()
            };
            assert!(regex("managerFilePatterns").is_match("home/cluster.yaml"));
            json!(regex("matchStrings").captures(&file).unwrap()["currentValue"])
        });
        let spec = &document(&file)["spec"];
        assert_eq!(Vec::from_iter(found), [spec["talosVersion"].clone(), spec["kubernetesVersion"].clone()]);

        let commit = "git init -q && git add cluster.yaml && git -c user.name=ann -c user.email=ann@example.com commit -qm one";
        self.sh(&format!("cd home && {commit} && git update-ref refs/remotes/origin/main HEAD"))
            .await
            .exits(0);
        let check = format!(
            "cd home && {}\n{}",
            self.line("git show"),
            self.line("driftlog check -f cluster.yaml --from")
        );
        self.sh(&check).await.exits(0);
        self.edit("home/cluster.yaml", "v1.13.9", "v1.12.6");
        assert_ne!(self.sh(&check).await.says(&["v1.12.6"]).code, 0);
    }

    async fn lost_talosconfig(&self) {
        let old = document(&self.rig.read("talosconfig"));
        let endpoint = old["contexts"][old["context"].as_str().unwrap()]["endpoints"][0].as_str().unwrap();
        // Only the Talos authority of a lab's config is real, and talosctl checks them all.
        let authority = &document(&self.rig.lab.active_config("cp-1").unwrap())["machine"]["ca"];
        self.rig.write("authority.json", &json!({"machine": {"ca": authority}}).to_string());
        let real = "talosctl gen config home https://192.0.2.1:6443 --config-patch @authority.json --output-types controlplane";
        self.sh(&format!("{real} --force -o home/machineconfig/controlplane.yaml")).await.exits(0);
        for start in ["talosctl gen secrets", "talosctl gen config", "talosctl --talosconfig"] {
            let line = self.line(start).replace("endpoint 192.0.2.1", &format!("endpoint {endpoint}"));
            self.sh(&format!("cd home && {line}")).await.exits(0);
        }
        self.sh("driftlog import --talosconfig home/talosconfig --dir again").await.exits(0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manual_can_be_followed_line_by_line() {
    let scenario = "talos: v1.13.2, controlPlanes: 1, workers: 1, talosAPIAccess: {namespaces: [driftlog], roles: ['os:admin']}";
    let reader = Reader { rig: Rig::start(scenario).await, typed: RefCell::default() };
    reader.first_hour().await;
    reader.audits().await;
    reader.secrets_in_git().await;
    reader.lost_talosconfig().await;
    reader.chart().await;
    reader.pull_request().await;

    // driftlog's own parser checks its other lines.
    let is_checked = |line: &String| {
        reader.typed.borrow().contains(line)
            || line.starts_with("driftlog ")
            || line.contains(" driftlog run ")
            || NOT_EXAMPLES.iter().any(|start| line.starts_with(start))
    };
    assert_eq!(Vec::from_iter(lines().into_iter().filter(|line| !is_checked(line))), [""; 0]);
}

impl Reader {
    /// Runs a guide's line beside the cluster file, on the daemon's log.
    async fn follows(&self, start: &str) -> Ran {
        self.sh(&format!("cd home && export DRIFTLOG_LOG=~/log && {}", self.line(start))).await
    }

    async fn cluster_once(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(what, async || {
            let status = self.sh("driftlog status --log ~/log -o json").await;
            (status.code == 0 && holds(&status.json()["clusters"]["home"])).then_some(())
        })
        .await;
    }

    async fn waits_for(&self, reason: &str) {
        self.cluster_once(reason, |cluster| {
            cluster["holds"].as_array().is_some_and(|holds| holds.iter().any(|hold| hold["reason"] == reason))
        })
        .await;
    }

    async fn is_true(&self, kind: &str) {
        self.cluster_once(kind, |cluster| condition(cluster, kind)["status"] == "True").await;
    }

    async fn hot_fix(&self, value: &str) {
        let patch = json!({"machine": {"sysctls": {"vm.max_map_count": value}}});
        self.sh(&format!("talosctl -n 127.0.2.1 patch mc -p '{patch}'")).await.exits(0);
        self.waits_for("ReportOnly").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_guides_for_a_hot_fix_and_a_bad_release_can_be_followed() {
    let scenario = "talos: v1.13.2, controlPlanes: 1, workers: 3, nodes: {worker-3: {faults: [fallback]}}";
    let reader = Reader { rig: Rig::start(scenario).await, typed: RefCell::default() };
    let file = "home/cluster.yaml";
    reader.sh("mkdir .talos && cp talosconfig .talos/config").await.exits(0);
    reader.types("driftlog import --talosconfig ~/.talos/config").await.exits(0);
    reader.edit(file, "spec:\n", "spec:\n  drift: {versions: report}\n  rollout: {settle: 0s}\n");
    // The bases are not in Git, so one is easily lost. The patches must not hide that.
    let plan = "driftlog plan -f home/cluster.yaml";
    let without_a_base =
        format!("mv home/machineconfig/worker.yaml . && {plan}; mv worker.yaml home/machineconfig");
    reader.sh(&without_a_base).await.says(&[
        "but driftlog does not check the base config of worker-1, worker-2",
        "for the role worker",
        "BaseMissing",
    ]);
    assert!(!reader.sh(plan).await.stdout.contains("BaseMissing"));
    let run = "exec driftlog run -f home/cluster.yaml --log ~/log --no-page";
    let mut daemon = reader.shell(run).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    reader.is_true("Ready").await;

    // Keep a hot-fix. The second one is undone.
    reader.hot_fix("262144").await;
    reader.follows("driftlog adopt worker-1").await.exits(0);
    // The daemon has had no time to notice the edit, and must still sync to the edited files.
    reader.follows("driftlog sync worker-1").await.exits(0);
    reader.is_true("Ready").await;
    reader.hot_fix("131072").await;
    reader.follows("driftlog sync worker-1").await.exits(0);
    assert!(reader.rig.lab.active_config("worker-1").unwrap().contains("262144"));
    reader.is_true("Ready").await;

    // A patch that is deleted by mistake is named, with what the sync would remove.
    reader.edit(file, "{versions: report}", "{versions: report, config: correct}");
    let patch = "home/patches/nodes/worker-1.yaml";
    reader.sh(&format!("mv {patch} .")).await.exits(0);
    reader.waits_for("Coalescing").await;
    let removal = ["will then remove machine.sysctls", "vm.max_map_count", "from worker-1", patch];
    reader.sh("driftlog status --log ~/log").await.says(&removal);
    // Another edit during the wait does not hide the name.
    let other = "home/patches/nodes/worker-2.yaml";
    reader.rig.write(other, "machine: {nodeLabels: {rack: a}}");
    reader
        .cluster_once("the second edit", |cluster| cluster["nodes"]["worker-2"]["config"] == "differs")
        .await;
    reader.sh("driftlog status --log ~/log").await.says(&removal);
    reader.sh("driftlog history --log ~/log").await.says(&["no longer declared", patch]);
    reader.sh(&format!("mv worker-1.yaml {patch} && rm {other}")).await.exits(0);
    reader.is_true("Ready").await;
    assert!(reader.rig.lab.active_config("worker-1").unwrap().contains("262144"));
    reader.edit(file, ", config: correct}", "}");

    // Upgrade one node first.
    reader.edit(file, "v1.13.2", "v1.13.9");
    reader.waits_for("ReportOnly").await;
    reader.follows("driftlog upgrade --nodes worker-1").await.exits(0);
    assert_eq!(reader.rig.installs(), 1);
    reader.edit(file, "versions: report", "versions: correct");
    reader.waits_for("AfterCanary").await;

    // Stop everything now.
    reader.follows("driftlog pause --now --reason disk-alarm").await.exits(0);
    reader.waits_for("Paused").await;
    assert_eq!(reader.rig.installs(), 1);
    reader.follows("driftlog resume").await.exits(0);
    reader.waits_for("AfterCanary").await;
    reader.follows("driftlog approve    #").await.exits(0);

    // Recover after a fallback, and then skip the broken node.
    reader.is_true("HumanInterventionRequired").await;
    reader.follows("driftlog why worker-3").await.exits(0);
    reader.follows("driftlog retry").await.exits(0);
    reader.rig.truth_once("a second install", |truth| truth.nodes["worker-3"].installs.len() == 2).await;
    reader.is_true("HumanInterventionRequired").await;
    reader.edit(file, "settle: 0s", "settle: 0s, exclude: [{names: [worker-3]}]");
    reader.is_true("Ready").await;
    let status = reader.sh("driftlog status --log ~/log").await;
    status.says(&["home: in sync, but driftlog does not check worker-3 (excluded)"]);

    // Go back after a bad release, in both ways.
    reader.follows("driftlog cancel --reason bad-release").await.exits(0);
    reader.edit(file, "v1.13.9", "v1.13.2");
    reader.waits_for("UnsafeMove").await;
    reader.follows("driftlog node rollback worker-2").await.exits(0);
    let go_back = block("yaml", "name: go-back");
    let policy = go_back.split_once("---\n").unwrap().1;
    reader.rig.write(file, &format!("{}---\n{policy}", reader.rig.read(file)));
    reader
        .rig
        .truth_once("the way back", |truth| truth.nodes.values().all(|node| node.talos == "v1.13.2"))
        .await;
    reader.is_true("Ready").await;
    terminate(&mut daemon).await;

    // Run from CI.
    reader.follows("driftlog run -f cluster.yaml --log log --once").await.exits(0);
}
