//! How two configs differ, and whether that takes a reboot.

use semver::Version;
use serde_json::Value;

use super::{Config, schema, spelling};

const CONTEXT_LINES: usize = 3;

impl Config {
    /// Talos's test up to 1.13, to which even an empty list differs from none. Its refusal shows values.
    pub fn check_immediate(&self, new: &Config, talos: &Version) -> Result<(), String> {
        let [old, new] = [self, new].map(|config| config.boot_settings(talos));
        if old == new {
            return Ok(());
        }
        Err(format!(
            "this config change can't be applied in immediate mode\ndiff:\n{}",
            diff(&yaml(&old), &yaml(&new))
        ))
    }

    /// Whether a machine that booted with one would have booted the same with the other.
    pub fn boots_like(&self, other: &Config, talos: &Version) -> bool {
        without_empties(self.boot_settings(talos)) == without_empties(other.boot_settings(talos))
    }

    /// Secrets and all.
    pub fn diff(&self, new: &Config) -> String {
        let [old, new] = [self, new].map(|config| {
            std::iter::once(&config.main).chain(&config.others).map(yaml).collect::<Vec<_>>().join("---\n")
        });
        if old == new { "No changes.".into() } else { diff(&old, &new) }
    }

    fn boot_settings(&self, talos: &Version) -> Value {
        let mut settings = self.main.clone();
        let mut keep = |pointer: &str, is_kept: &dyn Fn(&str) -> bool| {
            if let Some(Value::Object(map)) = settings.pointer_mut(pointer) {
                map.retain(|key, _| is_kept(key));
            }
        };
        keep("", &|key| key != "debug" && key != "cluster");
        keep("/machine", &|key| !schema::is_live(key));
        keep("/machine/features", &|key| !schema::is_live_feature(talos, key));
        decoded(settings, false)
    }
}

/// Forgets what decoding into typed fields forgets: quoting, spellings of truth, and zero values.
fn decoded(value: Value, verbatim: bool) -> Value {
    match value {
        Value::Object(map) => {
            let fields = map.into_iter().map(|(key, value)| {
                let value = decoded(value, verbatim || key == "env" || key == "content");
                (key, value)
            });
            Value::Object(fields.filter(|(_, value)| verbatim || !(value == "" || value == "0")).collect())
        }
        Value::Array(items) => items.into_iter().map(|item| decoded(item, verbatim)).collect(),
        scalar => match spelling(&scalar).as_str() {
            "yes" | "on" if !verbatim => "true".into(),
            "no" | "off" if !verbatim => "false".into(),
            text => text.into(),
        },
    }
}

fn without_empties(value: Value) -> Value {
    let Value::Object(map) = value else { return value };
    let is_empty = |value: &Value| {
        value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
    };
    Value::Object(
        map.into_iter()
            .map(|(key, value)| (key, without_empties(value)))
            .filter(|(_, value)| !is_empty(value))
            .collect(),
    )
}

pub(super) fn yaml(value: &Value) -> String {
    // JSON is YAML too.
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value}\n"))
}

/// One hunk, from the first difference to the last.
fn diff(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.lines().collect::<Vec<_>>());
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let same_end =
        old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let (old_end, new_end) = (old.len() - same_end, new.len() - same_end);
    let parts = [
        (' ', &old[start.saturating_sub(CONTEXT_LINES)..start]),
        ('-', &old[start..old_end]),
        ('+', &new[start..new_end]),
        (' ', &old[old_end..old.len().min(old_end + CONTEXT_LINES)]),
    ];
    let lines =
        parts.into_iter().flat_map(|(sign, lines)| lines.iter().map(move |line| format!("{sign}{line}\n")));
    format!("--- a\n+++ b\n{}", lines.collect::<String>())
}
