//! Pods whose image the lab's owner provides, run as local processes.

mod bubblewrap;
mod environment;
mod probes;
mod projection;
mod sandbox;
mod status;
mod volumes;
mod worker;

use std::{
    collections::BTreeMap,
    fs,
    net::Ipv4Addr,
    path::{self, Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;
use tokio::sync::watch;

use self::bubblewrap::Image;
pub(super) use self::{sandbox::Sandbox, worker::tend};
use crate::{Error, error::Context, files, machine::static_pods::MIRROR};

/// An image here that nobody provided cannot be pulled. Any other is only pretended.
const STRICT_REGISTRIES: [&str; 2] = ["ghcr.io/driftlog/", "missing.example/"];

/// The container runtime of every node.
pub(crate) struct Containers {
    dir: PathBuf,
    /// None once withdrawn.
    images: watch::Sender<BTreeMap<String, Option<Arc<Image>>>>,
    /// In the order that the nodes took them on. They outlast reboots, as a kubelet's files do.
    sandboxes: Mutex<Vec<Arc<Sandbox>>>,
}

impl Containers {
    pub fn new(dir: &Path) -> Result<Self, Error> {
        let dir = path::absolute(dir).cannot(format_args!("locate {}", dir.display()))?;
        for left_by_an_earlier_lab in ["kubelet/claims", "kubelet/pods"] {
            files::remove_tree(&dir.join(left_by_an_earlier_lab))?;
        }
        Ok(Self { dir, images: watch::Sender::default(), sandboxes: Mutex::default() })
    }

    pub fn set_image(&self, name: &str, program: Option<&Path>) {
        let image = program.map(|program| Arc::new(Image::of(program)));
        self.images.send_modify(|images| drop(images.insert(name.into(), image)));
    }

    pub fn claim_dir(&self, namespace: &str, claim: &str) -> PathBuf {
        self.dir.join("kubelet/claims").join(namespace).join(claim)
    }

    pub fn logs(&self, namespace: &str, name_prefix: &str) -> String {
        let sandboxes = self.sandboxes().clone();
        let chosen =
            sandboxes.iter().filter(|pod| pod.namespace == namespace && pod.name.starts_with(name_prefix));
        let logs = chosen.filter_map(|pod| fs::read(&pod.log).ok());
        logs.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }

    pub fn pid(&self, namespace: &str, name: &str) -> Option<u32> {
        self.running(namespace, name)?.process().pid()
    }

    pub fn kill_for_memory(&self, namespace: &str, name: &str) -> bool {
        self.running(namespace, name).is_some_and(|pod| pod.process().kill_for_memory())
    }

    pub fn kill_all(&self) {
        self.sandboxes().iter().for_each(|pod| pod.process().kill());
    }

    fn running(&self, namespace: &str, name: &str) -> Option<Arc<Sandbox>> {
        let sandboxes = self.sandboxes();
        let mut named = sandboxes.iter().rev().filter(|pod| pod.namespace == namespace && pod.name == name);
        named.find(|pod| pod.process().pid().is_some()).cloned()
    }

    fn sandboxes(&self) -> MutexGuard<'_, Vec<Arc<Sandbox>>> {
        self.sandboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// None for a pod that is only pretended.
    pub(super) fn sandbox_of(&self, pod: &Pod) -> Option<Arc<Sandbox>> {
        let (uid, mut sandboxes) = (pod.uid()?, self.sandboxes());
        if let Some(known) = sandboxes.iter().find(|known| known.uid == uid) {
            return Some(known.clone());
        }
        let mut images =
            pod.spec.as_ref()?.containers.iter().filter_map(|container| container.image.as_ref());
        let is_real = images.any(|image| {
            self.images.borrow().contains_key(image)
                || STRICT_REGISTRIES.iter().any(|prefix| image.starts_with(prefix))
        });
        if !is_real
            || pod.annotations().contains_key(MIRROR)
            || pod.status.as_ref()?.phase.as_deref() != Some("Pending")
        {
            return None;
        }
        // Random, since labs share the host's network.
        let random = || Ipv4Addr::new(127, fastrand::u8(128..255), fastrand::u8(..), fastrand::u8(1..255));
        let address =
            std::iter::repeat_with(random).find(|new| sandboxes.iter().all(|pod| pod.address != *new))?;
        let sandbox = Arc::new(Sandbox::new(serde_json::to_value(pod).ok()?, address, &self.dir));
        sandboxes.push(sandbox.clone());
        Some(sandbox)
    }
}

/// Why a container has not started, as its status tells it.
#[derive(Clone, PartialEq)]
struct Waiting {
    reason: &'static str,
    message: String,
}

impl Waiting {
    fn creating(message: impl ToString) -> Self {
        Self { reason: "ContainerCreating", message: message.to_string() }
    }

    fn misconfigured(message: impl ToString) -> Self {
        Self { reason: "CreateContainerConfigError", message: message.to_string() }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
