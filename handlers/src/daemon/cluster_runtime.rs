//! One cluster's observers and running tasks, kept in line with the engine's latest decision.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, path::PathBuf, sync::Arc, time::Duration};

use driftlog_engine::{
    decide::{Decision, DeclaredConfig, GateWatch, Outage, Readings, Report, Task, Watch},
    log::Anchor,
    runtime::{TaskId, TaskSet},
};
use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Host;
use crate::{
    clients::{
        credentials::Access,
        kubernetes,
        talos::{self, TalosClient},
    },
    executor::local::LocalSteps,
    now,
    observers::{self, PollSchedule, Update, UpdateSender, WatchRequest},
};

const CLOSE_POLL: Duration = Duration::from_secs(1);

/// Longer, because it lists every Node.
const CLOSE_RELIST: Duration = Duration::from_secs(5);

/// Keeps a task that panics every time from spinning.
const RESTART_AFTER: Duration = Duration::from_secs(1);

struct Observer {
    wishes: watch::Sender<WatchRequest>,
    _task: AbortOnDropHandle<()>,
}

impl Observer {
    fn spawn<F: Future<Output = ()> + Send + 'static>(
        close: Duration,
        observe: impl Fn(PollSchedule) -> F + Send + 'static,
    ) -> Self {
        let (wishes, schedule) = PollSchedule::new(close);
        let observing = async move {
            while AssertUnwindSafe(observe(schedule.clone())).catch_unwind().await.is_err() {
                tokio::time::sleep(RESTART_AFTER).await;
            }
        };
        Self { wishes, _task: AbortOnDropHandle::new(tokio::spawn(observing)) }
    }

    fn wish(&self, new: Watch) {
        self.wishes.send_if_modified(|(watch, _)| std::mem::replace(watch, new) != new);
    }

    fn trigger(&self) {
        self.wishes.send_modify(|(_, triggers)| *triggers += 1);
    }
}

pub(crate) struct ClusterRuntime {
    pub access: Access,
    pub readings: Readings,
    pub talos: Arc<TalosClient>,
    /// The client that the latest Kubernetes reading came through, so that tasks go where it looked.
    pub kubernetes: watch::Sender<Option<kube::Client>>,
    /// What `readings.declared_config` was made from.
    config: super::DeclaredSources,
    gate_observer: Option<(GateWatch, Observer)>,
    pub updates: UpdateSender,
    /// Where snapshots go that nobody asked for, such as the one before a restore.
    pub snapshot_folder: PathBuf,
    host: Arc<dyn Host>,
    cluster_observer: Observer,
    kubernetes_observer: Observer,
    access_observer: Observer,
    machine_observers: BTreeMap<String, Observer>,
    tasks: TaskSet<AbortOnDropHandle<()>>,
}

impl ClusterRuntime {
    pub fn new(access: Access, holder: String, host: Arc<dyn Host>, updates: UpdateSender) -> Self {
        let talos = Arc::new(TalosClient::new(access.talos.clone()));
        Self {
            readings: Readings { holder, ..Readings::default() },
            cluster_observer: Observer::spawn(CLOSE_RELIST, {
                let (talos, updates) = (talos.clone(), updates.clone());
                move |schedule| observers::talos::cluster(talos.clone(), schedule, updates.clone())
            }),
            kubernetes_observer: Observer::spawn(CLOSE_RELIST, {
                let (given, talos, updates) = (access.kubernetes.clone(), talos.clone(), updates.clone());
                move |schedule| {
                    let own_pod = kubernetes::OwnPod::from_env();
                    observers::kubernetes::cluster(
                        given.clone(),
                        talos.clone(),
                        own_pod,
                        schedule,
                        updates.clone(),
                    )
                }
            }),
            access_observer: Observer::spawn(PollSchedule::SLOW, {
                let (access, talos, updates) = (access.clone(), talos.clone(), updates.clone());
                move |schedule| {
                    observers::access::observe(access.clone(), talos.clone(), schedule, updates.clone())
                }
            }),
            machine_observers: BTreeMap::new(),
            kubernetes: watch::Sender::default(),
            config: None,
            snapshot_folder: PathBuf::new(),
            gate_observer: None,
            tasks: TaskSet::default(),
            access,
            talos,
            updates,
            host,
        }
    }

    pub fn declare_config(&mut self, sources: &super::DeclaredSources) {
        if self.config != *sources {
            self.config.clone_from(sources);
            self.readings.declared_config = sources
                .clone()
                .map(|sources| sources.and_then(|sources| DeclaredConfig::parse(&sources).map(Arc::new)));
            self.readings.compare_configs();
        }
    }

    pub fn hear(&mut self, update: Update) {
        match update {
            Update::Talos(reading) => {
                // The way to every machine has just changed.
                if self.readings.talos.as_ref().is_some_and(|before| before.is_ok() != reading.is_ok()) {
                    self.machine_observers
                        .values()
                        .chain([&self.access_observer])
                        .for_each(Observer::trigger);
                }
                let cut_off = self.readings.machines.iter().filter(|(_, sample)| {
                    reading.is_ok() && matches!(sample.result, Err(Outage::Endpoint(_)))
                });
                cut_off
                    .filter_map(|(address, _)| self.machine_observers.get(address))
                    .for_each(Observer::trigger);
                self.readings.talos = Some(reading);
            }
            Update::Machine(address, sample) if self.machine_observers.contains_key(&address) => {
                let no_way = matches!(sample.result, Err(Outage::Credentials(_) | Outage::Endpoint(_)));
                if self.readings.talos.as_ref().is_some_and(|talos| talos.is_ok() == no_way) {
                    self.cluster_observer.trigger();
                }
                self.readings.machines.insert(address, *sample);
                self.readings.compare_configs();
            }
            Update::Machine(..) => {}
            Update::Kubernetes(sample, connection) => {
                if let Some(connection) = &connection {
                    self.readings.own_node.clone_from(&connection.own_node);
                } else {
                    // They hold the client that failed. Whatever is still wanted starts again with the next.
                    self.tasks.stop_kubernetes_tasks();
                }
                self.kubernetes.send_replace(connection.map(|connection| connection.client));
                self.readings.set_kubernetes(*sample, now());
            }
            Update::Report(number, report) => self.hear_report(number, report),
            Update::Gates(reading) => {
                self.readings.gates = Some(reading).filter(|_| self.gate_observer.is_some())
            }
            Update::Access(reading) => self.readings.access = Some(reading),
            Update::Offer(input, offer) => {
                self.readings.offers.insert(input, offer);
                self.readings.compare_configs();
            }
            Update::CleanedUp(stage) => self.readings.cleaned_up = Some(stage),
            Update::KubernetesSeemsStale => self.kubernetes_observer.trigger(),
        }
    }

    fn hear_report(&mut self, number: u64, report: Report) {
        let is_final = report.is_final();
        if let Some(Task::Talos(step)) = self.tasks.report(number, report, &mut self.readings, now())
            && is_final
        {
            self.machine_observers.get(&step.address).into_iter().for_each(Observer::trigger);
        }
    }

    pub fn look_again(&self) {
        self.machine_observers
            .values()
            .chain([&self.cluster_observer, &self.kubernetes_observer])
            .for_each(Observer::trigger);
    }

    pub fn observe(&mut self, decision: &Decision) {
        self.talos.fall_back_on(&decision.control_planes);
        self.kubernetes_observer.wish(decision.kubernetes);
        self.access_observer.wish(Watch { after: decision.access_after, ..Watch::default() });
        self.cluster_observer.wish(Watch { closely: decision.kubernetes.closely, ..Watch::default() });
        if self.gate_observer.as_ref().map(|(watch, _)| watch) != decision.gates.as_ref() {
            let observe = |of: &GateWatch| {
                let (clients, of, updates) = (self.kubernetes.subscribe(), of.clone(), self.updates.clone());
                Observer::spawn(CLOSE_POLL, move |schedule| {
                    observers::gates::observe(clients.clone(), of.clone(), schedule, updates.clone())
                })
            };
            (self.gate_observer, self.readings.gates) =
                (decision.gates.as_ref().map(|of| (of.clone(), observe(of))), None);
        }
        self.gate_observer.iter().for_each(|(_, observer)| {
            observer.wish(Watch { after: decision.gates_after, closely: true, ..Watch::default() })
        });
        self.machine_observers.retain(|address, _| decision.machines.contains_key(address));
        self.readings.machines.retain(|address, _| decision.machines.contains_key(address));
        for (address, watch) in &decision.machines {
            let start = || {
                let (talos, address, updates) = (self.talos.clone(), address.clone(), self.updates.clone());
                Observer::spawn(CLOSE_POLL, move |schedule| {
                    observers::talos::machine(talos.clone(), address.clone(), schedule, updates.clone())
                })
            };
            self.machine_observers.entry(address.clone()).or_insert_with(start).wish(*watch);
        }
    }

    /// Everything up to `anchor` must be on disk.
    pub fn act(&mut self, decision: &Decision, anchor: &Anchor) {
        let mut tasks = std::mem::take(&mut self.tasks);
        tasks.stop_unwanted(decision, &mut self.readings, anchor.seq);
        tasks.start_missing(decision, |id, task| self.start(id, task, anchor));
        self.tasks = tasks;
    }

    pub fn chores(&self) -> LocalSteps {
        LocalSteps {
            cluster: self.updates.cluster.clone(),
            host: self.host.clone(),
            access: self.access.clone(),
            talos: self.talos.clone(),
            kubernetes: self.kubernetes.subscribe(),
            snapshot_folder: self.snapshot_folder.clone(),
        }
    }

    fn start(&self, number: TaskId, task: &Task, anchor: &Anchor) -> Option<AbortOnDropHandle<()>> {
        let (updates, host) = (self.updates.clone(), self.host.clone());
        let reports = self.updates.clone();
        let report = move |report| reports.send(Update::Report(number, report));
        // A step may have had its effect before the panic, so only a new attempt may run it again.
        let after_panic = match task.step() {
            Some(_) => {
                Report::Interrupted("driftlog hit a bug in this step. Its output has the place".into())
            }
            None => Report::Expired,
        };
        let report_panic = report.clone();
        let work = match (task.clone(), self.kubernetes.borrow().clone()) {
            (Task::Talos(step), _) => {
                let talos = self.talos.clone();
                async move { report(host.run_step(&updates.cluster, &step, &talos, &report).await) }.boxed()
            }
            (Task::Hook(step), _) => {
                async move { report(host.run_hook(&updates.cluster, &step, &report).await) }.boxed()
            }
            (Task::Local(chore), _) => {
                let chores = self.chores();
                async move { report(chores.run(&chore, &report).await) }.boxed()
            }
            (Task::Fetch(input), _) => {
                let chores = self.chores();
                async move {
                    chores
                        .keep_fetching(&input, |offer| updates.send(Update::Offer(input.clone(), offer)))
                        .await
                }
                .boxed()
            }
            (Task::Kubernetes(action), Some(client)) => {
                let stale = move || updates.send(Update::KubernetesSeemsStale);
                let own_pod = kubernetes::OwnPod::from_env();
                crate::executor::kubernetes::run(
                    client,
                    self.talos.clone(),
                    action,
                    anchor.clone(),
                    own_pod,
                    report,
                    stale,
                )
                .boxed()
            }
            (Task::Kubernetes(_), None) => return None,
            (Task::CleanUp(stage), _) => async move {
                host.clean_up(&updates.cluster, stage).await;
                updates.send(Update::CleanedUp(stage));
            }
            .boxed(),
        };
        let handle = tokio::spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                tokio::time::sleep(RESTART_AFTER).await;
                report_panic(after_panic);
            }
        });
        Some(AbortOnDropHandle::new(handle))
    }
}
