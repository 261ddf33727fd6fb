//! Answers the requests that reach an operator through Kubernetes, each within its namespace and its role.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::Body,
    extract::{self, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use driftlog_engine::{
    model::split_key,
    report::{audit::Query, operator::UserRole},
};
use serde::de::IgnoredAny;
use tokio::sync::Semaphore;
use tower::ServiceExt;

use super::{
    control, routes,
    routes::{Parameters, Rejection},
};
use crate::{
    client::{
        LogClient,
        protocol::{API, Command},
        relay::Request,
    },
    daemon::{DaemonHandle, Plans},
    files::lock,
};

#[derive(Clone)]
pub(crate) struct NamespaceServer {
    namespace: String,
    /// Whether the operator runs in this namespace. Its admins control the operator, so they may read all of the log.
    is_home: bool,
    router: Arc<Mutex<Router>>,
}

impl NamespaceServer {
    /// `until_open` answers while there is no daemon.
    pub fn new(namespace: &str, is_home: bool, until_open: Router) -> Self {
        Self { namespace: namespace.into(), is_home, router: Mutex::new(until_open).into() }
    }

    pub fn open(&self, daemon: DaemonHandle) {
        let reads = routes::router(LogClient::in_namespace(daemon.clone(), &self.namespace));
        *lock(&self.router) = reads.merge(control::router(daemon.clone())).route(
            &format!("{API}/plan"),
            get(plan).with_state((daemon, self.namespace.clone(), Semaphore::new(1).into())),
        );
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// `role` is the one that Kubernetes has checked.
    pub async fn answer(&self, role: UserRole, request: Request) -> Response {
        if let Err(rejection) = self.check(role, &request) {
            return rejection.into_response();
        }
        let method = if request.body.is_some() { Method::POST } else { Method::GET };
        let built = http::Request::builder().method(method).uri(request.path);
        let built = built.header(header::CONTENT_TYPE, "application/json");
        let Ok(built) = built.body(Body::from(request.body.unwrap_or_default())) else {
            return Rejection::not_found().into_response();
        };
        let router = lock(&self.router).clone();
        router.oneshot(built).await.into_response()
    }

    /// Only what is known to stay within the namespace is allowed, so a new route is closed until it is named here.
    fn check(&self, role: UserRole, request: &Request) -> Result<(), Rejection> {
        let forbid = |why: String| Err(Rejection::new(StatusCode::FORBIDDEN, why));
        if role < request.needed_role() {
            return forbid(format!("this needs the {} role", request.needed_role()));
        }
        if request.is_about_the_whole_log() {
            let why =
                "this is about the whole log, so it needs the admin role in the operator's own namespace";
            return if self.is_home { Ok(()) } else { forbid(why.into()) };
        }
        match &request.body {
            Some(body) => match serde_json::from_str::<Command<IgnoredAny>>(body) {
                Ok(command) if split_key(&command.cluster).0 == self.namespace => Ok(()),
                _ => forbid(format!("it names no cluster of the namespace {}", self.namespace)),
            },
            None => {
                let name = request.route().strip_prefix(API).and_then(|route| route.strip_prefix('/'));
                let is_read = name.is_some_and(|name| {
                    ["head", "status", "plan"].contains(&name) || Query::ROUTES.contains(&name)
                });
                if is_read { Ok(()) } else { Err(Rejection::not_found()) }
            }
        }
    }
}

/// The headers are sent at once, because reading the clusters can take longer than a command waits for them.
/// The requests of one namespace take turns, so that they cannot overload the operator or the nodes.
async fn plan(
    State((daemon, namespace, turn)): State<(DaemonHandle, String, Arc<Semaphore>)>,
    extract::Query(mut given): extract::Query<Parameters>,
) -> Result<Body, Rejection> {
    let inputs = daemon.plan_inputs(namespace, given.remove("cluster")).await??;
    if inputs.is_empty() {
        return Err(Rejection::new(
            StatusCode::BAD_REQUEST,
            "the operator has no such cluster in this namespace",
        ));
    }
    Ok(Body::from_stream(futures::stream::once(async move {
        let _turn = turn.acquire().await;
        serde_json::to_vec(&Plans::of(inputs).await)
    })))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_role_may_ask_for_its_own_requests_in_its_own_namespace() {
        let order = |cluster: &str| json!({"cluster": cluster, "by": "ann", "what": "pause"});
        let submit = |kind: &str, mut spec: Value| {
            spec["clusterRef"] = json!({"name": "edge"});
            json!({"cluster": "team/edge", "by": "ann", "what": {"kind": kind, "spec": spec}})
        };
        let on_node =
            |operation| submit("NodeOperation", json!({"operation": operation, "targetNodes": ["a"]}));
        let backup = json!({"operation": "backup", "destination": {"s3": {"bucket": "b"}}});
        let (viewer, operator, admin) =
            (Some(UserRole::Viewer), Some(UserRole::Operator), Some(UserRole::Admin));
        for (path, body, is_home, least) in [
            ("/api/v1/status", Value::Null, false, viewer),
            ("/api/v1/plan", Value::Null, false, viewer),
            ("/api/v1/history?cluster=team/edge", Value::Null, false, viewer),
            ("/api/v1/export?from=1", Value::Null, false, None),
            ("/api/v1/export?from=1", Value::Null, true, admin),
            ("/api/v1/%65xport", Value::Null, false, None),
            ("/control/records", Value::Null, false, None),
            ("/control/accept-shortened", json!({}), false, None),
            ("/metrics", Value::Null, true, None),
            ("/control/order", order("team/edge"), false, operator),
            ("/control/order", order("other/edge"), true, None),
            ("/control/order", order("edge"), false, None),
            ("/control/submit", on_node("reboot"), false, operator),
            ("/control/submit", on_node("decommission"), false, admin),
            ("/control/submit", submit("EtcdMaintenance", backup), false, admin),
            ("/control/submit", submit("UpgradePolicy", json!({})), false, operator),
            (
                "/control/submit",
                submit("UpgradePolicy", json!({"targetTalosVersion": "v1.13.9"})),
                false,
                admin,
            ),
            ("/control/submit", submit("MachineConfigSync", json!({})), false, operator),
            ("/control/submit", submit("MachineConfigSync", json!({"allow": ["cluster.id"]})), false, admin),
        ] {
            let server = NamespaceServer::new("team", is_home, Router::new());
            let body = (!body.is_null()).then(|| body.to_string());
            let request = Request { path: path.into(), body, ..Request::default() };
            let allowed = UserRole::ALL.into_iter().find(|role| server.check(*role, &request).is_ok());
            assert_eq!(allowed, least, "{request:?}");
        }
    }
}
