//! Runs `machineConfig.command` for one node.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use driftlog_engine::{
    config::{ConfigError, Patch},
    decide::{RenderCommand, RenderTarget},
    model::{Span, yaml},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, process::Command};

#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error("it cannot be run: {0}")]
    Start(#[from] io::Error),
    #[error("it ended with {0}. `driftlog config render -f FILE --node NAME` shows its error output")]
    Failed(ExitStatus),
    #[error("it did not end within {0}")]
    Timeout(Span),
    #[error("it printed nothing")]
    Empty,
    #[error("it printed more than the limit of {} MiB", yaml::MAX_BYTES >> 20)]
    TooLong,
    #[error("its output: {0}")]
    Invalid(#[from] ConfigError),
    #[error("its output is not a whole config, with version, machine.type, machine.token and the machine CA")]
    NotWhole,
}

/// Dropping it kills all that the command started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    }
}

pub(super) async fn run(
    spec: &RenderCommand,
    cluster: &str,
    node: &RenderTarget,
) -> Result<Vec<u8>, CommandError> {
    let mut command = Command::new(&spec.program);
    command.args(&spec.arguments).current_dir(&spec.folder).process_group(0);
    // The webhook's URL is often a secret.
    command.env_remove("DRIFTLOG_WEBHOOK").envs([
        ("DRIFTLOG_CLUSTER", cluster),
        ("DRIFTLOG_NODE", &node.name),
        ("DRIFTLOG_NODE_ROLE", &node.role.to_string()),
        ("DRIFTLOG_NODE_ADDRESS", &node.address),
    ]);
    let errors = if spec.shows_errors { Stdio::inherit() } else { Stdio::null() };
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors);
    let running = tokio::time::timeout(spec.timeout.duration(), output_of(command));
    let output = running.await.map_err(|_| CommandError::Timeout(spec.timeout))??;
    if output.trim_ascii().is_empty() {
        return Err(CommandError::Empty);
    }
    if Patch::parse(&output)?.is_whole_config() { Ok(output) } else { Err(CommandError::NotWhole) }
}

async fn output_of(mut command: Command) -> Result<Vec<u8>, CommandError> {
    // Starting a program reads it from its mount, which may hang.
    let starting = tokio::task::spawn_blocking(move || {
        let child = command.spawn()?;
        let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        io::Result::Ok((child, group))
    });
    let (mut child, _group) = starting.await.map_err(io::Error::other)??;
    let mut output = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        pipe.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut output).await?;
    }
    if output.len() > yaml::MAX_BYTES {
        return Err(CommandError::TooLong);
    }
    let status = child.wait().await?;
    if status.success() { Ok(output) } else { Err(CommandError::Failed(status)) }
}
