//! What a node's wanted config depends on, besides the declared texts and the config that it runs.

use super::{DeclaredError, Subject, SubjectLabels};
use crate::{
    config::OwnedValues,
    model::{Role, Seq},
    spec::{IgnoredPath, Labels},
};

#[derive(Debug, Default)]
pub struct NodeInputs {
    /// Its labels as they were last seen, if a selector needs them. They are kept while Kubernetes is down, which
    /// the sync itself may be causing.
    pub(super) labels: Option<Labels>,
    pub(super) ignore: Vec<IgnoredPath>,
    pub(super) owned: OwnedValues,
    pub(super) owned_at: Option<Seq>,
}

impl NodeInputs {
    pub(crate) fn subject<'a>(&'a self, name: &'a str, role: Role) -> Subject<'a> {
        Subject {
            name,
            role,
            labels: self.labels.as_ref().map_or(SubjectLabels::Unknown, SubjectLabels::Known),
        }
    }

    pub(super) fn ignored_paths(&self, name: &str, role: Role) -> Result<Vec<String>, DeclaredError> {
        let (subject, mut paths) = (self.subject(name, role), Vec::new());
        for IgnoredPath { path, selector } in &self.ignore {
            let applies = selector.as_ref().map_or(Some(true), |selector| subject.matches(selector));
            let unknown =
                || DeclaredError::UnknownLabels { origin: "drift.ignore".into(), node: name.into() };
            paths.extend(applies.ok_or_else(unknown)?.then(|| path.clone()));
        }
        Ok(paths)
    }
}
