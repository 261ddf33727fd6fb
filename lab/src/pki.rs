//! The lab's certificate authorities: one for Talos, one for Kubernetes.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose, SignatureAlgorithm,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::PrivatePkcs8KeyDer,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio_rustls::TlsAcceptor;

use crate::error::{Context, Error};

pub(crate) const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const AUTHORITY_LIFETIME: Duration = YEAR.saturating_mul(10);
const BACKDATING: Duration = Duration::from_secs(3600);
const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    algorithm: &'static SignatureAlgorithm,
}

pub(crate) struct Identity {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

impl Authority {
    pub fn new(organization: &str, algorithm: &'static SignatureAlgorithm) -> Result<Self, Error> {
        let mut params = CertificateParams::default();
        describe(&mut params, None, &[organization], AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let issuer =
            KeyPair::generate_for(algorithm).and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Self { issuer: issuer.cannot("create a certificate authority")?, algorithm })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A zero `valid_for` gives a certificate that has already expired.
    pub fn client(
        &self,
        name: Option<&str>,
        organizations: &[&str],
        valid_for: Duration,
    ) -> Result<Identity, Error> {
        let mut params = CertificateParams::default();
        describe(&mut params, name, organizations, valid_for)?;
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Valid for 127.0.0.1 and the given names or addresses.
    pub fn server(&self, names: &[&str]) -> Result<Identity, Error> {
        let all: Vec<_> = names.iter().chain(&["127.0.0.1"]).map(ToString::to_string).collect();
        let mut params = CertificateParams::new(all).cannot("name a server")?;
        describe(&mut params, names.first().copied(), &[], YEAR)?;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Identity, Error> {
        params.extended_key_usages = vec![usage];
        let key = KeyPair::generate_for(self.algorithm).cannot("generate a key")?;
        Ok(Identity { certificate: params.signed_by(&key, &self.issuer).cannot("sign a certificate")?, key })
    }

    /// A TLS 1.3 server that demands a client certificate from this authority.
    pub fn acceptor(&self, names: &[&str], protocol: &str) -> Result<TlsAcceptor, Error> {
        let server = self.server(names)?;
        let key = PrivatePkcs8KeyDer::from(server.key.serialize_der());
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback can do without")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).cannot("trust the lab's own authority")?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .cannot("set up TLS")?
            .with_client_cert_verifier(verifier.cannot("set up TLS")?)
            .with_single_cert(vec![server.certificate.der().clone()], key.into())
            .cannot("set up TLS")?;
        config.alpn_protocols = vec![protocol.into()];
        // A resumed session would let an expired certificate back in.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

fn describe(
    params: &mut CertificateParams,
    name: Option<&str>,
    organizations: &[&str],
    valid_for: Duration,
) -> Result<(), Error> {
    params.distinguished_name = DistinguishedName::new();
    // rcgen keeps one value for each type, so a second Organization needs the type's other spelling.
    let spellings = [DnType::OrganizationName, DnType::CustomDnType(ORGANIZATION.to_vec())];
    if organizations.len() > spellings.len() {
        return Err(Error::invalid("a lab certificate holds at most two roles"));
    }
    for (spelling, organization) in spellings.into_iter().zip(organizations) {
        params.distinguished_name.push(spelling, *organization);
    }
    if let Some(name) = name {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    let now = SystemTime::now();
    let expiry =
        if valid_for.is_zero() { now - BACKDATING / 2 } else { now + valid_for.min(AUTHORITY_LIFETIME) };
    params.not_before = (now - BACKDATING).into();
    params.not_after = expiry.into();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(())
}
