//! Input that driftlog does not use, and parts of a cluster that it does not check.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Role, Version, list};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum Warning {
    SelectorMatchesNothing {
        field: String,
    },
    UnknownNode {
        field: String,
        name: String,
    },
    NotTalos {
        nodes: Vec<String>,
    },
    NoConfigDeclared {
        nodes: Vec<String>,
    },
    /// The other role has a base, and these nodes have only patches.
    BaseMissing {
        role: Role,
        nodes: Vec<String>,
    },
    /// `place` has the file, the line and the key.
    UnknownConfigKey {
        place: String,
        talos: Version,
    },
    ProxyNotManaged,
    /// The install image in their config names another schematic than their target.
    OtherSchematicInConfig {
        nodes: Vec<String>,
    },
    Excluded {
        nodes: Vec<String>,
    },
    UnknownOrder {
        value: String,
    },
    SecretNotRead {
        secret: String,
    },
}

impl Warning {
    pub fn reason(&self) -> String {
        <&str>::from(self).to_owned()
    }

    /// What "in sync" leaves out because of these warnings, as a sentence. `None` if it leaves nothing out.
    pub(crate) fn what_is_unchecked(warnings: &[Self]) -> Option<String> {
        let parts = warnings.iter().filter_map(|warning| match warning {
            Self::Excluded { nodes } => Some(format!("{} (excluded)", list(nodes))),
            Self::NotTalos { nodes } => Some(format!("{} (not Talos)", list(nodes))),
            Self::NoConfigDeclared { nodes } => Some(format!("the machine config of {}", list(nodes))),
            Self::BaseMissing { nodes, .. } => Some(format!("the base config of {}", list(nodes))),
            _ => None,
        });
        let parts = Vec::from_iter(parts);
        (!parts.is_empty()).then(|| format!("driftlog does not check {}", parts.join(", or ")))
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SelectorMatchesNothing { field } => {
                write!(f, "spec.{field} matches no node, so driftlog goes on as if it were not there. Check its labels")
            }
            Self::UnknownNode { field, name } => {
                write!(f, "spec.{field} names `{name}`, but the cluster has no such node")
            }
            Self::NotTalos { nodes } => {
                write!(f, "these Nodes do not run Talos, so driftlog does not check them: {}", list(nodes))
            }
            Self::NoConfigDeclared { nodes } => {
                write!(f, "the machine config is not checked on {}, because none is declared", list(nodes))
            }
            Self::BaseMissing { role, nodes } => write!(
                f,
                "no base config is declared for the role {role}, so only what the patches say is checked on {}",
                list(nodes)
            ),
            Self::UnknownConfigKey { place, talos } => {
                write!(f, "{place} is unknown to driftlog. It may be new in Talos {talos}, or misspelt")
            }
            Self::ProxyNotManaged => f.write_str("kube-proxy belongs to Helm or is disabled in the machine config, so driftlog does not upgrade it"),
            Self::OtherSchematicInConfig { nodes } => write!(f, "the install image in the config of {} names a schematic that upgrades do not install. Set `spec.schematic` to it, or correct the config", list(nodes)),
            Self::Excluded { nodes } => {
                write!(f, "`rollout.exclude` matches {}, which driftlog neither checks nor changes", list(nodes))
            }
            Self::UnknownOrder { value } => write!(
                f,
                "the annotation driftlog.dev/order is `{value}`, which is not a known order. Use pause, pause --now, resume, retry, \
                 approve [PLAN], cancel [OPERATION], accept-loss or refresh"
            ),
            Self::SecretNotRead { secret } => write!(
                f,
                "the Secret {secret} holds a machine config, but is not read because it has no label \
                 driftlog.dev/mc-class"
            ),
        }
    }
}
