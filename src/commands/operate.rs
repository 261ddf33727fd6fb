//! Hands an operation to the daemon and follows it to its end. With no daemon, one runs for that long.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use driftlog_engine::{
    log::{Event, Hold, Step},
    report::{
        ClusterStatus, Obstacle, OperationStatus, Phase,
        audit::{Filter, History, Query},
    },
    spec::OperationSpec,
};
use driftlog_handlers::{
    api::{FailedHook, LogFolder, Source},
    hosts::file::ClusterFile,
    local_user,
    outlets::ServerSettings,
};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{request::Request, steer, stop_signal};
use crate::{
    exit::{Answer, Error, Outcome},
    output::{Format, note, printable},
    progress,
};

const POLL: Duration = Duration::from_millis(100);
/// For a cluster that does not answer at all, for releasing the Lease, and for putting a node back after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn carry_out(request: Request, format: Format) -> Outcome {
    let log = request.operate.target.log.clone();
    progress::start_tracing(Format::Text, false);
    match (LogFolder(&log).has_daemon()?, request.operate.file.clone()) {
        (true, _) => follow_on_a_thread(request, None, watch_for_interrupt()?, format).await,
        (false, Some(file)) => with_own_daemon(request, &file, &log, format).await,
        (false, None) => {
            Err(Error::Invalid(format!("no daemon runs on {}; give -f with the cluster file", log.display())))
        }
    }
}

/// A terminal that is closed stops the command as Ctrl-C does.
fn watch_for_interrupt() -> std::io::Result<Arc<AtomicBool>> {
    let (stopped, mut hung_up) = (stop_signal(PATIENCE * 3)?, signal(SignalKind::hangup())?);
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = stopped => {}
            _ = hung_up.recv() => {}
        }
        flag.store(true, Ordering::Relaxed);
    });
    Ok(interrupted)
}

async fn with_own_daemon(request: Request, file: &Path, log: &Path, format: Format) -> Outcome {
    let file = ClusterFile::read_whole(file)?;
    let interrupted = watch_for_interrupt()?;
    file.check_runnable().await?;
    let cluster =
        steer::choose_among(file.clusters.keys(), request.operate.target.cluster.as_deref())?.to_owned();
    spec_for(&request, &cluster)?;
    let (mut daemon, _attached) = file.start(log, ServerSettings::default())?;
    daemon.only_for = Some(cluster.clone());
    while !daemon.decisions().contains_key(&cluster) && !interrupted.load(Ordering::Relaxed) {
        daemon.turn().await?;
    }
    let mut following = std::pin::pin!(follow_on_a_thread(request, Some(cluster), interrupted, format));
    let outcome = loop {
        tokio::select! {
            turn = daemon.turn() => drop(turn?),
            outcome = &mut following => break outcome,
        }
    };
    let ended = Instant::now();
    while ended.elapsed() < PATIENCE
        && daemon.decisions().values().any(|decision| decision.holds.contains(&Hold::TakingLease))
    {
        daemon.turn().await?;
    }
    daemon.stop()?;
    outcome
}

fn spec_for(request: &Request, cluster: &str) -> Result<OperationSpec, Error> {
    let mut tagged = json!({"kind": request.kind, "spec": request.spec});
    tagged["spec"]["clusterRef"] = json!({"name": cluster.rsplit('/').next()});
    let spec: OperationSpec =
        serde_json::from_value(tagged).map_err(|error| Error::Invalid(error.to_string()))?;
    spec.validate().map(|()| spec).map_err(|error| Error::Invalid(error.to_string().replacen("spec.", "", 1)))
}

/// `own_cluster` is given if the daemon is this process's own.
async fn follow_on_a_thread(
    request: Request,
    own_cluster: Option<String>,
    interrupted: Arc<AtomicBool>,
    format: Format,
) -> Outcome {
    let following = tokio::task::spawn_blocking(move || follow(&request, own_cluster, &interrupted, format));
    following.await.map_err(|error| Error::CouldNot(error.to_string()))?
}

fn follow(
    request: &Request,
    own_cluster: Option<String>,
    interrupted: &AtomicBool,
    format: Format,
) -> Outcome {
    let target = &request.operate.target;
    let (log, source) = (LogFolder(&target.log), Source::folder(&target.log));
    let before = source.status()?.overview;
    if interrupted.load(Ordering::Relaxed) {
        return Err(Error::Refused("interrupted. Nothing was done".into()));
    }
    let cluster = steer::choose(&before, own_cluster.as_deref().or(target.cluster.as_deref()))?;
    let submitted =
        log.submit(cluster, spec_for(request, cluster)?, &local_user())?.ok_or_else(daemon_is_gone)?;
    let filter = Filter {
        cluster: Some(cluster.to_owned()),
        operation: Some(submitted.name.clone()),
        after: Some(before.seq),
        limit: Some(Filter::MAX_LIMIT),
        ..Filter::default()
    };
    let mut follower = Follower { log, source, cluster, name: &submitted.name, filter, waits: Vec::new() };
    let began = Instant::now();
    loop {
        if interrupted.load(Ordering::Relaxed) {
            return Err(Error::Refused(format!("interrupted. {}", follower.take_back()?)));
        }
        let Look { cluster, operation, failed_hooks } = follower.look()?;
        if let Some(why) =
            obstacle(&cluster, follower.name, began).filter(|_| operation.phase == Phase::Pending)
        {
            follower.log.withdraw(follower.cluster, follower.name)?;
            return Err(why);
        }
        follower.tell_waits(&cluster);
        let is_drained = cluster.holds.iter().any(|held| matches!(held.hold, Hold::Drained { .. }))
            && operation.nodes.iter().any(|node| node.step == Some(Step::Stay));
        let is_refused = cluster.refusal_of(follower.name).is_some();
        if operation.finished.is_some() || operation.phase == Phase::Failed || is_drained || is_refused {
            failed_hooks.iter().flat_map(super::status::hook_lines).for_each(|line| note(&printable(&line)));
            if operation.has_failed_harmlessly() {
                follower.take_back()?;
            }
            let summary = if is_drained { "drained".into() } else { format!("{:?}", operation.phase) };
            let line = Vec::from_iter(
                [follower.name.to_owned(), summary].into_iter().chain(operation.result.clone()),
            );
            crate::stderr::flush();
            format
                .print(&json!({"name": follower.name, "operation": operation}), || vec![line.join(": ")])?;
            return Ok(Answer::from(operation.phase == Phase::Succeeded || is_drained));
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
    log: LogFolder<'a>,
    source: Source,
    cluster: &'a str,
    name: &'a str,
    /// The operation's records that have not been printed yet.
    filter: Filter,
    /// The waits that have been printed.
    waits: Vec<String>,
}

struct Look {
    cluster: ClusterStatus,
    operation: OperationStatus,
    failed_hooks: Vec<FailedHook>,
}

impl Follower<'_> {
    /// Also prints what has happened since the last look.
    fn look(&mut self) -> Result<Look, Error> {
        let mut status = self.source.status()?;
        let page: History = self.source.ask(&Query::History(self.filter.clone()))?;
        let news = page.records.iter().filter(|told| !matches!(told.record.event, Event::HoldStarted { .. }));
        news.for_each(|told| note(&printable(&told.message)));
        self.filter.after = Some(page.head);
        let cluster = status.overview.clusters.remove(self.cluster).filter(|_| status.running);
        let cluster = cluster.ok_or_else(daemon_is_gone)?;
        let ended = || Error::CouldNot(format!("{} has ended; see `driftlog history`", self.name));
        let operation = cluster.operations.get(self.name).ok_or_else(ended)?.clone();
        status.failed_hooks.retain(|hook| hook.operation == self.name);
        Ok(Look { cluster, operation, failed_hooks: status.failed_hooks })
    }

    fn tell_waits(&mut self, cluster: &ClusterStatus) {
        let notable = cluster.holds.iter().filter(|held| !held.hold.is_routine());
        let waits: Vec<String> = notable.map(|held| held.message.clone()).collect();
        let new = waits.iter().filter(|wait| !self.waits.contains(*wait));
        new.for_each(|wait| note(&printable(&format!("waiting: {wait}"))));
        self.waits = waits;
    }

    /// Withdraws what has not begun, gives a cordoned node a moment to be put back, and says what is left.
    fn take_back(&mut self) -> Result<String, Error> {
        let (name, began) = (self.name, Instant::now());
        let is_withdrawn = self.log.withdraw(self.cluster, name)?;
        loop {
            if self.look().is_ok_and(|look| look.operation.finished.is_some()) {
                return Ok(format!("{name} has ended, and nothing more is done"));
            } else if !is_withdrawn {
                return Ok(format!(
                    "{name} has begun to wipe, so it can only go forward. Give the same command again, or keep a \
                     daemon running, to finish it"
                ));
            } else if began.elapsed() > PATIENCE {
                return Ok(format!(
                    "{name} begins no further node, but one is still in flight. A daemon on this log finishes that one"
                ));
            }
            std::thread::sleep(POLL);
        }
    }
}

fn obstacle(cluster: &ClusterStatus, name: &str, began: Instant) -> Option<Error> {
    match cluster.obstacle_to(name)? {
        Obstacle::Refused(why) => Some(Error::Refused(why.into())),
        Obstacle::Stopped(why) => Some(Error::Refused(format!("nothing is done: {why}"))),
        Obstacle::Unreachable(why) => {
            (began.elapsed() > PATIENCE).then(|| Error::CouldNot(format!("nothing is done: {why}")))
        }
    }
}
