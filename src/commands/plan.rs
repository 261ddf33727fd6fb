//! `driftlog plan`: prints what the daemon would do.

use std::path::PathBuf;

use driftlog_handlers::{
    daemon::{PlanReport, Plans},
    hosts::file::Repository,
    suggestions,
};

use super::{block_on, plan_text, review::plan_as_markdown};
use crate::{
    args::Target,
    exit::{Error, Outcome},
    output::{Format, Output},
};

pub fn plan(paths: &[PathBuf], target: &Target, verbose: bool, output: Output) -> Outcome {
    if paths.is_empty() {
        let plans = target.connect()?.plans(target.cluster().as_deref())?;
        return print(plans, None, verbose, output);
    }
    block_on(async {
        let mut files = Repository::read(paths)?;
        if let Some(only) = &target.cluster {
            files.clusters.retain(|name, _| target.key_of(name) == target.key_of(only));
            if files.clusters.is_empty() {
                return Err(Error::Invalid(format!("these files declare no cluster {only}")));
            }
        }
        files.unlock().await?;
        let (mut plans, log) = (Plans::default(), target.folder().ok());
        for name in files.clusters.keys() {
            plans.add(name, files.dry_run(name, log.as_deref()).await);
        }
        let estimated = tokio::task::block_in_place(|| estimate(&mut plans, target));
        // A plan needs no log, so a folder that has none only gives no estimate. An operator was asked for by name.
        if target.is_operator() {
            estimated?;
        }
        print(plans, Some(&files), verbose, output)
    })
}

fn print(
    Plans { clusters, unseen }: Plans,
    files: Option<&Repository>,
    verbose: bool,
    output: Output,
) -> Outcome {
    let (warnings, unchecked) =
        files.map(|files| (files.documents.warnings(), files.unchecked())).unwrap_or_default();
    let text = || {
        if output == Output::Markdown {
            return plan_as_markdown(&clusters, &unseen, &warnings, &unchecked);
        }
        let plans = clusters.iter().flat_map(|(name, report)| {
            plan_text::lines(name, report, verbose)
                .into_iter()
                .map(|line| suggestions::complete(Some(name), &line))
        });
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

/// Estimates each plan from the times in a log.
fn estimate(plans: &mut Plans, target: &Target) -> Result<(), Error> {
    let status = target.connect()?.status()?;
    for (name, PlanReport { preview, .. }) in &mut plans.clusters {
        let id = preview.reached.as_ref().map(|reached| &reached.id);
        let known = status.overview.clusters.get(&target.key_of(name));
        if let Some(known) = known.filter(|known| known.id.as_ref() == id) {
            preview.estimate(&known.typical_times);
        }
    }
    Ok(())
}
