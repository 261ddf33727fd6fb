//! Gives a machine in maintenance mode its config, and waits for it to join the cluster.

use super::{
    Progress, StepContext,
    context::{fatal, watching},
};
use crate::{
    config::Config,
    decide::context::{DeclaredError, LocalAction, Payload, View},
    log::{Problem, Step},
    model::{Component, Health, Role, image_at},
    spec::{NodeOperationSpec, OperationSpec},
    state::Attempt,
    talos::{InstallerError, Refusal, installer, path},
};

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("the cluster declares no machine config; `driftlog import --help` shows how to write one")]
    Undeclared,
    #[error(transparent)]
    Config(#[from] DeclaredError),
    #[error("machine.type in the new node's config is not {0}")]
    OtherRole(Role),
    #[error("no API server is known, so driftlog cannot choose the new node's Kubernetes version")]
    NoApiServer,
    #[error("no control plane is known, so driftlog cannot choose the new node's Talos version")]
    NoControlPlane,
    #[error(transparent)]
    Unsupported(#[from] Refusal),
    #[error("{0}; set `installer`")]
    Installer(#[from] InstallerError),
}

impl StepContext<'_> {
    pub fn join(&self, attempt: &Attempt, expired: bool) -> Progress {
        let (Some(wanted), OperationSpec::NodeOperation(spec)) =
            (&self.run.plan.join, &self.operation.part_spec)
        else {
            return self.refused("the operation's plan does not have this step");
        };
        let mut new =
            self.view.cluster.nodes.values().filter(|node| node.first_seen > self.operation.planned);
        let joined = new.find(|node| {
            wanted.addresses.contains(&node.facts.address)
                || wanted.hostname.as_ref() == Some(&node.facts.name)
        });
        let why = match (self.step, joined, spec.target_node_ip) {
            (Step::Join, Some(node), _) => {
                return Progress::Done(format!("the machine answers as {}", node.facts.name));
            }
            (Step::Join, None, Some(address)) => {
                return match joining_config(self.view, spec) {
                    Ok(config) => self.run_locally(
                        attempt,
                        LocalAction::Join {
                            address,
                            fingerprint: spec.cert_fingerprint.clone(),
                            insecure: spec.insecure,
                            config: Payload(config.into()),
                        },
                        "sending its config",
                    ),
                    Err(why) => self.refused(&why.to_string()),
                };
            }
            (_, Some(node), _) if node.health == Health::Ready => {
                return Progress::Done(format!("{} runs {} and is ready", node.facts.name, node.facts.build));
            }
            (_, Some(node), _) => node.health_why.clone(),
            (_, None, _) => "the machine has not appeared in the cluster".into(),
        };
        if expired { fatal(Problem::NeverReady { why }) } else { watching(why) }
    }
}

/// The declared config of a new node, with the versions that the cluster runs.
pub fn joining_config(view: &View, spec: &NodeOperationSpec) -> Result<Config, JoinError> {
    let (name, role) =
        (spec.target_nodes.first().map_or("", String::as_str), spec.node_role.unwrap_or(Role::Worker));
    let declared = view.readings.declared_config.clone().ok_or(JoinError::Undeclared)??;
    let mut config = declared.for_new_node(name, role)?;
    if config.is_control_plane() != Some(role == Role::ControlPlane) {
        return Err(JoinError::OtherRole(role));
    }
    let control_planes = || view.nodes_of(Role::ControlPlane).map(|(_, node)| &node.facts);
    // No kubelet may be newer than the oldest API server.
    let kubernetes = control_planes()
        .filter_map(|facts| facts.components.get(&Component::ApiServer))
        .min()
        .ok_or(JoinError::NoApiServer)?;
    for component in Component::ALL {
        let runs = component == Component::Kubelet
            || (role == Role::ControlPlane
                && component != Component::Installer
                && (component != Component::Proxy || config.renders_proxy()));
        if runs {
            config = config.with_image(component, &image_at(component, config.image(component), kubernetes));
        }
    }
    let mut wanted =
        view.cluster.spec.wanted(None, name, role, Some(&Default::default())).unwrap_or_default();
    wanted.talos = wanted.talos.or(control_planes().map(|facts| facts.build.talos.clone()).min());
    let talos = wanted.talos.as_ref().ok_or(JoinError::NoControlPlane)?;
    path::supports(talos, kubernetes, &view.cluster.spec.compatibility)?;
    Ok(config.with_image(
        Component::Installer,
        &installer::for_new_node(config.image(Component::Installer), &wanted, talos)?,
    ))
}
