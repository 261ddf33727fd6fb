//! A config with its spelling taken away: the canonical form.

use std::{collections::BTreeMap, fmt};

use super::{
    node::Node,
    schema::{FREE, Form, ScalarType, Shape},
    spelling::{self, Meaning},
};

/// What to do with a field that holds an empty list, map or section.
#[derive(Clone, Copy, PartialEq)]
enum Empties {
    Drop,
    Keep,
}

impl Meaning {
    pub fn of(node: &Node, shape: &Shape) -> Self {
        read(node, shape, Empties::Drop)
    }

    /// Tells `files: []` from no `files`, as Talos does when it compares two decoded configs.
    pub fn with_empties(node: &Node, shape: &Shape) -> Self {
        read(node, shape, Empties::Keep)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Meaning> {
        if let Self::Map(map) = self { map.get(key) } else { None }
    }

    pub fn items(&self) -> &[Meaning] {
        if let Self::List(items) = self { items } else { &[] }
    }

    fn zero(shape: &Shape) -> Self {
        match &shape.form {
            Form::Scalar(scalar_type) => scalar_type.zero(),
            Form::Argument => ScalarType::Text.zero(),
            Form::List(_) => Self::List(Vec::new()),
            Form::Map(_) | Form::Section(_) | Form::Free => Self::Map(BTreeMap::new()),
        }
    }
}

/// Whether a known field with this value is as good as left out.
pub(super) fn is_unset(node: &Node, field: &Shape) -> bool {
    read_field(node, field, Empties::Drop).is_none()
}

fn read(node: &Node, shape: &Shape, empties: Empties) -> Meaning {
    match (node, &shape.form) {
        (Node::Scalar(scalar), Form::Free) => spelling::untyped(scalar),
        _ if node.is_null() => Meaning::zero(shape),
        (Node::Scalar(scalar), Form::Scalar(scalar_type)) => {
            scalar_type.read(scalar).unwrap_or_else(|| spelling::untyped(scalar))
        }
        (Node::Scalar(scalar), Form::Argument) => ScalarType::Text.read(scalar).unwrap_or(Meaning::Null),
        (Node::Scalar(scalar), _) => spelling::untyped(scalar),
        (Node::List(values), Form::Argument) => match values.as_slice() {
            [only] => read(only, shape, empties),
            _ => Meaning::List(values.iter().map(|value| read(value, shape, empties)).collect()),
        },
        (Node::List(items), Form::List(item_shape)) => {
            // Talos skips a null item in a typed list.
            let items = items.iter().filter(|item| !item.is_null());
            Meaning::List(items.map(|item| read(item, item_shape, empties)).collect())
        }
        (Node::List(items), _) => {
            Meaning::List(items.iter().map(|item| read(item, &FREE, empties)).collect())
        }
        (Node::Map(map), _) => {
            let entries = map.iter().filter_map(|(key, value)| {
                let meaning = match shape.field(key.text()) {
                    Some(field) => read_field(value, field, empties)?,
                    None => read(value, shape.child(key.text()), empties),
                };
                Some((key.text().to_owned(), meaning))
            });
            Meaning::Map(entries.collect())
        }
    }
}

fn read_field(node: &Node, field: &Shape, empties: Empties) -> Option<Meaning> {
    if node.is_null() {
        return None;
    }
    let meaning = read(node, field, empties);
    let keeps_zero = field.presence_matters || empties == Empties::Keep && !matches!(node, Node::Scalar(_));
    (keeps_zero || meaning != Meaning::zero(field)).then_some(meaning)
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quoted = |text: &str| serde_json::to_string(text).map_err(|_| fmt::Error);
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(digits) => f.write_str(digits),
            Self::Text(text) => f.write_str(&quoted(text)?),
            Self::Binary(base64) => write!(f, "binary{}", quoted(base64)?),
            Self::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Map(map) => {
                f.write_str("{")?;
                for (index, (key, value)) in map.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(index), quoted(key)?)?;
                }
                f.write_str("}")
            }
        }
    }
}
