//! The orders, such as `pause` and `retry`, and choosing the cluster that a command is about.

use driftlog_engine::{log::Order, report::Overview};
use driftlog_handlers::client::{ControlClient, LogClient};
use serde::Serialize;

use crate::{
    args::Target,
    exit::{Answer, Error, Outcome},
    output::Format,
};

#[derive(Serialize)]
struct Given {
    cluster: Option<String>,
    order: Order,
    /// False if there was nothing for the order to change.
    recorded: bool,
}

pub fn order(target: &Target, order: Order, format: Format) -> Outcome {
    let log = ControlClient(&target.log);
    if order == Order::AcceptLoss && log.accept_shortened()? {
        let text = || vec!["The loss is recorded. The log can be used again.".into()];
        format.print(&Given { cluster: None, order, recorded: true }, text)?;
        return Ok(Answer::Yes);
    }
    let status = LogClient::folder(&target.log).status()?;
    let cluster = choose(&status.overview, target.cluster.as_deref())?;
    let recorded = log.order(cluster, order)?;
    let effect = match (order, recorded) {
        (Order::Refresh, _) => "its nodes are being read again",
        (Order::Pause, true) => "paused; a node in flight is finished first",
        (Order::Pause, false) => "already paused",
        (Order::Resume, true) if status.overview.clusters[cluster].paused_by_spec => {
            "resumed, but the spec still says `paused: true`"
        }
        (Order::Resume, true) => "resumed",
        (Order::Resume, false) => "not paused",
        (Order::Retry, true) => "trying again",
        (Order::Retry, false) => "nothing has failed, so there is nothing to try again",
        (Order::Cancel, true) => "cancelling; a node that is being installed or rebooted is finished first",
        (Order::Cancel, false) => "no operation is open",
        (Order::AcceptLoss, true) => {
            "the loss is accepted; another holder's Lease is taken over once it has expired"
        }
        (Order::AcceptLoss, false) => "no loss has been found",
    };
    let when = if recorded && !status.running {
        " (no daemon is running: this takes effect when one starts)"
    } else {
        ""
    };
    format.print(&Given { cluster: Some(cluster.to_owned()), order, recorded }, || {
        vec![format!("{cluster}: {effect}{when}")]
    })?;
    Ok(Answer::Yes)
}

/// The named cluster, or the only one.
pub fn choose<'a>(overview: &'a Overview, named: Option<&str>) -> Result<&'a str, Error> {
    choose_among(overview.clusters.keys(), named)
}

pub fn choose_among<'a>(
    names: impl Iterator<Item = &'a String>,
    named: Option<&str>,
) -> Result<&'a str, Error> {
    let names: Vec<&str> = names.map(String::as_str).collect();
    match (named, names.as_slice()) {
        (_, []) => Err(Error::Invalid("the log has no clusters".into())),
        (None, [only]) => Ok(only),
        (None, _) => Err(Error::Invalid(format!("say which cluster with --cluster: {}", names.join(", ")))),
        (Some(named), _) => (names.iter().copied().find(|name| *name == named)).ok_or_else(|| {
            Error::Invalid(format!("there is no cluster `{named}`, only {}", names.join(", ")))
        }),
    }
}
