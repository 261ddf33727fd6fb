//! A client of the JSON API.

use std::{io::BufReader, time::Duration};

use driftlog_engine::{
    log::Anchor,
    model::{Seq, clip},
    report::audit,
};
use driftlog_store::{Lines, export_lines};
use reqwest::{
    StatusCode, Url,
    blocking::{Client, Response},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::Error;
use crate::{
    clients::{http, root_cause},
    web::ANCHOR_HEADER,
};

/// For each read, so that a long export is not cut off.
const SILENCE: Duration = Duration::from_secs(60);

pub(super) struct Remote {
    client: Client,
    base: Url,
    token: Option<String>,
}

impl Remote {
    pub fn new(url: &str, token: Option<String>) -> Result<Self, Error> {
        // The link that `status` prints carries the token.
        let (url, in_link) = url.split_once("#token=").map_or((url, None), |(url, token)| (url, Some(token)));
        let token = token.or(in_link.map(str::to_owned));
        let base = http::parse_url(&format!("{}/api/v1/", url.trim_end_matches('/')))
            .map_err(|why| audit::Error::Invalid(format!("--server: {why}")))?;
        let client = reqwest::blocking::ClientBuilder::from(http::client_for(&base)).timeout(SILENCE).build();
        Ok(Self { client: client.map_err(|error| Error::Remote(root_cause(&error)))?, base, token })
    }

    pub fn text(&self, route: &str, query: &impl Serialize) -> Result<String, Error> {
        self.get(route, query)?.text().map_err(|error| self.lost(&error))
    }

    pub fn answer(&self, question: &audit::Query) -> Result<String, Error> {
        let mut parts = json!(question);
        parts["query"]
            .as_object_mut()
            .into_iter()
            .for_each(|query| query.retain(|_, value| !value.is_null()));
        self.text(parts["route"].as_str().unwrap_or_default(), &parts["query"])
    }

    pub fn lines_from(&self, first: Seq) -> Result<(Option<Anchor>, Lines), Error> {
        let response = self.get("export", &[("from", first)])?;
        let anchor = response
            .headers()
            .get(ANCHOR_HEADER)
            .and_then(|anchor| serde_json::from_slice(anchor.as_bytes()).ok());
        Ok((anchor, export_lines(BufReader::new(response), self.origin().into())))
    }

    fn get(&self, route: &str, query: &impl Serialize) -> Result<Response, Error> {
        let request = self.client.get(format!("{}{route}", self.base)).query(query);
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token));
        let response = request.send().map_err(|error| self.lost(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let why = response.json::<Value>().ok().and_then(|body| body["error"].as_str().map(str::to_owned));
        Err(match (status, why) {
            (StatusCode::BAD_REQUEST, Some(why)) => audit::Error::Invalid(why).into(),
            (_, why) => Error::Remote(clip(&format!(
                "{} answers {status}: {}",
                self.origin(),
                why.as_deref().unwrap_or("is it a driftlog?")
            ))),
        })
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    fn lost(&self, error: &reqwest::Error) -> Error {
        Error::Remote(format!("{} does not answer: {}", self.origin(), root_cause(error)))
    }
}
