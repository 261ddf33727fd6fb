use std::{collections::BTreeMap, path::Path};

use driftlog_handlers::{
    daemon::{Survey, survey},
    standalone::ClusterFile,
};

use crate::{
    exit::{Error, Outcome},
    output::{Format, table},
};

pub async fn plan(file: &Path, format: Format) -> Outcome {
    let file = ClusterFile::read(file)?;
    file.check_credentials().await?;
    let (mut clusters, mut unseen) = (BTreeMap::new(), Vec::new());
    for (name, declaration) in &file.clusters {
        match survey(file.host(), name, declaration).await {
            Ok(found) => _ = clusters.insert(name, found),
            Err(why) => unseen.push(format!("{name}: {why}")),
        }
    }
    let text = || clusters.iter().flat_map(|(name, survey)| lines(name, survey)).collect();
    format.print(&BTreeMap::from([("clusters", &clusters)]), text)?;
    if !unseen.is_empty() {
        return Err(Error::CouldNot(unseen.join("; ")));
    }
    Ok(clusters.values().all(is_in_sync).into())
}

fn is_in_sync(Survey { preview, .. }: &Survey) -> bool {
    preview.drift.is_empty() && preview.nodes.is_empty() && preview.holds.is_empty()
}

fn lines(name: &str, survey: &Survey) -> Vec<String> {
    if is_in_sync(survey) {
        return vec![format!("{name}: in sync, nothing to do")];
    }
    let Survey { preview, drain_blockers } = survey;
    let mut lines = Vec::new();
    let mut section = |title: String, body: Vec<String>| {
        lines.extend(Some(title).filter(|_| !body.is_empty()).into_iter().chain(body))
    };
    let drift = preview.drift.iter().flat_map(|(kind, nodes)| {
        nodes.iter().map(move |drift| {
            vec![drift.name.clone(), kind.to_string(), format!("{} -> {}", drift.observed, drift.declared)]
        })
    });
    section(format!("{name}: drift"), table(&drift.collect::<Vec<_>>()));
    let reboots = preview.nodes.iter().filter(|node| node.steps.iter().any(|step| step.reboots())).count();
    let roll = preview.nodes.iter().zip(1..).flat_map(|(node, number)| {
        let steps: Vec<String> = node.steps.iter().map(ToString::to_string).collect();
        [
            format!("  {number}. {} ({}): {}", node.name, node.role, node.image),
            format!("     {}", steps.join(" > ")),
        ]
    });
    section(
        format!("{name}: steps in order, with {reboots} reboots; every pull comes before the first cordon"),
        roll.collect(),
    );
    let blockers = drain_blockers.iter().flat_map(|(node, blockers)| {
        blockers.iter().map(move |blocker| format!("  the drain of {node}: {blocker}"))
    });
    section(
        format!("{name}: in the way"),
        preview.holds.iter().map(|hold| format!("  {hold}")).chain(blockers).collect(),
    );
    section(format!("{name}: note"), preview.notes.iter().map(|note| format!("  {note}")).collect());
    lines
}
