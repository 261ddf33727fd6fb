//! The messages that the daemon's loop receives, and what each one changes before the engine decides.

use std::collections::BTreeMap;

use driftlog_engine::{fleet::DeclaredRollout, log::Anchor, model::Time, runtime::FileState};
use driftlog_store as store;

use super::{Daemon, Declared};
use crate::observers::Update;

/// A command's work. It runs inside the loop, and its reply runs once all that it staged is on disk.
pub(super) type Request = Box<dyn FnOnce(&mut Daemon, Time) -> Reply + Send>;
pub(super) type Reply = Box<dyn FnOnce(&Daemon)>;

#[allow(clippy::large_enum_variant, reason = "it only passes through a channel")]
pub(crate) enum Input {
    /// Every cluster and rollout that is declared. Any other is deleted.
    DeclaredOnly(BTreeMap<String, Declared>, BTreeMap<String, DeclaredRollout>),
    /// Changes to some clusters and rollouts. `None` deletes one.
    Declared(BTreeMap<String, Option<Declared>>, BTreeMap<String, Option<DeclaredRollout>>),
    FileState(FileState),
    /// From an observer or a task, with its cluster and the generation of that cluster's runtime.
    Update(String, u64, Update),
    Request(Request),
    Damaged(store::Error),
}

impl Daemon {
    /// Requests are only collected, because they must see the result of the check on the clock.
    pub(super) fn handle_input(
        &mut self,
        input: Input,
        requests: &mut Vec<Request>,
    ) -> Result<(), store::Error> {
        match input {
            Input::DeclaredOnly(clusters, rollouts) => {
                let known = self.state().mentioned_clusters().chain(self.declared.keys().map(String::as_str));
                let clusters = or_deleted(clusters, known);
                let known = self.state().rollout_names().chain(self.rollouts.keys().map(String::as_str));
                let rollouts = or_deleted(rollouts, known);
                return self.handle_input(Input::Declared(clusters, rollouts), requests);
            }
            Input::Declared(clusters, rollouts) => {
                self.pass.clusters.extend(clusters.keys().cloned());
                self.declared.extend(clusters);
                self.rollouts.extend(rollouts);
            }
            Input::FileState(files) => {
                self.files = files;
                self.pass.clusters.extend(self.decisions.keys().cloned());
            }
            Input::Update(cluster, generation, mut update) => {
                if let Update::Kubernetes(sample, _) = &mut update
                    && let Ok(reading) = &mut sample.result
                    && let Some(lease) = &mut reading.lease
                {
                    lease.log_is_behind = self.is_behind(lease.anchor.as_ref())?;
                }
                if let Some(runtime) = self.runtimes.get_mut(&cluster)
                    && runtime.generation == generation
                {
                    runtime.handle(update);
                    self.pass.clusters.insert(cluster);
                }
            }
            Input::Damaged(error) => return Err(error),
            Input::Request(request) => requests.push(request),
        }
        Ok(())
    }

    /// Whether `anchor` names a record of this log that the log does not have.
    pub(super) fn is_behind(&self, anchor: Option<&Anchor>) -> Result<bool, store::Error> {
        let of_this_log = anchor.filter(|anchor| anchor.log_id == self.log.anchor().log_id);
        of_this_log.map_or(Ok(false), |anchor| Ok(!self.log.reader().has(anchor)?))
    }
}

/// What is declared, and `None` for every other name that is known.
pub(crate) fn or_deleted<'a, T>(
    declared: BTreeMap<String, T>,
    known: impl Iterator<Item = &'a str>,
) -> BTreeMap<String, Option<T>> {
    let declared = declared.into_iter().map(|(name, value)| (name, Some(value)));
    known.map(|name| (name.to_owned(), None)).chain(declared).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_name_that_is_no_longer_declared_is_deleted() {
        let changes =
            or_deleted([("kept".into(), 1), ("new".into(), 2)].into(), ["gone", "kept"].into_iter());
        assert_eq!(Vec::from_iter(changes.into_values()), [None, Some(1), Some(2)]);
    }
}
