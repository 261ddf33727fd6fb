//! A plan as text: the verdict and what is in the way come first, and like nodes share a line.

use std::collections::BTreeMap;

use driftlog_engine::{
    decide::{PlanVerdict, Preview},
    log::{Blocker, NodePlan, before_pointer},
    model::{Role, Span, list},
    report::roughly,
    spec::DriftKind,
};
use driftlog_handlers::daemon::PlanReport;

use crate::output::{clock, table, with_local_times};

/// Without `-v`, a section that is about single nodes has at most this many lines.
const LINES_SHOWN: usize = 5;

pub fn lines(name: &str, report: &PlanReport, verbose: bool) -> Vec<String> {
    let PlanReport { preview, empty_dirs, manifests, .. } = report;
    let mut lines = vec![format!("{name}: {}", verdict(report))];
    let mut section = |title: &str, body: Vec<String>| match body.as_slice() {
        [] => {}
        [only] => lines.push(format!("  {title}: {}", only.trim_start())),
        _ => lines
            .extend([format!("  {title}:")].into_iter().chain(body.iter().map(|line| format!("    {line}")))),
    };
    let cut = |body| if verbose { body } else { first_few(body) };
    let holds = |by_choice| {
        let holds = preview.holds.iter().filter(move |hold| hold.is_by_choice() == by_choice);
        holds.map(|hold| (hold.node().map(str::to_owned), with_local_times(&hold.message())))
    };

    section(
        "in the way",
        cut([preview.stops.clone(), fold(holds(false), verbose), drain_blockers(report, verbose)].concat()),
    );
    section("waits", cut(fold(holds(true), verbose)));
    if !preview.stages.is_empty() {
        section("hops", hops(preview));
        section("reboots", vec![reboots(preview)]);
        section("time", vec![time(preview)]);
    }
    let window = preview
        .next_window
        .iter()
        .map(|next| format!("{}, {} to {}", next.name, clock(next.opens), clock(next.closes)));
    section("next window", window.collect());
    section("drift", cut(drift(preview, verbose)));
    let extensions = report.review.extension_section().text();
    section("extensions", extensions.iter().skip(1).map(|line| line.trim_start().to_owned()).collect());
    section("config changes", config_changes(preview, verbose));
    if verbose {
        section("steps in order; each stage pulls its images before it cordons a node", steps(preview));
        let lost = empty_dirs.iter().map(|(node, pods)| format!("{node}: {}", pods.join(", ")));
        section("pods whose emptyDir volumes are lost in the drain", lost.collect());
    } else {
        section("other work", other_work(preview));
    }
    section("kernel arguments that are kept", cut(kernel_args(preview, verbose)));
    let left = manifests.iter().map(|(manifest, objects)| format!("{manifest}: {}", names(objects, verbose)));
    section(
        "manifests that are applied only if an UpgradePolicy names them in applyManifests",
        left.collect(),
    );
    let about_a_node = |text: &String| {
        let mut words = text.split([' ', ':', ',']);
        (words.find(|word| preview.nodes().any(|node| node.name == *word)).map(str::to_owned), text.clone())
    };
    section("note", cut(fold(preview.notes.iter().map(about_a_node), verbose)));
    section("warning", cut(preview.warnings.clone()));
    section("not checked", report.review.unchecked.clone());
    let reached = preview.reached.iter();
    lines.extend(reached.map(|found| {
        format!("  reached the cluster `{}` (id {}, nodes: {})", found.name, found.id, found.nodes)
    }));
    lines
}

fn verdict(PlanReport { preview, drain_blockers, .. }: &PlanReport) -> String {
    let work = preview.outline();
    match preview.verdict() {
        PlanVerdict::InSync if let Some(left_out) = &preview.left_out => {
            format!("nothing to do, but {left_out}")
        }
        PlanVerdict::InSync => "in sync, nothing to do".into(),
        PlanVerdict::Differs => "differs, and nothing would be done".into(),
        PlanVerdict::Blocked if work.is_empty() => "blocked".into(),
        PlanVerdict::Blocked => format!("blocked. The plan is {work}"),
        _ if !drain_blockers.is_empty() => format!("a drain may be blocked. The plan is {work}"),
        PlanVerdict::Waits => format!("would wait. The plan is {work}"),
        PlanVerdict::Ready => format!("ready. The plan is {work}"),
    }
}

fn first_few(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > LINES_SHOWN {
        let more = lines.split_off(LINES_SHOWN - 1).len();
        lines.push(format!("and {more} more, which -v lists"));
    }
    lines
}

fn names(names: &[String], verbose: bool) -> String {
    let mut names = names.to_vec();
    names.sort_by(|a, b| {
        (a.trim_end_matches(char::is_numeric), a.len(), a).cmp(&(
            b.trim_end_matches(char::is_numeric),
            b.len(),
            b,
        ))
    });
    names.dedup();
    if verbose { names.join(", ") } else { list(&names) }
}

/// Of sentences that differ only in their node's name, keeps the first and names the other nodes after it.
fn fold(sentences: impl Iterator<Item = (Option<String>, String)>, verbose: bool) -> Vec<String> {
    let mut alike = Vec::<(String, String, Vec<String>)>::new();
    for (node, sentence) in sentences {
        let pattern = node.as_ref().map_or(sentence.clone(), |node| sentence.replace(node, ""));
        match alike.iter_mut().find(|(known, ..)| *known == pattern) {
            Some((.., others)) => others.extend(node),
            None => alike.push((pattern, sentence, Vec::new())),
        }
    }
    let line = |(_, first, others): (String, String, Vec<String>)| match others.is_empty() {
        true => first,
        false => before_pointer(&first, &format!(" (the same for {})", names(&others, verbose))),
    };
    alike.into_iter().map(line).collect()
}

/// One line for each disruption budget, since a workload has a pod of another name on each node.
fn drain_blockers(report: &PlanReport, verbose: bool) -> Vec<String> {
    let mut alike = BTreeMap::<String, (&Blocker, Vec<String>, usize)>::new();
    for (node, blocker) in
        report.drain_blockers.iter().flat_map(|(node, all)| all.iter().map(move |one| (node, one)))
    {
        let kind = match blocker {
            Blocker::Budget { budget, .. } if !verbose => budget.clone(),
            Blocker::Unowned { .. } if !verbose => String::new(),
            _ => blocker.to_string(),
        };
        let (_, nodes, count) = alike.entry(kind).or_insert((blocker, Vec::new(), 0));
        nodes.push(node.clone());
        *count += 1;
    }
    let line = |(first, nodes, count): (&Blocker, Vec<String>, usize)| {
        let more = if count > 1 { format!(" (and {} more like it)", count - 1) } else { String::new() };
        format!("the drain of {}: {first}{more}", names(&nodes, verbose))
    };
    alike.into_values().map(line).collect()
}

fn hops(preview: &Preview) -> Vec<String> {
    let row = |(hop, number): (String, usize)| {
        let stages = preview.stages.iter().filter(|stage| stage.name.contains(&hop));
        let nodes = Vec::from_iter(stages.flat_map(|stage| &stage.nodes));
        let count = std::collections::BTreeSet::from_iter(nodes.iter().map(|node| &node.name)).len();
        let mut installers =
            Vec::from_iter(nodes.iter().filter_map(|node| Some(&node.install.as_ref()?.image)));
        installers.sort();
        installers.dedup();
        let image = match installers.as_slice() {
            [] => String::new(),
            [only] => (*only).clone(),
            several => format!("{} installers, which -v lists", several.len()),
        };
        vec![format!("{number}."), hop, format!("on {}", counted(count, "node")), image]
    };
    table(preview.outline().hops().into_iter().zip(1..).map(row))
        .iter()
        .map(|line| line.trim_start().to_owned())
        .collect()
}

fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

fn reboots(preview: &Preview) -> String {
    let rebooted = |role| {
        let reboots = |node: &&NodePlan| {
            node.role == role && node.steps.iter().any(|step| step.reboots() && !step.only_backs_out())
        };
        preview.nodes().filter(reboots).count()
    };
    let (control_planes, workers) = (rebooted(Role::ControlPlane), rebooted(Role::Worker));
    let parts = [
        (control_planes > 0).then(|| format!("{control_planes} of control planes, 1 at a time")),
        (workers > 0).then(|| format!("{workers} of workers, {} at a time", preview.workers_at_once())),
    ];
    match control_planes + workers {
        0 => "none".into(),
        all => format!("{all} ({})", Vec::from_iter(parts.into_iter().flatten()).join("; ")),
    }
}

fn time(preview: &Preview) -> String {
    match preview.estimated_seconds {
        Some(seconds) => {
            format!("{}, estimated from earlier operations in the log", roughly(Span::seconds(seconds)))
        }
        None => "not known, because no log with an earlier operation of this kind was found".into(),
    }
}

fn drift(preview: &Preview, verbose: bool) -> Vec<String> {
    let mut alike = BTreeMap::<String, Vec<String>>::new();
    for (kind, drift) in
        preview.drift.iter().flat_map(|(kind, all)| all.iter().map(move |drift| (kind, drift)))
    {
        let what = match kind {
            // Each node has hashes of its own. The changes have their own section, so only the rest is named.
            DriftKind::MachineConfig => {
                let has_changes =
                    preview.config_changes.get(&drift.name).is_some_and(|changes| !changes.is_empty());
                if has_changes { kind.to_string() } else { format!("{kind}, {},", list(&drift.paths)) }
            }
            _ => format!("{kind} {:.16} -> {:.16}", drift.observed, drift.declared),
        };
        alike.entry(what).or_default().push(drift.name.clone());
    }
    alike.into_iter().map(|(what, nodes)| format!("{what} on {}", names(&nodes, verbose))).collect()
}

/// Every changed path is shown. Only values that differ from node to node are left to `-v`.
fn config_changes(preview: &Preview, verbose: bool) -> Vec<String> {
    let mut by_path = BTreeMap::<&str, BTreeMap<String, Vec<String>>>::new();
    for (node, changes) in &preview.config_changes {
        for change in changes {
            by_path
                .entry(&change.path)
                .or_default()
                .entry(change.to_string())
                .or_default()
                .push(node.clone());
        }
    }
    let lines = by_path.into_iter().flat_map(|(path, alike)| {
        if alike.len() > 2 && !verbose {
            let nodes = Vec::from_iter(alike.into_values().flatten());
            return vec![format!(
                "~ {path} on {}, with different values, which -v lists",
                names(&nodes, verbose)
            )];
        }
        alike.into_iter().map(|(change, nodes)| format!("{change} on {}", names(&nodes, verbose))).collect()
    });
    lines.collect()
}

fn kernel_args(preview: &Preview, verbose: bool) -> Vec<String> {
    let mut alike = BTreeMap::<String, Vec<String>>::new();
    for node in preview.nodes() {
        let kept =
            Vec::from_iter(node.install.iter().flat_map(|install| install.kernel_args.iter().cloned()));
        if !kept.is_empty() {
            alike.entry(kept.join(", ")).or_default().push(node.name.clone());
        }
    }
    alike.into_iter().map(|(kept, nodes)| format!("{kept} on {}", names(&nodes, verbose))).collect()
}

/// The stages that are no part of a hop.
fn other_work(preview: &Preview) -> Vec<String> {
    let hops = preview.outline().hops();
    let stages = preview.stages.iter().filter(|stage| !hops.iter().any(|hop| stage.name.contains(hop)));
    let line = |name: &String, nodes: &[NodePlan]| {
        format!("{name} on {}", list(&Vec::from_iter(nodes.iter().map(|node| &node.name))))
    };
    stages.map(|stage| line(&stage.name, &stage.nodes)).collect()
}

fn steps(preview: &Preview) -> Vec<String> {
    let stages = preview.stages.iter().flat_map(|stage| {
        let nodes = stage.nodes.iter().zip(1..).flat_map(|(node, number)| {
            let steps: Vec<String> =
                node.steps.iter().filter(|step| !step.only_backs_out()).map(ToString::to_string).collect();
            let images = node.install.iter().map(|install| &install.image).chain(node.images.values());
            let images: String = images.map(|image| format!(" {image}")).collect();
            [
                format!("  {number}. {} ({}){images}", node.name, node.role),
                format!("     {}", steps.join(" > ")),
            ]
        });
        std::iter::once(stage.name.clone()).chain(nodes)
    });
    stages.collect()
}
