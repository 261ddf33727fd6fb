//! The lab is the judge of every other end-to-end test, so these hold it to the real talosctl, to real
//! Kubernetes and to what Talos is known to refuse.

mod api;
mod components;
mod config;
mod faults;
mod kubernetes;
mod pods;
mod scenario;
mod standin;
mod support;
mod talosctl;
mod upgrade;
