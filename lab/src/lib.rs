//! Simulated Talos nodes around a real Kubernetes control plane.
