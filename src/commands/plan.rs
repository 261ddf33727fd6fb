//! `driftlog plan`: prints what the daemon would do.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use driftlog_handlers::{client::LogClient, daemon::PlanReport, hosts::file::Repository};

use super::{plan_text, review::plan_as_markdown};
use crate::{
    exit::{Error, Outcome},
    output::{Format, Output},
};

pub async fn plan(paths: &[PathBuf], log: Option<&Path>, verbose: bool, output: Output) -> Outcome {
    let mut files = Repository::read(paths)?;
    files.unlock().await?;
    let (mut clusters, mut unseen) = (BTreeMap::new(), Vec::new());
    for name in files.clusters.keys() {
        match files.dry_run(name, log).await {
            Ok(found) => _ = clusters.insert(name, found),
            Err(why) => unseen.push(format!("{name}: {why}")),
        }
    }
    tokio::task::block_in_place(|| estimate(&mut clusters, log));
    let (warnings, unchecked) = (files.documents.warnings(), files.unchecked());
    let text = || {
        if output == Output::Markdown {
            return plan_as_markdown(&clusters, &unseen, &warnings, &unchecked);
        }
        let plans = clusters.iter().flat_map(|(name, report)| plan_text::lines(name, report, verbose));
        let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
        plans.chain(warnings).chain(unchecked.iter().map(|what| format!("not checked: {what}"))).collect()
    };
    let format = if output == Output::Json { Format::Json } else { Format::Text };
    format.print(
        &serde_json::json!({"clusters": clusters, "warnings": warnings, "unchecked": unchecked}),
        text,
    )?;
    if !unseen.is_empty() {
        return Err(Error::CouldNot(unseen.join("; ")));
    }
    Ok(clusters.values().all(|report| report.preview.is_in_sync()).into())
}

/// Estimates each plan from the times in a log. A plan needs no log, so one that cannot be read only gives no estimate.
fn estimate(clusters: &mut BTreeMap<&String, PlanReport>, log: Option<&Path>) {
    let Some(Ok(status)) = log.map(|log| LogClient::folder(log).status()) else { return };
    for (name, PlanReport { preview, .. }) in clusters {
        let id = preview.reached.as_ref().map(|reached| &reached.id);
        if let Some(known) = status.overview.clusters.get(*name).filter(|known| known.id.as_ref() == id) {
            preview.estimate(&known.typical_times);
        }
    }
}
