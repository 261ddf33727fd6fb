//! The whole story on a simulated cluster. The daemon is this very program, run as a child and killed.

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use console::style;
use driftlog_engine::{
    config::{Config, Patch},
    model::Seq,
    report::audit::Moment,
};
use driftlog_handlers::{client::LogClient, files::write_private, server::PageSettings};
use driftlog_lab::{Kubernetes, Lab, Scenario, Truth};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr, Command},
    task::block_in_place,
};

use super::status;
use crate::{
    exit::{Answer, Error, Outcome},
    output::{Format, note, printable, table_with_header},
};

const SCENARIO: &str = "
talos: v1.12.6
controlPlanes: 3
workers: 2
target: {talos: v1.13.9}
timing: {install: 400ms, boot: 800ms}
nodes:
  worker-2: {talos: v1.13.2}
";

/// Marks a folder whose log the next demo may replace.
const MARKER: &str = "made-by-driftlog-demo";

/// The events that the demo prints. `history` has all the others.
const SHOWN_EVENTS: [&str; 7] = [
    "DriftDetected",
    "OperationCreated",
    "OperationPlanned",
    "NodeStarted",
    "NodeFinished",
    "DriftConfirmed",
    "OperationFinished",
];

#[derive(Deserialize)]
struct Traced {
    seq: Seq,
    event: String,
    message: String,
}

/// A daemon that is silent for this long is stuck.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

struct Daemon {
    child: Child,
    said: Lines<BufReader<ChildStderr>>,
}

impl Daemon {
    /// Unlike a kill, this lets the daemon record that it stopped.
    async fn stop(mut self) -> std::io::Result<()> {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(pid, Signal::TERM)?;
        }
        while self.said.next_line().await?.is_some() {}
        self.child.wait().await.map(drop)
    }
}

struct Story {
    format: Format,
    dir: PathBuf,
    is_rolling: Cell<bool>,
}

pub async fn tell(dir: Option<PathBuf>, serve: bool, format: Format) -> Outcome {
    let story = Story { format, dir: prepare(dir)?, is_rolling: Cell::new(false) };
    let log = story.dir.join("log");
    let lab = Lab::start(&Scenario::parse(SCENARIO)?, &story.dir, Kubernetes::BuiltIn).await?;
    story.chapter("1. A simulated cluster has drifted: cluster.yaml declares Talos v1.13.9");
    story.say(&machines(&lab.truth()));

    story.chapter("2. `driftlog run` sees the drift and upgrades the nodes, control planes first");
    let mut daemon = story.start_daemon(&["--once"])?;
    let mut truth = lab.watch_truth();
    let mut last_seq = 0;
    let second_reboot = async {
        truth.wait_for(|truth| truth.reboot_order.len() >= 2).await.map(|truth| truth.reboot_order[1].clone())
    };
    let rebooting = tokio::select! {
        Ok(node) = second_reboot => node,
        ended = story.follow_until(&mut daemon, &mut last_seq, None) => return Err(ended.err().unwrap_or(Error::CouldNot("the daemon ended early".into()))),
    };
    daemon.child.kill().await?;
    story.chapter(&format!("3. kill -9, while {rebooting} is rebooting"));
    story.say(&machines(&lab.truth()));
    let killed_at = block_in_place(|| LogClient::folder(&log).status())?.overview.seq;

    story.chapter("4. Started again, it reads its log, looks at the nodes and goes on");
    story.follow_until(&mut story.start_daemon(&["--once"])?, &mut last_seq, None).await?;
    story.chapter("5. Its machine configs are imported, and then someone edits one by hand");
    story.import().await?;
    let mut daemon = story.start_daemon(&[])?;
    story.follow_until(&mut daemon, &mut last_seq, Some("ConfigDeclared")).await?;
    let live = lab.active_config("worker-1")?;
    let edit = Patch::parse(b"machine: {sysctls: {vm.swappiness: '100'}}");
    let edited = edit.and_then(|edit| Config::parse(live.as_bytes())?.patched(&edit));
    lab.apply_config("worker-1", &edited.map_err(Error::could_not)?.to_yaml())?;
    story.follow_until(&mut daemon, &mut last_seq, Some("OperationFinished")).await?;
    daemon.stop().await?;
    let truth = lab.truth();
    lab.stop().await;
    story.chapter("6. What the machines themselves saw");
    story.say(&machines(&truth));
    story.say(&[format!("  Control planes down at once, at most: {}", truth.max_control_planes_down)]);

    story.chapter(&format!(
        "7. A look into the past: `driftlog replay --at {killed_at}`, the moment of the kill"
    ));
    let source = LogClient::folder(&log);
    let replay = block_in_place(|| source.replay(Some(Moment::Seq(killed_at)), None))?;
    story.say(&status::lines(&replay.overview));
    story.chapter(&format!(
        "The log has {last_seq} records. Try `driftlog why worker-1 --log {0}` and `driftlog serve --log {0}`",
        log.display()
    ));
    format
        .print(&json!({"log": log, "records": last_seq, "killedAt": killed_at, "truth": truth}), Vec::new)?;
    if serve {
        super::serve::until_stopped(source, Some(&log), &PageSettings::default(), format, |link| {
            open_browser(&story.dir, link)
        })
        .await
    } else {
        Ok(Answer::Yes)
    }
}

/// The link goes through a private file, because it has the token and any user can read a program's arguments.
fn open_browser(dir: &Path, link: &str) {
    let (url, redirect) =
        (dir.join("log/page.html"), format!("<meta http-equiv=refresh content=\"0;url={link}\">"));
    if std::io::IsTerminal::is_terminal(&std::io::stdout())
        && write_private(&url, redirect.as_bytes()).is_ok()
    {
        let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        _ = Command::new(opener).arg(url).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

fn prepare(dir: Option<PathBuf>) -> Result<PathBuf, Error> {
    let dir = match dir {
        Some(dir) => dir,
        None => {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            tempfile::Builder::new().prefix("driftlog-demo-").permissions(private).tempdir()?.keep()
        }
    };
    let is_foreign = |name: &&str| dir.join(name).exists() && !dir.join(MARKER).exists();
    if let Some(name) =
        ["log", "cluster.yaml", "talosconfig", "kubeconfig", "imported"].into_iter().find(is_foreign)
    {
        return Err(Error::Invalid(format!(
            "{} already exists, and the demo did not create it; choose another --dir",
            dir.join(name).display()
        )));
    }
    let claim = |dir: &Path| {
        fs::create_dir_all(dir)?;
        fs::write(dir.join(MARKER), "")?;
        let earlier = ["log", "imported"].map(|name| dir.join(name));
        earlier.iter().filter(|folder| folder.exists()).try_for_each(fs::remove_dir_all)
    };
    claim(&dir).map_err(|error| Error::CouldNot(format!("{}: {error}", dir.display())))?;
    Ok(dir)
}

fn machines(truth: &Truth) -> Vec<String> {
    let rows = truth.nodes.iter().map(|(name, node)| {
        let power = if node.up { "up" } else { "down" };
        let state = if node.cordoned { format!("{power}, cordoned") } else { power.into() };
        let installs = node.installs.len().to_string();
        vec![name.clone(), node.talos.clone(), state, installs, node.reboots.to_string()]
    });
    table_with_header(&["NODE", "TALOS", "STATE", "INSTALLS", "REBOOTS"], rows)
}

impl Story {
    fn chapter(&self, title: &str) {
        let title = style(printable(title)).bold();
        self.line(&format!("\n{}", if self.format == Format::Json { title.for_stderr() } else { title }));
    }

    fn say(&self, lines: &[String]) {
        lines.iter().for_each(|line| self.line(&printable(line)));
    }

    fn line(&self, line: &str) {
        match self.format {
            Format::Text => {
                _ = std::io::Write::write_all(&mut std::io::stdout(), format!("{line}\n").as_bytes())
            }
            Format::Json => note(line),
        }
    }

    fn command(&self, args: &[&str]) -> std::io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(args).current_dir(&self.dir).env_remove("DRIFTLOG_LEVEL").kill_on_drop(true);
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(command)
    }

    fn start_daemon(&self, more: &[&str]) -> std::io::Result<Daemon> {
        let mut child =
            self.command(&["run", "-o", "json", "-f", "cluster.yaml", "--log", "log"])?.args(more).spawn()?;
        let said = BufReader::new(child.stderr.take().ok_or(std::io::ErrorKind::BrokenPipe)?).lines();
        Ok(Daemon { child, said })
    }

    /// Declares the configs as they are, to be corrected.
    async fn import(&self) -> Result<(), Error> {
        let imported =
            self.command(&["import", "--talosconfig", "talosconfig", "--dir", "imported"])?.output().await?;
        if !imported.status.success() {
            return Err(Error::CouldNot(String::from_utf8_lossy(&imported.stderr).into_owned()));
        }
        let file = self.dir.join("cluster.yaml");
        let more =
            "  machineConfig: {path: imported/machineconfig, coalesce: 500ms}\n  drift: {config: correct}\n";
        Ok(fs::write(&file, fs::read_to_string(&file)? + more)?)
    }

    /// Prints the daemon's output up to the event `last`, or until it has ended well.
    async fn follow_until(
        &self,
        daemon: &mut Daemon,
        last_seq: &mut Seq,
        last: Option<&str>,
    ) -> Result<(), Error> {
        let mut last_line = String::new();
        while let Ok(Some(line)) =
            tokio::time::timeout(SILENCE_LIMIT, daemon.said.next_line()).await.unwrap_or(Ok(None))
        {
            let Ok(Traced { seq, event, message }) = serde_json::from_str(&line) else {
                last_line = line;
                continue;
            };
            // Before the first node starts, an observation only introduces a node. Later it shows a reboot.
            self.is_rolling.set(self.is_rolling.get() || event == "NodeStarted");
            if SHOWN_EVENTS.contains(&event.as_str()) || (event == "NodeObserved" && self.is_rolling.get()) {
                self.say(&[format!("  {seq:>4}  {message}")]);
            }
            (*last_seq, last_line) = (seq, message);
            if last == Some(&event) {
                return Ok(());
            }
        }
        match tokio::time::timeout(SILENCE_LIMIT, daemon.child.wait()).await {
            Ok(Ok(ended)) if ended.success() && last.is_none() => Ok(()),
            _ => Err(Error::CouldNot(format!("the demo's daemon did not finish: {last_line}"))),
        }
    }
}
