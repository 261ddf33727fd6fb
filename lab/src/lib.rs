//! Simulated Talos nodes around a real Kubernetes control plane.
//!
//! The lab is the judge of driftlog's end-to-end tests, so it refuses what real Talos refuses and keeps
//! its own account, the [`Truth`], of what was done to it. It shares only the wire format with driftlog.

mod apid;
mod door;
mod error;
mod etcd;
mod factory;
mod fault;
mod feed;
mod files;
mod kubernetes;
mod lab;
mod machine;
mod pki;
mod s3;
mod scenario;
mod skew;
mod tasks;
mod truth;
mod world;

pub use error::Error;
pub use fault::Fault;
pub use kubernetes::Kubernetes;
pub use lab::Lab;
pub use s3::S3;
pub use scenario::Scenario;
pub use truth::{Happening, NodeTruth, PodRun, Reset, StorageTruth, Truth};
