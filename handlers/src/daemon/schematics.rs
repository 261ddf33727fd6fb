//! What the daemon and `plan` ask of an Image Factory.

use std::collections::BTreeMap;

use driftlog_engine::{
    config::SchematicFile,
    decide::{Preview, Report},
    model::clip,
    report::review::{ExtensionChange, Review},
    spec::Schematics,
};

use crate::clients::factory::{self, FactoryError};

/// The declared schematic that `image` is built from, with the factory that must know it.
pub(super) fn needed_for(image: Option<&str>, declared: &Schematics) -> Option<(String, SchematicFile)> {
    let (_, file) =
        declared.iter().find(|(id, _)| image.is_some_and(|image| image.contains(&format!("/{id}:"))))?;
    Some((factory::host_of(image?).to_owned(), file.clone()))
}

/// Runs `step` once the factory has the schematic.
pub(super) async fn after_registering(
    needed: Option<(String, SchematicFile)>,
    step: impl Future<Output = Report>,
) -> Report {
    let Some((host, file)) = needed else { return step.await };
    let explain =
        |error: &FactoryError| clip(&format!("the Image Factory {host} did not take the schematic: {error}"));
    match factory::register(&host, &file).await {
        Ok(()) => step.await,
        Err(error @ FactoryError::OtherId(_)) => Report::Refused(explain(&error)),
        // The factory may have it already, or only the nodes may be able to reach the factory.
        Err(error) => match step.await {
            Report::Failed(why) | Report::Refused(why) => {
                Report::Failed(clip(&format!("{}; {why}", explain(&error))))
            }
            other => other,
        },
    }
}

/// Adds the extensions that the plan's installs bring and take away. The factory knows those of a running schematic.
pub(super) async fn add_extension_changes(preview: &Preview, declared: &Schematics, review: &mut Review) {
    let mut moves = BTreeMap::<_, Vec<String>>::new();
    for node in preview.nodes() {
        let (from, to) = (node.from.schematic_or_empty(), node.to.schematic_or_empty());
        if let Some(install) = node.install.as_ref().filter(|_| from != to && declared.contains_key(to)) {
            let nodes = moves.entry((factory::host_of(&install.image), from, to)).or_default();
            nodes.extend((!nodes.contains(&node.name)).then(|| node.name.clone()));
        }
    }
    for ((host, from, to), nodes) in moves {
        let (mut known, mut problem) = (declared.clone(), None);
        if !ExtensionChange::new(Vec::new(), Some(from), to, &known).1 {
            match factory::fetch(host, from).await {
                Ok(file) => _ = known.insert(from.to_owned(), file),
                Err(error) => {
                    problem =
                        Some(clip(&format!("the Image Factory {host} did not give the present one: {error}")))
                }
            }
        }
        review.add_extensions(ExtensionChange::new(nodes, Some(from), to, &known).0, problem.as_deref());
    }
}
