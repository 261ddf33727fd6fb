//! The calls that tell how a machine is doing: Memory, Mounts and ServiceList.

use driftlog_proto::machine::{
    MemInfo, Memory, MountStat, Mounts, ServiceEvent, ServiceEvents, ServiceHealth, ServiceInfo, ServiceList,
};

use super::routing::Failure;
use crate::{
    machine::{Machine, component::Component, instances::Health, vitals},
    world::Handle,
};

/// In KiB, as /proc/meminfo counts.
const MEMORY: u64 = 8 << 20;
const EPHEMERAL: u64 = 100 << 30;

fn unused(whole: u64, percent_used: u8) -> u64 {
    whole - whole * u64::from(percent_used) / 100
}

/// Most of what is available is cache, so `memfree` says little.
pub(super) fn memory(machine: &Machine) -> Memory {
    let memavailable = unused(MEMORY, machine.vitals.memory_percent);
    let (memfree, buffers) = (memavailable / 10, memavailable / 100);
    let cached = memavailable - memfree - buffers;
    let meminfo = MemInfo { memtotal: MEMORY, memavailable, memfree, buffers, cached, ..Default::default() };
    Memory { metadata: None, meminfo: Some(meminfo) }
}

/// The root is a read-only image, and so is always full.
pub(super) fn mounts(machine: &Machine) -> Mounts {
    let stat = |filesystem: &str, mounted_on: &str, size, percent_used| MountStat {
        filesystem: filesystem.into(),
        size,
        available: unused(size, percent_used),
        mounted_on: mounted_on.into(),
    };
    let mut stats = vec![
        stat("/dev/loop0", "/", 75 << 20, 100),
        stat("proc", "/proc", 0, 0),
        stat("tmpfs", "/run", 4 << 30, 1),
    ];
    if !machine.boot.unconfigured {
        stats.push(stat("/dev/sda4", "/var", EPHEMERAL, machine.vitals.disk_percent));
        stats.push(stat("overlay", "/opt", EPHEMERAL, machine.vitals.disk_percent));
    }
    Mounts { metadata: None, stats }
}

/// An extension's service has no health check.
fn extension_service((id, runs): (String, bool)) -> ServiceInfo {
    let (state, message) =
        if runs { ("Running", "Started task") } else { ("Waiting", "Waiting for extension service config") };
    let event = ServiceEvent { msg: message.into(), state: state.into(), ts: None };
    ServiceInfo {
        id,
        state: state.into(),
        events: Some(ServiceEvents { events: vec![event] }),
        health: Some(ServiceHealth { unknown: true, ..Default::default() }),
    }
}

pub(super) fn services(node: &Handle) -> Result<ServiceList, Failure> {
    let services = node.read_cluster(|state| {
        let machine = &state.machines[node.index];
        let running_if = |runs| (if runs { "Running" } else { "Waiting" }, runs);
        let service = |id: &str| {
            let (state, healthy) = match id {
                "cri" | "trustd" => running_if(machine.boot.services_run),
                "kubelet" => running_if(machine.health_of(Component::Kubelet) == Some(Health::Up)),
                // Its health check is a quorum read.
                "etcd" => (machine.etcd_state(), machine.etcd_runs() && state.has_quorum()),
                _ => running_if(true),
            };
            let (runs, healthy) =
                (state == "Running", healthy && !machine.vitals.unhealthy_services.contains(id));
            let last_message = if runs && !healthy { "context deadline exceeded" } else { "" }.into();
            ServiceInfo {
                id: id.into(),
                state: state.into(),
                events: Some(ServiceEvents::default()),
                health: Some(ServiceHealth { unknown: !runs, healthy, last_message, last_change: None }),
            }
        };
        let configured = !machine.boot.unconfigured;
        let ids = vitals::services(machine.plan.control_plane && configured);
        ids.filter(|id| configured || !["cri", "kubelet"].contains(id))
            .map(service)
            .chain(machine.extension_services().map(extension_service))
            .collect()
    })?;
    Ok(ServiceList { metadata: None, services })
}
