//! Starts and stops a lab, and lets a test play fate or the person at the console.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;

use crate::{
    Error, Fault, Kubernetes, Scenario, Truth, apid,
    error::Context,
    files,
    kubernetes::{self, Access, ControlPlane},
    machine::{Machine, config::ClusterIdentity, power},
    pki::{Authority, YEAR},
    tasks::Tasks,
    world::{Handle, World},
};

/// A running lab. Dropping it ends its tasks and child processes.
pub struct Lab {
    world: Arc<World>,
    talos_authority: Authority,
    control_plane: Option<ControlPlane>,
    ready_file: PathBuf,
}

impl Lab {
    /// Starts a lab on the current runtime, and returns once `dir/ready` is written.
    pub async fn start(scenario: &Scenario, dir: &Path, kubernetes: Kubernetes) -> Result<Lab, Error> {
        fs::create_dir_all(dir).cannot(format_args!("create {}", dir.display()))?;
        let ready_file = dir.join("ready");
        files::remove(&ready_file)?;

        let (tasks, access) = (Tasks::on_current_runtime(), Access::new()?);
        let client = access.direct_client()?;
        let cluster = ClusterIdentity::random();
        let machines = scenario.nodes.iter().map(|plan| Machine::new(plan, &cluster, &scenario.kubernetes));
        let machines = machines.collect::<Result<_, _>>()?;
        let talos_authority = Authority::new("talos", &rcgen::PKCS_ED25519)?;
        let world = World::new(scenario, machines, tasks, client, access, dir.join("truth.json"))?;
        // From here on, a failure or a cancelled start is cleaned up by `Drop`.
        let mut lab = Lab { world: world.clone(), talos_authority, control_plane: None, ready_file };

        apid::serve(&world, &lab.talos_authority)?;
        let control_plane =
            lab.control_plane.insert(ControlPlane::start(kubernetes, &world, scenario, dir).await?);
        kubernetes::serve_proxy(&world);
        kubernetes::follow_nodes(&world);
        for index in 0..scenario.nodes.len() {
            power::start(&world, index);
        }
        let nodes_registered = world.until(|state| {
            state
                .machines
                .iter()
                .all(|machine| machine.registered && machine.boot.node_ready == machine.powered)
        });
        control_plane.wait_for("the nodes to register", nodes_registered).await?;
        control_plane.wait_for_controllers(&world).await?;

        world.open_account()?;
        files::write_secret(&dir.join("talosconfig"), lab.talosconfig(&["os:admin"], YEAR)?)?;
        files::write_secret(&dir.join("kubeconfig"), world.access.kubeconfig(world.proxy_door.address())?)?;
        files::write_public(&dir.join("cluster.yaml"), files::cluster_spec(scenario))?;
        files::write_public(&lab.ready_file, "")?;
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

    /// The text of a fresh talosconfig with up to two roles. With a zero `valid_for` it has already expired.
    pub fn talosconfig(&self, roles: &[&str], valid_for: Duration) -> Result<String, Error> {
        apid::talosconfig(&self.world, &self.talos_authority, roles, valid_for)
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
            let mut machines = state.machines.iter_mut().enumerate();
            let (index, machine) = machines
                .find(|(_, machine)| machine.plan.name == node || machine.hostname == node)
                .ok_or_else(|| Error::invalid(format!("the lab has no node named {node:?}")))?;
            Ok((edit(machine)?, Handle::new(&self.world, index, machine)))
        })
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.world.stop();
        if let Err(error) = files::remove(&self.ready_file) {
            tracing::warn!(%error, "the stopped lab still looks ready");
        }
    }
}
