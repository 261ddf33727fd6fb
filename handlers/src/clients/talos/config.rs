//! Parses a talosconfig as talosctl writes it.

use std::{collections::BTreeMap, net::Ipv6Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::model::{clip, yaml};
use serde::{Deserialize, de::IgnoredAny};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::clients::{certificate::ClientCertificate, http::is_loopback};

/// apid and maintenance mode always listen here.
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
    #[serde(rename = "proxy-url")]
    proxy_url: Option<String>,
}

/// No error quotes the file, which holds a private key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TalosconfigError {
    #[error("{0}; is this a talosconfig?")]
    Yaml(#[from] yaml::YamlError),
    #[error("a talosconfig is exactly one YAML document")]
    NotOneDocument,
    #[error("no context is selected; is this a talosconfig?")]
    NoContext,
    #[error("the context `{0}` is not in `contexts`")]
    UnknownContext(String),
    #[error("the context signs in through Omni or a password; driftlog needs a client certificate")]
    UnsupportedAuth,
    #[error("the context has a `proxy-url`, and driftlog connects only directly")]
    Proxy,
    #[error("the context has no endpoints; add the control planes with `talosctl config endpoint`")]
    NoEndpoints,
    #[error("the endpoint `{0}` is not a host, or a host and a port")]
    InvalidEndpoint(String),
    #[error("`{0}` is missing, or is not base64 of PEM")]
    NotPem(&'static str),
    #[error("`crt` is not a certificate")]
    InvalidCertificate,
}

impl Talosconfig {
    /// The file without its other contexts, which hold other clusters' keys.
    pub fn current_context(bytes: &[u8]) -> Result<String, TalosconfigError> {
        let (name, Context { endpoints, target, ca, crt, key, .. }) = select_context(bytes)?;
        let endpoints: Vec<String> = endpoints.into_iter().flatten().chain(target).collect();
        let context = serde_json::json!({"endpoints": endpoints, "ca": ca, "crt": crt, "key": key});
        Ok(format!("{:#}", serde_json::json!({"context": name, "contexts": {&name: context}})))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, TalosconfigError> {
        let (_, Context { endpoints, target, ca, crt, key, auth, proxy_url }) = select_context(bytes)?;
        let [ca, crt, key] = [ca, crt, key].map(Option::unwrap_or_default);
        if auth.is_some_and(|auth| !auth.is_empty()) && crt.is_empty() {
            return Err(TalosconfigError::UnsupportedAuth);
        }
        // `direct` asks for no proxy.
        if proxy_url.is_some_and(|url| !url.is_empty() && url != "direct") {
            return Err(TalosconfigError::Proxy);
        }
        let endpoints = endpoints.into_iter().flatten().chain(target).filter(|text| !text.trim().is_empty());
        let endpoints = endpoints.map(|text| Endpoint::parse(text.trim())).collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            return Err(TalosconfigError::NoEndpoints);
        }
        let (ca, certificates, keys) = (decode("ca", &ca)?, decode("crt", &crt)?, decode("key", &key)?);
        let certificate = ClientCertificate::parse(crt, key).ok_or(TalosconfigError::InvalidCertificate)?;
        // Talos gives its PKCS#8 keys a PEM label that TLS libraries do not know.
        let label = if keys[0].tag() == "ED25519 PRIVATE KEY" { "PRIVATE KEY" } else { keys[0].tag() };
        let key = pem::encode(&pem::Pem::new(label, keys[0].contents()));
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(pem::encode_many(&ca)))
            .identity(Identity::from_pem(pem::encode_many(&certificates), key));
        Ok(Self { endpoints, certificate, tls })
    }
}

fn select_context(bytes: &[u8]) -> Result<(String, Context), TalosconfigError> {
    let files = <[File; 1]>::try_from(yaml::secret_documents(bytes)?);
    let [mut file] = files.map_err(|_| TalosconfigError::NotOneDocument)?;
    let name = file.context.filter(|name| !name.is_empty()).ok_or(TalosconfigError::NoContext)?;
    file.contexts.remove_entry(&name).ok_or_else(|| TalosconfigError::UnknownContext(clip(&name)))
}

/// Returns at least one PEM block.
fn decode(field: &'static str, base64: &str) -> Result<Vec<pem::Pem>, TalosconfigError> {
    let compact: String = base64.split_whitespace().collect();
    let blocks = BASE64_STANDARD.decode(compact).ok().and_then(|text| pem::parse_many(text).ok());
    blocks.filter(|blocks| !blocks.is_empty()).ok_or(TalosconfigError::NotPem(field))
}

impl Endpoint {
    /// Where the machine at `host` may serve the Talos API, given that this endpoint works. The endpoint's own port
    /// can be a load balancer's, so it is tried only on loopback, where simulated nodes share one port.
    pub(super) fn on_machine(&self, host: &str) -> Vec<Self> {
        let own_port = Some(self.port).filter(|port| *port != DEFAULT_PORT && is_loopback(host));
        own_port.into_iter().chain([DEFAULT_PORT]).map(|port| Self { host: host.to_owned(), port }).collect()
    }

    fn parse(text: &str) -> Result<Self, TalosconfigError> {
        if text.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self { host: text.to_owned(), port: DEFAULT_PORT });
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        // What comes before an `@` may be a password.
        let invalid = || TalosconfigError::InvalidEndpoint(clip(text.rsplit('@').next().unwrap_or(text)));
        let authority: http::uri::Authority = rest.trim_end_matches('/').parse().map_err(|_| invalid())?;
        let is_only_a_host = authority.as_str() == authority.host();
        let port = match authority.port_u16() {
            Some(port) if authority.as_str().starts_with(authority.host()) => port,
            None if is_only_a_host && scheme == "https" => 443,
            None if is_only_a_host => DEFAULT_PORT,
            _ => return Err(invalid()),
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
            assert!(!Endpoint::parse(written).unwrap_err().to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_machine_is_dialled_on_port_50000_whatever_the_load_balancer_has() {
        let dialled = Endpoint::parse("lb:443").unwrap().on_machine("192.0.2.7");
        assert_eq!(dialled, [Endpoint::parse("192.0.2.7:50000").unwrap()]);
    }

    #[test]
    fn the_keys_of_other_contexts_are_left_out() {
        let text = "context: a\ncontexts: {a: {target: h, key: mine}, b: {key: hunter2}}";
        let current = Talosconfig::current_context(text.as_bytes()).unwrap();
        let (name, context) = select_context(current.as_bytes()).unwrap();
        assert_eq!((name.as_str(), context.key.as_deref()), ("a", Some("mine")));
        assert_eq!(context.endpoints.unwrap(), ["h"]);
        assert!(!current.contains("hunter2"));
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
            ("context: a\ncontexts: {a: {endpoints: [h], proxy-url: 'socks5://a:hunter2@p'}}", "proxy-url"),
            ("context: a\ncontexts: {a: hunter2}", "line 2"),
        ] {
            let error = Talosconfig::parse(text.as_bytes()).err().unwrap().to_string();
            assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        }
    }
}
