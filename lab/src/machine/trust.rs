//! Whom a machine's apid trusts, and what it shows, as its config has it.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use super::{Machine, config::Authorities};
use crate::{Error, pki::Authority};

#[derive(Default)]
pub(crate) struct Trust {
    authorities: Authorities,
    /// Only a control plane has the key.
    pub issuer: Option<Arc<Authority>>,
}

impl Machine {
    /// An authority that cannot be read changes nothing, as the certificates in use stay.
    pub(super) fn follow_authorities(&mut self) {
        let authorities = self.configs.active.authorities();
        if authorities == self.trust.authorities
            || !authorities.certificate.contains("-----BEGIN CERTIFICATE")
        {
            return;
        }
        let Authorities { certificate, key, .. } = &authorities;
        match (!key.is_empty()).then(|| Authority::from_pem(certificate, key)).transpose() {
            Ok(issuer) => self.trust = Trust { authorities, issuer: issuer.map(Arc::new) },
            Err(error) => self.boot.journal.log(format_args!("controller failed: {error}")),
        }
    }

    /// For a new connection, with a certificate that `signer` issues.
    pub fn acceptor(&self, signer: &Machine) -> Result<TlsAcceptor, Error> {
        let issuer =
            signer.trust.issuer.as_ref().ok_or_else(|| Error::invalid("the config has no CA key"))?;
        let names = [&self.plan.name, &self.hostname, &self.plan.address.to_string()];
        issuer.acceptor(&names.map(String::as_str), self.trust.authorities.trusted(), "h2")
    }

    /// Whether its apid takes the certificates that the other's has.
    pub fn trusts(&self, other: &Machine) -> bool {
        self.trust
            .authorities
            .trusted()
            .any(|known| known.trim() == other.trust.authorities.certificate.trim())
    }
}
