//! Sends notable events to a webhook. It follows the log with a cursor that is kept on disk, so the daemon
//! never waits for it, and each event is delivered at least once and in order.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use driftlog_engine::{
    model::Seq,
    report::audit::{DescribedRecord, Filter, History, NOTICE, headline},
};
use driftlog_store::LogHandle;
use reqwest::{Client, Url};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Error;
use crate::{
    backoff::Backoff,
    clients::{http, root_cause},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Webhook {
    /// The URL is often a secret, so it is never printed.
    url: Url,
    slack: bool,
    client: Client,
}

pub(super) struct Notifier {
    cursor: watch::Receiver<Seq>,
    log_handle: LogHandle,
    _following: AbortOnDropHandle<()>,
}

impl Webhook {
    pub fn new(url: &str, slack: bool) -> Result<Self, Error> {
        let url = http::parse_url(url).map_err(|why| Error::Webhook(why.into()))?;
        let client =
            http::client_for(&url).timeout(CALL_TIMEOUT).build().map_err(|why| Error::Webhook(why.into()))?;
        Ok(Self { url, slack, client })
    }

    fn body(&self, log_id: &str, notice: &DescribedRecord) -> Value {
        let DescribedRecord { record, message, node_name, .. } = notice;
        let (event, headline) = headline(&record.event);
        if self.slack {
            let text = format!("{} {headline}: {message}", record.cluster.as_deref().unwrap_or_default());
            // Slack must not turn a name in the message into a link or a mention.
            return json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")});
        }
        json!({"event": event, "logId": log_id, "seq": record.seq, "time": record.time, "cluster": record.cluster,
            "operation": record.event.operation(), "node": node_name, "type": record.event.kind(), "message": message})
    }

    async fn deliver(&self, body: &Value) {
        let (mut backoff, mut last) =
            (Backoff::new(Duration::from_millis(200), Duration::from_secs(60)), String::new());
        loop {
            let why = match self.client.post(self.url.clone()).json(body).send().await {
                Ok(response) if response.status().is_success() => return,
                Ok(response) => format!("it answers {}", response.status()),
                Err(error) => root_cause(&error.without_url()),
            };
            if std::mem::replace(&mut last, why) != last {
                tracing::warn!("the webhook fails, and is tried again until it works: {last}");
            }
            backoff.wait().await;
        }
    }
}

impl Notifier {
    /// Without a stored cursor, it begins at the log's head.
    pub fn start(webhook: Webhook, log: &Path, log_handle: LogHandle) -> Self {
        let (path, head) = (log.join("webhook-cursor"), log_handle.anchor().seq);
        let stored = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
        let (position, cursor) = watch::channel(stored.unwrap_or(head).min(head));
        save_cursor(&path, *cursor.borrow());
        let following = tokio::spawn(follow(webhook, path, log_handle.clone(), position));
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

async fn follow(webhook: Webhook, path: PathBuf, log_handle: LogHandle, cursor: watch::Sender<Seq>) {
    loop {
        let (after, anchor, reading) = (*cursor.borrow(), log_handle.anchor(), log_handle.clone());
        let filter =
            Filter { kind: Some(NOTICE.into()), after: Some(after), limit: Some(100), ..Filter::default() };
        if anchor.seq > after
            && let Ok(Ok(History { records, more, head, .. })) =
                tokio::task::spawn_blocking(move || filter.apply(&reading.open())).await
        {
            for notice in &records {
                webhook.deliver(&webhook.body(&anchor.log_id, notice)).await;
                let (path, seq) = (path.clone(), notice.record.seq);
                _ = tokio::task::spawn_blocking(move || save_cursor(&path, seq)).await;
                cursor.send_replace(notice.record.seq);
            }
            if more {
                continue;
            }
            cursor.send_replace(head);
        }
        tokio::time::sleep(POLL).await;
    }
}
