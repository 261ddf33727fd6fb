//! What changed between two moments, and what caused each change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Error, Gap, IndexedLog, Moment, Position, causes, course::Course, history::Narrator, replay,
    search::Search, segment,
};
use crate::{
    log::{Event, Record},
    model::{NodeFacts, Seq},
    spec::ClusterSpec,
    state::{Cluster, Node},
};

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Diff {
    pub from: Position,
    pub to: Position,
    pub changes: Vec<Difference>,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Difference {
    pub cluster: String,
    /// `None` for a field of the cluster's spec.
    pub node: Option<String>,
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// The record that last changed it.
    pub seq: Seq,
    pub cause: String,
}

/// The values that are compared, by the name of their field.
type Fields = BTreeMap<String, String>;

pub(super) fn diff(
    log: &dyn IndexedLog,
    from: Moment,
    to: Option<Moment>,
    only: Option<&str>,
) -> Result<Diff, Error> {
    Search::in_cluster(log, only)?;
    let (start, (end, until)) = (from.find(log)?, replay::end(log, to)?);
    if start > end {
        return Err(Error::Invalid(format!("`from` (seq {start}) must not be later than `to` (seq {end})")));
    }
    let (before, after) = (log.state_at(start)?, log.state_at(end)?);
    let mut comparison = Comparison { log, changes: Vec::new(), causes: BTreeMap::new() };
    let names: BTreeSet<&String> = before.clusters.keys().chain(after.clusters.keys()).collect();
    for name in names.into_iter().filter(|name| only.is_none_or(|only| only == *name)) {
        let search = Search::new(log).key(segment::cluster(name)).from(start + 1).up_to(end);
        let (was, is) = (before.clusters.get(name), after.clusters.get(name));
        let specs = [was, is].map(|known| known.map(declared).unwrap_or_default());
        let declarations = search.clone().kinds(&["ClusterDeclared", "ConfigDeclared", "ClusterDeleted"]);
        comparison.add(name, None, specs, declarations)?;

        // The nodes of a deleted cluster are not listed one by one.
        let Some(is) = is else { continue };
        let mut nodes = BTreeMap::from_iter(was.into_iter().flat_map(|was| &was.nodes));
        nodes.extend(&is.nodes);
        let mut nodes = Vec::from_iter(nodes.into_iter().map(|(id, node)| (&node.facts.name, id)));
        nodes.sort_by_key(|(node, _)| (node.len(), *node));
        let search = search.kinds(&["NodeObserved", "ConfigObserved", "NodeHealthChanged", "NodeRemoved"]);
        for (node, id) in nodes {
            let sides = [was, Some(is)].map(|known| known?.nodes.get(id));
            let mut fields = sides.map(|side| side.map(running).unwrap_or_default());
            // One line is enough to say that a node came or went.
            if sides.iter().any(Option::is_none) {
                fields.iter_mut().for_each(|side| side.retain(|field, _| field == "talos"));
            }
            comparison.add(name, Some(node), fields, search.clone().key(segment::machine(name, id)))?;
        }
    }
    let (from, to) = (Position::of_state(&before), Position::of_state(&after));
    Ok(Diff { from, to, changes: comparison.changes, gaps: replay::gaps(log, start, end, until)? })
}

fn declared(known: &Cluster) -> Fields {
    let mut fields = spec_fields(&known.spec);
    fields.extend(known.config.as_ref().map(|config| ("machineConfigHash".into(), config.hash.clone())));
    fields
}

/// The fields of a spec that differ from their defaults.
fn spec_fields(spec: &ClusterSpec) -> Fields {
    let [given, usual] =
        [spec, &Default::default()].map(|spec| serde_json::to_value(spec).unwrap_or_default());
    let given = given.as_object().into_iter().flatten().filter(|(field, value)| usual[*field] != **value);
    let given =
        given.map(|(field, value)| (field.clone(), value.as_str().map_or(value.to_string(), Into::into)));
    given.chain([("declared".into(), "true".into())]).collect()
}

fn running(node: &Node) -> Fields {
    let mut fields = fact_fields(&node.facts);
    fields.insert("health".into(), node.health.to_string());
    fields.extend(node.config.as_ref().map(|held| ("configHash".into(), held.active.clone())));
    fields
}

pub(super) fn fact_fields(facts: &NodeFacts) -> Fields {
    let mut fields = Fields::from([
        ("name".into(), facts.name.clone()),
        ("address".into(), facts.address.clone()),
        ("bootId".into(), facts.boot_id.clone()),
        ("talos".into(), facts.build.talos.to_string()),
    ]);
    fields.extend(facts.build.schematic.clone().map(|id| ("schematic".into(), id)));
    fields
        .extend(facts.kubernetes().map(|(component, version)| (component.to_string(), version.to_string())));
    fields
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
    log: &'a dyn IndexedLog,
    changes: Vec<Difference>,
    /// Why each operation ran, by the record that created it.
    causes: BTreeMap<Seq, String>,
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
            let (cluster, node) = (cluster.to_owned(), node.map(str::to_owned));
            self.changes.push(Difference { cluster, node, field: field.clone(), from, to, seq, cause });
        }
        Ok(())
    }

    /// The first of the records that have given the field its present value without a break.
    fn last_change(&self, seqs: &[Seq], field: &str, to: &Option<String>) -> Result<Option<Record>, Error> {
        let mut found = None;
        for seq in seqs.iter().rev() {
            let record = self.log.record(*seq)?;
            match (value_in(&record.event, field), &record.event) {
                (Some(given), _) if given == *to => found = Some(record),
                // A reboot activates the staged config without a record of its own, so the staging is the change.
                (_, Event::ConfigObserved { saved_hash, .. })
                    if field == "configHash" && found.is_none() && Some(saved_hash) == to.as_ref() =>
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
        Ok(Narrator::new(self.log).describe(record, None)?.message)
    }

    /// The operation that led to `record`, and why that ran. If there is none, the record's own sentence.
    fn cause(&mut self, record: Record) -> Result<String, Error> {
        let Some(created) = causes::creation(self.log, &record)? else { return self.sentence(record) };
        if let Some(known) = self.causes.get(&created.seq) {
            return Ok(known.clone());
        }
        let mut cause = self.sentence(created.clone())?;
        if matches!(created.event, Event::OperationCreated { by: None, .. }) {
            let signals = causes::corrected_signals(self.log, &Course::of(self.log, created.clone())?, None)?;
            if let Some(origin) = signals.into_iter().flat_map(|(_, origins)| origins).max() {
                cause += &format!(", after: {}", self.sentence(self.log.record(origin)?)?);
            }
        }
        self.causes.insert(created.seq, cause.clone());
        Ok(cause)
    }
}
