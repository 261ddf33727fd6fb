//! `driftlog check`: validates what is declared, and reviews a change to it, without contacting a cluster.

use std::{collections::BTreeMap, path::PathBuf};

use driftlog_engine::{
    config::PublicValues,
    report::review::{Review, Revision, Section, markdown},
    spec::Declaration,
};
use driftlog_handlers::hosts::file::{PlainConfigs, Repository};
use serde::Serialize;

use crate::{
    exit::Outcome,
    output::{Format, Output},
};

#[derive(Default, Serialize)]
struct Checked<'a> {
    ok: bool,
    /// Each cluster's refusals.
    clusters: BTreeMap<&'a str, Vec<String>>,
    /// Without `--from`, a review says only what was not checked.
    reviews: BTreeMap<&'a str, Review>,
    warnings: Vec<String>,
    /// What is among the files, belongs to no one cluster, and was not checked.
    unchecked: Vec<String>,
}

pub fn check(files: &[PathBuf], older: &[PathBuf], output: Output) -> Outcome {
    let new = Repository::read(files)?;
    let old = (!older.is_empty()).then(|| Repository::read(older)).transpose()?;
    let mut checked =
        Checked { warnings: new.documents.warnings(), unchecked: new.unchecked(), ..Checked::default() };
    let mut public = PublicValues::default();
    if let Some(old) = &old {
        old.add_public_values(&mut public);
        new.add_public_values(&mut public);
        let gone = old.clusters.keys().filter(|name| !new.clusters.contains_key(*name));
        checked
            .warnings
            .extend(gone.map(|name| format!("{name} is no longer declared. Its machines stay as they are")));
    }
    for (name, declaration) in &new.clusters {
        let earlier = old.as_ref().and_then(|old| old.clusters.get(name));
        let (mut refusals, configs) =
            (declaration.refusals(earlier.map(|earlier| &earlier.spec)), new.plain_configs(name)?);
        if let Some(config) = &configs.declared {
            let (refused_keys, unknown_keys) = config.check_keys(&declaration.spec);
            refusals.extend(refused_keys);
            checked
                .warnings
                .extend(unknown_keys.iter().map(|warning| format!("{name}: {}", warning.message())));
        }
        let mut review = match &old {
            Some(old) => review(name, old, &new, &configs, &public),
            None => Review { unchecked: configs.left_out.into_keys().collect(), ..Review::default() },
        };
        review.unchecked.extend(new.unchecked_of(name));
        checked.reviews.insert(name, review);
        checked.clusters.insert(name, refusals);
    }
    checked.ok = checked.clusters.values().all(Vec::is_empty);
    match output {
        Output::Markdown => Format::Text.print(&(), || as_markdown(&checked))?,
        Output::Json => Format::Json.print(&checked, Vec::new)?,
        _ => Format::Text.print(&(), || as_text(&checked, &new))?,
    }
    Ok(checked.ok.into())
}

fn review(
    name: &str,
    old: &Repository,
    new: &Repository,
    configs: &PlainConfigs,
    public: &PublicValues,
) -> Review {
    // The change may be the very one that mends the old files.
    let read = old.clusters.contains_key(name).then(|| old.plain_configs(name)).transpose();
    let (earlier, problem) = match read {
        Ok(earlier) => (earlier.unwrap_or_default(), None),
        Err(why) => (PlainConfigs::default(), Some(why)),
    };
    let nothing = Declaration::default();
    let declaration = old.clusters.get(name).unwrap_or(&nothing);
    let was = Revision { declaration, config: earlier.declared.as_ref(), schematics: &old.schematics };
    let config = configs.declared.as_ref().filter(|_| problem.is_none());
    let is = Revision { declaration: &new.clusters[name], config, schematics: &new.schematics };
    let mut review = Review::of_revisions(was, is, public);
    review.unchecked.extend(problem.map(|why| {
        format!("what changes in the machine config, because the old files cannot be used: {why}")
    }));
    for (what, content) in &configs.left_out {
        let news = match (content, earlier.left_out.get(what)) {
            (None, _) => "",
            (_, Some(before)) if before == content => ". It has not changed",
            _ => ". IT IS NEW OR HAS CHANGED",
        };
        review.unchecked.push(format!("{what}{news}"));
    }
    let gone = earlier.left_out.keys().filter(|what| !configs.left_out.contains_key(*what));
    review.unchecked.extend(gone.map(|what| format!("in the old files: {what}")));
    review
}

fn as_text(checked: &Checked, files: &Repository) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, refusals) in &checked.clusters {
        let spec = &files.clusters[*name].spec;
        let [talos, kubernetes] = [&spec.talos_version, &spec.kubernetes_version]
            .map(|version| version.as_ref().map_or("as found".to_owned(), ToString::to_string));
        lines.push(match refusals.as_slice() {
            [] => format!("{name}: ok (Talos {talos}, Kubernetes {kubernetes})"),
            _ => format!("{name}: refused: {}", refusals.join("; ")),
        });
        lines.extend(checked.reviews[name].sections().iter().flat_map(Section::text));
    }
    lines.extend(checked.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(checked.unchecked.iter().map(|what| format!("not checked: {what}")));
    lines
}

fn as_markdown(checked: &Checked) -> Vec<String> {
    let mut parts = Vec::new();
    for (name, refusals) in &checked.clusters {
        let mut sections = checked.reviews[name].sections();
        sections.insert(0, Section::of("Refused", refusals));
        parts.push((
            (*name).to_owned(),
            if refusals.is_empty() { "nothing is refused" } else { "refused" },
            sections,
        ));
    }
    parts.extend(super::review::about_the_files(&checked.warnings, &checked.unchecked));
    markdown(&parts)
}
