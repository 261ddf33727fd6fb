//! What a host, which is a cluster file or the operator, tells the daemon about each cluster.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    decide::{ConfigTexts, Decision, declare},
    fleet::Candidate,
    log::{Anchor, Event, Proposal, Warning},
    model::Cause,
    spec::{Declaration, Labels, Schematics},
    state::State,
};

/// A cluster's machine configs: `None` if it declares none, or why they cannot be read.
pub type DeclaredSources = Option<Result<Arc<ConfigTexts>, Cause>>;

/// What people declare about a cluster, and who said so.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    /// `None` keeps the cluster as it was last declared, because the new text cannot be used, or not yet.
    pub declaration: Option<Declaration>,
    /// The new text has a mistake, which only a person can correct.
    pub is_refused: bool,
    pub labels: Labels,
    pub config: DeclaredSources,
    /// The files that `schematicFrom` names.
    pub schematics: Schematics,
    pub by: String,
    /// The Git revision that all this comes from, if the host can tell.
    pub revision: Option<String>,
    /// Who last wrote the machine configs.
    pub config_by: String,
    /// Who asked for each operation, where that is someone else.
    pub authors: BTreeMap<String, String>,
    /// What the cluster's status says of the log, if it has a status.
    pub anchor: Option<Option<Anchor>>,
    /// Input that the host found and could not use.
    pub warnings: Vec<Warning>,
}

impl Declared {
    /// The events that bring `state` up to what is declared. `None` means that the cluster is deleted.
    pub fn events(declared: Option<&Self>, state: &State, cluster: &str) -> Vec<Proposal> {
        let Some(Self { declaration, by, authors, revision: known, .. }) = declared else {
            return declare(state, cluster, None, "");
        };
        let Some(declaration) = declaration else { return Vec::new() };
        let mut proposals = declare(state, cluster, Some(declaration), by);
        for proposal in &mut proposals {
            match &mut proposal.event {
                Event::OperationCreated { operation, by, revision, .. } => {
                    *by = authors.get(operation).cloned().or(by.take());
                    revision.clone_from(known);
                }
                Event::ClusterDeclared { revision, .. } => revision.clone_from(known),
                _ => {}
            }
        }
        proposals
    }

    /// The cluster as a FleetRollout sees it.
    pub fn candidate<'a>(&'a self, decision: Option<&'a Decision>) -> Candidate<'a> {
        let own = self.declaration.as_ref().map(|declaration| &declaration.spec);
        Candidate { labels: &self.labels, own, decision }
    }
}
