use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use driftlog_engine::{
    decide::{OrderError, give_order},
    log::Order,
    report::audit,
    spec::OperationSpec,
};
use driftlog_store::{self as store, Log};
use serde::de::DeserializeOwned;

use super::{Question, Status, socket_path};
use crate::now;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Damaged(std::sync::Arc<store::Error>),
    #[error(transparent)]
    Order(#[from] OrderError),
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error("{0}")]
    Remote(String),
    #[error("the daemon on {log} does not answer: {source}")]
    Daemon { log: PathBuf, source: io::Error },
}

/// An operation that this process has asked for. When this is dropped, or the process dies, the daemon takes back
/// a wipe that has not begun.
pub struct Submitted {
    pub name: String,
    _connection: BufReader<UnixStream>,
}

pub struct LogFolder<'a>(pub &'a Path);

impl LogFolder<'_> {
    pub fn status(&self) -> Result<Status, Error> {
        super::Source::folder(self.0).status()
    }

    /// Whether the order changed anything. With no daemon running, it is recorded for the next one.
    pub fn order(&self, cluster: &str, order: Order, by: &str) -> Result<bool, Error> {
        let question = Question::Order { cluster: cluster.to_owned(), order, by: by.to_owned() };
        let mut tries = 1..=5;
        let mut log = loop {
            if let Some((answer, _)) = self.ask::<Result<bool, OrderError>>(&question)? {
                return Ok(answer?);
            }
            match Log::open_existing(self.0, now()) {
                // A daemon that is starting holds the lock before it listens.
                Err(store::Error::Locked(_)) if tries.next().is_some() => {}
                opened => break opened?,
            }
        };
        let proposals = give_order(log.state(), cluster, order, by)?;
        let changed = !proposals.is_empty();
        proposals.into_iter().for_each(|proposal| log.stage(Some(cluster), proposal, now(), |_, _| ()));
        log.commit()?;
        Ok(changed)
    }

    pub fn has_daemon(&self) -> Result<bool, Error> {
        Ok(self.ask::<super::Head>(&Question::Head)?.is_some())
    }

    /// `None` if no daemon runs.
    pub fn submit(
        &self,
        cluster: &str,
        request: OperationSpec,
        by: &str,
    ) -> Result<Option<Submitted>, Error> {
        let question =
            Question::Submit { cluster: cluster.to_owned(), request: Box::new(request), by: by.to_owned() };
        let Some((name, _connection)) = self.ask::<Result<String, OrderError>>(&question)? else {
            return Ok(None);
        };
        Ok(Some(Submitted { name: name?, _connection }))
    }

    /// Whether it could be taken back.
    pub fn withdraw(&self, cluster: &str, operation: &str) -> Result<bool, Error> {
        self.ask::<bool>(&Question::Withdraw { cluster: cluster.to_owned(), operation: operation.to_owned() })
            .map(|answer| answer.is_some_and(|(withdrawn, _)| withdrawn))
    }

    /// Whether the log was behind the anchor beside it. No daemon runs on such a log.
    pub fn accept_shortened(&self, by: &str) -> Result<bool, Error> {
        let accept = || Log::open_accepting_loss(self.0, now(), by).map(|_| true);
        match self.status() {
            Err(Error::Store(error)) if error.is_shortened() => Ok(accept()?),
            Err(Error::Damaged(error)) if error.is_shortened() => Ok(accept()?),
            other => other.map(|_| false),
        }
    }

    /// `None` if no daemon is listening.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        question: &Question,
    ) -> Result<Option<(T, BufReader<UnixStream>)>, Error> {
        let failed = |source| Error::Daemon { log: self.0.to_owned(), source };
        let mut stream = match socket_path(self.0).and_then(|(path, _link)| UnixStream::connect(path)) {
            Ok(stream) => stream,
            // Someone who may read the folder but not steer its daemon can still read a copy.
            Err(_) => return Ok(None),
        };
        let mut exchange = || {
            stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            stream.write_all(format!("{}\n", serde_json::to_string(question)?).as_bytes())?;
            let (mut reader, mut line) =
                (BufReader::with_capacity(1 << 16, stream.try_clone()?), String::new());
            if reader.read_line(&mut line)? == 0 {
                return Err(io::Error::new(io::ErrorKind::ConnectionReset, "it stopped"));
            }
            Ok((serde_json::from_str(&line)?, reader))
        };
        match exchange() {
            // It was just stopping. Asking the folder instead is safe, since no order counts twice.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) =>
            {
                Ok(None)
            }
            result => result.map(Some).map_err(failed),
        }
    }
}
