//! Turns a short command into the operation that a file could hold too.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{
    args::{Bucket, Etcd, Node, Nodes, Operate},
    exit::Error,
};

pub struct Request {
    pub kind: &'static str,
    /// Without its `clusterRef`.
    pub spec: Value,
    pub operate: Operate,
}

pub fn of_node(command: Node) -> Request {
    let on = |operation: &str, Nodes { names, operate }: Nodes, wipe: bool| {
        (json!({"operation": operation, "targetNodes": names, "performWipe": wipe}), operate)
    };
    let (spec, operate) = match command {
        Node::Reboot(nodes) => on("reboot", nodes, false),
        Node::Rollback(nodes) => on("rollback", nodes, false),
        Node::Decommission { nodes, wipe } => on("decommission", nodes, wipe),
        Node::Drain { name, operate } => {
            return Request {
                kind: "NodeMaintenance",
                spec: json!({"operation": "drain", "targetNodes": [name]}),
                operate,
            };
        }
        Node::Add { address, role, name, cert_fingerprint, insecure, operate } => (
            json!({"operation": "scale-up", "targetNodeIP": address, "nodeRole": role, "targetNodes": Vec::from_iter(name), "certFingerprint": cert_fingerprint, "insecure": insecure}),
            operate,
        ),
    };
    Request { kind: "NodeOperation", spec, operate }
}

pub fn of_etcd(command: Etcd) -> Result<Request, Error> {
    let (spec, operate) = match command {
        Etcd::Defrag(operate) => (json!({"operation": "defrag"}), operate),
        Etcd::Backup { to, bucket, age_recipient, unencrypted, keep, operate } => {
            let mut destination = store(&to, bucket)?;
            destination["ageRecipients"] = json!(age_recipient);
            destination["unencrypted"] = json!(unencrypted);
            (json!({"operation": "backup", "destination": destination, "keep": keep}), operate)
        }
        Etcd::Restore { from, bucket, age_identity, confirm, lost_node, wipe_volumes, operate } => {
            let (place, name) = from.rsplit_once('/').unwrap_or((".", &from));
            let mut source = store(if place.is_empty() { "/" } else { place }, bucket)?;
            source["ageIdentity"] = file(age_identity)?;
            (
                json!({"operation": "restore", "source": source, "backup": name, "confirm": confirm, "lostNodes": lost_node, "wipeVolumes": wipe_volumes}),
                operate,
            )
        }
    };
    Ok(Request { kind: "EtcdMaintenance", spec, operate })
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
