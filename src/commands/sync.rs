//! `driftlog sync`: a MachineConfigSync as a short command.

use serde_json::json;

use super::request::Request;
use crate::args::SyncConfig;

pub fn request(SyncConfig { nodes, role, allow, force, reason, operate }: SyncConfig) -> Request {
    let spec = json!({"targetNodes": nodes, "nodeClass": role, "allow": allow, "forceApply": force, "reason": reason});
    Request { kind: "MachineConfigSync", spec, operate, every: None, warning: None }
}
