//! Tests of what the operator declares and writes, without a cluster.

use serde_json::{Value, json};

use super::{writes::merge_patch, *};
use crate::{
    config::Slot,
    decide::give_order_once,
    log::{Anchor, Event, Order, Record, Warning},
    model::{Role, Time},
    spec::{ClusterSpec, OperationKind},
    state::State,
};

const KEY: &str = "team/home";
const ORDER: &str = "driftlog.dev/order";
const ORDER_ID: &str = "driftlog.dev/order-id";
const POLICY: Kind = Kind::Operation(OperationKind::UpgradePolicy);

fn settings() -> Settings {
    let own = OwnCluster { key: "team/own".into(), secret: "own".into(), talosconfig: "config".into() };
    Settings {
        name: "me".into(),
        namespaces: vec!["team".into()],
        own_cluster: Some(own),
        ..Settings::default()
    }
}

fn resource(kind: Kind, name: &str, spec: Value, status: Value) -> Resource {
    let meta =
        Meta { kind, name: name.into(), generation: 1, resource_version: "7".into(), ..Meta::default() };
    Resource {
        meta,
        spec: serde_json::from_value(spec).unwrap(),
        status: serde_json::from_value(status).unwrap(),
    }
}

/// It is claimed and has the finalizer.
fn cluster(annotations: &[(&str, &str)]) -> Resource {
    let spec = json!({"talosconfig": {"secretRef": {"name": "login"}}});
    let mut cluster = resource(Kind::TalosCluster, "home", spec, Value::Null);
    let all = [("driftlog.dev/operator", "me")].iter().chain(annotations);
    cluster.meta.annotations = all.map(|(key, value)| (key.to_string(), value.to_string())).collect();
    cluster.meta.finalizers = vec!["driftlog.dev/release".into()];
    cluster
}

fn policy(name: &str, status: Value) -> Resource {
    resource(POLICY, name, json!({"clusterRef": {"name": "home"}, "targetTalosVersion": "v1.13.9"}), status)
}

fn read(resources: Vec<Resource>) -> ClusterObjects {
    ClusterObjects::read(&settings(), KEY, resources, Vec::new(), [].into()).unwrap()
}

fn record(state: &mut State, event: Event) {
    let mut record =
        json!({"seq": state.seq() + 1, "time": Time::UNIX_EPOCH, "prev": "", "cluster": KEY, "cause": null});
    record.as_object_mut().unwrap().extend(json!(event).as_object().unwrap().clone());
    state.apply(&serde_json::from_str::<Record>(&record.to_string()).unwrap());
}

fn declared() -> State {
    let mut state = State::default();
    record(
        &mut state,
        Event::ClusterDeclared {
            spec: Box::default(),
            by: "ann".into(),
            revision: None,
            changes: Vec::new(),
        },
    );
    state
}

fn reconcile(state: &State, resources: Vec<Resource>) -> (Option<AnnotatedOrder>, Vec<Change>) {
    let reconciler = Reconciler {
        settings: &settings(),
        state,
        head: &Anchor { log_id: "log".into(), seq: state.seq(), hash: String::new() },
        key: KEY,
        decision: None,
        objects: &read(resources),
        live_jobs: Vec::new(),
        imported: None,
        now: Time::UNIX_EPOCH,
    };
    (reconciler.order(), reconciler.writes().into_iter().map(|write| write.change).collect())
}

fn annotate(annotations: impl Into<Entries>) -> Vec<Change> {
    vec![Change::Metadata { labels: Entries::new(), annotations: annotations.into() }]
}

#[test]
fn an_order_is_removed_only_once_it_is_recorded_and_is_recorded_only_once() {
    for word in ["pause", "refresh"] {
        let mut state = declared();
        let (order, writes) = reconcile(&state, vec![cluster(&[(ORDER, word)])]);
        assert!(order.is_none() && writes == annotate([(ORDER_ID, Some("7".into()))]));

        let with_id = |id| vec![cluster(&[(ORDER, word), (ORDER_ID, id)])];
        let (order, writes) = reconcile(&state, with_id("7"));
        assert!(writes.is_empty());
        let AnnotatedOrder { order, by, id } = order.unwrap();
        for proposal in give_order_once(&state, KEY, order.clone(), &by, Some(&id)).unwrap() {
            record(&mut state, proposal.event);
        }
        // Someone undoes it with the CLI before the operator is back.
        record(
            &mut state,
            Event::OrderGiven {
                order: Order::Resume,
                by: "ann".into(),
                id: None,
                details: Default::default(),
            },
        );

        let (again, writes) = reconcile(&state, with_id("7"));
        assert!(again.is_none() && writes == annotate([(ORDER, None), (ORDER_ID, None)]));
        assert_eq!(reconcile(&state, with_id("9")).0.unwrap().order, order);
    }
}

#[test]
fn an_order_that_changes_nothing_is_removed_and_an_unknown_one_is_named() {
    let (order, writes) = reconcile(&declared(), vec![cluster(&[(ORDER, "resume"), (ORDER_ID, "7")])]);
    assert!(order.is_none() && writes == annotate([(ORDER, None), (ORDER_ID, None)]));
    assert!(reconcile(&declared(), vec![cluster(&[(ORDER_ID, "7")])]).1 == annotate([(ORDER_ID, None)]));
    let warnings = read(vec![cluster(&[(ORDER, "puase")])]).warnings();
    assert_eq!(warnings, [Warning::UnknownOrder { value: "puase".into() }]);
}

#[test]
fn a_cluster_is_declared_only_after_its_claim_and_its_finalizer() {
    let (mut unclaimed, mut bare) = (cluster(&[]), cluster(&[]));
    unclaimed.meta.annotations.clear();
    bare.meta.finalizers.clear();
    let foreign = cluster(&[("driftlog.dev/operator", "other"), (ORDER, "pause"), (ORDER_ID, "7")]);
    for (object, expected) in [
        (unclaimed, annotate([("driftlog.dev/operator", Some("me".into()))])),
        (bare, vec![Change::Finalizers(vec!["driftlog.dev/release".into()])]),
        (foreign, Vec::new()),
    ] {
        assert!(read(vec![object.clone()]).declaration().is_none());
        assert!(reconcile(&declared(), vec![object]) == (None, expected));
    }
    assert!(read(vec![cluster(&[])]).declaration().is_some());
}

#[test]
fn a_missing_list_is_not_taken_for_an_empty_one() {
    let is_known = |resources, kind| {
        ClusterObjects::read(&settings(), KEY, resources, Vec::new(), [kind].into()).is_some()
    };
    assert!(!is_known(Vec::new(), Kind::TalosCluster));
    assert!(!is_known(vec![cluster(&[])], POLICY) && !is_known(vec![cluster(&[])], Kind::Secret));
    assert!(is_known(Vec::new(), POLICY) && is_known(vec![cluster(&[])], Kind::Job));
}

#[test]
fn a_malformed_operation_gets_its_own_status_and_one_that_has_ended_is_not_declared() {
    let malformed =
        resource(POLICY, "bad", json!({"clusterRef": {"name": "home"}, "maxRetry": "x"}), json!(3));
    let ended =
        |generation| json!({"observedGeneration": generation, "phase": "Succeeded", "conditions": "x"});
    let objects =
        read(vec![cluster(&[]), malformed.clone(), policy("ended", ended(1)), policy("edited", ended(0))]);
    assert_eq!(Vec::from_iter(objects.declaration().unwrap().operations.into_keys()), ["edited"]);

    let writes = reconcile(&State::default(), vec![cluster(&[]), malformed]).1;
    let [Change::Status(status)] = &writes[..] else { panic!("expected one status") };
    assert_eq!(status["conditions"][0]["reason"], "InvalidSpec");
}

#[test]
fn a_status_that_is_shown_is_not_written_again() {
    let writes = reconcile(&declared(), vec![cluster(&[])]).1;
    let [Change::Status(status)] = &writes[..] else { panic!("expected one status") };
    assert_eq!((&status["observedGeneration"], &status["log"]["seq"]), (&json!(1), &json!(1)));
    let shown = Resource { status: serde_json::from_value(status.clone()).unwrap(), ..cluster(&[]) };
    assert!(reconcile(&declared(), vec![shown]).1.is_empty());
}

#[test]
fn a_merge_patch_has_only_what_differs() {
    let from = json!({"same": 1, "gone": 2, "inner": {"a": 1, "b": 2}, "list": [1, 2]});
    let to = json!({"same": 1, "inner": {"a": 1, "b": 3}, "list": [1]});
    assert_eq!(merge_patch(&from, &to), Some(json!({"gone": null, "inner": {"b": 3}, "list": [1]})));
    assert_eq!(merge_patch(&to, &to), None);
}

#[test]
fn only_the_own_cluster_gets_the_operators_access() {
    let check =
        |key, spec| settings().check_access(key, &serde_json::from_value::<ClusterSpec>(spec).unwrap());
    let borrowing = json!({"talosconfig": {"secretRef": {"name": "own"}}});
    assert_eq!(check("team/own", json!({})), Ok(()));
    assert_eq!(check(KEY, json!({})), Err(AccessError::NoTalosconfig));
    assert_eq!(check("other/home", borrowing.clone()), Ok(()));
    assert_eq!(check(KEY, borrowing), Err(AccessError::OwnSecret("talosconfig", "own".into())));
    assert_eq!(check("team/own", json!({"kubeconfig": {"path": "x"}})), Err(AccessError::Path("kubeconfig")));
    let hook = json!({"hooks": {"beforeNode": {"image": "x", "serviceAccountName": "admin"}}});
    assert!(matches!(check("team/own", hook), Err(AccessError::Hook(_))));
}

#[test]
fn a_config_secret_is_read_back_for_its_nodes_and_two_for_the_same_nodes_are_refused() {
    let secret = |slot: &Slot| {
        let (name, labels) = config_secret_metadata("home", slot);
        ClusterSecret { meta: Meta { name, labels, ..Meta::default() }, machine_config: Some(Vec::new()) }
    };
    let configs = |secrets| ClusterObjects { secrets, ..ClusterObjects::default() }.machine_configs();
    let slots = [Slot::Class(Role::ControlPlane), Slot::Class(Role::Worker), Slot::Node("worker".into())];
    let sources = configs(slots.iter().map(secret).collect()).unwrap().unwrap();
    assert_eq!(Vec::from_iter(sources.into_keys()), slots);
    assert!(configs(Vec::new()).is_none());
    let twice = configs(vec![secret(&slots[0]), secret(&slots[0])]);
    assert!(matches!(twice, Some(Err(ConfigSecretError::SameNodes(..)))));
}

#[test]
fn an_imported_secret_that_someone_has_edited_outlives_its_cluster() {
    let is_deleted = |managers: &[&str]| {
        let authors = managers.iter().map(|name| (0, name.to_string())).collect();
        Meta { kind: Kind::Secret, authors, ..Meta::default() }.is_deleted_with_its_cluster()
    };
    assert!(is_deleted(&["driftlog"]) && !is_deleted(&["driftlog", "kubectl-edit"]) && !is_deleted(&[]));
}

#[test]
fn an_annotation_takes_what_the_command_takes_and_a_refusal_is_recorded_once() {
    let mut state = declared();
    let mut give = |id: &'static str, text: &'static str| {
        let objects =
            || vec![cluster(&[(ORDER, text), (ORDER_ID, id), ("driftlog.dev/order-reason", "fire")])];
        let event = reconcile(&state, objects()).0.unwrap().events(&state, KEY).remove(0).event;
        record(&mut state, event.clone());
        assert!(reconcile(&state, objects()).0.is_none());
        event
    };
    let paused = give("1", "pause --now");
    assert!(
        matches!(paused, Event::OrderGiven { details, .. } if details.now && details.reason.as_deref() == Some("fire"))
    );
    assert!(
        matches!(give("2", "cancel tonight"), Event::OrderRefused { why, .. } if why.contains("tonight"))
    );
    assert!(matches!(give("3", "approve 1a2b"), Event::OrderRefused { why, .. } if why.contains("1a2b")));
    assert!(matches!(give("4", "approve"), Event::OrderRefused { order: Order::Approve, .. }));
}
