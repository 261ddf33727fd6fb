//! Keeps the config that a node had before a change, for as long as it may have to be put back.
//!
//! Configs hold secrets, so they are private files beside the log. They outlast a kill, and are named by their hash.

use std::path::{Path, PathBuf};

use driftlog_engine::{
    config::Config,
    decide::{Payload, TalosAction, TalosStep},
    model::sha256_hex,
};

use super::attempt::{StepError, failed, refused};
use crate::files::{create_private_folder, keep_out_of_git, read_regular, without_stalling, write_private};

pub(crate) struct PreviousConfigs(PathBuf);

impl PreviousConfigs {
    pub fn new(snapshot_folder: &Path, cluster: &str) -> Self {
        Self(snapshot_folder.with_file_name(format!("previous-configs-{:.12}", sha256_hex(cluster))))
    }

    fn file(&self, hash: &str) -> PathBuf {
        self.0.join(format!("{}.yaml", sha256_hex(hash)))
    }

    /// Saves the config that a step replaces, or gives a revert the config to send.
    pub async fn prepare(&self, mut step: TalosStep) -> Result<TalosStep, StepError> {
        match &step.action {
            TalosAction::Configure { previous: Some(Payload(previous)), .. } => {
                let (folder, text) = (self.0.clone(), previous.to_yaml());
                let save = move |path: &Path| {
                    create_private_folder(&folder)?;
                    keep_out_of_git(&folder, &["*"])?;
                    write_private(path, text.as_bytes())
                };
                let saved = without_stalling(&self.file(&previous.hash()), save).await;
                saved.map_err(|error| {
                    failed(format!("cannot keep its config in {}: {error}", self.0.display()))
                })?;
            }
            TalosAction::Revert { mode, replaces, to } => {
                let bytes = without_stalling(&self.file(to), read_regular).await;
                let config = bytes
                    .ok()
                    .and_then(|bytes| Config::parse(&bytes).ok())
                    .filter(|config| config.hash() == *to);
                let config = config.ok_or_else(|| {
                    refused(format!("the node's previous config is no longer in {}", self.0.display()))
                })?;
                let (mode, replaces, config) = (*mode, replaces.clone(), Payload(config.into()));
                step.action = TalosAction::Configure { mode, replaces, force: false, config, previous: None };
            }
            _ => {}
        }
        Ok(step)
    }

    /// It blocks, so that it cannot overtake the saving of the next node's config.
    pub fn discard(&self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}
