//! The objects that carry an HTTP request to an operator, and its answer back, through the Kubernetes API.
//!
//! A command creates a request in its own namespace. Kubernetes checks the caller's right to do so, and the
//! operator never sees the caller's credentials. The operator writes the answer into the status, a part at a time.
//! The command asks for each next part by raising `spec.part`, which also shows that it is still running.
//!
//! The first part of the answer to a request with a body is empty: the operator carries such a request out only
//! when the command asks for the second. So a request that was left behind by a dead command does nothing.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::{report::operator::UserRole, spec::OperationSpec};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use kube::api::{ApiResource, GroupVersionKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::protocol::{API, CONTROL, Command};

/// Even if it does not compress, a part of this size fits into etcd's default limit of 1.5 MiB.
pub const PART_BYTES: usize = 768 << 10;

/// A command's request to the operator. The command creates it and deletes it; do not write one by hand.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// The operator that is to answer. By default any that watches the namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The route of the HTTP API, with its parameters.
    pub path: String,
    /// The order or the operation, as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The part of the answer that the command waits for.
    #[serde(default)]
    pub part: u32,
}

/// One part of the operator's answer.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Answer {
    /// The operator that answers.
    pub operator: String,
    /// Which part this is, from 0.
    pub part: u32,
    /// The HTTP status, or 0 while the request has not been carried out.
    pub code: u16,
    /// driftlog's own HTTP headers.
    pub headers: BTreeMap<String, String>,
    /// This part of the body, gzipped, in base64.
    pub data: String,
    /// Whether another part follows.
    pub more: bool,
}

pub fn api_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("driftlog.dev", "v1alpha1", kind))
}

/// The path of the order that makes a shortened log usable again.
pub fn accept_shortened_path() -> String {
    format!("{CONTROL}/accept-shortened")
}

impl Request {
    pub fn route(&self) -> &str {
        self.path.split('?').next().unwrap_or_default()
    }

    /// Whether it reads or changes the records of every namespace.
    pub fn is_about_the_whole_log(&self) -> bool {
        [format!("{API}/export"), format!("{CONTROL}/records"), accept_shortened_path()]
            .contains(&self.route().to_owned())
    }

    /// The command chooses the kind of request by this, and the operator checks it.
    pub fn needed_role(&self) -> UserRole {
        let Some(body) = &self.body else {
            return if self.is_about_the_whole_log() { UserRole::Admin } else { UserRole::Viewer };
        };
        match self.route().strip_prefix(CONTROL) {
            Some("/order" | "/withdraw") => UserRole::Operator,
            Some("/submit") => serde_json::from_str::<Command<OperationSpec>>(body)
                .map_or(UserRole::Admin, |command| UserRole::for_operation(&command.what)),
            _ => UserRole::Admin,
        }
    }
}

pub fn pack(bytes: &[u8]) -> io::Result<String> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes)?;
    Ok(BASE64_STANDARD.encode(packed.finish()?))
}

pub fn unpack(data: &str) -> io::Result<Vec<u8>> {
    let (packed, mut bytes) = (BASE64_STANDARD.decode(data).map_err(io::Error::other)?, Vec::new());
    GzDecoder::new(&packed[..]).take(PART_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > PART_BYTES { Err(io::Error::other("a part is too long")) } else { Ok(bytes) }
}
