//! Keeps Talos readings current: a watch says when to probe, and a slow poll covers a watch that has died.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{
    decide::{Machine, MachineStage, Outage, Sample},
    model::{Component, clip},
};
use driftlog_proto::cosi::resource::WatchResponse;
use tonic::Streaming;

use crate::{
    clients::talos::{
        Node, TalosClient,
        live_config::{ConfigCache, MACHINE_CONFIG},
        node::Kind,
        probe,
    },
    now,
    observers::{PollSchedule, Update, UpdateSender},
};

const FULL_PROBE_EVERY: Duration = Duration::from_secs(60);

/// A watch, with the connection and the boot that it is tied to.
#[derive(Default)]
struct Subscription(Option<(Node, String, Streaming<WatchResponse>)>);

impl Subscription {
    /// A watch on an abandoned connection or an ended boot may never say so itself.
    fn is_on(&self, node: &Node, boot_id: &str) -> bool {
        self.0
            .as_ref()
            .is_some_and(|(watched, boot, _)| watched.shares_connection_with(node) && boot == boot_id)
    }

    async fn renew(&mut self, node: Node, boot_id: &str, kind: Kind, id: Option<&str>) {
        if !self.is_on(&node, boot_id) {
            self.0 = node.watch(kind, id).await.ok().map(|stream| (node, boot_id.to_owned(), stream));
        }
    }

    async fn changed(&mut self) {
        let Some((.., stream)) = &mut self.0 else { return std::future::pending().await };
        if !matches!(stream.message().await, Ok(Some(_))) {
            self.0 = None;
            // A server that ends every watch at once must not be asked in a tight loop.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Produces the cluster's identity and its members.
pub(crate) async fn cluster(client: Arc<TalosClient>, mut schedule: PollSchedule, updates: UpdateSender) {
    let mut members = Subscription::default();
    loop {
        schedule.begin();
        let found = client.read(None, |node| async { Ok((probe::cluster(&node).await?, node)) }).await;
        updates.send(Update::Talos(found.as_ref().map(|(reading, _)| reading.clone()).map_err(Clone::clone)));
        match &found {
            Ok((_, node)) => members.renew(node.clone(), "", probe::MEMBERS, None).await,
            Err(_) => members = Subscription::default(),
        }
        tokio::select! {
            () = members.changed() => {}
            _ = schedule.next_poll(found.is_ok(), 0, false) => {}
        }
    }
}

/// Produces the readings of the machine at `address`.
pub(crate) async fn machine(
    client: Arc<TalosClient>,
    address: String,
    mut schedule: PollSchedule,
    updates: UpdateSender,
) {
    let (mut status, mut configs) = (Subscription::default(), Subscription::default());
    let mut vitals_read = None;
    let (mut known, mut parsed) = (None::<Machine>, ConfigCache::default());
    loop {
        let (watch, after, at) = (schedule.begin(), updates.head(), now());
        let is_fresh =
            |read: Instant| watch.vitals_every.is_some_and(|every| read.elapsed() < every.duration());
        // A service that was failing may have recovered along with the node.
        let last = known.as_ref().and_then(|known| known.vitals.as_ref());
        let with_vitals =
            !vitals_read.is_some_and(is_fresh) || last.is_none_or(|last| !last.failing_services.is_empty());
        if with_vitals {
            vitals_read = Some(Instant::now());
        }
        let probe = |node| async {
            Ok((probe::machine(&node, known.as_ref(), watch.log_mark, with_vitals).await?, node))
        };
        // Boxed, because it is large and a node spends most of its time between probes.
        let found = Box::pin(client.read(Some(&address), probe)).await.map(|((mut machine, raw), node)| {
            if known.as_ref().is_none_or(|known| known.boot_id != machine.boot_id) {
                parsed.begin_boot();
            }
            machine.config = parsed.update(&raw, &machine.build.talos);
            machine.install_image = machine
                .config
                .as_ref()
                .ok()
                .and_then(|live| live.active.image(Component::Installer))
                .map(clip);
            (machine, node)
        });
        let result = found.as_ref().map(|(machine, _)| machine.clone()).map_err(Clone::clone);
        updates.send(Update::Machine(address.clone(), Box::new(Sample { after, at, result })));
        // No watch tells when etcd recovers, so an unwell machine is polled like one that is down.
        let well;
        match found {
            Ok((machine, node)) => {
                well = machine.stage == MachineStage::Running && !matches!(machine.etcd, Some(Err(_)));
                Box::pin(futures::future::join(
                    status.renew(node.clone(), &machine.boot_id, probe::MACHINE_STATUS, Some("machine")),
                    configs.renew(node, &machine.boot_id, MACHINE_CONFIG, None),
                ))
                .await;
                known = Some(machine);
            }
            Err(outage) => {
                // With no endpoint, one observer for the whole cluster is enough to notice its return.
                well = matches!(outage, Outage::Endpoint(_)) && !watch.closely;
                (status, configs) = Default::default();
            }
        }
        let vitals_due = vitals_read.zip(watch.vitals_every).map(|(read, every)| read + every.duration());
        let latest = Instant::now() + FULL_PROBE_EVERY;
        let full_probe = vitals_due.filter(|due| *due > Instant::now()).map_or(latest, |due| due.min(latest));
        // While its watches are open, one cheap call is enough to show that the machine is still up.
        while tokio::select! {
            () = status.changed() => false,
            () = configs.changed() => false,
            () = tokio::time::sleep_until(full_probe.into()) => false,
            is_routine = schedule.next_poll(well, after, watch.log_mark) => is_routine && status.0.is_some(),
        } {
            let pulse =
                Box::pin(client.read(Some(&address), |node| async { Ok((node.boot_id().await?, node)) }))
                    .await;
            if !pulse
                .is_ok_and(|(boot_id, node)| status.is_on(&node, &boot_id) && configs.is_on(&node, &boot_id))
            {
                break;
            }
        }
    }
}
