//! driftlog's daemon and its links to Talos and Kubernetes.
