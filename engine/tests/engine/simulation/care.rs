//! What day-2 operations do to the model.

use std::collections::BTreeSet;

use crate::prelude::*;

use super::{
    configs::{self, Configs},
    model::Model,
    node::{Fault, NOTICE_TICKS, Node, Power},
};

pub const NEWCOMER: &str = "192.0.2.9";

/// What day-2 operations have made of one machine.
#[derive(Default)]
pub struct Life {
    /// Shut down, reset, or not yet joined.
    pub is_outside: bool,
    pub has_left: bool,
    pub is_deleted: bool,
    /// Its etcd waits for data.
    pub is_empty: bool,
    wipes_at_boot: bool,
    /// How many a person has asked for and not had yet.
    pub rollbacks_owed: u32,
    pub was_wiped: bool,
    pub may_be_wiped: bool,
}

impl Life {
    pub fn boot(&mut self) {
        self.is_empty |= std::mem::take(&mut self.wipes_at_boot);
    }
}

/// And of the cluster.
#[derive(Default)]
pub struct Care {
    pub declared: Option<Result<std::sync::Arc<DeclaredConfig>, driftlog_engine::decide::DeclaredError>>,
    declared_fields: &'static str,
    pub backups: BTreeSet<Time>,
    pub renewals: u32,
    pub defrag_order: Vec<usize>,
    pub is_checked: bool,
    pub is_etcd_saved: bool,
    pub restores: u32,
    pub restored_at: Option<u64>,
    /// What every gate says, once it can be read.
    pub gate: Option<Result<Time, gate::Closed>>,
}

fn source(text: &str) -> ConfigSource {
    ConfigSource { origin: "the model".into(), bytes: text.into() }
}

impl Care {
    /// `more` are fields of `machine`.
    pub fn declare(&mut self, more: &'static str) {
        self.declared_fields = more;
        let bases = [Role::ControlPlane, Role::Worker]
            .map(|role| (Slot::Class(role), source(&configs::text(role, more))));
        self.declared = Some(DeclaredConfig::parse(&bases.into()).map(Into::into));
    }

    pub fn is_declared(&self, node: &Node) -> bool {
        let agrees = |config, word: &str| configs::has(config, word) == self.declared_fields.contains(word);
        ["nodeLabels", "nameservers", "stray", "marker"]
            .iter()
            .all(|word| agrees(&node.configs.live.active, word))
            && agrees(&node.configs.booted, "GODEBUG")
    }

    pub fn supply_gates(
        &self,
        readings: &mut Readings,
        decision: &Decision,
        (after, at): (Seq, Time),
    ) -> bool {
        readings.gates = decision.gates.clone().zip(self.gate.clone()).map(|(of, verdict)| GateReading {
            verdicts: vec![verdict; of.gates.len()],
            of,
            after,
            at,
        });
        readings.gates.is_some()
    }

    /// Whether the readings changed.
    pub fn supply(&self, readings: &mut Readings, decision: &Decision) -> bool {
        let Some(declared) = &self.declared else { return false };
        let address = |declared: &Result<_, _>| declared.as_ref().ok().map(std::sync::Arc::as_ptr);
        let (is_new, offers) = (
            readings.declared_config.as_ref().map(address) != Some(address(declared)),
            readings.offers.len(),
        );
        readings.declared_config = Some(declared.clone());
        for task in &decision.tasks {
            let Task::Fetch(input) = task else { continue };
            readings.offers.entry(input.clone()).or_insert_with(|| {
                SuppliedConfig::new(match input {
                    ConfigInput::Patch(_) => {
                        DeclaredConfig::of_patch(source("machine: {install: {extraKernelArgs: [marker]}}"))
                    }
                    ConfigInput::Backup { .. } => DeclaredConfig::parse(
                        &[(
                            Slot::Node("worker-1".into()),
                            source(&configs::text(Role::Worker, "nodeLabels: {a: marker}")),
                        )]
                        .into(),
                    ),
                })
            });
        }
        readings.access = Some(AccessReading { after: Seq::MAX, ..Default::default() });
        is_new || readings.offers.len() != offers
    }
}

impl Model {
    /// A machine in maintenance mode.
    pub fn add_newcomer(&mut self) {
        let mut node = Node::new("newcomer".into(), Role::Worker, "1.13.2", None);
        (node.registered.address, node.life.is_outside, node.life.is_deleted) =
            (Some(NEWCOMER.into()), true, true);
        self.nodes.push(node);
    }

    /// What a person's request allows that nothing else does.
    pub fn note_request(&mut self, spec: &str) {
        for node in self.nodes.iter_mut().filter(|node| spec.contains(&node.name)) {
            node.life.rollbacks_owed += u32::from(spec.contains("rollback"));
            node.life.may_be_wiped |= spec.contains("performWipe");
        }
    }

    pub fn was_just_restored(&self) -> bool {
        self.care.restored_at.is_some_and(|at| self.tick <= at + NOTICE_TICKS)
    }

    fn remove_member(&mut self, index: usize) {
        self.nodes[index].life.has_left = true;
        let counts = |index: &usize| self.nodes[*index].unwell_ticks <= NOTICE_TICKS;
        assert!(
            2 * self.members().filter(counts).count() > self.members().count(),
            "quorum is lost with {}",
            self.nodes[index].name
        );
    }

    pub fn take_call(&mut self, index: usize, step: &TalosStep) {
        let (tick, action) = (self.tick, &step.action);
        let is_calm = self.members().all(|member| self.nodes[member].unwell_ticks <= NOTICE_TICKS);
        let node = &mut self.nodes[index];
        match action {
            TalosAction::Rollback => {
                assert!(node.life.rollbacks_owed > 0, "{} is rolled back twice", node.name);
                node.life.rollbacks_owed -= 1;
                node.installed = node.previous.clone();
                self.take_down(index, step.while_booting);
            }
            TalosAction::Defragment => {
                assert!(is_calm, "{} is defragmented while a member is down", node.name);
                self.care.defrag_order.push(index);
            }
            TalosAction::LeaveEtcd => {
                assert!(
                    node.is_drained() || step.while_booting,
                    "{} leaves etcd before its drain",
                    node.name
                );
                self.remove_member(index);
            }
            TalosAction::Reset { partitions, reboot: true } if *partitions == ["EPHEMERAL"] => {
                assert!(self.care.is_checked, "etcd is wiped before its snapshot is checked");
                (node.life.wipes_at_boot, node.power) = (true, Power::Leaving { until: tick + 1 });
                node.take(Fault::EtcdDown);
            }
            _ => {
                assert!(
                    (node.is_drained() || step.while_booting)
                        && (node.role == Role::Worker || node.life.has_left),
                    "{} is retired too early",
                    node.name
                );
                assert!(
                    node.life.may_be_wiped || *action == TalosAction::Shutdown,
                    "{} is wiped unasked",
                    node.name
                );
                (node.life.is_outside, node.life.was_wiped) = (true, *action != TalosAction::Shutdown);
            }
        }
    }

    pub fn do_chore(&mut self, chore: &LocalStep) -> Option<Report> {
        match &chore.action {
            LocalAction::BackUpEtcd { to, .. } | LocalAction::BackUpConfigs { to, .. } => {
                _ = self.care.backups.insert(to.name.time)
            }
            LocalAction::SaveEtcd { .. } => self.care.is_etcd_saved = true,
            LocalAction::SaveConfig { .. } | LocalAction::CheckVolumes { .. } => {}
            LocalAction::Renew { .. } => self.care.renewals += 1,
            LocalAction::CheckSnapshot { .. } => self.care.is_checked = true,
            LocalAction::RemoveMember { member, .. } => self.remove_member(*member as usize - 1),
            LocalAction::Recover { address, .. } if self.nodes[self.index_at(address)?].life.is_empty => {
                assert!(
                    self.nodes[self.control_planes()]
                        .iter()
                        .all(|node| node.life.is_empty || node.life.is_deleted),
                    "a second etcd is started beside the first"
                );
                self.care.restores += 1;
                self.nodes.iter_mut().for_each(|node| node.life.is_empty = false);
                (self.lease, self.care.restored_at) = (None, Some(self.tick));
            }
            LocalAction::Recover { .. } => {}
            LocalAction::Join { config, .. } => {
                let index = self.index_at(NEWCOMER)?;
                let node = &mut self.nodes[index];
                if node.life.is_outside {
                    let version = |of| config.0.image(of).and_then(version_of);
                    (node.build.talos, node.registered.kubelet) =
                        (version(Component::Installer).unwrap(), version(Component::Kubelet));
                    node.configs = Configs::new(config.0.as_ref().clone(), &node.build.talos);
                    (node.life.is_outside, node.life.is_deleted) = (false, false);
                    self.check_skew();
                }
            }
        }
        Some(Report::Done("done".into()))
    }
}
