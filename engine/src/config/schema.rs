//! The types of the fields that Talos has, from `data/machine-config-fields.txt`.

use std::{collections::BTreeMap, sync::LazyLock};

const TABLE: &str = include_str!("../../data/machine-config-fields.txt");

/// Also stands for every field and kind that the table lacks.
pub(super) static FREE: Shape = Shape::of(Form::Free);

static KINDS: LazyLock<BTreeMap<&str, Shape>> = LazyLock::new(|| {
    let entries = entries();
    let kinds = entries.keys().filter(|path| !path.contains('.'));
    kinds.map(|kind| (*kind, shape("{}", kind, &entries))).collect()
});

pub(super) struct Shape {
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
    List(Box<Shape>),
    Map(Box<Shape>),
    Section(BTreeMap<&'static str, Shape>),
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

impl Shape {
    const fn of(form: Form) -> Self {
        Self { form, presence_matters: false, replaced: false, item_key: None }
    }

    pub fn of_kind(kind: &str) -> Option<&'static Shape> {
        KINDS.get(kind)
    }

    /// A section's field, if the table has it.
    pub fn field(&self, name: &str) -> Option<&Shape> {
        if let Form::Section(fields) = &self.form { fields.get(name) } else { None }
    }

    /// What is under a key, be it a field or a map's.
    pub fn child(&self, key: &str) -> &Shape {
        match &self.form {
            Form::Map(value) => value,
            _ => self.field(key).unwrap_or(&FREE),
        }
    }

    pub fn item(&self) -> &Shape {
        if let Form::List(item) = &self.form { item } else { &FREE }
    }

    pub fn is_free(&self) -> bool {
        matches!(self.form, Form::Free)
    }
}

/// Whether it is a kind or a field of Talos's, and so no secret.
pub(super) fn is_name_in_table(word: &str) -> bool {
    let mut entries = TABLE.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    entries.any(|entry| entry.split(':').next() == Some(word))
}

/// Each section's path, with the names and types of its fields.
type Entries = BTreeMap<&'static str, Vec<(&'static str, &'static str)>>;

fn entries() -> Entries {
    let mut entries = Entries::new();
    let mut section = "";
    for word in TABLE.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace) {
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

fn shape(spelled: &'static str, path: &str, entries: &Entries) -> Shape {
    let (spelled, item_key) =
        spelled.split_once('/').map_or((spelled, None), |(list, key)| (list, Some(key)));
    let bare = spelled.trim_end_matches(['?', '!']);
    let inside = |open, close| bare.strip_prefix(open)?.strip_suffix(close);
    let form = if let Some(item) = inside('[', ']') {
        Form::List(Box::new(shape(item, &format!("{path}[]"), entries)))
    } else if let Some(value) = inside('<', '>') {
        Form::Map(Box::new(shape(value, &format!("{path}.*"), entries)))
    } else if bare == "{}" {
        let field = |&(name, spelled)| (name, shape(spelled, &format!("{path}.{name}"), entries));
        Form::Section(entries[path].iter().map(field).collect())
    } else {
        named_form(bare)
    };
    let marks = &spelled[bare.len()..];
    Shape { form, presence_matters: marks.contains('?'), replaced: marks.contains('!'), item_key }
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
