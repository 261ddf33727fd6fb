//! What the Jobs look like: restricted, bounded in time, and with credentials only by mount.

use driftlog_engine::{
    decide::{HookStep, Placement, TalosStep},
    log::StepId,
};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{kinds::metadata_under, settings::Settings};
use crate::now;

const MOUNT: &str = "/var/run/secrets/driftlog";
const TTL_SECONDS: u32 = 600;

/// The kubelet expands `$(NAME)` in arguments, and `$$` keeps it from that.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// `secret` is the name and the key of the talosconfig.
pub(super) fn for_step(
    settings: &Settings,
    cluster: &DynamicObject,
    secret: &(String, String),
    step: &TalosStep,
    spare_endpoints: &[String],
) -> Value {
    let step = step.for_a_job_made_at(now());
    let spare = spare_endpoints.iter().map(|address| format!("--spare-endpoint={address}"));
    let args =
        ["step".to_owned(), format!("--talosconfig={MOUNT}/talosconfig"), format!("--order={}", json!(step))]
            .into_iter()
            .chain(spare);
    let container = json!({
        "image": settings.job_image,
        "imagePullPolicy": settings.job_image_pull_policy,
        "args": args.map(|arg| literal(&arg)).collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}},
        "volumeMounts": [{"name": "talosconfig", "mountPath": MOUNT, "readOnly": true}],
    });
    let volume = json!({"name": "talosconfig", "secret": {"secretName": secret.0, "items": [{"key": secret.1, "path": "talosconfig"}]}});
    let seconds = (step.not_after - now()).num_seconds().max(0) as u64;
    job(settings, cluster, (&step.id, &step.placement), seconds, None, (container, volume))
}

pub(super) fn for_hook(settings: &Settings, cluster: &DynamicObject, step: &HookStep) -> Value {
    let container = json!({
        "image": step.hook.image,
        "command": step.hook.command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
        "env": step.env.iter().map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Vec<_>>(),
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    });
    let (seconds, account) =
        (step.hook.timeout.duration().as_secs(), step.hook.service_account_name.as_ref());
    job(
        settings,
        cluster,
        (&step.id, &step.placement),
        seconds,
        account,
        (container, json!({"name": "tmp", "emptyDir": {}})),
    )
}

fn job(
    settings: &Settings,
    cluster: &DynamicObject,
    (id, placement): (&StepId, &Placement),
    seconds: u64,
    account: Option<&String>,
    (mut container, volume): (Value, Value),
) -> Value {
    // A field selector takes one name each, and the selectors of one term must all hold.
    let keep_off: Vec<Value> = placement
        .keep_off
        .iter()
        .map(|node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]}))
        .collect();
    let terms = json!({"nodeSelectorTerms": [{"matchFields": keep_off}]});
    let affinity = (!keep_off.is_empty())
        .then(|| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}));
    // Where the only nodes left are cordoned or tainted, one of those must do.
    let tolerations =
        placement.runs_in_its_cluster.then(|| json!([{"operator": "Exists", "effect": "NoSchedule"}]));
    let mut metadata = metadata_under(cluster, &placement.job_name);
    metadata["annotations"] = json!({"driftlog.dev/operation": id.operation});
    container["name"] = json!("step");
    container["securityContext"] = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let pod = json!({
        "restartPolicy": "Never",
        "serviceAccountName": account.unwrap_or(&settings.job_service_account),
        "automountServiceAccountToken": account.is_some(),
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 5,
        "imagePullSecrets": settings.job_image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": affinity,
        "tolerations": tolerations,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [volume],
    });
    let spec = json!({
        "backoffLimit": 0,
        "activeDeadlineSeconds": seconds + 5,
        "ttlSecondsAfterFinished": TTL_SECONDS,
        "template": {"metadata": {"labels": metadata["labels"]}, "spec": pod},
    });
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}
