//! Writes silences through Alertmanager's API v2.

use std::{collections::BTreeSet, time::Duration};

use driftlog_engine::{
    model::{Span, Time, clip},
    runtime::WantedSilence,
    spec::Matcher,
};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{http, root_cause};
use crate::now;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const AUTHOR: &str = "driftlog";
/// A new silence begins this much in the past, so that it is active at once on an Alertmanager whose clock is behind.
const CLOCK_SKEW: chrono::TimeDelta = chrono::TimeDelta::minutes(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Url(#[from] http::InvalidUrl),
    #[error("{}", root_cause(.0))]
    Http(#[from] reqwest::Error),
    #[error("it answers {0}: {1}")]
    Refused(StatusCode, String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    id: String,
    status: Value,
    matchers: BTreeSet<Matcher>,
    starts_at: Time,
    created_by: String,
    comment: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfAbsent {
    Create,
    Leave,
}

/// Makes the silence end `left` from now. It looks for the silence first, so a restart makes no second one.
pub(crate) async fn set_end(wanted: &WantedSilence, left: Span, if_absent: IfAbsent) -> Result<(), Error> {
    let url = http::parse_url(&format!("{}/api/v2/silences", wanted.url.trim_end_matches('/')))?;
    let client = http::client_for(&url).timeout(CALL_TIMEOUT).build()?;
    let stored: Vec<Stored> = send(client.get(url.clone())).await?.json().await?;
    let matchers = BTreeSet::from_iter(wanted.matchers.iter().cloned());
    let ours = stored.into_iter().find(|found| {
        found.status["state"] != "expired"
            && (found.created_by.as_str(), &found.comment, &found.matchers)
                == (AUTHOR, &wanted.comment, &matchers)
    });
    if ours.is_none() && if_absent == IfAbsent::Leave {
        return Ok(());
    }
    // Alertmanager changes an active silence in place only if its start stays the same.
    let starts = ours.as_ref().map_or(now() - CLOCK_SKEW, |ours| ours.starts_at);
    let mut silence = json!({
        "matchers": matchers, "startsAt": starts, "endsAt": now() + left, "createdBy": AUTHOR, "comment": wanted.comment,
    });
    if let Some(ours) = ours {
        silence["id"] = ours.id.into();
    }
    send(client.post(url).json(&silence)).await.map(drop)
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let mut response = request.send().await?;
    if response.status().is_success() {
        return Ok(response);
    }
    let beginning = response.chunk().await.ok().flatten().unwrap_or_default();
    Err(Error::Refused(response.status(), clip(&String::from_utf8_lossy(&beginning))))
}
