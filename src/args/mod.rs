//! The command line: every command and flag, with its help text.

mod audit;
mod config;
mod examples;
mod fleet;
mod operations;
mod orders;
mod target;
mod tips;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use driftlog_engine::{
    decide::TalosStep,
    model::{Seq, Span, Time, Version},
    report::audit::Moment,
};
use driftlog_handlers::typed_moment;

use crate::output::Output;

pub use audit::*;

pub use config::*;
pub use fleet::*;
pub use operations::*;
pub use orders::*;
pub use target::*;
pub use tips::with_tip;

const EXIT_CODES: &str = "Exit codes: 0 done or nothing differs; 1 could not do it; 2 bad usage or input; \
                          3 something differs, is refused, is held or needs a person.";

const MOMENTS: &str = "A moment is a record number (seq), a time ago (2h), a local time (03:15, yesterday, 2026-01-31 02:15) or RFC 3339.";

/// Keeps Talos Linux clusters at their declared version, one safe and recorded step at a time
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// How to print the result; markdown and csv only where a command says so
    #[arg(short, long, global = true, value_enum, default_value_t)]
    pub output: Output,
}

pub fn command() -> clap::Command {
    examples::with_examples(Args::command(), "")
}

#[derive(Subcommand)]
pub enum Command {
    /// Show an upgrade, a crash and a config drift on a simulated cluster
    #[cfg(feature = "lab")]
    Demo {
        /// Where the cluster's files and the log go [default: a new temporary folder]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Then serve the web page with the demo's history, until Ctrl-C
        #[arg(long)]
        serve: bool,
    },
    /// Read a live cluster, and write the files that declare it as it is now
    Import(Import),
    /// Render or compare machine configs
    #[command(subcommand)]
    Config(Config),
    /// Show each upgrade on the way from one Talos and Kubernetes version to another, offline
    Path(Move),
    /// List a cluster's next maintenance windows
    Windows {
        #[command(flatten)]
        file: File,
        /// Which cluster, if the file has several
        #[arg(long)]
        cluster: Option<String>,
        /// A time such as 2026-01-31T02:15:00Z [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<Time>,
        /// How many windows to list
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=10_000))]
        count: u16,
    },
    /// Validate what is declared, offline and without credentials or keys. Also takes -o markdown
    Check {
        #[command(flatten)]
        files: Files,
        /// An older copy of the file or folder: also review the change from it; may be repeated
        #[arg(long, value_name = "OLD")]
        from: Vec<PathBuf>,
    },
    /// Show the drift and what would be done about it, changing nothing. Also takes -o markdown
    Plan {
        /// A cluster file, a file of manifests, or a folder as Flux would apply it; may be repeated. Without it, the
        /// operator plans what its own objects declare
        #[arg(short, long, required_unless_present = "namespace", value_name = "PATH")]
        file: Vec<PathBuf>,
        // The earlier rolls in its log give the estimate of the time.
        #[command(flatten)]
        target: Target,
        /// Also list every node and step, and the pods whose emptyDir volumes are lost in a drain
        #[arg(short, long)]
        verbose: bool,
    },
    /// Run the daemon, which keeps the clusters at what a cluster file declares
    Run(Run),
    /// Run in Kubernetes, on TalosCluster objects. The chart starts this
    Operator(Operator),
    /// Add a cluster to an operator's fleet
    Register(Register),
    /// Take a cluster out of the fleet, without touching its machines
    Unregister(Unregister),
    /// Carry out one Talos step. The operator's Jobs run this
    Step(Step),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Show each cluster, its nodes and what it waits for
    Status {
        #[command(flatten)]
        target: Target,
        /// Show it again whenever it changes, until Ctrl-C
        #[arg(short, long)]
        watch: bool,
    },
    /// Say what a reason such as FellBack means, and what to do about it. Works offline
    Explain {
        /// The reason of a stop, a wait or a warning, in upper or lower case [default: list the reasons]
        reason: Option<String>,
    },
    /// Upgrade to the declared versions, or try the declared Talos on some nodes first
    Upgrade(Upgrade),
    /// Let the operation or the node that waits for approval begin
    Approve {
        /// The id of the plan that was shown. The order is refused if the plan has changed [default: the one that waits]
        plan: Option<String>,
        #[command(flatten)]
        steer: Steer,
    },
    /// Start work on no further node; a node that has begun is finished, unless --now is given
    Pause {
        /// Also put a node back into service if it is not yet being installed or rebooted
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        steer: Steer,
    },
    /// Continue after a pause
    Resume(Steer),
    /// Continue after driftlog stopped at a failure, and try the failed step again
    Retry(Steer),
    /// End the open operations, and uncordon the nodes that they cordoned
    Cancel {
        /// End only this one
        operation: Option<String>,
        #[command(flatten)]
        steer: Steer,
    },
    /// Continue although the log has lost records, or an earlier log is lost
    AcceptLoss(Steer),
    /// Read the cluster's nodes again now
    Refresh(Steer),
    /// Give nodes their declared machine config
    Sync(SyncConfig),
    /// Write a node's live values into its own patch, so that they are no longer drift
    Adopt(Adopt),
    /// Reboot, roll back, drain, add or remove a node
    #[command(subcommand)]
    Node(Node),
    /// Save, restore or defragment etcd
    #[command(subcommand)]
    Etcd(Etcd),
    /// List what happened
    History(History),
    /// Show the clusters as they were at some moment
    #[command(after_help = MOMENTS)]
    Replay {
        #[command(flatten)]
        scope: Scope,
        /// [default: the end]
        #[arg(long, value_name = "MOMENT", value_parser = typed_moment)]
        at: Option<Moment>,
    },
    /// Show what changed between two moments, and what caused each change
    #[command(after_help = MOMENTS)]
    Diff {
        #[command(flatten)]
        scope: Scope,
        #[arg(long, value_name = "MOMENT", value_parser = typed_moment)]
        from: Moment,
        /// [default: the end]
        #[arg(long, value_name = "MOMENT", value_parser = typed_moment)]
        to: Option<Moment>,
    },
    /// Explain a record, or the last thing that happened to a node
    Why {
        #[arg(value_name = "NODE|SEQ")]
        about: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// List each operation and outside change of a period, as Markdown, CSV or JSON
    #[command(after_help = MOMENTS)]
    Report {
        #[command(flatten)]
        scope: Scope,
        /// [default: the start]
        #[arg(long, value_name = "MOMENT", value_parser = typed_moment)]
        since: Option<Moment>,
        /// [default: the end]
        #[arg(long, value_name = "MOMENT", value_parser = typed_moment)]
        until: Option<Moment>,
    },
    /// Print the log as JSON Lines
    Export {
        #[command(flatten)]
        source: LogLocation,
        /// The first record to print, to continue an earlier export
        #[arg(long, value_name = "SEQ", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
        from: Seq,
        /// Compress it
        #[arg(long)]
        gzip: bool,
    },
    /// Check the log's hash chain
    Verify {
        #[command(flatten)]
        source: LogLocation,
        /// The anchor (a record's number and hash) that the log must contain, from the cluster's Lease or status: as JSON, or a file with the JSON
        #[arg(long, value_name = "JSON|FILE")]
        anchor: Option<String>,
    },
    /// Build a new log from an export
    Restore {
        /// The export, plain or gzipped
        #[arg(long, value_name = "EXPORT")]
        file: PathBuf,
        #[command(flatten)]
        log: LogFolder,
    },
    /// Serve the web page for a log, an export or an operator's namespace
    Serve {
        #[command(flatten)]
        daemon: Daemon,
        /// An export, to read instead
        #[arg(long, value_name = "EXPORT", conflicts_with = "namespace")]
        file: Option<PathBuf>,
        #[command(flatten)]
        listen: Listen,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Simulated clusters, for rehearsing
    #[cfg(feature = "lab")]
    #[command(subcommand)]
    Lab(Lab),
}

#[cfg(feature = "lab")]
#[derive(Subcommand)]
pub enum Lab {
    /// Run a simulated cluster until SIGTERM
    Up {
        /// A YAML file that says what the nodes run and what goes wrong
        scenario: PathBuf,
        /// Where its credentials, cluster.yaml and truth.json go
        #[arg(long)]
        dir: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Import {
    /// [default: where talosctl looks]
    #[arg(long)]
    pub talosconfig: Option<PathBuf>,
    /// Where cluster.yaml, machineconfig/ and patches/ go
    #[arg(long)]
    pub dir: PathBuf,
    /// The TalosCluster's name [default: the cluster's own]
    #[arg(long)]
    pub name: Option<String>,
    /// Write secrets.yaml for the operator instead of machineconfig/
    #[arg(long)]
    pub secrets: bool,
    /// Encrypt the files that hold secrets with sops, so that they can be committed
    #[arg(long)]
    pub sops: bool,
    /// Replace the machine configs that differ, and keep the old ones aside. cluster.yaml is never replaced
    #[arg(long)]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct Move {
    #[arg(long, value_name = "VERSION")]
    pub from_talos: Version,
    #[arg(long, value_name = "VERSION")]
    pub from_kubernetes: Version,
    #[arg(long, value_name = "VERSION")]
    pub to_talos: Version,
    #[arg(long, value_name = "VERSION")]
    pub to_kubernetes: Version,
    /// A cluster file whose spec.compatibility extends the table of releases
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct File {
    /// The cluster file
    #[arg(short, long)]
    pub file: PathBuf,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub file: File,
    #[command(flatten)]
    pub log: LogFolder,
    /// Exit 0 once in sync, or 3 when a person is needed, --timeout has passed or the process is stopped
    #[arg(long)]
    pub once: bool,
    /// With --once: how long to run. The next run continues a node that is not finished [default: no limit]
    #[arg(long, requires = "once")]
    pub timeout: Option<Span>,
    #[command(flatten)]
    pub servers: Servers,
}

#[derive(clap::Args)]
pub struct Operator {
    #[command(flatten)]
    pub log: LogFolder,
    /// This operator's name, to tell it apart from other operators that watch the same namespaces
    #[arg(long, default_value = "driftlog")]
    pub name: String,
    /// The namespaces to watch
    #[arg(long, required = true, value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Where metrics and probes are served
    #[arg(long, default_value = "127.0.0.1")]
    pub address: std::net::IpAddr,
    /// The port for metrics and probes
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// The image for the Jobs, which must be this same build of driftlog
    #[arg(long, value_name = "IMAGE")]
    pub job_image: String,
    /// The pull policy of the Jobs' image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub job_image_pull_policy: String,
    /// A Secret for pulling the Jobs' image; may be repeated
    #[arg(long, value_name = "NAME")]
    pub job_image_pull_secret: Vec<String>,
    /// The Jobs' ServiceAccount, which needs no rights
    #[arg(long, default_value = "default", value_name = "NAME")]
    pub job_service_account: String,
    /// A ServiceAccount that hooks may run as; may be repeated
    #[arg(long, value_name = "NAME")]
    pub hook_service_account: Vec<String>,
    /// The one TalosCluster that may use the operator's own access to the cluster that it runs in
    #[arg(long, requires = "own_secret", value_name = "NAMESPACE/NAME")]
    pub own_cluster: Option<String>,
    /// The Secret in which Talos keeps that access, mounted at /var/run/secrets/talos.dev
    #[arg(long, requires = "own_cluster", value_name = "NAME")]
    pub own_secret: Option<String>,
    #[command(flatten)]
    pub servers: Servers,
}

#[derive(clap::Args)]
pub struct Step {
    /// The credentials
    #[arg(long)]
    pub talosconfig: PathBuf,
    /// The machine's identity, its expected boot id, a not-after time and the action, as JSON
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<TalosStep>(json).map(Box::new))]
    pub order: Box<TalosStep>,
    /// A control plane's address, for when no configured endpoint answers; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    pub spare_endpoint: Vec<String>,
}
