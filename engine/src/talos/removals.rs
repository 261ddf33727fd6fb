//! What a Kubernetes upgrade takes away, and whether a cluster still relies on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use serde::Deserialize;

use crate::{
    config::Config,
    model::{Component, Version, clip, parse_minor},
};

/// What is gone from one minor on.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Removed {
    minor: String,
    flags: BTreeMap<Component, Vec<String>>,
    feature_gates: Vec<String>,
    admission_plugins: Vec<String>,
    /// Gates that can only have this value from now on, until they are removed.
    locked_gates: BTreeMap<String, bool>,
}

static TABLE: LazyLock<Vec<Removed>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../data/removals.json")).expect("the built-in table is valid")
});

fn crossed(from: &Version, to: &Version) -> impl Iterator<Item = &'static Removed> {
    TABLE
        .iter()
        .filter(|removed| parse_minor(&removed.minor).is_some_and(|at| from.minor() < at && at <= to.minor()))
}

/// One sentence for each setting in `config` with which a component would not start on a minor after `from`, up
/// to `to`: a removed flag, feature gate or admission plugin, or a gate that is locked to the other value.
pub fn in_config(config: &Config, from: &Version, to: &Version) -> Vec<String> {
    let mut sentences = Vec::new();
    for removed in crossed(from, to) {
        let mut report = |component: Component, what: String| {
            let minor = &removed.minor;
            sentences
                .push(format!("Kubernetes {minor} {what}, which the machine config sets for {component}"));
        };
        for component in Component::ALL {
            let arguments = config.arguments(component);
            for flag in removed.flags.get(&component).into_iter().flatten() {
                if arguments.contains_key(flag) {
                    report(component, format!("removes the flag --{flag}"));
                }
            }
            for (gate, is_on) in config.feature_gates(component) {
                if removed.feature_gates.contains(&gate) {
                    report(component, format!("removes the feature gate {gate}"));
                } else if removed.locked_gates.get(&gate) == Some(&!is_on) {
                    report(component, format!("no longer allows the feature gate {gate}={is_on}"));
                }
            }
        }
        for plugin in config.admission_plugins() {
            if removed.admission_plugins.contains(&plugin) {
                report(Component::ApiServer, format!("removes the admission plugin {plugin}"));
            }
        }
    }
    sentences
}

/// One sentence for each API that `to` does not serve and that, by an API server's `/metrics`, a client
/// has asked for since that server started.
pub fn requested_apis(metrics: &str, to: &Version) -> Vec<String> {
    let sentences: BTreeSet<String> = metrics.lines().filter_map(|line| requested_api(line, to)).collect();
    sentences.into_iter().collect()
}

fn requested_api(line: &str, to: &Version) -> Option<String> {
    let series = line.trim_start().strip_prefix("apiserver_requested_deprecated_apis{")?;
    let (labels, sample) = series.rsplit_once('}')?;
    // The values are API names, which hold neither commas nor quotes.
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches('"'))
    };
    let (major, removed_in) = parse_minor(label("removed_release")?)?;
    let requested = sample.split_whitespace().next()?.parse::<f64>().ok()? > 0.0;
    if !requested || (major, removed_in) > to.minor() {
        return None;
    }
    let api = format!("{}/{} {}", label("group").unwrap_or_default(), label("version")?, label("resource")?);
    let api = clip(api.trim_start_matches('/'));
    Some(format!("Kubernetes {major}.{removed_in} removes the API {api}, which a client has requested"))
}
