//! The CustomResourceDefinitions, with schemas that are derived from the engine's types.

use driftlog_engine::{
    report::{
        DriftSignalSpec, DriftSignalStatus, OperationResourceStatus, RolloutStatus, StampedCondition,
        TalosClusterStatus,
        operator::{Kind, UserRole},
    },
    spec::{
        BundleSpec, ClusterSpec, ConfigBackupSpec, ConfigRestoreSpec, EtcdSpec, FleetSpec,
        NodeMaintenanceSpec, NodeOperationSpec, OperationKind, PkiSpec, SyncSpec, UpgradeSpec,
    },
};
use kube_core::schema::{OptionalEnum, StructuralSchemaRewriter};
use schemars::{JsonSchema, generate::SchemaSettings, transform::AddNullable};
use serde_json::{Value, json};

use super::objects::{GROUP, VERSION};
use crate::client::relay;

const CLUSTER: (&str, &str) = ("Cluster", ".spec.clusterRef.name");
const PHASE: (&str, &str) = ("Phase", ".status.phase");

pub fn crds() -> Vec<Value> {
    let condition = |kind: &str, field: &str| format!(".status.conditions[?(@.type==\"{kind}\")].{field}");

    let others = [
        crd::<ClusterSpec, TalosClusterStatus>(
            Kind::TalosCluster,
            "tcl",
            &[
                ("Declared", ".spec.talosVersion"),
                ("Talos", ".status.observedTalosVersion"),
                ("Kubernetes", ".status.observedKubernetesVersion"),
                ("Ready", &condition("Ready", "status")),
                ("Reason", &condition("Ready", "reason")),
            ],
        ),
        crd::<FleetSpec, RolloutStatus>(
            Kind::FleetRollout,
            "fleet",
            &[
                ("Talos", ".spec.targetTalosVersion"),
                ("Kubernetes", ".spec.targetKubernetesVersion"),
                PHASE,
                ("Message", ".status.message"),
            ],
        ),
        crd::<DriftSignalSpec, DriftSignalStatus>(
            Kind::DriftSignal,
            "drift",
            &[
                CLUSTER,
                ("Drift", ".spec.drift"),
                ("State", ".status.state"),
                ("Operation", ".status.operation"),
            ],
        ),
    ];
    others
        .into_iter()
        .chain(OperationKind::all().map(operation_crd))
        .chain(UserRole::ALL.map(request_crd))
        .collect()
}

/// These live for moments and are no business of a person's, so `kubectl get driftlog` leaves them out.
fn request_crd(role: UserRole) -> Value {
    definition(role.request_kind(), schema::<relay::Request>(), schema::<relay::Answer>())
}

/// What the definitions of all kinds share.
fn definition(kind: &str, spec: Value, status: Value) -> Value {
    let plural = relay::api_resource(kind).plural;
    let root = json!({"type": "object", "description": spec["description"], "required": ["spec"], "properties": {"spec": spec, "status": status}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "singular": kind.to_lowercase()},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

fn operation_crd(kind: OperationKind) -> Value {
    type Status = OperationResourceStatus;
    let (action, step) = (("Operation", ".spec.operation"), ("Step", ".status.progress.phase"));
    let (node, done) = (("Node", ".status.progress.currentNode"), ("Done", ".status.progress.summary"));
    let (next, result) = (("Next", ".status.nextRun"), ("Result", ".status.result"));
    let (talos, kubernetes) =
        (("Talos", ".spec.targetTalosVersion"), ("Kubernetes", ".spec.targetKubernetesVersion"));
    let of = Kind::Operation(kind);
    match kind {
        OperationKind::UpgradePolicy => {
            crd::<UpgradeSpec, Status>(of, "upol", &[CLUSTER, talos, kubernetes, PHASE, done, node, step])
        }
        OperationKind::MachineConfigSync => {
            crd::<SyncSpec, Status>(of, "mcsync", &[CLUSTER, PHASE, done, node, step])
        }
        OperationKind::NodeOperation => {
            crd::<NodeOperationSpec, Status>(of, "nodeop", &[CLUSTER, action, PHASE, node, step])
        }
        OperationKind::NodeMaintenance => {
            crd::<NodeMaintenanceSpec, Status>(of, "nodemaint", &[CLUSTER, action, PHASE, node, step])
        }
        OperationKind::EtcdMaintenance => {
            crd::<EtcdSpec, Status>(of, "etcdmaint", &[CLUSTER, action, PHASE, next, result])
        }
        OperationKind::MachineConfigBackup => {
            crd::<ConfigBackupSpec, Status>(of, "mcbackup", &[CLUSTER, PHASE, next, result])
        }
        OperationKind::MachineConfigRestore => {
            crd::<ConfigRestoreSpec, Status>(of, "mcrestore", &[CLUSTER, PHASE, node, step])
        }
        OperationKind::PKIRotation => crd::<PkiSpec, Status>(of, "pkirot", &[CLUSTER, PHASE, result]),
        OperationKind::MaintenanceBundle => {
            crd::<BundleSpec, Status>(of, "bundle", &[CLUSTER, PHASE, node, step])
        }
    }
}

/// An operation's spec requires `clusterRef` in an object of its own, and may not have it in a bundle.
fn place_cluster_ref(spec: &mut Value) {
    let mut required = spec["required"].as_array().cloned().unwrap_or_default();
    required.retain(|field| field != "clusterRef");
    spec["required"] = [json!("clusterRef")].into_iter().chain(required).collect();
    let parts = spec.pointer_mut("/properties/operations/items/properties").and_then(Value::as_object_mut);
    for part in parts.into_iter().flat_map(|parts| parts.values_mut()) {
        part["properties"].as_object_mut().map(|fields| fields.remove("clusterRef"));
    }
}

fn crd<Spec: JsonSchema, Status: JsonSchema>(
    kind: Kind,
    short_name: &str,
    columns: &[(&str, &str)],
) -> Value {
    let (mut spec, mut status) = (schema::<Spec>(), schema::<Status>());
    if matches!(kind, Kind::Operation(_)) {
        place_cluster_ref(&mut spec);
    }
    // A status is written whole, but an object that cannot be used gets only its conditions.
    status.as_object_mut().map(|status| status.remove("required"));
    status["properties"]["observedGeneration"] =
        json!({"type": "integer", "description": "The generation that this status is about."});
    status["properties"]["conditions"] = json!({
        "type": "array",
        "description": "The standard conditions, of which Ready sums up the rest.",
        "items": schema::<StampedCondition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    });
    // kstatus takes an object with no status at all for one that is done.
    status["default"] = json!({"observedGeneration": 0});
    let mut crd = definition(kind.name(), spec, status);
    crd["spec"]["names"]["shortNames"] = json!([short_name]);
    crd["spec"]["names"]["categories"] = json!(["driftlog"]);
    let version = &mut crd["spec"]["versions"][0];
    if kind == Kind::TalosCluster {
        let message = "the name may have 63 characters at most, because it goes into labels";
        version["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] =
            json!([{"rule": "self.metadata.name.size() <= 63", "message": message}]);
    }
    let columns =
        columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    version["additionalPrinterColumns"] = columns.chain([age]).collect();
    crd
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .for_deserialize()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let generator = settings
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    tidy(&mut schema);
    schema
}

/// Drops what Kubernetes refuses or has no use for. Without `nullable`, it reads a null as an absent field.
fn tidy(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    fields.retain(|key, value| match key.as_str() {
        "title" | "nullable" => false,
        "additionalProperties" => value.is_object(),
        "format" => value == "date-time",
        "default" => !value.is_null(),
        _ => true,
    });
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            _ => {}
        }
    }
}
