//! An Argo CD cluster Secret, read as a kubeconfig.

use serde::Deserialize;
use serde_json::json;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("its `server` is not text")]
    Server(#[from] std::str::Utf8Error),
    /// The parser's error is dropped, because it can quote the credentials.
    #[error("its `config` is not Argo CD's JSON")]
    Config,
    #[error(
        "its `config` has neither a bearerToken nor a client certificate, and driftlog does not run credential plugins"
    )]
    NoCredentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    bearer_token: Option<String>,
    tls_client_config: Option<Tls>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tls {
    ca_data: Option<String>,
    cert_data: Option<String>,
    key_data: Option<String>,
    server_name: Option<String>,
    insecure: Option<bool>,
}

pub(super) fn kubeconfig(server: &[u8], config: &[u8]) -> Result<Vec<u8>, Error> {
    let config: Config = serde_json::from_slice(config).map_err(|_| Error::Config)?;
    let tls = config.tls_client_config.unwrap_or_default();
    let given = |value: Option<String>| value.filter(|text| !text.is_empty());
    let (token, certificate) = (given(config.bearer_token), given(tls.cert_data));
    if token.is_none() && certificate.is_none() {
        return Err(Error::NoCredentials);
    }
    let cluster = json!({
        "server": std::str::from_utf8(server)?.trim(),
        "certificate-authority-data": given(tls.ca_data),
        "tls-server-name": given(tls.server_name),
        "insecure-skip-tls-verify": tls.insecure == Some(true),
    });
    let user = json!({"token": token, "client-certificate-data": certificate, "client-key-data": given(tls.key_data)});
    Ok(crate::clients::kubernetes::kubeconfig::with_one_context(cluster, user).into_bytes())
}
