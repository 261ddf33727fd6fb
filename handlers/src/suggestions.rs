//! How this process reaches its daemon, so that the commands which its messages suggest can do the same.
//!
//! A process works with one log or one operator, and messages leave it in many places. So this is set once.

use std::{
    fs,
    path::{Path, PathBuf, absolute},
    sync::OnceLock,
};

use driftlog_engine::report::CommandContext;
use serde_json::Value;

/// In the log's folder: the path of the cluster file that the last daemon ran on. It is printed and compared, but never read.
const LAST_FILE: &str = "last-cluster-file";

static CONTEXT: OnceLock<CommandContext> = OnceLock::new();

fn as_text(path: &Path) -> Option<String> {
    absolute(path).ok()?.into_os_string().into_string().ok()
}

pub fn use_log(folder: &Path) {
    _ = CONTEXT.set(CommandContext { log: as_text(folder), ..CommandContext::default() });
}

pub fn use_operator(namespace: &str, kubeconfig: Option<&Path>, context: Option<&str>) {
    let (namespace, context) = (Some(namespace.to_owned()), context.map(str::to_owned));
    _ = CONTEXT.set(CommandContext {
        namespace,
        kubeconfig: kubeconfig.and_then(as_text),
        context,
        ..CommandContext::default()
    });
}

/// If this fails, a suggested command only lacks its `-f`, and then asks for it.
pub fn note_cluster_file(log: &Path, file: &Path) {
    if let Some(file) = as_text(file) {
        _ = fs::write(log.join(LAST_FILE), file);
    }
}

/// `None` if it is not known, or if this process cannot see that file.
pub fn last_cluster_file(log: &Path) -> Option<PathBuf> {
    Some(PathBuf::from(fs::read_to_string(log.join(LAST_FILE)).ok()?)).filter(|file| file.exists())
}

fn context() -> CommandContext {
    let context = CONTEXT.get().cloned().unwrap_or_default();
    let file = context.log.as_ref().and_then(|log| as_text(&last_cluster_file(Path::new(log))?));
    CommandContext { file, ..context }
}

/// `cluster` is the key of the cluster that the text is about.
pub fn complete(cluster: Option<&str>, text: &str) -> String {
    if CommandContext::has_suggestions(text) { context().complete(cluster, text) } else { text.to_owned() }
}

pub(crate) fn complete_json(json: String) -> serde_json::Result<String> {
    if !CommandContext::has_suggestions(&json) {
        return Ok(json);
    }
    let mut answer: Value = serde_json::from_str(&json)?;
    complete_value(&mut answer);
    Ok(answer.to_string())
}

pub fn complete_value(answer: &mut Value) {
    context().complete_json(None, answer);
}

pub fn complete_all<T: serde::Serialize + serde::de::DeserializeOwned>(answer: T) -> serde_json::Result<T> {
    let json = serde_json::to_string(&answer)?;
    if CommandContext::has_suggestions(&json) {
        serde_json::from_str(&complete_json(json)?)
    } else {
        Ok(answer)
    }
}
