//! Reads the objects that gates are about, while a roll is going on.

use driftlog_engine::{
    decide::{GateReading, GateWatch},
    model::Time,
    spec::gate::{Closed, Fetched, Query},
};
use futures::future::join_all;
use kube::{Client, api::ListParams};
use tokio::sync::watch;

use crate::{
    clients::kubernetes::{call, lookup::api_for},
    now,
    observers::{PollSchedule, Update, UpdateSender},
};

pub(crate) async fn observe(
    clients: watch::Receiver<Option<Client>>,
    of: GateWatch,
    mut schedule: PollSchedule,
    updates: UpdateSender,
) {
    let mut verdicts = Vec::new();
    loop {
        schedule.begin();
        let (after, client) = (updates.head(), clients.borrow().clone());
        let reading = GateReading { after, ..read(client.as_ref(), &of, &verdicts).await };
        verdicts.clone_from(&reading.verdicts);
        updates.send(Update::Gates(reading));
        schedule.next_poll(true, after, false).await;
    }
}

/// A gate that was open in `earlier` and still is keeps its time.
pub(crate) async fn read(
    client: Option<&Client>,
    of: &GateWatch,
    earlier: &[Result<Time, Closed>],
) -> GateReading {
    let at = now();
    let verdicts = of.gates.iter().enumerate().map(async |(index, gate)| {
        let fetched = match client {
            Some(client) => fetch(client, &gate.query()).await,
            None => Fetched::Failed("Kubernetes does not answer".into()),
        };
        gate.judge(&fetched, of.last_disruption)
            .map(|()| earlier.get(index).and_then(|verdict| verdict.clone().ok()).unwrap_or(at))
    });
    GateReading { of: of.clone(), after: 0, at, verdicts: join_all(verdicts).await }
}

async fn fetch(client: &Client, query: &Query) -> Fetched {
    let listed = async {
        let Some(api) = api_for(client, &query.api_version, &query.kind, query.namespace.as_deref()).await?
        else {
            return Ok(None);
        };
        let field_selector = query.name.as_ref().map(|name| format!("metadata.name={name}"));
        call(api.list(&ListParams {
            field_selector,
            label_selector: query.label_selector.clone(),
            ..ListParams::default()
        }))
        .await
        .map(Some)
    };
    match listed.await {
        Ok(Some(list)) => Fetched::Objects(list.iter().map(|object| serde_json::json!(object)).collect()),
        Ok(None) => Fetched::UnknownKind,
        Err(error) if matches!(error.code(), Some(401 | 403)) => Fetched::Forbidden(error.to_string()),
        Err(error) => Fetched::Failed(error.to_string()),
    }
}
