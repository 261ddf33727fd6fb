//! Reads a log wherever it is: in this process's daemon, behind an endpoint, in a folder or in an export.

use std::{
    io::{self, BufReader},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use driftlog_engine::{
    model::{Seq, split_key},
    report::{
        Overview,
        audit::{self, IndexedLog, NamespaceLog},
    },
};
use driftlog_store::{self as store, Archive, Chain, LogHandle, export_lines, open_export};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Error,
    endpoint::Endpoint,
    operator::{OperatorAddress, OperatorClient},
    protocol::{ANCHOR_HEADER, API, CONTROL, Head},
};
use crate::{
    daemon::{DaemonHandle, Plans, Status},
    files::lock,
    suggestions,
};

/// Every call blocks.
pub struct LogClient {
    location: Location,
    /// If set, the status and the queries show only this namespace of an operator's log.
    namespace: Option<String>,
    /// The copy of the log that is read while no daemon answers.
    copy: Mutex<Option<Arc<Indexed>>>,
}

enum Location {
    InProcess(DaemonHandle),
    /// If no daemon listens on a folder's socket, the folder itself is read.
    Daemon(Endpoint),
    Export(PathBuf),
}

struct Indexed {
    log_handle: LogHandle,
    overview: Overview,
    archive: Archive,
    /// Why the copy holds only a part of the log.
    damage: Option<Arc<store::Error>>,
}

/// A log's records, and whatever must live while they are read.
pub struct Records {
    pub chain: Chain,
    _archive: Option<Archive>,
}

impl LogClient {
    fn new(location: Location) -> Self {
        Self { location, namespace: None, copy: Mutex::default() }
    }

    pub(crate) fn in_process(daemon: DaemonHandle) -> Self {
        Self::new(Location::InProcess(daemon))
    }

    pub(crate) fn in_namespace(daemon: DaemonHandle, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..Self::in_process(daemon) }
    }

    pub fn operator(address: OperatorAddress) -> Result<Self, Error> {
        Ok(Self::new(Location::Daemon(Endpoint::Operator(OperatorClient::connect(address)?))))
    }

    pub fn folder(path: &Path) -> Self {
        Self::new(Location::Daemon(Endpoint::Socket(path.to_owned())))
    }

    pub fn export(path: &Path) -> Self {
        Self::new(Location::Export(path.to_owned()))
    }

    pub fn server(url: &str, token: Option<String>) -> Result<Self, Error> {
        Ok(Self::new(Location::Daemon(Endpoint::port(url, token)?)))
    }

    /// The daemon of another process, if the log may have one.
    pub(super) fn endpoint(&self) -> Option<&Endpoint> {
        if let Location::Daemon(endpoint) = &self.location { Some(endpoint) } else { None }
    }

    /// Asks another process's daemon, if there is one, and returns its JSON.
    fn get(&self, route: &str, query: &impl Serialize) -> Result<Option<String>, Error> {
        let Some(endpoint) = self.endpoint() else { return Ok(None) };
        let text = endpoint.get(&format!("{API}/{route}"), query)?.map(|response| response.text());
        text.transpose().map_err(|source| Error::NoAnswer { peer: endpoint.peer(), source })
    }

    pub fn head(&self) -> Result<Head, Error> {
        match (&self.location, self.get("head", &())?) {
            (Location::InProcess(daemon), _) => {
                Ok(Head { position: daemon.log.open().head(), running: true })
            }
            (_, Some(json)) => Ok(serde_json::from_str(&json)?),
            (_, None) => Ok(Head { position: self.whole_copy()?.log_handle.open().head(), running: false }),
        }
    }

    pub fn status(&self) -> Result<Status, Error> {
        Ok(suggestions::complete_all(self.plain_status()?)?)
    }

    fn plain_status(&self) -> Result<Status, Error> {
        match (&self.location, self.get("status", &())?) {
            (Location::InProcess(daemon), _) => match &self.namespace {
                Some(namespace) => Ok(within(daemon.status()?, namespace)),
                None => Ok(daemon.status()?),
            },
            (_, Some(json)) => Ok(serde_json::from_str(&json)?),
            (_, None) => Ok(Status { overview: self.whole_copy()?.overview.clone(), ..Status::default() }),
        }
    }

    /// What an operator would do about the clusters of its namespace, or `only` one of them.
    pub fn plans(&self, only: Option<&str>) -> Result<Plans, Error> {
        let json = self.get("plan", &[("cluster", only)])?.ok_or(Error::ReadOnly)?;
        Ok(serde_json::from_str(&json)?)
    }

    pub fn query<T: DeserializeOwned>(&self, query: &audit::Query) -> Result<T, Error> {
        Ok(serde_json::from_str(&self.answer(query)?)?)
    }

    /// The same as [`Self::query`] would give. That would copy a whole fleet's status once more, for `flatten`.
    pub fn replay(&self, at: Option<audit::Moment>, cluster: Option<String>) -> Result<audit::Replay, Error> {
        #[derive(serde::Deserialize)]
        struct OnlyGap {
            gap: Option<audit::Gap>,
        }
        let json = self.answer(&audit::Query::Replay { at, cluster })?;
        let OnlyGap { gap } = serde_json::from_str(&json)?;
        Ok(audit::Replay { overview: serde_json::from_str(&json)?, gap })
    }

    /// The answer to a query, as JSON.
    pub(crate) fn answer(&self, query: &audit::Query) -> Result<String, Error> {
        Ok(suggestions::complete_json(self.plain_answer(query)?)?)
    }

    fn plain_answer(&self, query: &audit::Query) -> Result<String, Error> {
        let parts = json!(query);
        let mut parameters = parts["query"].as_object().cloned().unwrap_or_default();
        parameters.retain(|_, value| !value.is_null());
        match (&self.location, self.get(parts["route"].as_str().unwrap_or_default(), &parameters)?) {
            (Location::InProcess(daemon), _) => match &self.namespace {
                Some(namespace) => Ok(query.answer(&NamespaceLog { whole: &daemon.log.open(), namespace })?),
                None => Ok(query.answer(&daemon.log.open())?),
            },
            (_, Some(json)) => Ok(json),
            _ => match query.answer(&self.copy()?.log_handle.open()) {
                // The index can be whole while a record is damaged, which shows only when that record is read.
                Err(audit::Error::Unreadable(why)) if self.damage().is_none() => {
                    let cause =
                        self.records(1)?.chain.verify(None).err().ok_or(audit::Error::Unreadable(why))?;
                    let copy = Arc::new(self.salvage(cause)?);
                    *lock(&self.copy) = Some(copy.clone());
                    Ok(query.answer(&copy.log_handle.open())?)
                }
                answer => Ok(answer?),
            },
        }
    }

    pub fn records(&self, from: Seq) -> Result<Records, Error> {
        let mut _archive = None;
        let (anchor, lines) = match &self.location {
            Location::InProcess(daemon) => {
                let (anchor, lines) = daemon.log.lines_from(from);
                (Some(anchor), lines)
            }
            Location::Daemon(endpoint) => {
                let (path, origin) = match endpoint {
                    Endpoint::Socket(log) => (format!("{CONTROL}/records"), log.clone()),
                    Endpoint::Port { .. } => (format!("{API}/export"), endpoint.peer().into()),
                    Endpoint::Operator(_) => (format!("{CONTROL}/records"), endpoint.peer().into()),
                };
                if let Some(response) = endpoint.get(&path, &[("from", from)])? {
                    let header = response.headers().get(ANCHOR_HEADER);
                    let anchor = header.and_then(|anchor| serde_json::from_slice(anchor.as_bytes()).ok());
                    (anchor, export_lines(BufReader::with_capacity(1 << 16, response), origin))
                } else {
                    _archive.insert(Archive::open(&origin)?).lines_from(from)
                }
            }
            Location::Export(path) => {
                let mut chain = Chain::new(open_export(path)?, None);
                while chain.head().0 + 1 < from && chain.next_line()?.is_some() {}
                return Ok(Records { chain, _archive });
            }
        };
        Ok(Records { chain: Chain::starting_at(lines, from, anchor), _archive })
    }

    /// Why the answers so far were from only a part of the log.
    pub fn damage(&self) -> Option<Error> {
        lock(&self.copy).as_ref()?.damage.clone().map(Error::Damaged)
    }

    /// Gives `take` every line from `from` on that can still be read. If the log is damaged, the error says so.
    pub fn for_each_line(
        &self,
        from: Seq,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<Result<(), Error>> {
        let mut next = from;
        let mut copy = |mut chain: Chain, next: &mut Seq| {
            chain.for_each_sound_line(|seq, line| {
                *next = seq + 1;
                take(line)
            })
        };
        let ended = match self.records(from) {
            Ok(Records { chain, .. }) if from > chain.last_seq() + 1 => {
                let why = format!("--from {from}: the log ends at seq {}", chain.last_seq());
                Err(audit::Error::Invalid(why).into())
            }
            Ok(Records { chain, _archive }) => copy(chain, &mut next)?.map_err(Error::Store),
            Err(error) => Err(error),
        };
        let Err(Error::Store(cause)) = ended else { return Ok(ended) };
        let (archive, damage) = match self.salvaged_archive(cause) {
            Ok(salvaged) => salvaged,
            Err(error) => return Ok(Err(error.into())),
        };
        let rest = Chain::starting_at(archive.lines_from(next).1, next, None);
        Ok(copy(rest, &mut next)?.and(Err(damage)).map_err(Error::Store))
    }

    /// Adds to an error about damage how much can still be read.
    pub fn explain(&self, error: store::Error) -> store::Error {
        self.salvaged_archive(error).map_or_else(|error| error, |(_, damage)| damage)
    }

    fn salvaged_archive(&self, cause: store::Error) -> Result<(Archive, store::Error), store::Error> {
        match &self.location {
            Location::Daemon(Endpoint::Socket(path)) if cause.is_damage() => Archive::salvage(path, cause),
            // A pipe cannot be read again.
            Location::Export(path) if cause.is_damage() && path.is_file() => Archive::salvage(path, cause),
            _ => Err(cause),
        }
    }

    fn salvage(&self, cause: store::Error) -> Result<Indexed, Error> {
        let (archive, damage) = self.salvaged_archive(cause)?;
        Ok(Indexed { damage: Some(Arc::new(damage)), ..Indexed::of(archive)? })
    }

    /// The latest state cannot be told from a part of the log.
    fn whole_copy(&self) -> Result<Arc<Indexed>, Error> {
        let copy = self.copy()?;
        self.damage().map_or(Ok(copy), Err)
    }

    fn copy(&self) -> Result<Arc<Indexed>, Error> {
        let mut kept = lock(&self.copy);
        kept.take_if(|copy| copy.archive.is_outdated());
        if let Some(copy) = &*kept {
            return Ok(copy.clone());
        }
        let archive = match &self.location {
            Location::Daemon(Endpoint::Socket(log)) => Archive::open(log),
            Location::Export(path) => Archive::of_export(path),
            Location::InProcess(_) | Location::Daemon(_) => unreachable!("a daemon answers for itself"),
        };
        let copy = archive.and_then(Indexed::of).or_else(|error| self.salvage(error))?;
        Ok(kept.insert(Arc::new(copy)).clone())
    }
}

/// What may be shown of an operator's status in one namespace. Each field is named, so that a new one is hidden.
fn within(status: Status, namespace: &str) -> Status {
    let Status { mut overview, running, daemon_problems, mut failed_hooks, mut certificate_expiry, .. } =
        status;
    let is_own = |key: &str| split_key(key).0 == namespace;
    overview.clusters.retain(|key, _| is_own(key));
    overview.rollouts.retain(|key, _| is_own(key));
    failed_hooks.retain(|hook| is_own(&hook.cluster));
    certificate_expiry.retain(|key, _| is_own(key));
    Status { overview, running, daemon_problems, failed_hooks, certificate_expiry, ..Status::default() }
}

impl Indexed {
    fn of(archive: Archive) -> Result<Self, store::Error> {
        let (log_handle, state) = archive.index()?;
        let mut overview = state.overview();
        overview.mark_unwatched();
        Ok(Self { log_handle, overview, archive, damage: None })
    }
}
