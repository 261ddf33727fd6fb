//! The types of the fields that Talos has, from `data/machine-config-fields.txt`.

use std::{collections::BTreeMap, sync::LazyLock};

const TABLE: &str = include_str!("../../data/machine-config-fields.txt");

/// The schema of free-form YAML. It is also used for every field and kind that the table lacks.
pub(super) static FREE: Schema = Schema::of(Form::Free);

pub(super) static KINDS: LazyLock<BTreeMap<&str, Schema>> = LazyLock::new(|| {
    let entries = entries();
    let kinds = entries.keys().filter(|path| !path.contains('.'));
    kinds.map(|kind| (*kind, schema("{}", kind, &entries))).collect()
});

pub(super) struct Schema {
    pub form: Form,
    /// Whether the zero value differs from leaving the field out.
    pub presence_matters: bool,
    /// Whether a patch replaces the value instead of merging into it.
    pub replaced: bool,
    /// The field by which a patch finds the items of this list.
    pub item_key: Option<&'static str>,
}

pub(super) enum Form {
    Scalar(ScalarType),
    /// One string or a list of them.
    Argument,
    List(Box<Schema>),
    Map(Box<Schema>),
    Section(BTreeMap<&'static str, Schema>),
    Free,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScalarType {
    Text,
    Manifest,
    Action,
    Base64,
    Bool,
    Number,
    Mode,
    Duration,
    Size,
    Address,
    Mac,
    Ports,
}

impl Schema {
    const fn of(form: Form) -> Self {
        Self { form, presence_matters: false, replaced: false, item_key: None }
    }

    pub fn of_kind(kind: &str) -> Option<&'static Schema> {
        KINDS.get(kind)
    }

    /// A section's field, if the table has it.
    pub fn field(&self, name: &str) -> Option<&Schema> {
        if let Form::Section(fields) = &self.form { fields.get(name) } else { None }
    }

    /// The schema of the value under `key`, which is a section's field or a map's key.
    pub fn child(&self, key: &str) -> &Schema {
        match &self.form {
            Form::Map(value) => value,
            _ => self.field(key).unwrap_or(&FREE),
        }
    }

    pub fn item(&self) -> &Schema {
        if let Form::List(item) = &self.form { item } else { &FREE }
    }

    pub fn is_free(&self) -> bool {
        matches!(self.form, Form::Free)
    }
}

/// Whether `word` is the name of a kind or a field in Talos, and so cannot be a secret.
pub(super) fn is_name_in_table(word: &str) -> bool {
    words().any(|entry| entry.split(':').next() == Some(word))
}

fn words() -> impl Iterator<Item = &'static str> {
    TABLE.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

/// Each section's path, with the names and types of its fields.
type Entries = BTreeMap<&'static str, Vec<(&'static str, &'static str)>>;

fn entries() -> Entries {
    let mut entries = Entries::new();
    let mut section = "";
    for word in words() {
        match word.split_once(':') {
            Some(field) => entries.entry(section).or_default().push(field),
            None => {
                section = word;
                entries.insert(section, Vec::new());
            }
        }
    }
    entries
}

fn schema(spelled: &'static str, path: &str, entries: &Entries) -> Schema {
    let (spelled, item_key) =
        spelled.split_once('/').map_or((spelled, None), |(list, key)| (list, Some(key)));
    let bare = spelled.trim_end_matches(['?', '!']);
    let inside = |open, close| bare.strip_prefix(open)?.strip_suffix(close);
    let form = if let Some(item) = inside('[', ']') {
        Form::List(Box::new(schema(item, &format!("{path}[]"), entries)))
    } else if let Some(value) = inside('<', '>') {
        Form::Map(Box::new(schema(value, &format!("{path}.*"), entries)))
    } else if bare == "{}" {
        let field = |&(name, spelled)| (name, schema(spelled, &format!("{path}.{name}"), entries));
        Form::Section(entries[path].iter().map(field).collect())
    } else {
        named_form(bare)
    };
    let marks = &spelled[bare.len()..];
    Schema { form, presence_matters: marks.contains('?'), replaced: marks.contains('!'), item_key }
}

fn named_form(name: &str) -> Form {
    Form::Scalar(match name {
        "free" => return Form::Free,
        "argument" => return Form::Argument,
        "text" => ScalarType::Text,
        "manifest" => ScalarType::Manifest,
        "action" => ScalarType::Action,
        "base64" => ScalarType::Base64,
        "bool" => ScalarType::Bool,
        "number" => ScalarType::Number,
        "mode" => ScalarType::Mode,
        "duration" => ScalarType::Duration,
        "size" => ScalarType::Size,
        "address" => ScalarType::Address,
        "mac" => ScalarType::Mac,
        "ports" => ScalarType::Ports,
        _ => panic!("the built-in table of fields has the unknown type `{name}`"),
    })
}
