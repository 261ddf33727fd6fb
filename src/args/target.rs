//! The arguments that say which log a command is about, and the client that they lead to.

use std::path::PathBuf;

use driftlog_handlers::client::LogClient;

use crate::exit::Error;

#[derive(clap::Args)]
pub struct Target {
    /// The log's folder
    #[arg(long, env = "DRIFTLOG_LOG", value_name = "DIR")]
    pub log: PathBuf,
    /// Which cluster, if the log has several
    #[arg(long)]
    pub cluster: Option<String>,
}

#[allow(dead_code)]
impl Target {
    pub fn connect(&self) -> Result<LogClient, Error> {
        Ok(LogClient::folder(&self.log))
    }

    pub fn folder(&self) -> Result<PathBuf, Error> {
        Ok(self.log.clone())
    }

    /// The cluster's name as the log has it.
    pub fn cluster(&self) -> Option<String> {
        self.cluster.clone()
    }
}
