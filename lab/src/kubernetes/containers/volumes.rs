//! A pod's volumes, as directories on the host.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    core::v1::{ConfigMap, PersistentVolumeClaim, Secret, ServiceAccount},
    storage::v1::VolumeAttachment,
};
use kube::{Api, api::PostParams};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    Sandbox, environment, items,
    projection::{self, Files, Source},
    sandbox::seconds,
    text,
};
use crate::{
    files,
    kubernetes::{Changes, changes, storage, untyped},
    world::Handle,
};

/// For what no watch announces, such as a token growing old.
const RESYNC: Duration = Duration::from_secs(5);

pub(super) struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

pub(super) struct Volumes<'a> {
    node: &'a Handle,
    sandbox: &'a Sandbox,
    /// By volume.
    written: BTreeMap<String, Files>,
    /// By request, each with the time to replace it.
    tokens: BTreeMap<String, (String, Instant)>,
    changes: Changes,
}

/// The parts of a volume that are files made from objects. A plain Secret volume is its own only part.
fn projected_parts(volume: &Value) -> Option<(&[Value], &Value)> {
    let kind =
        ["projected", "secret", "configMap", "downwardAPI"].into_iter().find_map(|kind| volume.get(kind))?;
    let parts =
        if volume["projected"].is_null() { std::slice::from_ref(volume) } else { items(&kind["sources"]) };
    Some((parts, &kind["defaultMode"]))
}

fn object_name(reference: &Value) -> &str {
    text(reference.get("secretName").unwrap_or(&reference["name"]))
}

impl<'a> Volumes<'a> {
    pub fn of(node: &'a Handle, sandbox: &'a Sandbox) -> Self {
        let (volumes, container) = (items(&sandbox.spec()["volumes"]), sandbox.container());
        let parts = volumes.iter().filter_map(projected_parts).flat_map(|(parts, _)| parts);
        let references = parts
            .flat_map(|part| Source::among(part, ""))
            .chain(
                items(&container["env"])
                    .iter()
                    .flat_map(|entry| Source::among(&entry["valueFrom"], "KeyRef")),
            )
            .chain(items(&container["envFrom"]).iter().flat_map(|entry| Source::among(entry, "Ref")));
        let objects: BTreeSet<_> =
            references.map(|(source, reference)| (source, object_name(reference))).collect();
        let (client, namespace) = (&node.world.client, &sandbox.namespace);
        let objects = objects.into_iter().map(|(source, name)| match source {
            Source::Secret => changes(
                &node.world,
                untyped(Api::<Secret>::namespaced(client.clone(), namespace)),
                Some(name),
            ),
            Source::ConfigMap => changes(
                &node.world,
                untyped(Api::<ConfigMap>::namespaced(client.clone(), namespace)),
                Some(name),
            ),
        });
        let claims =
            volumes.iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let claims = claims.map(|name| {
            changes(
                &node.world,
                untyped(Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace)),
                Some(name),
            )
        });
        let attachments = (!node.world.storage_plan.is_empty())
            .then(|| changes(&node.world, untyped(Api::<VolumeAttachment>::all(client.clone())), None));
        let changes =
            stream::select_all(objects.chain(claims).chain(attachments)).chain(stream::pending()).boxed();
        Self { node, sandbox, written: BTreeMap::new(), tokens: BTreeMap::new(), changes }
    }

    /// Returns when something that the pod refers to may have changed.
    pub async fn changed(&mut self) {
        let _ = timeout(RESYNC, self.changes.next()).await;
    }

    /// Never returns. A volume whose source has gone keeps its last contents.
    pub async fn keep_fresh(&mut self) {
        loop {
            self.changed().await;
            for volume in items(&self.sandbox.spec()["volumes"]) {
                if let Err(why) = self.set_up(volume).await {
                    tracing::debug!(pod = self.sandbox.name, why, "a volume is out of date");
                }
            }
        }
    }

    /// Parents come before what is mounted inside them.
    pub async fn mounts(&mut self) -> Result<Vec<Mount>, String> {
        let mut mounts = Vec::new();
        for wanted in items(&self.sandbox.container()["volumeMounts"]) {
            let name = &wanted["name"];
            let volume = items(&self.sandbox.spec()["volumes"]).iter().find(|volume| volume["name"] == *name);
            let failed = |why| format!("MountVolume.SetUp failed for volume {name}: {why}");
            let (mut source, read_only) =
                self.set_up(volume.unwrap_or(&Value::Null)).await.map_err(failed)?;
            source.extend(wanted["subPath"].as_str());
            if !source.exists() {
                files::create_dir(&source).map_err(|error| failed(error.to_string()))?;
            }
            let target = Path::new("/").join(text(&wanted["mountPath"]));
            mounts.push(Mount { source, target, read_only: read_only || wanted["readOnly"] == true });
        }
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(mounts)
    }

    /// Gives its directory, and whether that is read-only.
    async fn set_up(&mut self, volume: &Value) -> Result<(PathBuf, bool), String> {
        let name = text(&volume["name"]);
        let dir = self.sandbox.dir.join("volumes").join(name);
        if let Some(claim) = volume.get("persistentVolumeClaim") {
            // A fresh disk belongs to root.
            let is_foreign = self.sandbox.user() != 0 && self.sandbox.security("fsGroup").is_null();
            return Ok((
                self.claim(text(&claim["claimName"])).await?,
                is_foreign || claim["readOnly"] == true,
            ));
        }
        if volume.get("emptyDir").is_some() {
            return Ok((dir, false));
        }
        let (parts, default_mode) =
            projected_parts(volume).ok_or("the lab does not simulate this kind of volume")?;
        let mut files = Files::new();
        for part in parts {
            self.project(part, default_mode, &mut files).await?;
        }
        if self.written.get(name) != Some(&files) {
            projection::write(&dir, &files).map_err(|error| error.to_string())?;
            self.written.insert(name.into(), files);
        }
        Ok((dir, true))
    }

    async fn claim(&mut self, name: &str) -> Result<PathBuf, String> {
        let (world, namespace) = (&self.node.world, &self.sandbox.namespace);
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.node.reachable_client().await, namespace);
        let claim = claims.get(name).await.map_err(|error| error.to_string())?;
        claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()).ok_or("PVC is not bound")?;
        if !storage::can_mount(self.node, &claim) {
            return Err("the volume is not attached to this node".into());
        }
        Ok(world.containers.claim_dir(namespace, name))
    }

    async fn project(&mut self, part: &Value, default_mode: &Value, files: &mut Files) -> Result<(), String> {
        let (node, sandbox) = (self.node, self.sandbox);
        let mode = |item: &Value| visible_mode(sandbox, item.get("mode").unwrap_or(default_mode));
        for (source, reference) in Source::among(part, "") {
            let optional = reference["optional"] == true;
            let data = source.read(node, sandbox, object_name(reference), optional).await?;
            let chosen = items(&reference["items"]);
            for item in chosen {
                match data.get(text(&item["key"])) {
                    Some(value) => {
                        drop(files.insert(text(&item["path"]).into(), (value.clone(), mode(item))))
                    }
                    None if optional => {}
                    None => return Err(format!("references non-existent key: {}", text(&item["key"]))),
                }
            }
            if chosen.is_empty() {
                files.extend(data.into_iter().map(|(key, value)| (key, (value, mode(&Value::Null)))));
            }
        }
        for item in items(&part["downwardAPI"]["items"]) {
            files.insert(
                text(&item["path"]).into(),
                (environment::downward(node, sandbox, item)?.into(), mode(item)),
            );
        }
        if let Some(wanted) = part.get("serviceAccountToken") {
            files.insert(text(&wanted["path"]).into(), (self.token(wanted).await?.into(), 0o600));
        }
        Ok(())
    }

    async fn token(&mut self, wanted: &Value) -> Result<String, String> {
        if let Some((token, _)) =
            self.tokens.get(&wanted.to_string()).filter(|(_, due)| Instant::now() < *due)
        {
            return Ok(token.clone());
        }
        let Sandbox { namespace, name, uid, .. } = self.sandbox;
        let lifetime = wanted["expirationSeconds"].as_i64().unwrap_or(3600);
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {
                "audiences": Vec::from_iter(wanted["audience"].as_str()),
                "expirationSeconds": lifetime,
                "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid},
            },
        });
        let accounts = Api::<ServiceAccount>::namespaced(self.node.reachable_client().await, namespace);
        let account = text(&self.sandbox.spec()["serviceAccountName"]);
        let reply = accounts.create_subresource("token", account, &PostParams::default(), &request).await;
        let reply: Value = reply.map_err(|error| format!("failed to fetch token: {error}"))?;
        let token = text(&reply["status"]["token"]).to_owned();
        self.tokens.insert(wanted.to_string(), (token.clone(), Instant::now() + seconds(lifetime) * 4 / 5));
        Ok(token)
    }
}

/// In the container every file seems to be the process's own, so the owner gets the rights that the
/// process would have over a file of root's.
fn visible_mode(sandbox: &Sandbox, mode: &Value) -> u32 {
    let mode = mode.as_u64().and_then(|mode| u32::try_from(mode).ok()).unwrap_or(0o644) & 0o777;
    if !sandbox.security("fsGroup").is_null() {
        mode | 0o440
    } else if sandbox.user() == 0 {
        mode
    } else {
        (mode & 0o077) | ((mode & 0o007) << 6)
    }
}
