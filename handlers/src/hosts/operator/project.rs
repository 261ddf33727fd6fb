//! The writes that would make one cluster's objects show its state. No difference, no write.

use std::collections::BTreeSet;

use driftlog_engine::{
    log::{Anchor, Order},
    model::Time,
    report::{Condition, Imported, OperationResourceStatus, Projection, StampedCondition, refusal},
};
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    cache::Cache,
    claim::Claim,
    config_secrets,
    declare::{Stated, StatedOperation},
    jobs,
    kinds::{Kind, ORDER_ANNOTATION, REFRESH_ANNOTATION, is_deleting, is_ours, metadata_under, split_key},
    settings::Settings,
    writes::{Write, merge_patch},
};

pub(super) struct Projector<'a> {
    pub cache: &'a Cache,
    pub settings: &'a Settings,
    pub key: &'a str,
    /// The objects as they were when the daemon was last told of them.
    pub stated: &'a Stated,
    pub projection: Option<&'a Projection>,
    /// The log's head, unless the anchor in the status is in dispute and must be left as evidence.
    pub head: Option<&'a Anchor>,
    /// The Jobs that may run, unless the daemon has yet to look.
    pub allowed_jobs: Option<BTreeSet<String>>,
    /// The live configs, if the cluster asks for its Secrets to be written from them.
    pub imported: Option<Imported>,
    pub now: Time,
}

impl Projector<'_> {
    pub fn writes(&self) -> Vec<Write> {
        if self.stated.claim.is_foreign() {
            return Vec::new();
        }
        let mut writes = self.call_off_jobs();
        if let Some(cluster) = &self.stated.cluster {
            writes.extend(self.cluster(cluster));
            let secrets = &self.stated.secrets;
            writes.extend(config_secrets::disown(secrets));
            writes.extend(
                self.imported
                    .as_ref()
                    .filter(|_| !is_deleting(cluster))
                    .and_then(|imported| config_secrets::import(cluster, secrets, imported)),
            );
            writes.extend(
                self.projection
                    .filter(|_| !is_deleting(cluster))
                    .into_iter()
                    .flat_map(|projection| config_secrets::mark(secrets, projection)),
            );
            writes.extend(
                self.projection.into_iter().flat_map(|projection| self.own_objects(cluster, projection)),
            );
        }
        let is_correction = |name: &String| {
            self.projection
                .is_some_and(|found| found.operations.get(name).is_some_and(|known| known.is_correction))
        };
        let asked = self
            .stated
            .operations
            .iter()
            .filter(|stated| !is_ours(&stated.object) && !is_correction(&stated.object.name_any()));
        writes.extend(asked.filter_map(|operation| self.requested(operation)));
        writes
    }

    /// One write at a time, since each makes the next one's precondition stale.
    fn cluster(&self, cluster: &DynamicObject) -> Option<Write> {
        let order = cluster
            .annotations()
            .get(ORDER_ANNOTATION)
            .and_then(|order| Some((serde_json::from_value(json!(order.trim())).ok()?, ORDER_ANNOTATION)))
            .or(cluster.annotations().get(REFRESH_ANNOTATION).map(|_| (Order::Refresh, REFRESH_ANNOTATION)));
        let status = match (self.projection, &self.stated.spec) {
            (None, _) if is_deleting(cluster) => return Write::finalizer(cluster, false),
            (_, Ok(_)) if self.stated.claim == Claim::Free => {
                return Some(Write::claim(Kind::TalosCluster, cluster, self.settings));
            }
            (_, Ok(_))
                if !is_deleting(cluster)
                    && let Some(write) = Write::finalizer(cluster, true) =>
            {
                return Some(write);
            }
            (Some(_), _) if let Some(order) = order => return Some(Write::take_order(cluster, order)),
            (None, Ok(_)) => return None,
            (None, Err(why)) => self.status(cluster, &json!({}), &refusal("InvalidSpec", why)),
            (Some(projection), spec) => {
                let mut status = projection.status.clone();
                let anchored: Option<Anchor> =
                    serde_json::from_value(cluster.data["status"]["log"].clone()).ok();
                let is_current = |old: &Anchor| {
                    self.head.is_none_or(|head| {
                        old.log_id == head.log_id && (projection.last_seq..=head.seq).contains(&old.seq)
                    })
                };
                status.log = anchored.filter(is_current).or(self.head.cloned());
                if let (Err(why), false) = (spec, is_deleting(cluster)) {
                    let refused =
                        refusal("InvalidSpec", &format!("{why}. The last valid spec stays in force"));
                    status
                        .conditions
                        .retain(|condition| refused.iter().all(|refused| refused.kind != condition.kind));
                    status.conditions.splice(..0, refused);
                }
                self.status(cluster, &status, &status.conditions)
            }
        };
        Write::status(Kind::TalosCluster, cluster, &status)
    }

    fn status(&self, object: &DynamicObject, status: &impl Serialize, conditions: &[Condition]) -> Value {
        stamped(object, status, conditions, self.now)
    }

    /// Signals and corrections are made, put right and deleted to match the state.
    fn own_objects(&self, cluster: &DynamicObject, projection: &Projection) -> Vec<Write> {
        let (namespace, cluster_name) = split_key(self.key);
        let signals = (projection.signals.iter()).map(|(name, (spec, status))| {
            (Kind::DriftSignal, name, json!(spec), json!(status), &status.conditions)
        });
        let corrections = projection.operations.iter().filter(|(_, operation)| operation.is_correction).map(
            |(name, operation)| {
                let (kind, spec) =
                    (Kind::Operation((&operation.request).into()), json!(operation.request)["spec"].take());
                (kind, name, spec, json!(operation.status), &operation.status.conditions)
            },
        );
        let (mut writes, mut wanted) = (Vec::new(), BTreeSet::new());
        for (kind, name, spec, status, conditions) in signals.chain(corrections) {
            wanted.insert((kind, name));
            let metadata = metadata_under(cluster, name);
            let Some(object) = self.cache.get(namespace, kind, name) else {
                let may_create = self.cache.has_listed(namespace, kind) && !is_deleting(cluster);
                writes.extend(
                    may_create.then(|| Write::create(kind, json!({"metadata": metadata, "spec": spec}))),
                );
                continue;
            };
            let is_labelled = is_ours(&object) && kind.cluster_of(&object) == Some(cluster_name);
            writes.extend(match merge_patch(&object.data["spec"], &spec) {
                Some(patch) => Some(Write::patch(kind, &object, json!({"spec": patch}))),
                None if !is_labelled => Some(Write::patch(kind, &object, json!({"metadata": metadata}))),
                None => Write::status(kind, &object, &self.status(&object, &status, conditions)),
            });
        }
        for kind in Kind::operations().chain([Kind::DriftSignal]) {
            let objects = self.cache.of_cluster(namespace, kind, cluster_name).unwrap_or_default();
            let left_over =
                objects.iter().filter(|(name, object)| is_ours(object) && !wanted.contains(&(kind, *name)));
            writes.extend(left_over.filter_map(|(_, object)| Write::delete(kind, object)));
        }
        writes
    }

    /// A person's operation: its status, and its deletion when its time is up.
    fn requested(&self, StatedOperation { kind, object, request }: &StatedOperation) -> Option<Write> {
        let name = object.name_any();
        let refused = |reason: &str, why: &str| OperationResourceStatus {
            conditions: refusal(reason, why),
            ..Default::default()
        };
        let status = match (request, self.projection) {
            (Err(why), _) => refused("InvalidSpec", why),
            (Ok(_), None) if self.stated.cluster.is_some() && self.stated.spec.is_ok() => return None,
            (Ok(_), None) => {
                refused("ClusterNotFound", &format!("there is no usable TalosCluster {}", self.key))
            }
            (Ok(request), Some(projection)) => {
                match projection.operations.get(&name).filter(|known| known.request == *request) {
                    Some(known) => known.status.clone(),
                    None => {
                        let (repeat, shown) = (projection.repeat_of(&name, request)?, &object.data["status"]);
                        // Only the object that showed the run is deleted. Deleting a new one too would make a
                        // GitOps tool and driftlog take turns for ever.
                        let showed_the_run = shown["repeat"] != true
                            && shown["nodes"].is_array()
                            && shown["observedGeneration"] == json!(object.metadata.generation);
                        if showed_the_run {
                            return Write::delete(*kind, object);
                        }
                        repeat
                    }
                }
            }
        };
        Write::status(*kind, object, &self.status(object, &status, &status.conditions))
    }

    /// A Job that outlives its order is deleted before it can act.
    fn call_off_jobs(&self) -> Vec<Write> {
        let (namespace, name) = split_key(self.key);
        let [jobs, pods] = [Kind::Job, Kind::Pod].map(|kind| self.cache.of_cluster(namespace, kind, name));
        let (Some(allowed), Some(jobs), Some(pods)) = (&self.allowed_jobs, jobs, pods) else {
            return Vec::new();
        };
        let unwanted =
            jobs.iter().filter(|(name, job)| !allowed.contains(*name) && jobs::is_live(job, &pods));
        unwanted.filter_map(|(_, job)| Write::delete(Kind::Job, job)).collect()
    }
}

/// A status with the generation that it is about, and conditions that keep their times.
pub(super) fn stamped(
    object: &DynamicObject,
    status: &impl Serialize,
    conditions: &[Condition],
    now: Time,
) -> Value {
    let generation = object.metadata.generation.unwrap_or_default();
    let earlier: Vec<StampedCondition> =
        serde_json::from_value(object.data["status"]["conditions"].clone()).unwrap_or_default();
    let mut status = json!(status);
    status["observedGeneration"] = json!(generation);
    status["conditions"] =
        conditions.iter().map(|condition| json!(condition.stamp(generation, &earlier, now))).collect();
    status
}
