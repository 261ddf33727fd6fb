//! The commands for Kubernetes: `operator`, `step` (which a Job runs) and `crds`.

use std::{io::Write, pin::pin};

use driftlog_engine::decide::Report;
use driftlog_handlers::{
    executor,
    hosts::operator::{Operator, OwnCluster, Settings},
};
use serde_json::json;

use super::stop_signal;
use crate::{
    args,
    exit::{Answer, Error, Outcome},
    output::{Format, note, printable},
    progress::Progress,
};

/// What the kubelet copies into the pod's status.
const TERMINATION_MESSAGE: &str = "/dev/termination-log";

pub async fn operate(args: args::Operator, format: Format) -> Outcome {
    let (mut stopped, progress) = (pin!(stop_signal(super::STOP_WITHIN)?), Progress::start(format));
    let own =
        |(key, secret)| OwnCluster { key, secret, talosconfig: "/var/run/secrets/talos.dev/config".into() };
    let settings = Settings {
        name: args.name,
        namespaces: args.namespaces,
        own_cluster: args.own_cluster.zip(args.own_secret).map(own),
        job_image: args.job_image,
        job_image_pull_policy: args.job_image_pull_policy,
        job_image_pull_secrets: args.job_image_pull_secret,
        job_service_account: args.job_service_account,
        hook_service_accounts: args.hook_service_account,
    };
    let log = args.log.path()?;
    let servers = super::serve::server_settings(&args.servers, false)?;
    let mut operator = tokio::select! {
        started = Operator::start(settings, &log, (args.address, args.port).into(), servers) => started.map_err(Error::could_not)?,
        () = &mut stopped => return Ok(Answer::Yes),
    };
    loop {
        tokio::select! {
            pass = operator.turn() => progress.records(&pass?),
            () = &mut stopped => break,
        }
    }
    progress.records(&operator.stop().await?);
    Ok(Answer::Yes)
}

pub async fn step(args: args::Step, format: Format) -> Outcome {
    let waiting = |report| {
        if let Report::Waiting(why) = report {
            note(&printable(&why));
        }
    };
    let report = tokio::select! {
        report = executor::talos::run_alone(&args.talosconfig, &args.spare_endpoint, &args.order, &waiting) => report,
        () = stop_signal(super::STOP_WITHIN)? => Report::Interrupted("its pod was stopped".into()),
    };
    // Outside a pod there is no such file, and none is made.
    if let Ok(mut message) = std::fs::File::options().write(true).open(TERMINATION_MESSAGE) {
        message.write_all(json!(report).to_string().as_bytes())?;
    }
    format.print(&report, || vec![format!("{}: {}: {report:?}", args.order.name, args.order.id.step)])?;
    match report {
        Report::Done(_) => Ok(Answer::Yes),
        Report::Unsettled(_) => Ok(Answer::No),
        _ => Err(Error::CouldNot("the step is not done".into())),
    }
}

pub fn crds(format: Format) -> Outcome {
    super::register::print_manifests(&driftlog_handlers::hosts::operator::crds(), format)
}
