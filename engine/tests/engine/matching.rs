//! Finds events and holds by their variants and fields, so that no test here depends on a sentence.
//!
//! Where a field is free text, a test looks only for the data in it, such as a name or a version.

use crate::{prelude::*, simulation::Simulation};

/// Makes a test for one kind of hold: `hold!(Looking)` or `hold!(Drained { node } if node == "cp-1")`.
macro_rules! hold {
    ($variant:ident $({ $($fields:tt)* })? $(if $guard:expr)?) => {
        |found: &Hold| matches!(found, Hold::$variant { $($($fields)*,)? .. } $(if $guard)?)
    };
}

/// The same for one kind of event.
macro_rules! event {
    ($variant:ident $({ $($fields:tt)* })? $(if $guard:expr)?) => {
        |found: &Event| matches!(found, Event::$variant { $($($fields)*,)? .. } $(if $guard)?)
    };
}

pub type IsHold = fn(&Hold) -> bool;
pub type IsEvent = fn(&Event) -> bool;

pub fn started(wanted: Step) -> impl Fn(&Event) -> bool {
    move |event| matches!(event, Event::StepStarted { step, .. } if *step == wanted)
}

pub fn succeeded(wanted: Step) -> impl Fn(&Event) -> bool {
    move |event| matches!(event, Event::StepSucceeded { step, .. } if *step == wanted)
}

/// Narrows `is_wanted` to the events of one node.
pub fn on(node: &str, is_wanted: impl Fn(&Event) -> bool) -> impl Fn(&Event) -> bool {
    move |event| is_wanted(event) && event.subject().is_some_and(|(_, id)| id.0 == format!("id-{node}"))
}

/// An operation is refused, and the reason names `data`.
pub fn refusal_naming(data: &str) -> impl Fn(&Hold) -> bool {
    move |hold| matches!(hold, Hold::Refused { why, .. } if why.contains(data))
}

impl Simulation {
    pub fn count(&self, is_wanted: impl Fn(&Event) -> bool) -> usize {
        self.daemons[0].log.iter().filter(|record| is_wanted(&record.event)).count()
    }

    /// Runs until the log has such an event.
    pub fn until(&mut self, is_wanted: impl Fn(&Event) -> bool) {
        self.run_until("the event", |sim| sim.count(&is_wanted) > 0);
    }

    pub fn holds(&self) -> &[Hold] {
        &self.daemons[0].decision.holds
    }

    pub fn has_hold(&self, is_wanted: impl Fn(&Hold) -> bool) -> bool {
        self.holds().iter().any(is_wanted)
    }

    #[track_caller]
    pub fn assert_holds(&self, is_wanted: impl Fn(&Hold) -> bool) {
        assert!(self.has_hold(is_wanted), "it is not among {:?}\n{}", self.holds(), self.history());
    }

    /// driftlog comes to wait with such a hold, and no node begins.
    #[track_caller]
    pub fn assert_refused(&mut self, is_wanted: impl Fn(&Hold) -> bool) {
        self.wait(8);
        self.assert_holds(is_wanted);
        assert_eq!(self.count(event!(NodeStarted)), 0, "{}", self.history());
    }
}
