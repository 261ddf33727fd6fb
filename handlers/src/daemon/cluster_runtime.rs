//! One cluster's observers and running tasks, kept in line with the engine's latest decision.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use driftlog_engine::{
    decide::{Decision, GateWatch, LocalAction, Outage, Readings, Task, Watch},
    log::Anchor,
    model::Component,
    runtime::{DeclaredSources, TaskId, TaskSet},
    spec::Schematics,
    state::State,
};
use futures::FutureExt;
use tokio::sync::watch;
use tracing::{Span, debug_span, field::Empty};

use super::{
    Host,
    config_loader::ConfigLoader,
    schematics::{after_registering, needed_for},
    spawn::{Observer, TaskHandle, task_span},
};
use crate::{
    clients::{credentials::Access, kubernetes::OwnPod, talos::TalosClient},
    executor::{self, local::LocalSteps, previous_configs::PreviousConfigs},
    now,
    observers::{self, PollSchedule, Update, UpdateSender},
};

/// How often a machine or a gate is read while the engine watches it closely.
const CLOSE_POLL: Duration = Duration::from_secs(1);

/// The same for the cluster as a whole. It is longer, because each read lists every Node.
const CLOSE_RELIST: Duration = Duration::from_secs(5);

pub(crate) struct ClusterRuntime {
    /// Tells this runtime's updates from those of an earlier one for the same cluster.
    pub generation: u64,
    pub access: Access,
    pub readings: Readings,
    pub talos: Arc<TalosClient>,
    /// The client of the latest Kubernetes reading, so that tasks act on the cluster that was observed.
    pub kubernetes: watch::Sender<Option<kube::Client>>,
    /// Where snapshots go that nobody asked for, such as the one before a restore.
    pub snapshot_folder: PathBuf,
    pub configs: ConfigLoader,
    /// Each schematic that has been declared as a file.
    pub schematics: Schematics,
    updates: UpdateSender,
    host: Arc<dyn Host>,
    span: Span,
    cluster_observer: Observer,
    kubernetes_observer: Observer,
    access_observer: Observer,
    gate_observer: Option<(GateWatch, Observer)>,
    /// By address.
    machine_observers: BTreeMap<String, Observer>,
    tasks: TaskSet<TaskHandle>,
    /// It is true at the start, because an earlier process may have left some.
    may_have_kept_configs: bool,
}

pub(super) fn cluster_span(name: &str) -> Span {
    debug_span!(parent: None, "cluster", id = %name)
}

impl ClusterRuntime {
    pub fn new(access: Access, host: Arc<dyn Host>, updates: UpdateSender) -> Self {
        let talos = Arc::new(TalosClient::new(access.talos.clone()));
        let span = cluster_span(&updates.cluster);
        Self {
            cluster_observer: Observer::spawn(&span, CLOSE_RELIST, {
                let (talos, updates) = (talos.clone(), updates.clone());
                move |schedule| observers::talos::cluster(talos.clone(), schedule, updates.clone())
            }),
            kubernetes_observer: Observer::spawn(&span, CLOSE_RELIST, {
                let (given, talos, updates) = (access.kubernetes.clone(), talos.clone(), updates.clone());
                move |schedule| {
                    let (given, talos) = (given.clone(), talos.clone());
                    observers::kubernetes::cluster(
                        given,
                        talos,
                        OwnPod::from_env(),
                        schedule,
                        updates.clone(),
                    )
                }
            }),
            access_observer: Observer::spawn(&span, PollSchedule::SLOW, {
                let (access, talos, updates) = (access.clone(), talos.clone(), updates.clone());
                move |schedule| {
                    observers::access::observe(access.clone(), talos.clone(), schedule, updates.clone())
                }
            }),
            generation: 0,
            readings: Readings::default(),
            machine_observers: BTreeMap::new(),
            kubernetes: watch::Sender::default(),
            configs: ConfigLoader::default(),
            schematics: Schematics::new(),
            snapshot_folder: PathBuf::new(),
            gate_observer: None,
            tasks: TaskSet::default(),
            may_have_kept_configs: true,
            access,
            talos,
            updates,
            host,
            span,
        }
    }

    /// Call before each decision.
    pub fn follow(&mut self, sources: &DeclaredSources, state: &State) {
        self.readings.follow_state(state, &self.updates.cluster);
        self.configs.declare(sources, &mut self.readings);
        self.configs.follow_state(state, &self.updates, &mut self.readings);
    }

    /// Puts an update into the readings, and triggers the observers whose readings it shows to be out of date.
    pub fn handle(&mut self, update: Update) {
        match update {
            Update::Talos(reading) => {
                // Every machine is reached through the Talos endpoints, which have just failed or come back.
                if self.readings.talos.as_ref().is_some_and(|before| before.is_ok() != reading.is_ok()) {
                    self.machine_observers.values().for_each(Observer::trigger);
                    self.access_observer.trigger();
                }
                for (address, sample) in &self.readings.machines {
                    if reading.is_ok() && matches!(sample.result, Err(Outage::Endpoint(_))) {
                        self.machine_observers.get(address).inspect(|observer| observer.trigger());
                    }
                }
                self.readings.talos = Some(reading);
            }
            Update::Machine(address, sample) => {
                let Some(observer) = self.machine_observers.get_mut(&address) else { return };
                if let Ok(machine) = &sample.result {
                    // A field that is recorded twice is printed twice, so the span is given up after this.
                    std::mem::replace(&mut observer.span, Span::none())
                        .record("id", tracing::field::display(&machine.name));
                }
                let is_cut_off = matches!(sample.result, Err(Outage::Credentials(_) | Outage::Endpoint(_)));
                if self.readings.talos.as_ref().is_some_and(|talos| talos.is_ok() == is_cut_off) {
                    self.cluster_observer.trigger();
                }
                self.readings.machines.insert(address, *sample);
                self.readings.compare_configs();
            }
            Update::Kubernetes(sample, connection) => {
                match &connection {
                    Some(connection) => {
                        self.readings.own_node.clone_from(&connection.own_node);
                        self.readings.own_volume_is_attached = connection.own_volume_is_attached;
                    }
                    None => self.tasks.stop_kubernetes_tasks(),
                }
                self.kubernetes.send_replace(connection.map(|connection| connection.client));
                self.readings.set_kubernetes(*sample, now());
            }
            Update::Report(id, report) => {
                let is_final = report.is_final();
                let task = self.tasks.report(id, report, &mut self.readings, now());
                if is_final && let Some(Task::Talos(step)) = task {
                    self.machine_observers.get(&step.address).inspect(|observer| observer.trigger());
                }
            }
            Update::Gates(reading) => self.readings.gates = self.gate_observer.is_some().then_some(reading),
            Update::Access(reading) => self.readings.access = Some(reading),
            Update::Offer(input, offer) => {
                self.readings.offers.insert(input, offer);
                self.readings.compare_configs();
            }
            Update::Rendered(rendered) => self.configs.handle(rendered, &mut self.readings),
            Update::CleanedUp(stage) => self.readings.cleaned_up = Some(stage),
            Update::KubernetesSeemsStale => self.kubernetes_observer.trigger(),
        }
    }

    /// Reads the cluster and every machine again now.
    pub fn refresh(&self) {
        self.configs.refresh();
        let of_the_cluster = [&self.cluster_observer, &self.kubernetes_observer];
        self.machine_observers.values().chain(of_the_cluster).for_each(Observer::trigger);
    }

    /// Starts and stops observers, and tells each how fresh its readings must be.
    pub fn observe(&mut self, decision: &Decision) {
        self.talos.fall_back_on(&decision.control_planes);
        self.kubernetes_observer.request(decision.kubernetes);
        self.access_observer.request(Watch { after: decision.access_after, ..Watch::default() });
        self.cluster_observer.request(Watch { closely: decision.kubernetes.closely, ..Watch::default() });
        if self.gate_observer.as_ref().map(|(gates, _)| gates) != decision.gates.as_ref() {
            self.readings.gates = None;
            self.gate_observer = decision.gates.clone().map(|gates| {
                let (clients, updates) = (self.kubernetes.subscribe(), self.updates.clone());
                let watched = gates.clone();
                let observer = Observer::spawn(&self.span, CLOSE_POLL, move |schedule| {
                    observers::gates::observe(clients.clone(), watched.clone(), schedule, updates.clone())
                });
                (gates, observer)
            });
        }
        if let Some((_, observer)) = &self.gate_observer {
            observer.request(Watch { after: decision.gates_after, closely: true, ..Watch::default() });
        }
        self.machine_observers.retain(|address, _| decision.machines.contains_key(address));
        self.readings.machines.retain(|address, _| decision.machines.contains_key(address));
        for (address, watch) in &decision.machines {
            let start = || {
                let span = debug_span!(parent: &self.span, "node", %address, id = Empty);
                let (talos, address, updates) = (self.talos.clone(), address.clone(), self.updates.clone());
                Observer::spawn(&span, CLOSE_POLL, move |schedule| {
                    observers::talos::machine(talos.clone(), address.clone(), schedule, updates.clone())
                })
            };
            self.machine_observers.entry(address.clone()).or_insert_with(start).request(*watch);
        }
    }

    /// Starts and stops tasks. Everything up to `anchor` must be on disk.
    pub fn act(&mut self, decision: &Decision, state: &State, anchor: &Anchor) {
        let mut tasks = std::mem::take(&mut self.tasks);
        tasks.stop_unwanted(decision, &mut self.readings, anchor.seq);
        tasks.start_missing(decision, |id, task| self.start(id, task, state, anchor));
        self.tasks = tasks;
        let may_revert = state.may_revert(&self.updates.cluster);
        if std::mem::replace(&mut self.may_have_kept_configs, may_revert) && !may_revert {
            self.previous_configs().discard();
        }
    }

    fn previous_configs(&self) -> PreviousConfigs {
        PreviousConfigs::new(&self.snapshot_folder, &self.updates.cluster)
    }

    pub fn local_steps(&self) -> LocalSteps {
        LocalSteps {
            cluster: self.updates.cluster.clone(),
            host: self.host.clone(),
            access: self.access.clone(),
            talos: self.talos.clone(),
            kubernetes: self.kubernetes.subscribe(),
            snapshot_folder: self.snapshot_folder.clone(),
        }
    }

    /// Returns `None` for a Kubernetes task while there is no connection to Kubernetes.
    fn start(&self, id: TaskId, task: &Task, state: &State, anchor: &Anchor) -> Option<TaskHandle> {
        let (updates, host, talos) = (self.updates.clone(), self.host.clone(), self.talos.clone());
        let (reports, local) = (self.updates.clone(), self.local_steps());
        let report = move |report| {
            tracing::debug!(?report, "task reported");
            reports.send(Update::Report(id, report));
        };
        let report_panic = report.clone();
        let work = match task.clone() {
            Task::Talos(step) => {
                let previous = self.previous_configs();
                let schematic = needed_for(step.action.installer_image(), &self.schematics);
                Box::pin(async move {
                    report(match previous.prepare(step).await {
                        Ok(step) => {
                            after_registering(
                                schematic,
                                host.run_step(&updates.cluster, &step, &talos, &report),
                            )
                            .await
                        }
                        Err(error) => error.into(),
                    })
                })
            }
            Task::Hook(step) => {
                async move { report(host.run_hook(&updates.cluster, &step, &report).await) }.boxed()
            }
            Task::Local(step) => {
                let joining =
                    if let LocalAction::Join { config, .. } = &step.action { Some(&config.0) } else { None };
                let image = joining.and_then(|config| config.image(Component::Installer));
                let schematic = needed_for(image, &self.schematics);
                async move { report(after_registering(schematic, local.run(&step, &report)).await) }.boxed()
            }
            Task::Fetch(input) => Box::pin(async move {
                local.keep_fetching(&input, |offer| updates.send(Update::Offer(input.clone(), offer))).await
            }),
            Task::Kubernetes(action) => {
                let (client, own_pod) = (self.kubernetes.borrow().clone()?, OwnPod::from_env());
                let stale = move || updates.send(Update::KubernetesSeemsStale);
                executor::kubernetes::run(client, talos, action, anchor.clone(), own_pod, report, stale)
                    .boxed()
            }
            Task::CleanUp(stage) => Box::pin(async move {
                host.clean_up(&updates.cluster, stage).await;
                updates.send(Update::CleanedUp(stage));
            }),
        };
        let span = task_span(&self.span, task, state, &self.updates.cluster);
        Some(TaskHandle::spawn(task, span, work, report_panic))
    }
}
