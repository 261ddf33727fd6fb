//! apid, the Talos API: one TLS listener for each control plane, through which every node is reached.

mod apply;
mod cosi;
mod credentials;
mod etcd;
mod lifecycle;
mod machine;
mod maintenance;
mod recovery;
mod reset;
mod routing;
mod streams;
mod usage;

use std::{
    future::pending,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use driftlog_proto::{
    cosi::resource::state_server::StateServer,
    machine::{
        image_service_server::ImageServiceServer, lifecycle_service_server::LifecycleServiceServer,
        machine_service_server::MachineServiceServer,
    },
};
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tower::ServiceExt;

pub(crate) use self::credentials::talosconfig;
use self::routing::{Caller, Method, Service};
use crate::{
    door::Door,
    machine::release,
    world::{Handle, State, World},
};

const MESSAGE_LIMIT: usize = 32 << 20;
/// How long the reply to a config that cuts its endpoint off has to leave.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// The gRPC services. All that they need comes with each request, as a [`Caller`].
struct Api;

pub(crate) fn serve(world: &Arc<World>) {
    let routes = Routes::new(MachineServiceServer::new(Api).max_decoding_message_size(MESSAGE_LIMIT))
        .add_service(ImageServiceServer::new(Api))
        .add_service(LifecycleServiceServer::new(Api))
        .add_service(StateServer::new(Api))
        .prepare();
    for index in 0..world.apid_doors.len() {
        let offer = move |world: &World, state: &State| apid_of(state, world.behind_endpoint(state, index)?);
        world.tasks.spawn(attend(
            world.clone(),
            move |world| &world.apid_doors[index],
            offer,
            routes.clone(),
        ));
    }
    for index in 0..world.node_doors.len() {
        let offer = move |_: &World, state: &State| {
            let machine = &state.machines[index];
            let Some(maintenance) = &machine.boot.maintenance else { return apid_of(state, index) };
            let is_separate = release::has_maintenance_server(machine.version());
            let service = if is_separate { Service::MaintenanceServer } else { Service::MaintenanceApid };
            Some((index, maintenance.tls.clone(), service))
        };
        world.tasks.spawn(attend(
            world.clone(),
            move |world| &world.node_doors[index],
            offer,
            routes.clone(),
        ));
    }
}

/// The index of the machine that takes a connection, its certificates, and what it serves.
type Offer = (usize, TlsAcceptor, Service);

fn apid_of(state: &State, index: usize) -> Option<Offer> {
    let machine = &state.machines[index];
    // A worker has no key to issue its certificate with, and gets it from a control plane.
    let signer = if machine.plan.control_plane {
        machine
    } else {
        state.control_planes().find(|signer| signer.trust.issuer.is_some() && machine.trusts(signer))?
    };
    Some((index, machine.acceptor(signer).ok()?, Service::Apid))
}

/// Each connection gets the certificates that the machine has at that moment.
async fn attend(
    world: Arc<World>,
    door: impl Fn(&World) -> &Door,
    offer: impl Fn(&World, &State) -> Option<Offer>,
    routes: Routes,
) {
    loop {
        let (socket, link) = door(&world).accept().await;
        let offered = world.read(|state| {
            let (index, tls, service) = offer(&world, state)?;
            Some((Handle::new(&world, index, &state.machines[index]), tls, service))
        });
        if let Some((endpoint, tls, service)) = offered.filter(|_| !link.is_over()) {
            world.tasks.spawn(converse(socket, tls, service, routes.clone(), endpoint));
        }
    }
}

async fn converse(socket: TcpStream, tls: TlsAcceptor, service: Service, routes: Routes, endpoint: Handle) {
    let Some(Ok(stream)) = endpoint.link.limit(tls.accept(socket)).await else { return };
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let roles = match service {
        Service::Apid => leaf.and_then(|leaf| roles_of(leaf)),
        Service::MaintenanceServer | Service::MaintenanceApid => Some(vec!["os:reader".into()]),
    };
    let Some(roles) = roles else { return };
    let caller = Arc::new(Caller { endpoint, service, roles, owed_silence: false.into() });
    let service = routes.map_request({
        let caller = caller.clone();
        move |mut request: http::Request<Incoming>| {
            let method = Method(request.uri().path().into());
            request.extensions_mut().insert(method);
            request.extensions_mut().insert(caller.clone());
            request
        }
    });
    let Handle { world, link, index, .. } = &caller.endpoint;
    let mut connection = pin!(
        http2::Builder::new(world.tasks.clone())
            .max_concurrent_streams(None)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
    );
    if link.limit(&mut connection).await.is_some() {
        return;
    }
    if world.read(|state| state.machines[*index].isolated) {
        let _ = tokio::time::timeout(LAST_WORDS, &mut connection).await;
    }
    routing::silence_of(&caller.endpoint).await;
    if caller.owed_silence.load(Ordering::SeqCst) {
        // The socket stays open, and nothing reads or writes it again.
        pending::<()>().await;
    }
}

/// None unless the certificate is for client authentication and nothing else.
fn roles_of(certificate: &[u8]) -> Option<Vec<String>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let usage = certificate.extended_key_usage().ok()??.value;
    let others = [
        usage.any,
        usage.server_auth,
        usage.code_signing,
        usage.email_protection,
        usage.time_stamping,
        usage.ocsp_signing,
    ];
    let organizations = certificate.subject().iter_organization().filter_map(|name| name.as_str().ok());
    (usage.client_auth && !others.contains(&true) && usage.other.is_empty())
        .then(|| organizations.map(String::from).collect())
}
