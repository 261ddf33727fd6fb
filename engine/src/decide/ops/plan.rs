//! What a planner is given and what it returns, and the building blocks that planners share.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decide::context::View,
    log::{Event, Hold, NodePlan, Outline, Problem, StageId, Step},
    model::{NodeId, Role, clip},
    spec::OperationSpec,
    state::Node,
};

#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    /// In a bundle, this is the one operation that is being planned.
    pub request: &'a OperationSpec,
    /// The name of a person's operation, or `None` if driftlog corrects drift by itself.
    pub requested_as: Option<&'a str>,
    pub done: &'a [StageId],
    /// The nodes that earlier stages have finished or skipped.
    pub covered: &'a BTreeSet<NodeId>,
}

impl PlanInput<'_> {
    /// The nodes that the request names and that are still to do.
    pub fn targets<'a>(&self, view: &View<'a>) -> impl Iterator<Item = (&'a NodeId, &'a Node)> {
        let names = self.request.target_nodes();
        view.cluster
            .nodes
            .iter()
            .filter(move |(id, node)| names.contains(&node.facts.name) && !self.covered.contains(id))
    }
}

/// An operation's next stage. If it has no nodes and is not blocked, the operation is done.
#[derive(Default)]
pub struct StagePlan {
    /// The operation that a refusal names.
    pub operation: String,
    pub stage: StageId,
    pub nodes: Vec<NodePlan>,
    /// Why some node is left out, or why nothing may begin.
    pub holds: Vec<Hold>,
    /// Nothing may begin, whatever `nodes` has.
    pub blocked: bool,
    /// The nodes are already down, so the stage does not wait in the queue.
    pub repair: bool,
    /// What a person must look at before the stage may begin.
    pub problems: Vec<(NodeId, Problem)>,
    /// For an operation's first stage: all of its stages.
    pub outline: Outline,
}

impl StagePlan {
    pub fn new(requested_as: Option<&str>) -> Self {
        Self { operation: requested_as.unwrap_or_default().to_owned(), ..Self::default() }
    }

    /// Blocks the stage because the request cannot be carried out, if there is a reason.
    pub fn refuse(&mut self, why: impl Into<Option<String>>) {
        if let Some(why) = why.into() {
            self.block(Hold::Refused { operation: self.operation.clone(), why: clip(&why), is_final: false });
        }
    }

    /// Like [`Self::refuse`], for a request that is most likely a mistake, and so must not begin by itself later.
    pub fn refuse_for_good(&mut self, why: &str) {
        self.block(Hold::Refused { operation: self.operation.clone(), why: clip(why), is_final: true });
    }

    pub fn block(&mut self, hold: Hold) {
        self.holds.push(hold);
        self.blocked = true;
    }

    /// Whether it is blocked or has nodes, so that no later stage need be looked at.
    pub fn is_decided(&self) -> bool {
        self.blocked || !self.nodes.is_empty()
    }

    pub fn may_begin(&self) -> bool {
        !self.blocked && self.problems.is_empty()
    }

    pub fn into_event(self, view: &View, operation: &str) -> Event {
        let only_saves = |node: &NodePlan| {
            node.backup.is_some() || node.steps.contains(&Step::Renew) || node.steps.contains(&Step::SaveEtcd)
        };
        let hooks = &view.cluster.spec.hooks;
        let has_hooks = hooks.before_operation.is_some() || hooks.after_operation.is_some();
        Event::OperationPlanned {
            operation: operation.to_owned(),
            with_hooks: has_hooks && !self.repair && !self.nodes.iter().all(only_saves),
            repair: self.repair,
            part: self.stage.part.unwrap_or_default(),
            stage: self.stage,
            nodes: self.nodes,
            outline: self.outline,
        }
    }
}

/// A plan that runs these steps on the node, and leaves its Talos image as it is.
pub fn node_plan(id: &NodeId, node: &Node, steps: Vec<Step>) -> NodePlan {
    let (facts, images) = (&node.facts, BTreeMap::new());
    let (name, from, to) = (facts.name.clone(), facts.build.clone(), facts.build.clone());
    NodePlan {
        node: id.clone(),
        name,
        role: facts.role,
        goal: String::new(),
        from,
        to,
        install: None,
        config: None,
        images,
        previous_images: BTreeMap::new(),
        steps,
        absent: false,
        backup: None,
        join: None,
        kept_volumes: Vec::new(),
    }
}

/// A plan that is about no identified machine. `None` until a control plane is known.
pub fn absent_plan(view: &View, name: &str, steps: Vec<Step>) -> Option<NodePlan> {
    let (_, stand_in) = view.nodes_of(Role::ControlPlane).next()?;
    Some(NodePlan {
        name: name.to_owned(),
        absent: true,
        ..node_plan(&NodeId(name.to_owned()), stand_in, steps)
    })
}

/// The volumes in a node's config that are not on EPHEMERAL.
pub fn user_volumes(view: &View, id: &NodeId) -> Vec<String> {
    let live = view.machine(id).and_then(|machine| machine.config.as_ref().ok());
    live.map(|live| live.active.user_volumes()).unwrap_or_default()
}

/// Runs the hook's step only if the cluster declares that hook.
pub fn hook(view: &View, step: Step) -> Vec<Step> {
    Vec::from_iter(view.cluster.spec.hooks.at(step).map(|_| step))
}

/// The steps that empty a node.
pub fn cordon_and_drain(node: &Node) -> &'static [Step] {
    match node.facts.role {
        Role::ControlPlane => &[Step::CheckEtcd, Step::Cordon, Step::Drain],
        Role::Worker => &[Step::Cordon, Step::Drain],
    }
}

/// Puts the node's hooks around `work`, verifies the node after it, and ends by waiting for a healthy cluster.
pub fn verified(view: &View, work: &[Step], after_verify: &[Step]) -> Vec<Step> {
    let (before, after) = (hook(view, Step::BeforeNode), hook(view, Step::AfterNode));
    [&before, work, &[Step::Verify], after_verify, &after, &[Step::Settle]].concat()
}

/// Like [`verified`], with the node drained during `work`. The steps in `first` run before the cordon.
pub fn drained(view: &View, node: &Node, first: &[Step], work: &[Step]) -> Vec<Step> {
    let mut steps = [first, cordon_and_drain(node), work].concat();
    // driftlog's own volume needs storage pods, and those do not start on a cordoned node.
    if view.readings.own_volume_is_attached {
        if is_only_node_for_pods(view, node) {
            steps.retain(|step| !matches!(step, Step::Cordon | Step::Drain));
        } else if let Some(reboot) = steps.iter().position(|step| step.reboots()) {
            steps.insert(reboot, Step::UncordonEarly);
        }
    }
    verified(view, &steps, &[Step::Uncordon])
}

fn is_only_node_for_pods(view: &View, node: &Node) -> bool {
    let Some(all) = view.kubernetes.map(|kubernetes| &kubernetes.nodes) else { return false };
    let takes_pods = all.iter().filter(|(_, found)| !found.is_tainted || all.len() == 1);
    takes_pods.map(|(name, _)| name).eq([&node.facts.name])
}

impl StagePlan {
    /// Adds steps that are about the cluster as a whole.
    pub fn add_cluster_work(&mut self, work: Option<NodePlan>) {
        match work {
            Some(work) => self.nodes.push(work),
            None => self.block(no_control_plane()),
        }
    }
}

pub fn no_control_plane() -> Hold {
    Hold::TalosUnreachable {
        why: "no control plane is known: neither Kubernetes nor Talos's discovery names one".into(),
    }
}
