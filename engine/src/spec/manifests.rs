//! Sorts the documents of a file that Flux would apply: driftlog's own, ConfigMaps and Secrets, and all others.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde_json::Value;

use super::{DataObject, Labels, is_own_kind};
use crate::model::{clip, yaml};

/// Each names the object and the key. The decoder's error is not kept, because it quotes a byte of the value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EntryError {
    #[error("{0} must be text; put `|` after the key")]
    NotText(String),
    #[error("{0} is not base64")]
    NotBase64(String),
}

/// A ConfigMap or a Secret in a file. It stands in for the one in the cluster.
#[derive(Clone)]
pub struct StandIn {
    pub object: DataObject,
    pub labels: Labels,
    /// Its keys and values, or why they cannot be read. Only an object that is used is refused for that.
    pub entries: Result<BTreeMap<String, Vec<u8>>, EntryError>,
    pub is_encrypted: bool,
}

#[derive(Default)]
pub struct Manifest {
    /// The file with all but driftlog's own documents blanked, so that errors keep their line numbers.
    pub own: String,
    pub clusters: Vec<String>,
    pub objects: Vec<StandIn>,
    /// The kinds of the other Kubernetes objects.
    pub other_kinds: Vec<String>,
    /// It has a document that is no Kubernetes object, or cannot be read as one.
    pub has_other_text: bool,
}

impl Manifest {
    /// With `is_named`, a person named this very file, so text that is no object is left in `own` to be refused.
    pub fn read(bytes: &[u8], is_named: bool) -> Result<Self, yaml::YamlError> {
        // YAML reads all three kinds of line break alike.
        let text = yaml::text(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let (mut manifest, mut line) = (Self::default(), 0);
        for document in split(&text) {
            let breaks = document.matches('\n').count();
            let in_place = "\n".repeat(line) + document;
            let parsed = yaml::secret_documents::<Value>(in_place.as_bytes());
            line += breaks;
            let is_own = match parsed {
                Ok(values) => values.first().is_some_and(|value| manifest.add(value, &in_place, is_named)),
                // Flux would not apply this either. The full message could quote a Secret.
                Err(error) if document.lines().any(is_kind_with_data) => return Err(error),
                Err(_) => {
                    manifest.has_other_text = true;
                    is_named || (document.contains("driftlog.dev/v") && !document.contains("kind: Secret"))
                }
            };
            manifest.own += &if is_own { document.to_owned() } else { "\n".repeat(breaks) };
        }
        Ok(manifest)
    }

    /// Returns whether the document is driftlog's own.
    fn add(&mut self, document: &Value, source: &str, is_named: bool) -> bool {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (version, kind) = (text(&document["apiVersion"]), text(&document["kind"]));
        let name = text(&document["metadata"]["name"]);
        let object = match (version.as_str(), kind.as_str()) {
            ("v1", "ConfigMap") => DataObject::ConfigMap(name),
            ("v1", "Secret") => DataObject::Secret(name),
            _ if version.contains("driftlog") || is_own_kind(&kind) => {
                self.clusters.extend((kind == "TalosCluster").then_some(name));
                return true;
            }
            _ if version.is_empty() || kind.is_empty() || name.is_empty() || kind.starts_with("ENC[") => {
                self.has_other_text = true;
                return is_named;
            }
            _ => {
                self.other_kinds.push(clip(&kind));
                return false;
            }
        };
        let labels = document["metadata"]["labels"].as_object().into_iter().flatten();
        self.objects.push(StandIn {
            labels: labels.map(|(key, value)| (key.clone(), text(value))).collect(),
            entries: entries(document, source, &object),
            is_encrypted: document["sops"].is_object(),
            object,
        });
        false
    }
}

fn is_kind_with_data(line: &str) -> bool {
    line.strip_prefix("kind:")
        .is_some_and(|kind| matches!(kind.trim().trim_matches(['"', '\'']), "ConfigMap" | "Secret"))
}

/// In YAML, `---` at the start of a line always begins a document.
fn split(text: &str) -> Vec<&str> {
    let is_marker = |at: &usize| text[at + 4..].chars().next().is_none_or(char::is_whitespace);
    let starts =
        Vec::from_iter(text.match_indices("\n---").map(|(at, _)| at).filter(is_marker).map(|at| at + 1));
    let ends = starts.iter().copied().chain([text.len()]);
    [0].into_iter().chain(starts.iter().copied()).zip(ends).map(|(start, end)| &text[start..end]).collect()
}

fn entries(
    document: &Value,
    source: &str,
    object: &DataObject,
) -> Result<BTreeMap<String, Vec<u8>>, EntryError> {
    let (encoded, plain) = match object {
        DataObject::ConfigMap(_) => ("binaryData", "data"),
        DataObject::Secret(_) => ("data", "stringData"),
    };
    let mut entries = BTreeMap::new();
    for field in [encoded, plain] {
        for (key, value) in document[field].as_object().into_iter().flatten() {
            // In `{password: a,b: c}`, the key `b` is a part of the secret.
            let after_comma = |(index, line): (usize, &str)| {
                let (at, _) =
                    line.match_indices(key).find(|(at, _)| line[..*at].trim_end().ends_with(','))?;
                Some(format!("<hidden> at line {}, column {}", index + 1, line[..at].chars().count() + 1))
            };
            let shown = || source.lines().enumerate().find_map(after_comma).unwrap_or_else(|| key.clone());
            let place = || clip(&format!("{object}: {field}.{}", shown()));
            let text = value.as_str().ok_or_else(|| EntryError::NotText(place()))?;
            let bytes = if field == plain {
                text.into()
            } else {
                BASE64_STANDARD
                    .decode(text.replace(char::is_whitespace, ""))
                    .map_err(|_| EntryError::NotBase64(place()))?
            };
            entries.insert(key.clone(), bytes);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n---\n\
        apiVersion: v1\nkind: Secret\nmetadata: {name: b}\nstringData:\n  a: |\n    hunter2\n";

    #[test]
    fn every_kind_of_line_break_separates_documents() {
        for line_break in ["\n", "\r\n", "\r"] {
            let manifest = Manifest::read(FILE.replace('\n', line_break).as_bytes(), false).unwrap();
            assert_eq!(manifest.objects[0].entries.as_ref().unwrap()["a"], b"hunter2\n");
        }
    }

    #[test]
    fn a_part_of_a_secret_that_became_a_key_is_not_named() {
        let refusal = |data: &str| {
            let file = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: b}}\ndata: {data}");
            Manifest::read(file.as_bytes(), false).unwrap().objects.remove(0).entries.unwrap_err().to_string()
        };
        assert_eq!(
            refusal("{password: YWJj,secretpart: x}"),
            "Secret b: data.<hidden> at line 4, column 23 is not base64"
        );
        assert_eq!(refusal("\n  password: x"), "Secret b: data.password is not base64");
    }

    #[test]
    fn a_broken_secret_in_a_folder_is_refused_without_being_quoted() {
        let refusal = Manifest::read(FILE.replace("a: |", "a: [").as_bytes(), false).err().unwrap();
        assert!(!refusal.to_string().contains("hunter2"));
    }
}
