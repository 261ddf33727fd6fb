//! What a daemon offers to people: one HTTP router, served on the control socket and on a port, and a webhook.

mod access;
mod control;
mod error;
mod page;
mod routes;
mod socket;
mod webhook;

use std::{path::Path, time::Duration};

use axum::Router;

use crate::{client::LogClient, daemon::Daemon};

pub use access::Token;
pub use error::Error;
pub use page::{PageServer, PageSettings};
pub(crate) use routes::healthz;
pub use webhook::Webhook;

/// How long a daemon that stops waits for the webhook. What is not delivered by then is sent at the next start.
const WEBHOOK_GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ServerSettings {
    pub page: Option<PageSettings>,
    pub webhook: Option<Webhook>,
}

/// The servers stop when this is dropped.
pub struct Servers {
    _socket: socket::SocketServer,
    pub page: Option<PageServer>,
    notifier: Option<webhook::Notifier>,
}

impl Servers {
    pub(crate) fn open(daemon: &mut Daemon, log: &Path, settings: ServerSettings) -> Result<Self, Error> {
        let handle = daemon.handle();
        let router = || -> Router {
            routes::router(LogClient::in_process(handle.clone())).merge(control::router(handle.clone()))
        };
        let page = settings
            .page
            .map(|page| PageServer::serve(&page, router(), || Token::of_log(log)))
            .transpose()?;
        daemon.page = page.as_ref().map(|page| page.address.clone());
        let _socket = socket::SocketServer::serve(log, router())
            .map_err(|source| Error::Socket { log: log.into(), source })?;
        let notifier = settings.webhook.map(|webhook| webhook::Notifier::start(webhook, log, handle.log));
        Ok(Self { _socket, page, notifier })
    }

    /// Stops listening at once. The future gives the webhook a moment to catch up with the log.
    pub fn close(self) -> impl Future<Output = ()> {
        let notifier = self.notifier;
        async move {
            if let Some(mut notifier) = notifier {
                _ = tokio::time::timeout(WEBHOOK_GRACE, notifier.caught_up()).await;
            }
        }
    }
}
