//! Completes the commands that messages suggest, so that they can be pasted and run as printed.
//!
//! A message writes such a command in backticks and without flags, as in `driftlog retry`. Only whoever shows the
//! message knows how its reader reaches the daemon, so the flags are added there.

use serde_json::Value;

use crate::model::shell_word;

const OPENING: &str = "`driftlog ";

/// How the reader of a message reaches the daemon. A cluster whose key has a namespace is an operator's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandContext {
    /// The log's folder, as an absolute path.
    pub log: Option<String>,
    /// The cluster file. With it, a command that starts an operation also works while no daemon runs.
    pub file: Option<String>,
    pub namespace: Option<String>,
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
}

impl CommandContext {
    pub fn has_suggestions(text: &str) -> bool {
        text.contains(OPENING)
    }

    /// `cluster` is the key of the cluster that the text is about. A flag that a command has already is not repeated.
    pub fn complete(&self, cluster: Option<&str>, text: &str) -> String {
        let (mut completed, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once(OPENING)
            && let Some((command, after)) = after.split_once('`')
        {
            completed += &format!("{before}{OPENING}{command}{}`", self.missing_flags(cluster, command));
            rest = after;
        }
        completed + rest
    }

    /// Completes every message in an answer, each for the cluster that it belongs to.
    pub fn complete_json(&self, cluster: Option<&str>, value: &mut Value) {
        match value {
            Value::String(text) if Self::has_suggestions(text) => *text = self.complete(cluster, text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.complete_json(cluster, item)),
            Value::Object(fields) => {
                let member = fields.get("standing").and(fields.get("name"));
                let subject = fields.get("subject").and_then(|subject| subject.get("cluster"));
                let own =
                    fields.get("cluster").or(member).or(subject).and_then(Value::as_str).map(str::to_owned);
                for (field, inner) in fields {
                    match (field.as_str(), inner) {
                        // These are what people wrote.
                        ("spec" | "request" | "reason", _) => {}
                        ("clusters", Value::Object(by_key)) => {
                            by_key.iter_mut().for_each(|(key, status)| self.complete_json(Some(key), status))
                        }
                        (_, inner) => self.complete_json(own.as_deref().or(cluster), inner),
                    }
                }
            }
            _ => {}
        }
    }

    fn missing_flags(&self, key: Option<&str>, command: &str) -> String {
        let words: Vec<&str> = command.split_whitespace().collect();
        let (namespace, cluster) = match key.and_then(|key| key.split_once('/')) {
            Some((namespace, name)) => (Some(namespace), Some(name)),
            None => (self.namespace.as_deref(), key),
        };
        let (log, file) = (("--log", self.log.as_deref()), ("-f", self.file.as_deref()));
        let operator = [
            ("--namespace", namespace),
            ("--kubeconfig", self.kubeconfig.as_deref()),
            ("--context", self.context.as_deref()),
        ];
        let is_remote = words.contains(&"--namespace") || (namespace.is_some() && !words.contains(&"--log"));
        let daemon = if is_remote { operator.to_vec() } else { vec![log] };
        let cluster = vec![("--cluster", cluster)];
        let flags = match words.first().copied().unwrap_or_default() {
            _ if words.iter().any(|word| ["--help", "--file", "--server", ">"].contains(word)) => Vec::new(),
            "node" | "etcd" | "upgrade" | "sync" if !is_remote => [vec![file], daemon, cluster].concat(),
            "node" | "etcd" | "upgrade" | "sync" | "status" | "pause" | "resume" | "retry" | "cancel"
            | "approve" | "accept-loss" | "refresh" | "history" | "why" | "report" => {
                [daemon, cluster].concat()
            }
            "verify" | "export" => daemon,
            "plan" if is_remote => [daemon, cluster].concat(),
            "run" | "plan" => vec![file, log],
            "check" => vec![file],
            "adopt" => [vec![file], cluster].concat(),
            _ => Vec::new(),
        };
        let missing = flags.into_iter().filter(|(flag, _)| !words.contains(flag));
        missing.filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(value?)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_message_gets_its_own_clusters_flags_once() {
        let context = CommandContext {
            log: Some("/my log".into()),
            context: Some("prod".into()),
            ..Default::default()
        };
        let message = "`drift.config`, `driftlog retry` or `driftlog import --help`, `driftlog ";
        let mut answer = json!({
            "clusters": {"home": {"message": message, "pause": {"reason": "`driftlog retry`"}}},
            "records": [{"cluster": "team/edge", "message": "`driftlog cancel x`"}],
        });
        context.complete_json(None, &mut answer);
        context.complete_json(None, &mut answer);
        let message = message.replace("retry", "retry --log '/my log' --cluster home");
        assert_eq!(
            answer,
            json!({
                "clusters": {"home": {"message": message, "pause": {"reason": "`driftlog retry`"}}},
                "records": [{"cluster": "team/edge", "message": "`driftlog cancel x --namespace team --context prod --cluster edge`"}],
            })
        );
    }
}
