//! cosi.resource.State: reading and watching resources.

use std::{future::ready, time::Duration};

use driftlog_proto::cosi::resource::{state_server::State, *};
use futures::{StreamExt, stream};
use regex::Regex;
use tonic::{Request, Response, Status};

use super::{
    Api,
    routing::{ADMIN, Call, Failure, READER, Replies, not_authorized},
};
use crate::{
    machine::{
        Machine,
        catalog::{Kind, MANIFEST, NAMESPACES},
        resources,
    },
    world::Handle,
};

#[tonic::async_trait]
impl State for Api {
    type ListStream = Replies<ListResponse>;
    type WatchStream = Replies<WatchResponse>;

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let call = Call::in_any_mode(&request, READER)?;
        let GetRequest { namespace, r#type, id, .. } = request.get_ref();
        let query =
            Query { namespace: namespace.clone(), kind: r#type.clone(), id: Some(id.clone()), pattern: None };
        let (found, per_mib) = call
            .one(|node| {
                Ok((node.read(|machine| query.run(&call, machine))??, node.world.timing.manifest_per_mib))
            })
            .await?;
        let absent =
            || Status::not_found(format!("resource {type}({namespace}/{id}@undefined) doesn't exist"));
        Ok(Response::new(GetResponse {
            resource: Some(encode(found.into_iter().next().ok_or_else(absent)?, per_mib).await),
        }))
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<Self::ListStream>, Status> {
        let call = Call::in_any_mode(&request, READER)?;
        let ListRequest { namespace, r#type, options } = request.into_inner();
        let options = options.unwrap_or_default();
        let pattern = id_pattern(&options.label_query, options.id_query.as_ref())?;
        let query = Query { namespace, kind: r#type, id: None, pattern };
        call.one_streaming(|node| {
            let found = node.read(|machine| query.run(&call, machine))??;
            let per_mib = node.world.timing.manifest_per_mib;
            let encoded = stream::iter(found).then(move |found| encode(found, per_mib));
            Ok(encoded.map(|resource| Ok(ListResponse { resource: Some(resource) })).boxed())
        })
        .await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let call = Call::in_any_mode(&request, READER)?;
        call.one_streaming(|node| watch(&call, node, request.into_inner())).await
    }
}

struct Query {
    namespace: String,
    kind: String,
    id: Option<String>,
    pattern: Option<Regex>,
}

impl Query {
    fn matches(&self, resource: &resources::Resource) -> bool {
        resource.kind.name == self.kind
            && resource.kind.namespace == self.namespace
            && self.id.as_ref().is_none_or(|id| *id == resource.id)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&resource.id))
    }

    fn run(&self, call: &Call, machine: &Machine) -> Result<Vec<resources::Resource>, Status> {
        let unsupported = |what, name| Status::permission_denied(format!("{what} {name:?} is not supported"));
        let kind = Kind::all_in(machine.version()).find(|kind| kind.name.eq_ignore_ascii_case(&self.kind));
        let kind = kind.ok_or_else(|| unsupported("resource type", &self.kind))?;
        if kind.is_sensitive_in(machine.version()) && !call.holds_any(ADMIN) {
            return Err(not_authorized());
        }
        if !NAMESPACES.contains(&self.namespace.as_str()) {
            return Err(unsupported("namespace", &self.namespace));
        }
        Ok(machine.boot.resources.list(kind).filter(|resource| self.matches(resource)).cloned().collect())
    }

    /// What a watch on an absent id begins with.
    fn tombstone(&self, id: &str) -> Resource {
        let metadata = Metadata {
            namespace: self.namespace.clone(),
            r#type: self.kind.clone(),
            id: id.into(),
            version: "undefined".into(),
            phase: "running".into(),
            ..Default::default()
        };
        Resource { metadata: Some(metadata), spec: Some(Spec::default()) }
    }
}

/// Refuses a label query, since ignoring it would give a wrong answer.
fn id_pattern(labels: &[LabelQuery], id: Option<&IdQuery>) -> Result<Option<Regex>, Status> {
    if labels.iter().any(|query| !query.terms.is_empty()) {
        return Err(Status::unimplemented("the lab does not simulate label queries"));
    }
    let pattern = id.map(|id| Regex::new(&id.regexp)).transpose();
    pattern.map_err(|error| Status::invalid_argument(format!("failed to compile regexp: {error}")))
}

/// A small control plane takes long to encode a large manifest. One under 64 KiB takes no time.
async fn encode(resource: resources::Resource, per_mib: Duration) -> Resource {
    let sixteenths = u32::try_from(resource.size() >> 16).unwrap_or(u32::MAX);
    if resource.kind == MANIFEST && sixteenths > 0 {
        tokio::time::sleep(per_mib / 16 * sixteenths).await;
    }
    resource.to_wire()
}

fn event(what: EventType, resource: Resource) -> Event {
    Event { resource: Some(resource), event_type: what.into(), ..Default::default() }
}

fn watch(call: &Call, node: &Handle, request: WatchRequest) -> Result<Replies<WatchResponse>, Failure> {
    let options = request.options.unwrap_or_default();
    let pattern = id_pattern(&options.label_query, options.id_query.as_ref())?;
    if options.start_from_bookmark.is_some() {
        return Err(Status::failed_precondition("invalid watch bookmark").into());
    }
    if options.bootstrap_contents && request.id.is_some() {
        return Err(Status::unimplemented("bootstrap contents is not implemented for resource watch").into());
    }
    if options.tail_events > 0 {
        return Err(Status::unimplemented("the lab keeps no history of resources").into());
    }
    let query = Query { namespace: request.namespace, kind: request.r#type, id: request.id, pattern };
    let (present, changes) = node.change(|machine| {
        query.run(call, machine).map(|present| (present, machine.boot.resources.follow()))
    })??;

    let mut first = Vec::new();
    if options.bootstrap_contents || query.id.is_some() {
        first.extend(present.iter().map(|resource| event(EventType::Created, resource.to_wire())));
    }
    if let Some(id) = query.id.as_ref().filter(|_| present.is_empty()) {
        first.push(event(EventType::Destroyed, query.tombstone(id)));
    }
    if options.bootstrap_contents && request.api_version >= 1 {
        first.push(event(EventType::Bootstrapped, query.tombstone("")));
    }
    let later = changes.filter(move |change| ready(query.matches(&change.resource))).map(|change| Event {
        old: change.old.map(|old| old.to_wire()),
        ..event(change.what, change.resource.to_wire())
    });
    let events = stream::iter(first).chain(later).map(|event| vec![event]);
    Ok(stream::iter([Vec::new()]).chain(events).map(|event| Ok(WatchResponse { event })).boxed())
}
