//! The Kubernetes components that a machine pretends to run, restarted as its config changes.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    Machine,
    component::{Component, tagged_version},
    config::{Config, Inputs},
    flags, image,
};
use crate::{
    Fault,
    world::{Gone, Handle},
};

/// A component as Talos has rendered it from the config. Any change to it restarts the component.
#[derive(Clone, PartialEq)]
pub(crate) struct Rendered {
    pub image: String,
    /// Its section of the config, or its document.
    pub settings: Value,
    inputs: Inputs,
    /// Each counts the changes to one group of the inputs since the boot.
    pub config_version: u64,
    pub secrets_version: u64,
    pub config_file_version: u64,
}

/// One component during one boot.
#[derive(Clone, PartialEq)]
pub(crate) struct Instance {
    pub rendered: Rendered,
    pub health: Health,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Starting,
    Up,
    /// Its process is about to exit, but its pod has no probe and so is Ready.
    AboutToCrash,
    Failing,
}

impl Health {
    pub fn looks_ready(self) -> bool {
        matches!(self, Self::Up | Self::AboutToCrash)
    }
}

/// What a component runs, or last ran.
pub(crate) struct Installed {
    image: String,
    pub version: Version,
}

impl Installed {
    /// It will have to be pulled.
    pub(super) fn forget_image(&mut self) {
        self.image.clear();
    }
}

/// What a machine comes with. An image without a version is taken to hold `fallback`.
pub(super) fn preinstalled(
    config: &Config,
    control_plane: bool,
    talos: &Version,
    fallback: &Version,
) -> BTreeMap<Component, Installed> {
    let static_pods = Component::STATIC_PODS.into_iter().filter(|_| control_plane);
    let installed = |component| {
        let image = config.image(component, talos);
        (component, Installed { version: tagged_version(&image).unwrap_or_else(|| fallback.clone()), image })
    };
    static_pods.chain([Component::Kubelet]).map(installed).collect()
}

/// Keeps one component in step with what Talos has rendered.
pub(super) async fn follow_config(node: Handle, component: Component) -> Result<(), Gone> {
    let timing = node.world.timing;
    let half = timing.component / 2;
    let (noticing, restarting) =
        if component == Component::Kubelet { (half, half) } else { (timing.fetch, timing.pod_restart) };
    loop {
        node.world.until(|state| state.machines[node.index].is_outdated(component)).await;
        // The old one is still Ready for a while, which must not be taken for the new one.
        sleep(noticing).await;
        if node
            .change(|machine| machine.is_outdated(component).then(|| machine.restart(component)))?
            .is_none()
        {
            continue;
        }
        sleep(restarting).await;
        if node.change(|machine| machine.start_doomed(component))? {
            sleep(half).await;
        }
        node.change(|machine| machine.bring_up(component))?;
    }
}

/// Talos polls the kubelet for the static pods' status, so its own readiness lags behind theirs.
pub(super) async fn report_static_pods(node: Handle) -> Result<(), Gone> {
    loop {
        node.world
            .until(|state| {
                let boot = &state.machines[node.index].boot;
                boot.reported != boot.instances
            })
            .await;
        sleep(node.world.timing.status).await;
        node.change(Machine::read_static_pods)?;
    }
}

impl Machine {
    pub fn health_of(&self, component: Component) -> Option<Health> {
        self.boot.instances.get(&component).filter(|_| self.boot.services_run).map(|instance| instance.health)
    }

    /// Its API server can answer, given a quorum.
    pub fn serves_kubernetes(&self) -> bool {
        self.etcd_runs() && self.health_of(Component::ApiServer) == Some(Health::Up)
    }

    /// It keeps crashing, or Talos has rendered nothing to start it with.
    pub fn kubelet_is_dead(&self) -> bool {
        self.boot.services_run && matches!(self.health_of(Component::Kubelet), None | Some(Health::Failing))
    }

    /// A controller that meets a reserved argument fails, and leaves what it rendered before.
    pub(super) fn render_components(&mut self) {
        let config = self.configs.active.clone();
        for component in Vec::from_iter(self.installed.keys().copied()) {
            let settings = config.settings(component);
            if let Some(why) = flags::reserved(component, settings, self.version()) {
                self.boot.journal.log(format_args!("controller failed for {}: {why}", component.name()));
                continue;
            }
            let (inputs, old) = (config.inputs(component), self.boot.rendered.get(&component));
            if old.is_some_and(|old| old.inputs == inputs) {
                continue;
            }
            let rendered = Rendered {
                image: config.image(component, self.version()),
                settings: settings.clone(),
                config_version: old
                    .map_or(1, |old| old.config_version + u64::from(old.inputs.config != inputs.config)),
                secrets_version: old
                    .map_or(1, |old| old.secrets_version + u64::from(old.inputs.secrets != inputs.secrets)),
                config_file_version: old
                    .map_or(1, |old| old.config_file_version + u64::from(old.inputs.files != inputs.files)),
                inputs,
            };
            self.boot.rendered.insert(component, rendered);
        }
    }

    /// At a boot, whose time covers theirs. Without a kubelet no static pod starts.
    pub(super) fn start_components(&mut self) {
        let kubelet = self.boot.rendered.get(&Component::Kubelet);
        let has_kubelet =
            kubelet.is_some_and(|kubelet| self.start_error(Component::Kubelet, kubelet).is_none());
        for component in Vec::from_iter(self.boot.rendered.keys().copied()) {
            if has_kubelet || component == Component::Kubelet {
                self.replace(component);
                self.bring_up(component);
            }
        }
        self.read_static_pods();
    }

    fn read_static_pods(&mut self) {
        self.boot.reported = self.boot.instances.clone();
        self.publish_static_pod_statuses();
    }

    fn is_outdated(&self, component: Component) -> bool {
        let Some(rendered) = self.boot.rendered.get(&component) else { return false };
        if !self.boot.services_run || (component != Component::Kubelet && self.kubelet_is_dead()) {
            return false;
        }
        self.boot.instances.get(&component).is_none_or(|instance| {
            instance.rendered != *rendered
                || (instance.health == Health::Failing && self.start_error(component, rendered).is_none())
        })
    }

    fn restart(&mut self, component: Component) {
        *self.record.component_restarts.entry(component.name().into()).or_default() += 1;
        self.replace(component);
    }

    fn replace(&mut self, component: Component) {
        if let Some(rendered) = self.boot.rendered.get(&component).cloned() {
            self.boot.instances.insert(component, Instance { rendered, health: Health::Starting });
        }
    }

    fn is_familiar(&self, component: Component, image: &str) -> bool {
        self.installed.get(&component).is_some_and(|installed| installed.image == image)
    }

    fn can_pull(&self, component: Component, image: &str) -> bool {
        let can_fetch = !self.has(Fault::PullFails) || self.record.pulls.iter().any(|pulled| pulled == image);
        self.is_familiar(component, image) || (image::holds_kubernetes(image) && can_fetch)
    }

    fn start_error(&self, component: Component, rendered: &Rendered) -> Option<String> {
        let image = &rendered.image;
        if !self.can_pull(component, image) {
            return Some(format!("cannot pull {image}"));
        }
        let has_fault = component == Component::ApiServer && self.has(Fault::ComponentFails);
        if self.crashing_images.contains(image) || (has_fault && !self.is_familiar(component, image)) {
            return Some(format!("{image} crashes"));
        }
        flags::rejected(component, &rendered.settings, image)
    }

    /// Starts an API server that will crash and has no probes, as is so without a KubeAPIServerConfig.
    /// Tells whether this is one.
    fn start_doomed(&mut self, component: Component) -> bool {
        let Some(Instance { rendered, .. }) = self.boot.instances.get(&component) else { return false };
        let lacks_probes = component == Component::ApiServer && rendered.settings.get("kind").is_none();
        let is_doomed = lacks_probes
            && self.can_pull(component, &rendered.image)
            && self.start_error(component, rendered).is_some();
        if is_doomed {
            self.boot
                .instances
                .entry(component)
                .and_modify(|instance| instance.health = Health::AboutToCrash);
        }
        is_doomed
    }

    fn bring_up(&mut self, component: Component) {
        let instance = self.boot.instances.get(&component).filter(|_| self.boot.services_run);
        let Some(Instance { rendered, .. }) = instance.cloned() else { return };
        let health =
            if self.start_error(component, &rendered).is_none() { Health::Up } else { Health::Failing };
        if let (Health::Up, Some(version)) = (health, tagged_version(&rendered.image)) {
            let new = Installed { image: rendered.image.clone(), version: version.clone() };
            if let Some(old) = self.installed.insert(component, new).filter(|old| old.version != version) {
                self.happenings.push(component.name());
                if component == Component::ApiServer {
                    self.note_move(component.name(), &old.version, &version);
                }
            }
        }
        self.boot.instances.insert(component, Instance { rendered, health });
        self.record_components();
    }

    /// For the account: by name, why a component or etcd does not run as the config asks.
    pub(super) fn component_failures(&self) -> BTreeMap<String, String> {
        let failure = |component: Component| {
            let reserved =
                flags::reserved(component, self.configs.active.settings(component), self.version());
            let failing =
                self.boot.instances.get(&component).filter(|instance| instance.health == Health::Failing);
            let why = reserved.or_else(|| self.start_error(component, &failing?.rendered))?;
            Some((component.name().to_owned(), why))
        };
        let etcd = self.etcd_refusal().map(|why| ("etcd".to_owned(), why));
        self.installed.keys().copied().filter_map(failure).chain(etcd).collect()
    }

    pub(super) fn record_components(&mut self) {
        let versions = self
            .installed
            .iter()
            .map(|(component, installed)| (component.name().into(), format!("v{}", installed.version)));
        self.record.components = versions.collect();
        self.record.kubelet =
            self.record.components.get(Component::Kubelet.name()).cloned().unwrap_or_default();
    }
}
