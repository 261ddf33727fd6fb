//! The Etcd calls of MachineService.

use driftlog_proto::machine::{
    EtcdDefragment, EtcdForfeitLeadership, EtcdLeaveCluster, EtcdMember, EtcdMemberStatus, EtcdMembers,
    EtcdRemoveMemberById, EtcdStatus,
};
use tonic::Status;

use super::routing::Failure;
use crate::{
    etcd::{
        NO_LEADER,
        membership::{self, Refusal},
        service,
    },
    machine::Machine,
    world::Handle,
};

pub(super) fn require_control_plane(machine: &Machine, what: &str) -> Result<(), Status> {
    if machine.plan.control_plane && !machine.boot.unconfigured {
        return Ok(());
    }
    Err(Status::unimplemented(format!("{what} is only available on control plane nodes")))
}

pub(super) fn require_local_member(machine: &Machine, what: &str) -> Result<(), Status> {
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
        let members = state.etcd_members.iter().map(|member| EtcdMember {
            id: member.id,
            hostname: member.hostname.clone(),
            peer_urls: vec![format!("https://{}:2380", member.address)],
            client_urls: vec![format!("https://{}:2379", member.address)],
            is_learner: member.is_learner,
        });
        let legacy_members = state.etcd_members.iter().map(|member| member.hostname.clone()).collect();
        Ok(EtcdMembers { metadata: None, legacy_members, members: members.collect() })
    })?
}

pub(super) async fn unblocked(node: &Handle) {
    node.world.until(|state| state.machines[node.index].boot.defragmenting == 0).await;
}

pub(super) async fn status(node: Handle) -> Result<EtcdStatus, Failure> {
    unblocked(&node).await;
    node.read_cluster(|state| {
        let machine = &state.machines[node.index];
        require_local_member(machine, "etcd status")?;
        let (leader, data) = (state.etcd_leader(), machine.etcd.data.as_ref());
        let storage = data.filter(|_| machine.version().minor >= 11);
        let raft_index = 1000 + state.raft_term;
        let status = EtcdMemberStatus {
            member_id: machine.etcd_id().unwrap_or(0),
            protocol_version: machine.boot.etcd.version.to_string(),
            storage_version: storage.map(|data| format!("3.{}.0", data.minor)).unwrap_or_default(),
            db_size: data.map_or(0, |data| data.size),
            db_size_in_use: data.map_or(0, |data| data.size_in_use),
            leader: leader.and_then(Machine::etcd_id).unwrap_or(0),
            raft_index,
            raft_applied_index: raft_index,
            raft_term: state.raft_term,
            errors: leader.is_none().then(|| NO_LEADER.into()).into_iter().collect(),
            is_learner: state.member_at(node.index).is_some_and(|member| member.is_learner),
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

pub(super) async fn defragment(node: Handle) -> Result<EtcdDefragment, Failure> {
    node.change_cluster(|state| {
        require_local_member(&state.machines[node.index], "etcd defragment")
            .map(|()| service::begin_defragmenting(&node, state))
    })??;
    unblocked(&node).await;
    Ok(EtcdDefragment::default())
}

pub(super) async fn leave(node: Handle) -> Result<EtcdLeaveCluster, Failure> {
    node.read(|machine| require_control_plane(machine, "etcd leave"))??;
    let left = membership::leave(&node).await?;
    left.map_err(|refusal| Status::unknown(format!("failed to leave cluster: {refusal}")))?;
    Ok(EtcdLeaveCluster::default())
}

pub(super) fn remove_member(node: &Handle, id: u64) -> Result<EtcdRemoveMemberById, Failure> {
    node.change_cluster(|state| {
        require_control_plane(&state.machines[node.index], "etcd remove member")?;
        let removed = state.remove_member(id).map_err(|refusal| match refusal {
            Refusal::NotFound => Status::not_found(refusal.to_string()),
            _ => Status::unknown(format!("failed to remove member: {refusal}")),
        })?;
        state.machines[removed].happenings.push("remove-member");
        Ok(EtcdRemoveMemberById::default())
    })?
}
