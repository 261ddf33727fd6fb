//! Which node a call goes to, who may make it, and what the caller sees when that node goes down.

use std::{
    future::{pending, ready},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use driftlog_proto::{common, google::rpc, machine};
use futures::{
    StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status};

use crate::world::{Gone, Handle};

pub(super) type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(super) const ADMIN: &[&str] = &["os:admin"];
pub(super) const OPERATOR: &[&str] = &["os:admin", "os:operator"];
pub(super) const READER: &[&str] = &["os:admin", "os:operator", "os:reader"];
pub(super) const ETCD_READER: &[&str] = &["os:admin", "os:operator", "os:reader", "os:etcd:backup"];
pub(super) const SNAPSHOT_TAKER: &[&str] = &["os:admin", "os:operator", "os:etcd:backup"];

/// What a connection leads to. In maintenance mode everybody is a reader, and no call is passed on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Service {
    Apid,
    /// Up to 1.12, with few calls.
    MaintenanceServer,
    MaintenanceApid,
}

/// One connection.
pub(super) struct Caller {
    pub endpoint: Handle,
    pub service: Service,
    pub roles: Vec<String>,
    /// The endpoint lost a reply on it, and must not give that away by closing it.
    pub owed_silence: AtomicBool,
}

pub(super) enum Failure {
    Status(Status),
    NodeGone,
    ReplyLost,
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

impl From<Gone> for Failure {
    fn from(_: Gone) -> Self {
        Self::NodeGone
    }
}

/// A reply that can say which node it is from.
pub(super) trait Addressed: Default + Send + 'static {
    fn metadata(&mut self) -> &mut Option<common::Metadata>;

    fn attributed(target: &str, outcome: Result<Self, Status>) -> Self {
        let mut metadata = common::Metadata { hostname: target.into(), ..Default::default() };
        let mut reply = outcome.unwrap_or_else(|status| {
            let (code, message) = (status.code(), status.message().to_owned());
            metadata.error = format!("rpc error: code = {code:?} desc = {message}");
            metadata.status = Some(rpc::Status { code: code.into(), message, details: Vec::new() });
            Self::default()
        });
        *reply.metadata() = Some(metadata);
        reply
    }
}

macro_rules! addressed {
    ($($reply:ty),+) => {$(
        impl Addressed for $reply {
            fn metadata(&mut self) -> &mut Option<common::Metadata> {
                &mut self.metadata
            }
        }
    )+};
}

addressed!(
    common::Data,
    machine::FileInfo,
    machine::ApplyConfiguration,
    machine::Bootstrap,
    machine::EtcdDefragment,
    machine::EtcdForfeitLeadership,
    machine::EtcdLeaveCluster,
    machine::EtcdMembers,
    machine::EtcdRecover,
    machine::EtcdRemoveMemberById,
    machine::EtcdStatus,
    machine::Event,
    machine::GenerateClientConfiguration,
    machine::ImagePull,
    machine::Memory,
    machine::Mounts,
    machine::Reboot,
    machine::Reset,
    machine::Rollback,
    machine::ServiceList,
    machine::Shutdown,
    machine::Upgrade,
    machine::Version
);

enum Targets {
    Endpoint,
    /// The metadata `node`.
    One(String),
    /// The metadata `nodes`, which turns failures into replies.
    Many(Vec<String>),
}

/// The path of a request, which names its gRPC method.
#[derive(Clone)]
pub(super) struct Method(pub String);

pub(super) struct Call {
    method: String,
    caller: Arc<Caller>,
    targets: Targets,
    roles: Vec<String>,
    allowed: &'static [&'static str],
}

impl Call {
    pub fn new<T>(request: &Request<T>, allowed: &'static [&'static str]) -> Result<Self, Status> {
        let call = Self::in_any_mode(request, allowed)?;
        if call.caller.service == Service::MaintenanceServer {
            return Err(Status::unimplemented("API is not implemented in maintenance mode"));
        }
        Ok(call)
    }

    /// For the calls that even the small maintenance server has.
    pub fn in_any_mode<T>(request: &Request<T>, allowed: &'static [&'static str]) -> Result<Self, Status> {
        let caller = request.extensions().get::<Arc<Caller>>().ok_or_else(|| Status::internal("no peer"))?;
        let values = |key: &'static str| -> Vec<String> {
            let values = request.metadata().get_all(key).iter();
            values.map(|value| String::from_utf8_lossy(value.as_encoded_bytes()).into_owned()).collect()
        };
        let (node, nodes) = (values("node"), values("nodes"));
        let targets = match node.as_slice() {
            _ if caller.service != Service::Apid => Targets::Endpoint,
            _ if request.metadata().contains_key("proxyfrom") => Targets::Endpoint,
            [_, _, ..] => return Err(Status::invalid_argument("node metadata must be single-valued")),
            _ if !nodes.is_empty() => Targets::Many(nodes),
            [target] => Targets::One(target.clone()),
            [] => Targets::Endpoint,
        };
        let claimed = values("talos-role");
        let impersonates = !claimed.is_empty() && caller.roles.iter().any(|role| role == "os:impersonator");
        let roles = if impersonates { claimed } else { caller.roles.clone() };
        let method = request.extensions().get::<Method>().map(|method| method.0.clone()).unwrap_or_default();
        Ok(Self { method, caller: caller.clone(), targets, roles, allowed })
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.caller.service != Service::Apid
    }

    pub fn holds_any(&self, roles: &[&str]) -> bool {
        self.roles.iter().any(|role| roles.contains(&role.as_str()))
    }

    /// The `messages` of a unary MachineService reply.
    pub async fn each<T: Addressed>(
        &self,
        handle: impl Fn(&Handle) -> Result<T, Failure>,
    ) -> Result<Vec<T>, Status> {
        let Targets::Many(targets) = &self.targets else { return Ok(vec![self.one(handle).await?]) };
        let replies =
            targets.iter().map(async |target| T::attributed(target, self.at(Some(target), &handle).await));
        Ok(join_all(replies).await)
    }

    /// The same for a call that takes time, which ends early if its node goes.
    pub async fn each_awaiting<T: Addressed, F: Future<Output = Result<T, Failure>>>(
        &self,
        handle: impl Fn(Handle) -> F,
    ) -> Result<Vec<T>, Status> {
        let Targets::Many(targets) = &self.targets else {
            let node = self.one(|node| Ok(node.clone())).await?;
            return Ok(vec![self.await_at(node.clone(), handle(node)).await?]);
        };
        let handle = &handle;
        let replies = targets.iter().cloned().map(|target| async move {
            let outcome = match self.at(Some(&target), |node| Ok(node.clone())).await {
                Ok(node) => self.await_at(node.clone(), handle(node)).await,
                Err(status) => Err(status),
            };
            T::attributed(&target, outcome)
        });
        Ok(join_all(replies.collect::<Vec<_>>()).await)
    }

    async fn await_at<T>(
        &self,
        node: Handle,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Status> {
        let outcome = node.link.limit(work).await.unwrap_or(Err(Failure::NodeGone));
        self.deliver(node, outcome).await
    }

    pub async fn each_streaming<T: Addressed>(
        &self,
        open: impl Fn(&Handle) -> Result<Replies<T>, Failure>,
    ) -> Result<Response<Replies<T>>, Status> {
        let Targets::Many(targets) = &self.targets else { return self.one_streaming(open).await };
        let mut streams = Vec::new();
        for target in targets.clone() {
            let opened = self.at(Some(&target), |node| Ok(ending_with(node, open(node)?))).await;
            let replies = opened.unwrap_or_else(|status| stream::iter([Err(status)]).boxed());
            streams.push(replies.map(move |outcome| Ok(T::attributed(&target, outcome))));
        }
        Ok(Response::new(stream::select_all(streams).boxed()))
    }

    /// For services that reject `nodes`.
    pub async fn one<T>(&self, handle: impl FnOnce(&Handle) -> Result<T, Failure>) -> Result<T, Status> {
        match &self.targets {
            Targets::Endpoint => self.at(None, handle).await,
            Targets::One(target) => self.at(Some(target), handle).await,
            Targets::Many(_) => {
                Err(Status::invalid_argument("one-2-many proxying is not supported for this method"))
            }
        }
    }

    pub async fn one_streaming<T: Send + 'static>(
        &self,
        open: impl FnOnce(&Handle) -> Result<Replies<T>, Failure>,
    ) -> Result<Response<Replies<T>>, Status> {
        self.one(|node| Ok(ending_with(node, open(node)?))).await.map(Response::new)
    }

    async fn at<T>(
        &self,
        target: Option<&str>,
        handle: impl FnOnce(&Handle) -> Result<T, Failure>,
    ) -> Result<T, Status> {
        if self.caller.endpoint.link.is_over() {
            return Err(after_the_end_of(self.caller.endpoint.clone()).await);
        }
        let node = self.resolve(target)?;
        if !self.holds_any(self.allowed) {
            return Err(not_authorized());
        }
        let outcome = handle(&node);
        node.log_call(&self.method, &self.roles);
        self.deliver(node, outcome).await
    }

    async fn deliver<T>(&self, node: Handle, outcome: Result<T, Failure>) -> Result<T, Status> {
        let failure = match outcome {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        match failure {
            Failure::Status(status) => Err(status),
            Failure::NodeGone => Err(after_the_end_of(node).await),
            Failure::ReplyLost => {
                self.caller.owed_silence.fetch_or(node.index == self.caller.endpoint.index, Ordering::SeqCst);
                pending().await
            }
        }
    }

    fn resolve(&self, target: Option<&str>) -> Result<Handle, Status> {
        let endpoint = &self.caller.endpoint;
        let Some(target) = target.filter(|target| !["127.0.0.1", "localhost"].contains(target)) else {
            return Ok(endpoint.clone());
        };
        if target.parse::<SocketAddr>().is_ok() || target.matches(':').count() == 1 {
            return Err(Status::internal(format!("invalid target {target:?}")));
        }
        let address = target.parse().ok();
        endpoint.world.read(|state| {
            let mut running = state.machines.iter().enumerate().filter(|(_, machine)| machine.is_reachable());
            let found = running
                .find(|(_, machine)| Some(machine.plan.address) == address || machine.hostname == target);
            let (index, machine) = found.ok_or_else(|| {
                Status::unavailable(format!("connection error: dial tcp {target}:50000: no route to host"))
            })?;
            let relay = &state.machines[endpoint.index];
            if !relay.plan.control_plane && index != endpoint.index {
                return Err(Status::permission_denied("no request forwarding"));
            }
            if !relay.trusts(machine) || !machine.trusts(relay) {
                return Err(Status::unavailable(
                    "connection error: tls: certificate signed by unknown authority",
                ));
            }
            Ok(Handle::new(&endpoint.world, index, machine))
        })
    }
}

pub(super) fn not_authorized() -> Status {
    Status::permission_denied("not authorized")
}

pub(super) fn connection_lost() -> Status {
    Status::unavailable("error reading from server: EOF")
}

/// Returns when a peer would learn that its connection is dead. A machine that is off the network cannot tell it.
pub(super) async fn silence_of(node: &Handle) {
    if node.link.ended_silently() {
        return pending().await;
    }
    node.world.until(|state| node.life.is_over() || !state.machines[node.index].isolated).await;
}

async fn after_the_end_of(node: Handle) -> Status {
    silence_of(&node).await;
    connection_lost()
}

fn ending_with<T: Send + 'static>(node: &Handle, replies: Replies<T>) -> Replies<T> {
    let ended = stream::iter([node.clone()]).filter(|node| ready(node.link.is_over()));
    replies.take_until(node.link.ended()).chain(ended.then(after_the_end_of).map(Err)).boxed()
}
