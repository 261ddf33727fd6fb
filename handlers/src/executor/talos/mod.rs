//! Runs one Talos step. It looks at the node before every change, so it can run any number of times.

mod configure;

use std::time::{Duration, Instant};

use driftlog_engine::{
    decide::{MachineStage, Report, TalosAction, TalosStep},
    model::{Component, Version, clip},
    talos::{InstallHistory, LogMark},
};
use driftlog_proto::machine::lifecycle_service_install_progress::Response;

use crate::{
    clients::talos::{CallError, Node, POD_IMAGES, SYSTEM_IMAGES, TalosClient, pulse},
    executor::attempt::{failed_or_cut, until_final},
    now,
};

/// If this much time passed between the look and the call, the process was frozen and must look again.
const LOOK_LASTS: Duration = Duration::from_secs(15);

/// An installer's stream that is quiet for this long may be dead, so the node's log is asked too.
const QUIET_STREAM: Duration = Duration::from_secs(2);

/// A Job's whole work.
pub async fn run_alone(
    talosconfig: &std::path::Path,
    spare_endpoints: &[String],
    step: &TalosStep,
    progress: &(dyn Fn(Report) + Sync),
) -> Report {
    let client = TalosClient::new(crate::clients::credentials::Credentials::File(talosconfig.to_owned()));
    client.fall_back_on(spare_endpoints);
    // No daemon can call this off, so it keeps its own time.
    let left = (step.not_after - now()).to_std().unwrap_or_default();
    match tokio::time::timeout(left, run(&client, step, progress)).await {
        Ok(Report::Expired) | Err(_) => Report::Interrupted("the step's time ran out".into()),
        Ok(report) => report,
    }
}

/// `progress` hears what the step is waiting for. The result is final.
pub(crate) async fn run(
    client: &TalosClient,
    step: &TalosStep,
    progress: &(dyn Fn(Report) + Sync),
) -> Report {
    until_final(step.not_after, progress, || Executor { client, step }.try_once()).await
}

fn look_again(error: CallError) -> Report {
    Report::Waiting(error.to_string())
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
    async fn try_once(self) -> Report {
        let attempt = async {
            let target = self.look().await?;
            self.still(&target)?;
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
                TalosAction::Configure { mode, replaces, force, config } => {
                    self.configure(target, *mode, replaces, *force, &config.0).await
                }
                TalosAction::DryRun { config } => configure::dry_run(&target.node, &config.0).await,
                TalosAction::ForfeitLeadership => {
                    let leader = self
                        .still(&target)?
                        .forfeit_leadership()
                        .await
                        .map_err(|error| failed_or_cut(&error))?;
                    Ok(format!(
                        "etcd is led by {}",
                        if leader.is_empty() { "another member" } else { &leader }
                    ))
                }
                TalosAction::Install { image, log_mark } => self.install(target, image, log_mark).await,
                TalosAction::Reboot => self.accepted(self.still(&target)?.reboot().await).await,
                TalosAction::Rollback => self.accepted(self.still(&target)?.rollback().await).await,
                TalosAction::Shutdown => self.accepted(self.still(&target)?.shutdown().await).await,
                TalosAction::Reset { partitions } => {
                    self.accepted(self.still(&target)?.reset(partitions).await).await
                }
                TalosAction::LeaveEtcd => self
                    .still(&target)?
                    .leave_etcd()
                    .await
                    .map(|()| "it has left".into())
                    .map_err(|error| failed_or_cut(&error)),
                TalosAction::Defragment => {
                    let size =
                        async || Ok(target.node.etcd_status().await.map_err(look_again)?.db_size >> 20);
                    let before = size().await?;
                    self.still(&target)?.defragment().await.map_err(|error| failed_or_cut(&error))?;
                    Ok(format!("its database went from {before} to {} MiB", size().await?))
                }
                TalosAction::Upgrade { image, force } => {
                    self.accepted(self.still(&target)?.upgrade(image, *force).await).await
                }
            }
        };
        attempt.await.map_or_else(|report| report, Report::Done)
    }

    async fn look(&self) -> Result<Target, Report> {
        let found = self
            .client
            .read(Some(&self.step.address), |node| async { Ok((Instant::now(), pulse(&node).await?, node)) })
            .await;
        let (seen, pulse, node) = found.map_err(|outage| Report::Waiting(outage.to_string()))?;
        if pulse.id != self.step.id.node {
            return Err(Report::Interrupted(format!("another machine answers at {}", self.step.address)));
        }
        match (pulse.boot_id == self.step.boot_id, pulse.stage) {
            (true, MachineStage::Running) => Ok(Target { node, seen }),
            (true, MachineStage::Booting) if self.step.while_booting => Ok(Target { node, seen }),
            (true, MachineStage::Booting) => Err(Report::Waiting("it is still booting".into())),
            _ if self.step.id.step.takes_down() => Err(Report::Done("it is rebooting, or has".into())),
            _ => Err(Report::Interrupted("it is rebooting, or has".into())),
        }
    }

    /// The last check before a change.
    fn still<'t>(&self, target: &'t Target) -> Result<&'t Node, Report> {
        if now() >= self.step.not_after {
            Err(Report::Waiting("the step's time ran out".into()))
        } else if target.seen.elapsed() > LOOK_LASTS {
            Err(Report::Waiting("the last look at it is too old".into()))
        } else {
            Ok(&target.node)
        }
    }

    /// An error can be a proxy's as well as the node's, so a refusal counts only if the node stays up.
    async fn accepted(&self, reply: Result<(), CallError>) -> Result<String, Report> {
        match reply {
            Ok(()) => Ok("it accepted the call".into()),
            Err(error) if error.is_refusal() && self.look().await.is_ok() => {
                Err(Report::Failed(error.to_string()))
            }
            Err(error) => Err(Report::Interrupted(error.to_string())),
        }
    }

    async fn install(&self, target: Target, image: &str, mark: &LogMark) -> Result<String, Report> {
        // The image is there unless it was collected. This also gives the name that the node knows it by.
        let pulled = target.node.pull(image, SYSTEM_IMAGES).await.map_err(look_again)?;
        if let Some(settled) = settle(&target.node, &pulled, mark).await? {
            return Ok(settled);
        }
        let node = self.still(&target)?;
        let ended = tokio::select! {
            ended = run_installer(node, &pulled) => ended,
            settled = self.settle_behind_the_stream(&pulled, mark) => return settled,
        };
        match ended {
            Ok((0, _)) => Ok(format!("installed {}", clip(&pulled))),
            Ok((code, last_line)) => {
                Err(Report::Failed(format!("the installer exited with {code}: {last_line}")))
            }
            // Without an exit code, only the node's log can tell.
            Err(error) => match settle(&self.look().await?.node, &pulled, mark).await? {
                Some(settled) => Ok(settled),
                None if error.is_refusal() && error.code() != Some(tonic::Code::FailedPrecondition) => {
                    Err(Report::Failed(error.to_string()))
                }
                None => Err(look_again(error)),
            },
        }
    }

    async fn settle_behind_the_stream(&self, pulled: &str, mark: &LogMark) -> Result<String, Report> {
        loop {
            tokio::time::sleep(QUIET_STREAM).await;
            match async { settle(&self.look().await?.node, pulled, mark).await }.await {
                Ok(Some(settled)) => return Ok(settled),
                Ok(None) | Err(Report::Waiting(_)) => {}
                Err(report) => {
                    // The stream says more than the log, so it gets a moment to deliver the same end.
                    tokio::time::sleep(QUIET_STREAM / 4).await;
                    return Err(report);
                }
            }
        }
    }
}

async fn pull(
    node: &Node,
    image: &str,
    store: driftlog_proto::common::ContainerdInstance,
) -> Result<String, Report> {
    let tag = node.version().await.map_err(look_again)?.version.unwrap_or_default().tag;
    let pulled = match tag.parse::<Version>().map_err(Report::Failed)?.has_lifecycle_api() {
        true => node.pull(image, store).await,
        false => node.pull_unpinned(image, store).await.map(|()| image.to_owned()),
    };
    pulled.map(|name| format!("pulled {}", clip(&name))).map_err(|error| failed_or_cut(&error))
}

/// `Ok(None)` only if no installer runs and none has touched this boot. The lock is tested first,
/// because an installer writes its last line before it lets go of it.
async fn settle(node: &Node, pulled: &str, mark: &LogMark) -> Result<Option<String>, Report> {
    if let Some(busy) = node.install_lock().await.map_err(look_again)? {
        return Err(Report::Waiting(busy));
    }
    let history =
        async || Ok(InstallHistory::read(&node.machined_log(None).await.map_err(look_again)?, mark, pulled));
    match history().await? {
        InstallHistory::NotBegun => Ok(None),
        InstallHistory::Installed => Ok(Some(format!("its log shows {} installed", clip(pulled)))),
        InstallHistory::Failed { exit_code } => {
            Err(Report::Failed(format!("its log shows that the installer exited with {exit_code}")))
        }
        // A call that was still on its way may have begun between the lock's test and the log.
        InstallHistory::Unknown { why } => match node.install_lock().await.map_err(look_again)? {
            None if matches!(history().await?, InstallHistory::Unknown { .. }) => Err(Report::Unsettled(why)),
            _ => Err(Report::Waiting("an installer is running".into())),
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
    Err(CallError::BadReply("the installer's stream ended without an exit code".into()))
}
