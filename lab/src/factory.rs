//! An Image Factory on loopback: its API for schematics, and which installers it can therefore build.
//!
//! As in the real one, a schematic is decoded strictly and encoded again, and its id is the SHA-256 of that text.
//! Only kernel arguments, extensions and overlays without options are simulated, and only values that need no quotes.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::{Error, error::Context, tasks::Tasks};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Schematic {
    overlay: Option<Overlay>,
    customization: Customization,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Overlay {
    image: String,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Customization {
    extra_kernel_args: Vec<String>,
    system_extensions: SystemExtensions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SystemExtensions {
    official_extensions: Vec<String>,
}

impl Schematic {
    pub fn extensions(&self) -> &[String] {
        &self.customization.system_extensions.official_extensions
    }

    fn text(&self) -> String {
        let list = |heading: &str, indent: usize, items: &[String]| {
            let lines = String::from_iter(items.iter().map(|item| format!("{:indent$}- {item}\n", "")));
            if items.is_empty() { lines } else { format!("{heading}{lines}") }
        };
        let overlay = self
            .overlay
            .iter()
            .map(|Overlay { image, name }| format!("overlay:\n    image: {image}\n    name: {name}\n"));
        let customization = list("    extraKernelArgs:\n", 8, &self.customization.extra_kernel_args)
            + &list("    systemExtensions:\n        officialExtensions:\n", 12, self.extensions());
        let start = if customization.is_empty() { "customization: {}\n" } else { "customization:\n" };
        String::from_iter(overlay) + start + &customization
    }

    pub fn id(&self) -> String {
        hex::encode(Sha256::digest(self.text()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Factory {
    pub address: SocketAddr,
    schematics: Arc<Mutex<BTreeMap<String, Schematic>>>,
}

impl Factory {
    /// It knows the empty schematic and `first` from the start.
    pub async fn start(first: &Schematic, tasks: &Tasks) -> Result<Self, Error> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.cannot("open a port for the Image Factory")?;
        let address = listener.local_addr().cannot("open a port for the Image Factory")?;
        let known = [Schematic::default(), first.clone()].map(|schematic| (schematic.id(), schematic));
        let factory = Self { address, schematics: Arc::new(Mutex::new(known.into())) };
        let routes = Router::new().route("/schematics", post(create)).route("/schematics/{id}", get(show));
        let routes = routes.with_state(factory.clone());
        tasks.spawn(async move { _ = axum::serve(listener, routes).await });
        Ok(factory)
    }

    pub fn get(&self, id: &str) -> Option<Schematic> {
        self.schematics.lock().unwrap_or_else(PoisonError::into_inner).get(id).cloned()
    }

    /// Whether the image is in this factory's registry, under a schematic that nobody has sent.
    pub fn lacks(&self, repository: &str) -> bool {
        let id =
            repository.strip_prefix(&format!("{}/", self.address)).and_then(|name| name.rsplit('/').next());
        id.is_some_and(|id| self.get(id).is_none())
    }
}

async fn create(
    State(factory): State<Factory>,
    body: String,
) -> Result<(StatusCode, Json<Value>), (StatusCode, String)> {
    let schematic: Schematic =
        serde_saphyr::from_str(&body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let answer = json!({"id": schematic.id(), "schematic": schematic.text()});
    factory.schematics.lock().unwrap_or_else(PoisonError::into_inner).insert(schematic.id(), schematic);
    Ok((StatusCode::CREATED, Json(answer)))
}

async fn show(
    State(factory): State<Factory>,
    Path(id): Path<String>,
) -> Result<String, (StatusCode, &'static str)> {
    factory.get(&id).map(|schematic| schematic.text()).ok_or((StatusCode::NOT_FOUND, "schematic not found"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_ids_are_those_of_the_public_factory() {
        for (text, id) in [
            ("{}", "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"),
            (
                "customization: {extraKernelArgs: [noapic, nolapic]}",
                "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
            ),
            (
                "overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}",
                "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9",
            ),
        ] {
            assert_eq!(serde_saphyr::from_str::<Schematic>(text).unwrap().id(), id);
        }
    }
}
