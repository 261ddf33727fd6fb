//! `driftlog serve`, and the flags for the page and the webhook that every daemon takes.

use std::path::{Path, PathBuf};

use driftlog_handlers::{
    client::LogClient,
    server::{PageServer, PageSettings, ServerSettings, Webhook},
};

use super::stop_signal;
use crate::{
    args,
    exit::{Answer, Error, Outcome},
    output::Format,
};

fn page_settings(args: &args::Listen) -> Result<PageSettings, Error> {
    PageSettings::new(args.listen, args.token_file.as_deref()).map_err(Error::invalid)
}

/// A daemon that runs only `once` serves its page only if it is told where.
pub fn server_settings(args: &args::Servers, once: bool) -> Result<ServerSettings, Error> {
    let serves = !args.no_page && (!once || args.listen.listen.is_some());
    let url = args.webhook.as_ref().filter(|url| !url.is_empty());
    let webhook = url.map(|url| Webhook::new(url, args.webhook_format, &args.webhook_events));
    Ok(ServerSettings {
        page: serves.then(|| page_settings(&args.listen)).transpose()?,
        webhook: webhook.transpose().map_err(Error::invalid)?,
    })
}

pub async fn serve(
    daemon: &args::Daemon,
    export: Option<PathBuf>,
    listen: &args::Listen,
    format: Format,
) -> Outcome {
    let settings = page_settings(listen)?;
    let (log, folder) = match export {
        Some(export) => (LogClient::export(&export), None),
        None => (tokio::task::block_in_place(|| daemon.connect(None))?, daemon.folder()?),
    };
    until_stopped(log, folder.as_deref(), &settings, format, |_| ()).await
}

/// `show` is given the page's link once that is served.
pub async fn until_stopped(
    log: LogClient,
    folder: Option<&Path>,
    settings: &PageSettings,
    format: Format,
    show: impl FnOnce(&str),
) -> Outcome {
    tokio::task::block_in_place(|| log.head())?;
    let stopped = stop_signal(super::STOP_WITHIN)?;
    let page = PageServer::without_daemon(settings, log, folder).map_err(Error::could_not)?;
    let link = &page.address.link;
    format.print(&page.address, || vec![format!("The page is at {link} until Ctrl-C.")])?;
    show(link);
    stopped.await;
    Ok(Answer::Yes)
}
