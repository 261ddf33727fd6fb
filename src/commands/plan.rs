//! `driftlog plan`: prints what the daemon would do.

use std::{collections::BTreeMap, path::Path};

use driftlog_handlers::{client::LogClient, daemon::PlanReport, hosts::file::ClusterFile};

use super::plan_text;
use crate::{
    exit::{Error, Outcome},
    output::Format,
};

pub async fn plan(file: &Path, log: Option<&Path>, verbose: bool, format: Format) -> Outcome {
    let file = ClusterFile::read(file)?;
    file.check_runnable().await?;
    let (mut clusters, mut unseen) = (BTreeMap::new(), Vec::new());
    for (name, report) in file.dry_run().await {
        match report {
            Ok(found) => _ = clusters.insert(name, found),
            Err(why) => unseen.push(format!("{name}: {why}")),
        }
    }
    tokio::task::block_in_place(|| estimate(&mut clusters, log));
    let warnings = file.documents().warnings();
    let text = || {
        let plans = clusters.iter().flat_map(|(name, report)| plan_text::lines(name, report, verbose));
        plans.chain(warnings.iter().map(|warning| format!("warning: {warning}"))).collect()
    };
    format.print(&serde_json::json!({"clusters": clusters, "warnings": warnings}), text)?;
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
