//! What a config passes to the kernel, etcd and the Kubernetes components, for checks before an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use super::{Config, node::Node};
use crate::model::{Component, Version, version_of};

impl Config {
    pub(crate) fn kernel_args(&self) -> Vec<String> {
        let entries = self
            .install_section()
            .and_then(|install| install.get("extraKernelArgs"))
            .map_or(&[][..], Node::items);
        entries.iter().filter_map(Node::text).map(str::to_owned).collect()
    }

    /// Whether GRUB gets the command line that is built into the image, and not one made from the config.
    pub(crate) fn takes_cmdline_from_image(&self, installer: &Version) -> bool {
        let install = self.install_section();
        install.and_then(|install| install.get("grubUseUKICmdline")?.text()).is_some_and(is_on)
            || self.of_kind(Component::Installer.kind()).next().is_some()
            || (installer.minor() >= (1, 14) && install.is_none())
    }

    fn install_section(&self) -> Option<&Node> {
        self.v1alpha1.body.get("machine")?.get("install")
    }

    /// The version in `cluster.etcd.image`, if that is set.
    pub(crate) fn etcd_version(&self) -> Option<Version> {
        version_of(self.v1alpha1.body.text_at("cluster.etcd.image")?)
    }

    /// A component's `extraArgs`: each flag's name and its values. Kubernetes reads `_` in a name as `-`.
    pub fn arguments(&self, of: Component) -> BTreeMap<String, Vec<String>> {
        let mut arguments = BTreeMap::new();
        for (name, value) in self.settings(of, "extraArgs", "extraArgs").flat_map(Node::entries) {
            let values = if let Node::List(values) = value { values } else { std::slice::from_ref(value) };
            let texts = values.iter().map(|value| value.text().unwrap_or_default().to_owned());
            arguments.insert(name.text().trim_start_matches('-').replace('_', "-"), texts.collect());
        }
        arguments
    }

    /// The feature gates that a component's arguments or configuration set, and whether each is turned on.
    pub fn feature_gates(&self, of: Component) -> BTreeMap<String, bool> {
        let in_section =
            if of == Component::Kubelet { "extraConfig.featureGates" } else { "config.featureGates" };
        let mut gates = BTreeMap::new();
        for (gate, value) in self.settings(of, in_section, "config.featureGates").flat_map(Node::entries) {
            gates.insert(gate.text().to_owned(), value.text().is_some_and(is_on));
        }
        for setting in self.listed_in_argument(of, "feature-gates") {
            // The full form is `COMPONENT:GATE=true`.
            let (gate, value) = setting.split_once('=').unwrap_or((&setting, ""));
            gates.insert(gate.rsplit(':').next().unwrap_or(gate).trim().to_owned(), is_on(value));
        }
        gates
    }

    /// The sorted names of the admission plugins that are enabled, disabled or given a configuration.
    pub fn admission_plugins(&self) -> Vec<String> {
        let in_section = self.v1alpha1.body.items_at("cluster.apiServer.admissionControl");
        let configured = in_section.iter().chain(self.of_kind("KubeAdmissionControlConfig"));
        let mut plugins: BTreeSet<String> =
            configured.filter_map(|plugin| plugin.text_at("name")).map(str::to_owned).collect();
        for flag in ["enable-admission-plugins", "disable-admission-plugins"] {
            plugins.extend(self.listed_in_argument(Component::ApiServer, flag));
        }
        plugins.into_iter().collect()
    }

    fn listed_in_argument(&self, of: Component, flag: &str) -> Vec<String> {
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

fn is_on(value: &str) -> bool {
    ["1", "t", "true", "y", "yes", "on"].contains(&value.trim().to_lowercase().as_str())
}
