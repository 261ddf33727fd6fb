//! Finds input that matches nothing, and nodes that are not being checked.

use crate::{
    decide::context::{Decision, View},
    log::{Event, Hold, Warning},
    model::{Component, NodeFacts, clip, same_text},
    spec::{DriftMode, Selector},
    state::Node,
    talos::{Installer, Refusal},
};

pub fn record(view: &View, decision: &mut Decision) {
    // With a part of the cluster out of sight, a selector could seem to match nothing.
    if !view.can_plan() || view.kubernetes.is_none() || view.cluster.deletion.is_some() {
        return;
    }
    let mut warnings = view.readings.warnings.clone();
    for (field, selector) in selectors(view).chain(config_selectors(view)) {
        let unknown: Vec<&String> = selector.names.iter().filter(|name| !is_known(view, name)).collect();
        if unknown.is_empty() && !matches_a_node(view, selector) {
            warnings.push(Warning::SelectorMatchesNothing { field: field.clone() });
        }
        warnings.extend(
            unknown.into_iter().map(|name| Warning::UnknownNode { field: field.clone(), name: clip(name) }),
        );
    }
    let foreign =
        Vec::from_iter(view.kubernetes.iter().flat_map(|found| found.foreign_nodes.keys().cloned()));
    warnings.extend((!foreign.is_empty()).then_some(Warning::NotTalos { nodes: foreign }));
    let excluded = Vec::from_iter(view.cluster.excluded.iter().cloned());
    warnings.extend((!excluded.is_empty()).then_some(Warning::Excluded { nodes: excluded }));
    warnings.extend(unchecked_configs(view));
    let runs_proxy =
        || view.cluster.nodes.values().any(|node| node.facts.components.contains_key(&Component::Proxy));
    if view.cluster.spec.kubernetes_version.is_some() && view.manages_proxy() == Some(false) && runs_proxy() {
        warnings.push(Warning::ProxyNotManaged);
    }
    let nodes = with_another_schematic_in_config(view);
    warnings.extend((!nodes.is_empty()).then_some(Warning::OtherSchematicInConfig { nodes }));
    warnings.sort();
    warnings.dedup();
    if warnings != view.cluster.warnings {
        decision.record(Event::WarningsChanged { warnings }, view.cluster.declared);
    }
}

/// The names of the nodes that have a [`schematic_conflict`], sorted.
fn with_another_schematic_in_config(view: &View) -> Vec<String> {
    let (mut names, mut parsed, mut schematic) = (Vec::new(), "", None);
    for node in view.cluster.nodes.values() {
        let Some(image) = &node.facts.install_image else { continue };
        // Most nodes have the same image, so it is parsed again only when it differs.
        if !same_text(image, parsed) {
            (parsed, schematic) = (image, Installer::schematic_in(image));
        }
        if schematic.is_some_and(|configured| schematic_conflict(view, node, configured).is_some()) {
            names.push(node.facts.name.clone());
        }
    }
    names.sort();
    names
}

/// The refusal if the schematic of the `configured` install image is neither what the node runs nor what it is to run.
pub fn schematic_conflict(view: &View, node: &Node, configured: &str) -> Option<Refusal> {
    let running = node.facts.build.schematic_or_empty();
    if same_text(configured, running) {
        return None;
    }
    let target =
        view.wanted(node, None)?.schematic.map_or_else(|| running.to_owned(), |schematic| schematic.0);
    (configured != target).then(|| Refusal::SchematicConflict { configured: configured.to_owned(), target })
}

fn config_selectors<'a>(view: &View<'a>) -> impl Iterator<Item = (String, &'a Selector)> {
    let spec = &view.cluster.spec;
    let patches = spec.machine_config.patch_sources().map(|(field, source)| (field, &source.selector));
    let ignored = spec.drift.ignore.iter().enumerate();
    let ignored = ignored.map(|(index, rule)| (format!("drift.ignore[{index}]"), &rule.selector));
    patches
        .chain(ignored)
        .filter_map(|(field, selector)| Some((format!("{field}.selector"), selector.as_ref()?)))
}

fn selectors<'a>(view: &View<'a>) -> impl Iterator<Item = (String, &'a Selector)> {
    let overrides = view.cluster.spec.overrides.iter().enumerate();
    let excluded = view.rollout().exclude.iter().enumerate();
    overrides
        .map(|(index, rule)| (format!("overrides[{index}].selector"), &rule.selector))
        .chain(excluded.map(|(index, selector)| (format!("rollout.exclude[{index}]"), selector)))
}

/// The names in overrides that no node has, or is about to have.
pub fn unknown_override_names(view: &View) -> Vec<String> {
    let names = view.cluster.spec.overrides.iter().flat_map(|rule| &rule.selector.names);
    names.filter(|name| !is_known(view, name)).map(|name| clip(name)).collect()
}

fn is_known(view: &View, name: &String) -> bool {
    view.kubernetes_node(name).is_some() || view.node_named(name).is_some() || view.cluster.is_adding(name)
}

fn matches_a_node(view: &View, selector: &Selector) -> bool {
    let mut nodes = view.index.registered.iter();
    nodes.any(|(name, node)| selector.matches(name, node.role, Some(&node.labels)) == Some(true))
}

fn unchecked_configs(view: &View) -> Vec<Warning> {
    let (nodes, mode) = (view.cluster.nodes.values().map(|node| &node.facts), view.cluster.spec.drift.config);
    let declared = match &view.readings.declared_config {
        Some(Ok(declared)) if mode != DriftMode::Ignore => Some(declared),
        // Many clusters declare no config at all, so that gets a warning only with `drift.config: correct`.
        None if mode == DriftMode::Correct => None,
        _ => return Vec::new(),
    };
    let is_unchecked = |facts: &&NodeFacts| declared.is_none_or(|all| !all.covers(&facts.name, facts.role));
    let mut unchecked: Vec<String> =
        nodes.clone().filter(is_unchecked).map(|facts| facts.name.clone()).collect();
    unchecked.sort();
    let mut warnings =
        Vec::from_iter((!unchecked.is_empty()).then_some(Warning::NoConfigDeclared { nodes: unchecked }));
    if let Some(declared) = declared {
        let mut without_base =
            Vec::from_iter(nodes.clone().filter(|facts| declared.misses_base(&facts.name, facts.role)));
        without_base.sort_by_key(|facts| &facts.name);
        warnings.extend(without_base.first().map(|first| Warning::BaseMissing {
            role: first.role,
            nodes: without_base.iter().map(|facts| facts.name.clone()).collect(),
        }));
        for facts in nodes {
            warnings.extend(declared.warnings_for(&facts.name, facts.role, &facts.build.talos));
        }
    }
    warnings
}

/// A misspelt name in `rollout.exclude` would leave the node that was meant unprotected.
pub fn unknown_exclusions(view: &View) -> Option<Hold> {
    let names = view.rollout().exclude.iter().flat_map(|selector| &selector.names);
    let unknown = names.filter(|name| !is_known(view, name) && !view.cluster.departed.contains(*name));
    let names: Vec<String> = unknown.map(|name| clip(name)).collect();
    (!names.is_empty()).then_some(Hold::ExclusionNamesNoNode { names })
}

pub fn unknown_overrides(view: &View) -> Option<Hold> {
    let names = unknown_override_names(view);
    (!names.is_empty()).then_some(Hold::OverrideNamesNoNode { names })
}
