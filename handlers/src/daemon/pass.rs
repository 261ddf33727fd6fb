//! One pass of the daemon's loop: handle the inputs, decide, commit the log, and only then act and reply.

use std::{collections::BTreeSet, sync::atomic::Ordering, time::Duration};

use driftlog_engine::{
    log::{Hold, Record},
    model::Time,
    runtime,
};
use driftlog_store as store;

use super::{Daemon, Input};
use crate::{health::Deadline, now};

pub(super) const LOOP_IS_STUCK: &str = "the daemon's loop is stuck. Check the disk that holds the log";

/// What one pass did. All of it is on disk.
#[derive(Default)]
pub struct Pass {
    /// The new records, each with the sentence that describes it.
    pub records: Vec<(Record, String)>,
    /// The clusters that were decided on.
    pub clusters: BTreeSet<String>,
}

/// Even an idle daemon runs a pass every five seconds, so one that is this late is stuck.
pub(super) fn deadline() -> Deadline {
    Deadline::new(Duration::from_secs(30), LOOP_IS_STUCK)
}

impl Daemon {
    /// Waits for an input or a timer, and runs a pass. It can be cancelled while it waits.
    pub async fn next_pass(&mut self) -> Result<Pass, store::Error> {
        let wake = self.decisions.values().filter_map(|decision| decision.wake).chain(self.fleet_wake).min();
        // The wall clock can jump, so a long sleep is cut into pieces.
        let tick = runtime::TICK.duration();
        let sleep = wake.map_or(tick, |wake| (wake - now()).to_std().unwrap_or_default()).min(tick);
        let first = tokio::time::timeout(sleep, self.inbox.recv()).await.ok().flatten();
        self.run_pass(first)
    }

    /// After an error nothing is running any more, and the daemon must be dropped.
    pub(crate) fn run_pass(&mut self, first: Option<Input>) -> Result<Pass, store::Error> {
        self.try_pass(first).inspect_err(|_| self.runtimes.clear())
    }

    fn try_pass(&mut self, first: Option<Input>) -> Result<Pass, store::Error> {
        let mut requests = Vec::new();
        // Only the inputs that are there now are taken, so that a flood of them cannot keep the pass from ending.
        let waiting: Vec<Input> = (0..self.inbox.len()).map_while(|_| self.inbox.try_recv().ok()).collect();
        for input in first.into_iter().chain(waiting) {
            self.handle_input(input, &mut requests)?;
        }
        let now = now();
        self.record_clock_jump(now);
        let replies: Vec<_> = requests.into_iter().map(|request| request(self, now)).collect();

        let due = self.decisions.iter().filter(|(_, decision)| decision.wake.is_some_and(|wake| wake <= now));
        self.pass.clusters.extend(due.map(|(cluster, _)| cluster.clone()));
        self.pass.clusters.clone().iter().try_for_each(|cluster| self.decide(cluster, now))?;
        self.decide_fleets(now)?;

        self.log.commit()?;
        self.head.store(self.log.anchor().seq, Ordering::Release);
        if !self.pass.records.is_empty() || runtime::is_sign_of_life_due(self.last_sign_of_life, now) {
            self.last_sign_of_life = now;
            self.log.give_sign_of_life(now);
            tracing::debug!(tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks(), "alive");
        }

        for cluster in &self.pass.clusters {
            if let (Some(runtime), Some(decision)) =
                (self.runtimes.get_mut(cluster), self.decisions.get(cluster))
            {
                runtime.observe(decision);
                runtime.act(decision, self.log.state(), self.log.anchor());
            }
        }
        self.pass.records.iter().for_each(|(record, _)| self.counters.count(record));
        for cluster in &self.pass.clusters {
            let wanted = runtime::wanted_silences(self.log.state(), cluster);
            self.silences.set(cluster, wanted, &self.counters.silence_failures);
        }
        self.deadlines = vec![deadline()];
        if self.decisions.values().any(|decision| decision.holds.contains(&Hold::DecisionLoop)) {
            self.deadlines.push(Deadline::new(Duration::ZERO, Hold::DecisionLoop.to_string()));
        }
        replies.into_iter().for_each(|reply| reply(self));
        Ok(std::mem::take(&mut self.pass))
    }

    /// After a jump, every time at which the daemon meant to wake is wrong, so every cluster is decided again.
    fn record_clock_jump(&mut self, now: Time) {
        let last_pass = std::mem::replace(&mut self.last_pass, now);
        let Some(jump) = runtime::check_clock(self.log.state(), last_pass, now) else { return };
        self.stage(None, vec![jump.because(None)], now);
        self.runtimes.values_mut().for_each(|runtime| runtime.readings.set_clock_back(now));
        self.pass.clusters.extend(self.decisions.keys().cloned());
    }
}
