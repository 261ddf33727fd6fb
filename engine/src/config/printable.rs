//! Decides which values a diff may print. Whatever is not allowed here stays unprinted.

use super::{
    path::Path,
    scalar::Value,
    schema::{Form, ScalarType, Schema},
};

const MAX_VALUE: usize = 250;

/// The string fields that hold no secret.
const STRINGS: &[&str] = &[
    "version",
    "machine.type",
    "machine.install.disk",
    "machine.install.image",
    "machine.kubelet.image",
    "machine.network.hostname",
    "machine.network.interfaces.interface",
    "machine.network.interfaces.cidr",
    "machine.network.interfaces.vip.ip",
    "machine.network.interfaces.vlans.vip.ip",
    "machine.network.interfaces.bond.mode",
    "machine.nodeLabels.*",
    "machine.nodeTaints.*",
    "machine.features.nodeAddressSortAlgorithm",
    "cluster.clusterName",
    "cluster.controlPlane.endpoint",
    "cluster.network.cni.name",
    "cluster.network.dnsDomain",
    "cluster.proxy.mode",
    "cluster.apiServer.image",
    "cluster.controllerManager.image",
    "cluster.coreDNS.image",
    "cluster.etcd.image",
    "cluster.proxy.image",
    "cluster.scheduler.image",
    "BondConfig.bondMode",
    "HostnameConfig.auto",
    "HostnameConfig.hostname",
    "Kube*.image",
    "KubeClusterConfig.clusterName",
    "KubeClusterConfig.endpoint",
    "KubeNetworkConfig.dnsDomain",
    "KubeNodeConfig.labels.*",
    "KubeNodeConfig.taints.*",
    "KubeProxyConfig.mode",
    "Layer2VIPConfig.link",
    "NetworkDefaultActionConfig.ingress",
    "NetworkRuleConfig.portSelector.protocol",
    "UnattendedInstallConfig.installer.image",
    "VLANConfig.parent",
];

/// Printed only if the value is numbers, because a few kernel settings take a secret key.
const KERNEL_SETTINGS: &[&str] =
    &["machine.sysctls.*", "machine.sysfs.*", "SysctlConfig.params.*", "SysfsConfig.params.*"];

pub(super) fn shown_value(path: &Path, schema: &Schema, value: &Value) -> Option<String> {
    let Form::Scalar(scalar_type) = schema.form else { return None };
    let only = |text: &str, allowed: &str| text.chars().all(|c| allowed.contains(c));
    // A value that does not fit its field's type may have been meant for another field.
    let shown = match (scalar_type, value) {
        (ScalarType::Bool, Value::Bool(value)) => value.to_string(),
        (ScalarType::Number | ScalarType::Size, Value::Number(digits)) => digits.clone(),
        (ScalarType::Mode, Value::Number(digits)) => format!("{:#o}", digits.parse::<u32>().ok()?),
        (ScalarType::Duration, Value::Text(text)) if only(text, "0123456789.-s") => text.clone(),
        (ScalarType::Size, Value::Text(text)) if only(text, "0123456789.-%") => text.clone(),
        (ScalarType::Text, Value::Text(text))
            if path.is_one_of(KERNEL_SETTINGS) && text.split(' ').all(|word| word.parse::<i64>().is_ok()) =>
        {
            text.clone()
        }
        (ScalarType::Text | ScalarType::Action, Value::Text(text))
            if path.is_one_of(STRINGS) && cannot_carry_credentials(text) =>
        {
            text.clone()
        }
        _ => return None,
    };
    Some(if shown.len() > MAX_VALUE { format!("{}…", shown.get(..MAX_VALUE)?) } else { shown })
}

/// Allows names, image references and URLs that end at their host.
fn cannot_carry_credentials(text: &str) -> bool {
    let is_digest = |hex: &str| hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    let text =
        text.rsplit_once("@sha256:").filter(|(_, hex)| is_digest(hex)).map_or(text, |(image, _)| image);
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:[]".contains(c))
        && text.split_once("://").is_none_or(|(_, rest)| !rest.trim_end_matches('/').contains('/'))
}
