//! The Kubernetes side of a Kubernetes upgrade: APIs in use, and bootstrap manifests. Nothing is ever pruned.

use std::collections::BTreeMap;

use driftlog_engine::{
    decide::{Outage, Report},
    model::{Version, clip, version_of},
    talos::removals,
};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::clients::{
    kubernetes::{
        ApiError, call,
        lookup::{api_for, is_managed_by_helm},
    },
    talos::{
        TalosClient,
        rendered::{self, Manifest},
    },
};

/// The workloads whose images follow every upgrade.
const FOLLOWERS: [(&str, &str); 2] = [("DaemonSet", "kube-proxy"), ("Deployment", "coredns")];

/// Each API server counts only its own requests since its start, so this can miss a rare client.
pub(crate) async fn check_apis(client: &Client, version: &Version) -> Result<Report, ApiError> {
    let request = http::Request::get("/metrics")
        .body(Vec::new())
        .map_err(|error| ApiError::Lost(Box::new(kube::Error::HttpError(error))))?;
    let in_use = removals::requested_apis(&call(client.request_text(request)).await?, version);
    Ok(if in_use.is_empty() {
        Report::Done("no client has used an API that the new Kubernetes version removes".into())
    } else {
        Report::Refused(clip(&in_use.join("; ")))
    })
}

/// The manifests that hold those workloads.
const FOLLOWED_MANIFESTS: [&str; 2] = ["10-kube-proxy", "11-core-dns"];

/// From Talos 1.13 this marks the objects that Talos manages. An apply under Talos's name would remove it.
const OWNING_INVENTORY: &str = "config.k8s.io/owning-inventory";

async fn rendered(
    talos: &TalosClient,
    address: &str,
    names: Option<&[String]>,
) -> Result<BTreeMap<String, Manifest>, Outage> {
    talos.read(Some(address), |node| async move { rendered::manifests(&node, names).await }).await
}

pub(crate) async fn check_names(talos: &TalosClient, address: &str, names: &[String]) -> Report {
    let found = match rendered(talos, address, Some(names)).await {
        Ok(found) => found,
        Err(outage) => return Report::Waiting(outage.to_string()),
    };
    if let Some(unknown) = names.iter().find(|name| !found.contains_key(*name)) {
        let known =
            Vec::from_iter(rendered(talos, address, None).await.unwrap_or_default().into_keys()).join(", ");
        return Report::Refused(clip(&format!(
            "applyManifests: Talos renders no manifest `{unknown}`, only {known}"
        )));
    }
    match found.iter().find_map(|(name, manifest)| Some((name, manifest.objects().err()?))) {
        Some((name, error)) => {
            Report::Refused(clip(&format!("applyManifests: `{name}` cannot be read: {error}")))
        }
        None => Report::Done("Talos has the named manifests".into()),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn label(object: &Value) -> String {
    clip(&format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"])))
}

fn is_follower(object: &Value) -> bool {
    object["metadata"]["namespace"] == "kube-system"
        && FOLLOWERS.contains(&(text(&object["kind"]), text(&object["metadata"]["name"])))
}

async fn api_of(client: &Client, object: &Value) -> Result<Option<Api<DynamicObject>>, ApiError> {
    api_for(
        client,
        text(&object["apiVersion"]),
        text(&object["kind"]),
        Some(object["metadata"]["namespace"].as_str().unwrap_or("default")),
    )
    .await
}

/// One round. It is done when the followers have rolled out.
pub(crate) async fn sync(
    client: &Client,
    talos: &TalosClient,
    address: &str,
    version: &Version,
    whole: &[String],
) -> Result<Report, ApiError> {
    let names: Vec<String> =
        FOLLOWED_MANIFESTS.map(String::from).into_iter().chain(whole.iter().cloned()).collect();
    let manifests = match rendered(talos, address, Some(&names)).await {
        Ok(manifests) => manifests,
        Err(outage) => return Ok(Report::Waiting(outage.to_string())),
    };
    if let Some(unknown) = whole.iter().find(|name| !manifests.contains_key(*name)) {
        return Ok(Report::Failed(clip(&format!("applyManifests: Talos no longer renders `{unknown}`"))));
    }
    let (mut waiting, mut objects) = (None, Vec::new());
    for (name, manifest) in &manifests {
        match manifest.objects() {
            Ok(found) => objects.extend(found.into_iter().map(|object| (name, object))),
            Err(error) => return Ok(Report::Failed(clip(&format!("`{name}` cannot be read: {error}")))),
        }
    }
    for (name, object) in &objects {
        if whole.contains(name) {
            let Some(api) = api_of(client, object).await? else {
                return Ok(Report::Waiting(format!("the cluster does not serve {}", label(object))));
            };
            let mut applied = object.clone();
            let live = call(api.get_metadata_opt(text(&object["metadata"]["name"]))).await?;
            if let Some(inventory) = live.and_then(|live| live.metadata.annotations?.remove(OWNING_INVENTORY))
                && let Some(metadata) = applied.get_mut("metadata").and_then(Value::as_object_mut)
            {
                let mut annotations =
                    metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
                annotations.insert(OWNING_INVENTORY.into(), inventory.into());
                metadata.insert("annotations".into(), annotations.into());
            }
            // The API server's refusal can quote the object, which may be a Secret.
            if let Err(error) = call(api.patch(
                text(&object["metadata"]["name"]),
                &PatchParams::apply("talos").force(),
                &Patch::Apply(applied),
            ))
            .await
            {
                return error
                    .code()
                    .map(|code| Report::Failed(format!("{} is refused with status {code}", label(object))))
                    .ok_or(error);
            }
        }
        if is_follower(object) {
            waiting = waiting.or(follow(client, object, version).await?);
        }
    }
    Ok(waiting.map_or_else(
        || Report::Done("kube-proxy and CoreDNS run what Talos renders".into()),
        Report::Waiting,
    ))
}

/// Changes only the image. Gives what is still awaited.
async fn follow(client: &Client, rendered: &Value, version: &Version) -> Result<Option<String>, ApiError> {
    let (name, wanted) =
        (text(&rendered["metadata"]["name"]), &rendered["spec"]["template"]["spec"]["containers"][0]);
    if name == "kube-proxy" && version_of(text(&wanted["image"])).is_none_or(|rendered| rendered < *version) {
        return Ok(Some("Talos has yet to render the new kube-proxy".into()));
    }
    let Some(api) = api_of(client, rendered).await? else { return Ok(None) };
    // One that a person has removed, or handed to Helm, is theirs.
    let Some(live) = call(api.get_opt(name)).await?.filter(|live| !is_managed_by_helm(live)) else {
        return Ok(None);
    };
    let containers =
        live.data["spec"]["template"]["spec"]["containers"].as_array().cloned().unwrap_or_default();
    if containers
        .iter()
        .any(|container| container["name"] == wanted["name"] && container["image"] != wanted["image"])
    {
        let image = json!({"spec": {"template": {"spec": {"containers": [{"name": wanted["name"], "image": wanted["image"]}]}}}});
        let params = PatchParams { field_manager: Some("talos".into()), ..PatchParams::default() };
        call(api.patch(name, &params, &Patch::Strategic(image))).await?;
        return Ok(Some(format!("{} has its new image", label(rendered))));
    }
    let count = |key: &str| live.data["status"][key].as_i64().unwrap_or_default();
    let (all, updated, available) = match name {
        "kube-proxy" => {
            (count("desiredNumberScheduled"), count("updatedNumberScheduled"), count("numberAvailable"))
        }
        _ => (count("replicas"), count("updatedReplicas"), count("availableReplicas")),
    };
    let is_done =
        Some(count("observedGeneration")) >= live.metadata.generation && updated >= all && available >= all;
    Ok((!is_done).then(|| {
        format!("{} is rolling out: {updated} of {all} updated, {available} available", label(rendered))
    }))
}

/// The objects of each manifest that applying it would create or change.
pub(crate) async fn differing(
    client: &Client,
    talos: &TalosClient,
    address: &str,
) -> Result<BTreeMap<String, Vec<String>>, Outage> {
    let mut differing = BTreeMap::<String, Vec<String>>::new();
    for (name, manifest) in rendered(talos, address, None).await? {
        let Ok(objects) = manifest.objects() else {
            differing.insert(name, vec!["it cannot be read".into()]);
            continue;
        };
        for object in objects.iter().filter(|object| !is_follower(object)) {
            let live = async {
                let Some(api) = api_of(client, object).await? else { return Ok(None) };
                call(api.get_opt(text(&object["metadata"]["name"]))).await
            };
            let state = match live.await {
                Ok(Some(live)) if is_within(object, &json!(live)) => continue,
                Ok(Some(_)) => "differs",
                Ok(None) => "is missing",
                Err(_) => "cannot be read",
            };
            differing.entry(name.clone()).or_default().push(format!("{} {state}", label(object)));
        }
    }
    Ok(differing)
}

/// The API server adds defaults, drops what is empty, and turns a Secret's `stringData` into `data`.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(fields) => {
            fields.iter().all(|(key, value)| key == "stringData" || is_within(value, &whole[key]))
        }
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| is_within(item, &whole[index])),
        _ => {
            part == whole
                || (whole.is_null() && [json!(""), json!(false), json!(0)].contains(part))
                || part.is_null()
        }
    }
}
