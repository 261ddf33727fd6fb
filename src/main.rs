//! The `driftlog` binary: arguments and printing.

#[cfg(target_env = "musl")]
mod allocator;
mod args;
mod commands;
mod exit;
mod output;
mod progress;
mod stderr;
mod wording;

use std::process::ExitCode;

use clap::FromArgMatches;

fn main() -> ExitCode {
    report_panics();
    let args = args::command().try_get_matches().and_then(|matches| args::Args::from_arg_matches(&matches));
    let args = args.unwrap_or_else(|error| args::with_tip(error).exit());
    #[cfg(target_env = "musl")]
    allocator::give_memory_back_early(&args.command);
    let code = match commands::dispatch(args.command, args.output) {
        Ok(answer) => answer.into(),
        Err(error) => error.report(),
    };
    stderr::flush();
    code
}

/// The usual hook writes to stderr itself, and would hang with it.
fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        // sled panics on some damaged files. The store catches that and says what it means.
        if place.contains("/sled-") {
            return;
        }
        driftlog_handlers::health::report(format!("driftlog hit a bug, and panicked at {place}"));
        output::note(&format!("{panic}\n{}", std::backtrace::Backtrace::capture()));
        stderr::flush();
    }));
}
