//! The two ways to run the daemon: on a cluster file, and as an operator in Kubernetes.

pub mod file;
pub mod operator;
pub mod register;
