//! The arguments that say which log a command is about, and the client that they lead to.

use std::{env::var_os, path::PathBuf};

use driftlog_handlers::{
    client::{LogClient, OperatorAddress},
    server::Token,
    suggestions,
};

use crate::exit::Error;

#[derive(clap::Args)]
pub struct LogFolder {
    // The variable is not left to clap, which would then refuse --namespace whenever it is set.
    /// The log's folder [default: $DRIFTLOG_LOG, else $XDG_STATE_HOME/driftlog]
    #[arg(long, value_name = "DIR")]
    log: Option<PathBuf>,
}

fn variable(name: &str) -> Option<PathBuf> {
    var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl LogFolder {
    fn given(&self) -> Option<PathBuf> {
        self.log.clone().or_else(|| variable("DRIFTLOG_LOG"))
    }

    pub fn is_default(&self) -> bool {
        self.given().is_none()
    }

    pub fn path(&self) -> Result<PathBuf, Error> {
        // The XDG specification says to ignore a relative path, and names this default.
        let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        (self.given().or_else(|| Some(state?.join("driftlog"))))
            .inspect(|folder| suggestions::use_log(folder))
            .ok_or_else(|| Error::Invalid("there is no home folder to keep the log in; give --log".into()))
    }
}

/// A log's folder, or an operator.
#[derive(clap::Args)]
pub struct Daemon {
    #[command(flatten)]
    folder: LogFolder,
    /// In place of --log: ask the operator that watches this Kubernetes namespace
    #[arg(long, value_name = "NS", conflicts_with = "log", value_parser = super::fleet::name)]
    namespace: Option<String>,
    /// With --namespace: the kubeconfig of the cluster that the operator runs in [default: where kubectl looks]
    #[arg(long, value_name = "FILE", requires = "namespace")]
    kubeconfig: Option<PathBuf>,
    /// With --namespace: the kubeconfig's context [default: the current one]
    #[arg(long, requires = "namespace")]
    context: Option<String>,
}

impl Daemon {
    /// `cluster` is the one that the command is about, if it names one.
    pub fn connect(&self, cluster: Option<&str>) -> Result<LogClient, Error> {
        let Some(namespace) = self.namespace.clone() else {
            return Ok(LogClient::folder(&self.folder.path()?));
        };
        let cluster = cluster.and_then(|key| key.rsplit('/').next()).map(str::to_owned);
        let (kubeconfig, context) = (self.kubeconfig.clone(), self.context.clone());
        suggestions::use_operator(&namespace, kubeconfig.as_deref(), context.as_deref());
        Ok(LogClient::operator(OperatorAddress { namespace, kubeconfig, context, cluster })?)
    }

    /// The log's folder, unless the log is an operator's.
    pub fn folder(&self) -> Result<Option<PathBuf>, Error> {
        self.namespace.is_none().then(|| self.folder.path()).transpose()
    }

    /// An operator's log knows a cluster as `namespace/name`.
    fn key_of(&self, cluster: &str) -> String {
        match &self.namespace {
            Some(namespace) if !cluster.contains('/') => format!("{namespace}/{cluster}"),
            _ => cluster.to_owned(),
        }
    }
}

/// What a command that steers is about.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    daemon: Daemon,
    /// Which cluster, if the log has several
    #[arg(long)]
    pub cluster: Option<String>,
}

impl Target {
    pub fn connect(&self) -> Result<LogClient, Error> {
        self.daemon.connect(self.cluster.as_deref())
    }

    pub fn folder(&self) -> Result<PathBuf, Error> {
        self.daemon.folder()?.ok_or_else(|| Error::Invalid("this works only with --log".into()))
    }

    /// The name that the log has for a cluster of a file.
    pub fn key_of(&self, cluster: &str) -> String {
        self.daemon.key_of(cluster)
    }

    pub fn has_default_log(&self) -> bool {
        self.daemon.folder.is_default()
    }

    pub fn is_operator(&self) -> bool {
        self.daemon.namespace.is_some()
    }

    /// The cluster's name as the log has it.
    pub fn cluster(&self) -> Option<String> {
        self.cluster.as_deref().map(|cluster| self.daemon.key_of(cluster))
    }
}

/// Where a command that only reads finds the log.
#[derive(clap::Args)]
pub struct LogLocation {
    #[command(flatten)]
    daemon: Daemon,
    /// An export, plain or gzipped, to read instead
    #[arg(long, value_name = "EXPORT", conflicts_with_all = ["server", "namespace"])]
    file: Option<PathBuf>,
    /// A daemon's page, to ask instead: the link that `status` prints, or a URL and --token-file
    #[arg(long, value_name = "URL", conflicts_with = "namespace")]
    server: Option<String>,
    /// A file with that server's token
    #[arg(long, env = "DRIFTLOG_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl LogLocation {
    pub fn connect(&self, cluster: Option<&str>) -> Result<LogClient, Error> {
        match (&self.server, &self.file) {
            (Some(url), _) => {
                let token =
                    self.token_file.as_deref().map(Token::read).transpose().map_err(Error::invalid)?;
                Ok(LogClient::server(url, token.map(Token::reveal))?)
            }
            (_, Some(export)) => Ok(LogClient::export(export)),
            (None, None) => self.daemon.connect(cluster),
        }
    }
}

#[derive(clap::Args)]
pub struct Scope {
    #[command(flatten)]
    source: LogLocation,
    /// Only this cluster
    #[arg(long)]
    cluster: Option<String>,
}

impl Scope {
    /// The log, and the cluster's name as the log has it.
    pub fn connect(&self) -> Result<(LogClient, Option<String>), Error> {
        let cluster = self.cluster.as_deref();
        Ok((self.source.connect(cluster)?, cluster.map(|cluster| self.source.daemon.key_of(cluster))))
    }
}
