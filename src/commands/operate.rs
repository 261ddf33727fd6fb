//! Hands an operation to the daemon and follows it to its end. With no daemon, one runs for that long.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use driftlog_engine::{
    decide::Decision,
    log::Event,
    report::{
        ClusterStatus, Follow, Obstacle, OperationStatus,
        audit::{Filter, History, Query},
    },
    spec::OperationSpec,
};
use driftlog_handlers::{
    client::{ControlClient, LogClient},
    daemon::FailedHook,
    hosts::file::ClusterFile,
    server::ServerSettings,
};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinHandle, block_in_place, spawn_blocking},
};

use super::{request::Request, steer, stop_signal};
use crate::{
    exit::{Error, Outcome},
    output::{Format, note, printable},
    progress,
};

const POLL: Duration = Duration::from_millis(100);
/// How long a command that is ending waits for the Lease to be released, or for a node to be uncordoned.
const CLEANUP_WAIT: Duration = Duration::from_secs(10);

/// A task that finishes when the command is interrupted.
type Interrupt = JoinHandle<()>;

pub async fn carry_out(request: Request, format: Format) -> Outcome {
    let log = request.operate.target.log.clone();
    progress::start_tracing(Format::Text, false);
    if block_in_place(|| ControlClient(&log).has_daemon())? {
        let interrupt = watch_for_interrupt()?;
        return block_in_place(|| follow(&request, &interrupt, format));
    }
    let no_file =
        || Error::Invalid(format!("no daemon runs on {}; give -f with the cluster file", log.display()));
    let file = request.operate.file.clone().ok_or_else(no_file)?;
    with_own_daemon(request, &file, &log, format).await
}

/// A terminal that is closed stops the command as Ctrl-C does.
fn watch_for_interrupt() -> std::io::Result<Interrupt> {
    let (stopped, mut hung_up) = (stop_signal(CLEANUP_WAIT * 3)?, signal(SignalKind::hangup())?);
    Ok(tokio::spawn(async move {
        tokio::select! {
            () = stopped => {}
            _ = hung_up.recv() => {}
        }
    }))
}

async fn with_own_daemon(mut request: Request, file: &Path, log: &Path, format: Format) -> Outcome {
    let file = ClusterFile::read_whole(file)?;
    let interrupt = watch_for_interrupt()?;
    file.check_runnable().await?;
    let cluster =
        steer::choose_among(file.clusters.keys(), request.operate.target.cluster.as_deref())?.to_owned();
    spec_for(&request, &cluster)?;
    let (mut daemon, _background) = file.start(log, ServerSettings::default()).map_err(Error::could_not)?;
    daemon.only_for = Some(cluster.clone());
    while !daemon.decisions().contains_key(&cluster) && !interrupt.is_finished() {
        daemon.next_pass().await?;
    }
    request.operate.target.cluster = Some(cluster);
    let mut following = spawn_blocking(move || follow(&request, &interrupt, format));
    let outcome = loop {
        tokio::select! {
            pass = daemon.next_pass() => drop(pass?),
            outcome = &mut following => break outcome,
        }
    };
    let ended = Instant::now();
    while ended.elapsed() < CLEANUP_WAIT && daemon.decisions().values().any(Decision::is_writing_lease) {
        daemon.next_pass().await?;
    }
    daemon.stop()?;
    outcome.map_err(Error::could_not)?
}

fn spec_for(request: &Request, cluster: &str) -> Result<OperationSpec, Error> {
    let mut tagged = json!({"kind": request.kind, "spec": request.spec});
    tagged["spec"]["clusterRef"] = json!({"name": cluster.rsplit('/').next()});
    let spec: OperationSpec = serde_json::from_value(tagged).map_err(Error::invalid)?;
    spec.validate().map(|()| spec).map_err(|error| Error::Invalid(error.to_string().replacen("spec.", "", 1)))
}

/// Submits the operation, prints its progress, and blocks until the engine says that the command is over.
fn follow(request: &Request, interrupt: &Interrupt, format: Format) -> Outcome {
    let target = &request.operate.target;
    let (control, log) = (ControlClient(&target.log), LogClient::folder(&target.log));
    let before = log.status()?.overview;
    if interrupt.is_finished() {
        return Err(Error::Refused("interrupted. Nothing was done".into()));
    }
    let cluster = steer::choose(&before, target.cluster.as_deref())?;
    let submitted = control.submit(cluster, &spec_for(request, cluster)?)?.ok_or_else(daemon_is_gone)?;
    let filter = Filter {
        cluster: Some(cluster.to_owned()),
        operation: Some(submitted.name.clone()),
        after: Some(before.seq),
        limit: Some(Filter::MAX_LIMIT),
        ..Filter::default()
    };
    let (name, began) = (&submitted.name, Instant::now());
    let mut follower = Follower { control, log, cluster, name, filter, waits: Vec::new() };
    loop {
        if interrupt.is_finished() {
            return Err(Error::Refused(format!("interrupted. {}", follower.withdraw()?)));
        }
        let (status, operation, failed_hooks) = follower.poll()?;
        let end = match status.follow(name, &operation, began.elapsed()) {
            Follow::Wait => None,
            Follow::Drained => Some(("drained".to_owned(), true)),
            Follow::Ended { succeeded } => Some((format!("{:?}", operation.phase), succeeded)),
            Follow::Withdraw(obstacle) => {
                follower.control.withdraw(cluster, name)?;
                return Err(match obstacle {
                    Obstacle::Refused(why) => Error::Refused(why.into()),
                    Obstacle::Stopped(why) => Error::Refused(format!("nothing is done: {why}")),
                    Obstacle::Unreachable(why) => Error::CouldNot(format!("nothing is done: {why}")),
                });
            }
        };
        follower.print_waits(&status);
        if let Some((summary, succeeded)) = end {
            failed_hooks.iter().flat_map(super::status::hook_lines).for_each(|line| note(&printable(&line)));
            if operation.has_failed_harmlessly() {
                follower.withdraw()?;
            }
            let line = Vec::from_iter([name.clone(), summary].into_iter().chain(operation.result.clone()));
            crate::stderr::flush();
            format.print(&json!({"name": name, "operation": operation}), || vec![line.join(": ")])?;
            return Ok(succeeded.into());
        }
        std::thread::sleep(POLL);
    }
}

fn daemon_is_gone() -> Error {
    Error::CouldNot(
        "the daemon has stopped. Give the same command again to go on, or see `driftlog status`".into(),
    )
}

struct Follower<'a> {
    control: ControlClient<'a>,
    log: LogClient,
    cluster: &'a str,
    name: &'a str,
    /// The operation's records that have not been printed yet.
    filter: Filter,
    /// The waits that have been printed.
    waits: Vec<String>,
}

impl Follower<'_> {
    /// Prints the records since the last poll, and returns how things stand now.
    fn poll(&mut self) -> Result<(ClusterStatus, OperationStatus, Vec<FailedHook>), Error> {
        let mut status = self.log.status()?;
        let page: History = self.log.query(&Query::History(self.filter.clone()))?;
        let news = page.records.iter().filter(|new| !matches!(new.record.event, Event::HoldStarted { .. }));
        news.for_each(|new| note(&printable(&new.message)));
        self.filter.after = Some(page.head);
        let cluster = status.overview.clusters.remove(self.cluster).filter(|_| status.running);
        let cluster = cluster.ok_or_else(daemon_is_gone)?;
        let ended = || Error::CouldNot(format!("{} has ended; see `driftlog history`", self.name));
        let operation = cluster.operations.get(self.name).ok_or_else(ended)?.clone();
        status.failed_hooks.retain(|hook| hook.operation == self.name);
        Ok((cluster, operation, status.failed_hooks))
    }

    fn print_waits(&mut self, cluster: &ClusterStatus) {
        let notable = cluster.holds.iter().filter(|held| !held.hold.is_routine());
        let waits: Vec<String> = notable.map(|held| held.message.clone()).collect();
        let new = waits.iter().filter(|wait| !self.waits.contains(*wait));
        new.for_each(|wait| note(&printable(&format!("waiting: {wait}"))));
        self.waits = waits;
    }

    /// Withdraws what has not begun, gives a cordoned node a moment to be uncordoned, and says what is left.
    fn withdraw(&mut self) -> Result<String, Error> {
        let (name, began) = (self.name, Instant::now());
        let is_withdrawn = self.control.withdraw(self.cluster, name)?;
        loop {
            if self.poll().is_ok_and(|(_, operation, _)| operation.finished.is_some()) {
                return Ok(format!("{name} has ended, and nothing more is done"));
            } else if !is_withdrawn {
                return Ok(format!(
                    "{name} has begun to wipe, so it can only go forward. Give the same command again, or keep a \
                     daemon running, to finish it"
                ));
            } else if began.elapsed() > CLEANUP_WAIT {
                return Ok(format!(
                    "{name} begins no further node, but one is still in flight. A daemon on this log finishes that one"
                ));
            }
            std::thread::sleep(POLL);
        }
    }
}
