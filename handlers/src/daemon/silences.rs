//! Keeps one task running for each silence that the engine wants. A roll never waits for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use driftlog_engine::runtime::WantedSilence;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::{
    backoff::Backoff,
    clients::alertmanager::{IfAbsent, set_end},
};

/// When this is dropped, the renewals stop and the silences run out. A node may still be down then.
#[derive(Default)]
pub(super) struct Silences {
    /// By cluster. A message tells the silence's task that the node is back.
    held: BTreeMap<String, BTreeMap<WantedSilence, oneshot::Sender<()>>>,
    pub tasks: TaskTracker,
}

impl Silences {
    pub fn set(&mut self, cluster: &str, wanted: BTreeSet<WantedSilence>, failures: &Counter) {
        let mut before = self.held.remove(cluster).unwrap_or_default();
        for silence in wanted {
            let release = before.remove(&silence).unwrap_or_else(|| {
                let (release, released) = oneshot::channel();
                self.tasks.spawn(hold(silence.clone(), released, failures.clone()));
                release
            });
            self.held.entry(cluster.to_owned()).or_default().insert(silence, release);
        }
        before.into_values().for_each(|release| _ = release.send(()));
    }
}

async fn hold(silence: WantedSilence, mut released: oneshot::Receiver<()>, failures: Counter) {
    let mut last_error = None;
    let mut write = async |left, if_absent| {
        let error = set_end(&silence, left, if_absent).await.err().map(|error| error.to_string());
        if let Some(why) = &error {
            failures.inc();
            if error != last_error {
                tracing::warn!(
                    "{}, but the silence at {} cannot be written: {why}",
                    silence.comment,
                    silence.url
                );
            }
        }
        last_error = error;
        last_error.is_none()
    };
    let every = silence.renew_every().duration();
    let mut backoff = Backoff::new(Duration::from_millis(250), every);
    loop {
        let pause = if write(silence.duration, IfAbsent::Create).await { every } else { backoff.delay() };
        match tokio::time::timeout(pause, &mut released).await {
            Ok(Ok(())) => break,
            Ok(Err(_daemon_has_stopped)) => return,
            Err(_time_to_renew) => {}
        }
    }
    write(silence.linger(), IfAbsent::Leave).await;
}
