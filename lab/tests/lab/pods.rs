//! Pods that really run. Their programs are a shell, which has only its builtins in there, and kubectl.

use std::{env, fs, path::Path};

use driftlog_lab::{Fault, Kubernetes};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    kubernetes::create,
    support::{Rig, Talos, eventually, soon},
};

const SHELL: &str = "ghcr.io/driftlog/shell:v1";
/// Waits without a `sleep` program: nobody writes to the terminal that this opens.
const IDLE: &str = "echo idle; read -r _ </dev/ptmx";

fn shell(script: &str) -> Value {
    json!({
        "restartPolicy": "Never",
        "nodeSelector": {"kubernetes.io/hostname": "worker-1"},
        "containers": [{"name": "main", "image": SHELL, "args": ["-c", script]}],
    })
}

fn api<K>(rig: &Rig) -> Api<K>
where
    K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
{
    Api::default_namespaced(rig.lab.admin())
}

async fn start(rig: &Rig, name: &str, spec: Value) {
    create(&api::<Pod>(rig), json!({"metadata": {"name": name}, "spec": spec})).await;
}

async fn status(rig: &Rig, name: &str) -> Value {
    json!(api::<Pod>(rig).get_opt(name).await.unwrap())["status"].take()
}

async fn status_with(rig: &Rig, name: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
    let wanted = wanted.into();
    let reached = eventually(async || status(rig, name).await.pointer(pointer) == Some(&wanted));
    let patience = crate::support::PATIENCE / 2;
    let (outcome, last) = (tokio::time::timeout(patience, reached).await, status(rig, name).await);
    assert!(outcome.is_ok(), "{name}: no {wanted} in {last}\n{}", rig.lab.pod_logs("default", name));
    last
}

async fn waits_with(rig: &Rig, name: &str, reason: &str) -> Value {
    status_with(rig, name, "/containerStatuses/0/state/waiting/reason", reason).await
}

async fn ending(rig: &Rig, name: &str, phase: &str) -> Value {
    status_with(rig, name, "/phase", phase).await["containerStatuses"][0]["state"]["terminated"].take()
}

async fn idles(rig: &Rig, name: &str, times: usize) {
    eventually(async || rig.lab.pod_logs("default", name).matches("idle").count() == times).await;
}

/// One lab for all of these, since it takes seconds to start.
#[tokio::test]
async fn nodes_run_provided_images() {
    let access = "talosAPIAccess: {namespaces: [default], roles: ['os:reader']}";
    let scenario = format!("controlPlanes: 1, workers: 2, images: {{'{SHELL}': /bin/sh}}, {access}");
    let rig = Rig::on(Kubernetes::Real, &scenario).await;
    tokio::join!(
        a_container_sees_only_what_its_pod_gives_it(&rig),
        a_job_waits_for_its_image_and_is_cleaned_up(&rig),
        a_secret_is_awaited_and_refreshed(&rig),
        the_token_is_the_service_accounts(&rig),
        stopping_is_polite_and_then_firm(&rig),
        probes_decide_readiness_and_restarts(&rig),
        a_claim_outlives_pods_and_reboots(&rig),
        pod_security_is_enforced(&rig),
        talos_service_accounts_get_certificates(&rig),
    );

    start(&rig, "last", shell(IDLE)).await;
    idles(&rig, "last", 1).await;
    let process = format!("/proc/{}", rig.lab.pod_pid("default", "last").unwrap());
    assert_eq!(fs::read_to_string(format!("{process}/comm")).unwrap(), "sh\n");
    rig.lab.stop().await;
    eventually(async || !Path::new(&process).exists()).await;
}

async fn a_container_sees_only_what_its_pod_gives_it(rig: &Rig) {
    let mut spec = shell(
        "echo /* $1 $2 ${CARGO_PKG_NAME-clean}; read -r uid _ </proc/self/uid_map; echo $uid; \
         echo >/file || echo root; echo >/scratch/file && echo scratch; echo >/locked/file || echo locked; \
         printf %05000d 7 >/dev/termination-log; exit 3",
    );
    spec["automountServiceAccountToken"] = false.into();
    spec["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    let container = &mut spec["containers"][0];
    container["args"].as_array_mut().unwrap().extend(["sh", "$(PLACE)", "$$(IP)"].map(Value::from));
    container["securityContext"] = json!({"runAsUser": 1234, "readOnlyRootFilesystem": true});
    container["volumeMounts"] = json!([
        {"name": "scratch", "mountPath": "/scratch"},
        {"name": "scratch", "mountPath": "/locked", "readOnly": true},
    ]);
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    container["env"] = json!([field("NODE", "spec.nodeName"), field("IP", "status.podIP"), {"name": "PLACE", "value": "$(NODE)/$(IP)"}]);
    start(rig, "view", spec).await;

    let ending = ending(rig, "view", "Failed").await;
    assert_eq!((&ending["exitCode"], &ending["reason"]), (&json!(3), &json!("Error")));
    assert_eq!(ending["message"], format!("{:04096}", 7));
    let log = rig.lab.pod_logs("default", "view");
    let place = format!("worker-1/{}", status(rig, "view").await["podIP"].as_str().unwrap());
    assert!(log.contains(&format!("/scratch /sh {place} $(IP) clean\n1234\n")), "{log}");
    assert!(["root", "scratch", "locked"].iter().all(|word| log.lines().any(|line| line == *word)), "{log}");
    assert!(!log.contains("/var") && !log.contains("/tmp"), "{log}");
    let run = rig.lab.truth().pod_runs.into_iter().find(|run| run.name == "view").unwrap();
    assert_eq!((&*run.node, &run.args[3], run.exit_code), ("worker-1", &place, Some(3)));
}

async fn a_job_waits_for_its_image_and_is_cleaned_up(rig: &Rig) {
    let mut spec = shell("echo worked");
    spec["containers"][0]["image"] = "missing.example/late:v1".into();
    start(rig, "late", spec.clone()).await;
    let job = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": {"spec": spec}});
    create(&api::<Job>(rig), json!({"metadata": {"name": "job"}, "spec": job})).await;
    assert_eq!(waits_with(rig, "late", "ImagePullBackOff").await["phase"], "Pending");

    rig.lab.provide_image("missing.example/late:v1", Path::new("/bin/sh"));
    assert_eq!(ending(rig, "late", "Succeeded").await["reason"], "Completed");
    eventually(async || api::<Job>(rig).get_opt("job").await.unwrap().is_none()).await;
    assert_eq!(rig.lab.pod_logs("default", "job-"), "worked\n");

    rig.lab.withdraw_image("missing.example/late:v1");
    start(rig, "too-late", spec).await;
    waits_with(rig, "too-late", "ImagePullBackOff").await;
}

async fn a_secret_is_awaited_and_refreshed(rig: &Rig) {
    let mut spec = shell(&format!("echo $WORD; read -r _ </private/word || echo private; {IDLE}"));
    spec["volumes"] = json!([
        {"name": "words", "secret": {"secretName": "words", "items": [{"key": "word", "path": "a/b"}]}},
        {"name": "private", "secret": {"secretName": "words", "defaultMode": 0o400}},
        {"name": "absent", "secret": {"secretName": "absent", "optional": true}},
    ]);
    let mounts =
        ["words", "private", "absent"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    spec["containers"][0]["volumeMounts"] = json!(mounts);
    spec["containers"][0]["env"] =
        json!([{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "words", "key": "word"}}}]);
    let secrets = api::<Secret>(rig);
    create(&secrets, json!({"metadata": {"name": "words"}, "stringData": {"other": "x"}})).await;
    start(rig, "reader", spec).await;
    let why = "MountVolume.SetUp failed for volume \"words\": references non-existent key: word";
    status_with(
        rig,
        "reader",
        "/containerStatuses/0/state/waiting",
        json!({"reason": "ContainerCreating", "message": why}),
    )
    .await;

    let set = async |word| {
        let patch = Patch::Merge(json!({"stringData": {"word": word}}));
        secrets.patch("words", &Default::default(), &patch).await.unwrap();
    };
    set("one\n").await;
    idles(rig, "reader", 1).await;
    let log = rig.lab.pod_logs("default", "reader");
    assert!(log.starts_with("one\n") && log.contains("\nprivate\n"), "{log}");
    let file = format!("/proc/{}/root/words/a/b", rig.lab.pod_pid("default", "reader").unwrap());
    set("two").await;
    eventually(async || fs::read_to_string(&file).is_ok_and(|word| word == "two")).await;
}

async fn the_token_is_the_service_accounts(rig: &Rig) {
    let path = env::var_os("PATH").unwrap();
    let kubectl = env::split_paths(&path).map(|dir| dir.join("kubectl")).find(|path| path.is_file()).unwrap();
    rig.lab.provide_image("kubectl:v1", &kubectl);
    let mut spec = shell("");
    spec["containers"][0] =
        json!({"name": "main", "image": "kubectl:v1", "args": ["delete", "secret", "words"]});
    start(rig, "client", spec).await;
    let ending = ending(rig, "client", "Failed").await;
    assert_eq!(ending["exitCode"], 1, "{ending}");
    let user = "system:serviceaccount:default:default";
    assert!(
        rig.lab.pod_logs("default", "client").contains(user),
        "{}",
        rig.lab.pod_logs("default", "client")
    );
    eventually(async || rig.lab.api_denials(user) == ["delete secrets default/words 403"]).await;
    assert_eq!(rig.lab.api_writes("system:serviceaccount:"), rig.lab.api_denials(user));
    assert!(rig.lab.api_writes("admin").is_empty());
}

async fn stopping_is_polite_and_then_firm(rig: &Rig) {
    start(rig, "polite", shell(&format!("trap 'exit 7' TERM; {IDLE}"))).await;
    let mut deaf = shell(IDLE);
    (deaf["activeDeadlineSeconds"], deaf["terminationGracePeriodSeconds"]) = (3.into(), 1.into());
    start(rig, "deaf", deaf).await;
    idles(rig, "polite", 1).await;
    api::<Pod>(rig).evict("polite", &Default::default()).await.unwrap();
    eventually(async || status(rig, "polite").await.is_null()).await;
    assert_eq!(rig.lab.truth().pod_runs.iter().find(|run| run.name == "polite").unwrap().exit_code, Some(7));

    assert_eq!(ending(rig, "deaf", "Failed").await["exitCode"], 137);
    assert_eq!(status(rig, "deaf").await["reason"], "DeadlineExceeded");
}

async fn probes_decide_readiness_and_restarts(rig: &Rig) {
    let mut spec = shell(&format!("trap 'exit 0' TERM; {IDLE}"));
    spec["restartPolicy"] = "Always".into();
    let probe = |path| json!({"httpGet": {"port": "web", "path": path}, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 2});
    let container = &mut spec["containers"][0];
    container["ports"] = json!([{"name": "web", "containerPort": 18080}]);
    (container["startupProbe"], container["readinessProbe"], container["livenessProbe"]) =
        (probe("/up"), probe("/ready"), probe("/live"));
    container["startupProbe"]["failureThreshold"] = 60.into();
    start(rig, "probed", spec).await;
    let running = status_with(rig, "probed", "/phase", "Running").await;
    assert_eq!(running["containerStatuses"][0]["ready"], false);

    // The pod shares the host's network, so the test can answer in its place.
    let listener = TcpListener::bind((running["podIP"].as_str().unwrap(), 18080)).await.unwrap();
    let serve = async |failing: &str| loop {
        let (mut stream, mut request) = (listener.accept().await.unwrap().0, [0; 1024]);
        let length = stream.read(&mut request).await.unwrap_or(0);
        let code = if String::from_utf8_lossy(&request[..length]).contains(failing) { 503 } else { 200 };
        stream.write_all(format!("HTTP/1.1 {code} X\r\n\r\n").as_bytes()).await.ok();
    };
    for (failing, field, wanted) in [
        ("/none", "ready", json!(true)),
        ("/ready", "ready", json!(false)),
        ("/live", "restartCount", json!(1)),
    ] {
        let pointer = format!("/containerStatuses/0/{field}");
        tokio::select! {
            _ = status_with(rig, "probed", &pointer, wanted) => {}
            () = serve(failing) => {}
        }
    }
}

async fn a_claim_outlives_pods_and_reboots(rig: &Rig) {
    let mut spec = shell(&format!("trap 'exit 0' TERM; echo run >>/data/runs; {IDLE}"));
    spec["nodeSelector"]["kubernetes.io/hostname"] = "worker-2".into();
    let mut once = shell(IDLE);
    once["nodeSelector"] = spec["nodeSelector"].clone();
    start(rig, "once", once).await;
    (spec["restartPolicy"], spec["securityContext"]) = ("Always".into(), json!({"fsGroup": 65532}));
    spec["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let set = json!({
        "serviceName": "db",
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": spec},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    });
    create(&api::<StatefulSet>(rig), json!({"metadata": {"name": "db"}, "spec": set})).await;
    tokio::join!(idles(rig, "db-0", 1), idles(rig, "once", 1));

    assert!(rig.lab.kill_pod("default", "db-0") && !rig.lab.kill_pod("default", "db-1"));
    idles(rig, "db-0", 2).await;
    status_with(rig, "db-0", "/containerStatuses/0/lastState/terminated/reason", "OOMKilled").await;

    rig.lab.add_fault("worker-2", Fault::NeverReturns).unwrap();
    rig.talos("worker-2").await.reboot().await.unwrap();
    let all_killed = |truth: &driftlog_lab::Truth| {
        truth.pod_runs.iter().filter(|run| run.node == "worker-2").all(|run| run.exit_code == Some(137))
    };
    rig.until(|truth| truth.nodes["worker-2"].reboots == 1 && all_killed(truth)).await;
    assert_eq!(status(rig, "once").await["phase"], "Running");
    rig.lab.clear_fault("worker-2", Fault::NeverReturns).unwrap();
    assert_eq!(ending(rig, "once", "Failed").await["exitCode"], 137);
    status_with(rig, "db-0", "/containerStatuses/0/restartCount", 2).await;
    idles(rig, "db-0", 3).await;

    api::<Pod>(rig).delete("db-0", &Default::default()).await.unwrap();
    idles(rig, "db-0", 4).await;
    let dir = rig.lab.claim_dir("default", "data-db-0");
    assert_eq!(fs::read_to_string(dir.join("runs")).unwrap(), "run\n".repeat(4));
    api::<StatefulSet>(rig).delete("db", &Default::default()).await.unwrap();
    api::<PersistentVolumeClaim>(rig).delete("data-db-0", &Default::default()).await.unwrap();
    eventually(async || !dir.exists()).await;
}

async fn pod_security_is_enforced(rig: &Rig) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    create(
        &Api::<Namespace>::all(rig.lab.admin()),
        json!({"metadata": {"name": "strict", "labels": labels}}),
    )
    .await;
    let pods = Api::<Pod>::namespaced(rig.lab.admin(), "strict");
    let pod = serde_json::from_value(json!({"metadata": {"name": "lax"}, "spec": shell("")})).unwrap();
    // Until the namespace has its ServiceAccount, the refusal is another.
    eventually(async || {
        pods.create(&Default::default(), &pod).await.unwrap_err().to_string().contains("violates PodSecurity")
    })
    .await;
}

async fn talos_service_accounts_get_certificates(rig: &Rig) {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("talos.dev", "v1alpha1", "ServiceAccount"));
    for (namespace, name, role, refusal) in [
        ("default", "talos", "os:reader", Value::Null),
        ("default", "greedy", "os:admin", json!("Roles not allowed: [os:admin]")),
        ("kube-public", "talos", "os:reader", json!("Namespace is not allowed: kube-public")),
    ] {
        let accounts = Api::<DynamicObject>::namespaced_with(rig.lab.admin(), namespace, &kind);
        let account = DynamicObject::new(name, &kind).data(json!({"spec": {"roles": [role]}}));
        accounts.create(&Default::default(), &account).await.unwrap();
        eventually(async || accounts.get(name).await.unwrap().data["status"]["failureReason"] == refusal)
            .await;
    }
    let secrets = api::<Secret>(rig);
    assert!(secrets.get_opt("greedy").await.unwrap().is_none());
    let config = async || {
        String::from_utf8(secrets.get("talos").await.unwrap().data.unwrap()["config"].0.clone()).unwrap()
    };
    let first = config().await;
    let talos = Talos::connect(&first, 0, "worker-1").await.unwrap();
    assert_eq!(talos.version().await.unwrap(), "v1.12.6");
    assert_eq!(talos.reboot().await.unwrap_err().code(), tonic::Code::PermissionDenied);
    soon(rig.lab.renew_service_accounts()).await;
    assert_ne!(config().await, first);
}
