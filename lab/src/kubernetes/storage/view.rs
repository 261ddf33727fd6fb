//! One look at the cluster for the stand-ins, and the few writes that they make.

use http::{Method, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{Holds, driver_of};
use crate::{
    kubernetes::tolerating,
    scenario::StoragePlan,
    world::{State, World},
};

pub(super) const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Ready, and not being deleted.
pub(super) fn is_ready(pod: &Value) -> bool {
    let mut conditions = items(&pod["status"]["conditions"]).iter();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub(super) fn pods_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

pub(super) fn budgets_path(namespace: &str) -> String {
    format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")
}

/// `limit` is `minAvailable` or `maxUnavailable`.
pub(super) fn budget(name: &str, labels: &Value, limit: &str, count: usize) -> Value {
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, limit: count}})
}

/// An owner whose kind the cluster does not know, which the garbage collector therefore leaves alone.
pub(super) fn owners(api_version: &str, kind: &str, name: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": format!("lab-{name}"), "controller": true}])
}

/// A machine, as the stand-ins see it.
#[derive(PartialEq)]
pub(super) struct Host {
    pub name: String,
    pub boot_id: String,
    pub runs: bool,
    pub is_cordoned: bool,
    /// It takes pods without a toleration: a worker, or a control plane where there are no workers.
    pub stores: bool,
}

impl Host {
    pub fn all(state: &State) -> Vec<Self> {
        let hosts = state.machines.iter().map(|machine| Self {
            name: machine.hostname.clone(),
            boot_id: machine.boot.id.clone(),
            runs: machine.boot.services_run && machine.is_reachable() && machine.registered,
            is_cordoned: machine.record.cordoned,
            stores: !machine.plan.control_plane || !machine.plan.has_workers,
        });
        hosts.collect()
    }

    pub fn takes_pods(&self) -> bool {
        self.runs && !self.is_cordoned
    }
}

/// A bound claim of a stand-in's class.
pub(super) struct Volume {
    pub name: String,
    /// As `namespace/name`.
    pub claim: String,
    pub driver: &'static str,
}

pub(super) struct View {
    client: kube::Client,
    pub plan: StoragePlan,
    pub holds: Holds,
    pub has_settled: bool,
    pub hosts: Vec<Host>,
    pub pods: Vec<Value>,
    budgets: Vec<Value>,
    pub volumes: Vec<Volume>,
    pub attachments: Vec<Value>,
}

async fn send(
    client: &kube::Client,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> kube::Result<Value> {
    let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind).body(body);
    client.request(request.map_err(kube::Error::HttpError)?).await
}

async fn list(client: &kube::Client, path: &str) -> kube::Result<Vec<Value>> {
    let mut list = send(client, Method::GET, path, None).await?;
    Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
}

impl View {
    pub async fn take(world: &World) -> kube::Result<Self> {
        let (client, plan) = (world.client.clone(), world.storage_plan);
        let (pods, budgets, claims, attachments) = tokio::try_join!(
            list(&client, "/api/v1/pods"),
            list(&client, "/apis/policy/v1/poddisruptionbudgets"),
            list(&client, "/api/v1/persistentvolumeclaims"),
            list(&client, ATTACHMENTS),
        )?;
        let volume = |claim: &Value| {
            Some(Volume {
                name: claim["spec"]["volumeName"].as_str()?.into(),
                claim: format!("{}/{}", text(&claim["metadata"]["namespace"]), name_of(claim)),
                driver: driver_of(&plan, text(&claim["spec"]["storageClassName"]))?,
            })
        };
        let volumes = claims.iter().filter_map(volume).collect();
        let (hosts, holds, has_settled) =
            world.read(|state| (Host::all(state), state.storage.holds, state.storage.has_settled));
        Ok(Self { client, plan, holds, has_settled, hosts, pods, budgets, volumes, attachments })
    }

    pub fn storage_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.stores)
    }

    pub fn pods_in(&self, namespace: &'static str) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(move |pod| pod["metadata"]["namespace"] == namespace)
    }

    pub fn budgets_in(&self, namespace: &'static str) -> impl Iterator<Item = &str> {
        self.budgets.iter().filter(move |budget| budget["metadata"]["namespace"] == namespace).map(name_of)
    }

    pub fn has_budget(&self, namespace: &'static str, name: &str) -> bool {
        self.budgets_in(namespace).any(|known| known == name)
    }

    pub async fn ensure_budget(&self, namespace: &'static str, budget: &Value) -> kube::Result<()> {
        if self.has_budget(namespace, name_of(budget)) {
            return Ok(());
        }
        self.create(&budgets_path(namespace), budget).await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> kube::Result<()> {
        tolerating(&[409], send(&self.client, Method::POST, collection, Some(object)).await)
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> kube::Result<()> {
        tolerating(&[404], send(&self.client, Method::PATCH, path, Some(patch)).await)
    }

    pub async fn delete(&self, collection: &str, name: &str) -> kube::Result<()> {
        let path = format!("{collection}/{name}?gracePeriodSeconds=0");
        tolerating(&[404], send(&self.client, Method::DELETE, &path, None).await)
    }
}
