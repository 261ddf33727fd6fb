//! Gives orders and operations to a daemon: one on a log folder, or an operator.

use driftlog_engine::{decide::give_order, log::OrderRequest, spec::OperationSpec};
use driftlog_store::{self as store, Log};
use reqwest::blocking::Response;
use serde::Serialize;

use super::{
    Error, LogClient,
    endpoint::Endpoint,
    protocol::{API, CONTROL, Command, OPERATION_HEADER},
};
use crate::{local_user, now};

/// An operation that this process has asked for. When this is dropped, or the process dies, the connection
/// closes, and the daemon then withdraws a wipe that has not begun.
pub struct Submitted {
    pub name: String,
    _connection: Response,
}

/// Steers a log in the caller's name. Every call blocks.
pub struct ControlClient<'a>(&'a LogClient);

impl LogClient {
    pub fn control(&self) -> ControlClient<'_> {
        ControlClient(self)
    }
}

impl ControlClient<'_> {
    pub fn has_daemon(&self) -> Result<bool, Error> {
        Ok(self.endpoint()?.get(&format!("{API}/head"), &())?.is_some())
    }

    /// Returns whether the order changed anything. With no daemon running, it is recorded for the next one.
    pub fn order(&self, cluster: &str, order: &OrderRequest) -> Result<bool, Error> {
        let mut tries = 1..=5;
        let mut log = loop {
            if let Some(response) = self.post("order", cluster, order)? {
                return Ok(response.json()?);
            }
            let Endpoint::Socket(folder) = self.endpoint()? else { return Err(Error::ReadOnly) };
            match Log::open_existing(folder, now()) {
                // A daemon that is starting holds the lock before it listens.
                Err(store::Error::Locked(_)) if tries.next().is_some() => {}
                opened => break opened?,
            }
        };
        let proposals = give_order(log.state(), cluster, order.clone(), &local_user())?;
        let changed = !proposals.is_empty();
        proposals.into_iter().for_each(|proposal| log.stage(Some(cluster), proposal, now(), |_, _| ()));
        log.commit()?;
        Ok(changed)
    }

    /// Returns `None` if no daemon runs.
    pub fn submit(&self, cluster: &str, spec: &OperationSpec) -> Result<Option<Submitted>, Error> {
        Ok(self.post("submit", cluster, spec)?.and_then(|response| {
            let name = response.headers().get(OPERATION_HEADER)?.to_str().ok()?.to_owned();
            Some(Submitted { name, _connection: response })
        }))
    }

    /// Returns whether the operation could still be withdrawn.
    pub fn withdraw(&self, cluster: &str, operation: &str) -> Result<bool, Error> {
        Ok(self.post("withdraw", cluster, operation)?.map_or(Ok(false), Response::json)?)
    }

    /// Accepts the loss if the log is behind the anchor beside it, and returns whether it was.
    /// No daemon runs on such a log.
    pub fn accept_shortened(&self) -> Result<bool, Error> {
        match self.0.status() {
            Ok(_) => return Ok(false),
            Err(Error::OperatorLogShortened(_)) => {}
            Err(Error::Store(error)) if error.is_shortened() => {}
            Err(Error::Damaged(error)) if error.is_shortened() => {}
            Err(error) => return Err(error),
        }
        match self.endpoint()? {
            Endpoint::Socket(folder) => drop(Log::open_accepting_loss(folder, now(), &local_user())?),
            _ => drop(self.post("accept-shortened", "", ())?),
        }
        Ok(true)
    }

    fn endpoint(&self) -> Result<&Endpoint, Error> {
        self.0.endpoint().ok_or(Error::ReadOnly)
    }

    fn post(&self, route: &str, cluster: &str, what: impl Serialize) -> Result<Option<Response>, Error> {
        let endpoint = self.endpoint()?;
        let command = Command { cluster: cluster.to_owned(), by: endpoint.user(), what };
        endpoint.post(&format!("{CONTROL}/{route}"), &command)
    }
}
