//! `driftlog plan`: prints what the daemon would do.

use std::{collections::BTreeMap, path::Path};

use driftlog_handlers::{daemon::PlanReport, hosts::file::ClusterFile};

use crate::{
    exit::{Error, Outcome},
    output::{Format, table},
};

pub async fn plan(file: &Path, verbose: bool, format: Format) -> Outcome {
    let file = ClusterFile::read(file)?;
    file.check_runnable().await?;
    let (mut clusters, mut unseen) = (BTreeMap::new(), Vec::new());
    for (name, report) in file.dry_run().await {
        match report {
            Ok(found) => _ = clusters.insert(name, found),
            Err(why) => unseen.push(format!("{name}: {why}")),
        }
    }
    let warnings = file.documents().warnings();
    let text = || {
        let plans =
            clusters.iter().flat_map(|(name, report)| [lines(name, report, verbose), remarks(name, report)]);
        plans.flatten().chain(warnings.iter().map(|warning| format!("warning: {warning}"))).collect()
    };
    format.print(&serde_json::json!({"clusters": clusters, "warnings": warnings}), text)?;
    if !unseen.is_empty() {
        return Err(Error::CouldNot(unseen.join("; ")));
    }
    Ok(clusters.values().all(|report| report.preview.is_in_sync()).into())
}

fn remarks(name: &str, PlanReport { preview, .. }: &PlanReport) -> Vec<String> {
    let reached = preview.reached.iter().map(|reached| {
        format!(
            "{name}: reached the cluster `{}` (id {}, nodes: {})",
            reached.name, reached.id, reached.nodes
        )
    });
    reached.chain(preview.warnings.iter().map(|warning| format!("{name}: warning: {warning}"))).collect()
}

fn lines(name: &str, report: &PlanReport, verbose: bool) -> Vec<String> {
    if report.preview.is_in_sync() {
        return vec![format!("{name}: in sync, nothing to do")];
    }
    let PlanReport { preview, drain_blockers, empty_dirs, manifests } = report;
    let mut lines = Vec::new();
    let mut section = |title: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.push(format!("{name}: {title}"));
            lines.extend(body);
        }
    };
    let drift = preview.drift.iter().flat_map(|(kind, nodes)| {
        nodes.iter().map(move |drift| {
            vec![
                drift.name.clone(),
                kind.to_string(),
                format!("{:.16} -> {:.16}", drift.observed, drift.declared),
                drift.paths.iter().take(5).cloned().collect::<Vec<_>>().join(", "),
            ]
        })
    });
    section("drift", table(drift));
    let changes = preview
        .config_changes
        .iter()
        .flat_map(|(node, changes)| changes.iter().map(move |change| format!("  {node}: {change}")));
    section("config changes", changes.collect());
    section("hops", super::path::hop_lines(&preview.hops));
    let reboots = preview.nodes().filter(|node| node.steps.iter().any(|step| step.reboots())).count();
    let roll = preview.stages.iter().flat_map(|stage| {
        let nodes = stage.nodes.iter().zip(1..).flat_map(|(node, number)| {
            let steps: Vec<String> =
                node.steps.iter().filter(|step| !step.only_backs_out()).map(ToString::to_string).collect();
            let images = node.install.iter().map(|install| &install.image).chain(node.images.values());
            let images: String = images.map(|image| format!(" {image}")).collect();
            [
                format!("    {number}. {} ({}){images}", node.name, node.role),
                format!("       {}", steps.join(" > ")),
            ]
        });
        std::iter::once(format!("  {}", stage.name)).chain(nodes)
    });
    section(
        &format!("steps in order (reboots: {reboots}); a stage pulls before its first cordon"),
        roll.collect(),
    );
    let left = manifests.iter().map(|(manifest, objects)| format!("  {manifest}: {}", objects.join(", ")));
    section(
        "manifests that are applied only if an UpgradePolicy names them in applyManifests",
        left.collect(),
    );
    let window =
        preview.next_window.iter().map(|next| format!("  {}: {} to {}", next.name, next.opens, next.closes));
    section("next window", window.collect());
    let blockers = drain_blockers.iter().flat_map(|(node, blockers)| {
        blockers.iter().map(move |blocker| format!("  the drain of {node}: {blocker}"))
    });
    section("in the way", preview.holds.iter().map(|hold| format!("  {hold}")).chain(blockers).collect());
    let lost =
        empty_dirs.iter().filter(|_| verbose).map(|(node, pods)| format!("  {node}: {}", pods.join(", ")));
    section("pods whose emptyDir volumes are lost in the drain", lost.collect());
    section("note", preview.notes.iter().map(|note| format!("  {note}")).collect());
    lines
}
