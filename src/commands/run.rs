use std::{collections::BTreeSet, pin::pin, time::Duration};

use driftlog_engine::log::Hold;
use driftlog_handlers::{api::Status, daemon::Daemon, hosts::file::ClusterFile};
use tokio::time::{Instant, sleep_until};

use super::{status, stop_signal};
use crate::{
    args::Run,
    exit::{Answer, Error, Outcome},
    output::Format,
    progress::Progress,
};

/// How long `--once` tries a cluster that has not answered at all, unless a node is in flight there.
const FIRST_CONTACT: Duration = Duration::from_secs(10);

pub async fn run(args: Run, format: Format) -> Outcome {
    let file = ClusterFile::read_whole(&args.file.file)?;
    let mut stopped = pin!(stop_signal(super::STOP_WITHIN)?);
    file.check_runnable().await?;
    let (mut daemon, attached) =
        file.start(&args.log, super::serve::outlet_settings(&args.outlets, args.once)?)?;
    let progress = Progress::start(format);
    attached.outlets.web.iter().for_each(|web| tracing::info!("the page is at {}", web.address.link));
    let (started, began) = (Instant::now(), driftlog_handlers::now());
    let deadline = args.timeout.map(|timeout| started + timeout.duration());
    let ends = args.timeout.map(|timeout| began + timeout);
    let mut reached = BTreeSet::new();
    let in_sync = loop {
        let first_contact = Some(started + FIRST_CONTACT).filter(|at| args.once && Instant::now() < *at);
        tokio::select! {
            turn = daemon.turn() => {
                progress.records(&turn?);
                progress.panel(&daemon);
            }
            () = &mut stopped => break None,
            () = until(deadline) => break Some(false),
            () = until(first_contact) => {}
        }
        reached.extend(daemon.reached().map(str::to_owned));
        let never_answered = |name: &str| started.elapsed() >= FIRST_CONTACT && !reached.contains(name);
        if args.once
            && let Some(follows_its_files) = daemon.follows_its_files()
            && let Some(in_sync) = daemon.state().settled(daemon.decisions(), ends, never_answered)
        {
            break Some(in_sync && follows_its_files);
        }
    };
    let (status, unreachable) = (daemon.status(), unreachable(&daemon, &reached));
    let last_notices = attached.outlets.close();
    progress.records(&daemon.stop()?);
    last_notices.await;
    drop(progress);
    match (in_sync, unreachable) {
        (None, _) if args.once => Err(Error::Refused("stopped before the clusters were in sync".into())),
        (None, _) => Ok(Answer::Yes),
        (Some(_), Some(why)) => Err(Error::CouldNot(why)),
        (Some(in_sync), None) => {
            let status = Status { running: false, url: None, link: None, ..status };
            format.print(&status, || status::report(&status))?;
            Ok(in_sync.into())
        }
    }
}

async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

fn unreachable(daemon: &Daemon, reached: &BTreeSet<String>) -> Option<String> {
    let mut unseen = daemon.decisions().iter().filter(|(name, _)| !reached.contains(*name));
    unseen.find_map(|(name, decision)| {
        Some(format!("{name}: {}", decision.holds.iter().find(|hold| Hold::is_blackout(hold))?))
    })
}
