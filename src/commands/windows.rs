//! `driftlog windows`: prints when the next maintenance windows open.

use std::path::Path;

use driftlog_engine::{model::Time, spec::window};
use driftlog_handlers::hosts::file::ClusterFile;

use crate::{
    exit::{Answer, Outcome},
    output::{Format, table},
};

pub fn windows(
    file: &Path,
    cluster: Option<&str>,
    from: Option<Time>,
    count: usize,
    format: Format,
) -> Outcome {
    let clusters = ClusterFile::read(file)?.clusters;
    let name = super::steer::choose_among(clusters.keys(), cluster)?;
    let windows = &clusters[name].spec.windows;
    let openings =
        Vec::from_iter(window::openings(windows, from.unwrap_or_else(driftlog_handlers::now)).take(count));
    format.print(&openings, || {
        if windows.is_empty() {
            return vec![format!("{name} has no maintenance windows, so work may begin at any time")];
        }
        table(
            openings
                .iter()
                .map(|next| vec![next.name.clone(), next.opens.to_string(), format!("to {}", next.closes)]),
        )
    })?;
    Ok(Answer::Yes)
}
