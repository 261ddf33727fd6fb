//! Sends notable events to a webhook. It follows the log with a cursor that is kept on disk, so the daemon
//! never waits for it. Each notice is delivered at least once and in order, unless the receiver refuses it.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use driftlog_engine::{
    model::Seq,
    report::audit::{Notice, NoticeKind, notices_after},
};
use driftlog_store::LogHandle;
use reqwest::{Client, Response, StatusCode, Url, header::RETRY_AFTER};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, WebhookFormat};
use crate::{
    backoff::Backoff,
    clients::{http, root_cause},
    daemon::Counters,
    suggestions,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);
/// A refusal is believed after this many, since a proxy that is reloading can refuse once.
const MAX_REFUSALS: u32 = 3;
/// A receiver that asks for a longer pause is tried again after this time anyway.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Webhook {
    /// The URL is often a secret, so it is never printed.
    url: Url,
    format: WebhookFormat,
    events: Vec<NoticeKind>,
    client: Client,
}

pub(super) struct Notifier {
    cursor: watch::Receiver<Seq>,
    log_handle: LogHandle,
    _following: AbortOnDropHandle<()>,
}

impl Webhook {
    /// With no `events`, it is sent the usual ones.
    pub fn new(url: &str, format: WebhookFormat, events: &[NoticeKind]) -> Result<Self, Error> {
        let url = http::parse_url(url).map_err(|why| Error::Webhook(why.into()))?;
        let client =
            http::client_for(&url).timeout(CALL_TIMEOUT).build().map_err(|why| Error::Webhook(why.into()))?;
        let events = if events.is_empty() { NoticeKind::usual() } else { events.to_vec() };
        Ok(Self { url, format, events, client })
    }

    /// Returns when the receiver has accepted the notice, or has refused it for good.
    async fn deliver(&self, log_id: &str, notice: &Notice, counters: &Counters) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(60));
        let (mut last, mut refusals) = (String::new(), 0);
        loop {
            let post = self.format.fill(self.client.post(self.url.clone()), log_id, notice);
            let (why, pause) = match post.send().await {
                Ok(response) if response.status().is_success() => {
                    counters.notices_delivered.inc();
                    return;
                }
                Ok(response) => {
                    refusals = if is_refusal(response.status()) { refusals + 1 } else { 0 };
                    (format!("it answers {}", response.status()), retry_after(&response))
                }
                Err(error) => (root_cause(&error.without_url()), None),
            };
            if refusals == MAX_REFUSALS {
                counters.notices_refused.inc();
                return tracing::error!(
                    "the webhook refuses the notice of record {}, which is not sent again: {why}. Check its URL \
                     and --webhook-format",
                    notice.seq
                );
            }
            counters.notice_retries.inc();
            if refusals == 0 && std::mem::replace(&mut last, why) != last {
                tracing::warn!("sending to the webhook fails, and driftlog keeps trying: {last}");
            }
            tokio::time::sleep(backoff.delay().max(pause.unwrap_or_default())).await;
        }
    }
}

/// Whether the same request would get the same answer later. Redirects are not followed, so they count too.
fn is_refusal(status: StatusCode) -> bool {
    let is_for_now =
        matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_EARLY | StatusCode::TOO_MANY_REQUESTS);
    (status.is_client_error() || status.is_redirection()) && !is_for_now
}

fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    let pause = Duration::try_from_secs_f64(seconds).ok().filter(|_| !is_refusal(response.status()))?;
    Some(pause.min(LONGEST_RETRY_AFTER))
}

impl Notifier {
    /// Without a stored cursor, it begins at the log's head.
    pub fn start(webhook: Webhook, log: &Path, log_handle: LogHandle, counters: Counters) -> Self {
        let (path, head) = (log.join("webhook-cursor"), log_handle.anchor().seq);
        let stored = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
        let (position, cursor) = watch::channel(stored.unwrap_or(head).min(head));
        save_cursor(&path, *cursor.borrow());
        let following = tokio::spawn(follow(webhook, path, log_handle.clone(), position, counters));
        Self { cursor, log_handle, _following: AbortOnDropHandle::new(following) }
    }

    pub async fn caught_up(&mut self) {
        let head = self.log_handle.anchor().seq;
        _ = self.cursor.wait_for(|cursor| *cursor >= head).await;
    }
}

fn save_cursor(path: &Path, cursor: Seq) {
    let draft = path.with_extension("new");
    let written = fs::write(&draft, format!("{cursor}\n"))
        .and_then(|()| fs::File::open(&draft)?.sync_data())
        .and_then(|()| fs::rename(&draft, path));
    if let Err(error) = written {
        tracing::warn!("{}: {error}; notices may be sent again after a restart", path.display());
    }
}

async fn follow(
    webhook: Webhook,
    path: PathBuf,
    log_handle: LogHandle,
    cursor: watch::Sender<Seq>,
    counters: Counters,
) {
    loop {
        let (after, anchor, reading) = (*cursor.borrow(), log_handle.anchor(), log_handle.clone());
        if anchor.seq > after
            && let Ok(Ok((notices, read_up_to))) =
                tokio::task::spawn_blocking(move || notices_after(&reading.open(), after)).await
        {
            for mut notice in notices {
                if webhook.events.contains(&notice.event) {
                    notice.message = suggestions::complete(Some(&notice.cluster), &notice.message);
                    webhook.deliver(&anchor.log_id, &notice, &counters).await;
                }
                let (path, seq) = (path.clone(), notice.seq);
                _ = tokio::task::spawn_blocking(move || save_cursor(&path, seq)).await;
                cursor.send_replace(notice.seq);
            }
            cursor.send_replace(read_up_to);
            if read_up_to < anchor.seq {
                continue;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}
