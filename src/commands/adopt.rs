//! `driftlog adopt`: writes a node's live values into its own patch.

use driftlog_engine::report::NodeConfigError;
use driftlog_handlers::hosts::file::{AdoptError, InspectError, Repository};

use super::steer::choose_among;
use crate::{
    args::Adopt,
    exit::{Answer, Error, Outcome},
    output::Format,
};

pub async fn adopt(args: Adopt, format: Format) -> Outcome {
    let mut files = Repository::read(&args.files.file)?;
    let cluster = choose_among(files.clusters.keys(), args.cluster.as_deref())?.to_owned();
    files.unlock().await?;
    let adoption = files.adopt(&cluster, &args.node, &args.path).await.map_err(|error| match error {
        AdoptError::Inspect(error) => inspect_error(error),
        AdoptError::Sops { .. } | AdoptError::File { .. } => Error::could_not(error),
        _ => Error::Refused(error.to_string()),
    })?;
    format.print(&adoption, || match &adoption.file {
        None => vec![format!("{} runs its declared config, so there is nothing to adopt", args.node)],
        Some(file) => {
            let changes = adoption.changes.iter().map(|change| format!("  {change}"));
            [format!("{}:", file.display())].into_iter().chain(changes).collect()
        }
    })?;
    Ok(Answer::Yes)
}

pub(super) fn inspect_error(error: InspectError) -> Error {
    match error {
        InspectError::Cluster(_) | InspectError::Node(NodeConfigError::Unreadable(_)) => {
            Error::could_not(error)
        }
        InspectError::Node(_) => Error::Invalid(error.to_string()),
    }
}
