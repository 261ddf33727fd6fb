//! MachineService/ApplyConfiguration.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use driftlog_proto::machine::{
    ApplyConfiguration, ApplyConfigurationRequest, apply_configuration_request::Mode,
};
use tokio::time::sleep;
use tonic::Status;

use super::{
    machine::unless_lost,
    maintenance,
    routing::{Call, Failure},
};
use crate::{
    Fault,
    machine::{
        Machine,
        config::Config,
        power::RebootMode,
        release,
        sequence::{self, Sequence},
    },
    tasks::Life,
    world::Handle,
};

/// How long a call lasts, so that two can overlap.
const CALL_TIME: Duration = Duration::from_millis(10);
const DEFAULT_TRY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn apply(
    call: &Call,
    request: &ApplyConfigurationRequest,
) -> Result<Vec<ApplyConfiguration>, Status> {
    let (config, in_progress) = (Config::parse(&request.data).map(Arc::new), Arc::new(()));
    if call.is_in_maintenance() {
        return call
            .each(|node| node.change(|machine| maintenance::apply(node, machine, request, &config))?)
            .await;
    }
    let replies = call
        .each(|node| node.change(|machine| serve(node, machine, request, &config, &in_progress))?)
        .await?;
    // The reply has to leave before the node does.
    if replies.iter().all(|reply| reply.mode() != Mode::Reboot) {
        sleep(CALL_TIME).await;
    }
    Ok(replies)
}

fn serve(
    node: &Handle,
    machine: &mut Machine,
    request: &ApplyConfigurationRequest,
    config: &Result<Arc<Config>, String>,
    in_progress: &Arc<()>,
) -> Result<ApplyConfiguration, Failure> {
    take_turn(machine, in_progress)?;
    // Before anything is checked, so even a call that changes nothing makes a tried config stay.
    let cancelled =
        machine.boot.pending_revert.take_if(|_| request.mode() != Mode::Try).inspect(Life::end).is_some();
    let outcome = check(machine, request, config);
    machine.record.dry_runs += u32::from(request.dry_run);
    machine.record.tries_cancelled += u32::from(cancelled && (request.dry_run || outcome.is_err()));
    let (config, mode, why_reboot) = outcome?;

    let summary = match mode {
        Mode::Reboot => "Applied configuration with a reboot",
        Mode::Staged => "Staged configuration to be applied after the next reboot",
        _ => "Applied configuration without a reboot",
    };
    let reply = |mode_details| ApplyConfiguration { mode: mode.into(), mode_details, ..Default::default() };
    if request.dry_run {
        let diff = machine.configs.active.diff(&config);
        return Ok(reply(format!(
            "Dry run summary:\n{summary} (skipped in dry-run).\nConfig diff:\n\n{diff}"
        )));
    }
    let name = mode.as_str_name().to_lowercase().replace('_', "-");
    machine.boot.journal.log(format_args!("apply config request: mode {name}"));
    machine.record.config_applies += 1;
    machine.record.apply_modes.push(name);
    machine.happenings.push("apply");
    let mut details = format!("{summary}{}", why_reboot.map(|why| format!(": {why}")).unwrap_or_default());
    match mode {
        Mode::Try => {
            let timeout = request
                .try_mode_timeout
                .map_or(DEFAULT_TRY_TIMEOUT, |time| time.try_into().unwrap_or_default());
            details += &format!(
                "\nThe config is applied in 'try' mode and will be automatically reverted back in {timeout:?}"
            );
            revert_after(node, machine, timeout);
            machine.activate(config);
        }
        Mode::Staged => machine.save(config),
        Mode::Reboot => {
            machine.save(config);
            machine.boot.rebooting_for_config = true;
            machine.record.reboots_by_apply += 1;
            sequence::begin_reboot(node, machine, Sequence::Takeover, RebootMode::Default);
        }
        Mode::NoReboot | Mode::Auto => {
            machine.save(config.clone());
            machine.activate(config);
        }
    }
    // A reply that is lost on its way has left the node.
    unless_lost(machine, reply(details)).inspect_err(|_| machine.boot.applying = Weak::new())
}

fn take_turn(machine: &mut Machine, in_progress: &Arc<()>) -> Result<(), Status> {
    if !release::serializes_applies(machine.version()) {
        return Ok(());
    }
    if machine.boot.applying.strong_count() > 0 {
        return Err(Status::failed_precondition("another apply configuration is already in progress"));
    }
    if machine.boot.rebooting_for_config {
        return Err(Status::failed_precondition("configuration was already applied and node is rebooting"));
    }
    machine.boot.applying = Arc::downgrade(in_progress);
    Ok(())
}

/// Gives the config, the mode that the request resolves to, and why AUTO needs a reboot.
fn check(
    machine: &Machine,
    request: &ApplyConfigurationRequest,
    config: &Result<Arc<Config>, String>,
) -> Result<(Arc<Config>, Mode, Option<String>), Status> {
    let (config, talos) = (config.clone().map_err(Status::invalid_argument)?, machine.version());
    let mode = Mode::try_from(request.mode).map_err(|_| {
        Status::invalid_argument(format!(
            "incorrect mode '{}' specified for the apply config call",
            request.mode
        ))
    })?;
    let never_reboots = talos.minor >= 14;
    if never_reboots && mode == Mode::Reboot {
        return Err(Status::unimplemented(
            "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead",
        ));
    }
    reject_by_fault(machine)?;
    config.validate(talos).and_then(|()| config.validate_images(talos)).map_err(Status::invalid_argument)?;
    let why_reboot = machine.configs.active.check_immediate(&config, talos).err().filter(|_| !never_reboots);
    match (mode, why_reboot) {
        (Mode::NoReboot | Mode::Try, Some(why)) => Err(Status::invalid_argument(why)),
        (Mode::Auto, Some(why)) => Ok((config, Mode::Reboot, Some(why))),
        (Mode::Auto, None) => Ok((config, Mode::NoReboot, None)),
        (mode, _) => Ok((config, mode, None)),
    }
}

pub(super) fn reject_by_fault(machine: &Machine) -> Result<(), Status> {
    if !machine.has(Fault::RejectsConfig) {
        return Ok(());
    }
    let token = machine.configs.active.token();
    Err(Status::invalid_argument(format!("1 error occurred:\n\t* invalid machine token {token:?}")))
}

/// Back to the config that is active now, even if that one is itself being tried.
fn revert_after(node: &Handle, machine: &mut Machine, timeout: Duration) {
    let (timer, previous) = (Life::default(), machine.configs.active.clone());
    machine.boot.pending_revert.replace(timer.clone()).inspect(Life::end);
    node.spawn(|node| async move {
        timer.limit(sleep(timeout)).await;
        node.change(|machine| {
            if !timer.is_over() {
                machine.boot.pending_revert = None;
                machine.boot.journal.log("rolling back the configuration");
                machine.record.tries_reverted += 1;
                machine.activate(previous);
            }
        })
    });
}
