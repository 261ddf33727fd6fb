//! The writes that make objects show the state. An object that shows it already gets no write.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    declare::{ClusterObjects, InvalidSpec, Parsed},
    objects::{Kind, Meta, Resource},
    orders::AnnotatedOrder,
    secrets::{ClusterSecret, import_next},
    settings::{CLAIM_ANNOTATION, Claim, Settings},
    writes::{Change, Write, merge_patch},
};
use crate::{
    decide::Decision,
    log::Anchor,
    model::Time,
    report::{Imported, OperationResourceStatus, Projection, RolloutStatus, refusal, rollout_conditions},
    spec::{ClusterSpec, FleetSpec, OperationSpec},
    state::State,
};

/// All that decides the writes for one cluster.
pub struct Reconciler<'a> {
    pub settings: &'a Settings,
    /// All of it must be on disk, because an order that it holds is removed from the TalosCluster.
    pub state: &'a State,
    pub head: &'a Anchor,
    pub key: &'a str,
    pub decision: Option<&'a Decision>,
    /// The objects as they were when the daemon was last told of them.
    pub objects: &'a ClusterObjects,
    /// The cluster's Jobs that could still run their step.
    pub live_jobs: Vec<Meta>,
    /// The nodes' configs, if [`ClusterObjects::wants_import`].
    pub imported: Option<Imported>,
    pub now: Time,
}

impl Reconciler<'_> {
    /// The order that the daemon must record before the TalosCluster gets its next write.
    pub fn order(&self) -> Option<AnnotatedOrder> {
        if self.objects.claim.is_foreign() {
            return None;
        }
        self.objects.cluster.as_ref()?.object.meta.unrecorded_order(self.state, self.key)
    }

    pub fn writes(&self) -> Vec<Write> {
        let ClusterObjects { cluster, claim, operations, secrets, .. } = self.objects;
        if claim.is_foreign() {
            return Vec::new();
        }

        let projection =
            self.state.project(self.key, self.decision.unwrap_or(&Decision::default()), self.now);
        let mut writes = self.delete_unwanted_jobs();
        if let Some(cluster) = cluster {
            let meta = &cluster.object.meta;
            writes.extend(self.cluster(cluster, projection.as_ref()));
            writes.extend(secrets.iter().filter_map(ClusterSecret::remove_owner));
            writes
                .extend(self.imported.as_ref().and_then(|configs| import_next(&meta.name, secrets, configs)));
            if let Some(projection) = &projection {
                if !meta.is_deleting {
                    writes.extend(secrets.iter().filter_map(|secret| secret.set_sync_status(projection)));
                }
                writes.extend(self.own_objects(meta, projection));
            }
        }
        writes.extend(operations.iter().filter_map(|operation| self.request(operation, projection.as_ref())));
        writes
    }

    /// It gives one write at a time, because each write changes the resourceVersion that the next one needs.
    fn cluster(&self, cluster: &Parsed<ClusterSpec>, projection: Option<&Projection>) -> Option<Write> {
        let Parsed { object, spec } = cluster;
        let meta = &object.meta;
        if meta.is_deleting && projection.is_none() {
            return meta.set_finalizer(false);
        }
        if spec.is_ok() && self.objects.claim == Claim::Unclaimed {
            return Some(claim(meta, self.settings));
        }
        if spec.is_ok()
            && !meta.is_deleting
            && let Some(write) = meta.set_finalizer(true)
        {
            return Some(write);
        }
        let Some(projection) = projection else {
            return object.set_status(
                Some(self.key),
                (),
                &refusal("InvalidSpec", &spec.as_ref().err()?.to_string()),
                self.now,
            );
        };
        if self.order().is_some() {
            return None;
        }
        meta.order_write().or_else(|| self.cluster_status(object, spec.as_ref().err(), projection))
    }

    fn cluster_status(
        &self,
        cluster: &Resource,
        invalid: Option<&InvalidSpec>,
        projection: &Projection,
    ) -> Option<Write> {
        let mut status = projection.status.clone();
        let is_current = |old: &Anchor| {
            old.log_id == self.head.log_id && (projection.last_seq..=self.head.seq).contains(&old.seq)
        };
        status.log = match self.objects.anchor() {
            // It is the evidence that this log is behind, so it stays until a person accepts the loss.
            shown if self.decision.is_some_and(|decision| decision.anchor_in_dispute) => shown,
            Some(shown) if is_current(&shown) => Some(shown),
            _ => Some(self.head.clone()),
        };
        if let Some(why) = invalid
            && !cluster.meta.is_deleting
        {
            let refused = refusal(
                "InvalidSpec",
                &format!("{why}. The last valid spec stays in force, and no node begins"),
            );
            status
                .conditions
                .retain(|condition| refused.iter().all(|refused| refused.kind != condition.kind));
            status.conditions.splice(..0, refused);
        }
        cluster.set_status(Some(self.key), &status, &status.conditions, self.now)
    }

    /// Creates, repairs and deletes the DriftSignals and the operations that driftlog itself began.
    fn own_objects(&self, cluster: &Meta, projection: &Projection) -> Vec<Write> {
        let signals = projection.signals.iter().map(|(name, (spec, status))| {
            (Kind::DriftSignal, name, json!(spec), json!(status), &status.conditions)
        });
        let corrections = projection.operations.iter().filter(|(_, operation)| operation.is_correction);
        let corrections = corrections.map(|(name, operation)| {
            let (kind, status) = (Kind::Operation((&operation.request).into()), &operation.status);
            (kind, name, json!(operation.request)["spec"].take(), json!(status), &status.conditions)
        });
        let operations = self.objects.operations.iter().map(|operation| &operation.object);
        let mut unmatched: Vec<&Resource> = operations.chain(&self.objects.others).collect();
        let is_labelled = |object: &Resource| {
            object.meta.is_made_by_driftlog() && object.cluster_name() == Some(&cluster.name)
        };
        let mut writes = Vec::new();
        for (kind, name, spec, status, conditions) in signals.chain(corrections) {
            let owner =
                Box::new(Meta { name: cluster.name.clone(), uid: cluster.uid.clone(), ..Meta::default() });
            let found = unmatched
                .extract_if(.., |object| object.meta.kind == kind && object.meta.name == *name)
                .next();
            writes.extend(match found {
                None if cluster.is_deleting || self.objects.unlisted.contains(&kind) => None,
                None => Some(Write {
                    kind,
                    name: name.clone(),
                    resource_version: None,
                    change: Change::Create { owner, spec },
                }),
                Some(object) => match merge_patch(&object.spec.json, &spec) {
                    Some(patch) => Some(object.meta.write(Change::Spec(patch))),
                    None if !is_labelled(object) => Some(object.meta.write(Change::Adopt { owner })),
                    None => object.set_status(Some(self.key), status, conditions, self.now),
                },
            });
        }
        writes.extend(
            unmatched.iter().filter(|object| is_labelled(object)).filter_map(|object| object.meta.delete()),
        );
        writes
    }

    /// Sets the status of an operation that a person asked for, or deletes it once it has left the state.
    fn request(
        &self,
        Parsed { object, spec }: &Parsed<OperationSpec>,
        projection: Option<&Projection>,
    ) -> Option<Write> {
        let known = projection.and_then(|projection| projection.operations.get(&object.meta.name));
        if object.meta.is_made_by_driftlog() || known.is_some_and(|known| known.is_correction) {
            return None;
        }
        let refuse = |reason, why: String| {
            object.set_status(
                Some(self.key),
                OperationResourceStatus::default(),
                &refusal(reason, &why),
                self.now,
            )
        };
        let (request, projection) = match (spec, projection) {
            (Ok(request), Some(projection)) => (request, projection),
            (Err(why), _) => return refuse("InvalidSpec", why.to_string()),
            (Ok(_), None) if self.objects.cluster.as_ref().is_some_and(|cluster| cluster.spec.is_ok()) => {
                return None;
            }
            (Ok(_), None) => {
                return refuse("ClusterNotFound", format!("there is no usable TalosCluster {}", self.key));
            }
        };
        if let Some(known) = known.filter(|known| known.request == *request) {
            return object.set_status(Some(self.key), &known.status, &known.status.conditions, self.now);
        }
        let repeat = projection.repeat_of(&object.meta.name, request)?;
        // Only the object that showed the run is deleted. If a new one were deleted too, a GitOps tool and driftlog
        // would create and delete it for ever.
        let shown = &object.status.typed;
        if object.has_current_status() && !shown.repeat.typed && shown.nodes.is_some() {
            return object.meta.delete();
        }
        object.set_status(Some(self.key), &repeat, &repeat.conditions, self.now)
    }

    /// A Job whose step is no longer open is deleted before it can act.
    fn delete_unwanted_jobs(&self) -> Vec<Write> {
        let allowed = match self.decision {
            Some(decision) => self.state.allowed_jobs(self.key, decision),
            None => Some(BTreeSet::new()),
        };
        let Some(allowed) = allowed else { return Vec::new() };
        self.live_jobs.iter().filter(|job| !allowed.contains(&job.name)).filter_map(Meta::delete).collect()
    }
}

impl Parsed<FleetSpec> {
    /// The FleetRollout's next write. `status` is `None` until the log knows the rollout.
    pub fn write(&self, status: Option<&RolloutStatus>, settings: &Settings, now: Time) -> Option<Write> {
        let conditions = match (settings.claim(&self.object.meta), &self.spec) {
            (Claim::Foreign(_), _) => return None,
            (Claim::Unclaimed, _) => return Some(claim(&self.object.meta, settings)),
            (Claim::Ours, Err(why)) => refusal("InvalidSpec", &format!("{why}. No cluster begins")),
            (Claim::Ours, Ok(_)) => rollout_conditions(status?),
        };
        self.object.set_status(None, status, &conditions, now)
    }
}

fn claim(object: &Meta, settings: &Settings) -> Write {
    object.annotate([(CLAIM_ANNOTATION, Some(settings.name.clone()))])
}
