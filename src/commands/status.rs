//! `driftlog status`, and the text form of a status that other commands print too.

use std::{collections::BTreeSet, io::Write, time::Duration};

use driftlog_engine::{
    log::{Hold, split_pointer},
    model::{Health, Version, list},
    report::{
        ClusterStatus, ConfigVerdict, NodeProgress, NodeStatus, OperationStatus, Overview, Phase, Progress,
        RolloutStatus, Truth, WaitKind, nodes_done,
    },
};
use driftlog_handlers::{
    client::LogClient,
    daemon::{FailedHook, Status},
};

use crate::{
    args::Target,
    exit::{Answer, Error, Outcome},
    output::{Format, clock, json_line, or_dash, printable, table_with_header, with_local_times},
    wording::{doing, headline},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub fn status(target: &Target, format: Format) -> Outcome {
    let status = read(&target.connect()?, target)?;
    format.print(&status, || page(&status))?;
    Ok(Answer::Yes)
}

/// A terminal is redrawn. Anywhere else each new status is appended, as one line if it is JSON.
pub fn watch(target: &Target, format: Format) -> Outcome {
    let (log, mut out) = (target.connect()?, console::Term::stdout());
    let (redraws, mut shown) = (out.is_term() && format != Format::Json, None::<String>);
    loop {
        let text = match (read(&log, target), format) {
            (Ok(status), Format::Json) => json_line(&status)?,
            (Ok(mut status), _) => {
                if !redraws {
                    prepare_for_a_file(&mut status);
                }
                Vec::from_iter(page(&status).iter().map(|line| printable(line))).join("\n") + "\n"
            }
            // The daemon may be on the very node that is rebooting.
            (Err(Error::CouldNot(why)), Format::Json) if shown.is_some() => {
                json_line(&serde_json::json!({"error": why}))?
            }
            (Err(Error::CouldNot(why)), _) if shown.is_some() => {
                printable(&format!("The status cannot be read just now: {why}"))
            }
            (Err(error), _) => return Err(error),
        };
        if shown.as_ref() != Some(&text) {
            if redraws {
                out.clear_screen()?;
            } else if format != Format::Json {
                writeln!(out, "{}", clock(driftlog_handlers::now()))?;
            }
            writeln!(out, "{text}")?;
            shown = Some(text);
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}

/// Leaves out the page's token, and the countdowns, each of whose steps would append the whole status again.
fn prepare_for_a_file(status: &mut Status) {
    status.link = status.url.clone();
    for operation in status.overview.clusters.values_mut().flat_map(|cluster| cluster.operations.values_mut())
    {
        operation.progress = operation.progress.map(Progress::without_time);
    }
}

fn read(log: &LogClient, target: &Target) -> Result<Status, Error> {
    let mut status = log.status()?;
    if let Some(name) = target.cluster() {
        super::steer::choose(&status.overview, Some(&name))?;
        status.overview.clusters.retain(|other, _| *other == name);
    }
    Ok(status)
}

fn page(status: &Status) -> Vec<String> {
    let mut lines = report(status);
    lines.extend(status.link.iter().map(|link| format!("The page is at {link}")));
    if !status.running {
        lines.push(format!(
            "No daemon is running. This is how things stood at {}.",
            clock(status.overview.time)
        ));
    }
    lines
}

/// The clusters, and what only the daemon knows.
pub fn report(status: &Status) -> Vec<String> {
    // A mistake that holds a cluster is shown below that cluster's first line, which does not say where it is.
    let mistake =
        status.spec_error.as_ref().filter(|_| status.overview.clusters.values().any(is_held_by_an_edit));
    let mut lines = lines_with(&status.overview, mistake);
    lines.extend(status.failed_hooks.iter().flat_map(hook_lines));
    lines.extend(status.spec_problem().filter(|_| mistake.is_none()));
    lines.extend(status.daemon_problems.iter().map(|problem| format!("warning: {problem}")));
    lines
}

pub fn hook_lines(hook: &FailedHook) -> Vec<String> {
    let title = format!("The last output of {}, {} in {}:", hook.step, hook.operation, hook.cluster);
    [title].into_iter().chain(hook.last_lines.iter().map(|line| format!("  {line}"))).collect()
}

fn is_held_by_an_edit(cluster: &ClusterStatus) -> bool {
    cluster.holds.iter().any(|held| held.hold == Hold::EditRefused)
}

pub fn lines(overview: &Overview) -> Vec<String> {
    lines_with(overview, None)
}

fn lines_with(overview: &Overview, mistake: Option<&String>) -> Vec<String> {
    if overview.clusters.is_empty() {
        return vec!["no clusters".into()];
    }
    let rollouts =
        overview.rollouts.iter().flat_map(|(name, rollout)| rollout_lines(name, rollout, overview));
    let clusters = overview.clusters.iter().flat_map(|(name, cluster)| cluster_lines(name, cluster, mistake));
    clusters.chain(rollouts).collect()
}

fn rollout_lines(name: &str, rollout: &RolloutStatus, overview: &Overview) -> Vec<String> {
    let mut rows = Vec::new();
    for (wave, member) in
        rollout.waves.iter().flat_map(|wave| wave.clusters.iter().map(move |member| (wave, member)))
    {
        let Some(cluster) = overview.clusters.get(&member.name) else { continue };
        let oldest =
            |of: fn(&NodeStatus) -> Option<&Version>| or_dash(cluster.nodes.values().filter_map(of).min());
        rows.push(vec![
            wave.name.clone(),
            member.name.clone(),
            oldest(|node| node.talos.as_ref()),
            oldest(|node| node.kubelet.as_ref()),
            member.standing.to_string(),
            member.message.clone(),
        ]);
    }
    let targets = format!(
        "Talos {}, Kubernetes {}",
        or_dash(rollout.talos_version.as_ref()),
        or_dash(rollout.kubernetes_version.as_ref())
    );
    let headline = format!("FleetRollout {name} ({targets}): {:?}, {}", rollout.phase, rollout.message);
    [vec![headline], table_with_header(&["WAVE", "CLUSTER", "TALOS", "KUBELET", "STANDING", "WHY"], rows)]
        .concat()
}

fn cluster_lines(name: &str, cluster: &ClusterStatus, mistake: Option<&String>) -> Vec<String> {
    let summary = &cluster.summary;
    let mut lines = vec![format!("{name}: {}", headline(cluster))];
    let mut add = |title: &str, text: &str| lines.push(format!("  {title}: {}", with_local_times(text)));
    if let Some(mistake) = mistake.filter(|_| is_held_by_an_edit(cluster)) {
        add("mistake", mistake);
    }
    if let Some(remedy) = summary.remedy.as_ref().and_then(|remedy| not_yet_said(&summary.headline, remedy)) {
        add("to do", remedy);
    }
    for (name, operation) in cluster.operations.iter().filter(|(_, open)| open.finished.is_none()) {
        add(
            &format!("{} {name}", operation.request.kind()),
            &standing(operation, summary.held_operations.contains(name)),
        );
    }
    for wait in &summary.waits {
        let since = wait
            .since
            .map(|since| format!("Since {}. ", since.format("%Y-%m-%dT%H:%M:%SZ")))
            .unwrap_or_default();
        if wait.message == summary.headline {
            add("how long", &format!("{since}{}", wait.ends));
        } else {
            let title = match wait.kind {
                WaitKind::Stop => "stopped",
                WaitKind::Overdue => "overdue",
                WaitKind::Person | WaitKind::Hold | WaitKind::Routine => "waiting",
            };
            let is_shown_above = summary.remedy.as_ref() == Some(&wait.remedy);
            let remedy = not_yet_said(&wait.message, &wait.remedy).filter(|_| !is_shown_above);
            let remedy = remedy.map(|remedy| format!(". {remedy}")).unwrap_or_default();
            add(title, &format!("{}. {since}{}{remedy}", wait.message, wait.ends));
        }
    }
    for (_, signal) in cluster.signals.iter().filter(|(_, signal)| signal.confirmed.is_none()) {
        add("drift", &format!("{} differs on {}", signal.drift, list(&signal.remaining)));
    }
    let expiring = cluster.condition("CredentialsExpiring").filter(|warning| warning.status == Truth::True);
    expiring.iter().for_each(|warning| add("warning", &warning.message));
    cluster.warnings.iter().for_each(|warning| add("warning", &warning.message));
    summary.notes.iter().for_each(|note| add("note", note));
    cluster.condition("ConfigEnforced").iter().for_each(|enforced| add("note", &enforced.message));
    let (talos, kubernetes) =
        (or_dash(cluster.talos_version.as_ref()), or_dash(cluster.kubernetes_version.as_ref()));
    add("declared", &format!("Talos {talos}, Kubernetes {kubernetes}"));
    if let Some(next) = &cluster.next_window {
        add("window", &format!("{}, {} to {}", next.name, next.opens, next.closes));
    }
    finished(cluster).iter().for_each(|finished| add("finished", finished));
    lines.extend(node_table(cluster));
    lines
}

/// The remedy, or only its pointer if the message already suggests the same command.
fn not_yet_said<'a>(message: &str, remedy: &'a str) -> Option<&'a str> {
    let (action, pointer) = split_pointer(remedy);
    let repeats = action.split('`').nth(1).is_some_and(|quoted| message.contains(&format!("`{quoted}`")));
    if repeats { pointer } else { Some(remedy) }
}

fn standing(operation: &OperationStatus, is_held: bool) -> String {
    let Some(stage) = operation.stages.last() else {
        return match (operation.phase, operation.next_run) {
            (Phase::Scheduled, Some(next)) => format!("next run {next}"),
            (Phase::Scheduled, None) => "runs before each upgrade".into(),
            (Phase::Failed, _) => "failed".into(),
            _ => "has not begun".into(),
        };
    };
    let count = |phase| operation.nodes.iter().filter(|node| node.phase == phase).count();
    let done = nodes_done(count(Phase::Succeeded), count(Phase::Skipped), operation.nodes.len());
    let held = if is_held { "held at " } else { "" };
    let nodes = format!("{held}{stage}, {done}");
    // Nobody knows when a held operation will go on, so it has no time left to show.
    let progress =
        operation.progress.map(|progress| if is_held { progress.without_time() } else { progress });
    match progress.map(|progress| progress.to_string()).filter(|text| !text.is_empty()) {
        Some(progress) => format!("{progress} ({nodes})"),
        None => nodes,
    }
}

/// All that has ended, in one line.
fn finished(cluster: &ClusterStatus) -> Option<String> {
    let ended = || cluster.operations.iter().filter(|(_, operation)| operation.finished.is_some());
    let last = ended().max_by_key(|(_, operation)| operation.finished).map(|(name, operation)| {
        let outcome = format!("{:?}", operation.phase).to_lowercase();
        match ended().count() - 1 {
            0 => format!("{name} {outcome}"),
            earlier => format!("{name} {outcome} (earlier operations: {earlier})"),
        }
    });
    let kinds_that = |are_resolved: bool| {
        let signals = cluster.signals.values().filter(|signal| signal.confirmed.is_some() == are_resolved);
        BTreeSet::from_iter(signals.map(|signal| signal.drift))
    };
    // A kind that has drifted again is not called resolved.
    let kinds = Vec::from_iter(&kinds_that(true) - &kinds_that(false));
    let resolved = (!kinds.is_empty()).then(|| format!("drift resolved: {}", list(&kinds)));
    let parts = Vec::from_iter(last.into_iter().chain(resolved));
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn node_table(cluster: &ClusterStatus) -> Vec<String> {
    if cluster.nodes.is_empty() {
        return Vec::new();
    }
    let open = cluster.operations.values().filter(|operation| operation.finished.is_none());
    let rolling: Vec<&NodeProgress> = open.flat_map(|operation| &operation.nodes).collect();
    let has_progress = !rolling.is_empty() || cluster.nodes.values().any(|node| node.excluded);
    let header = [
        "NODE",
        "ROLE",
        "TALOS",
        "KUBELET",
        "SCHEMATIC",
        "CONFIG",
        "HEALTH",
        if has_progress { "PROGRESS" } else { "" },
    ];
    let mut nodes: Vec<_> = cluster.nodes.iter().collect();
    nodes.sort_by_key(|(name, node)| (node.role, name.len(), *name));
    let rows = nodes.into_iter().map(|(name, node)| {
        let config = match node.config {
            ConfigVerdict::InSync => "in sync",
            ConfigVerdict::Differs => "differs",
            ConfigVerdict::NotChecked => "not checked",
        };
        let health = match node.health {
            Health::Ready if !node.concerns.is_empty() => format!("degraded: {}", node.concerns.join(", ")),
            health => health.to_string(),
        };
        let progress = match rolling.iter().find(|rolled| rolled.name == *name) {
            Some(rolled) if !node.excluded || rolled.phase == Phase::Running => doing(rolled),
            _ if node.excluded => "excluded".into(),
            _ => String::new(),
        };
        let (talos, kubelet) = (or_dash(node.talos.as_ref()), or_dash(node.kubelet.as_ref()));
        let schematic = or_dash(node.schematic.as_ref().map(|id| format!("{id:.12}")));
        vec![name.clone(), node.role.to_string(), talos, kubelet, schematic, config.into(), health, progress]
    });
    table_with_header(&header, rows)
}
