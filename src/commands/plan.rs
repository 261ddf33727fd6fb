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
    for name in file.clusters.keys() {
        match file.survey(name).await {
            Ok(found) => _ = clusters.insert(name, found),
            Err(why) => unseen.push(format!("{name}: {why}")),
        }
    }
    let warnings = file.documents().warnings();
    let text = || {
        let plans =
            clusters.iter().flat_map(|(name, survey)| [lines(name, survey, verbose), remarks(name, survey)]);
        plans.flatten().chain(warnings.iter().map(|warning| format!("warning: {warning}"))).collect()
    };
    format.print(&serde_json::json!({"clusters": clusters, "warnings": warnings}), text)?;
    if !unseen.is_empty() {
        return Err(Error::CouldNot(unseen.join("; ")));
    }
    Ok(clusters.values().all(is_in_sync).into())
}

fn is_in_sync(PlanReport { preview, .. }: &PlanReport) -> bool {
    preview.drift.is_empty() && preview.stages.is_empty() && preview.holds.is_empty()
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

fn lines(name: &str, survey: &PlanReport, verbose: bool) -> Vec<String> {
    if is_in_sync(survey) {
        return vec![format!("{name}: in sync, nothing to do")];
    }
    let PlanReport { preview, drain_blockers, empty_dirs, manifests } = survey;
    let mut lines = Vec::new();
    let mut section = |title: String, body: Vec<String>| {
        lines.extend(Some(title).filter(|_| !body.is_empty()).into_iter().chain(body))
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
    section(format!("{name}: drift"), table(&drift.collect::<Vec<_>>()));
    let changes = preview
        .config_changes
        .iter()
        .flat_map(|(node, changes)| changes.iter().map(move |change| format!("  {node}: {change}")));
    section(format!("{name}: config changes"), changes.collect());
    section(format!("{name}: hops"), super::path::hop_lines(&preview.hops));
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
        format!("{name}: steps in order (reboots: {reboots}); a stage pulls before its first cordon"),
        roll.collect(),
    );
    let left = manifests.iter().map(|(manifest, objects)| format!("  {manifest}: {}", objects.join(", ")));
    section(
        format!("{name}: manifests that are applied only if an UpgradePolicy names them in applyManifests"),
        left.collect(),
    );
    section(
        format!("{name}: next window"),
        preview
            .next_window
            .iter()
            .map(|next| format!("  {}: {} to {}", next.name, next.opens, next.closes))
            .collect(),
    );
    let blockers = drain_blockers.iter().flat_map(|(node, blockers)| {
        blockers.iter().map(move |blocker| format!("  the drain of {node}: {blocker}"))
    });
    section(
        format!("{name}: in the way"),
        preview.holds.iter().map(|hold| format!("  {hold}")).chain(blockers).collect(),
    );
    let lost =
        empty_dirs.iter().filter(|_| verbose).map(|(node, pods)| format!("  {node}: {}", pods.join(", ")));
    section(format!("{name}: pods whose emptyDir volumes are lost in the drain"), lost.collect());
    section(format!("{name}: note"), preview.notes.iter().map(|note| format!("  {note}")).collect());
    lines
}
