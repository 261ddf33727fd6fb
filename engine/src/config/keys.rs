//! Which Talos release first has each key of a config, and keys that none has.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use super::{
    ConfigError, deletion,
    document::Document,
    node::{Key, Node},
    path::{HIDDEN, Path},
    read,
    schema::{Form, Schema},
    unpack,
};
use crate::model::{Minor, Version, parse_minor, yaml};

/// The newest Talos whose fields are in the tables. A later one may have more.
const NEWEST_KNOWN: Minor = (1, 14);

static FIRST_IN: LazyLock<BTreeMap<&str, Minor>> = LazyLock::new(|| {
    let lines = include_str!("../../data/machine-config-versions.txt").lines();
    let entry = |line: &'static str| {
        let (path, minor) = line.split_once(' ')?;
        Some((path, parse_minor(minor)?))
    };
    lines.filter_map(entry).collect()
});

/// A key or a kind of document that not every Talos release has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyUse {
    pub line: u32,
    pub path: String,
    /// `None` if no release that driftlog knows has it.
    first_in: Option<Minor>,
    /// For a key that may be a part of a secret: its column, and the path to print in place of `path`.
    hidden: Option<(u32, String)>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0} is unknown to Talos")]
    Unknown(KeyUse),
    #[error("{key} needs Talos {}.{}, and is unknown to {runs}", needs.0, needs.1)]
    TooNew { key: KeyUse, needs: Minor, runs: Version },
}

impl KeyUse {
    /// Why a node that runs `talos` would refuse it, if it would. Without a version, only if every node would.
    pub fn refusal(&self, talos: Option<&Version>) -> Option<KeyError> {
        match (self.first_in, talos) {
            (None, Some(talos)) if self.may_be_new_in(talos) => None,
            (None, _) => Some(KeyError::Unknown(self.clone())),
            (Some(needs), Some(talos)) if talos.minor() < needs => {
                Some(KeyError::TooNew { key: self.clone(), needs, runs: talos.clone() })
            }
            (Some(_), _) => None,
        }
    }

    /// Whether a node that has this key on Talos `newer` would not know it on `older`.
    pub(super) fn is_lost_between(&self, newer: &Version, older: &Version) -> bool {
        match self.first_in {
            Some(first) => older.minor() < first,
            None => self.may_be_new_in(newer) && !self.may_be_new_in(older),
        }
    }

    pub fn may_be_new_in(&self, talos: &Version) -> bool {
        self.first_in.is_none() && Self::table_is_older_than(talos)
    }

    /// If so, `talos` may have keys that the table lacks.
    pub(crate) fn table_is_older_than(talos: &Version) -> bool {
        talos.minor() > NEWEST_KNOWN
    }
}

impl fmt::Display for KeyUse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.hidden {
            Some((column, path)) => write!(f, "line {}, column {column}: `{path}`", self.line),
            None => write!(f, "line {}: `{}`", self.line, self.path),
        }
    }
}

/// The documents and the version-dependent keys in a declared file, which is a patch or a whole config.
#[derive(Debug, Default)]
pub struct Outline {
    /// Such as `v1alpha1` and `UserVolumeConfig/data`.
    pub documents: Vec<String>,
    pub keys: Vec<KeyUse>,
}

impl Outline {
    /// A patch whose lines are all commented out is a patch that says nothing. A file with no text at all is
    /// refused, because it may be half written.
    pub fn read_patch(bytes: &[u8]) -> Result<Self, ConfigError> {
        let has_text = yaml::text(&unpack(bytes)?).is_ok_and(|text| !text.trim().is_empty());
        if has_text && read::documents(bytes)?.is_empty() { Ok(Self::default()) } else { Self::read(bytes) }
    }

    /// Also refuses valid YAML that is surely a mistake: an empty file, or a value in `{…}` that a comma has split.
    pub fn read(bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::of_bodies(read::documents(bytes)?)
    }

    pub(super) fn of_bodies(bodies: Vec<(usize, Node)>) -> Result<Self, ConfigError> {
        // A file that is cut after its first line says `machine:` and nothing else.
        if bodies.iter().all(|(_, body)| matches!(body, Node::Map(map) if map.values().all(Node::is_null))) {
            return Err(ConfigError::Empty);
        }
        let mut outline = Self::default();
        for (line, body) in bodies {
            refuse_valueless_keys(&body)?;
            // A JSON patch has no keys of its own. Talos's dry run judges its result.
            if !matches!(body, Node::List(_)) {
                let document = Document::new(body).map_err(|error| error.on_line(line))?;
                if let Some(Key(key)) = split_off_keys(&document.body, document.id.schema()).first() {
                    return Err(ConfigError::SplitValue
                        .at(&format!("line {}, column {}", key.line, key.column_after_comma)));
                }
                outline.documents.push(Path::new(&document.id).to_string());
                outline.keys.extend(uses_in(&document, line as u32));
            }
        }
        Ok(outline)
    }
}

pub(super) fn uses_in(document: &Document, line: u32) -> Vec<KeyUse> {
    let (id, mut uses) = (&document.id, Vec::new());
    if deletion::is_marker(&document.body) {
        return uses;
    }
    let kind = if id.is_v1alpha1() { "v1alpha1" } else { &id.kind };
    let first_in = FIRST_IN.get(kind).copied();
    if id.schema().is_free() || first_in.is_some() {
        uses.push(KeyUse {
            line,
            path: Path::new(id).to_string(),
            first_in: first_in.filter(|_| !id.schema().is_free()),
            hidden: None,
        });
    }
    collect_uses(&document.body, id.schema(), &Path::new(id), kind, &mut uses);
    uses
}

/// `entry` is the path of `node` as the tables in `data/` write it, such as `v1alpha1.machine.files[]`.
fn collect_uses<'a>(node: &'a Node, schema: &Schema, path: &Path<'a>, entry: &str, uses: &mut Vec<KeyUse>) {
    if let Form::List(item) = &schema.form {
        for (index, node) in node.items().iter().enumerate() {
            collect_uses(node, item, &path.index(index), &format!("{entry}[]"), uses);
        }
    }
    let is_header =
        |key: &str| !entry.contains('.') && !path.is_in_v1alpha1() && ["apiVersion", "kind"].contains(&key);
    for (key, value) in node.entries().filter(|(key, _)| key.text() != "$patch" && !is_header(key.text())) {
        let (line, column, parent, path) = (key.0.line, key.0.column_after_comma, path, path.key(key.text()));
        match (&schema.form, schema.field(key.text())) {
            (Form::Map(inner), _) => collect_uses(value, inner, &path, &format!("{entry}.*"), uses),
            (Form::Section(_), None) => {
                let hidden = (column > 0).then(|| (column, parent.key(HIDDEN).to_string()));
                uses.push(KeyUse { line, path: path.to_string(), first_in: None, hidden });
            }
            (Form::Section(_), Some(field)) if !deletion::is_marker(value) => {
                let entry = format!("{entry}.{}", key.text());
                let first_in = FIRST_IN.get(entry.as_str()).copied();
                uses.extend(first_in.map(|_| KeyUse {
                    line,
                    path: path.to_string(),
                    first_in,
                    hidden: None,
                }));
                collect_uses(value, field, &path, &entry, uses);
            }
            _ => {}
        }
    }
}

pub(super) fn valueless_keys(node: &Node) -> Vec<&Key> {
    let own = node.entries().map(|(key, _)| key).filter(|key| key.0.lacks_value);
    let inner = node.entries().map(|(_, value)| value).chain(node.items()).flat_map(valueless_keys);
    own.chain(inner).collect()
}

/// The keys like `b` in `{password: a,b: c}`, unless Talos has a field of that name there.
pub(super) fn split_off_keys<'a>(node: &'a Node, schema: &Schema) -> Vec<&'a Key> {
    let own = node
        .entries()
        .map(|(key, _)| key)
        .filter(|key| key.0.touches_comma && schema.field(key.text()).is_none());
    let in_values = node.entries().flat_map(|(key, value)| split_off_keys(value, schema.child(key.text())));
    own.chain(in_values)
        .chain(node.items().iter().flat_map(|item| split_off_keys(item, schema.item())))
        .collect()
}

pub(super) fn refuse_valueless_keys(node: &Node) -> Result<(), ConfigError> {
    valueless_keys(node)
        .first()
        .map_or(Ok(()), |key| Err(ConfigError::ValuelessKey.on_line(key.0.line as usize)))
}
