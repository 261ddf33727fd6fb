//! The daemon: it takes in what observers and people say, lets the engine decide, and runs the tasks that
//! follow. It is the only writer of the log.

mod cluster_runtime;
mod config_loader;
mod counters;
mod decide;
mod dry_run;
mod handle;
mod host;
mod input;
mod pass;
mod plan;
mod schematics;
mod silences;
mod spawn;
mod status;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use driftlog_engine::{
    config::OwnershipKey,
    decide::Decision,
    fleet::DeclaredRollout,
    log::{Event, Proposal},
    model::Time,
    report::narrate,
    runtime::{self, FileState},
    state::State,
};
use driftlog_store::{self as store, Log};
use tokio::sync::mpsc;

use crate::{health::Deadline, now};

pub(crate) use cluster_runtime::ClusterRuntime;
pub(crate) use config_loader::{OWNERSHIP_KEY_FILE, ownership_key, read_ownership_key};
pub(crate) use counters::{Counters, Labels, labels};
pub(crate) use driftlog_engine::runtime::Declared;
pub(crate) use dry_run::{DryRun, PastOwnership, dry_run, probe, probe_with};
pub use dry_run::{DryRunError, PlanReport};
pub(crate) use handle::DaemonHandle;
pub use handle::Unavailable;
pub use host::FailedHook;
pub(crate) use host::Host;
pub(crate) use input::{Input, or_deleted};
pub use pass::Pass;
pub use plan::Plans;
pub use status::{PageAddress, Status};

pub struct Daemon {
    log: Log,
    host: Arc<dyn Host>,
    ownership_key: OwnershipKey,
    /// `None` means deleted. A cluster that is not in here is left alone, since the host has not yet said
    /// whether it is still declared.
    declared: BTreeMap<String, Option<Declared>>,
    rollouts: BTreeMap<String, Option<DeclaredRollout>>,
    fleet_wake: Option<Time>,
    files: FileState,
    runtimes: BTreeMap<String, ClusterRuntime>,
    last_generation: u64,
    decisions: BTreeMap<String, Decision>,
    /// The last record on disk. Observers stamp their readings with it.
    head: Arc<AtomicU64>,
    inbox: mpsc::UnboundedReceiver<Input>,
    sender: mpsc::UnboundedSender<Input>,
    file_reader: handle::FileReader,
    pass: Pass,
    last_pass: Time,
    last_sign_of_life: Time,
    /// These make `/healthz` fail if the next pass is late, or if a cluster's decisions never end.
    deadlines: Vec<Deadline>,
    counters: Counters,
    silences: silences::Silences,
    pub(crate) page: Option<PageAddress>,
    /// The cluster and the name of each operation that a command follows, once for each command.
    attended: Vec<(String, String)>,
    /// The cluster of the one command that this daemon runs for. It then begins nothing else.
    pub only_for: Option<String>,
}

impl Daemon {
    pub(crate) fn new(log: Log, ownership_key: OwnershipKey, host: Arc<dyn Host>) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        if let Some(mut chain) = log.unchecked() {
            let sender = sender.clone();
            std::thread::spawn(move || {
                chain.find_map(Result::err).map(|error| _ = sender.send(Input::Damaged(error)))
            });
        }
        let absence = log.state().absence(log.last_sign_of_life());
        let events = runtime::start_events(log.state(), absence, env!("CARGO_PKG_VERSION"), now());
        let mut daemon = Self {
            log,
            host,
            ownership_key,
            declared: BTreeMap::new(),
            rollouts: BTreeMap::new(),
            fleet_wake: None,
            files: FileState::default(),
            runtimes: BTreeMap::new(),
            last_generation: 0,
            decisions: BTreeMap::new(),
            head: Arc::default(),
            inbox,
            sender,
            file_reader: Default::default(),
            pass: Pass::default(),
            last_pass: now(),
            last_sign_of_life: Time::default(),
            deadlines: vec![pass::deadline()],
            counters: Counters::default(),
            silences: Default::default(),
            page: None,
            attended: Vec::new(),
            only_for: None,
        };
        daemon.stage(None, events, now());
        daemon
    }

    pub fn state(&self) -> &State {
        self.log.state()
    }

    /// The latest decision about each cluster.
    pub fn decisions(&self) -> &BTreeMap<String, Decision> {
        &self.decisions
    }

    pub(crate) fn silence_tasks(&self) -> tokio_util::task::TaskTracker {
        self.silences.tasks.clone()
    }

    /// Stops all work and records that. A step that is open is continued at the next start.
    pub fn stop(mut self) -> Result<Pass, store::Error> {
        self.runtimes.clear();
        self.stage(None, vec![Event::DaemonStopped.because(None)], now());
        self.log.commit().map(|()| self.pass)
    }

    /// Applies events to the state. They reach the disk with the next commit.
    fn stage(&mut self, cluster: Option<&str>, proposals: Vec<Proposal>, now: Time) {
        for proposal in proposals {
            self.log.stage(cluster, proposal, now, |before, record| {
                self.pass.records.push((record.clone(), narrate(before, record)))
            });
        }
    }
}
