//! Says which parts of the machine config driftlog does not enforce.

use std::collections::{BTreeMap, BTreeSet};

use super::{Condition, Truth};
use crate::{model::list, spec::DriftMode, state::Cluster};

impl Cluster {
    /// `None` if all that is declared is a whole config, with no path ignored.
    pub(super) fn enforcement_condition(&self) -> Option<Condition> {
        let declared = self.config.as_ref().filter(|_| self.spec.drift.config != DriftMode::Ignore)?;
        // A base always has a v1alpha1 document.
        let has_base = |role| declared.documents.contains(&format!("{role}: v1alpha1"));
        let source = &self.spec.machine_config;
        let lacks_bases = source.patches.is_some()
            && source.command.is_empty()
            && self.nodes.values().any(|node| {
                !has_base(node.facts.role.to_string())
                    && (!has_base(node.facts.name.clone()) || !node.owned.is_empty())
            });
        let mut sentences = Vec::new();
        if lacks_bases {
            let only = "only what the patches say is enforced. Other fields are watched for changes, but not enforced";
            sentences.push(only.to_owned());
        }
        let mut left = BTreeMap::<&String, BTreeSet<&String>>::new();
        for node in self.nodes.values() {
            for value in node.owned.values().filter(|value| value.left) {
                left.entry(&value.path).or_default().insert(&node.facts.name);
            }
        }
        if !left.is_empty() {
            let places =
                left.into_iter().map(|(path, nodes)| format!("{path} ({})", list(&Vec::from_iter(nodes))));
            let places = list(&Vec::from_iter(places));
            sentences.push(format!(
                "These are no longer in the patches, and stay because driftlog did not set the node's value: {places}"
            ));
        }
        let ignored = Vec::from_iter(self.spec.drift.ignore.iter().map(|rule| &rule.path));
        if !ignored.is_empty() {
            sentences.push(format!("drift.ignore excludes these fields: {}", list(&ignored)));
        }
        (!sentences.is_empty()).then(|| Condition {
            kind: "ConfigEnforced".into(),
            status: Truth::False,
            reason: if lacks_bases { "PatchesOnly" } else { "PathsIgnored" }.into(),
            message: sentences.join(". "),
        })
    }
}
