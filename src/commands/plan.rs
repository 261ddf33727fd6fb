//! `driftlog plan`: prints what the daemon would do.

use std::path::PathBuf;

use driftlog_engine::decide::Preview;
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

/// What concerns the files as a whole, and no one cluster.
#[derive(Default)]
struct AboutFiles {
    warnings: Vec<String>,
    unchecked: Vec<String>,
}

pub fn plan(paths: &[PathBuf], target: &Target, verbose: bool, output: Output) -> Outcome {
    if paths.is_empty() {
        let plans = target.connect()?.plans(target.cluster().as_deref())?;
        return print(plans, AboutFiles::default(), verbose, output);
    }
    block_on(async {
        let mut files = Repository::read(paths)?;
        // This comes before `--cluster` applies, because a file that another cluster names is not unused.
        let about = AboutFiles { warnings: files.documents.warnings(), unchecked: files.unchecked() };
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
        print(plans, about, verbose, output)
    })
}

fn print(
    Plans { clusters, unseen }: Plans,
    AboutFiles { warnings, unchecked }: AboutFiles,
    verbose: bool,
    output: Output,
) -> Outcome {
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
    let mut json = serde_json::json!({"clusters": clusters, "warnings": warnings, "unchecked": unchecked});
    json["clusters"]
        .as_object_mut()
        .into_iter()
        .flatten()
        .for_each(|(_, plan)| Preview::drop_private_keys(plan));
    suggestions::complete_value(&mut json);
    format.print(&json, text)?;
    if !unseen.is_empty() {
        return Err(Error::CouldNot(unseen.join("; ")));
    }
    Ok(clusters.values().all(|report| report.preview.is_in_sync()).into())
}

/// Estimates each plan from the times in a log, and adds what that log's daemon is doing.
fn estimate(plans: &mut Plans, target: &Target) -> Result<(), Error> {
    let status = target.connect()?.status()?;
    for (name, PlanReport { preview, .. }) in &mut plans.clusters {
        let id = preview.reached.as_ref().map(|reached| &reached.id);
        let known = status.overview.clusters.get(&target.key_of(name));
        if let Some(known) = known.filter(|known| known.id.as_ref() == id) {
            preview.estimate(&known.typical_times);
            if status.running {
                preview.add_running_work(known);
                preview.add_orders(known);
            }
        }
    }
    Ok(())
}
