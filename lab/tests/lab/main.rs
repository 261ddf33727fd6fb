//! The lab is the judge of every other end-to-end test, so these hold it to the real talosctl, to real
//! Kubernetes and to what Talos is known to refuse.

mod api;
mod boot;
mod components;
mod config;
mod credentials;
mod etcd;
mod faults;
mod kubernetes;
mod machines;
mod pods;
mod restarts;
mod s3;
mod scenario;
mod standin;
mod storage;
mod support;
mod surroundings;
mod talosctl;
mod upgrade;
