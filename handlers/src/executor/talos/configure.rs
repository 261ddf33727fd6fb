//! Sends a machine config. Talos's answers can quote it, so they are passed on only with its values taken out.

use driftlog_engine::{
    config::Config,
    decide::{ApplyMode, Report},
    model::Span,
};
use driftlog_proto::machine::apply_configuration_request::Mode;
use tonic::Code;

use super::{Executor, Target, look_again};
use crate::clients::talos::{CallError, Node, TalosClient, live_config, pulse};

/// The hashes of the active config and of the saved one.
async fn hashes(node: &Node) -> Result<(String, Option<String>), Report> {
    let raw = live_config::read(node).await.map_err(look_again)?;
    let hash = |bytes: &[u8]| {
        Config::parse(bytes).map(|config| config.hash()).map_err(|error| Report::Failed(error.to_string()))
    };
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
    ) -> Result<String, Report> {
        let (wanted, (active, saved)) = (config.hash(), hashes(&target.node).await?);
        if active != replaces && active != wanted {
            return Err(Report::Failed("its config changed just before the apply".into()));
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
            true => self.still(&target)?.apply(config.to_yaml(), wire_mode, timeout).await,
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
        let (active, saved) = hashes(&self.look().await?.node).await?;
        let is_unverifiable =
            saved.is_none() && reply.is_ok() && (mode == ApplyMode::Staged || active == wanted);
        match is_there(&active, saved.as_ref()) || is_unverifiable {
            true => Ok(format!("it holds config {wanted:.15}")),
            false if reply.is_ok() => {
                Err(Report::Refused("it took the config, and something changed it again at once".into()))
            }
            false => Err(Report::Interrupted("the call got no answer".into())),
        }
    }

    /// The configured endpoint that is this very node. Through another, the way in could be cut unnoticed.
    ///
    /// Once the try has begun it is too late to ask, and only the address can tell.
    async fn own_endpoint(&self, can_ask: bool) -> Option<TalosClient> {
        let judged = self.client.one_by_one().await.into_iter().map(|(endpoint, client)| async move {
            let is_own = match can_ask {
                true => client
                    .read(None, |node| async move { pulse(&node).await })
                    .await
                    .is_ok_and(|found| found.id == self.step.id.node),
                false => endpoint.host == self.step.address,
            };
            is_own.then_some(client)
        });
        futures::future::join_all(judged).await.into_iter().flatten().next()
    }

    /// A node that is cut off answers again only after Talos has undone the try.
    async fn prove(&self, way_in: &TalosClient, wanted: &str, dwell: Span) -> Result<String, Report> {
        tokio::time::sleep(dwell.duration()).await;
        loop {
            // A firewall lets an established connection live, so only a new one proves anything.
            let client = way_in.with_new_connections();
            let fresh = Executor { client: &client, step: self.step };
            match async { hashes(&fresh.look().await?.node).await }.await {
                Ok((active, _)) if active == wanted => return Ok("it answers on the tried config".into()),
                Ok(_) => {
                    return Err(Report::Refused(
                        "it did not answer on the tried config, and Talos has undone it".into(),
                    ));
                }
                Err(Report::Waiting(_)) => tokio::time::sleep(Span::millis(200).duration()).await,
                Err(report) => return Err(report),
            }
        }
    }
}

/// Any mode but `Try` would cancel a try that is pending, even in a dry run.
pub(super) async fn dry_run(node: &Node, config: &Config) -> Result<String, Report> {
    match node.dry_run_try(config.to_yaml()).await {
        // Talos says this only of a config that it has found valid.
        Err(error)
            if error.message().starts_with("this config change can't be applied in immediate mode") => {}
        Err(error) if error.is_refusal() => return Err(refusal(&error, config)),
        Err(_) => return Err(Report::Waiting("the dry run got no answer".into())),
        Ok(()) => {}
    }
    Ok("Talos accepts the config".into())
}

fn refusal(error: &CallError, config: &Config) -> Report {
    let reason = config.redact(error.message());
    match error.code() {
        Some(Code::InvalidArgument) => Report::Refused(format!("Talos rejected the config: {reason}")),
        Some(Code::FailedPrecondition) => Report::Waiting("another apply is running".into()),
        code => Report::Failed(format!("Talos answers {:?}: {reason}", code.unwrap_or(Code::Unknown))),
    }
}
