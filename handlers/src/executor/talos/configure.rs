//! Sends a machine config. Talos's answers can quote it, so they are passed on only with its values taken out.

use driftlog_engine::{config::Config, decide::ApplyMode, model::Span};
use driftlog_proto::machine::apply_configuration_request::Mode;
use tonic::Code;

use super::{Executor, Target};
use crate::clients::talos::{CallError, Node, TalosClient, live_config, probe::boot_state};
use crate::executor::attempt::{StepError, failed, interrupted, refused, waiting};

/// The hashes of the active config and of the saved one.
async fn hashes(node: &Node) -> Result<(String, Option<String>), StepError> {
    let raw = live_config::read(node).await.map_err(waiting)?;
    let hash = |bytes: &[u8]| Config::parse(bytes).map(|config| config.hash()).map_err(failed);
    Ok((hash(&raw.active)?, raw.saved.as_deref().map(hash).transpose()?))
}

impl Executor<'_> {
    pub(super) async fn configure(
        &self,
        target: Target,
        mode: ApplyMode,
        replaces: &str,
        force: bool,
        config: &Config,
    ) -> Result<String, StepError> {
        let (wanted, (active, saved)) = (config.hash(), hashes(&target.node).await?);
        if active != replaces && active != wanted {
            return Err(failed("the node's config changed just before the apply"));
        }
        let is_there = |active: &str, saved: Option<&String>| match mode {
            ApplyMode::NoReboot => active == wanted && saved == Some(&wanted),
            ApplyMode::Staged => saved == Some(&wanted),
            ApplyMode::Try { .. } => active == wanted,
        };
        let (wire_mode, timeout) = match mode {
            ApplyMode::NoReboot => (Mode::NoReboot, None),
            ApplyMode::Staged => (Mode::Staged, None),
            ApplyMode::Try { timeout, .. } => (Mode::Try, Some(timeout.duration())),
        };
        // A second try would make the first one's config the one that Talos goes back to.
        let must_send = !is_there(&active, saved.as_ref()) || (force && timeout.is_none());
        let own_endpoint = if timeout.is_some() { self.own_endpoint(must_send).await } else { None };
        let reply = match must_send {
            true => self.if_current(&target)?.apply(config.to_yaml(), wire_mode, timeout).await,
            false => Ok(()),
        };
        match (&reply, mode) {
            (Err(error), _) if error.is_refusal() => return Err(refusal(error, config)),
            (_, ApplyMode::Try { dwell, .. }) => {
                return self.prove(own_endpoint.as_ref().unwrap_or(self.client), &wanted, dwell).await;
            }
            _ => {}
        }
        // Up to Talos 1.9 the saved config cannot be read, and the reply has to do.
        let (active, saved) = hashes(&self.target().await?.node).await?;
        let is_unverifiable =
            saved.is_none() && reply.is_ok() && (mode == ApplyMode::Staged || active == wanted);
        match is_there(&active, saved.as_ref()) || is_unverifiable {
            true => Ok(format!("the node has config {wanted:.15}")),
            false if reply.is_ok() => {
                Err(refused("the node accepted the config, and something changed it again at once"))
            }
            false => Err(interrupted("the call got no answer")),
        }
    }

    /// The configured endpoint that is this very node. Through another, the way in could be cut unnoticed.
    ///
    /// Once the try has begun it is too late to ask, and only the address can tell.
    async fn own_endpoint(&self, can_ask: bool) -> Option<TalosClient> {
        let judged = self.client.per_endpoint().await.into_iter().map(|(endpoint, client)| async move {
            let is_own = match can_ask {
                true => client
                    .read(None, |node| async move { boot_state(&node).await })
                    .await
                    .is_ok_and(|found| found.id == self.step.id.node),
                false => endpoint.host == self.step.address,
            };
            is_own.then_some(client)
        });
        futures::future::join_all(judged).await.into_iter().flatten().next()
    }

    /// A node that is cut off answers again only after Talos has undone the try.
    async fn prove(&self, way_in: &TalosClient, wanted: &str, dwell: Span) -> Result<String, StepError> {
        tokio::time::sleep(dwell.duration()).await;
        loop {
            // A firewall lets an established connection live, so only a new one proves anything.
            let client = way_in.with_new_connections();
            let fresh = Executor { client: &client, step: self.step };
            match async { hashes(&fresh.target().await?.node).await }.await {
                Ok((active, _)) if active == wanted => {
                    return Ok("the node answers with the config in try mode".into());
                }
                Ok(_) => {
                    return Err(refused(
                        "the node did not answer with the config in try mode, and Talos has reverted the config",
                    ));
                }
                Err(StepError::Waiting(_)) => tokio::time::sleep(Span::millis(200).duration()).await,
                Err(error) => return Err(error),
            }
        }
    }
}

/// Any mode but `Try` would cancel a try that is pending, even in a dry run.
pub(super) async fn dry_run(node: &Node, config: &Config) -> Result<String, StepError> {
    match node.dry_run(config.to_yaml()).await {
        // Talos says this only of a config that it has found valid.
        Err(error)
            if error.message().starts_with("this config change can't be applied in immediate mode") => {}
        Err(error) if error.is_refusal() => return Err(refusal(&error, config)),
        Err(_) => return Err(waiting("the dry run got no answer")),
        Ok(()) => {}
    }
    Ok("Talos accepts the config".into())
}

fn refusal(error: &CallError, config: &Config) -> StepError {
    let reason = config.redact(error.message());
    match error.code() {
        Some(Code::InvalidArgument) => refused(format!("Talos rejected the config: {reason}")),
        Some(Code::FailedPrecondition) => waiting("Talos is already applying another config"),
        code => failed(format!("Talos answers {:?}: {reason}", code.unwrap_or(Code::Unknown))),
    }
}
