//! A daemon's ways out to people: the socket for commands, the page and the webhook.

use std::{path::Path, time::Duration};

use crate::{
    api::{Live, Server, Source},
    daemon::Daemon,
    web::{Token, Web, WebSettings},
    webhook::{Notifier, Webhook},
};

/// What is not delivered by then is left to the next start.
const LAST_NOTICES: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ServerSettings {
    pub web: Option<WebSettings>,
    pub webhook: Option<Webhook>,
}

/// They end when this is dropped.
pub struct Servers {
    _server: Server,
    pub web: Option<Web>,
    notifier: Option<Notifier>,
}

impl Servers {
    pub(crate) fn open(daemon: &mut Daemon, log: &Path, settings: ServerSettings) -> Result<Self, String> {
        let live = Live::of(daemon);
        let web = settings
            .web
            .map(|web| Web::start(&web, Source::live(live.clone()), || Token::of_log(log)))
            .transpose()?;
        daemon.set_page(web.as_ref().map(|web| web.address.clone()));
        let notifier = settings.webhook.map(|webhook| Notifier::start(webhook, log, live.log_handle.clone()));
        let _server = Server::listen(log, live)
            .map_err(|error| format!("cannot listen for commands in {}: {error}", log.display()))?;
        Ok(Self { _server, web, notifier })
    }

    /// Closes the ways in at once. The future gives the webhook a moment to catch up.
    pub fn close(self) -> impl Future<Output = ()> {
        let notifier = self.notifier;
        async move {
            if let Some(mut notifier) = notifier {
                _ = tokio::time::timeout(LAST_NOTICES, notifier.caught_up()).await;
            }
        }
    }
}
