//! The table `data/machine-config-effects.yaml`: what a change of each field does, and which values are refused.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use super::path::depth_below;
use crate::model::{Role, Version, yaml};

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let documents = yaml::documents(include_bytes!("../../data/machine-config-effects.yaml"));
    documents.expect("the built-in table is valid").remove(0)
});

/// Stands for every change that the table does not classify.
pub(super) static UNCLASSIFIED: LazyLock<Class> = LazyLock::new(|| Class {
    effects: vec![Effect::Reboot, Effect::Network, Effect::Kubelet, Effect::StaticPods],
    guard: Some(
        "This driftlog does not know the setting, so it cannot tell what the change would do.".into(),
    ),
    ..Class::default()
});

/// The comments in the data file explain its fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    pub changes: Vec<Class>,
    pub refused: Vec<Rule>,
    pub replaces: BTreeMap<String, Vec<String>>,
}

/// Fields whose changes have the same effects.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct Class {
    pub fields: Vec<String>,
    pub effects: Vec<Effect>,
    pub guard: Option<String>,
    pub unless: Option<Exception>,
    pub whole_document: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Effect {
    Reboot,
    #[serde(rename = "reboot-before-1.14")]
    RebootOnOlderTalos,
    RebootUnlessAdded,
    Staged,
    Network,
    Kubelet,
    #[serde(rename = "apiserver")]
    ApiServer,
    ControllerManager,
    Scheduler,
    StaticPods,
}

/// What makes a change of a guarded field harmless.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Exception {
    SameValue,
    SameHostname,
    StaticHostname,
    SameIssuer,
    SecretsStayReadable,
    VolumeStillOpens,
    EtcdReadsItsData,
    NoNewCni,
    DocumentIsNew,
}

/// Values that are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub fields: Vec<String>,
    pub when: Condition,
    pub fails: Failure,
    pub since: Option<String>,
    pub until: Option<String>,
    pub role: Option<Role>,
    pub why: String,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Condition {
    Present,
    /// None of the rule's fields is set.
    Missing,
    /// The field is set, and so is this other one.
    Beside(String),
    HasKey(Vec<String>),
    HasList,
    OneOf(Vec<String>),
    Contains(String),
    OlderThan(Version),
    NotASubnet,
    BadFileOperation,
    CreatesOutsideVar,
    SecondCriCustomization,
    NoDefaultAuthorizers,
    AutoAndHostname,
    NoInstallDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Failure {
    Boot,
    Validation,
    Install,
}

/// Of the classes that `is_candidate` takes, the one with the longest field that contains `parts`.
pub(super) fn class_of(parts: &[&str], is_candidate: impl Fn(&Class) -> bool) -> Option<&'static Class> {
    let candidates = TABLE.changes.iter().filter(|class| is_candidate(class));
    let matches = candidates.flat_map(|class| {
        class.fields.iter().filter_map(move |field| Some((depth_below(parts, field)?, class)))
    });
    matches.min_by_key(|(depth, _)| *depth).map(|(_, class)| class)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::config::schema::{Form, KINDS, Schema};

    fn leaves<'a>(schema: &'a Schema, parts: Vec<&'a str>) -> Vec<Vec<&'a str>> {
        let below = |key| [&parts[..], &[key]].concat();
        match &schema.form {
            Form::Section(fields) if !fields.is_empty() => {
                fields.iter().flat_map(|(key, field)| leaves(field, below(*key))).collect()
            }
            Form::List(item) => leaves(item, parts),
            Form::Map(value) => leaves(value, below("*")),
            _ => vec![parts],
        }
    }

    fn all_fields() -> Vec<Vec<&'static str>> {
        let start = |kind| if kind == "v1alpha1" { Vec::new() } else { vec![kind] };
        KINDS.iter().flat_map(|(kind, schema)| leaves(schema, start(*kind))).collect()
    }

    #[test]
    fn every_field_of_every_kind_is_classified() {
        let fields = all_fields();
        assert!(fields.len() > 800);
        // A document's name identifies it, so a new name is another document.
        let unclassified = fields.iter().filter(|parts| {
            let is_name = parts[1..] == ["name"];
            class_of(parts, |class| is_name || !class.whole_document).is_none()
        });
        assert_eq!(Vec::from_iter(unclassified), [&[""; 0]; 0]);
    }

    #[test]
    fn the_table_names_only_fields_that_talos_has_and_classifies_each_once() {
        let known = all_fields();
        let mut named = BTreeSet::new();
        for class in &TABLE.changes {
            assert!(class.guard.is_some() || class.unless.is_none(), "{:?}", class.fields);
            for field in &class.fields {
                assert!(named.insert((field, class.whole_document)), "{field} is there twice");
            }
        }
        let refused = TABLE.refused.iter().flat_map(|rule| &rule.fields);
        let replaced = TABLE.replaces.keys().chain(TABLE.replaces.values().flatten());
        for field in named.into_iter().map(|(field, _)| field).chain(refused).chain(replaced) {
            let is_start_of = |parts: &Vec<&str>| {
                let mut parts = parts.iter();
                field.split('.').all(|key| parts.next().is_some_and(|part| [key, "*"].contains(part)))
            };
            assert!(known.iter().any(is_start_of), "Talos has no {field}");
        }
    }
}
