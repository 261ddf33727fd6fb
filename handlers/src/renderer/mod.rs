//! Turns declared texts into ones that can be parsed: it decrypts them, and runs `machineConfig.command`.

mod command;
mod folder;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use driftlog_engine::{
    config::{ConfigSource, Slot},
    decide::{ConfigTexts, RenderTarget},
    model::Cause,
};
use folder::FolderWatch;
use tokio::sync::watch;

use crate::sops;

/// A command can read what no file shows, such as a vault. This is rare enough for a vault's rate limit.
const RENDER_EVERY: Duration = Duration::from_secs(15 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Request {
    pub targets: Vec<RenderTarget>,
    /// Counts the times that a person has asked for everything to be done again.
    pub refreshes: u64,
}

pub(crate) struct Rendered {
    pub of: Arc<ConfigTexts>,
    pub request: Request,
    pub result: Result<ConfigTexts, Cause>,
}

/// Answers each request, and answers again whenever the result may have changed.
pub(crate) async fn keep_rendering(
    cluster: String,
    texts: Arc<ConfigTexts>,
    mut requests: watch::Receiver<Request>,
    deliver: impl Fn(Rendered),
) {
    let mut folder = FolderWatch::new(texts.command.as_ref().map(|command| command.folder.clone()));
    let mut outputs = BTreeMap::new();
    loop {
        let request = requests.borrow_and_update().clone();
        folder.before_run().await;
        let result = render(&cluster, &texts, &request.targets, &mut outputs).await;
        folder.after_run().await;
        let rest = if result.is_ok() { RENDER_EVERY } else { RETRY_AFTER };
        deliver(Rendered { of: texts.clone(), request: request.clone(), result });
        let only_nodes_changed = tokio::select! {
            changed = requests.changed() => match changed {
                Ok(()) => requests.borrow().refreshes == request.refreshes,
                Err(_) => return,
            },
            () = folder.changed() => false,
            () = tokio::time::sleep(rest) => false,
        };
        if !only_nodes_changed {
            outputs.clear();
            folder.forget_changes();
        }
    }
}

pub(crate) async fn decrypted(texts: &ConfigTexts) -> Result<ConfigTexts, Cause> {
    let mut plain = texts.clone();
    for ConfigSource { origin, bytes } in plain.sources_mut() {
        *bytes = sops::decrypt(std::mem::take(bytes)).await.map_err(|why| Cause::at(origin, why))?;
    }
    Ok(plain)
}

/// The nodes take turns, because tools such as talhelper write into one folder.
async fn render(
    cluster: &str,
    texts: &ConfigTexts,
    targets: &[RenderTarget],
    outputs: &mut BTreeMap<RenderTarget, Vec<u8>>,
) -> Result<ConfigTexts, Cause> {
    let mut rendered = decrypted(texts).await?;
    let Some(command) = rendered.command.take() else { return Ok(rendered) };
    for target in targets {
        let origin = format!("machineConfig.command for {}", target.name);
        if !outputs.contains_key(target) {
            let output = command::run(&command, cluster, target).await;
            outputs.insert(target.clone(), output.map_err(|why| Cause::at(&origin, why))?);
        }
        rendered
            .slots
            .insert(Slot::Node(target.name.clone()), ConfigSource { origin, bytes: outputs[target].clone() });
    }
    Ok(rendered)
}
