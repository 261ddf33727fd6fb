//! apid, the Talos API: one TLS listener for each control plane, through which every node is reached.

mod apply;
mod cosi;
mod etcd;
mod lifecycle;
mod machine;
mod routing;
mod streams;

use std::{
    future::pending,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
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

use self::routing::Caller;
use crate::{
    Error,
    pki::Authority,
    world::{Handle, World},
};

/// What precedes the seed in an Ed25519 key of PKCS#8 version 1.
const PKCS8_V1_PREFIX: [u8; 16] =
    [0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20];

const MESSAGE_LIMIT: usize = 32 << 20;
/// How long the reply to a config that cuts its endpoint off has to leave.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// The gRPC services. All that they need comes with each request, as a [`Caller`].
struct Api;

pub(crate) fn serve(world: &Arc<World>, authority: &Authority) -> Result<(), Error> {
    let routes = Routes::new(MachineServiceServer::new(Api).max_decoding_message_size(MESSAGE_LIMIT))
        .add_service(ImageServiceServer::new(Api))
        .add_service(LifecycleServiceServer::new(Api))
        .add_service(StateServer::new(Api))
        .prepare();
    for index in 0..world.apid_doors.len() {
        let plan = world.read(|state| state.machines[index].plan.clone());
        let tls = authority.acceptor(&[&plan.name, &plan.address.to_string()], "h2")?;
        let (world, routes) = (world.clone(), routes.clone());
        world.tasks.clone().spawn(async move {
            loop {
                let (socket, link) = world.apid_doors[index].accept().await;
                let endpoint = world.read(|state| Handle::new(&world, index, &state.machines[index]));
                if !link.is_over() {
                    world.tasks.spawn(converse(socket, tls.clone(), routes.clone(), endpoint));
                }
            }
        });
    }
    Ok(())
}

async fn converse(socket: TcpStream, tls: TlsAcceptor, routes: Routes, endpoint: Handle) {
    let Some(Ok(stream)) = endpoint.link.limit(tls.accept(socket)).await else { return };
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let Some(roles) = leaf.and_then(|leaf| roles_of(leaf)) else { return };
    let caller = Arc::new(Caller { endpoint, roles, owed_silence: false.into() });
    let service = routes.map_request({
        let caller = caller.clone();
        move |mut request: http::Request<Incoming>| {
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

/// A talosconfig as talosctl writes it, odd key label included.
pub(crate) fn talosconfig(
    world: &World,
    authority: &Authority,
    context: &str,
    roles: &[&str],
    valid_for: Duration,
) -> Result<String, Error> {
    let client = authority.client(None, roles, valid_for)?;
    // ring writes version 2, where the seed lies at the same offset.
    let seed = client.key.serialized_der().iter().skip(PKCS8_V1_PREFIX.len()).take(32);
    let key =
        pem::Pem::new("ED25519 PRIVATE KEY", PKCS8_V1_PREFIX.iter().chain(seed).copied().collect::<Vec<_>>());
    let key = pem::encode_config(&key, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
    let [ca, crt, key] =
        [authority.pem(), client.certificate.pem(), key].map(|pem| BASE64_STANDARD.encode(pem));
    let endpoints: String =
        world.apid_doors.iter().map(|door| format!("            - {}\n", door.address())).collect();
    Ok(format!(
        "\
context: {context}
contexts:
    {context}:
        endpoints:
{endpoints}        ca: {ca}
        crt: {crt}
        key: {key}
"
    ))
}
