//! VolumeAttachments for the stand-ins' volumes, each of which only one node can have.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    claims_of, longhorn,
    view::{ATTACHMENTS, Host, View, Volume, name_of, text},
};
use crate::StorageTruth;

/// A volume that a pod needs on a node.
pub(super) struct Attachment<'a> {
    volume: &'a Volume,
    host: &'a Host,
    /// No other node has the volume.
    is_first: bool,
    works: bool,
}

impl Attachment<'_> {
    fn name(&self) -> String {
        format!("csi-{}-{}", self.volume.name, self.host.name)
    }
}

pub(super) fn wanted<'a>(view: &'a View, truth: &StorageTruth) -> Vec<Attachment<'a>> {
    let mut wanted = Vec::new();
    for volume in &view.volumes {
        let uses = |pod: &&Value| {
            !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
                && claims_of(pod).contains(&volume.claim)
        };
        let nodes: BTreeSet<_> =
            view.pods.iter().filter(uses).map(|pod| text(&pod["spec"]["nodeName"])).collect();
        let mut hosts: Vec<_> = view.hosts.iter().filter(|host| nodes.contains(host.name.as_str())).collect();
        let has_it = |host: &Host| {
            let mut specs = view.attachments.iter().map(|attachment| &attachment["spec"]);
            specs.any(|spec| {
                spec["source"]["persistentVolumeName"] == volume.name && spec["nodeName"] == host.name
            })
        };
        hosts.sort_by_key(|host| !has_it(host));
        for (position, host) in hosts.into_iter().enumerate() {
            let is_served = match volume.driver {
                longhorn::DRIVER => truth.instance_managers.contains(&host.name),
                _ => truth.ceph_serves,
            };
            wanted.push(Attachment {
                volume,
                host,
                is_first: position == 0,
                works: position == 0 && is_served,
            });
        }
    }
    wanted
}

pub(super) fn usable(wanted: &[Attachment]) -> BTreeSet<(String, String)> {
    let working = wanted.iter().filter(|attachment| attachment.works);
    working.map(|attachment| (attachment.volume.claim.clone(), attachment.host.boot_id.clone())).collect()
}

pub(super) fn stuck_claims(wanted: &[Attachment]) -> Vec<String> {
    let stuck = wanted.iter().filter(|attachment| attachment.host.runs && !attachment.works);
    stuck.map(|attachment| attachment.volume.claim.clone()).collect()
}

pub(super) async fn publish(view: &View, wanted: &[Attachment<'_>]) -> kube::Result<()> {
    for found in &view.attachments {
        let is_ours = name_of(found).starts_with("csi-pvc-");
        if is_ours && wanted.iter().all(|attachment| attachment.name() != name_of(found)) {
            view.delete(ATTACHMENTS, name_of(found)).await?;
        }
    }
    for attachment in wanted {
        if !attachment.is_first {
            continue;
        }
        let (name, Attachment { volume, host, works, .. }) = (attachment.name(), attachment);
        let found = view.attachments.iter().find(|found| name_of(found) == name);
        if found.is_none() {
            let source = json!({"persistentVolumeName": volume.name});
            let spec = json!({"attacher": volume.driver, "nodeName": host.name, "source": source});
            view.create(ATTACHMENTS, &json!({"metadata": {"name": name}, "spec": spec})).await?;
        }
        if found.is_some_and(|found| found["status"]["attached"] == true) != *works {
            view.patch(&format!("{ATTACHMENTS}/{name}/status"), &json!({"status": {"attached": works}}))
                .await?;
        }
    }
    Ok(())
}
