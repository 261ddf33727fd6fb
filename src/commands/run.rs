//! `driftlog run`: the daemon on a cluster file.

use std::{collections::BTreeSet, pin::pin};

use driftlog_engine::report::{FIRST_CONTACT, RunOnce};
use driftlog_handlers::{client::LogClient, daemon::Status, hosts::file::ClusterFile, suggestions};
use tokio::{
    task::block_in_place,
    time::{Instant, sleep_until},
};

use super::{status, stop_signal, wrong_log};
use crate::{
    args::Run,
    exit::{Answer, Error, Outcome},
    output::Format,
    progress::Progress,
};

pub async fn run(args: Run, format: Format) -> Outcome {
    let file = ClusterFile::read_whole(&args.file.file)?;
    let log = args.log.path()?;
    // A daemon on the default log is refused later, with a message of its own.
    if args.log.is_default() && !block_in_place(|| LogClient::folder(&log).control().has_daemon())? {
        wrong_log::refuse_second_log(&args.file.file, &log)?;
    }
    let mut stopped = pin!(stop_signal(super::STOP_WITHIN)?);
    file.check_runnable().await?;
    let settings = super::serve::server_settings(&args.servers, args.once)?;
    let progress = Progress::start(format);
    let (mut daemon, background) = file.start(&log, settings).map_err(Error::could_not)?;
    let _mark = wrong_log::mark_folder(&args.file.file);
    suggestions::note_cluster_file(&log, &args.file.file);
    background.servers.page.iter().for_each(|page| tracing::info!("the page is at {}", page.address.link));
    let (started, now) = (Instant::now(), driftlog_handlers::now());
    let deadline = args.timeout.map(|timeout| started + timeout.duration());
    let mut once = RunOnce { deadline: args.timeout.map(|timeout| now + timeout), reached: BTreeSet::new() };
    let in_sync = loop {
        let first_contact = Some(started + FIRST_CONTACT).filter(|at| args.once && Instant::now() < *at);
        tokio::select! {
            pass = daemon.next_pass() => {
                progress.records(&pass?);
                progress.panel(&daemon);
            }
            () = &mut stopped => break None,
            () = until(deadline) => break Some(false),
            () = until(first_contact) => {}
        }
        once.reached.extend(daemon.reached().cloned());
        if args.once
            && let Some(in_sync) =
                once.result(daemon.state(), daemon.decisions(), daemon.files(), started.elapsed())
        {
            break Some(in_sync);
        }
    };
    let status = suggestions::complete_all(daemon.status()).map_err(Error::could_not)?;
    let unreachable =
        once.unreachable(daemon.decisions()).map(|(name, why)| format!("{name}: {}", why.message()));
    let last_notices = background.servers.close();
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
