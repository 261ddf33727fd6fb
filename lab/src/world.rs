//! The simulation's one piece of shared state, and everything that follows from a change to it.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
};

use tokio::sync::watch;

use crate::{
    Error, Happening, PodRun, Truth,
    door::{Door, ReservedPort},
    error::Context,
    etcd::Member,
    files,
    kubernetes::{Access, Containers, Programs, storage::Storage},
    machine::{Machine, resources::Members, specs},
    scenario::{Scenario, StoragePlan, Timing},
    tasks::{Life, Tasks},
};

pub(crate) struct World {
    pub tasks: Tasks,
    pub timing: Timing,
    /// Straight to the API server. Nodes use it only while [`State::api_answers`].
    pub client: kube::Client,
    pub access: Access,
    pub containers: Containers,
    /// The endpoints: one for each control plane, in order, or else the load balancer.
    pub apid_doors: Vec<Door>,
    /// One for each machine, at its own address. Behind a load balancer they have Talos's own port and serve
    /// apid too. Otherwise they have the first endpoint's port, and serve only maintenance mode.
    pub node_doors: Vec<Door>,
    has_load_balancer: bool,
    pub storage_plan: StoragePlan,
    pub proxy_door: Door,
    /// The real control plane, which the lab owns.
    pub programs: OnceLock<Weak<Programs>>,
    /// Held while the real etcd is being replaced.
    pub restoring: tokio::sync::Mutex<()>,
    /// Signals that it was, after which resourceVersions have gone back.
    pub rewound: watch::Sender<()>,
    pub truth: watch::Sender<Truth>,
    truth_file: PathBuf,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

pub(crate) struct State {
    /// Control planes first. Never resized, so that an index stays good.
    pub machines: Vec<Machine>,
    pub etcd_members: Vec<Member>,
    pub etcd_restores: u32,
    pub raft_term: u64,
    pub api_outage: bool,
    pub storage: Storage,
    pub pod_runs: Vec<PodRun>,
    /// As Kubernetes has them.
    pub kube_proxy: Option<String>,
    pub core_dns: Option<String>,
    proxy_life: Life,
    /// Which control planes' API servers the proxy last led to.
    api_servers: Vec<bool>,
    members: Arc<Members>,
    /// None until the lab is ready: starting up is not part of the account.
    account: Option<Truth>,
    stopped: bool,
}

impl World {
    pub fn new(
        scenario: &Scenario,
        machines: Vec<Machine>,
        tasks: Tasks,
        client: kube::Client,
        access: Access,
        dir: &Path,
        talos_port: Option<ReservedPort>,
    ) -> Result<Arc<Self>, Error> {
        let founders =
            machines.iter().enumerate().filter_map(|(index, machine)| Member::of(index, machine, false));
        let state = State {
            etcd_members: founders.collect(),
            etcd_restores: 0,
            machines,
            raft_term: 1,
            api_outage: false,
            storage: Storage::default(),
            pod_runs: Vec::new(),
            kube_proxy: None,
            core_dns: None,
            proxy_life: Life::default(),
            api_servers: Vec::new(),
            members: Arc::default(),
            account: None,
            stopped: false,
        };
        let endpoints = if scenario.load_balancer { 1 } else { state.control_planes().count() };
        let apid_doors: Vec<_> = (0..endpoints).map(|_| Door::shut()).collect::<Result<_, _>>()?;
        let talos_door = talos_port.map(Door::on);
        let model = talos_door.as_ref().or(apid_doors.first());
        let world = Self {
            tasks,
            timing: scenario.timing,
            client,
            access,
            containers: Containers::new(dir)?,
            node_doors: state.machines.iter().filter_map(|_| model.map(Door::twin)).collect(),
            has_load_balancer: scenario.load_balancer,
            storage_plan: scenario.storage,
            apid_doors,
            programs: OnceLock::new(),
            restoring: Default::default(),
            rewound: watch::Sender::default(),
            proxy_door: Door::shut()?,
            truth: watch::Sender::default(),
            truth_file: dir.join("truth.json"),
            state: Mutex::new(state),
            changed: watch::Sender::default(),
        };
        Ok(Arc::new(world))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read<R>(&self, look: impl FnOnce(&State) -> R) -> R {
        look(&self.lock())
    }

    /// Resources, ports and `truth.json` all reflect the change before anyone can see it.
    pub fn change<R>(&self, edit: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.lock();
        let outcome = edit(&mut state);
        state.settle_etcd();
        state.refresh_resources();
        self.set_doors(&mut state);
        if let Err(error) = self.publish(&mut state) {
            tracing::error!(%error, "truth.json is out of date");
        }
        self.changed.send_replace(());
        outcome
    }

    pub async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut changes = self.changed.subscribe();
        while !self.read(&holds) && changes.changed().await.is_ok() {}
    }

    pub fn open_account(&self) -> Result<(), Error> {
        let mut state = self.lock();
        state.machines.iter_mut().for_each(|machine| machine.happenings.clear());
        state.account = Some(Truth::default());
        self.publish(&mut state)
    }

    pub fn stop(&self) {
        self.tasks.stop();
        self.containers.kill_all();
        self.change(|state| state.stopped = true);
    }

    /// The control plane that a new connection to that endpoint reaches.
    pub fn behind_endpoint(&self, state: &State, endpoint: usize) -> Option<usize> {
        if self.has_load_balancer {
            return state.control_planes().position(Machine::is_reachable);
        }
        state.machines[endpoint].is_reachable().then_some(endpoint)
    }

    fn set_doors(&self, state: &mut State) {
        for (endpoint, door) in self.apid_doors.iter().enumerate() {
            let behind = if state.stopped { None } else { self.behind_endpoint(state, endpoint) };
            door.set(behind.map(|index| &state.machines[index].link));
        }
        for (door, machine) in self.node_doors.iter().zip(&state.machines) {
            let listens =
                machine.boot.maintenance.is_some() || (self.has_load_balancer && machine.is_reachable());
            door.set_at(machine.plan.address, (listens && !state.stopped).then_some(&machine.link));
        }
        let api_is_up = state.api_answers() && !state.api_outage && !state.stopped;
        let api_servers: Vec<_> = state.control_planes().map(Machine::serves_kubernetes).collect();
        // Any connection may be the one to the API server that stopped.
        let one_stopped = state.api_servers.iter().zip(&api_servers).any(|(before, now)| *before && !now);
        state.api_servers = api_servers;
        if !api_is_up || one_stopped {
            std::mem::take(&mut state.proxy_life).end();
        }
        self.proxy_door.set(api_is_up.then_some(&state.proxy_life));
    }

    fn publish(&self, state: &mut State) -> Result<(), Error> {
        let Some(truth) = state.update_account().filter(|truth| *self.truth.borrow() != **truth) else {
            return Ok(());
        };
        let json = serde_json::to_vec_pretty(truth).cannot("encode the truth");
        let written = json.and_then(|json| files::write_public(&self.truth_file, json));
        self.truth.send_replace(truth.clone());
        written
    }
}

impl State {
    pub fn api_answers(&self) -> bool {
        self.has_quorum() && self.control_planes().any(Machine::serves_kubernetes)
    }

    pub fn api_answers_node(&self, index: usize) -> bool {
        self.api_answers() && !self.machines[index].isolated
    }

    fn refresh_resources(&mut self) {
        let mut members_changed = false;
        for machine in &mut self.machines {
            members_changed |= std::mem::take(&mut machine.membership_changed);
        }
        if members_changed {
            let members = self.machines.iter().filter_map(|machine| machine.member.clone());
            self.members =
                Arc::new(members.map(|member| (member.hostname.clone(), specs::member(&member))).collect());
        }
        let has_quorum = self.has_quorum();
        for machine in self.machines.iter_mut().filter(|machine| machine.powered) {
            machine.refresh_resources(has_quorum, &self.members);
        }
    }

    fn update_account(&mut self) -> Option<&Truth> {
        let has_quorum = self.has_quorum();
        let mut violations = self.skew_violations();
        let leader = self.etcd_leader().map(|leader| leader.plan.name.clone());
        let voters: Vec<_> = self.voters().map(|member| (member.machine, member.id)).collect();
        let truth = self.account.as_mut().filter(|_| !self.stopped)?;
        let (mut control_planes_down, mut workers_down) = (0, 0);
        for (index, machine) in self.machines.iter_mut().enumerate() {
            let seats = || voters.iter().filter(|(owner, _)| *owner == index);
            machine.record.etcd_member = seats().next().is_some();
            machine.record.maintenance = machine.boot.maintenance.is_some();
            machine.record.powered = machine.powered;
            // A machine that has left the cluster is missed only if etcd still counts on it.
            let is_missed = machine.in_cluster || seats().any(|(_, id)| Some(*id) != machine.etcd_id());
            let name = &machine.plan.name;
            let down = if machine.plan.control_plane { &mut control_planes_down } else { &mut workers_down };
            *down += u32::from(machine.counts_as_down && is_missed);
            let happenings = machine.happenings.drain(..);
            truth.timeline.extend(happenings.map(|what| Happening { node: name.clone(), what: what.into() }));
            violations.append(&mut machine.violations);
            let known = truth.nodes.entry(name.clone()).or_default();
            if machine.record.reboots > known.reboots {
                truth.reboot_order.push(name.clone());
            }
            if *known != machine.record {
                known.clone_from(&machine.record);
            }
        }
        truth.max_control_planes_down = truth.max_control_planes_down.max(control_planes_down);
        truth.max_workers_down = truth.max_workers_down.max(workers_down);
        if truth.pod_runs != self.pod_runs {
            truth.pod_runs.clone_from(&self.pod_runs);
        }
        for violation in violations {
            if !truth.violations.contains(&violation) {
                truth.violations.push(violation);
            }
        }
        truth.kube_proxy.clone_from(&self.kube_proxy);
        truth.core_dns.clone_from(&self.core_dns);
        truth.storage.clone_from(&self.storage.truth);
        truth.etcd_leader = leader;
        truth.etcd_restores = self.etcd_restores;
        truth.quorum_lost |= !has_quorum;
        Some(truth)
    }
}

/// One machine for as long as its power stays on, or stays off. Through it, work left over from an
/// earlier boot cannot touch a later one.
#[derive(Clone)]
pub(crate) struct Handle {
    pub world: Arc<World>,
    pub index: usize,
    pub life: Life,
    /// Ends sooner if the machine drops off the network.
    pub link: Life,
}

/// The machine has since been switched off or on.
#[derive(Debug)]
pub(crate) struct Gone;

impl Handle {
    pub fn new(world: &Arc<World>, index: usize, machine: &Machine) -> Self {
        Self { world: world.clone(), index, life: machine.life.clone(), link: machine.link.clone() }
    }

    /// The client for this node's requests, once a simulated API server could answer them.
    pub async fn reachable_client(&self) -> kube::Client {
        self.world.until(|state| state.api_answers_node(self.index)).await;
        self.world.client.clone()
    }

    /// Few calls change anything else, so this spares them the work that follows a change.
    pub fn log_call(&self, method: &str, roles: &[String]) {
        let mut state = self.world.lock();
        if self.life.is_over() {
            return;
        }
        let machine = &mut state.machines[self.index];
        machine.boot.journal.log_call(&machine.boot.system.version, method, roles);
        let is_news = machine.boot.journal.has_rolled_over != machine.record.log_rolled_over;
        drop(state);
        if is_news {
            self.world.change(|_| ());
        }
    }

    pub fn address(&self) -> Ipv4Addr {
        self.world.read(|state| state.machines[self.index].plan.address)
    }

    pub fn read<R>(&self, look: impl FnOnce(&Machine) -> R) -> Result<R, Gone> {
        self.read_cluster(|state| look(&state.machines[self.index]))
    }

    pub fn read_cluster<R>(&self, look: impl FnOnce(&State) -> R) -> Result<R, Gone> {
        self.world.read(|state| if self.life.is_over() { Err(Gone) } else { Ok(look(state)) })
    }

    pub fn change<R>(&self, edit: impl FnOnce(&mut Machine) -> R) -> Result<R, Gone> {
        self.change_cluster(|state| edit(&mut state.machines[self.index]))
    }

    pub fn change_cluster<R>(&self, edit: impl FnOnce(&mut State) -> R) -> Result<R, Gone> {
        self.world.change(|state| if self.life.is_over() { Err(Gone) } else { Ok(edit(state)) })
    }

    pub fn spawn<F>(&self, task: impl FnOnce(Handle) -> F)
    where
        F: Future<Output = Result<(), Gone>> + Send + 'static,
    {
        let (life, task) = (self.life.clone(), Box::pin(task(self.clone())));
        self.world.tasks.spawn(async move { life.limit(task).await });
    }
}
