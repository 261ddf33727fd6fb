//! machined's sequences, of which one runs at a time.

use driftlog_proto::{common::Code, machine::sequence_event::Action};

use super::{
    Machine, Stage,
    image::Installer,
    installer,
    power::{self, RebootMode},
};
use crate::{
    kubernetes::drain,
    tasks::Life,
    world::{Gone, Handle},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sequence {
    Boot,
    Reboot,
    /// A reboot that interrupts whatever runs.
    Takeover,
    Upgrade,
    StageUpgrade,
    Install,
    Reset,
    Shutdown,
}

impl Sequence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Boot => "boot",
            Self::Reboot | Self::Takeover => "reboot",
            Self::Upgrade => "upgrade",
            Self::StageUpgrade => "stageUpgrade",
            Self::Install => "install",
            Self::Reset => "reset",
            Self::Shutdown => "shutdown",
        }
    }

    fn stage(self) -> Stage {
        match self {
            Self::Boot => Stage::Booting,
            Self::Reboot | Self::Takeover => Stage::Rebooting,
            Self::Upgrade | Self::StageUpgrade => Stage::Upgrading,
            Self::Install => Stage::Installing,
            Self::Reset => Stage::Resetting,
            Self::Shutdown => Stage::ShuttingDown,
        }
    }

    fn may_interrupt(self, running: Self) -> bool {
        matches!(
            (self, running),
            (Self::Takeover | Self::Shutdown, _)
                | (Self::Reboot | Self::Upgrade | Self::Reset, Self::Boot)
                | (Self::Reboot, Self::Reboot | Self::Takeover | Self::Reset)
        )
    }
}

/// Starts `steps` in the background. If another sequence holds the lock, only an event says so.
pub(crate) fn begin<F>(
    node: &Handle,
    machine: &mut Machine,
    sequence: Sequence,
    actor: &str,
    steps: impl FnOnce(Handle) -> F,
) where
    F: Future<Output = Result<(), Gone>> + Send + 'static,
{
    let boot = &mut machine.boot;
    if let Some((running, turn)) = &boot.sequence {
        if !sequence.may_interrupt(*running) {
            boot.journal.sequence_error(
                "",
                sequence.name(),
                Code::Locked,
                "sequence not started: locked".into(),
            );
            return;
        }
        turn.end();
    }
    let turn = Life::default();
    boot.sequence = Some((sequence, turn.clone()));
    boot.stage = sequence.stage();
    boot.journal.sequence(actor, sequence.name(), Action::Start);
    node.spawn(|node| {
        let steps = steps(node);
        async move { turn.limit(steps).await.unwrap_or(Ok(())) }
    });
}

/// Begins a sequence that does nothing but reboot, and gives its actor id.
pub(crate) fn begin_reboot(
    node: &Handle,
    machine: &mut Machine,
    sequence: Sequence,
    mode: RebootMode,
) -> String {
    let actor = uuid::Uuid::new_v4().to_string();
    let id = actor.clone();
    begin(node, machine, sequence, &actor, |node| async move { power::reboot(&node, &id, mode).await });
    actor
}

/// Begins the old API's upgrade, and gives its actor id.
pub(crate) fn begin_upgrade(
    node: &Handle,
    machine: &mut Machine,
    image: Installer,
    mode: RebootMode,
) -> String {
    let actor = uuid::Uuid::new_v4().to_string();
    begin(node, machine, Sequence::Upgrade, &actor, |node| upgrade(node, actor.clone(), image, mode));
    actor
}

/// Whatever fails, the node reboots.
async fn upgrade(node: Handle, actor: String, image: Installer, mode: RebootMode) -> Result<(), Gone> {
    node.change(|machine| machine.boot.journal.task(&actor, "cordonAndDrainNode"))?;
    if drain::cordon(&node).await? {
        drain::evict_all(&node).await?;
        node.change(|machine| {
            machine.boot.journal.task(&actor, "stopServicesForUpgrade");
            machine.stop_services();
        })?;
        installer::run_in_sequence(&node, Sequence::Upgrade, &actor, &image).await?;
    } else {
        node.change(|machine| fail(machine, Sequence::Upgrade, &actor, "the node was not cordoned in time"))?;
    }
    power::reboot(&node, &actor, mode).await
}

pub(crate) fn fail(machine: &mut Machine, sequence: Sequence, actor: &str, why: &str) {
    machine.boot.journal.sequence_error(
        actor,
        sequence.name(),
        Code::Fatal,
        format!("sequence failed: {why}"),
    );
}
