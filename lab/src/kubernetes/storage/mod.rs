//! Stand-ins for Longhorn, CloudNativePG and Rook: their pods, disruption budgets and volumes.

mod attachments;
mod longhorn;
mod postgres;
mod rook;
mod view;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use self::{
    longhorn::Longhorn,
    postgres::Postgres,
    rook::Rook,
    view::{Host, View, items, text},
};
use super::{RETRY_DELAY, changes, untyped};
use crate::{
    StorageTruth,
    scenario::StoragePlan,
    world::{Handle, State, World},
};

/// How soon the stand-ins notice what no watch announces, such as the end of a rebuild.
const RESYNC: Duration = Duration::from_millis(500);

/// What the stand-ins last found, and what a test has asked of them.
#[derive(Default)]
pub(crate) struct Storage {
    pub truth: StorageTruth,
    pub holds: Holds,
    /// The claims of their classes, as `namespace/name`.
    claims: BTreeSet<String>,
    /// Each claim that works, with the boot id of the node on which it does.
    usable: BTreeSet<(String, String)>,
    /// Every pod that they can have has been Ready, with its budget.
    has_settled: bool,
}

/// Work that lasts until a test ends it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Holds {
    pub rebuild: bool,
    pub recovery: bool,
}

impl Storage {
    pub fn hangs(&self, claim: &str, boot_id: &str) -> bool {
        self.claims.contains(claim) && !self.usable.contains(&(claim.into(), boot_id.into()))
    }
}

/// The CSI driver of a storage class, if a stand-in provides that class.
pub(super) fn driver_of(plan: &StoragePlan, class: &str) -> Option<&'static str> {
    match class {
        longhorn::CLASS if plan.longhorn.is_some() => Some(longhorn::DRIVER),
        rook::CLASS if plan.rook_recovery.is_some() => Some(rook::DRIVER),
        _ => None,
    }
}

/// As `namespace/name`.
pub(super) fn claims_of(pod: &Value) -> Vec<String> {
    let names = items(&pod["spec"]["volumes"])
        .iter()
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| format!("{}/{name}", text(&pod["metadata"]["namespace"]))).collect()
}

pub(super) fn can_mount(node: &Handle, claim: &PersistentVolumeClaim) -> bool {
    let class = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref());
    if class.and_then(|class| driver_of(&node.world.storage_plan, class)).is_none() {
        return true;
    }
    let key = format!("{}/{}", claim.namespace().unwrap_or_default(), claim.name_any());
    node.world.read(|state| state.storage.usable.contains(&(key, state.machines[node.index].boot.id.clone())))
}

pub(super) async fn can_mount_all(node: &Handle, pod: &Pod) -> kube::Result<bool> {
    if node.world.storage_plan.is_empty() {
        return Ok(true);
    }
    let claims = Api::<PersistentVolumeClaim>::namespaced(
        node.world.client.clone(),
        &pod.namespace().unwrap_or_default(),
    );
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let names: Vec<_> = volumes
        .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()))
        .collect();
    for name in names {
        if claims.get_opt(&name).await?.is_some_and(|claim| !can_mount(node, &claim)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns once the stand-ins that the scenario names have settled.
pub(crate) async fn start(world: &Arc<World>) {
    if !world.storage_plan.is_empty() {
        world.tasks.spawn(run(world.clone()));
        world.until(|state| state.storage.has_settled).await;
    }
}

async fn run(world: Arc<World>) {
    let plan = world.storage_plan;
    let mut standins = Standins {
        longhorn: plan.longhorn.map(Longhorn::new),
        postgres: plan.postgres_instances.map(Postgres::new),
        rook: plan.rook_recovery.map(Rook::new),
        is_installed: false,
    };
    let mut pods = changes(&world, untyped(Api::<Pod>::all(world.client.clone())), None).ready_chunks(64);
    let inputs = |state: &State| (Host::all(state), state.storage.holds);
    loop {
        // Their controllers are pods, which can do nothing without an API server.
        world.until(State::api_answers).await;
        let seen = world.read(inputs);
        if let Err(error) = standins.reconcile(&world).await {
            tracing::debug!(%error, "the lab's storage stand-ins will try again");
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        }
        tokio::select! {
            _ = pods.next() => {}
            () = world.until(|state| inputs(state) != seen) => {}
            () = tokio::time::sleep(RESYNC) => {}
        }
    }
}

struct Standins {
    longhorn: Option<Longhorn>,
    postgres: Option<Postgres>,
    rook: Option<Rook>,
    is_installed: bool,
}

impl Standins {
    async fn install(&self, view: &View) -> kube::Result<()> {
        let namespaces = [
            (self.longhorn.is_some(), longhorn::NAMESPACE),
            (self.postgres.is_some(), postgres::NAMESPACE),
            (self.rook.is_some(), rook::NAMESPACE),
        ];
        for (is_wanted, name) in namespaces {
            if is_wanted {
                view.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
            }
        }
        for class in [longhorn::CLASS, rook::CLASS] {
            if let Some(driver) = driver_of(&view.plan, class) {
                let class = json!({"metadata": {"name": class}, "provisioner": driver});
                view.create("/apis/storage.k8s.io/v1/storageclasses", &class).await?;
            }
        }
        if self.rook.is_some() {
            rook::install(view).await?;
        }
        Ok(())
    }

    async fn reconcile(&mut self, world: &World) -> kube::Result<()> {
        let view = View::take(world).await?;
        if !self.is_installed {
            self.install(&view).await?;
            self.is_installed = true;
        }
        let (mut truth, mut is_complete) = (StorageTruth::default(), true);
        if let Some(longhorn) = &mut self.longhorn {
            is_complete &= longhorn.reconcile(&view, &mut truth).await?;
        }
        if let Some(postgres) = &mut self.postgres {
            is_complete &= postgres.reconcile(&view, &mut truth).await?;
        }
        if let Some(rook) = &mut self.rook {
            is_complete &= rook.reconcile(&view, &mut truth).await?;
        }
        let wanted = attachments::wanted(&view, &truth);
        truth.stuck_claims = attachments::stuck_claims(&wanted);
        // A pod that waits looks again when its VolumeAttachment changes, so the state must change first.
        world.change(|state| {
            let storage = &mut state.storage;
            storage.truth = truth;
            storage.claims = view.volumes.iter().map(|volume| volume.claim.clone()).collect();
            storage.usable = attachments::usable(&wanted);
            storage.has_settled |= is_complete;
        });
        attachments::publish(&view, &wanted).await
    }
}
