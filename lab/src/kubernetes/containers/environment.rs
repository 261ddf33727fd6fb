//! A container's environment, and the `$(VAR)` references to it.

use serde_json::Value;

use super::{Sandbox, Waiting, items, projection::Source, text};
use crate::world::Handle;

pub(super) type Variables = Vec<(String, String)>;

/// Later entries win.
pub(super) async fn of(node: &Handle, sandbox: &Sandbox) -> Result<Variables, Waiting> {
    let api = node.world.proxy_door.address();
    let mut variables = vec![
        ("KUBERNETES_SERVICE_HOST".into(), api.ip().to_string()),
        ("KUBERNETES_SERVICE_PORT".into(), api.port().to_string()),
    ];
    for entry in items(&sandbox.container()["envFrom"]) {
        for (source, reference) in Source::among(entry, "Ref") {
            let data =
                source.read(node, sandbox, text(&reference["name"]), reference["optional"] == true).await;
            for (key, value) in data.map_err(Waiting::misconfigured)? {
                variables.push((
                    format!("{}{key}", text(&entry["prefix"])),
                    String::from_utf8_lossy(&value).into(),
                ));
            }
        }
    }
    for entry in items(&sandbox.container()["env"]) {
        let value = match &entry["valueFrom"] {
            Value::Null => Some(expand(text(&entry["value"]), &variables)),
            origin => look_up(node, sandbox, origin).await.map_err(Waiting::misconfigured)?,
        };
        variables.extend(value.map(|value| (text(&entry["name"]).into(), value)));
    }
    Ok(variables)
}

/// What the container runtime adds, which `$(VAR)` cannot see.
pub(super) fn with_defaults(sandbox: &Sandbox, variables: Variables) -> Variables {
    let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    let defaults = [("PATH", path.into()), ("HOME", "/".into()), ("HOSTNAME", sandbox.hostname())];
    defaults.into_iter().map(|(name, value)| (name.into(), value)).chain(variables).collect()
}

async fn look_up(node: &Handle, sandbox: &Sandbox, origin: &Value) -> Result<Option<String>, String> {
    let Some((source, reference)) = Source::among(origin, "KeyRef").next() else {
        return downward(node, sandbox, origin).map(Some);
    };
    let (name, key, optional) =
        (text(&reference["name"]), text(&reference["key"]), reference["optional"] == true);
    match source.read(node, sandbox, name, optional).await?.get(key) {
        None if !optional => {
            Err(format!("couldn't find key {key} in {source:?} {}/{name}", sandbox.namespace))
        }
        value => Ok(value.map(|value| String::from_utf8_lossy(value).into())),
    }
}

/// The value of the `fieldRef` in `origin`.
pub(super) fn downward(node: &Handle, sandbox: &Sandbox, origin: &Value) -> Result<String, String> {
    let path =
        origin["fieldRef"]["fieldPath"].as_str().ok_or("the lab does not simulate resourceFieldRef")?;
    let (field, key) = path.strip_suffix("']").and_then(|path| path.split_once("['")).unzip();
    let value = field.unwrap_or(path).split('.').fold(&sandbox.pod, |value, step| &value[step]);
    Ok(match (path, key, value) {
        ("status.podIP" | "status.podIPs", ..) => sandbox.address.to_string(),
        ("status.hostIP" | "status.hostIPs", ..) => node.address().to_string(),
        (_, Some(key), map) => text(&map[key]).into(),
        (_, None, Value::Object(map)) => {
            map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("\n")
        }
        (_, None, value) => text(value).into(),
    })
}

/// `$$` is a dollar sign, and a reference to an unknown name stays as it is.
pub(super) fn expand(mut rest: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        rest = match after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            Some((name, after)) => {
                match variables.iter().rfind(|(known, _)| known == name) {
                    Some((_, value)) => expanded.push_str(value),
                    None => expanded.push_str(&format!("$({name})")),
                }
                after
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}
