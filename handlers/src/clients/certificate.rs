//! The client certificate in a talosconfig or a kubeconfig.

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::model::{Time, yaml};

/// A certificate and its key, each in base64, exactly as the file has it.
#[derive(Clone)]
pub(crate) struct ClientCertificate {
    pub texts: [String; 2],
    pub issued: Time,
    pub expires: Time,
    /// Talos's roles, or Kubernetes's groups.
    pub organizations: Vec<String>,
}

impl ClientCertificate {
    pub fn parse(certificate: String, key: String) -> Option<Self> {
        let compact: String = certificate.split_whitespace().collect();
        let block = pem::parse(BASE64_STANDARD.decode(compact).ok()?).ok()?;
        let (_, leaf) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
        let [issued, expires] = [leaf.validity().not_before, leaf.validity().not_after]
            .map(|time| Time::from_timestamp(time.timestamp(), 0));
        let names = leaf.subject().iter_organization().filter_map(|name| name.as_str().ok());
        let organizations = names.map(str::to_owned).collect();
        Some(Self { texts: [certificate, key], issued: issued?, expires: expires?, organizations })
    }

    /// `None` if its current user has a token, a plugin, or its certificate in another file.
    pub fn of_kubeconfig(bytes: &[u8]) -> Option<Self> {
        let config: serde_json::Value = yaml::secret_documents(bytes).ok()?.into_iter().next()?;
        let named = |list: &str, name: &serde_json::Value| {
            config[list].as_array()?.iter().find(|entry| entry["name"] == *name)
        };
        let context = &named("contexts", &config["current-context"])?["context"];
        let user = &named("users", &context["user"])?["user"];
        Self::parse(
            user["client-certificate-data"].as_str()?.into(),
            user["client-key-data"].as_str()?.into(),
        )
    }
}
