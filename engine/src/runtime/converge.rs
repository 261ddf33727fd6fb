//! The loop that decides and records until nothing more follows, and the check on the clock before it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{
    decide::{Decision, Readings, decide},
    log::{Absence, Event, Hold, Proposal},
    model::{Span, Time},
    state::State,
};

/// The longest that a daemon sleeps between two passes of its loop.
pub const TICK: Span = Span::seconds(5);

/// A pass that comes this long after the last means that the daemon was frozen, or the clock jumped ahead.
const MISSED_AFTER: Span = Span::seconds(15);

/// Smaller corrections of the clock only make a timer that much longer.
const CLOCK_TOLERANCE: Span = Span::seconds(1);

/// Rare, so that an idle daemon does not wear out a flash card.
const SIGN_OF_LIFE_EVERY: Span = Span::seconds(30);

/// Far more than any pass needs. Each node can take a few rounds of its own, on top of this.
const MAX_ROUNDS: usize = 200;
const MAX_ROUNDS_PER_NODE: usize = 10;

/// Where the loop reads the state and puts its events.
pub trait Journal {
    fn state(&self) -> &State;

    /// The events that bring the state up to what people declare about the cluster.
    fn declarations(&self, cluster: &str) -> Vec<Proposal>;

    /// Applies the events to the state.
    fn record(&mut self, cluster: &str, events: Vec<Proposal>, now: Time);

    /// The state with the latest readings, or `None` if there is nothing to decide about.
    fn inputs(&mut self, cluster: &str) -> Option<(&State, &Readings)>;
}

/// Decides about one cluster until a decision has no events, and returns that one.
///
/// If that does not happen, or a decision panics, the cluster gets the hold `DecisionLoop`. A bug then stops
/// this one cluster, and neither the daemon nor the others.
pub fn converge(journal: &mut impl Journal, cluster: &str, now: Time) -> Option<Decision> {
    let mut rounds = 0;
    loop {
        let mut events = journal.declarations(cluster);
        if events.is_empty() {
            let (state, readings) = journal.inputs(cluster)?;
            match catch_unwind(AssertUnwindSafe(|| decide(state, cluster, readings, now))) {
                Ok(decision) if decision.events.is_empty() => return Some(decision),
                Ok(decision) => events = decision.events,
                Err(_) => return give_up(journal, cluster, now),
            }
        }
        journal.record(cluster, events, now);
        rounds += 1;
        let nodes = journal.state().clusters.get(cluster).map_or(0, |cluster| cluster.nodes.len());
        if rounds > MAX_ROUNDS + MAX_ROUNDS_PER_NODE * nodes {
            return give_up(journal, cluster, now);
        }
    }
}

fn give_up(journal: &mut impl Journal, cluster: &str, now: Time) -> Option<Decision> {
    if !journal.state().is_looping(cluster) {
        journal.record(cluster, vec![Event::HoldStarted { hold: Hold::DecisionLoop }.because(None)], now);
    }
    let (state, readings) = journal.inputs(cluster)?;
    let standstill = catch_unwind(AssertUnwindSafe(|| decide(state, cluster, readings, now)));
    Some(standstill.unwrap_or_else(|_| Decision::standstill()))
}

/// The event for a clock that has not simply gone on since the daemon's last pass.
pub fn check_clock(state: &State, last_pass: Time, now: Time) -> Option<Event> {
    let from = state.time.max(last_pass);
    if now + CLOCK_TOLERANCE < from {
        Some(Event::ClockSetBack { from })
    } else {
        (now > last_pass + MISSED_AFTER)
            .then_some(Event::NotWatched { since: last_pass, why: Absence::Frozen })
    }
}

/// What a daemon records first. `absence` is the time for which, as far as the log shows, no daemon ran.
pub fn start_events(
    state: &State,
    absence: Option<(Time, Absence)>,
    version: &str,
    now: Time,
) -> Vec<Proposal> {
    let gap = check_clock(state, now, now).or(absence.map(|(since, why)| Event::NotWatched { since, why }));
    let events = gap.into_iter().chain([Event::DaemonStarted { version: version.into() }]);
    events.map(|event| event.because(None)).collect()
}

/// A daemon notes the time now and then, so that its next start can tell how long no daemon was watching.
pub fn is_sign_of_life_due(last: Time, now: Time) -> bool {
    !(last..last + SIGN_OF_LIFE_EVERY).contains(&now)
}

/// A daemon that runs `only_for` one cluster's command must not continue another cluster's operation.
pub fn is_left_alone(state: &State, cluster: &str, only_for: Option<&str>) -> bool {
    only_for.is_some_and(|only| only != cluster) && state.has_active_operation(cluster)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_pass_ends_a_gap_and_an_early_one_sets_the_clock_back() {
        let at = |seconds| Time::UNIX_EPOCH + Span::seconds(seconds);
        let check = |last, now| check_clock(&State::default(), at(last), at(now));
        assert_eq!(check(5, 10), None);
        assert_eq!(check(10, 600), Some(Event::NotWatched { since: at(10), why: Absence::Frozen }));
        assert_eq!(check(600, 15), Some(Event::ClockSetBack { from: at(600) }));
    }
}
