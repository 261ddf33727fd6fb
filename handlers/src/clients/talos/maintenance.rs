//! Connects to a machine in maintenance mode. No CA signs its certificate, so only its fingerprint identifies it.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use sha2::{Digest, Sha256};
use tonic::transport::{self, ClientTlsConfig, Endpoint};

use super::Node;
use crate::clients::{crypto, trace::CallTrace};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Trusts the first key that it sees. If the connection is made again, it refuses any other key.
#[derive(Debug)]
struct Pin {
    fingerprint: OnceLock<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Returns the machine and its fingerprint, which the caller must check before it sends anything.
pub(crate) async fn connect(address: SocketAddr) -> Result<(Node, Option<String>), transport::Error> {
    let algorithms = crypto().signature_verification_algorithms;
    let pin = Arc::new(Pin { fingerprint: OnceLock::new(), algorithms });
    let tls = ClientTlsConfig::new().domain_name(address.ip().to_string()).timeout(CONNECT_TIMEOUT);
    let endpoint = Endpoint::from_shared(format!("https://{address}"))?.connect_timeout(CONNECT_TIMEOUT);
    let endpoint = endpoint.tls_config_with_verifier(tls, pin.clone())?;
    let trace = CallTrace::start("Talos connect in maintenance mode".into(), address.to_string(), None);
    let channel = endpoint.connect().await.inspect_err(|error| trace.fail(error))?;
    trace.set_result("Ok".into());
    Ok((Node::new(channel, address.to_string()), pin.fingerprint.get().cloned()))
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (_, leaf) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| rustls::CertificateError::BadEncoding)?;
        let found = BASE64_STANDARD.encode(Sha256::digest(leaf.public_key().raw));
        if *self.fingerprint.get_or_init(|| found.clone()) == found {
            return Ok(ServerCertVerified::assertion());
        }
        Err(rustls::CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
