//! Turns a short command into the operation that a file could hold too.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{
    args::{Bucket, ChosenNodes, Etcd, Node, Nodes, Operate, Upgrade},
    exit::Error,
};

pub struct Request {
    pub kind: &'static str,
    /// Without its `clusterRef`.
    pub spec: Value,
    pub operate: Operate,
    /// Fills `targetNodes` once the cluster's nodes are known.
    pub every: Option<Every>,
    /// What a person at a terminal must agree to first.
    pub warning: Option<String>,
}

pub enum Every {
    Node,
    OfRole(String),
}

impl Request {
    fn new(kind: &'static str, spec: Value, operate: Operate) -> Self {
        Self { kind, spec, operate, every: None, warning: None }
    }
}

pub fn of_upgrade(Upgrade { nodes, now, reason, operate }: Upgrade) -> Request {
    Request::new(
        "UpgradePolicy",
        json!({"targetNodes": nodes, "ignoreWindows": now, "reason": reason}),
        operate,
    )
}

pub fn of_node(command: Node) -> Request {
    let on = |operation: &str, ChosenNodes { names, all, role, operate }| Request {
        every: role.map(Every::OfRole).or(all.then_some(Every::Node)),
        ..Request::new("NodeOperation", json!({"operation": operation, "targetNodes": names}), operate)
    };
    match command {
        Node::Reboot(nodes) => on("reboot", nodes),
        Node::Rollback(nodes) => on("rollback", nodes),
        Node::Decommission { nodes: Nodes { names, operate }, wipe, yes } => {
            let spec = json!({"operation": "decommission", "targetNodes": names, "performWipe": wipe});
            let warning = format!("This erases the machine config and all of /var on {}.", names.join(", "));
            Request {
                warning: (wipe && !yes).then_some(warning),
                ..Request::new("NodeOperation", spec, operate)
            }
        }
        Node::Drain { name, operate } => {
            Request::new("NodeMaintenance", json!({"operation": "drain", "targetNodes": [name]}), operate)
        }
        Node::Add { address, role, name, cert_fingerprint, insecure, operate } => {
            let spec = json!({"operation": "scale-up", "targetNodeIP": address, "nodeRole": role,
                "targetNodes": Vec::from_iter(name), "certFingerprint": cert_fingerprint, "insecure": insecure});
            Request::new("NodeOperation", spec, operate)
        }
    }
}

pub fn of_etcd(command: Etcd) -> Result<Request, Error> {
    let mut warning = None;
    let (spec, operate) = match command {
        Etcd::Defrag(operate) => (json!({"operation": "defrag"}), operate),
        Etcd::Backup { to, bucket, age_recipient, unencrypted, keep, operate } => {
            let mut destination = store(&to, bucket)?;
            destination["ageRecipients"] = json!(age_recipient);
            destination["unencrypted"] = json!(unencrypted);
            (json!({"operation": "backup", "destination": destination, "keep": keep}), operate)
        }
        Etcd::Restore { from, bucket, age_identity, confirm, lost_node, wipe_volumes, yes, operate } => {
            warning = (!yes).then(|| format!("This erases /var on every control plane. All changes to Kubernetes since {from} are lost."));
            let (place, name) = from.rsplit_once('/').unwrap_or((".", &from));
            let mut source = store(if place.is_empty() { "/" } else { place }, bucket)?;
            source["ageIdentity"] = file(age_identity)?;
            (
                json!({"operation": "restore", "source": source, "backup": name, "confirm": confirm, "lostNodes": lost_node, "wipeVolumes": wipe_volumes}),
                operate,
            )
        }
    };
    Ok(Request { warning, ..Request::new("EtcdMaintenance", spec, operate) })
}

/// The daemon has another working folder.
fn absolute(path: &Path) -> Result<Value, Error> {
    let path =
        std::path::absolute(path).map_err(|error| Error::Invalid(format!("{}: {error}", path.display())))?;
    Ok(json!({"path": path.to_string_lossy()}))
}

fn file(path: Option<PathBuf>) -> Result<Value, Error> {
    path.map_or(Ok(Value::Null), |path| absolute(&path))
}

fn store(place: &str, Bucket { endpoint, region, credentials }: Bucket) -> Result<Value, Error> {
    match place.split_once("://") {
        Some(("s3", rest)) => {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            Ok(
                json!({"s3": {"bucket": bucket, "prefix": prefix, "endpoint": endpoint, "region": region, "credentials": file(credentials)?}}),
            )
        }
        None if endpoint.is_none() && region.is_none() && credentials.is_none() => absolute(Path::new(place)),
        _ => Err(Error::Invalid(
            "give a local path, or s3://BUCKET/… with any of --endpoint, --region and --credentials".into(),
        )),
    }
}
