use std::path::{Path, PathBuf};

use driftlog_handlers::{
    api::Source,
    outlets::ServerSettings,
    web::{PageAddress, Token, Web, WebSettings},
    webhook::Webhook,
};
use serde_json::json;

use super::stop_signal;
use crate::{
    args,
    exit::{Answer, Error, Outcome},
    output::Format,
};

fn web_settings(args: &args::Listen) -> Result<WebSettings, Error> {
    let token = args.token_file.as_deref().map(Token::read).transpose();
    token.and_then(|token| WebSettings::new(args.listen, token)).map_err(Error::Invalid)
}

/// A daemon that is `passing` serves its page only if it is told where.
pub fn outlet_settings(args: &args::Servers, passing: bool) -> Result<ServerSettings, Error> {
    let serves = !args.no_page && (!passing || args.listen.listen.is_some());
    let webhook = args
        .webhook
        .as_ref()
        .filter(|url| !url.is_empty())
        .map(|url| Webhook::new(url, args.webhook_format == "slack"));
    Ok(ServerSettings {
        web: serves.then(|| web_settings(&args.listen)).transpose()?,
        webhook: webhook.transpose().map_err(|why| Error::Invalid(format!("--webhook: {why}")))?,
    })
}

pub async fn serve(
    log: Option<PathBuf>,
    export: Option<PathBuf>,
    listen: &args::Listen,
    format: Format,
) -> Outcome {
    let settings = web_settings(listen)?;
    match (export, log.unwrap_or_default()) {
        (Some(export), _) => until_stopped(Source::export(&export), None, &settings, format, |_| ()).await,
        (None, log) => until_stopped(Source::folder(&log), Some(&log), &settings, format, |_| ()).await,
    }
}

pub async fn until_stopped(
    source: Source,
    log: Option<&Path>,
    settings: &WebSettings,
    format: Format,
    show: impl FnOnce(&str),
) -> Outcome {
    source.head()?;
    let stopped = stop_signal(super::STOP_WITHIN)?;
    // An export, or a copy of a log that may only be read, has no place for a token.
    let token = || Ok(log.and_then(|log| Token::of_log(log).ok()).unwrap_or_else(Token::random));
    let web = Web::start(settings, source, token).map_err(Error::CouldNot)?;
    let PageAddress { url, link } = &web.address;
    format
        .print(&json!({"url": url, "link": link}), || vec![format!("The page is at {link} until Ctrl-C.")])?;
    show(link);
    stopped.await;
    Ok(Answer::Yes)
}
