//! Sends each command to its module, and holds what several of them need: the async runtime and signals.

mod adopt;
mod audit;
mod check;
mod config;
#[cfg(feature = "lab")]
mod demo;
mod explain;
mod import;
#[cfg(feature = "lab")]
mod lab;
mod operate;
mod operator;
mod path;
mod plan;
mod plan_text;
mod records;
mod register;
mod report;
mod request;
mod review;
mod run;
mod serve;
mod status;
mod steer;
mod sync;
mod windows;
mod wrong_log;

use std::time::Duration;

use driftlog_engine::log::{Order, OrderDetails};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    args::Command,
    exit::{Error, Outcome},
    output::{Format, Output},
};

pub fn dispatch(command: Command, output: Output) -> Outcome {
    let format = match (output, &command) {
        (Output::Json, _) => Format::Json,
        (Output::Text, _)
        | (_, Command::Report { .. })
        | (Output::Markdown, Command::Check { .. } | Command::Plan { .. }) => Format::Text,
        (Output::Markdown | Output::Csv, _) => {
            return Err(Error::Invalid(
                "this command does not have that output format; use -o text or -o json".into(),
            ));
        }
    };
    // The daemons start tracing by themselves. Other commands trace only on request.
    if std::env::var_os("DRIFTLOG_LEVEL").is_some_and(|level| level.eq_ignore_ascii_case("debug")) {
        crate::progress::start_tracing(format, false);
    }
    let none = OrderDetails::default;
    match command {
        #[cfg(feature = "lab")]
        Command::Demo { dir, serve } => block_on(demo::tell(dir, serve, format)),
        #[cfg(feature = "lab")]
        Command::Lab(crate::args::Lab::Up { scenario, dir }) => block_on(lab::up(&scenario, &dir)),
        Command::Check { files, from } => check::check(&files.file, &from, output),
        Command::Import(args) => block_on(import::import(args, format)),
        Command::Config(crate::args::Config::Render { base, patches, mut of_node }) => {
            match of_node.node.take() {
                Some(node) => block_on(config::render_node(of_node, &node, format)),
                None => config::render(&base.unwrap_or_default(), &patches, format),
            }
        }
        Command::Config(crate::args::Config::Diff { from, to }) => config::diff(&from, &to, format),
        Command::Path(args) => path::path(args, format),
        Command::Windows { file, cluster, from, count } => {
            windows::windows(&file.file, cluster.as_deref(), from, count.into(), format)
        }
        Command::Plan { file, target, verbose } => plan::plan(&file, &target, verbose, output),
        Command::Run(args) => block_on(run::run(args, format)),
        Command::Operator(args) => block_on(operator::operate(args, format)),
        Command::Register(args) => block_on(register::register(args, format)),
        Command::Unregister(args) => block_on(register::unregister(args, format)),
        Command::Step(args) => block_on(operator::step(args, format)),
        Command::Completions { shell } => completions(shell),
        Command::Explain { reason } => explain::explain(reason.as_deref(), format),
        Command::Crds => operator::crds(format),
        Command::Status { target, watch: false } => status::status(&target, format),
        Command::Status { target, watch: true } => status::watch(&target, format),
        Command::Pause { now, steer } => {
            steer::order(steer, Order::Pause, OrderDetails { now, ..none() }, format)
        }
        Command::Resume(steer) => steer::order(steer, Order::Resume, none(), format),
        Command::Retry(steer) => steer::order(steer, Order::Retry, none(), format),
        Command::Cancel { operation, steer } => {
            steer::order(steer, Order::Cancel, OrderDetails { operation, ..none() }, format)
        }
        Command::Approve { plan, steer } => {
            steer::order(steer, Order::Approve, OrderDetails { plan, ..none() }, format)
        }
        Command::AcceptLoss(steer) => steer::order(steer, Order::AcceptLoss, none(), format),
        Command::Refresh(steer) => steer::order(steer, Order::Refresh, none(), format),
        Command::Upgrade(args) => block_on(operate::carry_out(request::of_upgrade(args), format)),
        Command::Sync(args) => block_on(operate::carry_out(sync::request(args), format)),
        Command::Adopt(args) => block_on(adopt::adopt(args, format)),
        Command::Node(args) => block_on(operate::carry_out(request::of_node(args), format)),
        Command::Etcd(args) => block_on(operate::carry_out(request::of_etcd(args)?, format)),
        Command::History(args) => audit::history(args, format),
        Command::Replay { scope, at } => audit::replay(scope, at, format),
        Command::Diff { scope, from, to } => audit::diff(scope, from, to, format),
        Command::Why { about, scope } => audit::why(about, scope, format),
        Command::Report { scope, since, until } => report::report(scope, since, until, output),
        Command::Export { source, from, gzip } => records::export(&source, from, gzip),
        Command::Verify { source, anchor } => records::verify(&source, anchor.as_deref(), format),
        Command::Restore { file, log } => records::restore(&file, &log.path()?, format),
        Command::Serve { daemon, file, listen } => block_on(serve::serve(&daemon, file, &listen, format)),
    }
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::args::command(), "driftlog", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(crate::exit::Answer::Yes)
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    // The work is waiting on sockets. More threads would only cost memory on a large machine.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

/// Long enough to record the stop and to tell the webhook.
const STOP_WITHIN: Duration = Duration::from_secs(8);

/// Catches SIGTERM and Ctrl-C from now on. The future ends at the first of them.
///
/// If the command has not ended `grace` later, it hangs on a disk or a pipe, and the process is ended for it.
/// That is as safe as any kill.
fn stop_signal(grace: Duration) -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (stop, stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        _ = stop.send(());
        tokio::select! {
            () = tokio::time::sleep(grace) => {}
            // A person who presses Ctrl-C again does not want to wait.
            _ = interrupt.recv() => {}
        }
        std::process::exit(1);
    });
    Ok(async move { _ = stopped.await })
}
