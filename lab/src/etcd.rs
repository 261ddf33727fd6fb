//! The etcd cluster that the control planes pretend to run. The real etcd behind Kubernetes never stops.

use crate::{machine::Machine, world::State};

pub(crate) const NO_LEADER: &str = "etcdserver: no leader";

impl State {
    pub fn etcd_members(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().take_while(|machine| machine.plan.control_plane)
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.etcd_members().filter(|member| member.etcd_runs()).count() > self.etcd_members().count()
    }

    pub fn etcd_leader(&self) -> Option<&Machine> {
        self.etcd_members().find(|member| member.leads_etcd)
    }

    /// Holds an election if the leader is gone.
    pub fn elect(&mut self) {
        let has_quorum = self.has_quorum();
        if !has_quorum || !self.etcd_leader().is_some_and(Machine::etcd_runs) {
            let winner = self.etcd_members().position(Machine::etcd_runs).filter(|_| has_quorum);
            self.crown(winner);
        }
    }

    fn crown(&mut self, leader: Option<usize>) {
        self.raft_term += u64::from(leader.is_some());
        for (index, machine) in self.machines.iter_mut().enumerate() {
            machine.leads_etcd = Some(index) == leader;
        }
    }

    /// Gives the new leader's name, or an empty one if this member did not lead.
    pub fn forfeit_leadership(&mut self, member: usize) -> Result<String, String> {
        if !self.has_quorum() {
            return Err(format!("failed to list etcd members: {NO_LEADER}"));
        }
        if self.etcd_members().count() == 1 {
            return Err("cannot forfeit leadership, only one member".into());
        }
        if !self.machines[member].leads_etcd {
            return Ok(String::new());
        }
        // Talos picks the first other member, healthy or not.
        let heir = usize::from(member == 0);
        if !self.machines[heir].etcd_runs() {
            return Err("etcdserver: request timed out, leader transfer took too long".into());
        }
        self.crown(Some(heir));
        Ok(self.machines[heir].hostname.clone())
    }

    /// What a control plane checks before it accepts the old Upgrade call.
    pub fn check_etcd_for_upgrade(&self) -> Result<(), String> {
        if !self.has_quorum() {
            return Err(format!("failed to acquire upgrade mutex: {NO_LEADER}"));
        }
        let refusal = if self.etcd_members().count() == 2 {
            "etcd member count(2) is insufficient to maintain quorum if upgrade commences".into()
        } else if let Some(member) = self.etcd_members().find(|member| !member.etcd_runs()) {
            format!("etcd member {:016x} is not healthy; all members must be healthy", member.etcd_id)
        } else {
            return Ok(());
        };
        Err(format!("error validating etcd for upgrade: {refusal}"))
    }
}
