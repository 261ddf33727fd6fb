//! `driftlog status`, and the text form of a status that other commands print too.

use std::{io::Write, time::Duration};

use driftlog_engine::{
    model::{Health, Version},
    report::{
        ClusterStatus, HUMAN_INTERVENTION_REQUIRED, NodeProgress, NodeStatus, Overview, Phase, RolloutStatus,
        Truth,
    },
};
use driftlog_handlers::{
    client::LogClient,
    daemon::{FailedHook, Status},
};

use crate::{
    args::Target,
    exit::{Answer, Error, Outcome},
    output::{Format, clock, json_line, or_dash, printable, table_with_header},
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
    let mut shown: Option<String> = None;
    loop {
        let text = match (read(&log, target), format) {
            (Ok(status), Format::Json) => json_line(&status)?,
            (Ok(status), _) => {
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
            if out.is_term() && format != Format::Json {
                out.clear_screen()?;
            }
            writeln!(out, "{text}")?;
            shown = Some(text);
        }
        std::thread::sleep(WATCH_INTERVAL);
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
    let mut lines = lines(&status.overview);
    lines.extend(status.failed_hooks.iter().flat_map(hook_lines));
    if let Some(why) = &status.spec_error {
        lines.push(format!("The specs cannot be read, so the last good ones apply: {why}"));
    }
    lines.extend(status.daemon_problems.iter().map(|problem| format!("warning: {problem}")));
    lines
}

pub fn hook_lines(hook: &FailedHook) -> Vec<String> {
    let title = format!("The last output of {}, {} in {}:", hook.step, hook.operation, hook.cluster);
    [title].into_iter().chain(hook.last_lines.iter().map(|line| format!("  {line}"))).collect()
}

pub fn lines(overview: &Overview) -> Vec<String> {
    if overview.clusters.is_empty() {
        return vec!["no clusters".into()];
    }
    let rollouts =
        overview.rollouts.iter().flat_map(|(name, rollout)| rollout_lines(name, rollout, overview));
    let clusters = overview.clusters.iter().flat_map(|(name, cluster)| cluster_lines(name, cluster));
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

fn cluster_lines(name: &str, cluster: &ClusterStatus) -> Vec<String> {
    let declared = format!(
        "Talos {}, Kubernetes {}",
        or_dash(cluster.talos_version.as_ref()),
        or_dash(cluster.kubernetes_version.as_ref())
    );
    let mut lines = vec![format!("{name}: {} (declared: {declared})", headline(cluster))];
    let open = cluster.operations.values().filter(|operation| operation.finished.is_none());
    let rolling: Vec<&NodeProgress> = open.flat_map(|operation| &operation.nodes).collect();
    let progress = if rolling.is_empty() { "" } else { "PROGRESS" };
    let header = ["NODE", "ROLE", "TALOS", "KUBELET", "SCHEMATIC", "CONFIG", "HEALTH", progress];
    let mut nodes: Vec<_> = cluster.nodes.iter().collect();
    nodes.sort_by_key(|(name, node)| (node.role, name.len(), *name));
    let rows = nodes.into_iter().map(|(name, node)| {
        vec![
            name.clone(),
            node.role.to_string(),
            or_dash(node.talos.as_ref()),
            or_dash(node.kubelet.as_ref()),
            or_dash(node.schematic.as_ref().map(|id| format!("{id:.12}"))),
            or_dash(node.config_hash.as_ref().map(|hash| format!("{hash:.11}"))),
            if node.health == Health::Ready && !node.concerns.is_empty() {
                format!("degraded: {}", node.concerns.join(", "))
            } else {
                node.health.to_string()
            },
            rolling.iter().copied().find(|node| node.name == *name).map(doing).unwrap_or_default(),
        ]
    });
    if !cluster.nodes.is_empty() {
        lines.extend(table_with_header(&header, rows));
    }
    for (name, signal) in &cluster.signals {
        let state = format!("{:?}", signal.state).to_lowercase();
        lines.push(format!(
            "  DriftSignal {name}: {}, {state}, {} of {} nodes left",
            signal.drift,
            signal.remaining.len(),
            signal.nodes.len()
        ));
    }
    let warnings = cluster.condition("CredentialsExpiring").filter(|warning| warning.status == Truth::True);
    lines.extend(warnings.map(|warning| format!("  warning: {}", warning.message)));
    lines.extend(cluster.warnings.iter().map(|warning| format!("  warning: {}", warning.message)));
    for (name, operation) in &cluster.operations {
        if operation.phase == Phase::Scheduled {
            lines.push(format!(
                "  {} {name}: next run {}",
                operation.request.kind(),
                operation.next_run.map_or("before an upgrade".into(), |next| next.to_string())
            ));
            continue;
        }
        let is_done = |node: &&NodeProgress| matches!(node.phase, Phase::Succeeded | Phase::Skipped);
        let done = operation.nodes.iter().filter(is_done).count();
        lines.push(format!(
            "  {} {name}: {:?}, {}: {done} of {} nodes done",
            operation.request.kind(),
            operation.phase,
            or_dash(operation.stages.last()),
            operation.nodes.len()
        ));
    }
    if let Some(next) = &cluster.next_window {
        lines.push(format!("  window {}: {} to {}", next.name, next.opens, next.closes));
    }
    let person =
        cluster.condition(HUMAN_INTERVENTION_REQUIRED).filter(|condition| condition.status == Truth::True);
    for hold in
        cluster.holds.iter().filter(|hold| person.is_none_or(|condition| condition.message != hold.message))
    {
        lines.push(format!("  {}: {}", if hold.overdue { "overdue" } else { "waiting" }, hold.message));
    }
    lines.extend(person.map(|condition| format!("  {HUMAN_INTERVENTION_REQUIRED}: {}", condition.message)));
    lines
}
