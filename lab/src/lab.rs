//! Starts and stops a lab, and lets a test play fate or the person at the console.

mod machines;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;

use crate::{
    Error, Fault, Kubernetes, Scenario, Truth, apid,
    door::ReservedPort,
    factory::Factory,
    files,
    kubernetes::{self, Access, ControlPlane, TalosAccounts, audit},
    machine::image::Flavour,
    machine::{
        Machine,
        config::{CLUSTER_NAME, CORE_DNS, ClusterIdentity, KUBE_PROXY},
        power,
    },
    pki::YEAR,
    tasks::Tasks,
    world::{Handle, State, World},
};

const READY_FILE: &str = "ready";

/// A running lab. Dropping it ends its tasks and child processes.
pub struct Lab {
    world: Arc<World>,
    cluster: ClusterIdentity,
    talos_accounts: Option<Arc<TalosAccounts>>,
    control_plane: Option<ControlPlane>,
    dir: PathBuf,
}

impl Lab {
    /// Starts a lab on the current runtime, and returns once `dir/ready` is written.
    pub async fn start(scenario: &Scenario, dir: &Path, kubernetes: Kubernetes) -> Result<Lab, Error> {
        kubernetes.check(scenario)?;
        files::create_dir(dir)?;
        files::remove(&dir.join(READY_FILE))?;

        let (tasks, access) = (Tasks::on_current_runtime(), Access::new()?);
        let client = access.direct_client()?;
        let cluster = ClusterIdentity::random()?;
        let talos_port = scenario.load_balancer.then(ReservedPort::in_free_network).transpose()?;
        let mut scenario = scenario.clone();
        if let Some(port) = &talos_port {
            scenario.nodes.iter_mut().for_each(|plan| plan.address = port.neighbour(plan.address));
        }
        if let Some(first) = &scenario.factory {
            let factory = Factory::start(first, &tasks).await?;
            for plan in &mut scenario.nodes {
                plan.installer = format!("{}/metal-installer/{}", factory.address, first.id());
                plan.flavour = Flavour::of(&plan.installer).map_err(Error::invalid)?;
            }
            scenario.running_factory = Some(factory);
        }
        let scenario = &scenario;
        let machines = scenario.nodes.iter().map(|plan| Machine::new(plan, &cluster, scenario));
        let machines = machines.collect::<Result<_, _>>()?;
        let world = World::new(scenario, machines, tasks, client, access, dir, talos_port)?;
        let talos_accounts =
            scenario.talos_api_access.as_ref().map(|allowed| TalosAccounts::new(&world, allowed));
        // From here on, a failure or a cancelled start is cleaned up by `Drop`.
        let mut lab =
            Lab { world: world.clone(), cluster, talos_accounts, control_plane: None, dir: dir.into() };
        scenario.images.iter().for_each(|(image, program)| lab.provide_image(image, program));

        apid::serve(&world);
        let control_plane =
            lab.control_plane.insert(ControlPlane::start(kubernetes, &world, scenario, dir).await?);
        kubernetes::serve_proxy(&world);
        kubernetes::follow_nodes(&world);
        kubernetes::addons::follow_addons(&world);
        for index in 0..scenario.nodes.len() {
            power::start(&world, index);
        }
        let settled = world.until(|state| state.machines.iter().all(|machine| has_settled(state, machine)));
        control_plane.wait_for("the nodes to register", settled).await?;
        control_plane.wait_for_controllers(&world).await?;
        control_plane
            .wait_for("the virtual nodes", kubernetes::virtual_nodes::start(&world, &scenario.virtual_nodes))
            .await?;
        control_plane.wait_for("the storage stand-ins", kubernetes::storage::start(&world)).await?;
        if let Some(accounts) = &lab.talos_accounts {
            control_plane.wait_for("Talos's ServiceAccount resource", accounts.clone().start()).await?;
        }

        world.open_account()?;
        files::write_secret(&dir.join("talosconfig"), lab.talosconfig(&["os:admin"], YEAR)?)?;
        files::write_secret(&dir.join("kubeconfig"), lab.kubeconfig_valid_for(YEAR)?)?;
        files::write_public(&dir.join("cluster.yaml"), files::cluster_spec(scenario))?;
        files::write_public(&dir.join(READY_FILE), "")?;
        Ok(lab)
    }

    pub fn truth(&self) -> Truth {
        self.world.truth.borrow().clone()
    }

    /// The lab stands still while a value is borrowed from the receiver, so let go of it soon.
    pub fn watch_truth(&self) -> watch::Receiver<Truth> {
        self.world.truth.subscribe()
    }

    /// A cluster admin that talks straight to the API server, so that no outage touches it.
    pub fn admin(&self) -> kube::Client {
        self.world.client.clone()
    }

    /// `Unreachable` and `EtcdDown` take effect at once; the others when their occasion comes.
    pub fn add_fault(&self, node: &str, fault: Fault) -> Result<(), Error> {
        let cut_off = self.change_machine(node, |machine| {
            if fault == Fault::EtcdDown && !machine.plan.control_plane {
                return Err(Error::invalid(format!("{node} is a worker, and runs no etcd")));
            }
            if fault == Fault::ComponentFails && !machine.plan.control_plane {
                return Err(Error::invalid(format!("{node} is a worker, and runs no API server")));
            }
            machine.faults.insert(fault);
            Ok((fault == Fault::Unreachable).then(|| machine.cut_off()))
        })?;
        if let (Some(was_powered), off) = cut_off {
            power::stay_unreachable(&off, was_powered);
        }
        Ok(())
    }

    /// Also undoes what the fault did: a node that it kept down boots, and a Node turns Ready.
    pub fn clear_fault(&self, node: &str, fault: Fault) -> Result<(), Error> {
        if let (true, off) = self.change_machine(node, |machine| Ok(machine.cure(fault)))? {
            power::boot(&off);
        }
        Ok(())
    }

    /// A person at the console boots the node, up or down, into its other image.
    pub fn boot_other_slot(&self, node: &str) -> Result<(), Error> {
        let (was_powered, off) = self.change_machine(node, |machine| {
            machine
                .reset_into_other_slot()
                .ok_or_else(|| Error::invalid(format!("{node} has only one image")))
        })?;
        if was_powered {
            power::record_leftovers(&off);
        }
        power::boot(&off);
        Ok(())
    }

    /// While `out`, the Kubernetes proxy drops and refuses connections, as when a VIP moves.
    pub fn set_api_outage(&self, out: bool) {
        self.world.change(|state| state.api_outage = out);
    }

    /// While `crashes`, a component that starts from this image exits at once, on every node.
    pub fn set_image_crashes(&self, image: &str, crashes: bool) {
        self.world.change(|state| {
            state
                .machines
                .iter_mut()
                .for_each(|machine| machines::toggle(&mut machine.crashing_images, image, crashes));
        });
    }

    /// While `rebuilding`, Longhorn deletes no instance manager's budget.
    pub fn set_longhorn_rebuilding(&self, rebuilding: bool) {
        self.world.change(|state| state.storage.holds.rebuild = rebuilding);
    }

    /// While `recovering`, Rook's budgets let no further OSD go.
    pub fn set_ceph_recovering(&self, recovering: bool) {
        self.world.change(|state| state.storage.holds.recovery = recovering);
    }

    /// The text of a fresh talosconfig with up to two roles. With a zero `valid_for` it has already expired.
    pub fn talosconfig(&self, roles: &[&str], valid_for: Duration) -> Result<String, Error> {
        apid::talosconfig(&self.world, CLUSTER_NAME, roles, valid_for)
    }

    /// The same for `os:admin`.
    pub fn talosconfig_valid_for(&self, valid_for: Duration) -> Result<String, Error> {
        self.talosconfig(&["os:admin"], valid_for)
    }

    /// The text of a fresh kubeconfig for a cluster admin. With a zero `valid_for` it has already expired.
    pub fn kubeconfig_valid_for(&self, valid_for: Duration) -> Result<String, Error> {
        self.world.access.kubeconfig(self.world.proxy_door.address(), valid_for)
    }

    /// The text of the machine config that the node runs, or last ran.
    pub fn active_config(&self, node: &str) -> Result<String, Error> {
        self.world.read(|state| Ok(state.machines[index_of(state, node)?].configs.active.text.clone()))
    }

    /// Saves and activates a whole config, as a person's `talosctl apply-config` would.
    pub fn apply_config(&self, node: &str, text: &str) -> Result<(), Error> {
        let config = std::sync::Arc::new(
            crate::machine::config::Config::parse(text.as_bytes()).map_err(Error::invalid)?,
        );
        let apply = |machine: &mut Machine| {
            machine.record.config_applies += 1;
            machine.record.apply_modes.push("no-reboot".into());
            machine.happenings.push("apply");
            machine.save(config.clone());
            machine.activate(config);
            Ok(())
        };
        self.change_machine(node, apply).map(drop)
    }

    /// The text of the machine config that its next boot starts with.
    pub fn saved_config(&self, node: &str) -> Result<String, Error> {
        self.world.read(|state| Ok(state.machines[index_of(state, node)?].configs.saved.text.clone()))
    }

    /// A random word that is in every secret of the generated configs: in tokens as it is, in keys under base64.
    pub fn secret_marker(&self) -> &str {
        &self.cluster.marker
    }

    /// What to search output for: the marker, and each of those secrets as the configs spell it.
    pub fn secret_values(&self) -> Vec<String> {
        self.cluster.secret_values()
    }

    /// Returns once every Talos ServiceAccount's Secret holds a new certificate.
    pub async fn renew_service_accounts(&self) {
        if let Some(accounts) = &self.talos_accounts {
            accounts.renew().await;
        }
    }

    /// From now on, a container of this image is run as a local process, with `program` as its entrypoint.
    pub fn provide_image(&self, image: &str, program: &Path) {
        self.world.containers.set_image(image, Some(program));
    }

    /// Running containers go on, but no other can pull the image.
    pub fn withdraw_image(&self, image: &str) {
        self.world.containers.set_image(image, None);
    }

    /// Where a PersistentVolumeClaim's data is, once a pod has mounted it.
    pub fn claim_dir(&self, namespace: &str, claim: &str) -> PathBuf {
        self.world.containers.claim_dir(namespace, claim)
    }

    /// The output of every run of the matching pods, deleted ones included, oldest pod first.
    pub fn pod_logs(&self, namespace: &str, name_prefix: &str) -> String {
        self.world.containers.logs(namespace, name_prefix)
    }

    /// The host's id for the process of a running pod.
    pub fn pod_pid(&self, namespace: &str, name: &str) -> Option<u32> {
        self.world.containers.pid(namespace, name)
    }

    /// Plays the OOM killer. Tells whether there was a process to kill.
    pub fn kill_pod(&self, namespace: &str, name: &str) -> bool {
        self.world.containers.kill_for_memory(namespace, name)
    }

    /// The matching users' writes to Kubernetes, in order, as `verb resource namespace/name code`.
    /// Requests through [`Lab::admin`] are not recorded.
    pub fn api_writes(&self, user_prefix: &str) -> Vec<String> {
        audit::writes(&self.dir, user_prefix)
    }

    /// Likewise their requests of any verb that were answered with 403.
    pub fn api_denials(&self, user_prefix: &str) -> Vec<String> {
        audit::denials(&self.dir, user_prefix)
    }

    /// Like dropping it, but also waits until every task has ended.
    pub async fn stop(self) {
        let tasks = self.world.tasks.clone();
        tasks.stop();
        // Waiting for child processes blocks. Should the runtime be shutting down, it drops the lab itself.
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
        tasks.ended().await;
    }

    fn change_machine<R>(
        &self,
        node: &str,
        edit: impl FnOnce(&mut Machine) -> Result<R, Error>,
    ) -> Result<(R, Handle), Error> {
        self.world.change(|state| {
            let index = index_of(state, node)?;
            let machine = &mut state.machines[index];
            Ok((edit(machine)?, Handle::new(&self.world, index, machine)))
        })
    }
}

/// Whether Kubernetes shows all that the machine has to put there at its start.
fn has_settled(state: &State, machine: &Machine) -> bool {
    if !machine.configured {
        return true;
    }
    if machine.configs.active.skips_node_registration() {
        return machine.record.up || !machine.is_reachable();
    }
    let boot = &machine.boot;
    let addons = [(KUBE_PROXY, &state.kube_proxy), (CORE_DNS, &state.core_dns)];
    let has_bootstrapped = boot.mirrored
        && boot.manifests_tried
        && addons.iter().all(|(id, version)| version.is_some() || !boot.manifests.contains_key(*id));
    machine.registered
        && boot.node_ready == (machine.is_reachable() && !machine.is_broken())
        && (has_bootstrapped || !machine.plan.control_plane || !machine.is_reachable())
}

/// By the name that it started with, or else its hostname.
fn index_of(state: &State, node: &str) -> Result<usize, Error> {
    let started_as = state.machines.iter().position(|machine| machine.plan.name == node);
    started_as
        .or_else(|| state.machines.iter().position(|machine| machine.hostname == node))
        .ok_or_else(|| Error::invalid(format!("the lab has no node named {node:?}")))
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.world.stop();
        if let Err(error) = files::remove(&self.dir.join(READY_FILE)) {
            tracing::warn!(%error, "the stopped lab still looks ready");
        }
    }
}
