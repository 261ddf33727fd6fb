//! Turns Talos's resources into the engine's readings.

use std::net::IpAddr;

use driftlog_engine::{
    decide::{Etcd, EtcdMember, Machine, MachineStage, Member, TalosReading},
    model::{Build, NodeId, Role, clip, yaml},
    talos::LogMark,
};
use driftlog_proto::{
    machine,
    resource::config::{MachineType, MachineTypeSpec},
    talos::resource::definitions::{
        cluster::{IdentitySpec, InfoSpec, MemberSpec},
        enums::RuntimeMachineStage,
        extensions::Layer,
        k8s::NodenameSpec,
        runtime::{MachineStatusSpec, SecurityStateSpec},
    },
};
use tokio::{join, try_join};

use super::{
    CallError, Node,
    live_config::{self, RawConfig},
    node::Kind,
};

pub(crate) const MEMBERS: Kind = Kind("cluster", "Members.cluster.talos.dev");
pub(crate) const MACHINE_STATUS: Kind = Kind("runtime", "MachineStatuses.runtime.talos.dev");
const IDENTITY: Kind = Kind("cluster", "Identities.cluster.talos.dev");
const INFO: Kind = Kind("cluster", "Infos.cluster.talos.dev");
const NODENAME: Kind = Kind("k8s", "Nodenames.kubernetes.talos.dev");
const MACHINE_TYPE: Kind = Kind("config", "MachineTypes.config.talos.dev");
const MANIFESTS: Kind = Kind("controlplane", "Manifests.kubernetes.talos.dev");
const EXTENSIONS: Kind = Kind("runtime", "ExtensionStatuses.runtime.talos.dev");
const SECURITY: Kind = Kind("runtime", "SecurityStates.talos.dev");

async fn required<T: prost::Message + Default>(node: &Node, kind: Kind, id: &str) -> Result<T, CallError> {
    node.get(kind, id).await?.ok_or_else(|| CallError::BadReply(format!("it has no {} yet", kind.1)))
}

/// Talos 1.14 has none for a config without a cluster id.
async fn cluster_info(node: &Node) -> Result<InfoSpec, CallError> {
    Ok(node.get(INFO, "current").await?.unwrap_or_default())
}

pub(crate) async fn cluster(node: &Node) -> Result<TalosReading, CallError> {
    let (info, members) = try_join!(cluster_info(node), node.list::<MemberSpec>(MEMBERS))?;
    let member = |(metadata, spec): (driftlog_proto::cosi::resource::Metadata, MemberSpec)| {
        let address = spec.addresses.iter().find_map(|address| {
            let v4 = <[u8; 4]>::try_from(address.ip.as_slice()).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(address.ip.as_slice()).map(IpAddr::from)).ok()
        })?;
        Some(Member {
            id: NodeId(clip(&spec.node_id)),
            name: clip(&metadata.id),
            address: address.to_canonical().to_string(),
            is_control_plane: matches!(
                spec.machine_type(),
                driftlog_proto::talos::resource::definitions::enums::MachineType::TypeInit
                    | driftlog_proto::talos::resource::definitions::enums::MachineType::TypeControlPlane
            ),
        })
    };
    let members = members.into_iter().filter_map(member).collect();
    Ok(TalosReading { cluster_id: clip(&info.cluster_id), cluster_name: clip(&info.cluster_name), members })
}

/// The objects of each bootstrap manifest, as this control plane renders them.
pub(crate) async fn manifests(
    node: &Node,
) -> Result<std::collections::BTreeMap<String, Vec<serde_json::Value>>, CallError> {
    let objects = |resource: driftlog_proto::cosi::resource::Resource| {
        let lists = yaml::secret_documents::<Vec<serde_json::Value>>(
            resource.spec.unwrap_or_default().yaml_spec.as_bytes(),
        );
        Ok((
            clip(&resource.metadata.unwrap_or_default().id),
            lists.map_err(|error| CallError::BadReply(error.to_string()))?.concat(),
        ))
    };
    node.list_undecoded(MANIFESTS).await?.into_iter().flatten().map(objects).collect()
}

/// Which machine this is, in which boot, and how far along.
pub(crate) struct Pulse {
    pub id: NodeId,
    pub boot_id: String,
    pub stage: MachineStage,
    ready: bool,
    unmet: Vec<String>,
}

pub(crate) async fn pulse(node: &Node) -> Result<Pulse, CallError> {
    let (identity, status, boot_id) = try_join!(
        required::<IdentitySpec>(node, IDENTITY, "local"),
        required::<MachineStatusSpec>(node, MACHINE_STATUS, "machine"),
        node.boot_id(),
    )?;
    let stage = match status.stage() {
        RuntimeMachineStage::MachineStageRunning => MachineStage::Running,
        RuntimeMachineStage::MachineStageRebooting
        | RuntimeMachineStage::MachineStageShuttingDown
        | RuntimeMachineStage::MachineStageResetting
        | RuntimeMachineStage::MachineStageUpgrading => MachineStage::Leaving,
        _ => MachineStage::Booting,
    };
    let status = status.status.unwrap_or_default();
    let unmet = status.unmet_conditions.iter().map(|unmet| clip(&unmet.name)).collect();
    Ok(Pulse { id: NodeId(clip(&identity.node_id)), boot_id, stage, ready: status.ready, unmet })
}

/// `earlier` spares asking again for what cannot change within one boot. The config is left to the caller.
pub(crate) async fn machine(
    node: &Node,
    earlier: Option<&Machine>,
    with_log_mark: bool,
    with_vitals: bool,
) -> Result<(Machine, RawConfig), CallError> {
    let (pulse, nodename, config) = try_join!(
        pulse(node),
        required::<NodenameSpec>(node, NODENAME, "nodename"),
        live_config::read(node)
    )?;
    let same_boot =
        earlier.filter(|earlier| earlier.boot_id == pulse.boot_id && earlier.stage != MachineStage::Booting);
    let known = match same_boot {
        Some(earlier) => earlier.clone(),
        None => boot(node, &pulse).await?,
    };
    let etcd = async { if known.role == Role::ControlPlane { Some(etcd(node).await) } else { None } };
    // They are no reason to call a node unreachable.
    let vitals = async { if with_vitals { node.vitals().await.ok() } else { None } };
    let log = async {
        if with_log_mark { node.machined_log(Some(LogMark::LINES)).await.map(Some) } else { Ok(None) }
    };
    let (etcd, log, vitals) = join!(etcd, log, vitals);
    let (etcd_service, etcd) = etcd.unzip();
    let (etcd_service, vitals) = (etcd_service.unwrap_or_default(), vitals.or(known.vitals.clone()));
    let etcd = match etcd {
        // A broken connection says nothing about etcd.
        Some(Err(error @ CallError::Status(_))) if error.code().is_none() => return Err(error),
        other => other.map(|etcd| etcd.map_err(|error| error.to_string())),
    };
    let Pulse { stage, ready, unmet, .. } = pulse;
    let log_mark = log?.as_deref().map(LogMark::at_end_of);
    Ok((
        Machine {
            name: clip(&nodename.nodename),
            stage,
            ready,
            unmet,
            etcd,
            etcd_service,
            vitals,
            log_mark,
            ..known
        },
        config,
    ))
}

async fn boot(node: &Node, pulse: &Pulse) -> Result<Machine, CallError> {
    let (version, info, kind, extensions, security) = try_join!(
        node.version(),
        cluster_info(node),
        required::<MachineTypeSpec>(node, MACHINE_TYPE, "machine-type"),
        node.list::<Layer>(EXTENSIONS),
        required::<SecurityStateSpec>(node, SECURITY, "securitystate"),
    )?;
    if node.boot_id().await? != pulse.boot_id {
        return Err(CallError::BadReply("it rebooted while it was being read".into()));
    }
    let role = match kind.machine_type() {
        MachineType::Init | MachineType::ControlPlane => Role::ControlPlane,
        MachineType::Worker => Role::Worker,
        MachineType::Unknown => return Err(CallError::BadReply("it does not know its type yet".into())),
    };
    let extensions: Vec<_> = extensions.into_iter().filter_map(|(_, layer)| layer.metadata).collect();
    let schematic = extensions
        .iter()
        .find(|extension| extension.name == "schematic")
        .map(|extension| clip(&extension.version));
    let build = Build {
        talos: version.version.unwrap_or_default().tag.parse().map_err(CallError::BadReply)?,
        schematic,
        platform: clip(&version.platform.unwrap_or_default().name),
        secure_boot: security.secure_boot,
    };
    Ok(Machine {
        id: pulse.id.clone(),
        cluster_id: clip(&info.cluster_id),
        name: String::new(),
        role,
        build,
        boot_id: pulse.boot_id.clone(),
        install_image: None,
        config: Err(String::new()),
        has_extensions: extensions.iter().any(|extension| extension.name != "schematic"),
        stage: pulse.stage,
        ready: false,
        unmet: Vec::new(),
        etcd: None,
        etcd_service: String::new(),
        vitals: None,
        log_mark: None,
    })
}

/// With the state of its service.
async fn etcd(node: &Node) -> (String, Result<Etcd, CallError>) {
    let (service, asked) =
        join!(node.etcd_service(), async { try_join!(node.etcd_status(), node.etcd_members()) });
    let state = service.as_ref().map(|service| clip(&service.state)).unwrap_or_default();
    (state, service.and_then(|service| judge_etcd(service, asked?)))
}

/// Talos's own health check lags by up to half a minute and ignores alarms, so etcd is asked too.
fn judge_etcd(
    service: machine::ServiceInfo,
    (status, members): (machine::EtcdMemberStatus, Vec<machine::EtcdMember>),
) -> Result<Etcd, CallError> {
    let health = service.health.unwrap_or_default();
    if !health.healthy {
        let why = if health.last_message.is_empty() {
            "its health check has not passed"
        } else {
            &health.last_message
        };
        return Err(CallError::BadReply(clip(why)));
    }
    if !status.errors.is_empty() {
        return Err(CallError::BadReply(clip(&status.errors.join(", "))));
    }
    let members = members.iter().map(|member| EtcdMember {
        id: member.id,
        name: clip(&member.hostname),
        learner: member.is_learner,
    });
    Ok(Etcd { member: status.member_id, leader: status.leader, members: members.collect() })
}
