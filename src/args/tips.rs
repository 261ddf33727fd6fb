//! Tips for the slips that clap can only call unexpected.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, Error};

pub fn with_tip(mut error: Error) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (command, word) = (context(ContextKind::InvalidSubcommand), context(ContextKind::InvalidArg));
    let is_about = |name| context(ContextKind::Usage).split_whitespace().any(|part| part == name);
    let is_at_top_level = !["node", "etcd", "config", "lab"].into_iter().any(is_about);
    let only_asks_the_daemon = ["status", "resume", "retry", "cancel", "approve"].into_iter().any(is_about);
    let is_value = !word.is_empty() && !word.starts_with(['-', '<']);
    let tip = match (command.as_str(), word.as_str()) {
        ("stop" | "abort" | "halt", _) => "to stop an upgrade, run 'driftlog pause --now'".into(),
        ("continue" | "unpause", _) => "to go on after a pause, run 'driftlog resume'".into(),
        ("rollback" | "reboot" | "drain" | "decommission", _) if is_at_top_level => {
            format!("the command is 'driftlog node {command}'")
        }
        // The person may be in a hurry, and must not believe that the upgrade has stopped.
        _ if is_about("pause") && error.use_stderr() => {
            "nothing was paused. To stop at once, run 'driftlog pause --now', which needs no file and no reason".into()
        }
        (_, "-f" | "--file") if only_asks_the_daemon => "this command does not read a cluster file; leave out '-f'".into(),
        (_, "--nodes") if is_about("node") => "give the names of the nodes without '--nodes'".into(),
        _ if is_value && (word.ends_with(".yaml") || Path::new(&word).exists()) => {
            "a cluster file is given with '-f'".into()
        }
        _ if is_value && is_about("upgrade") => "the nodes to upgrade are given with '--nodes'".to_owned(),
        _ => return error,
    };
    error.remove(ContextKind::SuggestedSubcommand);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_gets_the_tip_that_fits_it() {
        let answer = |line: &str| {
            with_tip(crate::args::command().try_get_matches_from(line.split(' ')).unwrap_err()).to_string()
        };
        assert!(answer("driftlog stop").contains("pause --now"));
        assert!(answer("driftlog plan home/cluster.yaml").contains("with '-f'"));
        assert!(answer("driftlog upgrade worker-1").contains("with '--nodes'"));
        for slip in ["now", "--now --reason disk alarm", "--now -f home/cluster.yaml"] {
            assert!(answer(&format!("driftlog pause {slip}")).contains("nothing was paused"), "{slip}");
        }
        assert!(!answer("driftlog pause --help").contains("nothing was paused"));
        assert!(answer("driftlog continue").contains("driftlog resume"));
        assert!(answer("driftlog rollback worker-1").contains("driftlog node rollback"));
        assert!(answer("driftlog node rollback --nodes worker-1").contains("without '--nodes'"));
        assert!(answer("driftlog status -f cluster.yaml").contains("leave out '-f'"));
        assert!(!answer("driftlog -f cluster.yaml run").contains("leave out"));
        assert!(!answer("driftlog etcd rollback").contains("node rollback"));
        assert!(answer("driftlog statsu").contains("'status'"));
        assert!(!answer("driftlog upgrade --nod").contains("given with"));
    }
}
