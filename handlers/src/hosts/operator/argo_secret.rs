//! An Argo CD cluster Secret, read as a kubeconfig.

use serde_json::{Value, json};

/// No error quotes `config`, which holds the credentials.
pub(super) fn kubeconfig(server: &[u8], config: &[u8]) -> Result<Vec<u8>, String> {
    let server = std::str::from_utf8(server).map_err(|_| "its `server` is not text")?.trim();
    let config: Value = serde_json::from_slice(config).map_err(|_| "its `config` is not Argo CD's JSON")?;
    let tls = &config["tlsClientConfig"];
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let (token, certificate) = (text(&config["bearerToken"]), text(&tls["certData"]));
    if token.is_none() && certificate.is_none() {
        return Err(
            "its `config` has neither a bearerToken nor a client certificate, and driftlog runs no provider"
                .into(),
        );
    }
    let cluster = json!({
        "server": server,
        "certificate-authority-data": text(&tls["caData"]),
        "tls-server-name": text(&tls["serverName"]),
        "insecure-skip-tls-verify": tls["insecure"] == true,
    });
    let user = json!({"token": token, "client-certificate-data": certificate, "client-key-data": text(&tls["keyData"])});
    Ok(crate::clients::kubernetes::kubeconfig(cluster, user).into_bytes())
}
