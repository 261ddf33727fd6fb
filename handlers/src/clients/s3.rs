//! Connects to an S3 bucket.

use std::time::Duration;

use driftlog_engine::spec::Bucket;
use object_store::{
    ClientOptions, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    client::{self, HttpClient, HttpError, HttpRequest, HttpResponse, HttpResponseBody},
};

use super::{causes, crypto, http, root_cause, trace::CallTrace};

#[derive(Debug, thiserror::Error)]
pub(crate) enum S3Error {
    #[error("s3.credentials has {0} twice; keep one profile")]
    SetTwice(&'static str),
    #[error("s3.credentials must give aws_access_key_id and aws_secret_access_key")]
    NoKeys,
    #[error("s3.endpoint: {0}")]
    Endpoint(#[from] http::InvalidUrl),
    #[error("{}", root_cause(.0))]
    Client(#[from] object_store::Error),
}

/// The keys come from the text of a credentials file, or else from `environment`. They are always set, so that the
/// client never asks a cloud's metadata service for the machine's own.
pub(crate) fn connect(
    s3: &Bucket,
    credentials: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<AmazonS3, S3Error> {
    let setting = |name: &'static str| -> Result<_, S3Error> {
        let value =
            credentials.map_or_else(|| Ok(environment(&name.to_uppercase())), |text| find(text, name))?;
        Ok(value.filter(|value| value.bytes().all(|byte| byte.is_ascii_graphic())))
    };
    let keys = setting("aws_access_key_id")?.zip(setting("aws_secret_access_key")?);
    let (id, secret) = keys.ok_or(S3Error::NoKeys)?;
    _ = crypto().install_default();
    // Keys from the environment belong to the server that the environment names.
    let inherited = |names: [&str; 2]| {
        names.into_iter().find_map(&environment).filter(|value| credentials.is_none() && !value.is_empty())
    };
    let endpoint = s3.endpoint.clone().or_else(|| inherited(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
    let region = s3.region.clone().or_else(|| inherited(["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let is_plain = endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
    let options = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_no_system_certificates(is_plain)
        .with_timeout_disabled()
        .with_read_timeout(Duration::from_secs(120));
    let mut builder = AmazonS3Builder::new()
        .with_http_connector(Traced(client::ReqwestConnector::default()))
        .with_client_options(options)
        // Few retries, because the engine also retries the whole step.
        .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
        .with_bucket_name(&s3.bucket)
        // Some providers lack the call that deletes several objects at once.
        .with_disable_bulk_delete(true)
        .with_region(region.as_deref().unwrap_or("us-east-1"))
        .with_access_key_id(id)
        .with_secret_access_key(secret);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_endpoint(http::parse_url(endpoint)?.as_str().trim_end_matches('/'));
    }
    if let Some(token) = setting("aws_session_token")? {
        builder = builder.with_token(token);
    }
    Ok(builder.build()?)
}

/// Reads one setting from an AWS credentials file, or from a file of shell variables.
fn find(text: &str, name: &'static str) -> Result<Option<String>, S3Error> {
    let pairs = text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
    let mut matching = pairs.filter(|(key, _)| key.trim().eq_ignore_ascii_case(name));
    let value = matching.next().map(|(_, value)| value.trim().trim_matches(['"', '\'']).to_owned());
    if matching.next().is_some() { Err(S3Error::SetTwice(name)) } else { Ok(value) }
}

/// Keeps only the code of a server's reply. The rest can quote the request, and may not come from S3 at all.
pub(crate) fn describe(error: &object_store::Error) -> String {
    let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
    if let Some((code, _)) = cause.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')) {
        format!("the server answers {code:.64}")
    } else if let Some((_, rest)) = cause.split_once("status code: ") {
        format!("the server answers with status {rest:.3}")
    } else {
        cause
    }
}

#[derive(Debug)]
struct Traced<T>(T);

impl client::HttpConnector for Traced<client::ReqwestConnector> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Traced(self.0.connect(options)?)))
    }
}

#[async_trait::async_trait]
impl client::HttpService for Traced<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let trace = CallTrace::start_http("S3", &request);
        let response = self.0.execute(request).await.inspect_err(|error| trace.fail(error))?;
        Ok(trace.follow(response).map(HttpResponseBody::new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_from_a_profile_or_from_shell_variables_but_not_from_two_profiles() {
        for text in ["[default]\naws_access_key_id = abc", "export AWS_ACCESS_KEY_ID='abc'\r\n"] {
            assert_eq!(find(text, "aws_access_key_id").unwrap().as_deref(), Some("abc"));
        }
        assert!(matches!(find("[a]\nkey=1\n[b]\nkey=2", "key"), Err(S3Error::SetTwice("key"))));
        assert!(matches!(
            connect(&Bucket::default(), Some(""), |_| Some("abc".into())),
            Err(S3Error::NoKeys)
        ));
    }

    #[tokio::test]
    async fn keys_from_the_environment_go_to_its_endpoint_and_a_delete_is_a_plain_one() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
        let server = axum::Router::new()
            .fallback(async move |request: axum::extract::Request| _ = sender.send(request));
        tokio::spawn(axum::serve(listener, server).into_future());
        let environment =
            |name: &str| Some(if name.contains("ENDPOINT") { url.clone() } else { "attic".into() });
        let bucket = connect(&Bucket { bucket: "b".into(), ..Bucket::default() }, None, environment).unwrap();
        object_store::ObjectStoreExt::delete(&bucket, &"old".into()).await.unwrap();
        let request = seen.recv().await.unwrap();
        assert_eq!((request.method().as_str(), request.uri().path()), ("DELETE", "/b/old"));
        assert!(request.headers()["authorization"].to_str().unwrap().contains("/attic/s3/"));
    }

    #[test]
    fn only_the_code_of_a_reply_is_passed_on() {
        let described =
            |reply: &str| describe(&object_store::Error::Generic { store: "S3", source: reply.into() });
        assert_eq!(described("<Code>AccessDenied</Code>hunter2"), "the server answers AccessDenied");
        assert_eq!(described("status code: 502 hunter2"), "the server answers with status 502");
    }
}
