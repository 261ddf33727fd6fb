//! The calls of day-2 operations. Nothing here retries.

use std::time::Duration;

use driftlog_engine::{decide::Vitals, model::clip};
use driftlog_proto::{common::Data, machine};
use futures::Stream;
use tonic::Streaming;

use super::{
    CallError, Node,
    node::{only, reply},
};

fn percent_used(available: u64, size: u64) -> Option<u8> {
    (u128::from(size.saturating_sub(available)) * 100).checked_div(size.into())?.try_into().ok()
}

impl Node {
    pub async fn vitals(&self) -> Result<Vitals, CallError> {
        let mut for_memory = self.machine();
        let (memory, mounts, services) =
            tokio::try_join!(reply(for_memory.memory(self.request(())?)), self.mounts(), self.services())?;
        // The root is a read-only image, and always full.
        let var = mounts.into_iter().find(|mount| mount.mounted_on == "/var");
        let is_failing = |service: &&machine::ServiceInfo| {
            service.state == "Failed"
                || (service.state == "Running"
                    && service.health.as_ref().is_some_and(|health| !health.unknown && !health.healthy))
        };
        Ok(Vitals {
            memory_percent: only(memory.messages)?
                .meminfo
                .and_then(|memory| percent_used(memory.memavailable, memory.memtotal)),
            disk_percent: var.and_then(|var| percent_used(var.available, var.size)),
            failing_services: services.iter().filter(is_failing).map(|service| clip(&service.id)).collect(),
        })
    }

    pub async fn mounts(&self) -> Result<Vec<machine::MountStat>, CallError> {
        Ok(only(reply(self.machine().mounts(self.request(())?)).await?.messages)?.stats)
    }

    /// Empty where there is no such service.
    pub async fn etcd_service(&self) -> Result<machine::ServiceInfo, CallError> {
        Ok(self.services().await?.into_iter().find(|service| service.id == "etcd").unwrap_or_default())
    }

    pub async fn rollback(&self) -> Result<(), CallError> {
        reply(self.machine().rollback(self.request(machine::RollbackRequest {})?)).await.map(drop)
    }

    /// `force` only spares it a drain of its own.
    pub async fn shutdown(&self) -> Result<(), CallError> {
        reply(self.machine().shutdown(self.request(machine::ShutdownRequest { force: true })?))
            .await
            .map(drop)
    }

    pub async fn reset(&self, partitions: &[String]) -> Result<(), CallError> {
        if partitions.is_empty() {
            return Err(CallError::BadReply(
                "a reset that names no partition would erase the whole disk".into(),
            ));
        }
        let request = machine::ResetRequest {
            graceful: false,
            reboot: true,
            system_partitions_to_wipe: partitions
                .iter()
                .map(|label| machine::ResetPartitionSpec { label: label.clone(), wipe: true })
                .collect(),
            user_disks_to_wipe: Vec::new(),
            mode: machine::reset_request::WipeMode::SystemDisk as i32,
        };
        reply(self.machine().reset(self.request(request)?)).await.map(drop)
    }

    pub async fn leave_etcd(&self) -> Result<(), CallError> {
        Ok(self
            .machine()
            .etcd_leave_cluster(self.request(machine::EtcdLeaveClusterRequest {})?)
            .await
            .map(drop)?)
    }

    pub async fn remove_etcd_member(&self, member_id: u64) -> Result<(), CallError> {
        Ok(self
            .machine()
            .etcd_remove_member_by_id(self.request(machine::EtcdRemoveMemberByIdRequest { member_id })?)
            .await
            .map(drop)?)
    }

    pub async fn defragment(&self) -> Result<(), CallError> {
        Ok(self.machine().etcd_defragment(self.request(())?).await.map(drop)?)
    }

    pub async fn etcd_snapshot(&self) -> Result<Streaming<Data>, CallError> {
        Ok(self.machine().etcd_snapshot(self.request(machine::EtcdSnapshotRequest {})?).await?.into_inner())
    }

    pub async fn upload_snapshot(
        &self,
        chunks: impl Stream<Item = Data> + Send + 'static,
    ) -> Result<(), CallError> {
        Ok(self.machine().etcd_recover(self.request(chunks)?).await.map(drop)?)
    }

    pub async fn bootstrap_from_snapshot(&self) -> Result<(), CallError> {
        let request = machine::BootstrapRequest { recover_etcd: true, recover_skip_hash_check: false };
        reply(self.machine().bootstrap(self.request(request)?)).await.map(drop)
    }

    pub async fn new_client_certificate(
        &self,
        roles: Vec<String>,
        valid_for: Duration,
    ) -> Result<machine::GenerateClientConfiguration, CallError> {
        let request =
            machine::GenerateClientConfigurationRequest { roles, crt_ttl: valid_for.try_into().ok() };
        only(reply(self.machine().generate_client_configuration(self.request(request)?)).await?.messages)
    }
}
