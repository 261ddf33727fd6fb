//! Wherever a log's past can be asked for.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc::RecvTimeoutError},
    time::Duration,
};

use driftlog_engine::report::audit::IndexedLog;
use driftlog_engine::{
    model::{Seq, clip},
    report::{Overview, audit},
};
use driftlog_store::{self as store, Archive, Chain, LogHandle, export_lines, open_export};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::{Error, Head, LogFolder, Question, Request, Status, remote::Remote};
use crate::{
    daemon::{Daemon, Input},
    files::lock,
};

const STATUS_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Source {
    place: Place,
    /// The copy that is read while no daemon answers.
    copy: Mutex<Option<Arc<Indexed>>>,
}

enum Place {
    Live(Live),
    Folder(PathBuf),
    Export(PathBuf),
    Remote(Remote),
}

/// The daemon of this very process.
#[derive(Clone)]
pub(crate) struct Live {
    pub log_handle: LogHandle,
    inbox: mpsc::UnboundedSender<Input>,
}

struct Indexed {
    log_handle: LogHandle,
    overview: Overview,
    archive: Archive,
    /// Why it holds only a part of the log.
    damage: Option<Arc<store::Error>>,
}

/// A log's records, and whatever must live while they are read.
pub struct Records {
    pub chain: Chain,
    _archive: Option<Archive>,
}

impl Live {
    pub fn of(daemon: &Daemon) -> Self {
        Self { log_handle: daemon.log_handle(), inbox: daemon.sender() }
    }

    pub(super) fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> io::Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(request(answer));
        answered.blocking_recv().map_err(io::Error::other)
    }

    /// The error says why the loop does not answer.
    pub(super) fn status(&self) -> Result<Status, String> {
        let (answer, answered) = std::sync::mpsc::channel();
        self.tell(Request::Status(answer));
        answered.recv_timeout(STATUS_TIMEOUT).map_err(|error| match error {
            RecvTimeoutError::Timeout => crate::health::LOOP_IS_STUCK.into(),
            RecvTimeoutError::Disconnected => "the daemon is stopping".into(),
        })
    }

    pub(super) fn tell(&self, request: Request) {
        _ = self.inbox.send(Input::Request(request));
    }

    pub(super) fn head(&self) -> Head {
        Head { place: self.log_handle.open().head(), running: true }
    }
}

/// Every call blocks.
impl Source {
    fn new(place: Place) -> Self {
        Self { place, copy: Mutex::default() }
    }

    pub(crate) fn live(daemon: Live) -> Self {
        Self::new(Place::Live(daemon))
    }

    pub fn folder(path: &Path) -> Self {
        Self::new(Place::Folder(path.to_owned()))
    }

    pub fn export(path: &Path) -> Self {
        Self::new(Place::Export(path.to_owned()))
    }

    pub fn server(url: &str, token: Option<String>) -> Result<Self, Error> {
        Ok(Self::new(Place::Remote(Remote::new(url, token)?)))
    }

    pub fn head(&self) -> Result<Head, Error> {
        match &self.place {
            Place::Live(daemon) => Ok(daemon.head()),
            Place::Remote(server) => parse(&server.text("head", &())?),
            Place::Folder(log) if let Some((head, _)) = LogFolder(log).ask(&Question::Head)? => Ok(head),
            _ => Ok(Head { place: self.whole_copy()?.log_handle.open().head(), running: false }),
        }
    }

    pub fn status(&self) -> Result<Status, Error> {
        match &self.place {
            Place::Live(daemon) => daemon.status().map_err(Error::Remote),
            Place::Remote(server) => parse(&server.text("status", &())?),
            Place::Folder(log)
                if let Some((status, _)) = LogFolder(log).ask::<Result<_, _>>(&Question::Status)? =>
            {
                status.map_err(Error::Remote)
            }
            _ => Ok(Status {
                overview: self.whole_copy()?.overview.clone(),
                running: false,
                ..Status::default()
            }),
        }
    }

    pub fn ask<T: DeserializeOwned>(&self, question: &audit::Query) -> Result<T, Error> {
        parse(&self.answer(question)?)
    }

    /// As JSON.
    pub(crate) fn answer(&self, question: &audit::Query) -> Result<String, Error> {
        match &self.place {
            Place::Live(daemon) => Ok(question.answer(&daemon.log_handle.open())?),
            Place::Remote(server) => server.answer(question),
            Place::Folder(log)
                if let Some((length, rest)) = LogFolder(log)
                    .ask::<Result<u64, audit::Error>>(&Question::Audit { question: question.clone() })? =>
            {
                io::read_to_string(rest.take(length?))
                    .map_err(|source| Error::Daemon { log: log.clone(), source })
            }
            _ => match question.answer(&self.copy()?.log_handle.open()) {
                // Damage behind the index shows only when that part is read.
                Err(audit::Error::Unreadable(why)) if self.damage().is_none() => {
                    let cause =
                        self.records(1)?.chain.verify(None).err().ok_or(audit::Error::Unreadable(why))?;
                    let copy = Arc::new(self.salvage(cause)?);
                    *lock(&self.copy) = Some(copy.clone());
                    Ok(question.answer(&copy.log_handle.open())?)
                }
                answer => Ok(answer?),
            },
        }
    }

    pub fn records(&self, from: Seq) -> Result<Records, Error> {
        let mut _archive = None;
        let (anchor, lines) = match &self.place {
            Place::Live(daemon) => {
                let (anchor, lines) = daemon.log_handle.lines_from(from);
                (Some(anchor), lines)
            }
            Place::Remote(server) => server.lines_from(from)?,
            Place::Folder(log) => match LogFolder(log).ask(&Question::Records { from })? {
                Some((anchor, rest)) => (Some(anchor), export_lines(rest, log.clone())),
                None => _archive.insert(Archive::open(log)?).lines_from(from),
            },
            Place::Export(path) => {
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
        match &self.place {
            Place::Folder(path) if cause.is_damage() => Archive::salvage(path, cause),
            // A pipe cannot be read again.
            Place::Export(path) if cause.is_damage() && path.is_file() => Archive::salvage(path, cause),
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
        let archive = match &self.place {
            Place::Folder(log) => Archive::open(log),
            Place::Export(path) => Archive::of_export(path),
            Place::Live(_) | Place::Remote(_) => unreachable!("a daemon answers for itself"),
        };
        let copy = archive.and_then(Indexed::of).or_else(|error| self.salvage(error))?;
        Ok(kept.insert(Arc::new(copy)).clone())
    }
}

impl Indexed {
    fn of(archive: Archive) -> Result<Self, store::Error> {
        let (log_handle, state) = archive.index()?;
        Ok(Self { log_handle, overview: state.overview(), archive, damage: None })
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| {
        Error::Remote(clip(&format!("the answer is cut off, or from another release of driftlog: {error}")))
    })
}
