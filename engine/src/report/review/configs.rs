//! Lists each change of the machine config once, with the nodes that get it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Review, Revision};
use crate::{
    config::{self, Change, Config, Overlay, PublicValues, Slot, guard_reason},
    decide::{DeclaredConfig, NodeDeclaration, Preview, Subject, SubjectLabels, View},
    model::{Role, Version},
    spec::{DriftMode, Selector},
};

pub(super) const ALL_NODES: &str = "all nodes";
const ROLES: [Role; 2] = [Role::ControlPlane, Role::Worker];

/// Taken where no version is declared. It needs a reboot for more changes than later releases do.
const ASSUMED_TALOS: &str = "v1.13.0";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewedChange {
    #[serde(flatten)]
    pub change: Change,
    /// Names of nodes, roles, selectors, or `all nodes`.
    pub nodes: Vec<String>,
    /// Nodes among those, whose own patches hide the change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
    pub reboot: bool,
    /// It could cut a node off the network, so it is tried first.
    pub network: bool,
    /// Why a person must allow it.
    pub guarded: Option<String>,
}

pub(super) fn describe(selector: &Selector) -> String {
    match selector {
        _ if selector.reads_labels() => format!("nodes that match {}", serde_json::json!(selector)),
        Selector { names, .. } if !names.is_empty() => names.join(", "),
        Selector { role, .. } => role.map_or_else(|| ALL_NODES.to_owned(), |role| role.to_string()),
    }
}

fn changes(from: &Config, to: &Config, talos: &Version, public: &PublicValues) -> Vec<ReviewedChange> {
    let impact = config::impact(from, to, talos);
    let review = |change: Change| {
        // A document that comes or goes is classified as a whole.
        let covers = |path: &&String| {
            change
                .path
                .strip_prefix(path.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let renames =
            from.identity().hostname != to.identity().hostname && change.path.ends_with(".hostname");
        let guarded =
            impact.guarded.iter().find(covers).map(String::as_str).or(renames.then_some("hostname"));
        ReviewedChange {
            reboot: impact.reboot.iter().any(|path| covers(&path)),
            network: impact.network.iter().any(|path| covers(&path)),
            guarded: guarded.map(|change| guard_reason(change).into()),
            nodes: Vec::new(),
            except: Vec::new(),
            change,
        }
    };
    from.diff_for_review(to, public).into_iter().map(review).collect()
}

impl Review {
    fn add_change(&mut self, new: ReviewedChange, whom: &str) {
        let position = self.config_changes.iter().position(|known| known.change == new.change);
        let position = position.unwrap_or_else(|| {
            self.config_changes.push(new.clone());
            self.config_changes.len() - 1
        });
        let known = &mut self.config_changes[position];
        (known.reboot, known.network) = (known.reboot || new.reboot, known.network || new.network);
        known.guarded = known.guarded.take().or(new.guarded);
        if !known.nodes.iter().any(|other| other == whom) {
            known.nodes.push(whom.to_owned());
        }
    }

    fn note_unchecked(&mut self, what: String) {
        self.unchecked.extend((!self.unchecked.contains(&what)).then_some(what));
    }

    pub(super) fn add_planned_configs(&mut self, view: &View, preview: &mut Preview, public: &PublicValues) {
        for (name, planned) in &mut preview.config_changes {
            let Some((id, node)) = view.node_named(name) else { continue };
            let live = view.machine(id).and_then(|machine| machine.config.as_ref().ok());
            let Some((live, compared)) = live.zip(view.compared(id)) else { continue };
            let reviewed = changes(&live.active, &compared.wanted, &node.facts.build.talos, public);
            for (planned, reviewed) in planned.iter_mut().zip(reviewed) {
                if !public.is_empty() && (reviewed.change.from.is_some() || reviewed.change.to.is_some()) {
                    planned.clone_from(&reviewed.change);
                }
                self.add_change(reviewed, name);
            }
        }
    }

    pub(super) fn add_configs(&mut self, old: Revision, new: Revision, public: &PublicValues) {
        let Some(declared) = new.config else {
            if old.config.is_some() {
                self.note_unchecked(
                    "the machine config, which is no longer declared. The nodes keep what they have".into(),
                );
            }
            return;
        };
        let both = || old.config.into_iter().chain([declared]);
        let mut compare = |name: &str, role, selector| {
            let slot = if name.is_empty() { Slot::Class(role) } else { Slot::Node(name.into()) };
            let talos = new.declaration.spec.talos_for(&slot).cloned().or(ASSUMED_TALOS.parse().ok())?;
            let subject = Subject { name, role, labels: SubjectLabels::Assumed(selector) };
            let (from, to) = self.configs_of(old.config, declared, &subject)?;
            let ignore = new.declaration.spec.drift.ignore.iter();
            let ignored = ignore.filter(|rule| {
                rule.selector.as_ref().is_none_or(|selector| subject.matches(selector) == Some(true))
            });
            let ignored = Vec::from_iter(ignored.map(|rule| rule.path.clone()));
            // Only an upgrade moves the version in an image.
            let to = to.with_tags_of(&from);
            Some(changes(&from, &to.with_values_of(&from, &ignored).ok()?, &talos, public))
        };
        let of_roles = ROLES.map(|role| compare("", role, None).unwrap_or_default());
        let mut found = Vec::new();
        for (role, shared) in ROLES.into_iter().zip(&of_roles) {
            found.extend(shared.iter().map(|change| (change.clone(), role.to_string())));
        }
        let selectors = both().flat_map(DeclaredConfig::label_selectors).map(|selector| {
            (selector.names.first().cloned().unwrap_or_default(), Some(selector), describe(selector))
        });
        let names = BTreeSet::from_iter(both().flat_map(DeclaredConfig::mentioned_nodes));
        let mut exceptions = Vec::new();
        for (name, selector, whom) in
            selectors.chain(names.into_iter().map(|name| (name.clone(), None, name.clone())))
        {
            let own = ROLES.map(|role| compare(&name, role, selector));
            for (own, shared) in
                own.iter().zip(&of_roles).filter_map(|(own, shared)| Some((own.as_ref()?, shared)))
            {
                let is_in = |list: &[ReviewedChange], one: &ReviewedChange| {
                    list.iter().any(|other| other.change == one.change)
                };
                found.extend(
                    own.iter().filter(|one| !is_in(shared, one)).map(|one| (one.clone(), whom.clone())),
                );
                exceptions.extend(
                    shared
                        .iter()
                        .filter(|one| !is_in(own, one))
                        .map(|one| (one.change.clone(), whom.clone())),
                );
            }
        }
        found.into_iter().for_each(|(change, whom)| self.add_change(change, &whom));
        for known in &mut self.config_changes {
            if ROLES.iter().all(|role| known.nodes.contains(&role.to_string())) {
                known.nodes = vec![ALL_NODES.to_owned()];
            }
            let hidden_on =
                exceptions.iter().filter(|(change, _)| *change == known.change).map(|(_, whom)| whom.clone());
            known.except = BTreeSet::from_iter(hidden_on).into_iter().collect();
        }
        if !self.config_changes.is_empty() && new.declaration.spec.talos_version.is_none() {
            self.note_unchecked(format!(
                "which Talos the nodes run. Reboots are worked out for {ASSUMED_TALOS}"
            ));
        }
        if !self.config_changes.is_empty() && new.declaration.spec.drift.config != DriftMode::Correct {
            self.notes.push("The config changes reach the nodes only with `driftlog sync`, because drift.config is not `correct`.".into());
        }
    }

    /// What such a node has before and after. `None` if there is no such node, or if it cannot be known.
    fn configs_of(
        &mut self,
        old: Option<&DeclaredConfig>,
        new: &DeclaredConfig,
        subject: &Subject,
    ) -> Option<(Config, Config)> {
        // A named node has only one of the two roles, so its patch need not fit the other.
        let mut declared = |config: &DeclaredConfig| match config.for_node(subject) {
            Err(why) if subject.name.is_empty() => {
                self.note_unchecked(format!("the role {}: {why}", subject.role));
                None
            }
            found => found.ok(),
        };
        let (was, is) = (old.map_or(Some(None), &mut declared)?, declared(new)??);
        let whom = if subject.name.is_empty() {
            format!("the role {}", subject.role)
        } else {
            subject.name.to_owned()
        };
        match (was.unwrap_or(NodeDeclaration::Patches(Overlay::default())), is) {
            (NodeDeclaration::Whole(was), NodeDeclaration::Whole(is)) => {
                was.role().is_none_or(|role| role == subject.role).then_some((was, is))
            }
            (NodeDeclaration::Patches(was), NodeDeclaration::Patches(is)) => {
                let stand_in = Overlay::stand_in(subject.role, &[&was, &is]);
                let configs = was.applied_to(&stand_in).ok().zip(is.applied_to(&stand_in).ok());
                if configs.as_ref().is_some_and(|(was, is)| was != is) {
                    self.note_unchecked("the nodes' live configs, to which the patches are applied. A node may already have the new value, or a different one".into());
                }
                configs
            }
            _ => {
                self.note_unchecked(format!("the config of {whom}, which has a readable base in only one revision. `driftlog plan` compares it with the nodes"));
                None
            }
        }
    }
}
