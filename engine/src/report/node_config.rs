//! One node's declared config, for `config render` and `adopt`.

use crate::{
    config::{self, Adopted, Change, Config, ConfigSource, OwnershipKey, Slot},
    decide::{self, Audience, ConfigTexts, DeclaredConfig, Machine, NodeInputs, PatchText, Readings, View},
    model::{Role, Time, clip},
    state::State,
};

/// A node that answers, with the config that it runs and the one that it would be sent.
pub struct NodeConfig {
    machine: Machine,
    inputs: std::sync::Arc<NodeInputs>,
    live: Config,
    pub wanted: Config,
    /// Only patches are declared for it.
    pub has_no_base: bool,
}

/// Which of the declared texts is a node's own patch.
#[derive(Clone, Copy)]
pub enum OwnPatch {
    /// The one in `nodes/`, which may not exist yet.
    Slot,
    /// The listed patch at this position.
    Listed(usize),
    /// A new one, which will be listed at this position.
    New(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum NodeConfigError {
    #[error("the cluster has no node `{0}`")]
    NoSuchNode(String),
    #[error("the config of {0} cannot be read: the node does not answer, or is booting")]
    Unreadable(String),
    #[error("no machine config is declared for {0}")]
    Undeclared(String),
    #[error(transparent)]
    Invalid(crate::decide::DeclaredError),
    #[error("the node does not differ from its declared config at `{0}`")]
    NoDifference(String),
    #[error(transparent)]
    Patch(#[from] config::ConfigError),
}

impl NodeConfig {
    pub fn of(
        state: &State,
        cluster: &str,
        readings: &Readings,
        now: Time,
        name: &str,
    ) -> Result<Self, NodeConfigError> {
        let view = View::new(state, cluster, readings, now)
            .ok_or_else(|| NodeConfigError::NoSuchNode(clip(name)))?;
        let unreadable = || NodeConfigError::Unreadable(clip(name));
        let Some((id, _)) = view.node_named(name) else {
            let is_silent = view.cluster.unidentified.contains_key(name);
            return Err(if is_silent { unreadable() } else { NodeConfigError::NoSuchNode(clip(name)) });
        };
        if let Some(why) = view.config_error() {
            return Err(NodeConfigError::Invalid(why));
        }
        if view.has_no_declared_config(id) {
            return Err(NodeConfigError::Undeclared(clip(name)));
        }
        let (machine, compared) = view.machine(id).zip(view.compared(id)).ok_or_else(unreadable)?;
        Ok(Self {
            live: Config::clone(&machine.config.as_ref().map_err(|_| unreadable())?.active),
            machine: machine.clone(),
            inputs: readings.node_inputs.get(id).cloned().unwrap_or_default(),
            wanted: Config::clone(&compared.wanted),
            has_no_base: compared.patched.is_some(),
        })
    }

    pub fn role(&self) -> Role {
        self.machine.role
    }

    /// The node's own patch with its live values at `paths`, or at every path that differs, and what that changes.
    pub fn adopt(
        &self,
        texts: &ConfigTexts,
        own: OwnPatch,
        paths: &[String],
    ) -> Result<Option<(Adopted, Vec<Change>)>, NodeConfigError> {
        for path in paths {
            if self.wanted.with_values_of(&self.live, std::slice::from_ref(path))? == self.wanted {
                return Err(NodeConfigError::NoDifference(clip(path)));
            }
        }
        let target = if paths.is_empty() {
            self.live.clone()
        } else {
            self.wanted.with_values_of(&self.live, paths)?
        };
        if target == self.wanted {
            return Ok(None);
        }
        let (name, mut texts) = (&self.machine.name, ConfigTexts { is_partial: true, ..texts.clone() });
        texts.slots.retain(|slot, _| matches!(slot, Slot::Class(_)) || *slot == Slot::Node(name.clone()));
        let empty = ConfigSource { origin: name.clone(), bytes: Vec::new() };
        if let OwnPatch::New(position) = own {
            let audience = Audience { node: Some(name.clone()), ..Audience::default() };
            texts
                .patches
                .get_or_insert_default()
                .insert(position, PatchText { source: empty.clone(), audience });
        }
        let swap = |texts: &mut ConfigTexts, bytes: &[u8]| {
            let source = match own {
                OwnPatch::Slot => {
                    texts.slots.entry(Slot::Node(name.clone())).or_insert_with(|| empty.clone())
                }
                OwnPatch::Listed(at) | OwnPatch::New(at) => {
                    &mut texts.patches.get_or_insert_default()[at].source
                }
            };
            std::mem::replace(&mut source.bytes, bytes.to_vec())
        };
        let old = swap(&mut texts, b"");
        let render = |bytes: &[u8]| {
            let mut texts = texts.clone();
            swap(&mut texts, bytes);
            let declared = DeclaredConfig::of_texts(&texts, &OwnershipKey::default()).ok()?;
            Some(decide::wanted(&declared, &self.live, &self.machine, &self.inputs).ok()??.0)
        };
        Ok(Some((config::adopt(&old, &self.wanted, &target, render)?, self.wanted.diff(&target))))
    }
}
