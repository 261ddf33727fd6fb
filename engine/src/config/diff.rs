//! Lists the fields whose values differ between two configs, ignoring how they are spelled.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::{
    Config,
    document_id::DocumentId,
    keys::{split_off_keys, valueless_keys},
    path::Path,
    printable::shown_value,
    scalar::Value,
    schema::Schema,
};

/// One changed place. Safe to print and to record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Change {
    /// Such as `machine.network.interfaces[eth0].mtu` or `LinkConfig/eth0.addresses`.
    pub path: String,
    /// added, removed or changed.
    pub kind: ChangeKind,
    /// The old value, if there was one and it is known to be harmless.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The new value, if there is one and it is known to be harmless.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Added,
    Removed,
    Changed,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn printed(value: &Option<String>) -> &str {
            value.as_deref().map_or("(not shown)", |text| if text.is_empty() { "\"\"" } else { text })
        }
        let (path, from, to) = (&self.path, printed(&self.from), printed(&self.to));
        let has_value = self.from.is_some() || self.to.is_some();
        match self.kind {
            ChangeKind::Added if has_value => write!(f, "+ {path}: {to}"),
            ChangeKind::Removed if has_value => write!(f, "- {path}: {from}"),
            ChangeKind::Changed if has_value => write!(f, "~ {path}: {from} -> {to}"),
            ChangeKind::Added => write!(f, "+ {path}"),
            ChangeKind::Removed => write!(f, "- {path}"),
            ChangeKind::Changed => write!(f, "~ {path}"),
        }
    }
}

impl Config {
    /// What changes on the way to `to`. A list is one place, unless its items have names.
    pub fn diff(&self, to: &Config) -> Vec<Change> {
        let mut changes = Vec::new();
        for_each_difference(self, to, &mut |Difference { path, schema, from, to }| {
            let kind = match (from, to) {
                (None, Some(_)) => ChangeKind::Added,
                (Some(_), None) => ChangeKind::Removed,
                _ => ChangeKind::Changed,
            };
            let shown = |value: Option<&Value>| shown_value(&path, schema, value?);
            changes.push(Change { path: path.to_string(), kind, from: shown(from), to: shown(to) });
        });
        changes
    }
}

pub(super) struct Difference<'a> {
    pub path: Path<'a>,
    pub schema: &'a Schema,
    pub from: Option<&'a Value>,
    pub to: Option<&'a Value>,
}

type Report<'r> = dyn FnMut(Difference) + 'r;

pub(super) fn for_each_difference(from: &Config, to: &Config, report: &mut Report) {
    let (old, new) = (contents(from), contents(to));
    let documents = from.documents().chain(to.documents());
    let hidden: Vec<&str> = documents
        .flat_map(|document| {
            [valueless_keys(&document.body), split_off_keys(&document.body, document.id.schema())].concat()
        })
        .map(|key| key.text())
        .collect();
    for id in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        descend(
            Difference {
                path: Path::new(id).hiding(&hidden),
                schema: id.schema(),
                from: old.get(id),
                to: new.get(id),
            },
            report,
        );
    }
    let old_order = from.authorizers().map(|document| &document.id).filter(|id| new.contains_key(id));
    let new_order = to.authorizers().map(|document| &document.id).filter(|id| old.contains_key(id));
    for (_, moved) in old_order.zip(new_order).filter(|(was, is)| was != is) {
        report(Difference {
            path: Path::new(moved),
            schema: moved.schema(),
            from: old.get(moved),
            to: new.get(moved),
        });
    }
}

/// Each document in canonical form, without `apiVersion`, `kind` and `name`, which its id already holds.
fn contents(config: &Config) -> BTreeMap<&DocumentId, Value> {
    let documents = config.documents().map(|document| {
        let mut meaning = document.canonical();
        if let (Value::Map(fields), false) = (&mut meaning, document.id.is_v1alpha1()) {
            fields.retain(|field, value| !(document.id.is_header(field) && value.text().is_some()));
        }
        (&document.id, meaning)
    });
    documents.collect()
}

fn descend(at: Difference, report: &mut Report) {
    if at.from == at.to {
        return;
    }
    if let (Some(old), Some(new)) = (keys(at.from), keys(at.to))
        && !(old.is_empty() && new.is_empty())
    {
        for key in old.union(&new) {
            let (from, to) = (at.from.and_then(|map| map.get(key)), at.to.and_then(|map| map.get(key)));
            descend(Difference { path: at.path.key(key), schema: at.schema.child(key), from, to }, report);
        }
    } else if let (Some(old), Some(new)) = (named_items(at.from, at.schema), named_items(at.to, at.schema))
        && !(old.is_empty() && new.is_empty())
    {
        for name in old.keys().chain(new.keys()).collect::<IndexSet<_>>() {
            let (from, to) = (old.get(name).copied(), new.get(name).copied());
            descend(Difference { path: at.path.named(name), schema: at.schema.item(), from, to }, report);
        }
        let kept = old.keys().filter(|name| new.contains_key(*name));
        if !kept.eq(new.keys().filter(|name| old.contains_key(*name))) {
            report(at);
        }
    } else {
        report(at);
    }
}

/// `None` for anything but a map or nothing.
fn keys(value: Option<&Value>) -> Option<BTreeSet<&str>> {
    match value {
        None => Some(BTreeSet::new()),
        Some(Value::Map(map)) => Some(map.keys().map(String::as_str).collect()),
        Some(_) => None,
    }
}

/// `None` unless every item has a name of its own.
fn named_items<'a>(list: Option<&'a Value>, schema: &Schema) -> Option<IndexMap<&'a str, &'a Value>> {
    let key = schema.item_key?;
    let items = match list {
        None => &[][..],
        Some(Value::List(items)) => items,
        Some(_) => return None,
    };
    let named = items.iter().map(|item| match item.get(key)? {
        Value::Text(name) | Value::Number(name) => Some((name.as_str(), item)),
        _ => None,
    });
    named.collect::<Option<IndexMap<_, _>>>().filter(|named| named.len() == items.len())
}
