//! A talosconfig as talosctl writes it.

use std::{collections::BTreeMap, net::Ipv6Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::model::{clip, yaml};
use serde::{Deserialize, de::IgnoredAny};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::clients::certificate::ClientCertificate;

const DEFAULT_PORT: u16 = 50000;

/// The current context.
pub(crate) struct Talosconfig {
    pub endpoints: Vec<Endpoint>,
    pub tls: ClientTlsConfig,
    pub certificate: ClientCertificate,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Endpoint {
    /// Also the name that the server's certificate must have.
    pub host: String,
    pub port: u16,
}

#[derive(Deserialize)]
struct File {
    context: Option<String>,
    #[serde(default)]
    contexts: BTreeMap<String, Context>,
}

#[derive(Deserialize)]
struct Context {
    endpoints: Option<Vec<String>>,
    /// The obsolete single endpoint.
    target: Option<String>,
    ca: Option<String>,
    crt: Option<String>,
    key: Option<String>,
    auth: Option<BTreeMap<String, IgnoredAny>>,
}

impl Talosconfig {
    /// The file without its other contexts, which hold other clusters' keys.
    pub fn current_context(bytes: &[u8]) -> Result<String, String> {
        let mut file = yaml::secret_documents::<File>(bytes)
            .map_err(|error| error.to_string())?
            .pop()
            .ok_or("it is empty")?;
        let name = file.context.unwrap_or_default();
        let Context { endpoints, target, ca, crt, key, .. } =
            file.contexts.remove(&name).ok_or("no context is selected")?;
        let endpoints: Vec<String> = endpoints.into_iter().flatten().chain(target).collect();
        let context = serde_json::json!({"endpoints": endpoints, "ca": ca, "crt": crt, "key": key});
        serde_json::to_string_pretty(&serde_json::json!({"context": name, "contexts": {&name: context}}))
            .map_err(|error| error.to_string())
    }

    /// No error quotes the file, which holds a private key.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut files: Vec<File> = yaml::secret_documents(bytes).map_err(|error| error.to_string())?;
        let (Some(mut file), true) = (files.pop(), files.is_empty()) else {
            return Err("a talosconfig is exactly one YAML document".into());
        };
        let name = file
            .context
            .filter(|name| !name.is_empty())
            .ok_or("no context is selected; is this a talosconfig?")?;
        let context = file
            .contexts
            .remove(&name)
            .ok_or_else(|| format!("the context `{}` is not in `contexts`", clip(&name)))?;
        if context.auth.is_some_and(|auth| !auth.is_empty())
            && context.crt.as_deref().is_none_or(str::is_empty)
        {
            return Err(
                "the context signs in through Omni or a password; driftlog needs a client certificate".into(),
            );
        }
        let endpoints = context
            .endpoints
            .into_iter()
            .flatten()
            .chain(context.target)
            .filter(|text| !text.trim().is_empty());
        let endpoints = endpoints.map(|text| Endpoint::parse(text.trim())).collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            return Err(
                "the context has no endpoints; add the control planes with `talosctl config endpoint`".into(),
            );
        }
        let (ca, certificates, keys) = (
            decode("ca", context.ca)?,
            decode("crt", context.crt.clone())?,
            decode("key", context.key.clone())?,
        );
        let certificate =
            ClientCertificate::parse(context.crt.unwrap_or_default(), context.key.unwrap_or_default())
                .ok_or("`crt` is not a certificate")?;
        // Talos labels its PKCS#8 keys in a way that TLS libraries pass over.
        let label = if keys[0].tag() == "ED25519 PRIVATE KEY" { "PRIVATE KEY" } else { keys[0].tag() };
        let identity = Identity::from_pem(
            pem::encode_many(&certificates),
            pem::encode(&pem::Pem::new(label, keys[0].contents())),
        );
        Ok(Self {
            endpoints,
            certificate,
            tls: ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(pem::encode_many(&ca)))
                .identity(identity),
        })
    }
}

/// At least one PEM block.
fn decode(field: &str, base64: Option<String>) -> Result<Vec<pem::Pem>, String> {
    let compact: String = base64.unwrap_or_default().split_whitespace().collect();
    let blocks = BASE64_STANDARD.decode(compact).ok().and_then(|text| pem::parse_many(text).ok());
    blocks
        .filter(|blocks| !blocks.is_empty())
        .ok_or_else(|| format!("`{field}` is missing, or is not base64 of PEM"))
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        if text.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self { host: text.to_owned(), port: DEFAULT_PORT });
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let refuse = || {
            format!(
                "the endpoint `{}` is not a host, or a host and a port",
                clip(text.rsplit('@').next().unwrap_or(text))
            )
        };
        let authority: http::uri::Authority = rest.trim_end_matches('/').parse().map_err(|_| refuse())?;
        let port = match authority.port_u16() {
            Some(port) if authority.as_str().starts_with(authority.host()) => port,
            None if authority.as_str() == authority.host() => {
                if scheme == "https" {
                    443
                } else {
                    DEFAULT_PORT
                }
            }
            _ => return Err(refuse()),
        };
        Ok(Self { host: authority.host().trim_matches(['[', ']']).to_owned(), port })
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_dialled_as_talosctl_dials_them() {
        for (written, dialled) in [
            ("192.0.2.1", "192.0.2.1:50000"),
            ("talos.default", "talos.default:50000"),
            ("fd00::1", "[fd00::1]:50000"),
            ("[fd00::1]", "[fd00::1]:50000"),
            ("[fd00::1]:123", "[fd00::1]:123"),
            ("https://host/", "host:443"),
            ("http://host", "host:50000"),
            ("grpc://host:123", "host:123"),
        ] {
            assert_eq!(Endpoint::parse(written).unwrap().to_string(), dialled);
        }
        for written in ["host:port", "host:99999", "a b", "user:hunter2@host"] {
            assert!(!Endpoint::parse(written).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn an_unusable_talosconfig_says_why_without_quoting_itself() {
        for (text, why) in [
            ("", "exactly one"),
            ("contexts: {}", "no context is selected"),
            ("context: a\ncontexts: {b: {}}", "`a` is not in"),
            ("context: a\ncontexts: {a: {endpoints: []}}", "talosctl config endpoint"),
            ("context: a\ncontexts: {a: {endpoints: [h], auth: {siderov1: {identity: x}}}}", "Omni"),
            ("context: a\ncontexts: {a: {endpoints: [h], ca: hunter2}}", "`ca` is missing"),
            ("context: a\ncontexts: {a: hunter2}", "line 2"),
        ] {
            let error = Talosconfig::parse(text.as_bytes()).err().unwrap();
            assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        }
    }
}
