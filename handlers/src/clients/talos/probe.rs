//! Turns Talos's resources into the engine's readings.

use std::net::IpAddr;

use driftlog_engine::{
    decide::{Etcd, EtcdMember, Machine, MachineStage, Member, TalosReading, Vitals},
    model::{Build, NodeId, Role, clip, yaml},
    talos::{KernelCmdline, LogMark},
};
use driftlog_proto::{
    cosi::resource::Metadata,
    machine,
    resource::config::{MachineType, MachineTypeSpec},
    talos::resource::definitions::{
        cluster::{IdentitySpec, InfoSpec, MemberSpec},
        enums::{self, RuntimeMachineStage},
        extensions::Layer,
        k8s::NodenameSpec,
        runtime::{MachineStatusSpec, SecurityStateSpec, UnmetCondition},
    },
};
use serde_json::Value;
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
const EXTENSIONS: Kind = Kind("runtime", "ExtensionStatuses.runtime.talos.dev");
const SECURITY: Kind = Kind("runtime", "SecurityStates.talos.dev");

async fn required<T: prost::Message + Default>(node: &Node, kind: Kind, id: &str) -> Result<T, CallError> {
    node.get(kind, id).await?.ok_or(CallError::Missing(kind.1))
}

/// Talos 1.14 has no such resource if the config has no cluster id.
async fn cluster_info(node: &Node) -> Result<InfoSpec, CallError> {
    Ok(node.get(INFO, "current").await?.unwrap_or_default())
}

pub(crate) async fn cluster(node: &Node) -> Result<TalosReading, CallError> {
    let (info, members) = try_join!(cluster_info(node), node.list::<MemberSpec>(MEMBERS))?;
    let control_planes = [enums::MachineType::TypeInit, enums::MachineType::TypeControlPlane];
    let member = |(metadata, spec): (Metadata, MemberSpec)| {
        let address = spec.addresses.iter().find_map(|address| {
            let v4 = <[u8; 4]>::try_from(address.ip.as_slice()).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(address.ip.as_slice()).map(IpAddr::from)).ok()
        })?;
        Some(Member {
            id: NodeId(clip(&spec.node_id)),
            name: clip(&metadata.id),
            address: address.to_canonical().to_string(),
            is_control_plane: control_planes.contains(&spec.machine_type()),
        })
    };
    let members = members.into_iter().filter_map(member).collect();
    Ok(TalosReading { cluster_id: clip(&info.cluster_id), cluster_name: clip(&info.cluster_name), members })
}

/// Which machine this is, which boot it is in, and how far that boot has come.
pub(crate) struct BootState {
    pub id: NodeId,
    pub boot_id: String,
    pub stage: MachineStage,
    ready: bool,
    unmet: Vec<String>,
}

pub(crate) async fn boot_state(node: &Node) -> Result<BootState, CallError> {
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
    let describe = |unmet: &UnmetCondition| match unmet.reason.as_str() {
        "" => clip(&unmet.name),
        reason => clip(&format!("{} ({reason})", unmet.name)),
    };
    let unmet = status.unmet_conditions.iter().map(describe).collect();
    Ok(BootState { id: NodeId(clip(&identity.node_id)), boot_id, stage, ready: status.ready, unmet })
}

/// What cannot change within one boot is taken from `earlier`. The caller parses the config.
///
/// The later calls are boxed, so that a node which does not answer the first ones takes no memory for them.
pub(crate) async fn machine(
    node: &Node,
    earlier: Option<&Machine>,
    with_log_mark: bool,
    with_vitals: bool,
) -> Result<(Machine, RawConfig), CallError> {
    let (boot, nodename, config) = try_join!(
        boot_state(node),
        required::<NodenameSpec>(node, NODENAME, "nodename"),
        live_config::read(node)
    )?;
    let same_boot =
        earlier.filter(|earlier| earlier.boot_id == boot.boot_id && earlier.stage != MachineStage::Booting);
    let mut machine = match same_boot {
        Some(earlier) => earlier.clone(),
        None => Box::pin(read_boot(node, &boot)).await?,
    };
    let etcd =
        async { if machine.role == Role::ControlPlane { Some(Box::pin(etcd(node)).await) } else { None } };
    // A node whose vitals cannot be read still counts as reachable.
    let vitals = async { if with_vitals { Box::pin(vitals(node)).await.ok() } else { None } };
    let log = async {
        if with_log_mark { node.machined_log(Some(LogMark::LINES)).await.map(Some) } else { Ok(None) }
    };
    let (etcd, log, vitals) = join!(etcd, log, vitals);
    let (etcd_service, etcd) = etcd.unzip();
    machine.etcd = match etcd {
        // A broken connection says nothing about etcd.
        Some(Err(error @ CallError::Status(_))) if error.code().is_none() => return Err(error),
        other => other.map(|etcd| etcd.map_err(Into::into)),
    };
    machine.etcd_service = etcd_service.unwrap_or_default();
    machine.vitals = vitals.or(machine.vitals);
    machine.log_mark = log?.as_deref().map(LogMark::at_end_of);
    let BootState { stage, ready, mut unmet, .. } = boot;
    // A boot also waits for every extension service, and the machine's status does not name those.
    if stage == MachineStage::Booting {
        let waiting =
            node.services().await.into_iter().flatten().filter(|service| service.state == "Waiting");
        unmet.extend(waiting.map(|service| format!("the service {}", clip(&service.id))));
    }
    let is_unregistered = nodename.skip_node_registration;
    Ok((Machine { name: clip(&nodename.nodename), is_unregistered, stage, ready, unmet, ..machine }, config))
}

/// Reads what stays the same for a whole boot. The other fields are left empty.
async fn read_boot(node: &Node, boot: &BootState) -> Result<Machine, CallError> {
    let (version, info, kind, extensions, security, cmdline) = try_join!(
        node.version(),
        cluster_info(node),
        required::<MachineTypeSpec>(node, MACHINE_TYPE, "machine-type"),
        node.list::<Layer>(EXTENSIONS),
        required::<SecurityStateSpec>(node, SECURITY, "securitystate"),
        node.read_file("/proc/cmdline"),
    )?;
    if node.boot_id().await? != boot.boot_id {
        return Err(CallError::Incomplete("it rebooted while it was being read"));
    }
    let role = match kind.machine_type() {
        MachineType::Init | MachineType::ControlPlane => Role::ControlPlane,
        MachineType::Worker => Role::Worker,
        MachineType::Unknown => return Err(CallError::Incomplete("it does not know its type yet")),
    };
    let extensions: Vec<_> = extensions.into_iter().filter_map(|(_, layer)| layer.metadata).collect();
    let schematic = extensions.iter().find(|extension| extension.name == "schematic");
    let build = Build {
        talos: version.version.unwrap_or_default().tag.parse()?,
        schematic: schematic.map(|extension| clip(&extension.version)),
        platform: clip(&version.platform.unwrap_or_default().name),
        secure_boot: security.secure_boot,
    };
    let kernel = KernelCmdline {
        args: cmdline.split_whitespace().map(str::to_owned).collect(),
        is_uki: security.booted_with_uki,
        in_schematic: schematic.and_then(|extension| kernel_args_in(&extension.extra_info)),
    };
    Ok(Machine {
        kernel: kernel.into(),
        factory: schematic.and_then(|extension| factory_host(&extension.author)),
        is_unregistered: false,
        id: boot.id.clone(),
        cluster_id: clip(&info.cluster_id),
        name: String::new(),
        role,
        build,
        boot_id: boot.boot_id.clone(),
        install_image: None,
        config: Err(driftlog_engine::config::ConfigError::NotRead),
        has_extensions: extensions.iter().any(|extension| extension.name != "schematic"),
        stage: boot.stage,
        ready: false,
        unmet: Vec::new(),
        etcd: None,
        etcd_service: String::new(),
        vitals: None,
        log_mark: None,
    })
}

/// A factory names itself as in `Image Factory (https://factory.talos.dev/)`. Older ones give no address.
fn factory_host(author: &str) -> Option<String> {
    let url: http::Uri = author.strip_suffix(')')?.rsplit_once('(')?.1.parse().ok()?;
    url.scheme().and(url.authority()).map(|authority| clip(authority.as_str()))
}

/// Newer factories copy the schematic into the extension that marks their images.
fn kernel_args_in(schematic: &str) -> Option<Vec<String>> {
    let schematic = yaml::secret_documents::<Value>(schematic.as_bytes()).ok()?.pop()?;
    Some(serde_json::from_value(schematic["customization"]["extraKernelArgs"].clone()).unwrap_or_default())
}

/// The state of the etcd service, and etcd's own view.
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
        let why = Some(health.last_message.as_str()).filter(|message| !message.is_empty());
        return Err(CallError::EtcdUnhealthy(clip(why.unwrap_or("its health check has not passed"))));
    }
    if !status.errors.is_empty() {
        return Err(CallError::EtcdUnhealthy(clip(&status.errors.join(", "))));
    }
    let members = members.iter().map(|member| EtcdMember {
        id: member.id,
        name: clip(&member.hostname),
        learner: member.is_learner,
    });
    Ok(Etcd {
        member: status.member_id,
        leader: status.leader,
        storage_version: status.storage_version.parse().ok(),
        members: members.collect(),
    })
}

async fn vitals(node: &Node) -> Result<Vitals, CallError> {
    let (memory, mounts, services) = try_join!(node.memory(), node.mounts(), node.services())?;
    // The root file system is a read-only image and always full, so only /var is measured.
    let var = mounts.into_iter().find(|mount| mount.mounted_on == "/var");
    let is_failing = |service: &&machine::ServiceInfo| {
        let is_unhealthy = service.health.as_ref().is_some_and(|health| !health.unknown && !health.healthy);
        service.state == "Failed" || (service.state == "Running" && is_unhealthy)
    };
    Ok(Vitals {
        memory_percent: memory.and_then(|memory| percent_used(memory.memavailable, memory.memtotal)),
        disk_percent: var.and_then(|var| percent_used(var.available, var.size)),
        failing_services: services.iter().filter(is_failing).map(|service| clip(&service.id)).collect(),
    })
}

fn percent_used(available: u64, size: u64) -> Option<u8> {
    (u128::from(size.saturating_sub(available)) * 100).checked_div(size.into())?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_is_healthy_only_if_both_talos_and_etcd_say_so() {
        let is_healthy = |healthy: bool, errors: &[&str]| {
            let health = Some(machine::ServiceHealth { healthy, ..Default::default() });
            let errors = errors.iter().map(ToString::to_string).collect();
            let status = machine::EtcdMemberStatus { errors, ..Default::default() };
            judge_etcd(machine::ServiceInfo { health, ..Default::default() }, (status, Vec::new())).is_ok()
        };
        assert_eq!(
            [is_healthy(true, &[]), is_healthy(false, &[]), is_healthy(true, &["NOSPACE"])],
            [true, false, false]
        );
    }

    #[test]
    fn an_image_names_its_factory_and_its_kernel_arguments_only_if_it_is_new_enough() {
        let hosts =
            ["Image Factory (https://f.example:8443/)", "Image Factory", "Ann (Labs)"].map(factory_host);
        assert_eq!(hosts, [Some("f.example:8443".into()), None, None]);
        let args = ["customization: {extraKernelArgs: [a=1]}", "customization: {}", ""].map(kernel_args_in);
        assert_eq!(args, [Some(vec!["a=1".into()]), Some(Vec::new()), None]);
    }

    #[test]
    fn odd_sizes_give_no_odd_percentages() {
        let percentages =
            [(25, 100), (0, u64::MAX), (200, 100), (0, 0)].map(|(free, size)| percent_used(free, size));
        assert_eq!(percentages, [Some(75), Some(100), Some(0), None]);
    }
}
