//! Reads a node's machine config. Reading, unlike a dry run, never cancels a try.

use std::sync::Arc;

use driftlog_engine::{
    config::{Config, ConfigError, impact},
    decide::LiveConfig,
    model::{Version, sha256_hex},
};
use driftlog_proto::{cosi::resource::Metadata, resource::config::MachineConfigSpec};

use super::{CallError, Node, node::Kind};

pub(crate) const MACHINE_CONFIG: Kind = Kind("config", "MachineConfigs.config.talos.dev");

/// The active and the saved config, as they were submitted to Talos.
pub(crate) struct RawConfig {
    pub active: Vec<u8>,
    pub saved: Option<Vec<u8>>,
    saved_is_newer: bool,
    replacements: u64,
}

pub(crate) async fn read(node: &Node) -> Result<RawConfig, CallError> {
    let mut found = node.list::<MachineConfigSpec>(MACHINE_CONFIG).await?;
    let mut take = |id: &str| {
        found.iter().position(|(metadata, _)| metadata.id == id).map(|index| found.swap_remove(index))
    };
    let (metadata, active) = take("v1alpha1").ok_or(CallError::Missing("config"))?;
    let saved = take("persistent");
    let updated = |metadata: &Metadata| metadata.updated.map(|time| (time.seconds, time.nanos));
    Ok(RawConfig {
        saved_is_newer: saved.as_ref().is_some_and(|(saved, _)| updated(saved) > updated(&metadata)),
        // A resource's version starts at 1.
        replacements: metadata.version.parse::<u64>().unwrap_or_default().saturating_sub(1),
        active: active.yaml_marshalled,
        saved: saved.map(|(_, saved)| saved.yaml_marshalled),
    })
}

/// A node's parsed configs in its current boot, so that an unchanged one is not parsed again.
#[derive(Default)]
pub(crate) struct ConfigCache {
    /// The first config that was seen in this boot.
    first: Option<Arc<Config>>,
    /// The last config that could be parsed, even if it is from an earlier boot.
    previous: Option<Arc<LiveConfig>>,
    last: Option<(CacheKey, Result<Arc<LiveConfig>, ConfigError>)>,
}

/// The hashes of the active and the saved config, and how often the active one was replaced.
type CacheKey = (String, Option<String>, u64);

impl ConfigCache {
    pub fn begin_boot(&mut self) {
        (self.first, self.last) = (None, None);
    }

    pub fn update(&mut self, raw: &RawConfig, talos: &Version) -> Result<Arc<LiveConfig>, ConfigError> {
        let key = (sha256_hex(&raw.active), raw.saved.as_ref().map(sha256_hex), raw.replacements);
        if let Some((_, unchanged)) = self.last.as_ref().filter(|(last, _)| *last == key) {
            return unchanged.clone();
        }
        let parsed = self.parse(raw, talos).map(Arc::new);
        self.previous = parsed.clone().ok().or(self.previous.take());
        self.last.insert((key, parsed)).1.clone()
    }

    fn parse(&mut self, raw: &RawConfig, talos: &Version) -> Result<LiveConfig, ConfigError> {
        let active = Arc::new(Config::parse(&raw.active)?);
        let active_hash = active.hash();
        let replaced = self.previous.as_ref().and_then(|previous| {
            if previous.active_hash == active_hash {
                return previous.replaced.clone();
            }
            Some((previous.active_hash.clone(), previous.active.diff(&active)))
        });
        let saved = raw.saved.as_deref().map(Config::parse).transpose()?;
        let staged = saved.as_ref().filter(|_| raw.saved_is_newer);
        Ok(LiveConfig {
            replaced,
            staged: staged.map(|staged| active.diff(staged)).unwrap_or_default(),
            boot_changes: impact(self.first.get_or_insert_with(|| active.clone()), &active, talos).reboot,
            saved_hash: saved.map(|saved| saved.hash()),
            saved_is_newer: raw.saved_is_newer,
            replacements: raw.replacements,
            active_hash,
            active,
        })
    }
}
