//! A model node's machine configs: the active one, the saved one, and a try that Talos undoes.

use std::sync::{Arc, LazyLock};

use driftlog_engine::config::{Config, impact};

use crate::prelude::*;

/// In every config, and never to be found in a log.
pub const SECRET: &str = "s3cret";
/// The model's Talos reads this only when it boots.
pub const AT_BOOT: &str = "env: {GODEBUG: x}";
/// This needs a boot too, and the model's Talos refuses it.
pub const REFUSED: &str = "env: {GODEBUG: refused}";
/// And this can cut a node off.
pub const NETWORK: &str = "network: {nameservers: [192.0.2.53]}";

static PLAIN: LazyLock<[Config; 2]> = LazyLock::new(|| {
    [Role::ControlPlane, Role::Worker].map(|role| Config::parse(text(role, "").as_bytes()).unwrap())
});

/// `more` are fields of `machine`.
pub fn text(role: Role, more: &str) -> String {
    let kind = if role == Role::Worker { "worker" } else { "controlplane" };
    let of_control_planes = "etcd: {ca: {crt: YQ==}}, secretboxEncryptionSecret: YQ==, ca: {crt: YQ==}, aggregatorCA: {crt: YQ==}, serviceAccount: {key: YQ==}, network: {dnsDomain: local}, controlPlane: {endpoint: 'https://api'}";
    let cluster = if role == Role::Worker { "" } else { of_control_planes };
    format!(
        "version: v1alpha1\nmachine: {{type: {kind}, token: {SECRET}, ca: {{crt: YQ==}}, install: {{disk: sda, image: 'r.example/installer:v1.9.0'}}, kubelet: {{image: 'k.example/kubelet:v1.33.1'}}, {more}}}\ncluster: {{{cluster}}}"
    )
}

pub fn has(config: &Config, word: &str) -> bool {
    config.to_yaml().contains(word)
}

pub struct Configs {
    /// What the Talos API shows.
    pub live: Arc<LiveConfig>,
    pub booted: Config,
    pub saved: Config,
    pub try_ends: Option<u64>,
    talos: Version,
}

impl Configs {
    pub fn new(config: Config, talos: &Version) -> Self {
        let live = Arc::new(LiveConfig {
            active_hash: config.hash(),
            active: config.clone().into(),
            saved_hash: None,
            saved_is_newer: false,
            replacements: 0,
            boot_changes: Vec::new(),
            replaced: None,
            staged: Vec::new(),
        });
        Self { live, booted: config.clone(), saved: config, try_ends: None, talos: talos.clone() }
    }

    pub fn plain(role: Role, talos: &Version) -> Self {
        Self::new(PLAIN[usize::from(role == Role::Worker)].clone(), talos)
    }

    pub fn boot(&mut self, talos: &Version) {
        match self.live.replacements == 0 && self.live.saved_hash.is_none() {
            true => self.talos = talos.clone(),
            false => *self = Self::new(self.saved.clone(), talos),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.try_ends.is_none()
            && self.live.saved_hash.as_ref().is_none_or(|saved| *saved == self.live.active_hash)
    }

    pub fn needs_a_boot_for(&self, config: &Config) -> bool {
        has(config, "GODEBUG") != has(&self.live.active, "GODEBUG")
    }

    pub fn apply(&mut self, config: &Config, mode: ApplyMode, tick: u64) {
        let mut saved_hash = self.live.saved_hash.clone();
        if let ApplyMode::Try { timeout, .. } = mode {
            self.try_ends = Some(tick + timeout.duration().as_millis() as u64 / 250);
        } else {
            (self.saved, saved_hash, self.try_ends) = (config.clone(), Some(config.hash()), None);
        }
        self.show((mode != ApplyMode::Staged).then_some(config), saved_hash);
    }

    pub fn advance(&mut self, tick: u64) {
        if self.try_ends.take_if(|ends| tick >= *ends).is_some() {
            self.show(Some(&self.saved.clone()), self.live.saved_hash.clone());
        }
    }

    fn show(&mut self, activated: Option<&Config>, saved_hash: Option<String>) {
        let (before, active) =
            (&self.live, activated.map_or_else(|| self.live.active.clone(), |config| config.clone().into()));
        self.live = Arc::new(LiveConfig {
            active_hash: active.hash(),
            saved_hash,
            saved_is_newer: activated.is_none(),
            replacements: before.replacements + u64::from(activated.is_some()),
            boot_changes: impact(&self.booted, &active, &self.talos).reboot,
            replaced: Some((before.active_hash.clone(), before.active.diff(&active))),
            staged: if activated.is_none() { active.diff(&self.saved) } else { Vec::new() },
            active,
        });
    }
}
