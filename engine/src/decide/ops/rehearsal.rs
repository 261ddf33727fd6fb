//! Plans all of an operation's stages ahead, assuming that each goes well.

use super::{plan::StagePlan, stages};
use crate::{
    decide::context::View,
    log::{NodePlan, Outline, StageId, StageOutline, Step},
    model::{Component, version_of},
    spec::{OperationSpec, Staging},
    state::{Cluster, State},
};

/// Plans the first stage, and blocks it if a later one would be refused, so that no upgrade stops half way.
pub fn first_stage(view: &View, request: &OperationSpec, name: Option<&str>) -> StagePlan {
    let mut first = stages::next_stage(view, request, name, inherited(view, name));
    if first.blocked || first.nodes.is_empty() {
        return first;
    }
    let staging = request.policy().staging;
    if matches!(staging, Staging::Single | Staging::Rounds) {
        first.outline = Outline(vec![outline(&first)]);
    } else {
        let mut future =
            State { clusters: [(view.name.to_owned(), view.cluster.clone())].into(), ..State::default() };
        let mut stages = rehearse(&mut future, view, request, name);
        let Some(last) = stages.pop() else { return first };
        if !last.blocked {
            first.outline = Outline(stages.iter().map(outline).collect());
        }
        if staging != Staging::Rehearsed {
            return first;
        }
        let mut steps = stages.iter().flat_map(|stage| &stage.nodes).flat_map(|planned| &planned.steps);
        // A correction that only checks and backs up would leave its drift, and so be created again without end.
        if name.is_none() && !last.blocked && steps.all(|step| step.prepares()) {
            return last;
        }
        let refusals = last.holds.into_iter().filter(|hold| last.blocked && hold.needs_person());
        refusals.for_each(|refusal| first.block(refusal));
    }
    first
}

fn outline(plan: &StagePlan) -> StageOutline {
    StageOutline::new(&plan.stage, plan.nodes.iter())
}

/// The stages that an earlier operation finished, if this one resumes it.
fn inherited<'a>(view: &View<'a>, name: Option<&str>) -> &'a [StageId] {
    name.and_then(|name| view.cluster.operations.get(name)).map_or(&[], |operation| &operation.inherited)
}

/// Plans every stage. The last one is blocked or empty. `future` becomes the state after the others.
pub fn rehearse(
    future: &mut State,
    present: &View,
    request: &OperationSpec,
    name: Option<&str>,
) -> Vec<StagePlan> {
    let (mut stages, mut done) = (Vec::<StagePlan>::new(), inherited(present, name).to_vec());
    let proxy_follows = present.manages_proxy() != Some(false);
    let mut pinned = std::collections::BTreeSet::new();
    while let Some(view) = View::new(future, present.name, present.readings, present.now) {
        let mut stage = stages::next_stage(
            &View { is_rehearsal: done.is_empty() || !stages.is_empty(), ..view },
            request,
            name,
            &done,
        );
        if stage.blocked || stage.nodes.is_empty() {
            stages.push(stage);
            break;
        }
        for planned in &mut stage.nodes {
            // The readings do not change in a rehearsal, so they still lack the images that an earlier stage has
            // pinned.
            if planned.install.is_some() && !pinned.insert(planned.node.clone()) {
                planned.steps.retain(|step| *step != Step::Patch);
                planned.images.clear();
            }
            future
                .clusters
                .entry(present.name.to_owned())
                .and_modify(|cluster| assume_done(cluster, planned, proxy_follows));
        }
        done.push(stage.stage.clone());
        stages.push(stage);
    }
    stages
}

fn assume_done(cluster: &mut Cluster, planned: &NodePlan, proxy_follows: bool) {
    let moves = planned.install.is_none()
        && (planned.steps.contains(&Step::Verify) || planned.steps.contains(&Step::Manifests));
    let versions =
        || planned.images.iter().filter(|_| moves).filter_map(|(of, image)| Some((*of, version_of(image)?)));
    for (id, node) in &mut cluster.nodes {
        for (component, version) in versions()
            .filter(|(of, _)| if *of == Component::Proxy { proxy_follows } else { *id == planned.node })
        {
            if component == Component::Kubelet {
                node.facts.kubelet = Some(version);
            } else {
                node.facts.components.entry(component).and_modify(|running| *running = version);
            }
        }
        if *id == planned.node {
            node.facts.build = planned.to.clone();
            if let (Some(held), Some(config)) = (&mut node.config, &planned.config) {
                (held.active, held.saved, held.reboot_pending) =
                    (config.to.clone(), config.to.clone(), Vec::new());
            }
        }
    }
}
