//! `driftlog path`: prints the safe upgrade path between two sets of versions.

use driftlog_engine::talos::path::{self, Stack};
use driftlog_handlers::hosts::file::ClusterFile;
use serde_json::json;

use crate::{
    args,
    exit::{Answer, Error, Outcome},
    output::{Format, table},
};

pub fn path(args: args::Move, format: Format) -> Outcome {
    let file = args.file.as_deref().map(ClusterFile::read).transpose()?;
    let table = file
        .and_then(|file| file.clusters.into_values().next())
        .map(|cluster| cluster.spec.compatibility)
        .unwrap_or_default();
    let from = Stack { talos: args.from_talos, kubernetes: args.from_kubernetes };
    let to = Stack { talos: args.to_talos, kubernetes: args.to_kubernetes };
    let hops = path::hops(&from, &to, &table)
        .map_err(|refusal| Error::Refused(format!("there is no safe path: {refusal}")))?;
    format.print(&json!({"hops": hops}), || {
        if hops.is_empty() { vec!["nothing to do".into()] } else { hop_lines(&hops) }
    })?;
    Ok(Answer::Yes)
}

pub fn hop_lines(hops: &[Stack]) -> Vec<String> {
    let row = |(hop, number): (&Stack, usize)| {
        vec![format!("{number}."), format!("Talos {}", hop.talos), format!("Kubernetes {}", hop.kubernetes)]
    };
    table(hops.iter().zip(1..).map(row))
}
