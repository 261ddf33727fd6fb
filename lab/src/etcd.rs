//! The etcd cluster that the control planes pretend to run, in front of the one real etcd.

pub(crate) mod membership;
pub(crate) mod service;

use std::{net::Ipv4Addr, sync::Arc};

use semver::Version;

use crate::{
    machine::{Machine, config::Config, flags, release::Release},
    world::State,
};

pub(crate) const NO_LEADER: &str = "etcdserver: no leader";

/// An entry of the member list, which outlasts its machine's data.
pub(crate) struct Member {
    pub id: u64,
    /// The index of the machine that it was added for.
    pub machine: usize,
    pub hostname: String,
    pub address: Ipv4Addr,
    pub is_learner: bool,
}

/// What a control plane keeps for etcd on EPHEMERAL.
#[derive(Default)]
pub(crate) struct Storage {
    pub data: Option<Data>,
    /// What EtcdRecover uploaded.
    pub upload: Option<Arc<[u8]>>,
}

pub(crate) struct Data {
    pub member_id: u64,
    /// etcd cannot start on it: its member was removed, or a restore stopped halfway.
    pub is_dead: bool,
    /// The minor of etcd 3 that the cluster has agreed on, or 0 until it has. An older one refuses the data.
    pub minor: u64,
    pub size: i64,
    pub size_in_use: i64,
}

/// The etcd of one boot. Talos does not restart it for a new config.
pub(crate) struct Program {
    pub version: Version,
    /// Why it does not start, whatever its data.
    pub refusal: Option<String>,
}

impl Program {
    pub fn of(config: &Config, talos: &Version) -> Self {
        let tag = config.etcd()["image"].as_str().and_then(|image| image.split('@').next()?.rsplit_once(':'));
        let pinned = tag.and_then(|(_, tag)| Version::parse(tag.trim_start_matches('v')).ok());
        let version = pinned
            .or_else(|| Version::parse(Release::nearest(talos).etcd).ok())
            .unwrap_or(Version::new(3, 5, 0));
        let lacks_gates = talos.minor >= 14 && version.minor < 6;
        let refusal = flags::reserved_for_etcd(config.etcd(), talos)
            .or_else(|| lacks_gates.then(|| "flag provided but not defined: -feature-gates".into()));
        Self { version, refusal }
    }
}

impl Data {
    pub fn fresh() -> Self {
        Self {
            member_id: fastrand::u64(1..),
            is_dead: false,
            minor: 0,
            size: 24 << 20,
            size_in_use: 16 << 20,
        }
    }
}

impl Member {
    pub fn of(index: usize, machine: &Machine, is_learner: bool) -> Option<Self> {
        let (hostname, address) = (machine.hostname.clone(), machine.plan.address);
        Some(Self { id: machine.etcd_id()?, machine: index, hostname, address, is_learner })
    }
}

impl Machine {
    /// Why its etcd exits as it starts.
    pub fn etcd_refusal(&self) -> Option<String> {
        let Program { version, refusal } = &self.boot.etcd;
        let stored = self.etcd.data.as_ref().map_or(0, |data| data.minor);
        if !self.plan.control_plane {
            None
        } else if version.minor < stored {
            Some(format!("etcd {version} cannot run on the data of etcd 3.{stored}"))
        } else {
            refusal.clone()
        }
    }

    /// The member that its data belongs to.
    pub fn etcd_id(&self) -> Option<u64> {
        self.etcd.data.as_ref().filter(|data| !data.is_dead).map(|data| data.member_id)
    }
}

impl State {
    pub fn control_planes(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().take_while(|machine| machine.plan.control_plane)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.etcd_members.iter().filter(|member| !member.is_learner)
    }

    pub fn member_at(&self, index: usize) -> Option<&Member> {
        self.etcd_members.iter().find(|member| Some(member.id) == self.machines[index].etcd_id())
    }

    fn is_alive(&self, member: &Member) -> bool {
        let machine = &self.machines[member.machine];
        machine.etcd_id() == Some(member.id) && machine.etcd_runs()
    }

    fn live_voters(&self) -> impl Iterator<Item = &Member> {
        self.voters().filter(|member| self.is_alive(member))
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.live_voters().count() > self.voters().count()
    }

    pub fn etcd_leader(&self) -> Option<&Machine> {
        self.control_planes().find(|machine| machine.leads_etcd)
    }

    /// Running members publish their names and addresses, and hold an election if the leader is gone.
    pub fn settle_etcd(&mut self) {
        self.agree_on_version();
        for member in &mut self.etcd_members {
            let machine = &self.machines[member.machine];
            if machine.etcd_id() == Some(member.id) && machine.etcd_runs() {
                member.hostname.clone_from(&machine.hostname);
                member.address = machine.plan.address;
            }
        }
        let has_quorum = self.has_quorum();
        if !has_quorum || !self.etcd_leader().is_some_and(Machine::etcd_runs) {
            let winner = self.live_voters().next().map(|member| member.machine).filter(|_| has_quorum);
            self.crown(winner);
        }
    }

    /// The cluster moves to a newer minor once every member runs it, and never back.
    fn agree_on_version(&mut self) {
        let machines = self.etcd_members.iter().map(|member| &self.machines[member.machine]);
        let stored = machines.clone().filter_map(|machine| machine.etcd.data.as_ref()).map(|data| data.minor);
        let mut minor = stored.max().unwrap_or(0);
        if minor == 0 || self.etcd_members.iter().all(|member| self.is_alive(member)) {
            minor = minor.max(machines.map(|machine| machine.boot.etcd.version.minor).min().unwrap_or(0));
        }
        for member in &self.etcd_members {
            if let Some(data) = &mut self.machines[member.machine].etcd.data {
                data.minor = minor;
            }
        }
    }

    fn crown(&mut self, leader: Option<usize>) {
        self.raft_term += u64::from(leader.is_some());
        for (index, machine) in self.machines.iter_mut().enumerate() {
            machine.leads_etcd = Some(index) == leader;
        }
    }

    /// Gives the new leader's name, or an empty one if this member did not lead.
    pub fn forfeit_leadership(&mut self, index: usize) -> Result<String, String> {
        if !self.has_quorum() {
            return Err(format!("failed to list etcd members: {NO_LEADER}"));
        }
        // Talos picks the first other member, healthy or not.
        let Some(heir) = self.etcd_members.iter().find(|member| member.machine != index) else {
            return Err("cannot forfeit leadership, only one member".into());
        };
        if !self.machines[index].leads_etcd {
            return Ok(String::new());
        }
        if heir.is_learner || !self.is_alive(heir) {
            return Err("etcdserver: request timed out, leader transfer took too long".into());
        }
        let name = heir.hostname.clone();
        self.crown(Some(heir.machine));
        Ok(name)
    }

    /// What a control plane checks before it accepts the old Upgrade call.
    pub fn check_etcd_for_upgrade(&self) -> Result<(), String> {
        if !self.has_quorum() {
            return Err(format!("failed to acquire upgrade mutex: {NO_LEADER}"));
        }
        let is_unhealthy = |member: &&Member| member.is_learner || !self.is_alive(member);
        let refusal = if self.etcd_members.len() == 2 {
            "etcd member count(2) is insufficient to maintain quorum if upgrade commences".into()
        } else if let Some(member) = self.etcd_members.iter().find(is_unhealthy) {
            format!("etcd member {:016x} is not healthy; all members must be healthy", member.id)
        } else {
            return Ok(());
        };
        Err(format!("error validating etcd for upgrade: {refusal}"))
    }
}
