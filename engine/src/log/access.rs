//! driftlog's own certificates and endpoints, as the log holds them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{model::Time, spec::Credential};

/// The certificates and endpoints that driftlog uses to reach the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessFacts {
    pub certificates: BTreeMap<Credential, Certificate>,
    /// The endpoints in the talosconfig that do not answer although every control plane does.
    pub stale_endpoints: Vec<String>,
}

impl AccessFacts {
    pub(crate) fn expiry(&self) -> Option<Time> {
        self.certificates.values().map(|certificate| certificate.expires).min()
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.certificates.iter().filter(|(_, certificate)| certificate.needs_renewal).map(|(which, certificate)| {
            let command = if *which == Credential::Talosconfig { "talosctl config new" } else { "talosctl kubeconfig" };
            format!("the {which} expires at {}. Replace it with the output of `{command}`, or add it to `renewCredentials`", certificate.expires)
        })
    }
}

impl fmt::Display for AccessFacts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fine = self.certificates.iter().filter(|(_, certificate)| !certificate.needs_renewal);
        let fine =
            fine.map(|(which, certificate)| format!("the {which} is valid until {}", certificate.expires));
        let stale =
            self.stale_endpoints.iter().map(|endpoint| format!("the endpoint {endpoint} does not answer"));
        f.write_str(&self.warnings().chain(fine).chain(stale).collect::<Vec<_>>().join("; "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub expires: Time,
    /// The certificate is due for renewal, and `renewCredentials` does not allow driftlog to do that.
    pub needs_renewal: bool,
}
