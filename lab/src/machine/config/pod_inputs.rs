//! The parts of a config that restart a component, in the three groups that Talos counts separately.

use serde_json::{Value, json};

use super::Config;
use crate::machine::component::Component;

const SECRET_FIELDS: [&str; 13] = [
    "/cluster/apiServer/certSANs",
    "/machine/features/kubePrism/port",
    "/cluster/clusterName",
    "/cluster/controlPlane/endpoint",
    "/cluster/network/dnsDomain",
    "/cluster/network/serviceSubnets",
    "/cluster/token",
    "/cluster/ca",
    "/cluster/acceptedCAs",
    "/cluster/aggregatorCA",
    "/cluster/serviceAccount",
    "/cluster/secretboxEncryptionSecret",
    "/cluster/aescbcEncryptionSecret",
];
const SECRET_KINDS: [&str; 6] = [
    "KubePrismConfig",
    "KubeClusterConfig",
    "KubeAPIServerCAConfig",
    "KubeAggregatorCAConfig",
    "KubeServiceAccountConfig",
    "KubeEtcdEncryptionConfig",
];
/// The API server's settings that Talos writes to files.
const FILE_KEYS: [&str; 3] = ["admissionControl", "auditPolicy", "authorizationConfig"];
const FILE_KINDS: [&str; 4] = [
    "KubeAdmissionControlConfig",
    "KubeAuditPolicyConfig",
    "KubeAuthorizerConfig",
    "KubeAuthenticationConfig",
];

#[derive(Clone, PartialEq)]
pub(crate) struct Inputs {
    /// Counted by `talos.dev/config-version`.
    pub config: Value,
    /// Counted by `talos.dev/secrets-version`.
    pub secrets: Value,
    /// Counted by `talos.dev/config-file-version`, which only the API server has.
    pub files: Value,
}

impl Config {
    pub fn inputs(&self, component: Component) -> Inputs {
        let settings = self.settings(component);
        if component == Component::Kubelet {
            return Inputs { config: settings.clone(), secrets: Value::Null, files: Value::Null };
        }
        let mut own = settings.as_object().cloned().unwrap_or_default();
        own.retain(|key, _| {
            !FILE_KEYS.contains(&key.as_str()) && !["certSANs", "certExtraSANs"].contains(&key.as_str())
        });
        let (cluster, api_server) = (&self.main["cluster"], self.settings(Component::ApiServer));
        let (network, cloud) = (&cluster["network"], &cluster["externalCloudProvider"]["enabled"]);
        let config = match component {
            Component::ApiServer => json!([own, network["serviceSubnets"], cloud]),
            Component::ControllerManager => {
                json!([own, network["serviceSubnets"], network["podSubnets"], cloud])
            }
            _ => json!([own]),
        };
        let secret_fields = SECRET_FIELDS.map(|field| self.main.pointer(field));
        let secrets = json!([secret_fields, api_server["certExtraSANs"], self.of_kinds(&SECRET_KINDS)]);
        // One controller writes the files of both, so any change to the scheduler restarts the API server.
        let files = match component {
            Component::ApiServer => json!([
                FILE_KEYS.map(|key| &api_server[key]),
                self.of_kinds(&FILE_KINDS),
                self.settings(Component::Scheduler)
            ]),
            _ => Value::Null,
        };
        Inputs { config, secrets, files }
    }

    fn of_kinds(&self, kinds: &[&str]) -> Vec<&Value> {
        kinds.iter().flat_map(|kind| self.documents(kind)).collect()
    }
}
