//! A machine in maintenance mode. It has no authority to vouch for it, only the fingerprint on its console.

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
use tonic::transport::{Channel, ClientTlsConfig};

use super::Node;
use crate::clients::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Trusts the first key that it meets, and after that no other, should the connection be made again.
#[derive(Debug)]
struct Pin {
    fingerprint: OnceLock<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Gives the machine and its fingerprint, which the caller must check before it sends anything.
pub(crate) async fn connect(address: SocketAddr) -> Result<(Node, String), String> {
    let pin = Arc::new(Pin {
        fingerprint: OnceLock::new(),
        algorithms: crate::clients::crypto().signature_verification_algorithms,
    });
    let tls = ClientTlsConfig::new().domain_name(address.ip().to_string()).timeout(CONNECT_TIMEOUT);
    let endpoint = Channel::from_shared(format!("https://{address}")).map_err(|error| error.to_string())?;
    let connected = async {
        endpoint.tls_config_with_verifier(tls, pin.clone())?.connect_timeout(CONNECT_TIMEOUT).connect().await
    };
    let channel = connected.await.map_err(|error| root_cause(&error))?;
    let fingerprint = pin.fingerprint.get().ok_or("it showed no certificate")?;
    Ok((Node::new(Arc::new(channel), None), fingerprint.clone()))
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
