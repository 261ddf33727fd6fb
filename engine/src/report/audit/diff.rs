//! What changed between two moments, and what caused each change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Error, Gap, IndexedLog, Moment, Position, history::Narrator, replay, search::Search, segment, why,
};
use crate::{
    log::{Event, Record},
    model::{NodeFacts, Seq},
    spec::ClusterSpec,
    state::{Cluster, Node, State},
};

#[derive(Serialize, Deserialize)]
pub struct Diff {
    pub from: Position,
    pub to: Position,
    pub changes: Vec<Difference>,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub cluster: String,
    /// `None` for what is declared.
    pub node: Option<String>,
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// The record that last changed it.
    pub seq: Seq,
    pub cause: String,
}

type Fields = BTreeMap<String, String>;

pub(super) fn diff(
    past: &dyn IndexedLog,
    from: Moment,
    to: Option<Moment>,
    only: Option<&str>,
) -> Result<Diff, Error> {
    Search::in_cluster(past, only)?;
    let (start, (end, until)) = (from.find(past)?, replay::end(past, to)?);
    if start > end {
        return Err(Error::Invalid(format!("from is seq {start}, which comes after to, seq {end}")));
    }
    let (before, after) = (past.state_at(start)?, past.state_at(end)?);
    let mut comparison = Comparison { past, changes: Vec::new(), motives: BTreeMap::new() };
    let names: BTreeSet<&String> = before.clusters.keys().chain(after.clusters.keys()).collect();
    for name in names.into_iter().filter(|name| only.is_none_or(|only| only == *name)) {
        let search = Search::new(past).key(segment::cluster(name)).from(start + 1).up_to(end);
        let (was, is) = (before.clusters.get(name), after.clusters.get(name));
        comparison.add(
            name,
            None,
            [was, is].map(|known| known.map(declared).unwrap_or_default()),
            search.clone().kinds(&["ClusterDeclared", "ConfigDeclared", "ClusterDeleted"]),
        )?;

        let ids: BTreeSet<_> =
            was.into_iter().chain(is).flat_map(|known| known.nodes.keys()).filter(|_| is.is_some()).collect();
        let mut nodes: Vec<_> = ids
            .into_iter()
            .map(|id| [was, is].map(|known| known?.nodes.get(id)))
            .filter_map(|[was, is]| Some((&is.or(was)?.facts.name, [was, is])))
            .collect();
        nodes.sort_by_key(|(name, _)| (name.len(), *name));
        for (node, sides) in nodes {
            let search = search
                .clone()
                .kinds(&["NodeObserved", "ConfigObserved", "NodeHealthChanged", "NodeRemoved"])
                .key(segment::node(node));
            // One line says that a node came or went.
            let is_whole = sides.iter().all(Option::is_some);
            let sides = sides.map(|side| {
                side.map(running)
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|(field, _)| is_whole || field == "talos")
                    .collect()
            });
            comparison.add(name, Some(node), sides, search)?;
        }
    }
    let place = |state: &State| Position { seq: state.seq, time: state.time };
    Ok(Diff {
        from: place(&before),
        to: place(&after),
        changes: comparison.changes,
        gaps: replay::gaps(past, start, end, until)?,
    })
}

fn declared(known: &Cluster) -> Fields {
    let mut fields = spec_fields(&known.spec);
    fields.extend(known.config.as_ref().map(|config| ("machineConfigHash".into(), config.hash.clone())));
    fields
}

/// Those that differ from their defaults.
fn spec_fields(spec: &ClusterSpec) -> Fields {
    let [given, usual] =
        [spec, &Default::default()].map(|spec| serde_json::to_value(spec).unwrap_or_default());
    let given = given.as_object().into_iter().flatten().filter(|(field, value)| usual[*field] != **value);
    let given = given.map(|(field, value)| {
        (field.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    });
    given.chain([("declared".into(), "true".into())]).collect()
}

fn running(node: &Node) -> Fields {
    let mut fields = fact_fields(&node.facts);
    fields.insert("health".into(), node.health.to_string());
    fields.extend(node.config.as_ref().map(|held| ("configHash".into(), held.active.clone())));
    fields
}

fn fact_fields(facts: &NodeFacts) -> Fields {
    let own = [
        ("name", &facts.name),
        ("address", &facts.address),
        ("bootId", &facts.boot_id),
        ("talos", &facts.build.talos.to_string()),
    ];
    let own = own
        .into_iter()
        .chain(facts.build.schematic.as_ref().map(|id| ("schematic", id)))
        .map(|(field, value)| (field.to_owned(), value.clone()));
    own.chain(facts.kubernetes().map(|(component, version)| (component.to_string(), version.to_string())))
        .collect()
}

/// The value that an event gives the field, or `None` if it says nothing of it.
fn value_in(event: &Event, field: &str) -> Option<Option<String>> {
    match (event, field) {
        (Event::ClusterDeleted | Event::NodeRemoved { .. }, _) => Some(None),
        (Event::ConfigDeclared { hash, .. }, "machineConfigHash") => Some(hash.clone()),
        (Event::ConfigObserved { hash, .. }, "configHash") => Some(Some(hash.clone())),
        (Event::NodeHealthChanged { health, .. }, "health") => Some(Some(health.to_string())),
        (_, "machineConfigHash" | "configHash" | "health") => None,
        (Event::ClusterDeclared { spec, .. }, _) => Some(spec_fields(spec).remove(field)),
        (Event::NodeObserved { facts, .. }, _) => Some(fact_fields(facts).remove(field)),
        _ => None,
    }
}

struct Comparison<'a> {
    past: &'a dyn IndexedLog,
    changes: Vec<Difference>,
    /// Why each operation ran, by the record that created it.
    motives: BTreeMap<Seq, String>,
}

impl Comparison<'_> {
    fn add(
        &mut self,
        cluster: &str,
        node: Option<&str>,
        [was, is]: [Fields; 2],
        search: Search,
    ) -> Result<(), Error> {
        let fields: BTreeSet<&String> =
            was.keys().chain(is.keys()).filter(|field| was.get(*field) != is.get(*field)).collect();
        let seqs = if fields.is_empty() { Vec::new() } else { search.all()? };
        for field in fields {
            let (from, to) = (was.get(field).cloned(), is.get(field).cloned());
            let Some(record) = self.last_change(&seqs, field, &to)? else { continue };
            let (seq, cause) = (record.seq, self.cause(record)?);
            self.changes.push(Difference {
                cluster: cluster.to_owned(),
                node: node.map(str::to_owned),
                field: field.clone(),
                from,
                to,
                seq,
                cause,
            });
        }
        Ok(())
    }

    /// The first of the records that have given the field its present value without a break.
    fn last_change(
        &self,
        seqs: &[Seq],
        field: &str,
        value: &Option<String>,
    ) -> Result<Option<Record>, Error> {
        let mut found = None;
        for seq in seqs.iter().rev() {
            let record = self.past.record(*seq)?;
            match (value_in(&record.event, field), &record.event) {
                (Some(given), _) if given == *value => found = Some(record),
                // A boot runs the config that was staged, and no record of its own says so.
                (_, Event::ConfigObserved { saved_hash, .. })
                    if field == "configHash" && found.is_none() && Some(saved_hash) == value.as_ref() =>
                {
                    return Ok(Some(record));
                }
                (Some(_), _) => break,
                (None, _) => {}
            }
        }
        Ok(found)
    }

    fn sentence(&self, record: Record) -> Result<String, Error> {
        Ok(Narrator::new(self.past).tell(record, None)?.message)
    }

    fn cause(&mut self, record: Record) -> Result<String, Error> {
        let Some(created) = why::creation(self.past, &record)? else { return self.sentence(record) };
        if !self.motives.contains_key(&created.seq) {
            let mut motive = self.sentence(created.clone())?;
            if matches!(created.event, Event::OperationCreated { by: None, .. })
                && let Some(origin) = why::motives(self.past, &created, None)?
                    .into_iter()
                    .flat_map(|(_, origins)| origins)
                    .max()
            {
                motive += &format!(", after: {}", self.sentence(self.past.record(origin)?)?);
            }
            self.motives.insert(created.seq, motive);
        }
        Ok(self.motives[&created.seq].clone())
    }
}
