//! Who asked the real API server for what.

use std::{fs, path::Path};

use serde_json::Value;

pub(super) const LOG: &str = "audit.log";

/// Leaves out the lab and Kubernetes itself, which make nearly all requests.
pub(super) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
- {level: None, users: ['system:lab', 'system:apiserver']}
- {level: Metadata}
";

pub(crate) fn writes(dir: &Path, user_prefix: &str) -> Vec<String> {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    requests(dir, user_prefix, |event| verbs.iter().any(|verb| event["verb"] == *verb))
}

pub(crate) fn denials(dir: &Path, user_prefix: &str) -> Vec<String> {
    requests(dir, user_prefix, |event| event["responseStatus"]["code"] == 403)
}

fn requests(dir: &Path, user_prefix: &str, wanted: impl Fn(&Value) -> bool) -> Vec<String> {
    // The built-in Kubernetes writes none.
    let log = fs::read(dir.join("logs").join(LOG)).unwrap_or_default();
    let events =
        log.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let is_theirs = |event: &Value| {
        let user = event.get("impersonatedUser").unwrap_or(&event["user"]);
        user["username"].as_str().is_some_and(|name| name.starts_with(user_prefix))
    };
    events.filter(|event| is_theirs(event) && wanted(event)).map(|event| describe(&event)).collect()
}

fn describe(event: &Value) -> String {
    let field = |key: &str| event["objectRef"][key].as_str().unwrap_or_default();
    let resource = match (field("resource"), field("subresource")) {
        ("", _) => event["requestURI"].as_str().unwrap_or_default().into(),
        (resource, "") => resource.into(),
        (resource, subresource) => format!("{resource}/{subresource}"),
    };
    let (verb, code) = (event["verb"].as_str().unwrap_or_default(), &event["responseStatus"]["code"]);
    format!("{verb} {resource} {}/{} {code}", field("namespace"), field("name"))
}
