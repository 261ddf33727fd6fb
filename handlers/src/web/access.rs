//! Who may read: whoever has the token. Any user of the machine can reach a port on loopback.

use std::path::Path;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use driftlog_engine::model::sha256_hex;

use super::routes::refusal;
use crate::files::{keep_out_of_git, write_private};

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> Result<Self, String> {
        let refuse = |why: &str| format!("{}: {why}", path.display());
        let text = crate::hosts::file::read_text(path).map_err(|why| refuse(&why))?;
        match text.trim() {
            token if token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self(token.to_owned()))
            }
            _ => Err(refuse(&format!(
                "a token is one word of at least {SHORTEST_TOKEN} ASCII characters; try `openssl rand -hex 16`"
            ))),
        }
    }

    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    /// The one that is kept in a log's folder. It is made when it is first needed.
    pub fn of_log(log: &Path) -> Result<Self, String> {
        let path = log.join("token");
        if !path.exists() {
            let write = || write_private(&path, format!("{}\n", Self::random().0).as_bytes());
            keep_out_of_git(log, &["/token"])
                .and_then(|()| write())
                .map_err(|error| format!("{}: {error}", path.display()))?;
        }
        // A copy of the folder may have lost the mode.
        _ = std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600));
        Self::read(&path)
    }

    pub fn reveal(self) -> String {
        self.0
    }

    /// By their hashes, so that the time that it takes says nothing of the token.
    fn is(&self, given: &str) -> bool {
        sha256_hex(&self.0) == sha256_hex(given)
    }
}

#[derive(Clone)]
pub(super) struct Guard {
    pub token: Token,
    /// Whoever gives a token may also put a proxy with another name in front.
    pub any_host: bool,
}

pub(super) async fn guard(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // Any site can point a name of its own at 127.0.0.1.
    let is_local = text(header::HOST)
        .parse::<Authority>()
        .is_ok_and(|host| crate::clients::http::is_loopback(host.host()));
    let has_token =
        text(header::AUTHORIZATION).strip_prefix("Bearer ").is_some_and(|given| guard.token.is(given));
    let refused = if !is_local && !guard.any_host {
        Some((
            StatusCode::FORBIDDEN,
            "without --token-file, only localhost and loopback addresses are served",
        ))
    } else if request.uri().path().starts_with("/api/") && !has_token {
        // The page itself holds no data, and has to load before it can ask for the token.
        Some((
            StatusCode::UNAUTHORIZED,
            "a token is needed. By default it is in the file `token` in the log's folder",
        ))
    } else {
        None
    };
    let mut response = match refused {
        Some((status, why)) => refusal(status, why),
        None => next.run(request).await,
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'; base-uri 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
