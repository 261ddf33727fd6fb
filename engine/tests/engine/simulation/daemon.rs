//! The daemon's loop over the model, with late readings, lost and late replies, Jobs that run twice, and crashes.

use driftlog_engine::{
    runtime::{TaskSet, start_events},
    spec::Declaration,
};

use crate::prelude::*;
use fastrand::Rng;

use super::{effects, judge::Judge, model::Model, node::Power};

pub const CLUSTER: &str = "home";

/// How far the model has carried out one task.
struct Running {
    head: Anchor,
    memory: u32,
    finished: bool,
    /// Its latest report, and the tick at which that arrives.
    reply: Option<(u64, Report)>,
}

/// A second pod of a Job. It reports to nobody, and it outlives the daemon.
struct Duplicate {
    task: Task,
    starts: u64,
}

pub struct Daemon {
    holder: String,
    pub declaration: Option<Declaration>,
    declared: Option<Declaration>,
    /// The node that it runs on, and dies with.
    pub own_node: Option<usize>,
    /// In 100: the chance of a crash after each decision that records something.
    pub crash_rate: u8,
    /// Changes its readings, for states that the model does not have.
    pub distort: fn(&mut Readings),
    /// What a task says instead of running.
    pub intercept: fn(&Task) -> Option<Report>,
    /// The tasks that get nowhere, and say nothing.
    pub is_mute: fn(&Task) -> bool,
    /// Every task that it has started.
    pub started: Vec<Task>,
    /// What is on disk: each record after a trip through its JSON.
    pub log: Vec<Record>,
    /// The fold of `log`, and all that survives a crash.
    pub replayed: State,
    pub state: State,
    pub decision: Decision,
    alive: bool,
    last_pass: Time,
    pub readings: Readings,
    kubernetes_seen: Option<Result<KubernetesReading, Outage>>,
    running: TaskSet<Running>,
    /// Ticks since each observer last delivered.
    lag: Vec<u8>,
    duplicates: Vec<Duplicate>,
    judge: Judge,
    compared: std::collections::BTreeMap<String, Comparison>,
    /// A reading or a report has arrived since the last decision.
    pub has_news: bool,
    /// The holds, tasks and verdict of each decision that differed from the one before.
    pub trace: String,
}

/// One run of the engine's own loop, which a crash can end after any of its records.
struct Pass<'a> {
    daemon: &'a mut Daemon,
    model: &'a Model,
    rng: &'a mut Rng,
    has_crashed: bool,
}

impl Journal for Pass<'_> {
    fn state(&self) -> &State {
        &self.daemon.state
    }

    fn declarations(&self, cluster: &str) -> Vec<Proposal> {
        if self.has_crashed {
            return Vec::new();
        }
        declare(&self.daemon.state, cluster, self.daemon.declaration.as_ref(), "ann")
    }

    fn record(&mut self, cluster: &str, events: Vec<Proposal>, now: Time) {
        let Daemon { judge, state, own_node, .. } = &*self.daemon;
        events.iter().for_each(|proposal| judge.check_event(&proposal.event, state, self.model, *own_node));
        self.daemon.record(Some(cluster), events, now);
        assert!(self.daemon.log.len() < 6000, "the log is flooded");
        self.has_crashed = self.rng.u8(..100) < self.daemon.crash_rate;
    }

    fn inputs(&mut self, cluster: &str) -> Option<(&State, &Readings)> {
        self.daemon.readings.follow_state(&self.daemon.state, cluster);
        (!self.has_crashed).then_some((&self.daemon.state, &self.daemon.readings))
    }
}

impl Daemon {
    pub fn new(holder: &str, declaration: Declaration) -> Self {
        let (log, replayed, state, decision, readings, running, lag) = Default::default();
        let (holder, declaration) = (holder.to_owned(), Some(declaration));
        let mut daemon = Self {
            holder,
            declaration,
            declared: None,
            own_node: None,
            crash_rate: 0,
            distort: |_| {},
            intercept: |_| None,
            is_mute: |_| false,
            started: Vec::new(),
            log,
            replayed,
            state,
            decision,
            alive: false,
            last_pass: Time::UNIX_EPOCH,
            readings,
            kubernetes_seen: None,
            running,
            lag,
            duplicates: Vec::new(),
            judge: Judge::default(),
            compared: Default::default(),
            has_news: true,
            trace: String::new(),
        };
        daemon.record(
            None,
            vec![Event::LogCreated { format: 1, log_id: daemon.holder.clone() }.because(None)],
            Time::UNIX_EPOCH,
        );
        daemon
    }

    /// Takes over a record that an earlier release wrote.
    pub fn inherit(&mut self, record: Record) {
        self.judge.note(&record.event, record.seq);
        self.state.apply(&record);
        self.replayed.apply(&record);
        self.log.push(record);
    }

    pub fn order(&mut self, order: impl Into<OrderRequest>, model: &Model) {
        let proposals = give_order(&self.state, CLUSTER, order, "ann").unwrap_or_default();
        self.record(Some(CLUSTER), proposals, model.now());
        self.decision.verdict = Verdict::Working;
    }

    pub fn decide_without_looking(&mut self, model: &Model) {
        let events = decide(&self.state, CLUSTER, &self.readings, model.now()).events;
        self.record(Some(CLUSTER), events, model.now());
    }

    pub fn crash(&mut self) {
        assert!(
            !self.log.len().is_multiple_of(8) || self.state == self.replayed,
            "the replayed log gives another state"
        );
        (self.alive, self.readings, self.running, self.decision) = Default::default();
    }

    pub fn tick(&mut self, model: &mut Model, rng: &mut Rng) {
        if self.own_node.is_some_and(|index| matches!(model.nodes[index].power, Power::Off { .. })) {
            return self.crash();
        }
        if !self.alive {
            (self.alive, self.last_pass) = (true, model.now());
            self.readings.holder = self.holder.clone();
            self.readings.unbroken_since = self.state.seq();
            self.readings.own_node = self.own_node.map(|index| model.nodes[index].name.clone());
            self.record(None, start_events(&self.state, None, "", model.now()), model.now());
        }
        let since = std::mem::replace(&mut self.last_pass, model.now());
        if let Some(jump) = check_clock(&self.state, since, model.now()) {
            self.record(None, vec![jump.because(None)], model.now());
            self.readings.set_clock_back(model.now());
        }
        if self.observe(model, rng) | model.care.supply(&mut self.readings, &self.decision) {
            // Comparing is slow, and what a crash has dropped is used again only if its configs are the very same.
            self.readings.comparisons.append(&mut self.compared.clone());
            self.readings.compare_configs();
            self.compared.extend(self.readings.comparisons.clone());
            self.has_news = true;
        }
        self.has_news |=
            model.care.supply_gates(&mut self.readings, &self.decision, (self.state.seq(), model.now()));
        (self.distort)(&mut self.readings);
        let is_due = self.decision.wake.is_some_and(|wake| wake <= model.now());
        let is_redeclared = self.declaration != self.declared;
        if is_redeclared {
            self.declared.clone_from(&self.declaration);
        }
        // As the real one, it decides only when a reading or report arrives, or has asked to be woken.
        if self.has_news || is_due || is_redeclared {
            let mut pass = Pass { daemon: self, model, rng, has_crashed: false };
            let decision = converge(&mut pass, CLUSTER, model.now());
            if pass.has_crashed {
                return self.crash();
            }
            (self.decision, self.has_news) =
                (decision.unwrap_or_default().continuing(&self.decision, model.now()), false);
            self.trace_decision();
            self.judge.check_decision(&self.decision, &self.readings, self.declaration.is_none());
            self.judge.check_overrides(&self.decision, self.declaration.as_ref(), model);
        }
        self.act(model, rng);
        // Between an effect and the record of its outcome.
        if rng.u32(..2000) < u32::from(self.crash_rate) {
            self.crash();
        }
    }

    fn trace_decision(&mut self) {
        let Decision { holds, tasks, spared, wake, verdict, .. } = &self.decision;
        let steps = Vec::from_iter(tasks.iter().map(Task::step));
        let line = format!("{} {verdict:?}\n", serde_json::json!([holds, steps, spared, wake]));
        if !self.trace.ends_with(&line) {
            self.trace += &line;
        }
    }

    fn record(&mut self, cluster: Option<&str>, proposals: Vec<Proposal>, time: Time) {
        for Proposal { cause, event } in proposals {
            let seq = self.state.seq() + 1;
            assert!(cause.is_none_or(|cause| (1..seq).contains(&cause)), "{event:?} has no earlier cause");
            self.judge.note(&event, seq);
            self.has_news = true;
            let record =
                Record { seq, time, prev: String::new(), cluster: cluster.map(str::to_owned), cause, event };
            self.state.apply(&record);
            let line = serde_json::to_string(&record).unwrap();
            assert!(!line.contains(super::configs::SECRET), "a secret is in the log: {line}");
            let stored = serde_json::from_str(&line).unwrap();
            self.replayed.apply(&stored);
            self.log.push(stored);
        }
    }

    /// Each observer is up to two ticks late, and delivers after a change, on request, and at its poll.
    fn observe(&mut self, model: &Model, rng: &mut Rng) -> bool {
        let (after, at, readings, lags) = (self.state.seq(), model.now(), &mut self.readings, &mut self.lag);
        let mut due = |observer: usize| {
            lags.resize(lags.len().max(observer + 1), 0);
            let lag = &mut lags[observer];
            *lag = if *lag >= 2 || rng.u8(..4) > 0 { 0 } else { *lag + 1 };
            *lag == 0
        };
        let polls = |watch: &Watch, last: (Seq, Time)| {
            let every = chrono::TimeDelta::seconds(if watch.closely { 1 } else { 25 });
            watch.after > last.0 || !(last.1..last.1 + every).contains(&at)
        };
        let mut has_changed = false;
        if due(0) {
            let talos = Some(model.read_talos());
            has_changed |= std::mem::replace(&mut readings.talos, talos) != readings.talos;
        }
        if due(1) {
            let (result, watch) = (model.read_kubernetes(), &self.decision.kubernetes);
            let is_news = self.kubernetes_seen.replace(result.clone()).as_ref() != Some(&result);
            if readings.kubernetes.as_ref().is_none_or(|last| is_news || polls(watch, (last.after, last.at)))
            {
                readings.set_kubernetes(Sample { after, at, result }, at);
                has_changed = true;
            }
        }
        for (_, (address, watch)) in
            self.decision.machines.iter().enumerate().filter(|(index, _)| due(index + 2))
        {
            let result = model.read_machine(address, watch.log_mark);
            let is_same =
                |last: &Sample<Machine>| last.result == result && !polls(watch, (last.after, last.at));
            if !readings.machines.get(address).is_some_and(is_same) {
                readings.machines.insert(address.clone(), Sample { after, at, result });
                has_changed = true;
            }
        }
        has_changed
    }

    fn act(&mut self, model: &mut Model, rng: &mut Rng) {
        let decision = &self.decision;
        self.running.stop_unwanted(decision, &mut self.readings, self.state.seq());
        if decision.has_seen_all {
            self.duplicates
                .retain(|duplicate| duplicate.task.step().is_some_and(|id| decision.keeps_running(id)));
        }
        self.running.start_missing(decision, |_, task| {
            self.judge.check_task(task, &self.readings, model);
            self.started.push(task.clone());
            if matches!(task, Task::Talos(step) if !matches!(step.action, TalosAction::Configure { .. }))
                && rng.u8(..100) < model.mischance
            {
                self.duplicates.push(Duplicate { task: task.clone(), starts: model.tick + rng.u64(..3) });
            }
            let head = Anchor { log_id: self.holder.clone(), seq: self.state.seq(), hash: String::new() };
            Some(Running { head, memory: 0, finished: false, reply: None })
        });
        self.advance_tasks(model, rng);
        self.deliver_reports(model);
    }

    fn advance_tasks(&mut self, model: &mut Model, rng: &mut Rng) {
        for (_, task, running) in self.running.iter_mut().filter(|(.., running)| !running.finished) {
            if rng.u8(..5) == 0 || (self.is_mute)(task) {
                continue;
            }
            if let Task::CleanUp(stage) = task {
                self.readings.cleaned_up = Some(*stage);
                self.has_news = true;
            }
            let report = (self.intercept)(task);
            if let Some(mut report) =
                report.or_else(|| effects::advance(model, task, &mut running.memory, &running.head))
            {
                running.finished = report.is_final();
                let is_lost = matches!((task, &report), (Task::Talos(_), Report::Done(_)))
                    && rng.u8(..100) < model.mischance / 2;
                if is_lost {
                    report = Report::Interrupted("no answer".into());
                }
                let delay =
                    if running.finished && rng.u8(..100) < model.mischance { rng.u64(..30) } else { 0 };
                running.reply = Some((model.tick + delay, report));
            }
        }
    }

    /// A task that has expired made no call, so its report is never late.
    fn deliver_reports(&mut self, model: &Model) {
        let has_arrived =
            |(arrives, report): &mut (u64, Report)| *arrives <= model.tick || *report == Report::Expired;
        let tasks = self.running.iter_mut();
        let arrived =
            Vec::from_iter(tasks.filter_map(|(id, _, task)| Some((id, task.reply.take_if(has_arrived)?))));
        for (id, (_, report)) in arrived {
            self.running.report(id, report, &mut self.readings, model.now());
            self.has_news = true;
        }
    }

    pub fn run_duplicates(&mut self, model: &mut Model) {
        let tick = model.tick;
        for duplicate in self.duplicates.extract_if(.., |duplicate| duplicate.starts <= tick) {
            let head = Anchor { log_id: String::new(), seq: 0, hash: String::new() };
            effects::advance(model, &duplicate.task, &mut 0, &head);
        }
    }
}
