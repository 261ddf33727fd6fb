//! Which nodes a declared config is for.

use std::{collections::BTreeMap, fmt};

use crate::model::Role;

/// What a file or a Secret is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Class(Role),
    Node(String),
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Class(role) => role.fmt(f),
            Self::Node(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct ConfigSource {
    /// The file's or the Secret's name, for messages.
    pub origin: String,
    pub bytes: Vec<u8>,
}

impl fmt::Debug for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

pub type ConfigSources = BTreeMap<Slot, ConfigSource>;
