//! What tasks do to the model, one tick at a time. A crash drops a task between any two of them.

use driftlog_engine::config::Config;

use crate::prelude::*;

use super::{
    configs,
    model::Model,
    node::{Fault, Node, Power},
};

/// Runs `task` for a tick. `memory` is what the task remembers from earlier ticks.
pub fn advance(model: &mut Model, task: &Task, memory: &mut u32, head: &Anchor) -> Option<Report> {
    match task {
        Task::Talos(step) => talos(model, step, memory),
        Task::Kubernetes(action) if model.api_is_up() => kubernetes(model, action, memory, head),
        Task::Hook(_) => Some(Report::Done("ran".into())),
        Task::Local(chore) => model.do_chore(chore),
        Task::Kubernetes(_) | Task::CleanUp(_) | Task::Fetch(_) => None,
    }
}

fn talos(model: &mut Model, step: &TalosStep, sent: &mut u32) -> Option<Report> {
    let index =
        model.index_at(&step.address).filter(|index| model.has_endpoint() && model.nodes[*index].answers());
    if model.now() >= step.not_after {
        return Some(Report::Expired);
    } else if model.swapped {
        return Some(Report::Interrupted("another machine".into()));
    }
    let (index, tick) = (index?, model.tick);
    let node = &mut model.nodes[index];
    let takes_calls =
        node.power == Power::Running || (step.while_booting && matches!(node.power, Power::Booting { .. }));
    if node.boot_id() != step.boot_id || !takes_calls {
        return Some(if step.id.step.takes_down() {
            Report::Done("rebooting".into())
        } else {
            Report::Interrupted("rebooted".into())
        });
    }
    match &step.action {
        TalosAction::Pull { .. } if node.has(Fault::PullFails) => {
            return Some(Report::Failed("no such image".into()));
        }
        TalosAction::Pull { image } => node.pulled.push(image.clone()),
        TalosAction::ForfeitLeadership if model.leader == index => {
            let Some(other) = model.members().find(|other| *other != index && model.is_voting(*other)) else {
                return Some(Report::Failed("no member can take over".into()));
            };
            model.leader = other;
        }
        TalosAction::ForfeitLeadership => {}
        TalosAction::Install { .. } if node.installer.is_some() => return None,
        TalosAction::Install { image, log_mark } => {
            return match InstallHistory::read(&node.log, log_mark, image) {
                InstallHistory::Installed => Some(Report::Done("installed".into())),
                InstallHistory::Failed { exit_code } => Some(Report::Failed(exit_code)),
                InstallHistory::Unknown { why } => Some(Report::Unsettled(why)),
                InstallHistory::NotBegun => {
                    assert!(
                        node.build.talos.has_lifecycle_api() && node.pulled.contains(image) && *sent == 0
                    );
                    *sent += 1;
                    node.begin_install(image, tick);
                    None
                }
            };
        }
        TalosAction::PullComponents { images } => node.pulled.extend(images.values().cloned()),
        TalosAction::Configure { mode, replaces, force, config, previous } => {
            node.kept_config = previous.clone().map(|previous| previous.0).or(node.kept_config.take());
            return configure(node, (*mode, replaces, *force, &config.0), sent, tick);
        }
        TalosAction::Revert { mode, replaces, to } => {
            let kept = node
                .kept_config
                .clone()
                .filter(|kept| kept.hash() == *to)
                .expect("the previous config was kept");
            if node.configs.live.active_hash != *replaces {
                return Some(Report::Failed("its config changed".into()));
            }
            assert!(*mode == ApplyMode::Staged || !node.configs.needs_a_boot_for(&kept));
            node.configs.apply(&kept, *mode, tick);
        }
        TalosAction::DryRun { config } if configs::has(&config.0, "refused") => {
            return Some(Report::Refused("Talos rejected the config".into()));
        }
        TalosAction::DryRun { .. } => {}
        TalosAction::Rollback if node.previous.is_none() => {
            return Some(Report::Failed("no other slot".into()));
        }
        TalosAction::Rollback
        | TalosAction::LeaveEtcd
        | TalosAction::Defragment
        | TalosAction::Shutdown
        | TalosAction::Reset { .. } => model.take_call(index, step),
        TalosAction::Reboot { .. } => model.take_down(index, step.while_booting),
        TalosAction::Upgrade { image, force, .. } => {
            assert!(node.pulled.contains(image), "{} is upgraded without a pull", node.name);
            node.begin_install(image, tick);
            assert_eq!(*force, node.role == Role::ControlPlane && model.members().count() == 2);
            model.take_down(index, false);
        }
    }
    let lost = step.id.step.takes_down() && model.nodes[index].take(Fault::ReplyLost);
    Some(if lost { Report::Interrupted("no answer".into()) } else { Report::Done("done".into()) })
}

fn configure(
    node: &mut Node,
    (mode, replaces, force, config): (ApplyMode, &str, bool, &Config),
    sent: &mut u32,
    tick: u64,
) -> Option<Report> {
    let (wanted, live) = (config.hash(), node.configs.live.clone());
    let is_try = matches!(mode, ApplyMode::Try { .. });
    if *sent > 0 {
        let is_kept = live.active_hash == wanted;
        return Some(if is_kept {
            Report::Done("it answers".into())
        } else {
            Report::Refused("undone".into())
        });
    }
    if live.active_hash != replaces && live.active_hash != wanted {
        return Some(Report::Failed("its config changed".into()));
    }
    if configs::has(config, "refused") {
        assert!(
            !node.registered.cordon_is_ours || node.cordoned_by_person,
            "{} left service for a config that Talos refuses",
            node.name
        );
        return Some(Report::Refused("Talos rejected the config".into()));
    }
    let is_saved = live.saved_hash.as_ref() == Some(&wanted);
    let is_there = match mode {
        ApplyMode::NoReboot => live.active_hash == wanted && is_saved,
        ApplyMode::Staged => is_saved,
        ApplyMode::Try { .. } => live.active_hash == wanted,
    };
    if !is_there || (force && !is_try) {
        assert!(
            mode == ApplyMode::Staged || !node.configs.needs_a_boot_for(config),
            "Talos would reboot {}",
            node.name
        );
        let is_untried = configs::has(config, "nameservers") != configs::has(&live.active, "nameservers");
        assert!(is_try || !is_untried, "{} has a network change saved without a try", node.name);
        node.configs.apply(config, mode, tick);
    }
    *sent += 1;
    (!is_try).then(|| Report::Done("it holds it".into()))
}

fn kubernetes(
    model: &mut Model,
    action: &KubernetesAction,
    rounds: &mut u32,
    head: &Anchor,
) -> Option<Report> {
    let now = model.now();
    let name = match action {
        KubernetesAction::WriteLease(LeaseWrite { replaces, holder, nodes, past }) => {
            if model.lease.as_ref().map(|lease| &lease.resource_version) == replaces.as_ref() {
                let (resource_version, anchor) =
                    (format!("{}-{holder:?}-{}", model.tick, head.seq), Some(head.clone()));
                model.lease = Some(Lease {
                    resource_version,
                    holder: holder.clone(),
                    renewed: now,
                    nodes: nodes.clone(),
                    anchor,
                    past: past.clone(),
                    log_is_behind: false,
                });
            }
            return None;
        }
        KubernetesAction::CheckApis { .. } | KubernetesAction::CheckManifests { .. } => {
            return Some(Report::Done("fine".into()));
        }
        KubernetesAction::SyncManifests { version, .. } => {
            let proxies = model.nodes.iter_mut().filter_map(|node| node.pods.get_mut(&Component::Proxy));
            proxies.for_each(|pod| pod.version = version.clone());
            model.check_skew();
            return Some(Report::Done("applied".into()));
        }
        KubernetesAction::AwaitHeartbeat { .. } => return Some(Report::Done("renewed".into())),
        KubernetesAction::DeleteNode { node }
        | KubernetesAction::Cordon { node }
        | KubernetesAction::Uncordon { node }
        | KubernetesAction::Drain { node, .. }
        | KubernetesAction::AwaitBudgets { node, .. }
        | KubernetesAction::AwaitOwnedPods { node, .. }
        | KubernetesAction::NoteInstall { node, .. }
        | KubernetesAction::NoteFallbacks { node, .. } => node,
    };
    let node = model.nodes.iter_mut().find(|node| node.name == *name)?;
    let registered = &mut node.registered;
    *rounds += 1;
    match action {
        KubernetesAction::Cordon { .. } if !registered.cordoned => {
            (registered.cordoned, registered.cordon_is_ours, node.drained) = (true, true, false)
        }
        KubernetesAction::Uncordon { .. } if registered.recordoned => {
            (registered.cordon_is_ours, registered.recordoned) = (false, false)
        }
        KubernetesAction::Uncordon { .. } if registered.cordon_is_ours => {
            (registered.cordoned, registered.cordon_is_ours, node.drained) = (false, false, false);
        }
        KubernetesAction::DeleteNode { .. } => {
            assert!(
                node.well_ticks <= super::node::NOTICE_TICKS
                    && (node.role == Role::Worker || node.life.has_left),
                "{name}'s Node is not deleted last"
            );
            node.life.is_deleted = true;
        }
        KubernetesAction::NoteFallbacks { versions, .. } => registered.fell_back_from = versions.clone(),
        KubernetesAction::NoteInstall { machine, version, .. } => {
            registered.installed = Some((machine.clone(), version.clone()))
        }
        KubernetesAction::Drain { evict_unowned: false, .. } | KubernetesAction::AwaitOwnedPods { .. }
            if node.faults.contains(&Fault::UnownedPod) =>
        {
            return Some(Report::Blocked(vec![Blocker::Unowned { pod: "lab/notebook".into() }]));
        }
        KubernetesAction::Drain { .. } | KubernetesAction::AwaitBudgets { .. }
            if node.faults.contains(&Fault::BudgetBlocks) =>
        {
            return Some(Report::Blocked(vec![Blocker::Budget {
                pod: "db/main-0".into(),
                budget: "db/main".into(),
            }]));
        }
        KubernetesAction::Drain { .. } if *rounds > 1 => {
            assert!(
                registered.cordoned || node.unmeddled_ticks <= super::node::NOTICE_TICKS,
                "{name} is drained without a cordon"
            );
            node.drained = true;
            return Some(Report::Done("empty".into()));
        }
        KubernetesAction::AwaitBudgets { .. } | KubernetesAction::AwaitOwnedPods { .. } => {
            return Some(Report::Done("free".into()));
        }
        _ => {}
    }
    None
}
