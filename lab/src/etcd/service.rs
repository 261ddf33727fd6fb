//! A control plane's etcd service: its state, defragmenting, and founding a cluster.

use std::sync::Arc;

use tokio::time::sleep;

use super::{Data, Member};
use crate::{
    Error,
    kubernetes::{Programs, Snapshot},
    machine::Machine,
    world::{Gone, Handle, State},
};

/// Why a control plane without data runs no etcd.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Idle {
    /// It looks for a cluster to join.
    Preparing,
    Bootstrapping,
    BootstrapFailed,
    Left,
}

/// What Bootstrap starts from.
pub(crate) enum Origin {
    Nothing,
    Upload { check_hash: bool },
}

impl Machine {
    /// As ServiceList names it.
    pub fn etcd_state(&self) -> &'static str {
        match (&self.etcd.data, self.boot.etcd_idle) {
            _ if !self.boot.services_run => "Waiting",
            _ if self.etcd_refusal().is_some() => "Failed",
            (Some(Data { is_dead: false, .. }), _) => "Running",
            (Some(_), _) | (None, Idle::BootstrapFailed) => "Failed",
            (None, Idle::Preparing | Idle::Bootstrapping) => "Preparing",
            (None, Idle::Left) => "Finished",
        }
    }
}

impl State {
    fn note_rivals(
        &mut self,
        index: usize,
        is_rival: impl Fn(&Machine) -> bool,
        what: impl Fn(&str) -> String,
    ) {
        let name = &self.machines[index].plan.name;
        let rivals = self.control_planes().filter(|other| other.plan.name != *name && is_rival(other));
        let sentences: Vec<_> = rivals.map(|other| format!("{name}: {}", what(&other.plan.name))).collect();
        self.machines[index].violations.extend(sentences);
    }

    /// The lab has one real etcd, so the old cluster ends where a new one begins.
    fn dissolve_etcd(&mut self) {
        self.etcd_members.clear();
        let data = self.machines.iter_mut().filter_map(|machine| machine.etcd.data.as_mut());
        data.for_each(|data| data.is_dead = true);
    }
}

/// Goes on even if the caller hangs up.
pub(crate) fn begin_defragmenting(node: &Handle, state: &mut State) {
    let is_busy = |other: &Machine| other.powered && other.boot.defragmenting > 0;
    state.note_rivals(node.index, is_busy, |other| format!("defragmented etcd while {other} did"));
    let machine = &mut state.machines[node.index];
    machine.boot.defragmenting += 1;
    machine.record.defrags += 1;
    machine.happenings.push("defrag");
    node.spawn(|node| async move {
        sleep(node.world.timing.component).await;
        node.change(|machine| {
            machine.boot.defragmenting -= 1;
            machine.etcd.data.iter_mut().for_each(|data| data.size = data.size_in_use);
        })
    });
}

/// Like Talos, it does not look at the peers, and a failure shows only in the service's state.
pub(crate) fn begin_bootstrap(node: &Handle, state: &mut State, programs: Arc<Programs>, origin: Origin) {
    let has_data = |other: &Machine| {
        other.etcd_id().is_some() || (other.powered && other.boot.etcd_idle == Idle::Bootstrapping)
    };
    state.note_rivals(node.index, has_data, |other| {
        format!("bootstrapped a second etcd cluster while {other} had data")
    });
    state.machines[node.index].boot.etcd_idle = Idle::Bootstrapping;
    state.machines[node.index].happenings.push("bootstrap");
    // Not a task of the node's: the real programs must come back even if it does not.
    let node = node.clone();
    node.world.tasks.clone().spawn(async move {
        if let Err(error) = bootstrap(&node, programs, origin).await? {
            node.change(|machine| {
                machine.boot.journal.log(format_args!("service[etcd](Failed): {error}"));
                machine.boot.etcd_idle = Idle::BootstrapFailed;
            })?;
        }
        Ok::<_, Gone>(())
    });
}

async fn bootstrap(
    node: &Handle,
    programs: Arc<Programs>,
    origin: Origin,
) -> Result<Result<(), Error>, Gone> {
    let snapshot = match (origin, node.read(|machine| machine.etcd.upload.clone())?) {
        (Origin::Nothing, _) => None,
        (Origin::Upload { .. }, None) => {
            return Ok(Err(Error::invalid("error verifying snapshot: no such file or directory")));
        }
        (Origin::Upload { check_hash }, Some(bytes)) => Some(Snapshot { bytes, check_hash }),
    };
    let recovers = snapshot.is_some();
    let data = match programs.unpack(snapshot).await {
        Ok(data) => data,
        Err(error) => {
            // A restore copies the file into the data directory before it checks the hash.
            node.change(|machine| machine.etcd.data = Some(Data { is_dead: true, ..Data::fresh() }))?;
            return Ok(Err(error));
        }
    };
    let _turn = node.world.restoring.lock().await;
    node.change_cluster(State::dissolve_etcd)?;
    let restarted = programs.restart_on(data, &node.world.client).await;
    node.world.change(|state| {
        state.etcd_restores += u32::from(recovers && restarted.is_ok());
        state.machines.iter_mut().for_each(|machine| machine.node_revision = 0);
    });
    node.world.rewound.send_replace(());
    if restarted.is_err() {
        return Ok(restarted);
    }
    node.change_cluster(|state| {
        let machine = &mut state.machines[node.index];
        machine.etcd.data = Some(Data::fresh());
        machine.etcd.upload.take_if(|_| recovers);
        machine.boot.etcd_idle = Idle::Preparing;
        state.etcd_members.extend(Member::of(node.index, machine, false));
        Ok(())
    })
}
