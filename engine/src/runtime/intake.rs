//! Decides when an edit of the cluster file and its machine configs counts.
//!
//! A file can be half written, or be another branch's for a moment, and still parse. So an edit counts only
//! once the files have held still, and for longer if it takes something away. A pause counts at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    decide::ConfigTexts,
    model::{Cause, yaml},
    spec::{ClusterSpec, Documents, Schematics},
};

pub const HOLD_STILL: Duration = Duration::from_secs(2);
const HOLD_STILL_TO_REMOVE: Duration = Duration::from_secs(5);

/// These may take another value without anything being taken away.
const TARGETS: [&str; 4] =
    ["talosVersion", "kubernetesVersion", "targetTalosVersion", "targetKubernetesVersion"];

/// All that a cluster file and its config folders declare at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    pub documents: Documents,
    /// By cluster, for those that declare machine configs.
    pub configs: BTreeMap<String, Result<Arc<ConfigTexts>, Cause>>,
    pub schematics: Schematics,
}

/// The documents that say `paused: true`, by kind and name.
#[derive(Clone, Debug, Default, PartialEq)]
struct Pauses {
    named: BTreeSet<(String, String)>,
    /// The file says `paused: true` somewhere, and is too broken to tell for which document.
    is_for_all: bool,
}

impl Pauses {
    /// A mistake elsewhere in the file does not hide a pause.
    fn in_file(bytes: &[u8]) -> Self {
        let Ok(documents) = yaml::documents::<Value>(bytes) else {
            let text = yaml::text(bytes).unwrap_or_default();
            let mut code = text.lines().map(|line| line.split('#').next().unwrap_or_default());
            return Self {
                named: BTreeSet::new(),
                is_for_all: code.any(|line| line.contains("paused: true")),
            };
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let paused = documents.iter().filter(|document| document["spec"]["paused"] == true);
        let named = paused.map(|document| (text(&document["kind"]), text(&document["metadata"]["name"])));
        Self { named: named.collect(), is_for_all: false }
    }

    fn covers(&self, kind: &str, name: &str) -> bool {
        self.is_for_all || self.named.contains(&(kind.to_owned(), name.to_owned()))
    }
}

/// How the files on disk differ from what is in force.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileState {
    /// Why they cannot be used.
    pub problem: Option<String>,
    /// An edit has been seen that does not count yet.
    pub is_changing: bool,
    /// The problem is in an edit, and not only that the cluster file is missing or does not answer.
    pub is_refused: bool,
}

impl FileState {
    /// Files that cannot be used are not pending, because only a person can end that wait.
    pub fn is_edit_pending(&self) -> bool {
        self.is_changing && self.problem.is_none()
    }
}

/// A field of a TalosCluster that a daemon on a cluster file refuses.
#[derive(Debug, thiserror::Error)]
pub enum OperatorOnly {
    #[error("a hook with an image is a Job, which only the operator runs; give only a command")]
    HookImage,
    #[error("it is for the operator; run `driftlog import`")]
    Import,
    #[error("only the operator reads ConfigMaps and Secrets; give a path")]
    Object,
}

impl OperatorOnly {
    /// The first such field, with its path.
    pub fn find(spec: &ClusterSpec) -> Option<(String, Self)> {
        let job = spec.hooks.all().find(|(_, hook)| hook.image.is_some());
        let import = spec.machine_config.import.then(|| ("machineConfig.import".into(), Self::Import));
        let patches = spec.machine_config.patch_sources().map(|(field, source)| (field, source.object()));
        let schematics = spec.schematic_sources().map(|(field, source)| (field, source.object()));
        let object = patches.chain(schematics).find(|(_, object)| object.is_some());
        job.map(|(field, _)| (field, Self::HookImage))
            .or(import)
            .or(object.map(|(field, _)| (field, Self::Object)))
    }
}

pub struct Intake {
    in_force: Files,
    /// Why the files are not the ones in force, once they have held still.
    problem: Option<String>,
    /// What was last read, and since when, if that has not been dealt with.
    pending: Option<(Result<Files, Cause>, Duration)>,
    /// The cluster file is missing or does not answer.
    is_away: bool,
    is_refused: bool,
}

impl Intake {
    pub fn new(in_force: Files) -> Self {
        Self { in_force, problem: None, pending: None, is_away: false, is_refused: false }
    }

    /// For files that were written just before the start, and whose writer may not be done.
    pub fn of_new_files(in_force: Files) -> Self {
        Self { pending: Some((Ok(in_force.clone()), Duration::ZERO)), ..Self::new(in_force) }
    }

    pub fn in_force(&self) -> &Files {
        &self.in_force
    }

    pub fn file_state(&self) -> FileState {
        FileState {
            problem: self.problem.clone(),
            is_changing: self.is_waiting(),
            is_refused: self.is_refused,
        }
    }

    fn set_problem(&mut self, problem: Option<String>) {
        self.problem = problem;
        self.update_is_refused();
    }

    /// A missing cluster file does not count as a refused edit. An edit that was already refused stays refused.
    fn update_is_refused(&mut self) {
        self.is_refused = self.problem.is_some() && (self.is_refused || !self.is_away);
    }

    /// Whether an edit has been seen that does not count yet.
    pub fn is_waiting(&self) -> bool {
        self.pending.is_some()
    }

    /// Takes the files as they are after a change. `text` is the cluster file's, if that can be read. `now` is from a
    /// clock that never jumps.
    pub fn changed(&mut self, read: Result<Files, Cause>, text: Option<&[u8]>, now: Duration) {
        self.is_away = text.is_none();
        let pauses = text.map(Pauses::in_file).unwrap_or_default();
        let Documents { clusters, rollouts, .. } = &mut self.in_force.documents;
        for (name, cluster) in clusters {
            cluster.spec.paused |= pauses.covers("TalosCluster", name);
        }
        for (name, rollout) in rollouts {
            rollout.paused |= pauses.covers("FleetRollout", name);
        }
        if read.as_ref() == Ok(&self.in_force) {
            self.pending = None;
            self.set_problem(None);
        } else {
            self.pending = Some((read, now));
            // If the file was missing and comes back changed, no node begins until that edit is accepted.
            self.update_is_refused();
        }
    }

    /// Whether a pending edit has held still for long enough.
    pub fn is_due(&self, now: Duration) -> bool {
        let Some((read, since)) = &self.pending else { return false };
        let removes = read.as_ref().is_ok_and(|new| !new.only_adds_to(&self.in_force));
        now >= *since + if removes { HOLD_STILL_TO_REMOVE } else { HOLD_STILL }
    }

    /// Lets the pending edit count if it is due. `writer` says who has one of the files open for writing.
    pub fn advance(&mut self, now: Duration, writer: Option<String>) {
        if !self.is_due(now) {
            return;
        }
        if writer.is_some() {
            return self.set_problem(writer);
        }
        match self.pending.take() {
            Some((Ok(files), _)) => {
                self.in_force = files;
                self.set_problem(None);
            }
            Some((Err(why), _)) => self.set_problem(Some(why.to_string())),
            None => {}
        }
    }
}

impl Files {
    fn only_adds_to(&self, old: &Self) -> bool {
        let keeps_configs = old.configs.iter().all(|(cluster, old)| match (old, self.configs.get(cluster)) {
            (Ok(old), Some(Ok(new))) => {
                let sizes = BTreeMap::from_iter(new.sources().map(|new| (&new.origin, new.bytes.len())));
                old.sources().all(|old| sizes.get(&old.origin) >= Some(&old.bytes.len()))
            }
            (Err(_), Some(_)) => true,
            _ => false,
        });
        keeps_configs && contains(&self.as_json(), &old.as_json())
    }

    fn as_json(&self) -> Value {
        let Documents { clusters, labels, rollouts } = &self.documents;
        let clusters = clusters.iter().map(|(name, cluster)| (name, (&cluster.spec, &cluster.operations)));
        json!([BTreeMap::from_iter(clusters), labels, rollouts])
    }
}

/// Whether everything in `old` is still in `new`.
fn contains(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => fields.iter().all(|(key, old)| match key.as_str() {
            target if TARGETS.contains(&target) => !new[key].is_null(),
            _ => contains(&new[key], old),
        }),
        Value::Array(items) => items.iter().enumerate().all(|(index, old)| contains(&new[index], old)),
        _ => new == old,
    }
}
