//! Going down and coming back.

use std::{sync::Arc, time::Duration};

use driftlog_proto::{common::ContainerDriver, machine::sequence_event::Action};
use tokio::time::sleep;

use super::{
    Boot, Machine, Stage,
    config::random_word,
    disk::{Disk, System},
    image::METAL,
    installer, instances, maintenance,
    sequence::{self, Sequence},
    specs,
};
use crate::{
    Fault,
    etcd::membership,
    kubernetes::{Leftovers, addons, kubelet},
    world::{Gone, Handle, World},
};

/// How a scenario's `boot` time is spent, in percent: stopping, off, and in the stage BOOTING.
const STOPPING: u32 = 10;
const DARK: u32 = 70;
pub(super) const BOOTING: u32 = 20;
/// However fast the boot, the reply to the call that caused it gets this long to leave.
pub(super) const LEAST_STOPPING: Duration = Duration::from_millis(20);

/// How a call asks for its reboot. By default Talos starts the next kernel by kexec.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RebootMode {
    Default,
    PowerCycle,
}

/// Puts a machine in the state that the lab starts in.
pub(crate) fn start(world: &Arc<World>, index: usize) {
    let (powered, configured, handle) = world.change(|state| {
        let machine = &mut state.machines[index];
        if machine.has(Fault::Unreachable) {
            machine.cut_off();
        } else {
            machine.power_on();
            if machine.configured {
                machine.start_services();
                if machine.awaited_service().is_none() {
                    machine.finish_boot();
                }
            } else {
                machine.enter_maintenance();
            }
        }
        (machine.powered, machine.configured, Handle::new(world, index, machine))
    });
    match (configured, powered) {
        (true, true) => handle.spawn(|node| async move {
            run_services(&node)?;
            await_services(&node).await
        }),
        (true, false) => stay_unreachable(&handle, false),
        (false, _) => {}
    }
}

/// The end of every sequence that reboots.
pub(crate) async fn reboot(node: &Handle, actor: &str, mode: RebootMode) -> Result<(), Gone> {
    stop(node, actor, Stage::Rebooting).await?;
    node.change(|machine| restart(node, machine, mode))
}

/// Stops everything but apid.
pub(super) async fn stop(node: &Handle, actor: &str, stage: Stage) -> Result<(), Gone> {
    node.change(|machine| {
        machine.boot.stage = stage;
        machine.boot.journal.task(actor, "stopAllServices");
        machine.stop_services();
    })?;
    let stopping = (node.world.timing.boot * STOPPING / 100).max(LEAST_STOPPING);
    let (leftovers, ()) = tokio::join!(Leftovers::on(node), sleep(stopping));
    let leftovers = leftovers?;
    node.change(|machine| leftovers.record(machine))
}

pub(super) fn restart(node: &Handle, machine: &mut Machine, mode: RebootMode) {
    machine.go_down_to_reboot(mode);
    machine.held_down_by = machine.strikes(Fault::NeverReturns).then_some(Fault::NeverReturns);
    if machine.kexecs && machine.has(Fault::KexecHangs) {
        machine.kexecs = false;
        machine.held_down_by.get_or_insert(Fault::KexecHangs);
        machine.record.boot_failure = Some("it hangs in kexec".into());
    }
    // A system that erased its own disk leaves nothing to boot.
    machine.switched_off = machine.disk.is_blank && !machine.boot.unconfigured;
    if machine.held_down_by.is_none() && !machine.switched_off {
        boot(&Handle::new(&node.world, node.index, machine));
    }
}

/// For a machine that went down without warning.
pub(crate) fn record_leftovers(off: &Handle) {
    off.spawn(|off| async move {
        let leftovers = Leftovers::on(&off).await?;
        off.change(|machine| leftovers.record(machine))
    });
}

pub(crate) fn stay_unreachable(off: &Handle, was_powered: bool) {
    if was_powered {
        record_leftovers(off);
    }
    off.spawn(|off| async move {
        if off.read(|machine| machine.configured)? { kubelet::report_lost(off).await } else { Ok(()) }
    });
}

pub(crate) fn boot(off: &Handle) {
    off.spawn(|off| async move {
        let slowness = if off.read(|machine| machine.has(Fault::SlowBoot))? { 5 } else { 1 };
        let whole = off.world.timing.boot * slowness;
        // Stopping is over and was not slow, so the dark makes up for it.
        sleep(whole * (STOPPING + DARK) / 100 - off.world.timing.boot * STOPPING / 100).await;
        match off.change(Machine::try_default_slot)? {
            FirstTry::Boots => {}
            FirstTry::FallsBack => sleep(whole).await,
            FirstTry::Bricked => return Ok(()),
        }
        if let Some(why) = off.read(Machine::dead_end)? {
            return off.change(|machine| machine.record.boot_failure = Some(why));
        }
        off.change(|machine| {
            if machine.strikes(Fault::Renames) {
                machine.rename(format!("talos-{}-{}", random_word(3), random_word(3)));
            }
            machine.power_on();
            let on = Handle::new(&off.world, off.index, machine);
            sequence::begin(&on, machine, Sequence::Boot, "", |on| finish_boot(on, whole * BOOTING / 100));
        })
    });
}

pub(super) async fn finish_boot(node: Handle, booting: Duration) -> Result<(), Gone> {
    sleep(booting).await;
    if node.read(|machine| machine.boot.unconfigured)? {
        return node.change(|machine| {
            machine.enter_maintenance();
            if machine.has_platform_config() {
                machine.happenings.push("platform-config");
                let config = machine.generated.clone();
                maintenance::accept(&node, machine, config);
            }
        });
    }
    if let Some(image) = node.change(|machine| machine.disk.staged.take())? {
        installer::run_in_sequence(&node, Sequence::Boot, "", &image).await?;
        return reboot(&node, "", RebootMode::Default).await;
    }
    let index = node.index;
    node.world
        .until(|state| {
            let machine = &state.machines[index];
            !machine.configs.active.stalls_boot() && machine.early_failure().is_none() && state.lets_in(index)
        })
        .await;
    let awaits_etcd = node.change_cluster(|state| {
        let is_voter = state.member_at(index).is_some_and(|member| !member.is_learner);
        let machine = &mut state.machines[index];
        let awaits_etcd = machine.plan.control_plane && !is_voter;
        machine.start_services();
        if !awaits_etcd && machine.awaited_service().is_none() {
            machine.finish_boot();
        }
        awaits_etcd
    })?;
    run_services(&node)?;
    if awaits_etcd {
        membership::join(&node).await?;
    }
    await_services(&node).await
}

async fn await_services(node: &Handle) -> Result<(), Gone> {
    node.world
        .until(|state| {
            let machine = &state.machines[node.index];
            machine.boot.stage != Stage::Booting || machine.awaited_service().is_none()
        })
        .await;
    node.change(|machine| {
        if machine.boot.stage == Stage::Booting {
            machine.finish_boot();
        }
    })
}

fn run_services(node: &Handle) -> Result<(), Gone> {
    node.spawn(kubelet::run);
    for component in node.read(|machine| Vec::from_iter(machine.installed.keys().copied()))? {
        node.spawn(|node| instances::follow_config(node, component));
    }
    node.spawn(instances::report_static_pods);
    node.spawn(addons::create_missing);
    Ok(())
}

enum FirstTry {
    Boots,
    FallsBack,
    /// Neither slot boots.
    Bricked,
}

impl Machine {
    fn try_default_slot(&mut self) -> FirstTry {
        let enforces_secure_boot = self.boot.system.flavour.secure_boot;
        let new_fails = self.disk.fallback_armed && self.has(Fault::Fallback);
        let fails = |system: &System, is_new: bool| {
            (is_new && new_fails) || (enforces_secure_boot && !system.flavour.secure_boot)
        };
        if !fails(&self.disk.default, true) {
            return FirstTry::Boots;
        }
        if self.disk.other.as_ref().is_none_or(|other| fails(other, self.boot.finished_installs > 1)) {
            self.held_down_by = Some(Fault::Fallback);
            return FirstTry::Bricked;
        }
        self.disk.switch();
        self.kexecs = false;
        FirstTry::FallsBack
    }

    fn renew_life(&mut self) {
        std::mem::take(&mut self.life).end();
        std::mem::take(&mut self.link).end();
    }

    fn power_on(&mut self) {
        if self.disk.fallback_armed {
            self.disk.default.broken = self.has(Fault::NotReady);
            if self.strikes(Fault::LosesPlatform) {
                self.disk.default.flavour.platform = METAL.into();
            }
        }
        // Only the CRI's containerd keeps its images on disk.
        self.disk.images.retain(|((driver, _), _), _| *driver == ContainerDriver::Cri);
        self.renew_life();
        (self.powered, self.switched_off) = (true, false);
        let previous =
            std::mem::replace(&mut self.boot, Boot::of(&self.disk, &self.configs.saved, self.log_bytes));
        self.boot.by_kexec = std::mem::take(&mut self.kexecs);
        // Talos brings the key slots of a volume that it has opened in line with the settings.
        if let Some(keys) = &mut self.volumes.state {
            keys.clone_from(&self.volumes.state_in_meta);
        }
        self.boot.unconfigured = !self.configured;
        if !previous.unconfigured {
            self.note_move("Talos", &previous.system.version, &self.version().clone());
        }
        self.boot.journal.log(format_args!("booting Talos v{}", self.boot.system.version));
        self.record_boot();
        if self.configured {
            self.load_saved_config();
        }
        self.publish_boot_resources();
    }

    fn finish_boot(&mut self) {
        self.boot.stage = Stage::Running;
        self.boot.sequence = None;
        self.boot.journal.sequence("", Sequence::Boot.name(), Action::Stop);
    }

    fn start_services(&mut self) {
        self.boot.services_run = true;
        self.volumes.ephemeral = Some(self.configs.active.encryption_keys("EPHEMERAL"));
        self.start_components();
        self.member = Some(specs::member_of(self));
        self.membership_changed = true;
    }

    pub fn stop_services(&mut self) {
        if std::mem::take(&mut self.boot.services_run) {
            self.record.leader_at_reboot = self.leads_etcd;
        }
    }

    fn power_off(&mut self) {
        self.renew_life();
        self.isolated = false;
        self.boot.maintenance = None;
        self.stop_services();
        self.boot.node_ready = false;
        self.record.up = false;
        self.counts_as_down = true;
        if std::mem::take(&mut self.powered) {
            self.record.cordoned_at_reboot = self.record.cordoned;
            self.happenings.push("down");
        }
    }

    fn go_down_to_reboot(&mut self, mode: RebootMode) {
        if self.strikes(Fault::HalfOpen) {
            self.link.end_silently();
        }
        self.record.reboots += 1;
        self.record
            .reboot_modes
            .push(if mode == RebootMode::PowerCycle { "powercycle" } else { "default" }.into());
        self.kexecs =
            mode == RebootMode::Default && !self.disk.is_blank && !self.configs.active.disables_kexec();
        self.power_off();
    }

    pub(super) fn switch_off(&mut self) {
        self.power_off();
        self.switched_off = true;
    }

    /// Leaves it off, with a new disk that holds the same system and config.
    pub fn swap_hardware(&mut self) {
        self.cut_off();
        self.faults.remove(&Fault::Unreachable);
        (self.held_down_by, self.switched_off) = (None, false);
        let disk = if self.disk.is_blank { Disk::blank } else { Disk::holding };
        self.disk = disk(self.boot.system.clone());
        self.system_uuid = uuid::Uuid::new_v4();
        self.wipe_ephemeral();
        self.volumes.state = None;
        self.renew_identity();
    }

    /// Makes it unreachable, which is no reboot. Tells whether it was on.
    pub fn cut_off(&mut self) -> bool {
        let was_powered = self.powered;
        self.power_off();
        self.held_down_by.get_or_insert(Fault::Unreachable);
        self.member = None;
        self.membership_changed = true;
        was_powered
    }

    /// Removes a fault. Tells whether the machine should now boot.
    pub fn cure(&mut self, fault: Fault) -> bool {
        self.faults.remove(&fault);
        if fault == Fault::NotReady {
            let systems =
                [&mut self.boot.system, &mut self.disk.default].into_iter().chain(&mut self.disk.other);
            systems.for_each(|system| system.broken = false);
        }
        if self.held_down_by != Some(fault) {
            return false;
        }
        self.held_down_by = self.has(Fault::Unreachable).then_some(Fault::Unreachable);
        if self.held_down_by.is_none() {
            self.renew_life();
        }
        self.held_down_by.is_none()
    }

    /// Switches it off with its other image as the default. Tells whether it was on; None if it has one image.
    pub fn reset_into_other_slot(&mut self) -> Option<bool> {
        self.disk.other.as_ref()?;
        let was_powered = self.powered;
        // After an install that awaits its reboot, the other image is the default already.
        if !was_powered || self.boot.slot == self.disk.default_label() {
            self.disk.switch();
        }
        self.faults.remove(&Fault::Unreachable);
        self.held_down_by = None;
        if was_powered {
            self.go_down_to_reboot(RebootMode::PowerCycle);
        } else {
            self.renew_life();
        }
        Some(was_powered)
    }
}
