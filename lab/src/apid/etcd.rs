//! The Etcd calls of MachineService.

use driftlog_proto::machine::{EtcdForfeitLeadership, EtcdMember, EtcdMemberStatus, EtcdMembers, EtcdStatus};
use tonic::Status;

use super::routing::Failure;
use crate::{
    etcd::NO_LEADER,
    machine::{Machine, release::Release},
    world::Handle,
};

pub(super) fn require_control_plane(machine: &Machine, what: &str) -> Result<(), Status> {
    if machine.plan.control_plane {
        return Ok(());
    }
    Err(Status::unimplemented(format!("{what} is only available on control plane nodes")))
}

fn require_local_member(machine: &Machine, what: &str) -> Result<(), Status> {
    require_control_plane(machine, what)?;
    if machine.etcd_runs() {
        return Ok(());
    }
    Err(Status::unknown(format!("{what} failed: context deadline exceeded")))
}

pub(super) fn members(node: &Handle, query_local: bool) -> Result<EtcdMembers, Failure> {
    node.read_cluster(|state| {
        let require = if query_local { require_local_member } else { require_control_plane };
        require(&state.machines[node.index], "member list")?;
        if !state.has_quorum() {
            return Err(Status::unknown(NO_LEADER).into());
        }
        let members = state.etcd_members().map(|machine| EtcdMember {
            id: machine.etcd_id,
            hostname: machine.hostname.clone(),
            peer_urls: vec![format!("https://{}:2380", machine.plan.address)],
            client_urls: vec![format!("https://{}:2379", machine.plan.address)],
            is_learner: false,
        });
        let legacy_members = state.etcd_members().map(|machine| machine.hostname.clone()).collect();
        Ok(EtcdMembers { metadata: None, legacy_members, members: members.collect() })
    })?
}

pub(super) fn status(node: &Handle) -> Result<EtcdStatus, Failure> {
    node.read_cluster(|state| {
        let machine = &state.machines[node.index];
        require_local_member(machine, "etcd status")?;
        let etcd = Release::of(machine.version()).map_or("", |release| release.etcd);
        let storage = etcd.rsplit_once('.').filter(|_| machine.version().minor >= 11);
        let leader = state.etcd_leader();
        let raft_index = 1000 + state.raft_term;
        let status = EtcdMemberStatus {
            member_id: machine.etcd_id,
            protocol_version: etcd.into(),
            storage_version: storage.map(|(minor, _)| format!("{minor}.0")).unwrap_or_default(),
            db_size: 24 << 20,
            db_size_in_use: 16 << 20,
            leader: leader.map_or(0, |leader| leader.etcd_id),
            raft_index,
            raft_applied_index: raft_index,
            raft_term: state.raft_term,
            errors: leader.is_none().then(|| NO_LEADER.into()).into_iter().collect(),
            is_learner: false,
        };
        Ok(EtcdStatus { metadata: None, member_status: Some(status) })
    })?
}

pub(super) fn forfeit_leadership(node: &Handle) -> Result<EtcdForfeitLeadership, Failure> {
    node.change_cluster(|state| {
        require_local_member(&state.machines[node.index], "etcd forfeit leadership")?;
        let member = state.forfeit_leadership(node.index).map_err(Status::unknown)?;
        Ok(EtcdForfeitLeadership { metadata: None, member })
    })?
}
