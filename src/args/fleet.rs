//! Adding clusters to an operator's fleet, and taking them out.

use std::path::PathBuf;

use driftlog_engine::{model::Span, spec::is_object_name};

#[derive(clap::Args)]
pub struct Place {
    /// The TalosCluster's name
    #[arg(value_parser = name)]
    pub name: String,
    /// Its namespace in the management cluster [default: the context's]
    #[arg(short, long, value_parser = name)]
    pub namespace: Option<String>,
    /// The management cluster's kubeconfig context [default: the current one]
    #[arg(long, value_name = "CONTEXT")]
    pub management_context: Option<String>,
}

#[derive(clap::Args)]
pub struct Register {
    #[command(flatten)]
    pub place: Place,
    /// Only its current context is stored [default: where talosctl looks]
    #[arg(long)]
    pub talosconfig: Option<PathBuf>,
    /// The new cluster's own kubeconfig context [default: ask Talos for one]
    #[arg(long)]
    pub context: Option<String>,
    /// A label by which a FleetRollout can select the cluster; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Declare the versions that it runs, instead of leaving them to a FleetRollout
    #[arg(long)]
    pub declare_versions: bool,
    /// Change nothing, and print the manifests, which hold credentials
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
pub struct Unregister {
    #[command(flatten)]
    pub place: Place,
    /// How long the operator may take to release the cluster
    #[arg(long, default_value = "30m")]
    pub timeout: Span,
}

pub(super) fn name(text: &str) -> Result<String, &'static str> {
    let is_name = text.len() <= 63 && is_object_name(text);
    is_name
        .then(|| text.to_owned())
        .ok_or("it must be lower-case letters, digits, `-` and `.`, at most 63 of them")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
