//! Watches the requests that commands create, and writes the answers. `client::relay` describes the exchange.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::body::Body;
use driftlog_engine::report::operator::UserRole;
use http_body_util::BodyExt;
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::reflector::{ObjectRef, Store, store::Writer},
};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{objects::CustomObject, watch::reflect};
use crate::{
    client::relay::{Answer, PART_BYTES, Request, api_resource, pack},
    clients::{kubernetes::call, root_cause},
    server::NamespaceServer,
};

/// A command that has not asked for the next part in this time is taken for dead.
const COMMAND_GONE: Duration = Duration::from_secs(60);
/// How long the first part waits for more of the body. The command waits for its headers.
const FIRST_PART: Duration = Duration::from_millis(200);
/// A later part is sent after this time even if it is empty, so that the command sees that the operator runs.
const LATER_PART: Duration = Duration::from_secs(10);
/// Each request holds its answer in memory. The limit is for one kind in one namespace, and further requests wait.
const AT_ONCE: usize = 32;

/// The requests of one role in one namespace.
struct Inbox {
    api: Api<CustomObject>,
    store: Store<CustomObject>,
    server: NamespaceServer,
    role: UserRole,
    operator: String,
    changes: watch::Sender<()>,
}

/// Answers until the returned tasks are dropped.
pub(super) fn serve(client: &Client, operator: &str, server: &NamespaceServer) -> [AbortOnDropHandle<()>; 3] {
    UserRole::ALL.map(|role| {
        let resource = api_resource(role.request_kind());
        let api = Api::namespaced_with(client.clone(), server.namespace(), &resource);
        let writer = Writer::new(resource);
        let (store, changes) = (writer.as_reader(), watch::Sender::new(()));
        let inbox = Inbox { api, store, server: server.clone(), role, operator: operator.into(), changes };
        AbortOnDropHandle::new(tokio::spawn(Arc::new(inbox).watch(writer)))
    })
}

fn spec_of(object: &CustomObject) -> Request {
    Request::deserialize(&object.spec.json).unwrap_or_default()
}

/// The operator that has begun to answer.
fn answered_by(object: &CustomObject) -> Option<&str> {
    object.status.as_ref()?.json["operator"].as_str()
}

impl Inbox {
    async fn watch(self: Arc<Self>, writer: Writer<CustomObject>) {
        // By uid. A task ends with its object, which drops the response and so ends a command's attendance.
        let mut tasks = BTreeMap::new();
        reflect(self.api.clone(), Default::default(), writer, |change| {
            if let Err(error) = change {
                let (kind, namespace, why) =
                    (self.role.request_kind(), self.server.namespace(), root_cause(&error));
                return tracing::warn!(
                    "cannot watch each {kind} in {namespace}, so commands get no answer: {why}"
                );
            }
            self.changes.send_replace(());
            let mut ours = self.store.state_filter(|object| {
                let operator = answered_by(object).map(str::to_owned).or_else(|| spec_of(object).operator);
                operator.is_none_or(|operator| operator == self.operator)
            });
            tasks.retain(|uid, _| ours.iter().any(|object| object.metadata.uid == *uid));
            ours.sort_by_key(|object| object.creation_timestamp());
            for object in ours {
                if tasks.len() < AT_ONCE {
                    let start = || AbortOnDropHandle::new(tokio::spawn(self.clone().handle(object.clone())));
                    tasks.entry(object.metadata.uid.clone()).or_insert_with(start);
                }
            }
        })
        .await
    }

    async fn handle(self: Arc<Self>, object: Arc<CustomObject>) {
        // One that has an answer already is from before a restart. It may have been carried out, so it is not again.
        if answered_by(&object).is_none() {
            self.exchange(&object).await;
        }
        while call(self.api.delete(&object.name_any(), &Default::default())).await.is_err() {
            tokio::time::sleep(COMMAND_GONE).await;
        }
    }

    /// `None` if the command or the API server has gone away.
    async fn exchange(&self, object: &CustomObject) -> Option<()> {
        let request = spec_of(object);
        let mut answer = Answer { operator: self.operator.clone(), more: true, ..Answer::default() };
        if request.body.is_some() {
            self.write(object, &mut answer).await?;
        }
        let (head, mut body) = self.server.answer(self.role, request).await.into_parts();
        answer.code = head.status.as_u16();
        let own = head.headers.iter().filter(|(name, _)| name.as_str().starts_with("driftlog-"));
        answer.headers =
            own.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into()))).collect();
        let (mut unsent, mut wait, mut has_ended) = (Vec::new(), FIRST_PART, false);
        while answer.more {
            has_ended = has_ended || fill(&mut unsent, &mut body, wait).await?;
            let part = Vec::from_iter(unsent.drain(..unsent.len().min(PART_BYTES)));
            answer.data = pack(&part).ok()?;
            answer.more = !has_ended || !unsent.is_empty();
            self.write(object, &mut answer).await?;
            wait = LATER_PART;
        }
        Some(())
    }

    /// Writes a part, and waits until the command asks for the next.
    async fn write(&self, object: &CustomObject, answer: &mut Answer) -> Option<()> {
        let name = object.name_any();
        let mut patch = json!({"status": answer});
        if answer.part == 0 {
            // Of two operators that watch the namespace, only one gets this write through.
            patch["metadata"] = json!({"resourceVersion": object.resource_version()});
        }
        if let Err(error) =
            call(self.api.patch_status(&name, &Default::default(), &Patch::Merge(patch))).await
        {
            // If another operator has answered, the watch shows that and ends this task before it deletes the request.
            if error.code() == Some(409) {
                tokio::time::sleep(COMMAND_GONE).await;
            }
            return None;
        }
        answer.part += 1;
        let key = ObjectRef::new_with(&name, api_resource(self.role.request_kind()))
            .within(self.server.namespace());
        let mut changes = self.changes.subscribe();
        let asked = async {
            while self.store.get(&key).is_none_or(|object| spec_of(&object).part < answer.part) {
                _ = changes.changed().await;
            }
        };
        timeout(COMMAND_GONE, asked).await.ok()
    }
}

/// Reads the body until there is a whole part or the time is up. Returns whether the body has ended.
async fn fill(unsent: &mut Vec<u8>, body: &mut Body, wait: Duration) -> Option<bool> {
    let deadline = Instant::now() + wait;
    while unsent.len() < PART_BYTES {
        match timeout_at(deadline, body.frame()).await {
            Ok(Some(frame)) => unsent.extend(frame.ok()?.into_data().unwrap_or_default()),
            Ok(None) => return Some(true),
            Err(_) => break,
        }
    }
    Some(false)
}
