//! Hands an operation to the daemon and follows it to its end. With no daemon, one runs for that long.

use std::{
    io::{IsTerminal, Write},
    path::Path,
    time::{Duration, Instant},
};

use driftlog_engine::{
    decide::Decision,
    log::Event,
    report::{
        ClusterStatus, FIRST_CONTACT, Follow, Obstacle, OperationStatus,
        audit::{Filter, History, Query},
    },
    spec::OperationSpec,
};
use driftlog_handlers::{
    client::LogClient, daemon::FailedHook, hosts::file::ClusterFile, server::ServerSettings, suggestions,
};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinHandle, block_in_place, spawn_blocking},
};

use super::{
    request::{Every, Request},
    steer, stop_signal, wrong_log,
};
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
    let target = &request.operate.target;
    if let Some(warning) = &request.warning {
        block_in_place(|| ask(warning))?;
    }
    progress::start_tracing(Format::Text, false);
    if block_in_place(|| Ok::<_, Error>(target.connect()?.control().has_daemon()?))? {
        if let (Some(file), Ok(log)) = (&request.operate.file, target.folder()) {
            wrong_log::refuse_other_daemon(file, &log)?;
        }
        let interrupt = watch_for_interrupt()?;
        return block_in_place(|| follow(&request, &interrupt, format));
    }
    let log = target.folder()?;
    let no_file = || {
        Error::Invalid(format!(
            "no daemon runs on {}. If driftlog is running, give --log with the folder that it uses. If it is not, give -f with the cluster file",
            log.display()
        ))
    };
    let file = request.operate.file.clone().ok_or_else(no_file)?;
    if target.has_default_log() {
        wrong_log::refuse_second_log(&file, &log)?;
    }
    with_own_daemon(request, &file, &log, format).await
}

/// Asks only on a terminal, so that scripts need no answer.
fn ask(warning: &str) -> Result<(), Error> {
    let mut stderr = std::io::stderr();
    if !std::io::stdin().is_terminal() || !stderr.is_terminal() {
        return Ok(());
    }
    write!(stderr, "{} Type `yes` to go on: ", printable(warning))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "yes" | "y" => Ok(()),
        _ => Err(Error::Refused("the answer was not `yes`. Nothing was done".into())),
    }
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

async fn with_own_daemon(mut request: Request, path: &Path, log: &Path, format: Format) -> Outcome {
    let file = ClusterFile::read_whole(path)?;
    let interrupt = watch_for_interrupt()?;
    file.check_runnable().await?;
    let cluster =
        steer::choose_among(file.clusters.keys(), request.operate.target.cluster().as_deref())?.to_owned();
    if request.every.is_none() {
        spec_for(&request, &cluster, None)?;
    }
    let (mut daemon, background) = file.start(log, ServerSettings::default()).map_err(Error::could_not)?;
    let _mark = wrong_log::mark_folder(path);
    suggestions::note_cluster_file(log, path);
    daemon.only_for = Some(cluster.clone());
    // `--all` needs the whole list of nodes, which a new log does not have yet.
    let began = Instant::now();
    let is_known = |decision: &Decision| request.every.is_none() || decision.has_seen_enough();
    while !daemon.decisions().get(&cluster).is_some_and(is_known) && !interrupt.is_finished() {
        let blackout = daemon.decisions().get(&cluster).and_then(Decision::blackout);
        if let Some(why) = blackout.filter(|_| began.elapsed() > FIRST_CONTACT).map(ToString::to_string) {
            daemon.stop()?;
            return Err(Error::CouldNot(format!("nothing is done: {why}")));
        }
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
    let last_notices = background.servers.close();
    daemon.stop()?;
    last_notices.await;
    outcome.map_err(Error::could_not)?
}

fn spec_for(
    request: &Request,
    cluster: &str,
    status: Option<&ClusterStatus>,
) -> Result<OperationSpec, Error> {
    let mut tagged = json!({"kind": request.kind, "spec": request.spec});
    tagged["spec"]["clusterRef"] = json!({"name": cluster.rsplit('/').next()});
    if let Some((every, status)) = request.every.as_ref().zip(status) {
        tagged["spec"]["targetNodes"] = json!(choose_nodes(every, status)?);
    }
    let spec: OperationSpec = serde_json::from_value(tagged).map_err(Error::invalid)?;
    spec.validate().map(|()| spec).map_err(|error| Error::Invalid(error.to_string().replacen("spec.", "", 1)))
}

fn choose_nodes<'a>(every: &Every, status: &'a ClusterStatus) -> Result<Vec<&'a String>, Error> {
    let mut names = Vec::new();
    for (name, node) in &status.nodes {
        match every {
            Every::OfRole(role) if node.role.to_string() != *role => {}
            _ if node.excluded => {
                note(&printable(&format!("{name} is left out, because `rollout.exclude` matches it")))
            }
            _ => names.push(name),
        }
    }
    if names.is_empty() {
        return Err(Error::Refused("no node matches, so nothing is done".into()));
    }
    Ok(names)
}

/// Submits the operation, prints its progress, and blocks until the engine says that the command is over.
fn follow(request: &Request, interrupt: &Interrupt, format: Format) -> Outcome {
    let target = &request.operate.target;
    let log = target.connect()?;
    let before = log.status()?.overview;
    if interrupt.is_finished() {
        return Err(Error::Refused("interrupted. Nothing was done".into()));
    }
    let cluster = steer::choose(&before, target.cluster().as_deref())?;
    let spec = spec_for(request, cluster, before.clusters.get(cluster))?;
    let submitted = log.control().submit(cluster, &spec)?.ok_or_else(daemon_is_gone)?;
    let filter = Filter {
        cluster: Some(cluster.to_owned()),
        operation: Some(submitted.name.clone()),
        after: Some(before.seq),
        limit: Some(Filter::MAX_LIMIT),
        ..Filter::default()
    };
    let (name, began) = (&submitted.name, Instant::now());
    let mut follower = Follower { log, cluster, name, filter, waits: Vec::new() };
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
                follower.log.control().withdraw(cluster, name)?;
                return Err(match obstacle {
                    Obstacle::Refused(why) => Error::Refused(why.into()),
                    Obstacle::Stopped(why) => {
                        status
                            .summary
                            .notes
                            .iter()
                            .for_each(|text| note(&printable(&format!("note: {text}"))));
                        Error::Refused(format!("nothing is done: {why}"))
                    }
                    Obstacle::Unreachable(why) => Error::CouldNot(format!("nothing is done: {why}")),
                });
            }
        };
        follower.print_waits(&status, &operation);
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

    fn print_waits(&mut self, cluster: &ClusterStatus, operation: &OperationStatus) {
        let waits = cluster.waits_of(self.name, operation);
        let new = waits.iter().filter(|wait| !self.waits.contains(*wait));
        new.for_each(|wait| note(&printable(&format!("waiting: {wait}"))));
        self.waits = waits;
    }

    /// Withdraws what has not begun, gives a cordoned node a moment to be uncordoned, and says what is left.
    fn withdraw(&mut self) -> Result<String, Error> {
        let (name, began) = (self.name, Instant::now());
        let is_withdrawn = self.log.control().withdraw(self.cluster, name)?;
        loop {
            if self.poll().is_ok_and(|(_, operation, _)| operation.finished.is_some()) {
                return Ok(format!("{name} has ended, and nothing more is done"));
            } else if !is_withdrawn {
                return Ok(format!(
                    "{name} has begun to wipe a node, so it cannot be cancelled. Give the same command again, or keep a \
                     daemon running, to finish it"
                ));
            } else if began.elapsed() > CLEANUP_WAIT {
                return Ok(format!(
                    "{name} begins no further node, but its work on one node is not finished. Run a daemon on this log to finish that node"
                ));
            }
            std::thread::sleep(POLL);
        }
    }
}
