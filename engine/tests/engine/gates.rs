//! Gates, judging objects as their controllers write them.

use driftlog_engine::{
    model::{Time, yaml},
    spec::gate::{Closed, Fetched, Gate},
};
use proptest::prelude::*;
use serde_json::{Value, json};

const ROOK: &str = include_str!("../../../examples/gates/rook-ceph.yaml");
const LONGHORN: &str = include_str!("../../../examples/gates/longhorn.yaml");
const POSTGRES: &str = include_str!("../../../examples/gates/cloudnative-pg.yaml");
const ARGO: &str = include_str!("../../../examples/gates/argo-cd.yaml");

const BEFORE: &str = "2026-05-01T02:59:59Z";
const DISRUPTION: &str = "2026-05-01T03:00:00Z";
const AFTER: &str = "2026-05-01T03:01:00Z";

fn example(text: &str, index: usize) -> Gate {
    let documents: Vec<Value> = yaml::documents(text.as_bytes()).unwrap();
    let gate: Gate = serde_json::from_value(documents[0]["spec"]["gates"][index].clone()).unwrap();
    gate.validate().unwrap();
    gate
}

fn cel(expression: &str) -> Gate {
    let cel = json!({"apiVersion": "apps/v1", "kind": "Deployment", "expression": expression});
    serde_json::from_value(json!({"name": "web", "cel": cel})).unwrap()
}

fn judge(gate: &Gate, objects: &[Value]) -> Result<(), Closed> {
    gate.judge(&Fetched::Objects(objects.to_vec()), Some(DISRUPTION.parse::<Time>().unwrap()))
}

/// `open`, or the kind of the reason as the log has it.
fn verdict(gate: &Gate, object: Value) -> String {
    let Err(closed) = judge(gate, &[object]) else { return "open".into() };
    let stored = json!(closed);
    assert_eq!(serde_json::from_value::<Closed>(stored.clone()).unwrap(), closed);
    stored["kind"].as_str().unwrap().into()
}

fn with(object: &Value, path: &str, value: impl Into<Value>) -> Value {
    let mut changed = object.clone();
    *path.split('.').fold(&mut changed, |at, key| &mut at[key]) = value.into();
    changed
}

#[test]
fn ceph_must_have_been_healthy_since_the_last_disruption() {
    let gate = example(ROOK, 0);
    let ceph = json!({
        "metadata": {"name": "rook-ceph", "namespace": "rook-ceph", "generation": 4},
        "status": {"phase": "Ready", "observedGeneration": 4, "ceph": {"health": "HEALTH_OK", "lastChecked": AFTER}},
    });
    assert_eq!(verdict(&gate, ceph.clone()), "open");
    for (path, value, expected) in [
        ("status.ceph.health", json!("HEALTH_WARN"), "ExpressionFalse"),
        ("status.ceph.lastChecked", json!(BEFORE), "OldEvidence"),
        ("status.ceph.lastChecked", json!("2026-05-01T04:30:00+02:00"), "OldEvidence"),
        ("status.ceph.lastChecked", json!("yesterday"), "EvaluationFailed"),
        ("status.observedGeneration", json!(3), "OldGeneration"),
        ("status.conditions", json!([{"type": "Released", "observedGeneration": 3}]), "open"),
        (
            "status",
            json!({"conditions": [{"observedGeneration": 2}, {"observedGeneration": 3}]}),
            "OldGeneration",
        ),
        ("status", Value::Null, "EvaluationFailed"),
    ] {
        assert_eq!(verdict(&gate, with(&ceph, path, value)), expected, "{path}");
    }
    let undisturbed = Fetched::Objects(vec![with(&ceph, "status.ceph.lastChecked", BEFORE)]);
    assert_eq!(gate.judge(&undisturbed, None), Ok(()));
}

#[test]
fn one_longhorn_volume_that_is_rebuilding_closes_the_gate() {
    let gate = example(LONGHORN, 0);
    let volume = |name, state, robustness| json!({"metadata": {"name": name, "namespace": "longhorn-system"}, "status": {"state": state, "robustness": robustness}});
    let mut volumes = vec![volume("pvc-a", "attached", "healthy"), volume("pvc-b", "detached", "unknown")];
    assert_eq!(judge(&gate, &volumes), Ok(()));
    volumes.extend([volume("pvc-d", "detached", "faulted"), volume("pvc-c", "attached", "degraded")]);
    assert_eq!(
        judge(&gate, &volumes),
        Err(Closed::ExpressionFalse { object: "Volume longhorn-system/pvc-c".into() })
    );
    assert_eq!(verdict(&gate, volume("pvc-d", "detached", "faulted")), "ExpressionFalse");
}

#[test]
fn postgres_needs_every_instance() {
    let gate = example(POSTGRES, 0);
    let phase = "Cluster in healthy state";
    let cluster = json!({
        "metadata": {"name": "main", "namespace": "db"},
        "spec": {"instances": 3},
        "status": {"phase": phase, "instances": 3, "readyInstances": 3},
    });
    assert_eq!(verdict(&gate, cluster.clone()), "open");
    assert_eq!(verdict(&gate, with(&cluster, "status.readyInstances", 2)), "ExpressionFalse");
    assert_eq!(verdict(&gate, with(&cluster, "status.phase", "Failing over")), "ExpressionFalse");
    assert_eq!(verdict(&gate, with(&cluster, "status", json!({"phase": phase}))), "ExpressionFalse");
}

fn application() -> Value {
    let source = json!({"repoURL": "https://charts.example", "chart": "cilium", "targetRevision": "1.18.2"});
    let destination = json!({"name": "in-cluster", "namespace": "kube-system"});
    json!({
        "metadata": {"name": "cilium", "namespace": "argocd", "generation": 812},
        "spec": {"project": "default", "source": source, "destination": destination},
        "status": {
            "reconciledAt": AFTER,
            "health": {"status": "Healthy"},
            "operationState": {"phase": "Succeeded"},
            "sync": {"status": "Synced", "revision": "1.18.2", "comparedTo": {"source": source, "destination": destination}},
        },
    })
}

#[test]
fn an_application_closes_the_gate_for_each_reason_of_its_own() {
    let gate = example(ARGO, 1);
    let query = example(ARGO, 0).query().to_string();
    assert!(["Application", "platform", "argocd"].iter().all(|name| query.contains(name)), "{query}");
    assert_eq!(verdict(&gate, application()), "open");
    for (path, value, expected) in [
        ("status.sync.status", json!("OutOfSync"), "NotSynced"),
        ("status.health.status", json!("Progressing"), "NotHealthy"),
        ("status.health", Value::Null, "NotHealthy"),
        ("status.sync.revision", json!("1.18.20"), "OtherRevision"),
        ("spec.source.targetRevision", json!("1.19.0"), "OldComparison"),
        ("spec.source.helm.valuesObject.hubble", json!(false), "OldComparison"),
        ("spec.destination.namespace", json!("cilium"), "OldComparison"),
        ("spec.destination.name", json!("edge"), "OldComparison"),
        ("status", Value::Null, "OldComparison"),
        ("spec.source.directory", json!({"recurse": false, "jsonnet": {}}), "open"),
        ("status.sync.comparedTo.destination.server", json!("https://kubernetes.default.svc"), "open"),
        ("operation", json!({"sync": {}}), "OperationPending"),
        ("status.operationState.phase", json!("Running"), "OperationRunning"),
        ("status.operationState.phase", json!("Terminating"), "OperationRunning"),
        ("status.operationState.phase", json!("Failed"), "OperationFailed"),
        ("status.operationState.phase", json!("Error"), "OperationFailed"),
        ("status.operationState", Value::Null, "open"),
        ("status.conditions", json!([{"type": "ComparisonError"}]), "ErrorCondition"),
        ("status.conditions", json!([{"type": "OrphanedResourceWarning"}]), "open"),
        ("status.reconciledAt", json!(BEFORE), "OldEvidence"),
        ("status.reconciledAt", Value::Null, "OldEvidence"),
    ] {
        assert_eq!(verdict(&gate, with(&application(), path, value)), expected, "{path}");
    }
}

#[test]
fn several_sources_and_hydrated_ones_are_compared_too() {
    let gate = example(ARGO, 1);
    let sources =
        json!([{"repoURL": "https://git.example/values", "ref": "values"}, application()["spec"]["source"]]);
    let mut app = with(&application(), "spec.sources", sources.clone());
    assert_eq!(verdict(&gate, app.clone()), "OldComparison");
    app = with(&app, "status.sync.comparedTo.sources", sources);
    app = with(&app, "status.sync.comparedTo.source", json!({"repoURL": ""}));
    assert_eq!(verdict(&gate, with(&app, "status.sync.revisions", ["0a1b", "1.18.1"])), "OtherRevision");
    assert_eq!(verdict(&gate, with(&app, "status.sync.revisions", ["0a1b", "1.18.2"])), "open");

    let hydrator = json!({"drySource": {"repoURL": "r", "path": "dry"}, "syncSource": {"targetBranch": "b", "path": "p"}});
    app = with(&application(), "spec.sourceHydrator", hydrator);
    assert_eq!(verdict(&gate, app.clone()), "OldComparison");
    let compared = json!({"repoURL": "r", "path": "p", "targetRevision": "b"});
    assert_eq!(verdict(&gate, with(&app, "status.sync.comparedTo.source", compared)), "open");
}

#[test]
fn what_could_not_be_read_closes_the_gate() {
    let reason = |fetched| example(ROOK, 0).judge(&fetched, None).unwrap_err();
    assert!(
        matches!(reason(Fetched::Objects(vec![])), Closed::Missing { wanted } if wanted.contains("rook-ceph"))
    );
    assert!(
        matches!(reason(Fetched::UnknownKind), Closed::UnknownKind { wanted } if wanted.contains("ceph.rook.io/v1"))
    );
    assert!(
        matches!(reason(Fetched::Forbidden("403".into())), Closed::Forbidden { why, .. } if why == "403")
    );
    assert!(reason(Fetched::Failed("x".repeat(9000))).to_string().len() < 500);
}

#[test]
fn expressions_read_as_they_do_in_kubernetes() {
    let object = json!({
        "metadata": {"name": "web", "labels": {"app.kubernetes.io/name": "web"}},
        "spec": {"replicas": 3, "ratio": 0.5},
        "status": {"readyReplicas": 2, "conditions": [{"type": "Available", "status": "True"}]},
    });
    for expression in [
        "status.readyReplicas >= object.spec.replicas - 1 && object.spec.ratio < 1.0",
        "status.conditions.filter(c, c.type == 'Available').all(c, c.status in ['True'])",
        "object.metadata.labels['app.kubernetes.io/name'].startsWith('w') && !has(status.x)",
        "size(status.conditions) == 1 ? type(object.metadata.name) == string : false",
        "'ab'.contains('a') && 'ab'.endsWith('b') && int('1') == int(uint(double(dyn(1))))",
        "bool('true') && string(bytes('a')) == 'a'",
    ] {
        assert_eq!(judge(&cel(expression), std::slice::from_ref(&object)), Ok(()), "{expression}");
    }
}

#[test]
fn a_failed_evaluation_quotes_no_value() {
    let object = json!({"metadata": {"name": "web"}, "spec": {"token": "hunter2"}});
    for expression in [
        "object.spec.token",
        "object.spec + 1 == 2",
        "int(object.spec.token) == 1",
        "object[object.spec.token]",
    ] {
        let closed = judge(&cel(expression), std::slice::from_ref(&object)).unwrap_err();
        assert!(matches!(closed, Closed::EvaluationFailed { .. }), "{closed}");
        assert!(!format!("{closed:?}").contains("hunter2"), "{closed}");
    }
    assert!(judge(&cel("status.redy"), &[object]).unwrap_err().to_string().contains("`redy`"));
}

#[test]
fn a_faulty_gate_is_refused_by_field_and_never_opens() {
    let good = with(&json!(cel("true")), "cel.name", "web");
    for (path, value, field) in [
        ("name", json!(""), "name: "),
        ("cel", Value::Null, "argoCD"),
        ("argoCD", json!({"name": "a"}), "argoCD"),
        ("cel.kind", json!("Secret"), "cel.kind: "),
        ("cel.apiVersion", json!("a/b/c"), "cel.apiVersion: "),
        ("cel.name", json!("../other"), "cel.name: "),
        ("cel.labelSelector", json!("a=b"), "cel.labelSelector: "),
        ("cel.expression", json!("status.ready =="), "cel.expression: "),
        ("cel.expression", json!("self.ready"), "cel.expression: `self`"),
        ("cel.expression", json!("status.x.frob()"), "cel.expression: "),
        ("cel.expression", json!("status.map(a, a).map(a, a).map(a, a).all(a, a)"), "cel.expression: "),
        ("cel.expression", json!("true && ".repeat(300) + "true"), "cel.expression: "),
        ("cel.observedAt", json!(""), "cel.observedAt: "),
    ] {
        let gate: Gate = serde_json::from_value(with(&good, path, value)).unwrap();
        let error = gate.validate().unwrap_err().to_string();
        assert!(error.contains(field), "{error}");
        if path != "name" {
            assert_eq!(verdict(&gate, json!({})), "Invalid");
        }
    }
}

#[test]
fn no_nesting_overflows_even_a_small_stack() {
    let nest = || {
        let shapes = [
            ("(", ")"),
            ("[", "]"),
            ("{1:", "}"),
            ("dyn(", ")"),
            ("-(", ")"),
            ("true?1:", ""),
            ("1||1&&1==1+1*-{1:", "}"),
        ];
        let chains = ["+1", ".a", "[0]", ".size()", "==1"].map(|link| ("", link));
        for (open, close) in shapes.into_iter().chain(chains) {
            let nested = |depth| cel(&format!("{}status{}", open.repeat(depth), close.repeat(depth)));
            let deepest = (1..34).rev().map(nested).find(|gate| gate.validate().is_ok()).unwrap();
            assert_ne!(verdict(&deepest, json!({})), "Invalid");
            assert!(nested(2000 / (open.len() + close.len())).validate().is_err(), "{open}{close}");
        }
        let widest = cel(&("true&&".repeat(340) + "true"));
        assert_eq!(verdict(&widest, json!({})), "open");
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(nest).unwrap().join().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_is_either_refused_or_judged(
        text in r#"(status|object|has\(|size\(|\.all\(x,|\.a|x|1|1u|1e999|9223372036854775808|'é'|b'\\|\\u|&&|==| in |[-+*/%!?:,.(){}\[\]'"`é]){0,9}"#,
    ) {
        let gate = cel(&text);
        prop_assert_eq!(verdict(&gate, json!({"status": {"a": [1]}})) == "Invalid", gate.validate().is_err());
    }
}

#[test]
fn a_gate_with_allow_empty_is_open_without_objects_but_not_without_their_kind() {
    let text = "{name: quiet, cel: {apiVersion: velero.io/v1, kind: Restore, allowEmpty: true, expression: 'false'}}";
    let gate: Gate = yaml::documents(text.as_bytes()).unwrap().remove(0);
    let fetched = [Fetched::Objects(Vec::new()), Fetched::Objects(vec![json!({})]), Fetched::UnknownKind];
    assert_eq!(fetched.map(|fetched| gate.judge(&fetched, None).is_ok()), [true, false, false]);
}
