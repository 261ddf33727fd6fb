//! The loop: hear, decide, append and sync, act. It alone writes the log.

mod cluster_runtime;
mod dry_run;
mod fleets;
mod presence;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use driftlog_engine::{
    config::ConfigSources,
    decide::{Decision, HookStep, Readings, Report, StatusAnchor, TalosStep, declare},
    fleet::DeclaredRollout,
    log::{Anchor, DeletionStage, Event, Hold, Proposal, Record, Warning},
    model::Time,
    report::{Imported, Phase, import, narrate},
    runtime::{self, Journal},
    spec::{ClusterSpec, Declaration, Labels},
    state::State,
};
use driftlog_store::{self as store, Log};
use futures::future::BoxFuture;
use tokio::sync::mpsc;

use crate::{
    api::{FailedHook, Request, Status},
    clients::{
        credentials::{Access, Resolver},
        talos::TalosClient,
    },
    health::{self, Deadline},
    now,
    web::PageAddress,
};

use crate::observers::{Update, UpdateSender};
pub(crate) use cluster_runtime::ClusterRuntime;

pub use dry_run::PlanReport;
pub(crate) use dry_run::{look_once, survey};

/// What differs between the ways to run the daemon.
pub(crate) trait Host: Resolver {
    fn access(&self, cluster: &str, spec: &ClusterSpec) -> Access;

    /// Dropping the future calls the step off, as far as that can be done.
    fn run_step<'a>(
        &'a self,
        cluster: &'a str,
        step: &'a TalosStep,
        talos: &'a TalosClient,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report>;

    fn run_hook<'a>(
        &'a self,
        cluster: &'a str,
        step: &'a HookStep,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report>;

    /// The output of hooks, where the host has it. It may hold anything, so it stays out of the log.
    fn failed_hooks(&self) -> Vec<FailedHook> {
        Vec::new()
    }

    fn clean_up<'a>(&'a self, cluster: &'a str, stage: DeletionStage) -> BoxFuture<'a, ()>;
}

/// A cluster's machine configs: `None` if it declares none, or why they cannot be read.
pub(crate) type DeclaredSources = Option<Result<Arc<ConfigSources>, String>>;

/// What people declare about a cluster, and who said so.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared {
    /// `None` keeps the cluster as it was last declared, because the new text cannot be used.
    pub declaration: Option<Declaration>,
    pub labels: Labels,
    pub config: DeclaredSources,
    pub by: String,
    /// Who last wrote the machine configs.
    pub config_by: String,
    /// Who asked for each operation, where that is someone else.
    pub authors: BTreeMap<String, String>,
    /// What the cluster's status says of the log, if it has a status.
    pub anchor: Option<Option<Anchor>>,
    /// Input that the host found and could not use.
    pub warnings: Vec<Warning>,
}

/// How the files on disk differ from what is in force.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FileState {
    /// Why they cannot be used.
    pub problem: Option<String>,
    /// An edit has been seen that does not count yet.
    pub is_changing: bool,
}

#[allow(clippy::large_enum_variant, reason = "it only passes through a channel")]
pub(crate) enum Input {
    /// Every cluster and rollout that is declared. Any other is deleted.
    DeclaredOnly(BTreeMap<String, Declared>, BTreeMap<String, DeclaredRollout>),
    /// News of some clusters and rollouts. `None` deletes one.
    Declared(BTreeMap<String, Option<Declared>>, BTreeMap<String, Option<DeclaredRollout>>),
    FileState(FileState),
    Update {
        cluster: String,
        link: u64,
        update: Update,
    },
    Request(Request),
    Damaged(store::Error),
}

/// What one turn of the loop did. All of it is on disk.
#[derive(Default)]
pub struct Turn {
    /// Each with its sentence.
    pub records: Vec<(Record, String)>,
    /// The clusters that were decided on.
    pub clusters: BTreeSet<String>,
}

pub struct Daemon {
    log: Log,
    host: Arc<dyn Host>,
    /// A cluster is left alone until it is known whether it is still declared.
    declared: BTreeMap<String, Option<Declared>>,
    rollouts: BTreeMap<String, Option<DeclaredRollout>>,
    fleet_wake: Option<Time>,
    files: FileState,
    links: BTreeMap<String, ClusterRuntime>,
    links_made: u64,
    decisions: BTreeMap<String, Decision>,
    head: Arc<AtomicU64>,
    inbox: mpsc::UnboundedReceiver<Input>,
    sender: mpsc::UnboundedSender<Input>,
    turn: Turn,
    presence: presence::Presence,
    last_turn: Time,
    /// The next turn, and each cluster whose decisions do not end.
    deadlines: Vec<Deadline>,
    page: Option<PageAddress>,
    /// The cluster and the name of each operation that a command follows, once for each command.
    attended: Vec<(String, String)>,
    /// The cluster of the one command that this daemon runs for. It then begins nothing else.
    pub only_for: Option<String>,
}

impl Daemon {
    pub(crate) fn new(log: Log, host: Arc<dyn Host>) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        if let Some(mut chain) = log.unchecked() {
            let sender = sender.clone();
            std::thread::spawn(move || {
                chain.find_map(Result::err).map(|error| _ = sender.send(Input::Damaged(error)))
            });
        }
        let (links, decisions, head, turn) = Default::default();
        let absence = log.state().absence(log.last_sign_of_life());
        let mut daemon = Self {
            presence: presence::Presence::default(),
            last_turn: now(),
            deadlines: vec![health::next_turn()],
            page: None,
            attended: Vec::new(),
            only_for: None,
            log,
            host,
            declared: BTreeMap::new(),
            rollouts: BTreeMap::new(),
            fleet_wake: None,
            files: FileState::default(),
            links,
            links_made: 0,
            decisions,
            head,
            inbox,
            sender,
            turn,
        };
        let events = runtime::start_events(daemon.state(), absence, env!("CARGO_PKG_VERSION"), now());
        daemon.stage(None, events, now());
        daemon
    }

    pub(crate) fn sender(&self) -> mpsc::UnboundedSender<Input> {
        self.sender.clone()
    }

    pub(crate) fn log_handle(&self) -> store::LogHandle {
        self.log.handle()
    }

    pub(crate) fn set_page(&mut self, page: Option<PageAddress>) {
        self.page = page;
    }

    /// Whether what is in force is all that the files say. `None` while an edit waits to count.
    pub fn follows_its_files(&self) -> Option<bool> {
        match self.files {
            FileState { problem: Some(_), .. } => Some(false),
            FileState { is_changing, .. } => (!is_changing).then_some(true),
        }
    }

    pub fn state(&self) -> &State {
        self.log.state()
    }

    /// The latest decision about each cluster.
    pub fn decisions(&self) -> &BTreeMap<String, Decision> {
        &self.decisions
    }

    /// The clusters whose Talos API answered when it was last asked.
    pub fn reached(&self) -> impl Iterator<Item = &str> {
        self.links
            .iter()
            .filter(|(_, link)| matches!(link.readings.talos, Some(Ok(_))))
            .map(|(name, _)| name.as_str())
    }

    /// `None` until every node has answered: one that is left out would be corrected to the bare base.
    pub(crate) fn import(&self, cluster: &str) -> Option<Imported> {
        self.decisions.get(cluster).filter(|decision| decision.has_seen_all)?;
        let imported = import(self.log.state(), cluster, &self.links.get(cluster)?.readings);
        imported.missing.is_empty().then_some(imported)
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        self.log.anchor()
    }

    pub(crate) fn certificate_expiry(&self, cluster: &str) -> Option<Time> {
        self.links.get(cluster)?.talos.certificate_expiry()
    }

    pub fn status(&self) -> Status {
        let overview =
            self.log.state().live_overview(now(), |cluster| Some(&self.decisions.get(cluster)?.holds));
        let expiry = self
            .links
            .iter()
            .filter_map(|(name, link)| Some((name.clone(), link.talos.certificate_expiry()?)));
        let mut failed_hooks = self.host.failed_hooks();
        failed_hooks.retain(|hook| {
            let operation =
                overview.clusters.get(&hook.cluster).and_then(|found| found.operations.get(&hook.operation));
            operation.is_some_and(|operation| operation.phase != Phase::Succeeded)
        });
        Status {
            overview,
            running: true,
            url: self.page.as_ref().map(|page| page.url.clone()),
            link: self.page.as_ref().map(|page| page.link.clone()),
            spec_error: self.files.problem.clone(),
            daemon_problems: health::problems(),
            failed_hooks,
            certificate_expiry: expiry.collect(),
        }
    }

    /// Waits for news or a deadline and deals with it. It can be cancelled while it waits.
    ///
    /// After an error nothing is running any more, and the daemon must be dropped.
    pub async fn turn(&mut self) -> Result<Turn, store::Error> {
        let wake = self.decisions.values().filter_map(|decision| decision.wake).chain(self.fleet_wake).min();
        // The wall clock can jump, so a long sleep is cut into pieces.
        let tick = runtime::TICK.duration();
        let sleep = wake.map_or(tick, |wake| (wake - now()).to_std().unwrap_or_default()).min(tick);
        let first = tokio::time::timeout(sleep, self.inbox.recv()).await.ok().flatten();
        self.take(first)
    }

    pub(crate) fn take(&mut self, first: Option<Input>) -> Result<Turn, store::Error> {
        let result = self.deal_with(first);
        if result.is_err() {
            self.links.clear();
        }
        result.map(|()| std::mem::take(&mut self.turn))
    }

    /// Stops all work and records that. A step that is open is taken up at the next start.
    pub fn stop(mut self) -> Result<Turn, store::Error> {
        self.links.clear();
        self.stage(None, vec![Event::DaemonStopped.because(None)], now());
        self.log.commit().map(|()| self.turn)
    }

    fn deal_with(&mut self, first: Option<Input>) -> Result<(), store::Error> {
        let mut requests = Vec::new();
        // Only what is there now, so that a flood of news cannot keep the turn from ending.
        let waiting: Vec<Input> = (0..self.inbox.len()).map_while(|_| self.inbox.try_recv().ok()).collect();
        for input in first.into_iter().chain(waiting) {
            self.hear(input, &mut requests)?;
        }
        let now = now();
        self.check_clock(now);
        let answers: Vec<_> = requests.into_iter().map(|request| self.take_request(request, now)).collect();
        let due = self.decisions.iter().filter(|(_, decision)| decision.wake.is_some_and(|wake| wake <= now));
        self.turn.clusters.extend(due.map(|(cluster, _)| cluster.clone()));
        let clusters = self.turn.clusters.clone();
        clusters.iter().try_for_each(|cluster| self.decide(cluster, now))?;
        self.decide_fleets(now)?;
        self.log.commit()?;
        self.head.store(self.log.anchor().seq, Ordering::Release);
        if self.presence.owes_a_sign(now, !self.turn.records.is_empty()) {
            self.log.give_sign_of_life(now);
            tracing::debug!(tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks(), "alive");
        }
        for cluster in &self.turn.clusters {
            if let (Some(link), Some(decision)) = (self.links.get_mut(cluster), self.decisions.get(cluster)) {
                link.observe(decision);
                link.act(decision, self.log.anchor());
            }
        }
        let looping = self.decisions.values().filter(|decision| decision.holds.contains(&Hold::DecisionLoop));
        let looping = looping.take(1).map(|_| Deadline::new(Duration::ZERO, Hold::DecisionLoop.to_string()));
        self.deadlines = looping.chain([health::next_turn()]).collect();
        answers.into_iter().for_each(|answer| answer(self));
        Ok(())
    }

    /// After a jump, every time at which the daemon meant to wake is wrong.
    fn check_clock(&mut self, now: Time) {
        let last_turn = std::mem::replace(&mut self.last_turn, now);
        let Some(jump) = runtime::check_clock(self.log.state(), last_turn, now) else { return };
        self.stage(None, vec![jump.because(None)], now);
        self.links.values_mut().for_each(|link| link.readings.set_clock_back(now));
        self.turn.clusters.extend(self.decisions.keys().cloned());
    }

    fn hear(&mut self, input: Input, requests: &mut Vec<Request>) -> Result<(), store::Error> {
        match input {
            Input::DeclaredOnly(clusters, rollouts) => {
                let state = self.log.state();
                let clusters = or_deleted(
                    clusters,
                    state.mentioned_clusters().chain(self.declared.keys().map(String::as_str)),
                );
                let rollouts = or_deleted(
                    rollouts,
                    state.rollout_names().chain(self.rollouts.keys().map(String::as_str)),
                );
                return self.hear(Input::Declared(clusters, rollouts), requests);
            }
            Input::Declared(clusters, rollouts) => {
                self.turn.clusters.extend(clusters.keys().cloned());
                self.declared.extend(clusters);
                self.rollouts.extend(rollouts);
            }
            Input::FileState(files) => {
                self.files = files;
                self.turn.clusters.extend(self.decisions.keys().cloned());
            }
            Input::Update { cluster, link, mut update } => {
                if let Update::Kubernetes(sample, _) = &mut update
                    && let Some(lease) =
                        sample.result.as_mut().ok().and_then(|reading| reading.lease.as_mut())
                {
                    lease.log_is_behind = self.is_behind(lease.anchor.as_ref())?;
                }
                if let Some(current) =
                    self.links.get_mut(&cluster).filter(|current| current.updates.link == link)
                {
                    current.hear(update);
                    self.turn.clusters.insert(cluster);
                }
            }
            Input::Damaged(error) => return Err(error),
            Input::Request(request) => requests.push(request),
        }
        Ok(())
    }

    fn is_behind(&self, anchor: Option<&Anchor>) -> Result<bool, store::Error> {
        let of_this_log = anchor.filter(|anchor| anchor.log_id == self.log.anchor().log_id);
        of_this_log.map_or(Ok(false), |anchor| Ok(!self.log.reader().has(anchor)?))
    }

    /// Decides until nothing more follows. All of it goes to disk in one batch.
    fn decide(&mut self, cluster: &str, now: Time) -> Result<(), store::Error> {
        let Some(declared) = self.declared.get(cluster) else { return Ok(()) };
        let is_anothers = self.only_for.as_ref().is_some_and(|only| only != cluster);
        if is_anothers && self.state().has_active_operation(cluster) {
            return Ok(());
        }
        let status_anchor = match declared.as_ref().and_then(|declared| declared.anchor.clone()) {
            Some(anchor) => Some(StatusAnchor { log_is_behind: self.is_behind(anchor.as_ref())?, anchor }),
            None => None,
        };
        match runtime::converge(&mut Deciding { daemon: self, status_anchor }, cluster, now) {
            Some(decision) => self.decisions.insert(cluster.to_owned(), decision),
            None => self.decisions.remove(cluster),
        };
        Ok(())
    }

    /// A cluster whose credentials have moved gets a new link, which starts by looking.
    fn ensure_link(&mut self, cluster: &str) {
        let Some(spec) = self.log.state().spec(cluster) else { return };
        let access = self.host.access(cluster, spec);
        if self.links.get(cluster).is_none_or(|link| link.access != access) {
            self.links_made += 1;
            let (inbox, name, link) = (self.sender.clone(), cluster.to_owned(), self.links_made);
            let deliver =
                Arc::new(move |update| _ = inbox.send(Input::Update { cluster: name.clone(), link, update }));
            let updates =
                UpdateSender { cluster: cluster.to_owned(), link, head: self.head.clone(), deliver };
            // With the cluster's name in it, two names for one cluster fence each other out too.
            let holder = format!("{}/{cluster}", self.log.holder());
            let mut link = ClusterRuntime::new(access, holder, self.host.clone(), updates);
            link.snapshot_folder = self.log.snapshot_folder();
            link.readings.unbroken_since = self.log.state().seq();
            link.readings.commands_only = self.only_for.is_some();
            self.links.insert(cluster.to_owned(), link);
        }
    }

    /// Whether there was anything to stage.
    fn stage(&mut self, cluster: Option<&str>, proposals: Vec<Proposal>, now: Time) -> bool {
        let any = !proposals.is_empty();
        for proposal in proposals {
            self.log.stage(cluster, proposal, now, |before, record| {
                self.turn.records.push((record.clone(), narrate(before, record)))
            });
        }
        any
    }
}

/// The daemon while it decides about one cluster.
struct Deciding<'a> {
    daemon: &'a mut Daemon,
    status_anchor: Option<StatusAnchor>,
}

impl Journal for Deciding<'_> {
    fn state(&self) -> &State {
        self.daemon.state()
    }

    fn declarations(&self, cluster: &str) -> Vec<Proposal> {
        let Some(Some(Declared { declaration, by, authors, .. })) = self.daemon.declared.get(cluster) else {
            return declare(self.state(), cluster, None, "");
        };
        let Some(declaration) = declaration else { return Vec::new() };
        let mut proposals = declare(self.state(), cluster, Some(declaration), by);
        for proposal in &mut proposals {
            if let Event::OperationCreated { operation, by, .. } = &mut proposal.event {
                *by = authors.get(operation).cloned().or(by.take());
            }
        }
        proposals
    }

    fn record(&mut self, cluster: &str, events: Vec<Proposal>, now: Time) {
        if events.iter().any(|proposal| proposal.event == Event::ClusterDeleted) {
            self.daemon.links.remove(cluster);
        }
        self.daemon.stage(Some(cluster), events, now);
    }

    fn inputs(&mut self, cluster: &str) -> Option<(&State, &Readings)> {
        self.daemon.ensure_link(cluster);
        let edit_pending = self.daemon.follows_its_files().is_none();
        let Daemon { links, declared, attended, log, .. } = &mut *self.daemon;
        let (link, declared) = (links.get_mut(cluster)?, declared.get(cluster).and_then(Option::as_ref));
        link.declare_config(&declared.and_then(|declared| declared.config.clone()));
        let readings = &mut link.readings;
        readings.edit_pending = edit_pending;
        readings.status_anchor.clone_from(&self.status_anchor);
        readings.config_author = declared.map(|declared| declared.config_by.clone()).unwrap_or_default();
        readings.warnings = declared.map(|declared| declared.warnings.clone()).unwrap_or_default();
        readings.attended =
            attended.iter().filter(|(of, _)| of == cluster).map(|(_, name)| name.clone()).collect();
        Some((log.state(), readings))
    }
}

/// What is declared, and `None` for every other name that is known.
pub(crate) fn or_deleted<'a, T>(
    declared: BTreeMap<String, T>,
    known: impl Iterator<Item = &'a str>,
) -> BTreeMap<String, Option<T>> {
    known
        .map(|name| (name.to_owned(), None))
        .chain(declared.into_iter().map(|(name, value)| (name, Some(value))))
        .collect()
}
