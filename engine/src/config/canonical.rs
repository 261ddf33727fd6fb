//! The canonical form of a config, in which two spellings of the same value are equal.

use std::{collections::BTreeMap, fmt};

use super::{
    node::Node,
    scalar::{self, Value},
    schema::{FREE, Form, ScalarType, Schema},
};

/// What to do with a field that holds an empty list, map or section.
#[derive(Clone, Copy, PartialEq)]
enum Empties {
    Drop,
    Keep,
}

impl Value {
    pub fn of(node: &Node, schema: &Schema) -> Self {
        read(node, schema, Empties::Drop)
    }

    /// Tells `files: []` from no `files`, as Talos does when it compares two decoded configs.
    pub fn with_empties(node: &Node, schema: &Schema) -> Self {
        read(node, schema, Empties::Keep)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        if let Self::Map(map) = self { map.get(key) } else { None }
    }

    pub fn items(&self) -> &[Value] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn zero(schema: &Schema) -> Self {
        match &schema.form {
            Form::Scalar(scalar_type) => scalar_type.zero(),
            Form::Argument => ScalarType::Text.zero(),
            Form::List(_) => Self::List(Vec::new()),
            Form::Map(_) | Form::Section(_) | Form::Free => Self::Map(BTreeMap::new()),
        }
    }
}

/// Whether a known field with this value is as good as left out.
pub(super) fn is_unset(node: &Node, field: &Schema) -> bool {
    read_field(node, field, Empties::Drop).is_none()
}

fn read(node: &Node, schema: &Schema, empties: Empties) -> Value {
    match (node, &schema.form) {
        (Node::Scalar(scalar), Form::Free) => scalar::untyped(scalar),
        _ if node.is_null() => Value::zero(schema),
        (Node::Scalar(scalar), Form::Scalar(scalar_type)) => {
            scalar_type.read(scalar).unwrap_or_else(|| scalar::untyped(scalar))
        }
        (Node::Scalar(scalar), Form::Argument) => ScalarType::Text.read(scalar).unwrap_or(Value::Null),
        (Node::Scalar(scalar), _) => scalar::untyped(scalar),
        (Node::List(values), Form::Argument) => match values.as_slice() {
            [only] => read(only, schema, empties),
            _ => Value::List(values.iter().map(|value| read(value, schema, empties)).collect()),
        },
        (Node::List(items), Form::List(item_schema)) => {
            // Talos skips a null item in a typed list.
            let items = items.iter().filter(|item| !item.is_null());
            Value::List(items.map(|item| read(item, item_schema, empties)).collect())
        }
        (Node::List(items), _) => Value::List(items.iter().map(|item| read(item, &FREE, empties)).collect()),
        (Node::Map(map), _) => {
            let entries = map.iter().filter_map(|(key, value)| {
                let meaning = match schema.field(key.text()) {
                    Some(field) => read_field(value, field, empties)?,
                    None => read(value, schema.child(key.text()), empties),
                };
                Some((key.text().to_owned(), meaning))
            });
            Value::Map(entries.collect())
        }
    }
}

fn read_field(node: &Node, field: &Schema, empties: Empties) -> Option<Value> {
    if node.is_null() {
        return None;
    }
    let meaning = read(node, field, empties);
    let keeps_zero = field.presence_matters || empties == Empties::Keep && !matches!(node, Node::Scalar(_));
    (keeps_zero || meaning != Value::zero(field)).then_some(meaning)
}

impl fmt::Display for Value {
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
