//! `driftlog register` and `unregister`: add a cluster to an operator's fleet, and remove it.

use driftlog_handlers::hosts::register::{self, Place, REGISTERED_LABEL, Request};
use serde_json::json;

use crate::{
    args,
    exit::{Answer, Error, Outcome},
    output::{Format, note, or_dash},
};

impl From<args::Place> for Place {
    fn from(args::Place { name, namespace, management_context }: args::Place) -> Self {
        Self { name, namespace, management_context }
    }
}

pub async fn register(args: args::Register, format: Format) -> Outcome {
    let request = Request {
        place: args.place.into(),
        talosconfig: args.talosconfig,
        context: args.context,
        labels: args.label.into_iter().collect(),
        declares_versions: args.declare_versions,
        is_dry_run: args.dry_run,
    };
    let registered = register::register(&request).await?;
    if args.dry_run {
        note("The Secret holds the cluster's admin credentials: encrypt it before you commit it.");
        return print_manifests(&registered.manifests, format);
    }
    format.print(&registered, || {
        let (talos, kubernetes) =
            (or_dash(registered.talos_version.as_ref()), or_dash(registered.kubernetes_version.as_ref()));
        vec![format!(
            "{}/{} is registered. It runs Talos {talos} and Kubernetes {kubernetes}",
            or_dash(registered.namespace.as_ref()),
            registered.name
        )]
    })?;
    Ok(Answer::Yes)
}

pub async fn unregister(args: args::Unregister, format: Format) -> Outcome {
    let place = Place::from(args.place);
    let removed = register::unregister(&place, args.timeout.duration()).await?;
    format.print(&json!({"name": place.name, "removed": removed}), || match removed {
        false => vec![format!("{} is not registered there", place.name)],
        true => vec![
            format!("{} is unregistered. To revoke driftlog's account too, run in that cluster:", place.name),
            format!("  kubectl delete serviceaccount,secret,role,rolebinding,clusterrole,clusterrolebinding -A -l {REGISTERED_LABEL}"),
        ],
    })?;
    Ok(Answer::Yes)
}

pub fn print_manifests(objects: &[serde_json::Value], format: Format) -> Outcome {
    let yaml = serde_saphyr::to_string_multiple(objects).map_err(Error::could_not)?;
    format.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), || {
        yaml.lines().map(str::to_owned).collect()
    })?;
    Ok(Answer::Yes)
}
