//! What the daemon can tell about itself and its clusters, beyond what is in the log.

use std::collections::BTreeMap;

use driftlog_engine::{
    log::Anchor,
    model::Time,
    report::{Imported, Overview, import_whole},
};
use serde::{Deserialize, Serialize};

use super::{Daemon, FailedHook};
use crate::{health, now};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub overview: Overview,
    /// If no daemon is running, this is how things stood when one last wrote.
    pub running: bool,
    /// Where the daemon serves its page.
    pub url: Option<String>,
    /// The same URL, with the token that the daemon made.
    pub link: Option<String>,
    /// What is wrong with the daemon itself. `/healthz` says the same.
    #[serde(default)]
    pub daemon_problems: Vec<String>,
    #[serde(default)]
    pub failed_hooks: Vec<FailedHook>,
    /// Why the daemon goes on with specs that it read earlier.
    pub spec_error: Option<String>,
    /// Whether `spec_error` is a mistake in an edit, so that no node begins. If the file is only missing, the work goes on.
    #[serde(default)]
    pub spec_refused: bool,
    /// When each cluster's Talos client certificate expires. Only a running daemon knows.
    pub certificate_expiry: BTreeMap<String, Time>,
}

impl Status {
    /// Why the files on disk are not in force, and whether driftlog goes on without them.
    pub fn spec_problem(&self) -> Option<String> {
        let why = self.spec_error.as_ref()?;
        Some(if self.spec_refused {
            format!("The last edit cannot be used, so no node begins until it is corrected: {why}")
        } else {
            format!("The cluster file cannot be read, so driftlog goes on with the last good one: {why}")
        })
    }
}

#[derive(Clone, Serialize)]
pub struct PageAddress {
    pub url: String,
    /// The URL with the token, unless the token came from `--token-file`.
    pub link: String,
}

impl Daemon {
    pub fn status(&self) -> Status {
        let overview = self.state().live_overview(now(), |cluster| self.decisions.get(cluster));
        let expiry = |name: &String| Some((name.clone(), self.certificate_expiry(name)?));
        let mut failed_hooks = self.host.failed_hooks();
        failed_hooks.retain(|hook| overview.has_not_succeeded(&hook.cluster, &hook.operation));
        Status {
            overview,
            running: true,
            url: self.page.as_ref().map(|page| page.url.clone()),
            link: self.page.as_ref().map(|page| page.link.clone()),
            spec_error: self.files.problem.clone(),
            spec_refused: self.files.is_refused,
            daemon_problems: health::problems(),
            failed_hooks,
            certificate_expiry: self.runtimes.keys().filter_map(expiry).collect(),
        }
    }

    pub fn files(&self) -> &super::FileState {
        &self.files
    }

    /// The clusters whose Talos API answered when it was last asked.
    pub fn reached(&self) -> impl Iterator<Item = &String> {
        self.runtimes.keys().filter(|name| matches!(self.runtimes[*name].readings.talos, Some(Ok(_))))
    }

    pub(crate) fn import(&self, cluster: &str) -> Option<Imported> {
        import_whole(
            self.state(),
            cluster,
            &self.runtimes.get(cluster)?.readings,
            self.decisions.get(cluster)?,
        )
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        self.log.anchor()
    }

    pub(crate) fn certificate_expiry(&self, cluster: &str) -> Option<Time> {
        self.runtimes.get(cluster)?.talos.certificate_expiry()
    }
}
