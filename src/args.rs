use std::{path::PathBuf, str::FromStr};

use clap::{Parser, Subcommand};
use driftlog_engine::{Seq, Span, Time, Version};

use crate::output::Format;

const EXIT_CODES: &str = "Exit codes: 0 done or nothing differs; 1 could not do it; 2 bad usage or input; \
                          3 something differs, is refused, is held or needs a person.";

/// Keeps Talos Linux clusters at their declared version, one safe and recorded step at a time
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value_t)]
    pub output: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Tell the whole story on a simulated cluster
    #[cfg(feature = "lab")]
    Demo {
        /// Where the cluster's files and the log go [default: a new temporary folder]
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Read a live cluster, and write files against which it has no drift
    Import(Import),
    /// Work with machine configs, offline
    #[command(subcommand)]
    Config(Config),
    /// Show the hops from one pair of versions to another, offline
    Path(Move),
    /// List the next openings of a cluster's windows
    Windows {
        #[command(flatten)]
        file: File,
        /// Which cluster, if the file has several
        #[arg(long)]
        cluster: Option<String>,
        /// A time such as 2026-01-31T02:15:00Z [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<Time>,
        /// How many
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=10_000))]
        count: u16,
    },
    /// Validate a cluster file, offline and without credentials
    Check {
        #[command(flatten)]
        file: File,
        /// An older copy of the file: also check the move from its versions
        #[arg(long, value_name = "OLD")]
        from: Option<PathBuf>,
    },
    /// Show the drift and what would be done about it, changing nothing
    Plan(File),
    /// Keep the clusters in a file at what it declares
    Run(Run),
    /// Run in Kubernetes, on TalosCluster objects. The chart starts this
    Operator(Operator),
    /// Carry out one Talos step. The operator's Jobs run this
    Step(Step),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Show each cluster, its nodes and what it waits for
    Status(Target),
    /// Begin no further node; one in flight is finished
    Pause(Target),
    /// Go on after a pause
    Resume(Target),
    /// Go on after driftlog gave up, with fresh attempts
    Retry(Target),
    /// End the open operations and release their cordons
    Cancel(Target),
    /// Go on with a log that has lost records, or in place of one that is lost
    AcceptLoss(Target),
    /// List what happened
    History {
        #[command(flatten)]
        source: Source,
        /// Only this cluster
        #[arg(long)]
        cluster: Option<String>,
    },
    /// Show the clusters as they were at some moment
    Replay {
        #[command(flatten)]
        source: Source,
        /// A sequence number, or a time such as 2026-01-31T02:15:00Z [default: the end]
        #[arg(long, value_name = "TIME|SEQ")]
        at: Option<Moment>,
    },
    /// Print the log as JSON Lines
    Export(Source),
    /// Check the log's hash chain
    Verify(Source),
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

#[derive(Subcommand)]
pub enum Config {
    /// Print a base with patches merged in, as talosctl merges them
    Render { base: PathBuf, patches: Vec<PathBuf> },
    /// Show the differences in meaning, without secrets
    Diff { from: PathBuf, to: PathBuf },
}

#[derive(clap::Args)]
pub struct Import {
    /// [default: where talosctl looks]
    #[arg(long)]
    pub talosconfig: Option<PathBuf>,
    /// Where cluster.yaml and machineconfig/ go
    #[arg(long)]
    pub dir: PathBuf,
    /// The TalosCluster's name [default: the cluster's own]
    #[arg(long)]
    pub name: Option<String>,
    /// Write secrets.yaml for the operator instead of machineconfig/
    #[arg(long)]
    pub secrets: bool,
    /// Replace files that differ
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
    /// The log's folder, which is created if need be
    #[arg(long, env = "DRIFTLOG_LOG", value_name = "DIR")]
    pub log: PathBuf,
    /// Exit 0 once in sync, or 3 when a person is needed or the time is up
    #[arg(long)]
    pub once: bool,
    /// With --once: how long to go on. A node in flight is taken up by the next run [default: no limit]
    #[arg(long, requires = "once")]
    pub timeout: Option<Span>,
}

#[derive(clap::Args)]
pub struct Operator {
    /// The log's folder, which is created if need be
    #[arg(long, env = "DRIFTLOG_LOG", value_name = "DIR")]
    pub log: PathBuf,
    /// The namespaces to watch
    #[arg(long, required = true, value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Where metrics and probes are served
    #[arg(long, default_value = "127.0.0.1")]
    pub address: std::net::IpAddr,
    /// Their port
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// The image of this very driftlog, for the Jobs
    #[arg(long, value_name = "IMAGE")]
    pub job_image: String,
    /// Its pull policy
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub job_image_pull_policy: String,
    /// A Secret for pulling it; may be repeated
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
}

#[derive(clap::Args)]
pub struct Step {
    /// The credentials
    #[arg(long)]
    pub talosconfig: PathBuf,
    /// The machine's identity, its expected boot id, a not-after time and the action, as JSON
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<driftlog_engine::TalosStep>(json).map(Box::new))]
    pub order: Box<driftlog_engine::TalosStep>,
    /// A control plane's address, for when no configured endpoint answers; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    pub spare_endpoint: Vec<String>,
}

#[derive(clap::Args)]
pub struct Target {
    /// The log's folder
    #[arg(long, env = "DRIFTLOG_LOG", value_name = "DIR")]
    pub log: PathBuf,
    /// Which cluster, if the log has several
    #[arg(long)]
    pub cluster: Option<String>,
}

#[derive(clap::Args)]
pub struct Source {
    /// The log's folder
    #[arg(long, env = "DRIFTLOG_LOG", value_name = "DIR", required_unless_present = "file")]
    pub log: Option<PathBuf>,
    /// An export, to read instead
    #[arg(long, value_name = "EXPORT")]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub enum Moment {
    Seq(Seq),
    Time(Time),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.parse().map(Self::Seq))
            .or_else(|_| text.parse().map(Self::Time))
            .map_err(|_| "give a sequence number, or a time with its zone, such as 2026-01-31T02:15:00Z")
    }
}
