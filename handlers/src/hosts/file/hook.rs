//! Runs a hook as a process. When the hook ends, for whatever reason, so does everything that it started.

use std::{
    collections::VecDeque,
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use driftlog_engine::{decide::HookStep, model::clip};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::{Child, Command},
};

const LINES_KEPT: usize = 10;
const LONGEST_LINE_BYTES: u64 = 4096;

/// Marks the hook's descendants, which inherit it. Some leave the process group, as `timeout` does.
const MARK: &str = "DRIFTLOG_HOOK_RUN";

/// A script that kills the hook's process group and all marked processes once its own input is closed.
/// That also happens when driftlog is killed.
const REAPER: &str = r#"read group; read end; kill -s KILL -- "-$group"
for found in $(grep -lsF "$0" /proc/[0-9]*/environ); do found=${found#/proc/}; kill -s KILL "${found%/*}"; done"#;

/// How long output is still read after the hook has ended, in case another process keeps the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// The hook's processes. Dropping it kills them.
struct Processes {
    hook: Child,
    group: Option<Pid>,
    /// `None` on a system without a shell.
    reaper: Option<Child>,
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.group.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    }
}

/// `last_lines` gets the end of the hook's output as it comes, so it has that also if this is dropped.
pub(super) async fn run(
    step: &HookStep,
    program: &Path,
    folder: &Path,
    last_lines: &mut VecDeque<String>,
) -> io::Result<ExitStatus> {
    let (output, writer) = io::pipe()?;
    let mut processes = start(step, program, folder, writer).await?;
    let mut output = BufReader::new(pipe::Receiver::from_owned_fd(output.into())?);
    let mut capturing = std::pin::pin!(async {
        let mut bytes = Vec::new();
        while (&mut output)
            .take(LONGEST_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .await
            .is_ok_and(|read| read > 0)
        {
            let line =
                clip(&console::strip_ansi_codes(&String::from_utf8_lossy(&std::mem::take(&mut bytes))));
            tracing::info!("{}: {line}", step.id.step);
            last_lines.push_back(line);
            if last_lines.len() > LINES_KEPT {
                last_lines.pop_front();
            }
        }
    });
    let ending = async move {
        let status = processes.hook.wait().await;
        if let Some(reaper) = &mut processes.reaper {
            // Waiting for the script closes its input, which makes it kill what the hook left behind.
            _ = reaper.wait().await;
        }
        status
    };
    let mut ending = std::pin::pin!(ending);
    tokio::select! {
        status = &mut ending => {
            _ = tokio::time::timeout(LAST_OUTPUT, capturing).await;
            status
        }
        () = &mut capturing => ending.await,
    }
}

async fn start(
    step: &HookStep,
    program: &Path,
    folder: &Path,
    output: io::PipeWriter,
) -> io::Result<Processes> {
    let mark = format!("{:032x}", fastrand::u128(..));
    let mut reaper = Command::new("/bin/sh");
    reaper.args(["-c", REAPER, &format!("{MARK}={mark}")]).process_group(0);
    let mut reaper = reaper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
    let mut hook = Command::new(program);
    hook.args(&step.hook.command[1..]).current_dir(folder).process_group(0);
    // The webhook's URL is often a secret.
    hook.env_remove("DRIFTLOG_WEBHOOK").envs(step.env.iter().cloned()).env(MARK, mark);
    hook.envs(
        step.hook.env.iter().map(|variable| (&variable.name, variable.value.as_deref().unwrap_or_default())),
    );
    hook.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    // Starting a program reads it from its mount, which may hang.
    let starting = tokio::task::spawn_blocking(move || {
        let hook = hook.spawn()?;
        let group = hook.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        io::Result::Ok(Processes { hook, group, reaper: None })
    });
    let mut processes = starting.await??;
    if let (Some(input), Some(group)) =
        (reaper.as_mut().and_then(|reaper| reaper.stdin.as_mut()), processes.group)
    {
        input.write_all(format!("{}\n", group.as_raw_nonzero()).as_bytes()).await?;
    }
    processes.reaper = reaper;
    Ok(processes)
}
