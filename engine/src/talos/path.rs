//! The way from one pair of Talos and Kubernetes versions to another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Compatibility, Refusal, Release};
use crate::model::{Minor, Version};

/// What a cluster runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    pub talos: Version,
    pub kubernetes: Version,
}

/// Checks that the built-in table or `extra` has this Talos minor.
pub fn knows(talos: &Version, extra: &Compatibility) -> Result<(), Refusal> {
    release(talos.minor(), extra).map(drop)
}

/// Checks that `talos` is known and can run `kubernetes`.
pub fn supports(talos: &Version, kubernetes: &Version, extra: &Compatibility) -> Result<(), Refusal> {
    release(talos.minor(), extra)?.check(talos, kubernetes)
}

/// The versions after each hop. A hop moves one component by at most one minor and ends in a supported
/// pair; only `from` may be unsupported. Asked again from any hop, it gives the rest of the same path.
pub fn hops(from: &Stack, to: &Stack, extra: &Compatibility) -> Result<Vec<Stack>, Refusal> {
    if from == to {
        return Ok(Vec::new());
    }
    if to.talos < from.talos {
        return Err(Refusal::Downgrade { from: from.talos.clone(), to: to.talos.clone() });
    }
    if to.kubernetes < from.kubernetes {
        let (from, to) = (from.kubernetes.clone(), to.kubernetes.clone());
        return Err(Refusal::KubernetesDowngrade { from, to });
    }
    knows(&from.talos, extra)?;
    check_target(to, extra)?;
    let no_path = || Refusal::NoPath { talos: from.talos.clone(), kubernetes: from.kubernetes.clone() };
    if from.talos.minor().0 != to.talos.minor().0 || from.kubernetes.minor().0 != to.kubernetes.minor().0 {
        return Err(no_path());
    }
    let talos = versions_between(&from.talos, &to.talos, |minor| {
        release(minor, extra)?;
        extra.talos_patch(minor).ok_or_else(|| Refusal::UnknownTalosPatch { minor: minor_text(minor) })
    })?;
    let kubernetes = versions_between(&from.kubernetes, &to.kubernetes, |minor| {
        extra
            .kubernetes_patch(minor)
            .ok_or_else(|| Refusal::UnknownKubernetesPatch { minor: minor_text(minor) })
    })?;
    let mut path = search(&talos, &kubernetes, extra).ok_or_else(no_path)?;
    if minors_between(&from.talos, &to.talos).next().is_some() {
        patch_talos_first(&mut path, extra);
    }
    Ok(path.split_off(1))
}

fn minor_text((major, minor): Minor) -> String {
    format!("{major}.{minor}")
}

fn release(minor: Minor, extra: &Compatibility) -> Result<&Release, Refusal> {
    extra.release(minor).ok_or_else(|| Refusal::UnknownTalos { minor: minor_text(minor) })
}

/// Like [`supports`], but says which Talos it would take.
fn check_target(Stack { talos, kubernetes }: &Stack, extra: &Compatibility) -> Result<(), Refusal> {
    let Err(unsupported) = release(talos.minor(), extra)?.check(talos, kubernetes) else { return Ok(()) };
    let mut able = extra.talos_minors();
    able.retain(|&minor| extra.release(minor).is_some_and(|release| release.runs(kubernetes)));
    Err(match able.range(talos.minor()..).next() {
        Some(&needed) => Refusal::NeedsTalos {
            talos: talos.clone(),
            kubernetes: kubernetes.clone(),
            needed: minor_text(needed),
        },
        None if able.is_empty() => Refusal::UnknownKubernetes { version: kubernetes.clone() },
        None => unsupported,
    })
}

fn minors_between(from: &Version, to: &Version) -> impl Iterator<Item = Minor> + use<> {
    let ((major, first), (_, last)) = (from.minor(), to.minor());
    (first..last).skip(1).map(move |minor| (major, minor))
}

/// The versions that Talos or Kubernetes runs on the way from `from` to `to`, both included.
fn versions_between<'a>(
    from: &'a Version,
    to: &'a Version,
    newest_patch: impl Fn(Minor) -> Result<&'a Version, Refusal>,
) -> Result<Vec<&'a Version>, Refusal> {
    let between = minors_between(from, to).map(newest_patch);
    [Ok(from)].into_iter().chain(between).chain((from != to).then_some(Ok(to))).collect()
}

/// Orders the Talos and Kubernetes hops so that every pair is supported, preferring Talos. The result includes
/// the start. The search backtracks, because in a table that a user extended, a Talos hop can be a dead end.
fn search(talos: &[&Version], kubernetes: &[&Version], extra: &Compatibility) -> Option<Vec<Stack>> {
    let mut trail = vec![(0, 0)];
    let mut tried = BTreeSet::new();
    loop {
        let &(t, k) = trail.last()?;
        if (t + 1, k + 1) == (talos.len(), kubernetes.len()) {
            let stack =
                |(t, k): (usize, usize)| Stack { talos: talos[t].clone(), kubernetes: kubernetes[k].clone() };
            return Some(trail.into_iter().map(stack).collect());
        }
        let next = [(t + 1, k), (t, k + 1)].into_iter().find(|&(t, k)| {
            let pair = talos.get(t).zip(kubernetes.get(k));
            tried.insert((t, k))
                && pair.is_some_and(|(talos, kubernetes)| supports(talos, kubernetes, extra).is_ok())
        });
        match next {
            Some(next) => trail.push(next),
            None => trail.truncate(trail.len() - 1),
        }
    }
}

/// Adds a hop to the newest patch of the first Talos minor, at the first point where that is supported.
fn patch_talos_first(path: &mut Vec<Stack>, extra: &Compatibility) {
    let Some(start) = path.first().map(|stack| stack.talos.clone()) else { return };
    let Some(patch) = extra.talos_patch(start.minor()).filter(|&patch| *patch > start) else { return };
    let can_patch = |stack: &Stack| stack.talos == start && supports(patch, &stack.kubernetes, extra).is_ok();
    let Some(at) = path.iter().position(can_patch) else { return };
    path.insert(at, path[at].clone());
    for stack in path[at + 1..].iter_mut().filter(|stack| stack.talos == start) {
        stack.talos = patch.clone();
    }
}
