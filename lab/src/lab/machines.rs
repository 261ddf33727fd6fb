//! What a test can do to a machine from outside the Talos API, and what its console shows.

use std::{collections::BTreeSet, net::Ipv4Addr};

use super::{Lab, index_of};
use crate::{
    Error,
    machine::{
        Machine, power,
        vitals::{self, PRESSURES},
    },
};

pub(super) fn toggle(set: &mut BTreeSet<String>, name: &str, is_in: bool) {
    if is_in {
        set.insert(name.into());
    } else {
        set.remove(name);
    }
}

impl Lab {
    /// What Memory reports, and Mounts for `/var`.
    pub fn set_usage(&self, node: &str, memory_percent: u8, disk_percent: u8) -> Result<(), Error> {
        if memory_percent.max(disk_percent) > 100 {
            return Err(Error::invalid("usage is at most 100 percent"));
        }
        self.edit_machine(node, |machine| {
            (machine.vitals.memory_percent, machine.vitals.disk_percent) = (memory_percent, disk_percent);
            Ok(())
        })
    }

    /// `DiskPressure`, `MemoryPressure` or `PIDPressure`. Its kubelet reports it a moment later.
    pub fn set_node_condition(&self, node: &str, condition: &str, holds: bool) -> Result<(), Error> {
        if !PRESSURES.iter().any(|(kind, ..)| *kind == condition) {
            return Err(Error::invalid(format!(
                "{condition:?} is not DiskPressure, MemoryPressure or PIDPressure"
            )));
        }
        self.edit_machine(node, |machine| {
            toggle(&mut machine.vitals.pressures, condition, holds);
            Ok(())
        })
    }

    /// Fails a service's health check, and with it the machine's readiness. The service goes on working.
    pub fn set_service_health(&self, node: &str, service: &str, healthy: bool) -> Result<(), Error> {
        self.edit_machine(node, |machine| {
            if !vitals::services(machine.plan.control_plane).any(|id| id == service) {
                return Err(Error::invalid(format!("{node} has no service {service:?}")));
            }
            toggle(&mut machine.vitals.unhealthy_services, service, !healthy);
            Ok(())
        })
    }

    /// What its etcd member reports, in bytes.
    pub fn set_etcd_size(&self, node: &str, size: i64, in_use: i64) -> Result<(), Error> {
        self.edit_machine(node, |machine| {
            let data = machine.etcd.data.as_mut();
            let data = data.ok_or_else(|| Error::invalid(format!("{node} has no etcd data")))?;
            (data.size, data.size_in_use) = (size, in_use);
            Ok(())
        })
    }

    /// For `talosctl apply-config --insecure --cert-fingerprint`. Each boot has another.
    pub fn maintenance_fingerprint(&self, node: &str) -> Result<String, Error> {
        self.world.read(|state| {
            let maintenance = state.machines[index_of(state, node)?].boot.maintenance.as_ref();
            let fingerprint = maintenance.map(|maintenance| maintenance.fingerprint.clone());
            fingerprint.ok_or_else(|| Error::invalid(format!("{node} is not in maintenance mode")))
        })
    }

    /// The config that the lab gave the node at the start, or would have.
    pub fn generated_config(&self, node: &str) -> Result<String, Error> {
        self.world.read(|state| Ok(state.machines[index_of(state, node)?].generated.text.clone()))
    }

    /// A person switches on a machine that was shut down or reset, with install media if its disk is empty.
    pub fn power_on(&self, node: &str) -> Result<(), Error> {
        let ((), off) =
            self.change_machine(node, |machine| match std::mem::take(&mut machine.switched_off) {
                true => Ok(()),
                false => Err(Error::invalid(format!("{node} is not switched off"))),
            })?;
        power::boot(&off);
        Ok(())
    }

    /// DHCP gives the machine another address in 127.0.0.0/8. Its connections break.
    pub fn move_node(&self, node: &str, address: Ipv4Addr) -> Result<(), Error> {
        self.world.change(|state| {
            let index = index_of(state, node)?;
            let is_taken = state.machines.iter().any(|machine| machine.plan.address == address);
            if is_taken || !address.is_loopback() || address == Ipv4Addr::LOCALHOST {
                return Err(Error::invalid(format!("{address} is not a free address in 127.0.0.0/8")));
            }
            state.machines[index].move_to(address)
        })
    }

    /// Another machine with the same config and system takes its name and address, and boots.
    pub fn replace_node(&self, node: &str) -> Result<(), Error> {
        let ((), off) = self.change_machine(node, |machine| {
            machine.swap_hardware();
            Ok(())
        })?;
        power::boot(&off);
        Ok(())
    }

    fn edit_machine(
        &self,
        node: &str,
        edit: impl FnOnce(&mut Machine) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.change_machine(node, edit).map(drop)
    }
}
