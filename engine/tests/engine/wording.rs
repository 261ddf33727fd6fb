//! The only engine tests that read sentences. Rewording a message changes this file or `samples.rs`, and no other.

use std::fmt::Display;

use driftlog_engine::{
    log::{Warning, split_pointer},
    report::CommandContext,
    spec::{parse_file, window::Cron},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    prelude::*,
    samples::{HOLDS, PROBLEMS, samples},
    simulation::{Fault, Simulation},
};

fn check_sentences<T: DeserializeOwned + Display>(table: &str) {
    for (words, value) in samples(table) {
        let sentence = serde_json::from_value::<T>(value).expect(words).to_string();
        assert!(sentence.contains(words), "no `{words}` in: {sentence}");
    }
    // serde lists the variants when it refuses one.
    let variants = serde_json::from_value::<T>(json!({"reason": ""})).err().unwrap().to_string();
    for variant in variants.split('`').skip(3).step_by(2) {
        assert!(table.lines().any(|line| line.starts_with(&format!("{variant} |"))), "{variant} has no line");
    }
}

#[test]
fn every_hold_and_problem_has_its_sentence() {
    check_sentences::<Hold>(HOLDS);
    check_sentences::<Problem>(PROBLEMS);
}

#[test]
fn every_message_but_a_routine_one_ends_with_one_pointer_to_its_entry() {
    let check = |message: String, reason: Option<String>| {
        let (text, pointer) = split_pointer(&message);
        assert_eq!(pointer, reason.map(|reason| format!("See `driftlog explain {reason}`")).as_deref());
        assert!(!text.contains("driftlog explain"), "{message}");
        let context = CommandContext { log: Some("/log".into()), ..Default::default() };
        assert_eq!(split_pointer(&context.complete(Some("team/home"), &message)).1, pointer);
    };
    for (_, hold) in samples(HOLDS) {
        let hold: Hold = serde_json::from_value(hold).unwrap();
        check(hold.message(), (!hold.is_routine()).then(|| hold.reason()));
    }
    for (_, problem) in samples(PROBLEMS) {
        let problem: Problem = serde_json::from_value(problem).unwrap();
        check(problem.message("cp-1"), Some(problem.reason()));
    }
    let variants = serde_json::from_value::<Warning>(json!({"reason": ""})).unwrap_err().to_string();
    for reason in variants.split('`').skip(3).step_by(2) {
        let warning = json!({"reason": reason, "field": "a", "name": "a", "nodes": ["a"], "place": "a", "role": "worker",
            "talos": "v1.13.9", "value": "a", "secret": "a"});
        check(serde_json::from_value::<Warning>(warning).unwrap().message(), Some(reason.into()));
    }
}

#[test]
fn the_history_tells_a_roll_and_what_to_do_when_it_stops() {
    let mut sim = Simulation::new(1, 1, "1.13.2", "talosVersion: 1.13.9");
    sim.model.nodes[1].faults.push(Fault::Fallback);
    sim.come_to_rest();
    let history = sim.history();
    let story = "ann declared Talos v1.13.9 | created to correct the drift | cp-1 begins | cp-1: drain started \
        | cp-1: install done | cp-1 booted v1.13.9 | cp-1 is done | worker-1: fell back | `driftlog retry` \
        | `driftlog explain FellBack`";
    story.split(" | ").fold(history.as_str(), |rest, words| {
        rest.split_once(words).unwrap_or_else(|| panic!("no `{words}` in its place in:\n{history}")).1
    });
}

#[test]
fn an_error_names_the_field_and_the_form_that_is_wanted() {
    for (spec, words) in [
        ("paused: 'true'", "spec.paused: it must be true or false"),
        ("hooks: {beforeNode: {command: a b}}", "spec.hooks.beforeNode.command: it must be a list"),
        ("windows:\n  - {name: a}\n  - durationMinutes: '4'", "spec.windows[0]"),
        (
            "overrides:\n  - selector:\n      names: [a, [b]]",
            "spec.overrides[0].selector.names[1]: it must be a single",
        ),
        ("\ndrift: {config: correct}", "Indent the lines that belong to it"),
        ("paused: true\napiVersion: driftlog.dev/v1alpha1", "Put a line with `---` between two documents"),
        ("rollout: {exclude: [worker-2]}", "write {names: [worker-1]}"),
        ("drift: correct", "spec.drift: it must be a mapping"),
        ("rollout: {maxRetry: many}", "spec.rollout.maxRetry: it must be a whole number"),
    ] {
        let file = format!(
            "apiVersion: driftlog.dev/v1alpha1\nkind: TalosCluster\nmetadata: {{name: a}}\nspec:\n  {spec}"
        );
        let error = parse_file(file.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_mistake_in_a_crontab_is_explained() {
    for (text, reason) in [
        ("", "five fields"),
        ("0 0 2 * * 6", "five fields"),
        ("60 * * * *", "minute must be 0 to 59"),
        ("0 0 * * 8", "0 to 7"),
        ("0 0 L * ?", "day of the month"),
        ("0, 0 * * *", "minute"),
        ("0 22-2 * * *", "backwards"),
        ("*/0 * * * *", "step"),
        ("*/90 * * * *", "step"),
        ("0 0 31 2,4 *", "never fires"),
        ("@reboot", "@weekly"),
    ] {
        let error = text.parse::<Cron>().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
