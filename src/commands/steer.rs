//! The orders, such as `pause` and `retry`, and choosing the cluster that a command is about.

use driftlog_engine::{
    log::{Hold, Order, OrderDetails, OrderRequest},
    report::{ClusterStatus, Overview},
};
use driftlog_handlers::suggestions;
use serde::Serialize;

use crate::{
    args::Steer,
    exit::{Answer, Error, Outcome},
    output::{Format, note, printable, with_local_times},
};

#[derive(Serialize)]
struct Given {
    cluster: Option<String>,
    order: Order,
    /// False if there was nothing for the order to change.
    recorded: bool,
}

pub fn order(
    Steer { reason, target }: Steer,
    order: Order,
    details: OrderDetails,
    format: Format,
) -> Outcome {
    let log = target.connect()?;
    if order == Order::AcceptLoss && log.control().accept_shortened()? {
        let text = || vec!["The loss is recorded. The log can be used again.".into()];
        format.print(&Given { cluster: None, order, recorded: true }, text)?;
        return Ok(Answer::Yes);
    }
    let status = log.status()?;
    let cluster = choose(&status.overview, target.cluster().as_deref())?;
    let (before, request) = (
        &status.overview.clusters[cluster],
        OrderRequest { order, details: OrderDetails { reason, ..details } },
    );
    let recorded = log.control().order(cluster, &request)?;
    let mut lines = vec![format!(
        "{cluster}: {}",
        if recorded { effect(&request, before) } else { no_effect(order).into() }
    )];
    if !status.running {
        let log = target.folder().map_or("this log".into(), |folder| folder.display().to_string());
        note(&printable(&format!(
            "warning: no daemon is running on {log}, so this takes effect only when one starts there. \
             If driftlog is running, run the command again, and give --log with the folder that it uses"
        )));
    }
    if let Order::Resume | Order::Retry | Order::Approve = order {
        lines.extend(status.spec_problem());
    }
    if !recorded {
        lines.extend(before.what_would_act().iter().map(|advice| format!("  {advice}")));
    }
    let text =
        || lines.iter().map(|line| with_local_times(&suggestions::complete(Some(cluster), line))).collect();
    format.print(&Given { cluster: Some(cluster.to_owned()), order, recorded }, text)?;
    Ok(Answer::Yes)
}

fn effect(OrderRequest { order, details }: &OrderRequest, before: &ClusterStatus) -> String {
    const FINISHED_FIRST: &str = "a node that is being installed or rebooted is finished first";
    match order {
        Order::Refresh => "its nodes are being read again".into(),
        Order::Pause if details.now => format!("paused; a drained node goes back into service, but {FINISHED_FIRST}"),
        Order::Pause => "paused; a node whose work has begun is finished first, and may still reboot. To stop it if it is not yet being \
                         installed, run `driftlog pause --now`".into(),
        Order::Resume if before.paused_by_spec => "resumed, but the spec still says `paused: true`".into(),
        Order::Resume => "resumed".into(),
        Order::Retry => "trying again".into(),
        Order::Cancel => match &details.operation {
            Some(operation) => format!("cancelling {operation}; {FINISHED_FIRST}"),
            None => format!("cancelling; {FINISHED_FIRST}"),
        },
        Order::AcceptLoss => "the loss is accepted; another driftlog's Lease is taken over once it has expired".into(),
        Order::Approve => {
            let shown = before.holds.iter().find_map(|held| match &held.hold {
                Hold::AwaitingApproval { operation, node, plan, summary } if details.plan.as_ref().is_none_or(|named| named == plan) => {
                    Some(format!("approved {}: {summary}", node.as_ref().unwrap_or(operation)))
                }
                _ => None,
            });
            shown.unwrap_or("approved".into())
        }
    }
}

fn no_effect(order: Order) -> &'static str {
    match order {
        Order::Refresh => "its nodes are already being read",
        Order::Pause => "already paused",
        Order::Resume => "not paused",
        Order::Retry => "nothing has failed, so there is nothing to try again",
        Order::Cancel => "there is no operation left to cancel",
        Order::AcceptLoss => "driftlog has found no lost records and no lost log",
        Order::Approve => "nothing waits for approval",
    }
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
