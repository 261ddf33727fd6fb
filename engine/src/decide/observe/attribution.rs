//! Whether a change on a node is the work of one of driftlog's steps.

use crate::{
    config::Change,
    model::{NodeFacts, Seq},
    state::Node,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Step(Seq),
    Outside,
    /// The node is seen for the first time, or the change only follows from another one.
    Nobody,
}

impl Author {
    fn of(step: Option<Seq>) -> Self {
        step.map_or(Self::Outside, Self::Step)
    }

    pub fn step(self) -> Option<Seq> {
        if let Self::Step(seq) = self { Some(seq) } else { None }
    }
}

pub fn of_facts(node: &Node, now: &NodeFacts, is_in_flight: bool) -> Author {
    let (was, install) = (&node.facts, node.install.as_ref());
    let mut authors = Vec::new();
    if was.boot_id != now.boot_id {
        let reboot =
            node.ordered.reboot.as_ref().filter(|(_, boot_id)| *boot_id == was.boot_id).map(|(seq, _)| *seq);
        // Talos reboots once more by itself to fall back.
        let fallback = install.filter(|install| install.boot_id != was.boot_id && install.from == now.build);
        authors.push(Author::of(reboot.or(fallback.map(|install| install.ordered))));
    }
    if was.build != now.build && install.is_none() && !is_in_flight {
        authors.push(Author::Outside);
    }
    for (component, version) in now.kubernetes() {
        if was.kubernetes().any(|(other, earlier)| other == component && earlier != version) {
            let step = node.ordered.components.get(&component).filter(|(_, ordered)| ordered == version);
            authors.push(Author::of(step.map(|(seq, _)| *seq)));
        }
    }
    if (&was.name, &was.address) != (&now.name, &now.address) && !is_in_flight {
        authors.push(Author::Outside);
    }
    if authors.contains(&Author::Outside) {
        Author::Outside
    } else {
        authors.first().copied().unwrap_or(Author::Nobody)
    }
}

pub fn of_config(node: &Node, active: &str, saved: &str, changes: &[Change], is_in_flight: bool) -> Author {
    let Some(held) =
        node.config.as_ref().filter(|held| (held.active.as_str(), held.saved.as_str()) != (active, saved))
    else {
        return Author::Nobody;
    };
    // Talos has undone a try, or a staged config was taken back.
    let is_undone = active == saved
        && (active == held.saved && held.trying || active == held.active && is_in_flight && !held.trying);
    let step = node.ordered.config.as_ref().filter(|(seq, hash)| match hash {
        Some(hash) => (hash == active || hash == saved) && (is_in_flight || *seq > held.observed),
        None => changes.iter().all(|change| change.path.ends_with("image")),
    });
    Author::of(step.map(|(seq, _)| *seq).or(held.ordered.filter(|_| is_undone)))
}
