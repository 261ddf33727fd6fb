//! Paths that a person names, as in `drift.ignore`, and taking the values there from another config.

use super::{
    Config, ConfigError,
    address::{Address, Grain, Tree},
    document_id::{DocumentId, V1ALPHA1},
    node::Node,
    schema::{Form, Schema},
};

impl Config {
    /// This config, but with what `source` has, or lacks, at each of `paths` and below.
    pub fn with_values_of(&self, source: &Config, paths: &[String]) -> Result<Config, ConfigError> {
        if paths.is_empty() {
            return Ok(self.clone());
        }
        let (mut tree, source) = (Tree::of(self), Tree::of(source));
        let mut places = tree.contents(Grain::Diff);
        places.extend(source.contents(Grain::Diff));
        for address in places.keys().filter(|address| paths.iter().any(|path| address.is_spelled(path))) {
            match source.get(address) {
                Some(value) => tree.set(address, value.clone(), &source),
                // Talos tells an empty section from none, and may want a reboot for the difference.
                None => tree.remove_and_prune(address, |above| source.get(above).is_none()),
            }
        }
        Config::of_documents(tree.0)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("write the real key in place of <hidden>")]
    Hidden,
    #[error("write it as a diff prints it, such as machine.nodeLabels.rack. It covers all that is below it")]
    Form,
    #[error("Talos has no document of this kind")]
    UnknownKind,
    #[error("Talos has no field `{0}`")]
    UnknownField(String),
    #[error("`{0}` can only be named as a whole")]
    Indivisible(String),
}

/// Refuses a path that no config can have, because it would match nothing and nobody would notice.
pub fn check_path(path: &str) -> Result<(), PathError> {
    if path.contains("<hidden>") {
        return Err(PathError::Hidden);
    }
    if path.contains(char::is_whitespace) || path.ends_with(['.', '*']) {
        return Err(PathError::Form);
    }
    let (mut address, mut rest) = (Address::root(&DocumentId::default()), format!(".{path}"));
    if path.starts_with(char::is_uppercase) {
        let (kind, below) = path.split_at(path.find(['/', '.']).unwrap_or(path.len()));
        if Schema::of_kind(kind).is_none() {
            return Err(PathError::UnknownKind);
        }
        // A name can have dots, so nothing shows where it ends.
        if below.starts_with('/') {
            return Ok(());
        }
        let id = DocumentId { kind: kind.into(), name: String::new(), api_version: V1ALPHA1.into() };
        (address, rest) = (Address::root(&id), below.to_owned());
    }
    let mut rest = rest.as_str();
    while !rest.is_empty() {
        let schema = address.schema();
        match (&schema.form, rest.strip_prefix('.')) {
            (Form::Map(_) | Form::Free, _) => return Ok(()),
            (Form::Section(_), Some(below)) => {
                let (field, below) = below.split_at(below.find(['.', '[']).unwrap_or(below.len()));
                if schema.field(field).is_none() {
                    return Err(PathError::UnknownField(address.key(field).path().to_string()));
                }
                (address, rest) = (address.key(field), below);
            }
            (Form::List(_), None) if address.has_named_items() && rest.contains(']') => {
                rest = rest.split_once(']').map_or("", |(_, below)| below);
                address = address.join(address.segment_of(&Node::List(Vec::new())));
            }
            _ => return Err(PathError::Indivisible(address.path().to_string())),
        }
    }
    Ok(())
}
