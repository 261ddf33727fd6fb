//! Moves etcd's leadership off a control plane, and takes a control plane out of etcd.

use super::{Precondition, Progress, StepContext, context::watching};
use crate::{
    decide::{
        context::{Decision, Etcd, LocalAction, TalosAction},
        guards::{freshness, quorum},
        observe::health::node_label,
    },
    log::Hold,
    model::{Health, NodeId, Role},
    state::{Attempt, Node},
};

impl<'a> StepContext<'a> {
    /// The other control planes whose members are healthy.
    pub fn peers(&self) -> Vec<(&'a NodeId, &'a Node, &'a Etcd)> {
        let others = self.view.nodes_of(Role::ControlPlane).filter(|(id, _)| **id != self.run.plan.node);
        others.filter_map(|(id, node)| Some((id, node, self.view.machine(id)?.healthy_etcd()?))).collect()
    }

    /// The id of this node's etcd member, if any other member still lists it.
    fn member(&self) -> Option<u64> {
        let (peers, host) = (self.peers(), node_label(&self.run.plan.name));
        let mut listed = peers
            .iter()
            .flat_map(|(.., etcd)| &etcd.members)
            .filter(|member| peers.iter().all(|(.., peer)| peer.member != member.id));
        listed
            .find(|member| {
                node_label(&member.name) == host || self.etcd().is_some_and(|own| own.member == member.id)
            })
            .map(|member| member.id)
    }

    pub fn await_healthy_etcd(&self) -> Precondition {
        // A node that is not ready would wait here for itself, with no deadline.
        if self.node.health != Health::Ready {
            return Precondition::GO;
        }
        Precondition::go_unless(quorum::control_plane_holds(self.view))
    }

    pub fn check_etcd(&self, attempt: &Attempt) -> Progress {
        let holds = quorum::control_plane_holds(self.view);
        match self.etcd().filter(|_| holds.is_empty()) {
            None => Progress::Held(holds),
            Some(etcd) if etcd.members.len() == 1 => Progress::Done("the only member is healthy".into()),
            Some(etcd) if etcd.leader != etcd.member => Progress::Done(format!(
                "all {} members are healthy, and another one is the leader",
                etcd.members.len()
            )),
            Some(_) => self
                .call(
                    attempt,
                    TalosAction::ForfeitLeadership,
                    "moving the etcd leadership to another member".into(),
                )
                .then_watch("the node is still the etcd leader"),
        }
    }

    pub fn may_leave_etcd(&self, decision: &mut Decision) -> Precondition {
        if let Some(hold) = self.still_alive() {
            return Precondition::Held(vec![hold]);
        }
        let peers = self.peers();
        let voters = peers
            .iter()
            .map(|(.., etcd)| etcd.members.iter().filter(|member| !member.learner).count())
            .max()
            .unwrap_or(usize::MAX);
        if !peers.is_empty() && self.member().is_none() {
            return Precondition::Skip("etcd does not list it");
        }
        let staying = peers.iter().filter(|(id, ..)| !self.view.is_being_changed(id)).count();
        if 2 * staying <= voters.saturating_sub(1) {
            let why = "without it, too few healthy members would be left for a quorum".into();
            return Precondition::Held(vec![Hold::EtcdUnhealthy { node: self.run.plan.name.clone(), why }]);
        }
        let is_fresh =
            freshness::require_fresh(self.view, peers.iter().map(|(id, ..)| *id), self.run.since, decision);
        if !is_fresh {
            Precondition::Held(vec![Hold::Looking])
        } else if self.operation.is_repair || self.run.attempts_at(self.step) > 0 {
            // Its own member is down or half removed, so the check that all members are healthy could never pass.
            Precondition::GO
        } else {
            self.may_take_down(decision)
        }
    }

    pub fn leave_etcd(&self, attempt: &Attempt, decision: &mut Decision) -> Progress {
        let peers = self.peers();
        let is_fresh =
            freshness::require_fresh(self.view, peers.iter().map(|(id, ..)| *id), attempt.seq, decision);
        let progress = match (peers.first(), self.member()) {
            (Some(_), None) if is_fresh => {
                return Progress::Done(format!("etcd has {} healthy members without it", peers.len()));
            }
            // A member that leaves by itself also deletes its data, so it cannot come back later with an old id.
            (Some(_), Some(_))
                if self.etcd().is_some() || !self.operation.is_repair && attempt.number == 1 =>
            {
                self.call(attempt, TalosAction::LeaveEtcd, "leaving".into())
            }
            (Some((_, peer, _)), Some(member)) => self.run_locally(
                attempt,
                LocalAction::RemoveMember { peer: peer.facts.address.clone(), member },
                "removing its member",
            ),
            _ => watching("asking the other members"),
        };
        progress.then_watch("etcd still lists it")
    }
}
