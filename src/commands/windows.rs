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
    let openings: Vec<_> =
        window::openings(&clusters[name].spec.windows, from.unwrap_or_else(driftlog_handlers::now))
            .take(count)
            .collect();
    format.print(&openings, || match clusters[name].spec.windows.is_empty() {
        true => vec![format!("{name} has no windows, so it is always open")],
        false => table(
            &openings
                .iter()
                .map(|opening| {
                    vec![opening.name.clone(), opening.opens.to_string(), format!("to {}", opening.closes)]
                })
                .collect::<Vec<_>>(),
        ),
    })?;
    Ok(Answer::Yes)
}
