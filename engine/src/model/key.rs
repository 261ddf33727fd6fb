//! How the log names a cluster or a rollout: `namespace/name` in an operator, and only `name` in a cluster file.

/// Splits `namespace/name`. A name from a cluster file has an empty namespace.
pub fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

/// What the people of `namespace` may be told of the cluster `key`.
pub(crate) fn name_for_namespace(key: &str, namespace: &str) -> String {
    if split_key(key).0 == namespace { key.to_owned() } else { "a cluster in another namespace".to_owned() }
}
