//! What the lab learns of its machines from Kubernetes.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::watcher::{self, Event},
};

use super::{RETRY_DELAY, persist, pods, untyped, watch};
use crate::{
    machine::Machine,
    world::{Gone, Handle, World},
};

/// A dead API server must not keep a machine from rebooting.
const LEFTOVERS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn follow_nodes(world: &Arc<World>) {
    let world = world.clone();
    world.tasks.clone().spawn(async move {
        let mut events = watch(&world, Api::<Node>::all(world.client.clone()), watcher::Config::default());
        while let Some(event) = events.next().await {
            let node = match event {
                Ok(Event::Apply(node) | Event::InitApply(node)) => node,
                Ok(Event::Delete(node)) => {
                    let node = Node { metadata: node.metadata, spec: None, status: None };
                    world.change(|state| {
                        state.machines.iter_mut().for_each(|machine| machine.note_deletion(&node))
                    });
                    continue;
                }
                Ok(Event::Init | Event::InitDone) => continue,
                Err(_) => {
                    tokio::time::sleep(RETRY_DELAY).await;
                    continue;
                }
            };
            world.change(|state| state.machines.iter_mut().for_each(|machine| machine.note(&node)));
        }
    });
}

pub(super) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

fn revision(node: &Node) -> u64 {
    node.metadata.resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl Machine {
    fn note_deletion(&mut self, node: &Node) {
        if node.metadata.name.as_ref() == Some(&self.hostname) {
            // Its cordon goes with it, and nobody lifted that.
            self.record.cordoned &= revision(node) <= self.node_revision;
            self.happenings.push("delete-node");
            self.note(node);
        }
    }

    /// Takes in a Node from the watch or from a reply, unless it is another's or old news.
    pub(super) fn note(&mut self, node: &Node) {
        let revision = revision(node);
        if node.metadata.name.as_ref() != Some(&self.hostname) || revision <= self.node_revision {
            return;
        }
        self.node_revision = revision;
        self.registered = true;
        if self.record.cordoned != is_cordoned(node) {
            self.record.cordoned = is_cordoned(node);
            self.happenings.push(if self.record.cordoned { "cordon" } else { "uncordon" });
        }
        let status = node.status.as_ref().filter(|status| {
            self.is_reachable() && status.node_info.as_ref().is_some_and(|info| info.boot_id == self.boot.id)
        });
        let mut conditions = status.and_then(|status| status.conditions.as_ref()).into_iter().flatten();
        self.boot.node_ready =
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        self.record.up |= status.is_some();
        if self.boot.node_ready && std::mem::take(&mut self.counts_as_down) {
            self.in_cluster = true;
            self.happenings.push("up");
        }
    }
}

/// What Kubernetes has on a machine as it goes down. Asked for afresh, since a watch may lag.
#[derive(Default)]
pub(crate) struct Leftovers {
    node: Option<Node>,
    pods: Vec<String>,
    attachments: Vec<String>,
}

impl Leftovers {
    pub async fn on(machine: &Handle) -> Result<Self, Gone> {
        let name = machine.read(|machine| machine.hostname.clone())?;
        let asking = persist("see what is left on a node", || Self::ask(&machine.world.client, &name));
        Ok(tokio::time::timeout(LEFTOVERS_TIMEOUT, asking).await.unwrap_or_else(|_| {
            tracing::error!(node = name, "the lab cannot tell what was left on the node");
            Self::default()
        }))
    }

    async fn ask(client: &kube::Client, name: &str) -> kube::Result<Self> {
        let nodes = Api::<Node>::all(client.clone());
        let (attachments, all) =
            (untyped(Api::<VolumeAttachment>::all(client.clone())), ListParams::default());
        let (node, pods, attachments) =
            tokio::try_join!(nodes.get_opt(name), pods::list(client, name), attachments.list(&all))?;
        let attachments = attachments.iter().filter(|attachment| attachment.data["spec"]["nodeName"] == name);
        Ok(Self {
            node,
            pods: pods.iter().filter(|pod| pods::is_workload(pod)).map(Pod::name_any).collect(),
            attachments: attachments.map(ResourceExt::name_any).collect(),
        })
    }

    pub fn record(self, machine: &mut Machine) {
        if let Some(node) = &self.node {
            machine.note(node);
        }
        machine.record.cordoned_at_reboot = machine.record.cordoned;
        machine.record.pods_at_reboot = self.pods;
        machine.record.attachments_at_reboot = self.attachments;
    }
}
