//! Tips for the slips that clap can only call unexpected.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, Error};

pub fn with_tip(mut error: Error) -> Error {
    let typed = |kind| error.get(kind).map(ToString::to_string).filter(|word| !word.starts_with(['-', '<']));
    let is_about_upgrade =
        error.get(ContextKind::Usage).is_some_and(|usage| usage.to_string().contains(" upgrade"));
    let tip = match (typed(ContextKind::InvalidSubcommand), typed(ContextKind::InvalidArg)) {
        (Some(command), _) if ["stop", "abort", "halt"].contains(&command.as_str()) => {
            "to stop an upgrade, run 'driftlog pause --now'"
        }
        (_, Some(word)) if word.ends_with(".yaml") || Path::new(&word).exists() => {
            "a cluster file is given with '-f'"
        }
        (_, Some(_)) if is_about_upgrade => "the nodes to upgrade are given with '--nodes'",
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
        assert!(answer("driftlog statsu").contains("'status'"));
        assert!(!answer("driftlog upgrade --nod").contains("given with"));
    }
}
