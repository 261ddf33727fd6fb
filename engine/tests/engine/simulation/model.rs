//! A model cluster: machines, etcd, Nodes and a Lease. It judges what is done to it.

use std::collections::BTreeMap;

use crate::prelude::*;

use super::{
    care::Care,
    node::{Fault, NOTICE_TICKS, Node, Power},
};

pub struct Model {
    pub tick: u64,
    pub nodes: Vec<Node>,
    pub leader: usize,
    pub lease: Option<Lease>,
    pub api_outage: bool,
    /// The credentials lead to another cluster.
    pub swapped: bool,
    pub id: String,
    pub max_unavailable: usize,
    /// The names in `rollout.exclude`. Such a worker is outside the budget.
    pub excluded: Vec<String>,
    pub reboot_order: Vec<usize>,
    pub care: Care,
    /// How far the clock is off.
    pub clock_error: chrono::TimeDelta,
    /// In 100: the chance that a reply is lost, that one comes late, and that a Job runs twice.
    pub mischance: u8,
}

impl Model {
    pub fn now(&self) -> Time {
        Time::UNIX_EPOCH + Span::millis(250 * self.tick) + self.clock_error
    }

    pub fn advance(&mut self) {
        self.tick += 1;
        if self.nodes.iter_mut().fold(false, |moved, node| node.advance(self.tick) | moved) {
            self.check_skew();
        }
        // Without a quorum no control plane is ready, and none can be drained.
        if !self.has_quorum() {
            let control_planes = self.control_planes();
            self.nodes[control_planes].iter_mut().for_each(|node| node.well_ticks = 0);
        }
        if !self.is_voting(self.leader) {
            self.leader = self.control_planes().find(|index| self.is_voting(*index)).unwrap_or(self.leader);
        }
    }

    pub fn check_skew(&self) {
        let minor = |version: &Version| version.to_string()[3..5].parse::<u8>().unwrap();
        let present = || self.nodes.iter().filter(|node| !node.life.is_deleted);
        let servers = || {
            present().filter_map(|node| node.pods.get(&Component::ApiServer)).map(|pod| minor(&pod.version))
        };
        let Some((oldest, newest)) = servers().min().zip(servers().max()) else { return };
        assert!(newest - oldest <= 1, "the API servers are too far apart");
        for node in present() {
            let pods =
                node.pods.iter().filter(|(of, _)| **of != Component::ApiServer).map(|(_, pod)| &pod.version);
            assert!(
                pods.chain(&node.registered.kubelet).all(|version| minor(version) <= oldest),
                "{} runs something newer than an API server",
                node.name
            );
        }
    }

    pub fn control_planes(&self) -> std::ops::Range<usize> {
        0..self.nodes.iter().filter(|node| node.role == Role::ControlPlane).count()
    }

    pub fn is_voting(&self, index: usize) -> bool {
        self.nodes[index].serves()
            && !self.nodes[index].has(Fault::EtcdDown)
            && !self.nodes[index].life.has_left
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.control_planes().filter(|index| self.is_voting(*index)).count() > self.members().count()
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.control_planes().filter(|index| !self.nodes[*index].life.has_left)
    }

    pub fn api_is_up(&self) -> bool {
        let serves =
            |node: &Node| node.serves() && node.pods.get(&Component::ApiServer).is_none_or(|pod| pod.ready);
        self.has_quorum() && !self.api_outage && self.nodes[self.control_planes()].iter().any(serves)
    }

    pub fn has_endpoint(&self) -> bool {
        self.control_planes().any(|index| self.nodes[index].answers())
    }

    /// Quorum and the budget, judged by what is true and not by what driftlog saw.
    pub fn take_down(&mut self, index: usize, is_repair: bool) {
        let (node, role) = (&self.nodes[index], self.nodes[index].role);
        let down = |of: Role| {
            let others = self
                .nodes
                .iter()
                .filter(|other| other.role == of && other.name != node.name && !other.life.is_deleted);
            others
                .filter(|other| of == Role::ControlPlane || !self.excluded.contains(&other.name))
                .filter(|other| {
                    (other.taken_down && !other.was_just_meddled_with()) || other.unwell_ticks > NOTICE_TICKS
                })
                .count()
        };
        // A node that flaps counts as down for `recoverAfter` longer.
        let is_down = node.well_ticks <= 2 * NOTICE_TICKS;
        // While Kubernetes is away, driftlog cannot tell that a node it has drained is well. The rules of a roll apply.
        let is_repair = is_repair && (is_down || !(node.registered.cordoned && node.drained));
        if is_repair {
            assert!(is_down, "{} is in service, and is rebooted without a drain", node.name);
        } else {
            assert_eq!(down(Role::ControlPlane), 0, "{} is taken down while a control plane is", node.name);
            assert!(
                role == Role::ControlPlane || down(Role::Worker) < self.max_unavailable,
                "{} exceeds the budget",
                node.name
            );
            assert!(node.is_drained(), "{} is rebooted without a drain", node.name);
        }
        self.reboot_order.push(index);
        self.nodes[index].taken_down = !is_repair;
        self.nodes[index].power = Power::Leaving { until: self.tick + 1 };
    }

    pub fn cluster_id(&self) -> String {
        if self.swapped { "another".into() } else { self.id.clone() }
    }

    pub fn read_talos(&self) -> Result<TalosReading, Outage> {
        let reading =
            TalosReading { cluster_id: self.cluster_id(), cluster_name: "model".into(), members: Vec::new() };
        if self.has_endpoint() {
            Ok(reading)
        } else {
            Err(Outage::Endpoint(std::io::Error::other("refused").into()))
        }
    }

    pub fn read_kubernetes(&self) -> Result<KubernetesReading, Outage> {
        let nodes = self
            .nodes
            .iter()
            .filter(|node| !node.life.is_deleted)
            .map(|node| (node.name.clone(), node.registered.clone()))
            .collect();
        let reading = KubernetesReading {
            cluster_id: self.cluster_id(),
            nodes,
            foreign_nodes: Default::default(),
            components: self.pods(),
            proxy_stays: false,
            lease: self.lease.clone(),
        };
        if self.api_is_up() {
            Ok(reading)
        } else {
            Err(Outage::Endpoint(std::io::Error::other("refused").into()))
        }
    }

    fn pods(&self) -> BTreeMap<String, BTreeMap<Component, ComponentPod>> {
        let running = self.nodes.iter().filter(|node| !node.pods.is_empty() && !node.life.is_deleted);
        running.map(|node| (node.name.clone(), node.pods.clone())).collect()
    }

    pub fn index_at(&self, address: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.registered.address.as_deref() == Some(address))
    }

    pub fn read_machine(&self, address: &str, log_mark: bool) -> Result<Machine, Outage> {
        self.read_talos()?;
        let index = self
            .index_at(address)
            .filter(|index| self.nodes[*index].answers())
            .ok_or_else(|| Outage::Node(std::io::Error::other("no route").into()))?;
        let node = &self.nodes[index];
        let member = |index: usize| EtcdMember {
            id: index as u64 + 1,
            // As its hostname was typed.
            name: self.nodes[index].name.replace("cp-", "CP_"),
            learner: false,
        };
        let etcd = || match self.is_voting(index) && self.has_quorum() {
            true => Ok(Etcd {
                member: index as u64 + 1,
                leader: self.leader as u64 + 1,
                storage_version: None,
                members: self.members().map(member).collect(),
            }),
            false => Err(std::io::Error::other("no leader").into()),
        };
        Ok(Machine {
            id: NodeId(format!("id-{}", node.name)),
            cluster_id: self.cluster_id(),
            name: node.name.clone(),
            role: node.role,
            build: node.build.clone(),
            boot_id: node.boot_id(),
            config: Ok(node.configs.live.clone()),
            install_image: Some(node.install_image.clone()),
            has_extensions: false,
            factory: None,
            kernel: node.kernel.clone(),
            is_unregistered: false,
            stage: match node.power {
                Power::Running if !node.life.is_empty => MachineStage::Running,
                Power::Leaving { .. } => MachineStage::Leaving,
                _ => MachineStage::Booting,
            },
            // Talos says "ready" in the stages in which it checks nothing.
            ready: (node.is_ready()
                && (!node.has(Fault::NewPodCrashes) || node.pods.values().all(|pod| pod.ready)))
                || matches!(node.power, Power::Leaving { .. }),
            unmet: Vec::new(),
            etcd: (node.role == Role::ControlPlane).then(etcd),
            etcd_service: if node.life.is_empty { "Preparing" } else { "Running" }.into(),
            vitals: None,
            log_mark: log_mark.then(|| LogMark::at_end_of(&node.log)),
        })
    }
}
