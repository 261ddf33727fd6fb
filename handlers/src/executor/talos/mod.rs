//! Runs one Talos step. It looks at the node before every change, so it can run any number of times.

mod configure;

use std::time::{Duration, Instant};

use driftlog_engine::{
    decide::{MachineStage, Report, TalosAction, TalosStep},
    model::{Component, Version, clip},
    talos::{InstallHistory, LogMark},
};
use driftlog_proto::machine::lifecycle_service_install_progress::Response;

use tracing::{Instrument, debug_span};

use crate::executor::attempt::{StepError, failed, failed_or_cut, interrupted, until_final, waiting};
use crate::{
    clients::talos::{CallError, Node, POD_IMAGES, SYSTEM_IMAGES, TalosClient, probe::boot_state},
    now,
};

/// If this much time passed between probing the node and calling it, the process was frozen and must probe again.
const PROBE_LASTS: Duration = Duration::from_secs(15);

/// An installer's stream that is quiet for this long may be dead, so the node's log is asked too.
const QUIET_STREAM: Duration = Duration::from_secs(2);

const REBOOTING: &str = "the node is rebooting, or has already rebooted";

/// Runs the step in a Job, where there is no daemon.
pub async fn run_alone(
    talosconfig: &std::path::Path,
    spare_endpoints: &[String],
    step: &TalosStep,
    progress: &(dyn Fn(Report) + Sync),
) -> Report {
    let client = TalosClient::new(crate::clients::credentials::Credentials::File(talosconfig.to_owned()));
    client.fall_back_on(spare_endpoints);
    let operation = debug_span!("operation", id = %step.id.operation);
    let node = debug_span!(parent: &operation, "node", id = %step.name);
    let span = debug_span!(parent: &node, "step", id = %step.id.step, attempt = step.id.attempt);
    // No daemon can stop this process, so it keeps its own deadline.
    let left = (step.not_after - now()).to_std().unwrap_or_default();
    match tokio::time::timeout(left, run(&client, step, progress).instrument(span)).await {
        Ok(Report::Expired) | Err(_) => Report::Interrupted("the step timed out".into()),
        Ok(report) => report,
    }
}

/// `progress` is told what the step is waiting for. The result is final.
pub(crate) async fn run(
    client: &TalosClient,
    step: &TalosStep,
    progress: &(dyn Fn(Report) + Sync),
) -> Report {
    until_final(step.not_after, progress, || Executor { client, step }.try_once()).await
}

struct Executor<'a> {
    client: &'a TalosClient,
    step: &'a TalosStep,
}

/// The ordered machine, running in the ordered boot.
struct Target {
    node: Node,
    seen: Instant,
}

impl Executor<'_> {
    async fn try_once(self) -> Result<String, StepError> {
        let target = match self.probe().await? {
            Some(target) => target,
            None if self.step.id.step.takes_down() => return Ok(REBOOTING.into()),
            None => return Err(interrupted(REBOOTING)),
        };
        self.if_current(&target)?;
        match &self.step.action {
            TalosAction::Pull { image } => pull(&target.node, image, SYSTEM_IMAGES).await,
            TalosAction::PullComponents { images } => {
                for (component, image) in images {
                    pull(
                        &target.node,
                        image,
                        if *component == Component::Kubelet { SYSTEM_IMAGES } else { POD_IMAGES },
                    )
                    .await?;
                }
                Ok(format!("pulled {} images", images.len()))
            }
            TalosAction::Configure { mode, replaces, force, config, .. } => {
                self.configure(target, *mode, replaces, *force, &config.0).await
            }
            TalosAction::Revert { .. } => Err(failed("only the daemon has the previous config")),
            TalosAction::DryRun { config } => configure::dry_run(&target.node, &config.0).await,
            TalosAction::ForfeitLeadership => {
                let leader = self.if_current(&target)?.forfeit_leadership().await.map_err(failed_or_cut)?;
                Ok(format!("etcd is led by {}", if leader.is_empty() { "another member" } else { &leader }))
            }
            TalosAction::Install { image, log_mark } => self.install(target, image, log_mark).await,
            TalosAction::Reboot { mode } => {
                self.accepted(self.if_current(&target)?.reboot(*mode).await).await
            }
            TalosAction::Rollback => self.accepted(self.if_current(&target)?.rollback().await).await,
            TalosAction::Shutdown => self.accepted(self.if_current(&target)?.shutdown().await).await,
            TalosAction::Reset { partitions, reboot } => {
                self.accepted(self.if_current(&target)?.reset(partitions, *reboot).await).await
            }
            TalosAction::LeaveEtcd => self
                .if_current(&target)?
                .leave_etcd()
                .await
                .map(|()| "the node has left etcd".into())
                .map_err(failed_or_cut),
            TalosAction::Defragment => {
                let size = async || Ok(target.node.etcd_status().await.map_err(waiting)?.db_size >> 20);
                let before = size().await?;
                self.if_current(&target)?.defragment().await.map_err(failed_or_cut)?;
                Ok(format!("etcd's database went from {before} to {} MiB", size().await?))
            }
            TalosAction::Upgrade { image, force, mode, stage } => {
                self.accepted(self.if_current(&target)?.upgrade(image, *force, *mode, *stage).await).await
            }
        }
    }

    async fn target(&self) -> Result<Target, StepError> {
        self.probe().await?.ok_or_else(|| interrupted(REBOOTING))
    }

    /// `None` if the boot that the step is for has ended, or is ending.
    async fn probe(&self) -> Result<Option<Target>, StepError> {
        let found = self
            .client
            .read(Some(&self.step.address), |node| async {
                Ok((Instant::now(), boot_state(&node).await?, node))
            })
            .await;
        let (seen, boot, node) = found.map_err(waiting)?;
        if boot.id != self.step.id.node {
            return Err(interrupted(format!("another machine answers at {}", self.step.address)));
        }
        match (boot.boot_id == self.step.boot_id, boot.stage) {
            (true, MachineStage::Running) => Ok(Some(Target { node, seen })),
            (true, MachineStage::Booting) if self.step.while_booting => Ok(Some(Target { node, seen })),
            (true, MachineStage::Booting) => Err(waiting("the node is still booting")),
            _ => Ok(None),
        }
    }

    /// The last check before a change.
    fn if_current<'t>(&self, target: &'t Target) -> Result<&'t Node, StepError> {
        if now() >= self.step.not_after {
            Err(waiting("the step timed out"))
        } else if target.seen.elapsed() > PROBE_LASTS {
            Err(waiting("the last probe of the node is too old"))
        } else {
            Ok(&target.node)
        }
    }

    /// An error can be a proxy's as well as the node's, so a refusal counts only if the node stays up.
    async fn accepted(&self, reply: Result<(), CallError>) -> Result<String, StepError> {
        match reply {
            Ok(()) => Ok("Talos accepted the request".into()),
            Err(error) if error.is_refusal() && self.target().await.is_ok() => Err(failed(error)),
            Err(error) => Err(interrupted(error)),
        }
    }

    async fn install(&self, target: Target, image: &str, mark: &LogMark) -> Result<String, StepError> {
        // The image is there unless it was collected. This also gives the name that the node knows it by.
        let pulled = target.node.pull(image, SYSTEM_IMAGES).await.map_err(waiting)?;
        if let Some(settled) = settle(&target.node, &pulled, mark).await? {
            return Ok(settled);
        }
        let node = self.if_current(&target)?;
        let ended = tokio::select! {
            ended = run_installer(node, &pulled) => ended,
            settled = self.settle_behind_the_stream(&pulled, mark) => return settled,
        };
        match ended {
            Ok((0, _)) => Ok(format!("installed {}", clip(&pulled))),
            Ok((code, last_line)) => Err(failed(format!("the installer exited with {code}: {last_line}"))),
            // Without an exit code, only the node's log can tell.
            Err(error) => match settle(&self.target().await?.node, &pulled, mark).await? {
                Some(settled) => Ok(settled),
                None if error.is_refusal() && error.code() != Some(tonic::Code::FailedPrecondition) => {
                    Err(failed(error))
                }
                None => Err(waiting(error)),
            },
        }
    }

    async fn settle_behind_the_stream(&self, pulled: &str, mark: &LogMark) -> Result<String, StepError> {
        loop {
            tokio::time::sleep(QUIET_STREAM).await;
            match async { settle(&self.target().await?.node, pulled, mark).await }.await {
                Ok(Some(settled)) => return Ok(settled),
                Ok(None) | Err(StepError::Waiting(_)) => {}
                Err(error) => {
                    // The stream says more than the log, so it gets a moment to deliver the same end.
                    tokio::time::sleep(QUIET_STREAM / 4).await;
                    return Err(error);
                }
            }
        }
    }
}

async fn pull(
    node: &Node,
    image: &str,
    store: driftlog_proto::common::ContainerdInstance,
) -> Result<String, StepError> {
    let tag = node.version().await.map_err(waiting)?.version.unwrap_or_default().tag;
    let pulled = match tag.parse::<Version>().map_err(failed)?.has_lifecycle_api() {
        true => node.pull(image, store).await,
        false => node.pull_unpinned(image, store).await.map(|()| image.to_owned()),
    };
    pulled.map(|name| format!("pulled {}", clip(&name))).map_err(failed_or_cut)
}

/// `Ok(None)` only if no installer runs and none has touched this boot. The lock is tested first,
/// because an installer writes its last line before it lets go of it.
async fn settle(node: &Node, pulled: &str, mark: &LogMark) -> Result<Option<String>, StepError> {
    if let Some(busy) = node.install_lock().await.map_err(waiting)? {
        return Err(waiting(busy));
    }
    let history =
        async || Ok(InstallHistory::read(&node.machined_log(None).await.map_err(waiting)?, mark, pulled));
    match history().await? {
        InstallHistory::NotBegun => Ok(None),
        InstallHistory::Installed => {
            Ok(Some(format!("the node's log shows that {} was installed", clip(pulled))))
        }
        InstallHistory::Failed { exit_code } => {
            Err(failed(format!("the node's log shows that the installer exited with {exit_code}")))
        }
        // A call that was still on its way may have begun between the lock's test and the log.
        InstallHistory::Unknown { why } => match node.install_lock().await.map_err(waiting)? {
            None if matches!(history().await?, InstallHistory::Unknown { .. }) => {
                Err(StepError::Unsettled(why.into()))
            }
            _ => Err(waiting("an installer is running")),
        },
    }
}

/// The exit code and the installer's last line. A failed installer's stream also ends with status OK.
async fn run_installer(node: &Node, pulled: &str) -> Result<(i32, String), CallError> {
    let (mut stream, mut last_line) = (node.install(pulled).await?, String::new());
    while let Some(item) = stream.message().await? {
        match item.progress.and_then(|progress| progress.response) {
            Some(Response::ExitCode(code)) => return Ok((code, last_line)),
            Some(Response::Message(text)) => last_line = text.trim().lines().last().map_or(last_line, clip),
            None => {}
        }
    }
    Err(CallError::Incomplete("the installer's stream ended without an exit code"))
}
