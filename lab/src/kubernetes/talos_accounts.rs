//! Talos's own ServiceAccount resource, which hands a pod a short-lived talosconfig.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::{
    ByteString, api::core::v1::Secret,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
    },
};
use serde_json::json;
use tokio::{sync::Mutex, time::timeout};

use super::{changes, persist, tolerating, typed, untyped};
use crate::{apid, scenario::TalosApiAccess, world::World};

const LIFETIME: Duration = Duration::from_secs(6 * 3600);
const RENEWAL_AGE: Duration = Duration::from_secs(5 * 3600);
const RESYNC: Duration = Duration::from_secs(60);

pub(crate) struct TalosAccounts {
    world: Arc<World>,
    allowed: TalosApiAccess,
    /// By the account's uid.
    issued: Mutex<BTreeMap<String, Issued>>,
}

struct Issued {
    roles: Vec<String>,
    at: Instant,
    talosconfig: String,
}

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("talos.dev", "v1alpha1", "ServiceAccount"))
}

impl TalosAccounts {
    pub fn new(world: &Arc<World>, allowed: &TalosApiAccess) -> Arc<Self> {
        Arc::new(Self { world: world.clone(), allowed: allowed.clone(), issued: Mutex::default() })
    }

    /// Returns once the resource is served.
    pub async fn start(self: Arc<Self>) {
        persist("define Talos's ServiceAccount", || define(&self.world.client)).await;
        persist("list Talos's ServiceAccounts", || self.sync_all()).await;
        self.world.tasks.clone().spawn(async move {
            let secrets = changes(&self.world, untyped(Api::<Secret>::all(self.world.client.clone())), None);
            let mut changes =
                stream::select(changes(&self.world, self.accounts(), None), secrets).ready_chunks(64);
            loop {
                let _ = timeout(RESYNC, changes.next()).await;
                persist("serve Talos's ServiceAccounts", || self.sync_all()).await;
            }
        });
    }

    pub async fn renew(&self) {
        self.issued.lock().await.clear();
        persist("renew Talos's ServiceAccounts", || self.sync_all()).await;
    }

    fn accounts(&self) -> Api<DynamicObject> {
        Api::all_with(self.world.client.clone(), &resource())
    }

    async fn sync_all(&self) -> kube::Result<()> {
        let mut issued = self.issued.lock().await;
        for account in self.accounts().list(&ListParams::default()).await? {
            // A namespace that is being deleted refuses new Secrets, and must not hold up the others.
            tolerating(&[403, 404], self.sync(&account, &mut issued).await)?;
        }
        Ok(())
    }

    async fn sync(&self, account: &DynamicObject, issued: &mut BTreeMap<String, Issued>) -> kube::Result<()> {
        let (client, name) = (&self.world.client, account.name_any());
        let namespace = account.namespace().unwrap_or_default();
        let secrets = Api::<Secret>::namespaced(client.clone(), &namespace);
        let found = secrets.get_opt(&name).await?;
        let granted = self.grant(account, found.as_ref(), issued);
        if let Ok(talosconfig) = &granted {
            let data = Some([("config".into(), ByteString(talosconfig.clone().into()))].into());
            match found {
                Some(secret) if secret.data == data => {}
                Some(secret) => {
                    drop(secrets.replace(&name, &PostParams::default(), &Secret { data, ..secret }).await?)
                }
                None => {
                    let owner_references = account.controller_owner_ref(&resource()).map(|owner| vec![owner]);
                    let metadata =
                        ObjectMeta { name: Some(name.clone()), owner_references, ..Default::default() };
                    secrets
                        .create(&PostParams::default(), &Secret { metadata, data, ..Default::default() })
                        .await?;
                }
            }
        }
        let refusal = granted.err();
        if account.data["status"]["failureReason"].as_str() != refusal.as_deref() {
            let accounts = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource());
            let patch = Patch::Merge(json!({"status": {"failureReason": refusal}}));
            accounts.patch(&name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }

    /// The account's talosconfig, or why it gets none.
    fn grant(
        &self,
        account: &DynamicObject,
        secret: Option<&Secret>,
        issued: &mut BTreeMap<String, Issued>,
    ) -> Result<String, String> {
        let (namespace, uid) = (account.namespace().unwrap_or_default(), account.uid().unwrap_or_default());
        if secret.is_some_and(|secret| secret.owner_references().iter().all(|owner| owner.uid != uid)) {
            return Err(format!(
                "Secret/{namespace}/{} already exists and is not managed by controller",
                account.name_any()
            ));
        }
        let roles: Vec<String> =
            serde_json::from_value(account.data["spec"]["roles"].clone()).map_err(|_| "Roles not found")?;
        if !self.allowed.namespaces.contains(&namespace) {
            return Err(format!("Namespace is not allowed: {namespace}"));
        }
        let names = || roles.iter().map(String::as_str);
        let refused: Vec<_> =
            names().filter(|role| self.allowed.roles.iter().all(|allowed| allowed != role)).collect();
        if !refused.is_empty() {
            return Err(format!("Roles not allowed: [{}]", refused.join(" ")));
        }
        if let Some(known) =
            issued.get(&uid).filter(|known| known.roles == roles && known.at.elapsed() < RENEWAL_AGE)
        {
            return Ok(known.talosconfig.clone());
        }
        let talosconfig = apid::talosconfig(&self.world, "default", &Vec::from_iter(names()), LIFETIME);
        let talosconfig = talosconfig.map_err(|error| error.to_string())?;
        issued.insert(uid, Issued { roles, at: Instant::now(), talosconfig: talosconfig.clone() });
        Ok(talosconfig)
    }
}

async fn define(client: &kube::Client) -> kube::Result<()> {
    let schema = json!({"type": "object", "properties": {
        "spec": {"type": "object", "properties": {"roles": {"type": "array", "items": {"type": "string"}}}},
        "status": {"type": "object", "properties": {"failureReason": {"type": "string"}}},
    }});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "serviceaccounts.talos.dev"},
        "spec": {
            "group": "talos.dev",
            "scope": "Namespaced",
            "names": {"kind": "ServiceAccount", "plural": "serviceaccounts", "singular": "serviceaccount", "shortNames": ["tsa"]},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    let definitions = untyped(Api::<CustomResourceDefinition>::all(client.clone()));
    tolerating(&[409], definitions.create(&PostParams::default(), &typed(definition)?).await)
}
