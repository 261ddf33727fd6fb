//! What a config passes to the Kubernetes components, for checks before an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use super::{Config, node::Node};
use crate::model::Component;

impl Config {
    /// A component's `extraArgs`: each flag's name, without dashes, and its values.
    pub fn arguments(&self, of: Component) -> BTreeMap<String, Vec<String>> {
        let mut arguments = BTreeMap::new();
        for (name, value) in self.settings(of, "extraArgs", "extraArgs").flat_map(Node::entries) {
            let values = if let Node::List(values) = value { values } else { std::slice::from_ref(value) };
            let texts = values.iter().map(|value| value.text().unwrap_or_default().to_owned());
            arguments.insert(name.text().trim_start_matches('-').to_owned(), texts.collect());
        }
        arguments
    }

    /// The sorted names of the gates that a component's arguments or configuration turn on or off.
    pub fn feature_gates(&self, of: Component) -> Vec<String> {
        let in_section =
            if of == Component::Kubelet { "extraConfig.featureGates" } else { "config.featureGates" };
        let configured = self.settings(of, in_section, "config.featureGates").flat_map(Node::entries);
        let mut gates: BTreeSet<String> = configured.map(|(gate, _)| gate.text().to_owned()).collect();
        for setting in self.listed_in_argument(of, "feature-gates") {
            // The full form is `COMPONENT:GATE=true`.
            let gate = setting.split('=').next().and_then(|gate| gate.rsplit(':').next());
            gates.extend(gate.map(|gate| gate.trim().to_owned()));
        }
        gates.into_iter().collect()
    }

    /// The sorted names of the admission plugins that are enabled by argument or given a configuration.
    pub fn admission_plugins(&self) -> Vec<String> {
        let in_section = self.v1alpha1.body.items_at("cluster.apiServer.admissionControl");
        let configured = in_section.iter().chain(self.of_kind("KubeAdmissionControlConfig"));
        let mut plugins = self.listed_in_argument(Component::ApiServer, "enable-admission-plugins");
        plugins.extend(configured.filter_map(|plugin| plugin.text_at("name")).map(str::to_owned));
        plugins.into_iter().collect()
    }

    fn listed_in_argument(&self, of: Component, flag: &str) -> BTreeSet<String> {
        let values = self.arguments(of).remove(flag).unwrap_or_default();
        let items = values.iter().flat_map(|value| value.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    /// A field from the component's v1alpha1 section, then from its own document.
    fn settings(&self, of: Component, in_section: &str, in_document: &str) -> impl Iterator<Item = &Node> {
        let old = self.v1alpha1.body.at(of.section()).and_then(|section| section.at(in_section));
        old.into_iter().chain(self.of_kind(of.kind()).filter_map(move |body| body.at(in_document)))
    }
}
