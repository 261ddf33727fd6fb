//! Merges a patch's document into a config's, by talosctl's rules.

use std::collections::BTreeMap;

use super::{
    ConfigError,
    canonical::is_unset,
    node::Node,
    path::Path,
    scalar::Value,
    schema::{Form, ScalarType, Schema},
};

/// Identifies an interface that has no name.
const DEVICE_SELECTOR: &str = "deviceSelector";

pub(super) fn merge(base: &mut Node, patch: &Node, schema: &Schema) {
    match (base, patch) {
        (base, _) if base.is_null() => *base = patch.clone(),
        (_, Node::Scalar(_)) if changes_nothing(patch, schema) => {}
        (_, Node::Map(map)) if map.is_empty() => {}
        (base, _) if schema.replaced || matches!(schema.form, Form::Argument) => *base = patch.clone(),
        (Node::Map(map), Node::Map(patch)) => {
            for (key, value) in patch {
                match map.get_mut(key) {
                    Some(existing) => merge(existing, value, schema.child(key.text())),
                    None if is_left_out(key.text(), value, schema) => {}
                    // Repeats within the patch merge with each other, even where the list is new.
                    None if schema.child(key.text()).item_key.is_some() => {
                        let mut items = Vec::new();
                        merge_items(&mut items, value.items(), schema.child(key.text()));
                        map.insert(key.clone(), Node::List(items));
                    }
                    None => drop(map.insert(key.clone(), value.clone())),
                }
            }
        }
        (Node::List(items), Node::List(patch)) => merge_items(items, patch, schema),
        (base, _) => *base = patch.clone(),
    }
}

/// Whether talosctl would not write this field. It does write empty sections, and Talos tells those from
/// absent ones when it decides about a reboot.
pub(super) fn is_left_out(name: &str, value: &Node, section: &Schema) -> bool {
    let is_section = |field: &Schema| matches!((&field.form, value), (Form::Section(_), Node::Map(_)));
    section.field(name).is_some_and(|field| !is_section(field) && is_unset(value, field))
}

/// talosctl ignores a zero value in a patch, as it cannot tell it from an absent field. It does apply `false`.
fn changes_nothing(scalar: &Node, schema: &Schema) -> bool {
    match Value::of(scalar, schema) {
        _ if scalar.is_null() => true,
        Value::Bool(_) => false,
        Value::Text(text) if schema.is_free() => text.is_empty(),
        Value::Number(digits) if schema.is_free() => digits == "0",
        _ => is_unset(scalar, schema),
    }
}

fn merge_items(items: &mut Vec<Node>, patch: &[Node], list: &Schema) {
    let mut positions = BTreeMap::new();
    for (position, item) in items.iter().enumerate() {
        for identity in identities(item, list) {
            positions.entry(identity).or_insert(position);
        }
    }
    for item in patch {
        let found = identities(item, list).next().and_then(|identity| positions.get(&identity).copied());
        let position = found.unwrap_or(items.len());
        match items.get_mut(position) {
            Some(existing) => merge(existing, item, list.item()),
            None => items.push(item.clone()),
        }
        for identity in identities(item, list) {
            positions.entry(identity).or_insert(position);
        }
    }
}

/// The fields by which a patch can find this list item, with their values. A patch uses the first that it has.
pub(super) fn identities(item: &Node, list: &Schema) -> impl Iterator<Item = (&'static str, Value)> {
    let fields = list.item_key.into_iter().flat_map(|key| [key, DEVICE_SELECTOR]);
    fields.filter_map(|name| {
        let (value, field) = (item.get(name)?, list.item().field(name)?);
        let meaning = Value::of(value, field);
        // talosctl compares `physical` by its address in memory, so such selectors never match.
        (!is_unset(value, field) && meaning.get("physical").is_none()).then_some((name, meaning))
    })
}

/// Refuses a value that Talos could not decode into its field. Unknown fields take anything.
pub(super) fn check_types<'a>(node: &'a Node, schema: &Schema, path: &Path<'a>) -> Result<(), ConfigError> {
    let expected = match (node, &schema.form) {
        _ if node.is_null() => return Ok(()),
        (_, Form::Free) | (Node::Scalar(_), Form::Argument) => return Ok(()),
        (Node::Scalar(scalar), Form::Scalar(scalar_type)) if scalar_type.read(scalar).is_some() => {
            return Ok(());
        }
        (Node::List(values), Form::Argument)
            if values.iter().all(|value| matches!(value, Node::Scalar(_))) =>
        {
            return Ok(());
        }
        (Node::List(items), Form::List(item_schema)) => {
            let mut items = items.iter().enumerate();
            return items.try_for_each(|(index, item)| check_types(item, item_schema, &path.index(index)));
        }
        (Node::Map(map), Form::Map(_) | Form::Section(_)) => {
            return map.iter().try_for_each(|(key, value)| {
                check_types(value, schema.child(key.text()), &path.key(key.text()))
            });
        }
        (_, Form::Scalar(scalar_type)) => scalar_type.expectation(),
        (_, Form::Argument) => ScalarType::Text.expectation(),
        (_, Form::List(_)) => "expected a list",
        (_, Form::Map(_) | Form::Section(_)) => "expected a map",
    };
    Err(ConfigError::WrongType(expected).at(path))
}
