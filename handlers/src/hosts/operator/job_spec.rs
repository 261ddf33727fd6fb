//! What the Jobs look like: restricted, bounded in time, and with credentials only in a volume.

use driftlog_engine::{
    decide::{HookStep, Placement, TalosStep},
    log::StepId,
    model::Time,
    report::operator::{Meta, Settings},
};
use k8s_openapi::{
    api::{
        batch::v1::{Job, JobSpec},
        core::v1::*,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::api::ObjectMeta;

use super::objects::owned_by;

const MOUNT: &str = "/var/run/secrets/driftlog";
const TTL_SECONDS: i32 = 600;
const GRACE_SECONDS: i64 = 5;
const NONROOT_USER: i64 = 65532;

/// What differs between the Job of a Talos step and the Job of a hook.
struct Workload {
    container: Container,
    volume: Volume,
    timeout_seconds: i64,
    /// Without an account of its own, the pod gets no token.
    service_account: Option<String>,
}

/// The kubelet expands `$(NAME)` in arguments and variables, unless the `$` is doubled.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// `secret` is the name and the key of the talosconfig.
pub(super) fn for_step(
    settings: &Settings,
    cluster: &Meta,
    (secret, key): (&str, &str),
    step: &TalosStep,
    spare_endpoints: &[String],
    now: Time,
) -> Job {
    let step = step.for_a_job_made_at(now);
    let order = serde_json::json!(step);
    let mut args =
        vec!["step".into(), format!("--talosconfig={MOUNT}/talosconfig"), format!("--order={order}")];
    args.extend(spare_endpoints.iter().map(|address| format!("--spare-endpoint={address}")));
    let amount = |resource: &str, amount: &str| (resource.to_owned(), Quantity(amount.into()));
    let name = "talosconfig".to_owned();
    let mount = VolumeMount { name: name.clone(), mount_path: MOUNT.into(), ..Default::default() };
    let container = Container {
        image: Some(settings.job_image.clone()),
        image_pull_policy: Some(settings.job_image_pull_policy.clone()),
        args: Some(args.iter().map(|arg| literal(arg)).collect()),
        env: tracing::enabled!(tracing::Level::DEBUG).then(|| {
            vec![EnvVar { name: "DRIFTLOG_LEVEL".into(), value: Some("debug".into()), value_from: None }]
        }),
        resources: Some(ResourceRequirements {
            requests: Some([amount("cpu", "10m"), amount("memory", "16Mi")].into()),
            limits: Some([amount("memory", "128Mi")].into()),
            ..Default::default()
        }),
        volume_mounts: Some(vec![VolumeMount { read_only: Some(true), ..mount }]),
        ..Default::default()
    };
    let items = Some(vec![KeyToPath { key: key.into(), path: name.clone(), ..Default::default() }]);
    let secret = Some(SecretVolumeSource { secret_name: Some(secret.into()), items, ..Default::default() });
    let volume = Volume { name, secret, ..Default::default() };
    let timeout_seconds = (step.not_after - now).num_seconds().max(0);
    let workload = Workload { container, volume, timeout_seconds, service_account: None };
    job(settings, cluster, &step.id, &step.placement, workload)
}

/// The spec's types for variables are a subset of Kubernetes's, with the same spelling.
fn as_kubernetes<T: serde::de::DeserializeOwned>(items: &impl serde::Serialize) -> Vec<T> {
    serde_json::from_value(serde_json::json!(items)).expect("Kubernetes has each of these fields")
}

pub(super) fn for_hook(settings: &Settings, cluster: &Meta, step: &HookStep) -> Job {
    let variable =
        |name: &str, value| EnvVar { name: name.into(), value: Some(literal(value)), value_from: None };
    let mount = VolumeMount { name: "tmp".into(), mount_path: "/tmp".into(), ..Default::default() };
    let workload = Workload {
        container: Container {
            image: step.hook.image.clone(),
            command: Some(step.hook.command.iter().map(|word| literal(word)).collect()),
            // Variables that come later may refer to these as `$(NAME)`.
            env: Some(
                step.env
                    .iter()
                    .map(|(name, value)| variable(name, value))
                    .chain(as_kubernetes(&step.hook.env))
                    .collect(),
            ),
            env_from: Some(as_kubernetes(&step.hook.env_from)),
            volume_mounts: Some(vec![mount]),
            ..Default::default()
        },
        volume: Volume { name: "tmp".into(), empty_dir: Some(Default::default()), ..Default::default() },
        timeout_seconds: step.hook.timeout.duration().as_secs() as i64,
        service_account: step.hook.service_account_name.clone(),
    };
    job(settings, cluster, &step.id, &step.placement, workload)
}

fn job(settings: &Settings, cluster: &Meta, id: &StepId, placement: &Placement, workload: Workload) -> Job {
    let annotations = Some([("driftlog.dev/operation".into(), id.operation.clone())].into());
    let metadata = ObjectMeta { annotations, ..owned_by(cluster, &placement.job_name) };
    let spec = JobSpec {
        backoff_limit: Some(0),
        active_deadline_seconds: Some(workload.timeout_seconds + GRACE_SECONDS),
        ttl_seconds_after_finished: Some(TTL_SECONDS),
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: metadata.labels.clone(), ..Default::default() }),
            spec: Some(pod(settings, placement, workload)),
        },
        ..Default::default()
    };
    Job { metadata, spec: Some(spec), status: None }
}

/// It meets the restricted Pod Security profile.
fn pod(settings: &Settings, placement: &Placement, workload: Workload) -> PodSpec {
    let security_context = Some(SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        ..Default::default()
    });
    let (operator, effect) = (Some("Exists".into()), Some("NoSchedule".into()));
    let pull_secrets = settings.job_image_pull_secrets.iter().cloned();
    PodSpec {
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(workload.service_account.is_some()),
        service_account_name: workload.service_account.or_else(|| Some(settings.job_service_account.clone())),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        image_pull_secrets: Some(pull_secrets.map(|name| LocalObjectReference { name }).collect()),
        node_selector: Some([("kubernetes.io/os".into(), "linux".into())].into()),
        affinity: (!placement.keep_off.is_empty()).then(|| keep_off(&placement.keep_off)),
        // The only nodes that are left may be cordoned or tainted.
        tolerations: placement
            .runs_in_its_cluster
            .then(|| vec![Toleration { operator, effect, ..Default::default() }]),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(NONROOT_USER),
            run_as_group: Some(NONROOT_USER),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }),
        containers: vec![Container { name: "step".into(), security_context, ..workload.container }],
        volumes: Some(vec![workload.volume]),
        ..Default::default()
    }
}

/// Kubernetes allows one name in each field requirement, and all the requirements of one term must hold.
fn keep_off(nodes: &[String]) -> Affinity {
    let requirements = nodes.iter().map(|node| NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "NotIn".into(),
        values: Some(vec![node.clone()]),
    });
    let term = NodeSelectorTerm { match_fields: Some(requirements.collect()), match_expressions: None };
    let selector = Some(NodeSelector { node_selector_terms: vec![term] });
    let nodes =
        NodeAffinity { required_during_scheduling_ignored_during_execution: selector, ..Default::default() };
    Affinity { node_affinity: Some(nodes), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn id() -> Value {
        json!({"operation": "up", "planned": 1, "node": "id-1", "step": "reboot", "attempt": 1})
    }

    fn settings() -> Settings {
        Settings { job_service_account: "step".into(), ..Settings::default() }
    }

    #[test]
    fn a_steps_job_mounts_one_key_has_no_token_and_keeps_off_each_node_in_flight() {
        let now = Time::UNIX_EPOCH;
        let step = json!({"id": id(), "name": "cp-1", "address": "a", "bootId": "b", "notAfter": "1970-01-01T00:01:00Z", "action": driftlog_engine::decide::TalosAction::Defragment});
        let keep_off = vec!["cp-1".into(), "cp-2".into()];
        let placement = Placement { job_name: "job".into(), runs_in_its_cluster: true, keep_off };
        let step = TalosStep { placement, ..from_value(step).unwrap() };
        let cluster = Meta { name: "home".into(), uid: "u".into(), ..Meta::default() };
        let job = json!(for_step(&settings(), &cluster, ("login", "config"), &step, &["$(X)".into()], now));

        assert_eq!(
            (&job["metadata"]["name"], &job["metadata"]["ownerReferences"][0]["uid"]),
            (&json!("job"), &json!("u"))
        );
        assert_eq!(job["spec"]["activeDeadlineSeconds"], 65);
        assert_eq!(job["spec"]["template"]["metadata"]["labels"]["driftlog.dev/cluster"], "home");
        let pod = &job["spec"]["template"]["spec"];
        assert!(pod["automountServiceAccountToken"] == false && pod["serviceAccountName"] == "step");
        assert_eq!(
            pod["volumes"][0]["secret"],
            json!({"secretName": "login", "items": [{"key": "config", "path": "talosconfig"}]})
        );
        assert_eq!(pod["containers"][0]["args"][3], "--spare-endpoint=$$(X)");
        assert_eq!(pod["tolerations"], json!([{"operator": "Exists", "effect": "NoSchedule"}]));
        let avoid = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
        assert_eq!(
            pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
            json!({"nodeSelectorTerms": [{"matchFields": [avoid("cp-1"), avoid("cp-2")]}]})
        );
    }

    #[test]
    fn a_hook_gets_its_accounts_token_and_its_words_unexpanded() {
        let from_secret = json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
        let whole = json!([{"prefix": "P_", "configMapRef": {"name": "c", "optional": true}}]);
        let hook = from_value(json!({"image": "i", "command": ["$(A)"], "serviceAccountName": "backup", "env": [from_secret], "envFrom": whole})).unwrap();
        let env = vec![("NODE", "$(B)".into())];
        let step = HookStep { id: from_value(id()).unwrap(), hook, env, placement: Placement::default() };
        let pod = &json!(for_hook(&settings(), &Meta::default(), &step))["spec"]["template"]["spec"];
        assert!(pod["automountServiceAccountToken"] == true && pod["serviceAccountName"] == "backup");
        assert!(pod["affinity"].is_null() && pod["tolerations"].is_null());
        assert_eq!(pod["containers"][0]["command"], json!(["$$(A)"]));
        assert_eq!(pod["containers"][0]["env"], json!([{"name": "NODE", "value": "$$(B)"}, from_secret]));
        assert_eq!(pod["containers"][0]["envFrom"], whole);
    }
}
