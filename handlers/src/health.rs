//! What is wrong with this process itself, for `/healthz` and `status`.
//!
//! It is global, because a panic hook and the writer of stderr belong to no one daemon.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

/// Long enough for any probe to see a problem that has already passed.
const REPORTS_LAST: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Registry {
    /// Each with when it was last reported.
    reports: BTreeMap<String, Instant>,
    deadlines: Vec<Weak<(String, Instant)>>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { reports: BTreeMap::new(), deadlines: Vec::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Becomes a problem unless it is dropped in time. Work that hangs cannot report that itself.
#[must_use]
pub struct Deadline(Arc<(String, Instant)>);

impl Deadline {
    pub fn new(limit: Duration, problem: impl Into<String>) -> Self {
        let deadline = Arc::new((problem.into(), Instant::now() + limit));
        let mut registry = registry();
        registry.deadlines.retain(|other| other.strong_count() > 0);
        registry.deadlines.push(Arc::downgrade(&deadline));
        Self(deadline)
    }

    pub fn has_passed(&self) -> bool {
        Instant::now() >= self.0.1
    }
}

/// For something that happened once, such as a panic.
pub fn report(problem: String) {
    let mut registry = registry();
    registry.reports.retain(|_, reported| reported.elapsed() < REPORTS_LAST);
    registry.reports.insert(problem, Instant::now());
}

pub fn problems() -> Vec<String> {
    let registry = registry();
    let recent = registry.reports.iter().filter(|(_, reported)| reported.elapsed() < REPORTS_LAST);
    let deadlines = registry.deadlines.iter().filter_map(Weak::upgrade).map(Deadline);
    let missed = deadlines.filter(Deadline::has_passed).map(|deadline| deadline.0.0.clone());
    recent.map(|(problem, _)| problem.clone()).chain(missed).collect()
}
