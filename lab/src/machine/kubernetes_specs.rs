//! The COSI resources about Kubernetes.

use std::{collections::BTreeMap, sync::Arc};

use driftlog_proto::talos::resource::definitions::k8s;
use prost_types::{ListValue, Struct, value::Kind};
use serde_json::{Value, json};

use super::{
    Machine,
    component::{Component, extra_arguments},
    config::Manifests,
    instances::Rendered,
    specs::{Spec, spec},
    static_pods::{self, NAMESPACE},
};

/// What Talos has rendered, which the running kubelet may not be yet.
pub(super) fn kubelet(machine: &Machine, rendered: &Rendered) -> Arc<Spec> {
    let mut args = vec![format!("--hostname-override={}", machine.hostname)];
    args.extend(extra_arguments(&rendered.settings));
    let mut configuration =
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
    let extras = ["extraConfig", "config"].map(|key| rendered.settings[key].as_object());
    for (key, value) in extras.into_iter().flatten().flatten() {
        configuration[key] = value.clone();
    }
    let proto = k8s::KubeletSpecSpec {
        image: rendered.image.clone(),
        args,
        expected_nodename: machine.hostname.clone(),
        config: Some(structure(&configuration)),
    };
    spec(
        &proto,
        json!({"image": proto.image, "args": proto.args, "expectedNodename": machine.hostname, "config": configuration}),
    )
}

pub(super) fn static_pods(machine: &Machine) -> BTreeMap<String, Arc<Spec>> {
    let pod = |component: Component| {
        let pod = static_pods::definition(component, machine.boot.rendered.get(&component)?);
        Some((component.name().into(), spec(&k8s::StaticPodSpec { pod: Some(structure(&pod)) }, pod)))
    };
    Component::STATIC_PODS.into_iter().filter_map(pod).collect()
}

pub(super) fn static_pod_statuses(machine: &Machine) -> BTreeMap<String, Arc<Spec>> {
    let status = |mut pod: Value| {
        let id = format!("{NAMESPACE}/{}", pod["metadata"]["name"].as_str().unwrap_or_default());
        (
            id,
            spec(
                &k8s::StaticPodStatusSpec { pod_status: Some(structure(&pod["status"])) },
                pod["status"].take(),
            ),
        )
    };
    machine.static_pods(&machine.boot.reported).into_iter().map(status).collect()
}

pub(super) fn manifests(manifests: &Manifests) -> BTreeMap<String, Arc<Spec>> {
    let manifest = |objects: &[Value]| {
        let items =
            objects.iter().map(|object| k8s::SingleManifest { object: Some(structure(object)) }).collect();
        spec(&k8s::ManifestSpec { items }, objects.into())
    };
    manifests.iter().map(|(id, objects)| (id.clone(), manifest(objects))).collect()
}

fn structure(object: &Value) -> Struct {
    Struct {
        fields: object
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), field(value)))
            .collect(),
    }
}

fn field(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(truth) => Kind::BoolValue(*truth),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.iter().map(field).collect() }),
        Value::Object(_) => Kind::StructValue(structure(value)),
    };
    prost_types::Value { kind: Some(kind) }
}
