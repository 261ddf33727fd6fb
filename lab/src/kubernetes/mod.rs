//! The Kubernetes side: a control plane, the proxy in front of it, and what the nodes do with it.

mod access;
pub(crate) mod addons;
pub(crate) mod audit;
mod claims;
mod containers;
pub(crate) mod drain;
pub(crate) mod kubelet;
mod mirrors;
mod nodes;
mod pods;
pub(crate) mod process;
mod programs;
mod snapshots;
mod standin;
pub(crate) mod storage;
mod talos_accounts;
pub(crate) mod virtual_nodes;

use std::{path::Path, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::{
    io::copy_bidirectional,
    net::TcpStream,
    time::{sleep, timeout},
};

use self::process::Program;
pub(crate) use self::{
    access::Access,
    containers::Containers,
    nodes::{Leftovers, follow_nodes},
    programs::Programs,
    snapshots::Snapshot,
    talos_accounts::TalosAccounts,
};
use crate::{Error, Scenario, world::World};

/// Generous, since many labs may be starting on few cores.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Which Kubernetes a lab runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kubernetes {
    /// etcd, kube-apiserver, kube-controller-manager and kube-scheduler, found on PATH.
    Real,
    /// A small stand-in that needs nothing installed.
    BuiltIn,
}

impl Kubernetes {
    /// Refuses a scenario that it could not play.
    pub(crate) fn check(self, scenario: &Scenario) -> Result<(), Error> {
        if self == Self::BuiltIn && (!scenario.images.is_empty() || scenario.talos_api_access.is_some()) {
            return Err(Error::invalid("images and talosAPIAccess need the real Kubernetes"));
        }
        if self == Self::BuiltIn && !scenario.storage.is_empty() {
            return Err(Error::invalid("longhorn, cloudNativePG and rook need the real Kubernetes"));
        }
        for (image, program) in &scenario.images {
            if !program.is_file() {
                return Err(Error::invalid(format!("images.{image}: {} is not a file", program.display())));
            }
            Program::on_path("bwrap")?;
        }
        Ok(())
    }
}

pub(crate) enum ControlPlane {
    Real(Arc<Programs>),
    BuiltIn,
}

impl ControlPlane {
    /// Returns once the API server answers.
    pub async fn start(
        kind: Kubernetes,
        world: &Arc<World>,
        scenario: &Scenario,
        dir: &Path,
    ) -> Result<Self, Error> {
        match kind {
            Kubernetes::Real => {
                let programs = Arc::new(Programs::start(world, dir).await?);
                world.programs.get_or_init(|| Arc::downgrade(&programs));
                claims::provision_claims(world);
                Ok(Self::Real(programs))
            }
            Kubernetes::BuiltIn => standin::serve(world, scenario).map(|()| Self::BuiltIn),
        }
    }

    pub async fn wait_for(&self, what: &str, done: impl Future<Output = ()>) -> Result<(), Error> {
        match self {
            Self::Real(programs) => programs.wait_for(what, done).await,
            Self::BuiltIn => within_start_timeout(what, done).await,
        }
    }

    pub async fn wait_for_controllers(&self, world: &World) -> Result<(), Error> {
        let account = answers(&world.client, "/api/v1/namespaces/default/serviceaccounts/default");
        self.wait_for("the default ServiceAccount", account).await
    }
}

pub(crate) async fn within_start_timeout<T>(what: &str, done: impl Future<Output = T>) -> Result<T, Error> {
    let late = |_| Error::failed(format!("gave up waiting for {what} after {} s", START_TIMEOUT.as_secs()));
    timeout(START_TIMEOUT, done).await.map_err(late)
}

/// Waits until a GET of `path` succeeds.
async fn answers(client: &kube::Client, path: &'static str) {
    loop {
        let mut request = http::Request::new(kube::client::Body::empty());
        *request.uri_mut() = http::Uri::from_static(path);
        if client.send(request).await.is_ok_and(|response| response.status().is_success()) {
            return;
        }
        sleep(Duration::from_millis(40)).await;
    }
}

/// Like a kubelet, the lab never gives up on its API server.
async fn persist<T, F: Future<Output = kube::Result<T>>>(what: &str, attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(outcome) => return outcome,
            Err(error) => tracing::debug!(%error, "the lab will try again to {what}"),
        }
        sleep(RETRY_DELAY).await;
    }
}

/// Takes these HTTP status codes for success.
fn tolerating<T>(codes: &[u16], outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if codes.contains(&status.code) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// It goes through text, because kube has already compiled a parser from text for each of these large types.
fn typed<K: DeserializeOwned>(object: impl serde::Serialize) -> kube::Result<K> {
    serde_json::to_string(&object)
        .and_then(|json| serde_json::from_str(&json))
        .map_err(kube::Error::SerdeError)
}

/// Erases the kind, so that kube's calls and the parsers of their answers are compiled once, and not for each kind.
fn untyped<K: Resource<DynamicType = ()>>(api: Api<K>) -> Api<DynamicObject> {
    let (namespace, resource) = (api.namespace().map(str::to_owned), ApiResource::erase::<K>(&()));
    match namespace {
        Some(namespace) => Api::namespaced_with(api.into_client(), &namespace, &resource),
        None => Api::all_with(api.into_client(), &resource),
    }
}

/// A watcher that lists anew when etcd was restored, since it would wait for versions that are no more.
fn watch_untyped(
    world: &World,
    api: Api<DynamicObject>,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
    let rewound = world.rewound.clone();
    let rounds = stream::repeat_with(move || {
        let mut rewound = rewound.subscribe();
        watcher(api.clone(), config.clone()).take_until(async move { rewound.changed().await })
    });
    rounds.flatten().boxed()
}

fn watch<K>(
    world: &World,
    api: Api<K>,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<Event<K>>>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    let read = |object: DynamicObject| typed(object).map_err(watcher::Error::WatchFailed);
    let events = watch_untyped(world, untyped(api), config).map(move |event| match event? {
        Event::Apply(object) => read(object).map(Event::Apply),
        Event::Delete(object) => read(object).map(Event::Delete),
        Event::InitApply(object) => read(object).map(Event::InitApply),
        Event::Init => Ok(Event::Init),
        Event::InitDone => Ok(Event::InitDone),
    });
    events.boxed()
}

type Changes = BoxStream<'static, ()>;

/// Yields once it is watching, and then whenever the named object, or any, may have changed.
fn changes(world: &World, api: Api<DynamicObject>, name: Option<&str>) -> Changes {
    changes_where(world, api, name.map(|name| format!("metadata.name={name}")))
}

fn changes_where(world: &World, api: Api<DynamicObject>, field_selector: Option<String>) -> Changes {
    let config = watcher::Config { field_selector, ..Default::default() };
    let news = watch_untyped(world, api, config).filter_map(|event| async move {
        match event {
            Ok(Event::Apply(_) | Event::Delete(_) | Event::InitDone) => return Some(()),
            Ok(Event::Init | Event::InitApply(_)) => {}
            Err(_) => sleep(RETRY_DELAY).await,
        }
        None
    });
    news.boxed()
}

/// The address in every kubeconfig. Its door is shut while no simulated API server could answer.
pub(crate) fn serve_proxy(world: &Arc<World>) {
    let (world, server) = (world.clone(), world.access.port.address);
    world.tasks.clone().spawn(async move {
        loop {
            let (mut client, life) = world.proxy_door.accept().await;
            let relay = async move {
                let mut server = TcpStream::connect(server).await?;
                server.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut server).await
            };
            world.tasks.spawn(async move { life.limit(relay).await });
        }
    });
}
