//! Reads when driftlog's own certificates expire, and which of its endpoints answer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{decide::AccessReading, model::clip, spec::Credential};

use crate::{
    clients::{
        certificate::ClientCertificate,
        credentials::Access,
        talos::{TalosClient, Talosconfig},
    },
    observers::{PollSchedule, Update, UpdateSender},
};

/// Each probe is a new TLS connection to every endpoint.
const PROBE_EVERY: Duration = Duration::from_secs(600);

pub(crate) async fn observe(
    access: Access,
    talos: Arc<TalosClient>,
    mut schedule: PollSchedule,
    updates: UpdateSender,
) {
    let mut last: Option<(Option<Vec<u8>>, Instant, AccessReading)> = None;
    loop {
        let (watch, after, talosconfig) = (schedule.begin(), updates.head(), access.talos.read().await.ok());
        let kubeconfig = match &access.kubernetes {
            Some(given) => given.read().await.ok(),
            None => None,
        };
        let of_talos = talosconfig
            .as_ref()
            .and_then(|bytes| Talosconfig::parse(bytes).ok())
            .map(|config| config.certificate);
        let found = [
            (Credential::Talosconfig, of_talos),
            (Credential::Kubeconfig, kubeconfig.and_then(|bytes| ClientCertificate::of_kubeconfig(&bytes))),
        ];
        let certificates = found
            .into_iter()
            .filter_map(|(which, found)| found.map(|found| (which, (found.issued, found.expires))))
            .collect();
        let is_current = last.as_ref().is_some_and(|(read, probed, reading)| {
            *read == talosconfig
                && probed.elapsed() < PROBE_EVERY
                && reading.after >= watch.after
                && reading.certificates == certificates
                && reading.silent_endpoints.is_empty()
        });
        if !is_current {
            let reading =
                AccessReading { after, certificates, silent_endpoints: silent_endpoints(&talos).await };
            updates.send(Update::Access(reading.clone()));
            last = Some((talosconfig, Instant::now(), reading));
        }
        schedule.next_poll(true, last.as_ref().map_or(0, |(.., reading)| reading.after), false).await;
    }
}

async fn silent_endpoints(talos: &TalosClient) -> Vec<String> {
    let probes = talos.per_endpoint().await.into_iter().map(|(endpoint, client)| async move {
        client
            .read(None, |node| async move { node.version().await })
            .await
            .err()
            .map(|_| clip(&endpoint.to_string()))
    });
    futures::future::join_all(probes).await.into_iter().flatten().collect()
}
