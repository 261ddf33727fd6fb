//! The Image Factory's API for schematics. A factory builds images only for a schematic that it has been sent.

use std::time::Duration;

use driftlog_engine::{
    config::{ConfigError, SchematicFile},
    model::{clip, yaml},
};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;

use super::{
    http::{InvalidUrl, client_for, is_loopback, parse_url},
    root_cause,
};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum FactoryError {
    #[error(transparent)]
    Url(#[from] InvalidUrl),
    #[error("{}", root_cause(.0))]
    Http(#[from] reqwest::Error),
    /// Its own message may quote a kernel argument, which can be a secret.
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer is not that of an Image Factory")]
    Answer,
    #[error("it gives this schematic the id {0}. Declare that id as `schematic` in place of schematicFrom")]
    OtherId(String),
    #[error(transparent)]
    Schematic(#[from] ConfigError),
}

/// The factory that an installer image is pulled from.
pub(crate) fn host_of(image: &str) -> &str {
    image.split('/').next().unwrap_or(image)
}

/// Sending a schematic again does no harm.
pub(crate) async fn register(host: &str, schematic: &SchematicFile) -> Result<(), FactoryError> {
    #[derive(Deserialize)]
    struct Created {
        id: String,
    }
    let request = request(Method::POST, host, "schematics")?.header("Content-Type", "application/yaml");
    let answer = send(request.body(schematic.text().to_owned())).await?;
    let Created { id } = serde_json::from_slice(&answer).map_err(|_| FactoryError::Answer)?;
    if id == schematic.id().to_string() { Ok(()) } else { Err(FactoryError::OtherId(clip(&id))) }
}

pub(crate) async fn fetch(host: &str, id: &str) -> Result<SchematicFile, FactoryError> {
    Ok(SchematicFile::parse(&send(request(Method::GET, host, &format!("schematics/{id}"))?).await?)?)
}

/// As for registries, only a host on loopback speaks plain HTTP.
fn request(method: Method, host: &str, path: &str) -> Result<RequestBuilder, FactoryError> {
    let is_local = parse_url(&format!("https://{host}"))?.host_str().is_some_and(is_loopback);
    let url = parse_url(&format!("{}://{host}/{path}", if is_local { "http" } else { "https" }))?;
    Ok(client_for(&url).timeout(TIMEOUT).build()?.request(method, url))
}

async fn send(request: RequestBuilder) -> Result<Vec<u8>, FactoryError> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    if !response.status().is_success() {
        return Err(FactoryError::Status(response.status()));
    }
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > yaml::MAX_BYTES {
            return Err(FactoryError::Answer);
        }
    }
    Ok(body)
}
