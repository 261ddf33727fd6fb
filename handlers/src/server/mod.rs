//! What a daemon offers to people: one HTTP router, served on the control socket and on a port, and a webhook.

mod access;
mod control;
mod error;
mod metrics;
mod namespace;
mod page;
mod routes;
mod socket;
mod webhook;
mod webhook_format;

use std::{path::Path, time::Duration};

use axum::Router;
use tokio_util::task::TaskTracker;

use crate::{client::LogClient, daemon::Daemon};

pub use access::Token;
pub use error::Error;
pub(crate) use metrics::MetricsPage;
pub(crate) use namespace::NamespaceServer;
pub use page::{PageServer, PageSettings};
pub(crate) use routes::healthz;
pub use webhook::Webhook;
pub use webhook_format::WebhookFormat;

/// How long a daemon that stops waits for the webhook and for Alertmanager. A notice that is not delivered by then is
/// sent at the next start.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ServerSettings {
    pub page: Option<PageSettings>,
    pub webhook: Option<Webhook>,
}

/// The servers stop when this is dropped.
pub struct Servers {
    _socket: Option<socket::SocketServer>,
    pub page: Option<PageServer>,
    notifier: Option<webhook::Notifier>,
    silence_tasks: TaskTracker,
}

impl Servers {
    pub(crate) fn open(daemon: &mut Daemon, log: &Path, settings: ServerSettings) -> Result<Self, Error> {
        let handle = daemon.handle();
        let metrics = MetricsPage::default();
        metrics.show(handle.clone());
        let router = || -> Router {
            routes::router(LogClient::in_process(handle.clone()))
                .merge(control::router(handle.clone()))
                .merge(metrics.router())
        };
        let page = settings
            .page
            .map(|page| PageServer::serve(&page, router(), || Token::of_log(log)))
            .transpose()?;
        daemon.page = page.as_ref().map(|page| page.address.clone());
        // Some file systems, such as SMB and 9p, hold a log but no socket. The daemon's work needs none.
        let _socket = socket::SocketServer::serve(log, router())
            .inspect_err(|why| {
                tracing::warn!(
                    "cannot listen for commands in {}: {why}. Commands with --log do not reach this daemon. To pause \
                     it, set `paused: true` in the spec",
                    log.display()
                )
            })
            .ok();
        let notifier = settings
            .webhook
            .map(|webhook| webhook::Notifier::start(webhook, log, handle.log, handle.counters));
        Ok(Self { _socket, page, notifier, silence_tasks: daemon.silence_tasks() })
    }

    /// Stops listening at once. The future gives the webhook a moment to catch up with the log, and the silences of
    /// nodes that are back a moment to be shortened. Await it after the daemon has stopped.
    pub fn close(self) -> impl Future<Output = ()> {
        let (notifier, silence_tasks) = (self.notifier, self.silence_tasks);
        silence_tasks.close();
        let notices = async move {
            if let Some(mut notifier) = notifier {
                notifier.caught_up().await;
            }
        };
        async move { _ = tokio::time::timeout(GRACE, futures::future::join(notices, silence_tasks.wait())).await }
    }
}
