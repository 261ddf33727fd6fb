//! The one place that decides who may see and do what.

use std::{os::unix::fs::PermissionsExt, path::Path};

use axum::{
    Router,
    extract::Request,
    http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::IntoResponse,
};
use driftlog_engine::model::sha256_hex;

use super::{Error, error::SHORTEST_TOKEN, routes::Rejection};
use crate::{
    client::protocol::CONTROL,
    clients::http::is_loopback,
    files::{keep_out_of_git, read_text, write_private},
};

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'; base-uri 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
];

#[derive(Clone)]
pub(super) enum Policy {
    /// For the socket, which only the daemon's user can open. Everything is allowed.
    Owner,
    /// For a port, which any user of the machine can reach, even on loopback. `any_host` is set if a person
    /// gave the token, because they may also have put a proxy with another name in front.
    ReadOnly { token: Token, any_host: bool },
}

impl Policy {
    pub fn guard(self, router: Router) -> Router {
        router.layer(middleware::from_fn(move |request: Request, next: Next| {
            let verdict = self.check(&request);
            async move {
                let mut response = match verdict {
                    Ok(()) => next.run(request).await,
                    Err(rejection) => rejection.into_response(),
                };
                let headers = SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
                response.headers_mut().extend(headers);
                response
            }
        }))
    }

    fn check(&self, request: &Request) -> Result<(), Rejection> {
        let Self::ReadOnly { token, any_host } = self else { return Ok(()) };
        let text =
            |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        // A web site can point a name of its own at 127.0.0.1, and so reach this port from a person's browser.
        let is_local = text(header::HOST).parse::<Authority>().is_ok_and(|host| is_loopback(host.host()));
        let has_token =
            text(header::AUTHORIZATION).strip_prefix("Bearer ").is_some_and(|given| token.is(given));
        if !is_local && !any_host {
            let why = "without --token-file, only localhost and loopback addresses are served";
            Err(Rejection::new(StatusCode::FORBIDDEN, why))
        } else if request.uri().path().starts_with(CONTROL) {
            Err(Rejection::not_found())
        } else if request.uri().path().starts_with("/api/") && !has_token {
            // The page's own files need no token: they hold no data, and have to load before they can ask for it.
            let why = "a token is needed. By default it is in the file `token` in the log's folder";
            Err(Rejection::new(StatusCode::UNAUTHORIZED, why))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path).map_err(|source| Error::TokenFile { path: path.into(), source })?;
        let token = text.trim();
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::WeakToken(path.into()));
        }
        Ok(Self(token.to_owned()))
    }

    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    /// The token that is kept in a log's folder. It is made when it is first needed.
    pub(super) fn of_log(log: &Path) -> Result<Self, Error> {
        let path = log.join("token");
        if !path.exists() {
            keep_out_of_git(log, &["/token"])
                .and_then(|()| write_private(&path, format!("{}\n", Self::random().0).as_bytes()))
                .map_err(|source| Error::TokenFile { path: path.clone(), source })?;
        }
        // Copying the folder may have made the file readable for others.
        _ = std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600));
        Self::read(&path)
    }

    pub fn reveal(self) -> String {
        self.0
    }

    /// Compares hashes, so that the time that the comparison takes says nothing about the token.
    fn is(&self, given: &str) -> bool {
        sha256_hex(&self.0) == sha256_hex(given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_only_reads_and_the_socket_may_do_everything() {
        let port = |any_host| Policy::ReadOnly { token: Token("right".into()), any_host };
        for (policy, path, host, token, expected) in [
            (port(false), "/", "localhost:7878", "", 200),
            (port(false), "/api/v1/status", "[::1]", "right", 200),
            (port(false), "/api/v1/status", "localhost", "wrong", 401),
            (port(false), "/api/v1/status", "other.example", "right", 403),
            (port(true), "/api/v1/status", "other.example", "right", 200),
            (port(true), "/control/order", "localhost", "right", 404),
            (port(true), "/control/records", "localhost", "", 404),
            (Policy::Owner, "/control/order", "", "", 200),
        ] {
            let request =
                Request::get(path).header("host", host).header("authorization", format!("Bearer {token}"));
            let status = policy.check(&request.body(Default::default()).unwrap()).into_response().status();
            assert_eq!(status.as_u16(), expected, "{path} {host} {token}");
        }
    }
}
