//! The commands on declared machine configs.

use std::path::PathBuf;

use clap::Subcommand;
use driftlog_engine::config::check_path;

use super::{operations::Operate, target::LogFolder};

#[derive(clap::Args)]
pub struct Files {
    /// A cluster file, a file of manifests, or a folder as Flux would apply it; may be repeated
    #[arg(short, long, required = true, value_name = "PATH")]
    pub file: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub enum Config {
    /// Print a base with patches merged in, as talosctl merges them, or what one node would be sent
    Render {
        #[arg(required_unless_present = "node", conflicts_with_all = ["node", "file", "cluster"])]
        base: Option<PathBuf>,
        patches: Vec<PathBuf>,
        #[command(flatten)]
        of_node: RenderNode,
    },
    /// Show the settings that differ between two machine configs, without secrets
    Diff { from: PathBuf, to: PathBuf },
}

#[derive(clap::Args)]
pub struct RenderNode {
    /// Read the cluster, and print this node's config, secrets included
    #[arg(long, requires = "file", value_name = "NAME")]
    pub node: Option<String>,
    /// With --node: the cluster file, or manifests as for plan; may be repeated
    #[arg(short, long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    /// Which cluster, if the files have several
    #[arg(long)]
    pub cluster: Option<String>,
    #[command(flatten)]
    pub log: LogFolder,
}

#[derive(clap::Args)]
pub struct Adopt {
    /// The name of a Kubernetes Node
    pub node: String,
    #[command(flatten)]
    pub files: Files,
    /// Only this path, as plan prints it, and what is below it; may be repeated [default: all that differ]
    #[arg(long, value_parser = |path: &str| check_path(path).map(|()| path.to_owned()))]
    pub path: Vec<String>,
    /// Which cluster, if the files have several
    #[arg(long)]
    pub cluster: Option<String>,
}

#[derive(clap::Args)]
pub struct SyncConfig {
    /// Names of Kubernetes Nodes [default: all]
    #[arg(value_name = "NODE")]
    pub nodes: Vec<String>,
    /// Only the nodes of this role
    #[arg(long, conflicts_with = "nodes", value_parser = ["controlplane", "worker"])]
    pub role: Option<String>,
    /// A guarded change to allow, as the refusal names it; may be repeated
    #[arg(long, value_name = "CHANGE")]
    pub allow: Vec<String>,
    /// Apply even where nothing differs, or someone has staged or is trying a config
    #[arg(long)]
    pub force: bool,
    /// Your reason, which is recorded in the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub operate: Operate,
}
