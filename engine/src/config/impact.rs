//! What applying a config would do to a node, by the table in `data/machine-config-effects.yaml`.

use std::collections::BTreeSet;

use super::{
    Config,
    diff::{Difference, for_each_difference},
    effects::{Class, Effect, TABLE, UNCLASSIFIED, class_of},
    guards::is_guarded,
    path::Path,
    scalar::Value,
};
use crate::model::{Component, Minor, Version};

/// The first Talos that accepts every change without a reboot, whether or not it takes effect.
const ACCEPTS_EVERYTHING: Minor = (1, 14);

/// The changed paths that call for care, spelled as [`Config::diff`] spells them, and what restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Impact {
    /// These take effect only after a reboot.
    pub reboot: Vec<String>,
    /// These could cut the node off.
    pub network: Vec<String>,
    /// These need a person's `allow`. [`guard_reason`](super::guard_reason) says why.
    pub guarded: Vec<String>,
    /// The static pods whose settings change, and which therefore restart. A worker has none. A setting that
    /// only moves to another document counts too, although the pod may then stay as it is.
    pub static_pods: BTreeSet<Component>,
    /// Whether the kubelet's settings change, so that it restarts.
    pub restarts_kubelet: bool,
}

pub fn impact(live: &Config, wanted: &Config, talos: &Version) -> Impact {
    let is_older_talos = talos.minor() < ACCEPTS_EVERYTHING;
    // Up to 1.13, even the features that can change at once cannot if only one side has the section.
    let features_appear = is_older_talos && live.has("machine.features") != wanted.has("machine.features");
    let mut impact = Impact::default();
    for_each_difference(live, wanted, &mut |difference| {
        let (class, path) = classify(&difference.path, live, wanted);
        if features_appear && path.is_within(&["machine.features"]) {
            add(&mut impact.reboot, &path);
        }
        for effect in &class.effects {
            match effect {
                Effect::Staged | Effect::RebootOnOlderTalos if !is_older_talos => {}
                Effect::RebootUnlessAdded if only_adds(&difference, live) => {}
                Effect::Reboot | Effect::Staged | Effect::RebootOnOlderTalos | Effect::RebootUnlessAdded => {
                    add(&mut impact.reboot, &path);
                }
                Effect::Network => add(&mut impact.network, &path),
                Effect::Kubelet => impact.restarts_kubelet = true,
                Effect::ApiServer => impact.static_pods.extend([Component::ApiServer]),
                Effect::ControllerManager => impact.static_pods.extend([Component::ControllerManager]),
                Effect::Scheduler => impact.static_pods.extend([Component::Scheduler]),
                Effect::StaticPods => {
                    impact.static_pods.extend([
                        Component::ApiServer,
                        Component::ControllerManager,
                        Component::Scheduler,
                    ]);
                }
            }
        }
        if is_guarded(class, &path, live, wanted, talos) {
            add(&mut impact.guarded, &path);
        }
    });
    if wanted.is_control_plane() == Some(false) {
        impact.static_pods.clear();
    }
    impact
}

/// The class of the change at `path`, and the path to report: the document's, if the class is for all of it.
fn classify<'a>(path: &Path<'a>, live: &Config, wanted: &Config) -> (&'static Class, Path<'a>) {
    let (id, parts) = (path.document(), path.parts());
    if !path.is_in_schema() {
        return (&UNCLASSIFIED, path.clone());
    }
    let comes_or_goes = live.document(id).is_none() || wanted.document(id).is_none();
    match class_of(&parts, |class| comes_or_goes && class.whole_document) {
        Some(class) => (class, Path::new(id)),
        None => (class_of(&parts, |class| !class.whole_document).unwrap_or(&UNCLASSIFIED), path.clone()),
    }
}

/// The differences in one document come in a row, so a repeat can only be the last path.
fn add(paths: &mut Vec<String>, path: &Path) {
    let path = path.to_string();
    if paths.last() != Some(&path) {
        paths.push(path);
    }
}

/// Whether the difference is a new document, or a list that keeps all of its items.
fn only_adds(Difference { path, from, to, .. }: &Difference, live: &Config) -> bool {
    if !path.is_in_v1alpha1() {
        return live.document(path.document()).is_none();
    }
    let kept = to.map_or(&[][..], Value::items);
    from.is_none_or(|old| old.items().iter().all(|item| kept.contains(item)))
}

/// Whether Talos would answer NO_REBOOT and TRY with InvalidArgument.
///
/// Talos compares more strictly than [`Config::diff`]: to it, `files: []` differs from no `files`. So
/// this can be true although [`impact`] finds nothing that needs a reboot.
pub fn refused_without_reboot(live: &Config, wanted: &Config, talos: &Version) -> bool {
    let fixed_part = |config: &Config| {
        let mut body = config.v1alpha1.body.clone();
        // Talos accepts any change in this section.
        body.remove_at("cluster");
        let accepted = TABLE.changes.iter().filter(|class| !class.effects.contains(&Effect::Staged));
        for field in accepted.flat_map(|class| &class.fields) {
            body.remove_at(field);
        }
        // The table classifies the parts of this section one by one.
        body.remove_at("machine.controlPlane");
        Value::with_empties(&body, config.v1alpha1.id.schema())
    };
    talos.minor() < ACCEPTS_EVERYTHING && fixed_part(live) != fixed_part(wanted)
}
