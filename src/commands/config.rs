//! `driftlog config`: renders and compares machine configs.

use std::path::{Path, PathBuf};

use driftlog_engine::config::{Config, Patch};
use driftlog_handlers::{files::read_bounded, hosts::file::Repository};
use serde_json::json;

use super::{adopt::inspect_error, steer::choose_among};
use crate::{
    args::RenderNode,
    exit::{Answer, Error, Outcome},
    output::{Format, note, printable},
};

fn invalid(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{}: {why}", path.display()))
}

fn read(path: &Path) -> Result<Config, Error> {
    Config::parse(&read_bounded(path).map_err(|error| invalid(path, error))?)
        .map_err(|error| invalid(path, error))
}

pub fn render(base: &Path, patches: &[PathBuf], format: Format) -> Outcome {
    let rendered = patches.iter().try_fold(read(base)?, |config, path| {
        let bytes = read_bounded(path).map_err(|error| invalid(path, error))?;
        Patch::parse(&bytes).and_then(|patch| config.patched(&patch)).map_err(|error| invalid(path, error))
    })?;
    print_config(&rendered, format)
}

fn print_config(rendered: &Config, format: Format) -> Outcome {
    match format {
        // Not through `print`: this is a file's content, in which a tab must stay a tab.
        Format::Text => std::io::Write::write_all(&mut std::io::stdout(), rendered.to_yaml().as_bytes())?,
        Format::Json => {
            format.print(&json!({"config": rendered.to_yaml(), "hash": rendered.hash()}), Vec::new)?
        }
    }
    Ok(Answer::Yes)
}

pub fn diff(from: &Path, to: &Path, format: Format) -> Outcome {
    let changes = read(from)?.diff(&read(to)?);
    format.print(&json!({"changes": changes}), || changes.iter().map(ToString::to_string).collect())?;
    Ok(changes.is_empty().into())
}

/// Prints what a node would be sent. That depends on what it runs, so the cluster is read.
pub async fn render_node(args: RenderNode, node: &str, format: Format) -> Outcome {
    let mut files = Repository::read(&args.file)?;
    let cluster = choose_among(files.clusters.keys(), args.cluster.as_deref())?.to_owned();
    files.unlock().await?;
    let log = args.log.path().ok();
    let inspection = files.inspect(&cluster, node, log.as_deref(), true).await.map_err(inspect_error)?;
    inspection.unchecked.iter().for_each(|what| note(&printable(&format!("not checked: {what}"))));
    print_config(&inspection.found.wanted, format)
}
