//! A lab, a cluster file and a log folder, and the binary to run on them.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use driftlog_engine::model::yaml;
use driftlog_lab::{Kubernetes, Lab, Scenario, Truth};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// Only ever reached by a test that is failing.
const PATIENCE: Duration = Duration::from_secs(120);

pub const BINARY: &str = env!("CARGO_BIN_EXE_driftlog");
pub const OLD_API: &str = "talos: v1.12.6, target: {talos: v1.13.9}";
pub const NEW_API: &str = "talos: v1.13.2, target: {talos: v1.13.9}";

pub struct Rig {
    pub lab: Lab,
    pub dir: TempDir,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stderr, self.stdout);
        self
    }

    /// For the data that a message must name, such as a node, a field or a flag. Sentences belong in `wording.rs`.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(
                self.stdout.contains(word) || self.stderr.contains(word),
                "no `{word}` in:\n{}\n{}",
                self.stderr,
                self.stdout
            );
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON:\n{}\n{}", self.stdout, self.stderr))
    }
}

pub fn command(program: impl AsRef<OsStr>, dir: &Path, args: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(args.split_whitespace())
        .current_dir(dir)
        .env("USER", "ann")
        .env("GOGC", "off")
        .env("GOMAXPROCS", "1")
        .env_remove("SUDO_USER")
        .env_remove("DRIFTLOG_LOG");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub async fn finish(command: &mut Command) -> Ran {
    let output = tokio::time::timeout(2 * PATIENCE, command.output())
        .await
        .expect("it must end")
        .expect("it must start");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub async fn driftlog(dir: &Path, args: &str) -> Ran {
    finish(&mut command(BINARY, dir, args)).await
}

pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let began = Instant::now();
        if let Some(found) = look().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "never: {what}");
        // Most looks start a program, which must not take the CPU from what it waits for.
        tokio::time::sleep(
            (3 * began.elapsed()).clamp(Duration::from_millis(50), Duration::from_millis(700)),
        )
        .await;
    }
}

pub async fn terminate(child: &mut Child) -> Option<i32> {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    tokio::time::timeout(PATIENCE, child.wait()).await.unwrap().unwrap().code()
}

pub fn merge(into: &mut Value, patch: &Value) {
    match (into, patch) {
        (Value::Object(into), Value::Object(patch)) => {
            patch.iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(into), Value::Array(patch)) if into.len() == patch.len() => {
            into.iter_mut().zip(patch).for_each(|(into, patch)| merge(into, patch));
        }
        (into, patch) => *into = patch.clone(),
    }
}

impl Rig {
    /// `scenario` is the inside of a YAML flow mapping.
    pub async fn start(scenario: &str) -> Self {
        Self::start_with(scenario, Kubernetes::Real).await
    }

    /// For what is about files and processes. It starts at once, with the lab's stand-in for Kubernetes.
    pub async fn light(scenario: &str) -> Self {
        Self::start_with(scenario, Kubernetes::BuiltIn).await
    }

    async fn start_with(scenario: &str, kubernetes: Kubernetes) -> Self {
        let dir = TempDir::new().unwrap();
        let scenario = Scenario::parse(&format!("{{{scenario}}}")).unwrap();
        Self { lab: Lab::start(&scenario, dir.path(), kubernetes).await.unwrap(), dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("draft"), text).unwrap();
        // A command waits for a file that has only just been written, which would slow every test down.
        let earlier = std::time::SystemTime::now() - Duration::from_secs(60);
        fs::File::open(self.path("draft")).unwrap().set_modified(earlier).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub fn documents(&self) -> Vec<Value> {
        yaml::documents(self.read("cluster.yaml").as_bytes()).unwrap()
    }

    pub fn write_documents(&self, documents: &[Value]) {
        self.write(
            "cluster.yaml",
            &documents.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"),
        );
    }

    /// Merges `spec` into the cluster's.
    pub fn declare(&self, spec: Value) {
        let mut documents = self.documents();
        merge(&mut documents[0]["spec"], &spec);
        self.write_documents(&documents);
    }

    pub fn request(&self, kind: &str, name: &str, mut spec: Value) {
        spec["clusterRef"] = json!({"name": "lab"});
        let request = json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.write_documents(&[self.documents(), vec![request]].concat());
    }

    pub async fn cli(&self, args: &str) -> Ran {
        driftlog(self.dir.path(), args).await
    }

    pub async fn talosctl(&self, args: &str) -> Ran {
        finish(&mut command("talosctl", self.dir.path(), &format!("--talosconfig talosconfig {args}")))
            .await
            .exits(0)
    }

    pub async fn kubectl(&self, args: &str) -> Ran {
        finish(&mut command(
            "kubectl",
            self.dir.path(),
            &format!("--kubeconfig kubeconfig --cache-dir kubectl-cache {args}"),
        ))
        .await
    }

    pub async fn once(&self) -> Ran {
        self.cli("run -f cluster.yaml --log log --once --timeout 3m").await
    }

    /// The same, for a run that must end out of sync. Its output is JSON.
    async fn once_stuck(&self) -> Ran {
        self.cli("run -f cluster.yaml --log log --once --timeout 3m -o json").await.exits(3)
    }

    /// The run ends with a hold of this reason, whose fields name all of `data`.
    pub async fn once_held(&self, reason: &str, data: &[&str]) -> Ran {
        let ran = self.once_stuck().await;
        assert_held(&ran.json()["clusters"]["lab"], reason, data);
        ran
    }

    /// The run ends by asking a person about a problem of this reason, and names all of `data`.
    pub async fn once_stopped(&self, reason: &str, data: &[&str]) -> Ran {
        let ran = self.once_stuck().await;
        let stop = condition(&ran.json()["clusters"]["lab"], "HumanInterventionRequired").clone();
        assert!(stop["reason"] == reason && names_all(&stop["message"], data), "{stop}\n{}", ran.stderr);
        ran
    }

    /// The plan of a cluster that is not in sync.
    pub async fn plan(&self) -> Value {
        self.cli("plan -f cluster.yaml -o json").await.exits(3).json()["clusters"]["lab"].take()
    }

    pub async fn order(&self, order: &str) -> Ran {
        self.cli(&format!("{order} --log log")).await.exits(0)
    }

    /// Its output goes to `daemon.log`, which is shown if the test fails.
    pub fn daemon_command(&self, args: &str) -> Command {
        let output = fs::File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        let mut daemon = command(BINARY, self.dir.path(), &format!("run -f cluster.yaml {args}"));
        daemon.stdout(output.try_clone().unwrap()).stderr(output);
        daemon
    }

    pub fn daemon(&self) -> Child {
        self.daemon_command("--log log").spawn().unwrap()
    }

    pub async fn truth_once(&self, what: &str, holds: impl Fn(&Truth) -> bool) -> Truth {
        let mut truth = self.lab.watch_truth();
        let found =
            tokio::time::timeout(PATIENCE, truth.wait_for(holds)).await.map(|found| found.unwrap().clone());
        found.unwrap_or_else(|_| panic!("the lab never saw: {what}\n{:#?}", self.lab.truth()))
    }

    /// The cluster's status, once the running daemon gives one that passes `holds`.
    pub async fn status_once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let status: Value =
                serde_json::from_str(&self.cli("status --log log -o json").await.stdout).ok()?;
            Some(status["clusters"]["lab"].clone())
                .filter(|cluster| status["running"] == true && !cluster.is_null() && holds(cluster))
        })
        .await
    }

    /// The hold, once the daemon has it.
    pub async fn held(&self, reason: &str) -> Value {
        let find = |status: &Value| {
            status["holds"].as_array()?.iter().find(|hold| hold["reason"] == reason).cloned()
        };
        find(&self.status_once(reason, |status| find(status).is_some()).await).unwrap()
    }

    /// Waits until the running daemon has nothing left to do about `talos`.
    pub async fn in_sync_on(&self, talos: &str) -> Truth {
        self.truth_once(talos, |truth| truth.nodes.values().all(|node| node.talos == talos)).await;
        self.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
        self.lab.truth()
    }

    pub async fn records(&self, kind: &str) -> Vec<Value> {
        let export = self.cli("export --log log").await.exits(0).stdout;
        export
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|record| record["type"] == kind)
            .collect()
    }

    /// Some record in the log has all the fields of `wanted`.
    pub async fn assert_recorded(&self, wanted: Value) {
        let export = self.cli("export --log log").await.exits(0).stdout;
        let is_wanted = |line: &str| has_fields(&serde_json::from_str(line).unwrap(), &wanted);
        assert!(export.lines().any(is_wanted), "no {wanted} in:\n{export}");
    }

    /// Every node has had exactly one install and one reboot, drained, and is back in service.
    #[track_caller]
    pub fn assert_rolled_once(&self, talos: &str) {
        let truth = self.lab.truth();
        for (name, node) in &truth.nodes {
            assert_eq!((node.talos.as_str(), node.installs.len(), node.reboots), (talos, 1, 1), "{name}");
            assert!(node.cordoned_at_reboot && !node.cordoned && !node.way_back_lost, "{name}: {node:#?}");
        }
        assert_eq!(truth.max_control_planes_down, 1);
        assert!(!truth.quorum_lost || !truth.nodes.contains_key("cp-3"));
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let touched = self
            .lab
            .truth()
            .timeline
            .into_iter()
            .find(|happening| matches!(happening.what.as_str(), "cordon" | "install"));
        assert!(touched.is_none(), "{touched:?}");
    }

    pub fn installs(&self) -> usize {
        self.lab.truth().nodes.values().map(|node| node.installs.len()).sum()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let (true, Ok(output)) = (std::thread::panicking(), fs::read_to_string(self.path("daemon.log"))) {
            eprintln!("The daemon said:\n{output}");
        }
        if std::thread::panicking() {
            eprintln!("{}", self.lab.pod_logs("driftlog", "driftlog-0"));
        }
    }
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether `value` equals `wanted`, apart from the keys that `wanted` leaves out.
pub fn has_fields(value: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| has_fields(&value[key], wanted)),
        _ => value == wanted,
    }
}

pub fn names_all(value: &Value, data: &[&str]) -> bool {
    data.iter().all(|datum| value.to_string().contains(datum))
}

/// Whether a cluster's status or plan has a hold of this reason, whose fields name all of `data`.
pub fn is_held(cluster: &Value, reason: &str, data: &[&str]) -> bool {
    let mut holds = cluster["holds"].as_array().cloned().unwrap_or_default();
    holds.iter_mut().for_each(|hold| hold["message"] = Value::Null);
    holds.iter().any(|hold| hold["reason"] == reason && names_all(hold, data))
}

#[track_caller]
pub fn assert_held(cluster: &Value, reason: &str, data: &[&str]) {
    assert!(is_held(cluster, reason, data), "no {reason} with {data:?} in {cluster:#}");
}

/// Each node's part in each stage of a plan, in order.
pub fn planned_nodes(plan: &Value) -> Vec<&Value> {
    plan["stages"].as_array().unwrap().iter().flat_map(|stage| stage["nodes"].as_array().unwrap()).collect()
}

pub fn planned_reboots(plan: &Value) -> usize {
    let steps = planned_nodes(plan).into_iter().flat_map(|node| node["steps"].as_array().unwrap());
    steps.filter(|step| *step == "reboot" || *step == "upgrade").count()
}
