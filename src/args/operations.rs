//! The short commands for day-2 operations.

use std::{net::IpAddr, path::PathBuf};

use clap::Subcommand;

use super::Target;

#[derive(clap::Args)]
pub struct Operate {
    #[command(flatten)]
    pub target: Target,
    /// The cluster file. Needed only if no daemon runs: the command then does the work itself
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Nodes {
    /// Names of Kubernetes Nodes
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub operate: Operate,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["names", "all", "role"])))]
pub struct ChosenNodes {
    /// Names of Kubernetes Nodes
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Every node that `rollout.exclude` does not match
    #[arg(long)]
    pub all: bool,
    /// Every node of this role that `rollout.exclude` does not match
    #[arg(long, value_parser = ["controlplane", "worker"])]
    pub role: Option<String>,
    #[command(flatten)]
    pub operate: Operate,
}

#[derive(Subcommand)]
pub enum Node {
    /// Drain nodes and reboot them
    Reboot(ChosenNodes),
    /// Drain nodes and boot their previous Talos image
    Rollback(ChosenNodes),
    /// Drain a node, and keep it drained until it is uncordoned
    Drain {
        name: String,
        #[command(flatten)]
        operate: Operate,
    },
    /// Drain nodes, take them out of etcd, shut them down and delete their Nodes
    Decommission {
        #[command(flatten)]
        nodes: Nodes,
        /// Erase their config and /var, and leave them in maintenance mode. Other disks and user volumes stay
        #[arg(long)]
        wipe: bool,
        /// Do not ask before a wipe. Without a terminal, nothing is asked
        #[arg(short, long)]
        yes: bool,
    },
    /// Bring a machine from maintenance mode into the cluster
    Add {
        address: IpAddr,
        #[arg(long, value_parser = ["controlplane", "worker"])]
        role: String,
        /// The node whose own config or patch is used [default: the base alone]
        #[arg(long)]
        name: Option<String>,
        /// The fingerprint on its console
        #[arg(long)]
        cert_fingerprint: Option<String>,
        /// Send the cluster's secrets to whatever answers at the address, without a fingerprint
        #[arg(long, conflicts_with = "cert_fingerprint")]
        insecure: bool,
        #[command(flatten)]
        operate: Operate,
    },
}

#[derive(clap::Args)]
pub struct Bucket {
    /// The S3 server [default: Amazon's]
    #[arg(long, value_name = "URL")]
    pub endpoint: Option<String>,
    /// [default: us-east-1]
    #[arg(long)]
    pub region: Option<String>,
    /// A file with aws_access_key_id and aws_secret_access_key [default: the daemon's environment]
    #[arg(long, value_name = "FILE")]
    pub credentials: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Etcd {
    /// Save a snapshot
    Backup {
        /// A folder, or s3://BUCKET/PREFIX
        #[arg(long, value_name = "PLACE")]
        to: String,
        #[command(flatten)]
        bucket: Bucket,
        /// Encrypt it to this age public key; may be repeated
        #[arg(long, value_name = "KEY")]
        age_recipient: Vec<String>,
        /// Send it to S3 without --age-recipient, although it holds all of the cluster's secrets
        #[arg(long, conflicts_with = "age_recipient")]
        unencrypted: bool,
        /// Delete all but this many of the snapshots that were saved there with --keep
        #[arg(long, value_name = "N")]
        keep: Option<u32>,
        #[command(flatten)]
        operate: Operate,
    },
    /// Defragment the members one at a time, the leader last
    Defrag(Operate),
    /// Wipe /var on every control plane, and start etcd again from a snapshot
    Restore {
        /// A file, or s3://BUCKET/PREFIX/NAME
        #[arg(long, value_name = "SNAPSHOT")]
        from: String,
        #[command(flatten)]
        bucket: Bucket,
        /// A file with the age private key
        #[arg(long, value_name = "FILE")]
        age_identity: Option<PathBuf>,
        /// The cluster's name
        #[arg(long, value_name = "CLUSTER")]
        confirm: String,
        /// A control plane that will never come back; may be repeated
        #[arg(long, value_name = "NAME")]
        lost_node: Vec<String>,
        /// Go on although workloads keep data on a control plane. That data is lost
        #[arg(long)]
        wipe_volumes: bool,
        /// Do not ask before the wipe. Without a terminal, nothing is asked
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        operate: Operate,
    },
}
