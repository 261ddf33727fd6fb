//! The sequences that take a machine out of service: reset and shutdown.

use super::{
    Machine, Stage,
    disk::Disk,
    power::{self, RebootMode},
    sequence::{self, Sequence},
};
use crate::{
    Fault, Reset,
    etcd::{Storage, membership},
    kubernetes::{drain, kubelet},
    world::{Gone, Handle},
};

/// What `Reset::wiped` holds for the whole system disk.
pub(crate) const WHOLE_DISK: &str = "ALL";
pub(crate) const PARTITIONS: [&str; 3] = ["EPHEMERAL", "META", "STATE"];
/// From 1.14 each is a directory in EPHEMERAL, or a partition of its own.
pub(crate) const SYSTEM_VOLUMES: [&str; 4] = ["CRI", "ETCD", "KUBELET", "LOG"];

impl Reset {
    fn wipes(&self, label: &str) -> bool {
        self.wiped.iter().any(|wiped| wiped == label || wiped == WHOLE_DISK)
    }
}

/// Gives its actor id.
pub(crate) fn begin_reset(node: &Handle, machine: &mut Machine, order: Reset) -> String {
    let actor = uuid::Uuid::new_v4().to_string();
    machine.record.resets.push(order.clone());
    machine.happenings.push("reset");
    sequence::begin(node, machine, Sequence::Reset, &actor, |node| reset(node, actor.clone(), order));
    actor
}

/// Gives its actor id.
pub(crate) fn begin_shutdown(node: &Handle, machine: &mut Machine, force: bool) -> String {
    let actor = uuid::Uuid::new_v4().to_string();
    machine.record.shutdowns += 1;
    machine.happenings.push("shutdown");
    let id = actor.clone();
    sequence::begin(node, machine, Sequence::Shutdown, &actor, |node| async move {
        if !force {
            empty(&node, &id).await?;
        }
        power::stop(&node, &id, Stage::ShuttingDown).await?;
        kubelet::report_gone(&node).await?;
        node.change(Machine::switch_off)
    });
    actor
}

/// A drain that fails stops nothing.
async fn empty(node: &Handle, actor: &str) -> Result<(), Gone> {
    node.change(|machine| machine.boot.journal.task(actor, "cordonAndDrainNode"))?;
    if drain::cordon(node).await? {
        drain::evict_all(node).await?;
    }
    Ok(())
}

async fn reset(node: Handle, actor: String, order: Reset) -> Result<(), Gone> {
    if order.graceful {
        empty(&node, &actor).await?;
        if node.read(|machine| machine.boot.services_run && machine.etcd.data.is_some())?
            && let Err(refusal) = membership::leave(&node).await?
        {
            let why = format!("failed to leave cluster: {refusal}");
            node.change(|machine| sequence::fail(machine, Sequence::Reset, &actor, &why))?;
            return power::reboot(&node, &actor, RebootMode::Default).await;
        }
    }
    node.change(|machine| {
        machine.member = None;
        machine.membership_changed = true;
    })?;
    power::stop(&node, &actor, Stage::Resetting).await?;
    if order.wipes("STATE") || !order.reboot {
        kubelet::report_gone(&node).await?;
    }
    node.change(|machine| {
        machine.wipe(&order);
        if order.reboot { power::restart(&node, machine, RebootMode::Default) } else { machine.switch_off() }
    })
}

impl Machine {
    fn wipe(&mut self, order: &Reset) {
        let config = self.configs.active.clone();
        if order.wipes("EPHEMERAL") && (order.wipes("ETCD") || !config.has_etcd_partition()) {
            self.wipe_ephemeral();
            let founds = config.is_init() && !order.wipes("STATE");
            self.violations.extend(
                founds.then(|| format!("{}: as an init node, it founds an empty etcd", self.plan.name)),
            );
        }
        if order.wipes("META") {
            (self.disk.fallback_armed, self.disk.staged) = (false, None);
            self.volumes.state_in_meta.clear();
        }
        if order.wipes("STATE") {
            (self.configured, self.in_cluster) = (false, false);
            self.volumes.state = None;
            self.renew_identity();
        }
        if order.wipes(WHOLE_DISK) {
            self.disk = Disk::blank(self.boot.system.clone());
        }
    }

    pub(super) fn wipe_ephemeral(&mut self) {
        self.etcd = Storage::default();
        self.volumes.ephemeral = None;
        self.faults.remove(&Fault::EtcdDown);
        self.disk.images.clear();
    }

    pub(super) fn renew_identity(&mut self) {
        self.node_id = std::iter::repeat_with(fastrand::alphanumeric).take(43).collect();
    }
}
