//! machine.MachineService.

use driftlog_proto::{
    common::{ContainerDriver, Data},
    machine::{machine_service_server::MachineService, *},
};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api, apply, credentials, etcd, lifecycle, recovery, reset,
    routing::{ADMIN, Call, ETCD_READER, Failure, OPERATOR, READER, Replies, SNAPSHOT_TAKER},
    streams, usage,
};
use crate::{
    Fault,
    machine::{
        Machine,
        image::METAL,
        power::RebootMode,
        release,
        sequence::{self, Sequence},
    },
    world::Handle,
};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl MachineService for Api {
    type EtcdSnapshotStream = Replies<Data>;
    type EventsStream = Replies<Event>;
    type KubeconfigStream = Replies<Data>;
    type LogsStream = Replies<Data>;
    type ListStream = Replies<FileInfo>;
    type ReadStream = Replies<Data>;

    async fn version(&self, request: Request<()>) -> Reply<VersionResponse> {
        let messages = Call::new(&request, READER)?.each(|node| Ok(node.read(version)?)).await?;
        Ok(Response::new(VersionResponse { messages }))
    }

    async fn service_list(&self, request: Request<()>) -> Reply<ServiceListResponse> {
        let messages = Call::new(&request, READER)?.each(usage::services).await?;
        Ok(Response::new(ServiceListResponse { messages }))
    }

    async fn upgrade(&self, request: Request<UpgradeRequest>) -> Reply<UpgradeResponse> {
        let messages = Call::new(&request, ADMIN)?.each(|node| upgrade(node, request.get_ref())).await?;
        Ok(Response::new(UpgradeResponse { messages }))
    }

    async fn apply_configuration(
        &self,
        request: Request<ApplyConfigurationRequest>,
    ) -> Reply<ApplyConfigurationResponse> {
        let call = Call::in_any_mode(&request, READER)?;
        let call = if call.is_in_maintenance() { call } else { Call::new(&request, ADMIN)? };
        let messages = apply::apply(&call, request.get_ref()).await?;
        Ok(Response::new(ApplyConfigurationResponse { messages }))
    }

    async fn reboot(&self, request: Request<RebootRequest>) -> Reply<RebootResponse> {
        let messages = Call::new(&request, OPERATOR)?.each(|node| reboot(node, request.get_ref())).await?;
        Ok(Response::new(RebootResponse { messages }))
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<RollbackResponse> {
        let messages = Call::new(&request, ADMIN)?.each(rollback).await?;
        Ok(Response::new(RollbackResponse { messages }))
    }

    async fn image_pull(&self, request: Request<ImagePullRequest>) -> Reply<ImagePullResponse> {
        let messages = Call::new(&request, OPERATOR)?.each(|node| pull(node, request.get_ref())).await?;
        Ok(Response::new(ImagePullResponse { messages }))
    }

    async fn etcd_member_list(
        &self,
        request: Request<EtcdMemberListRequest>,
    ) -> Reply<EtcdMemberListResponse> {
        let local = request.get_ref().query_local;
        let messages = Call::new(&request, ETCD_READER)?.each(|node| etcd::members(node, local)).await?;
        Ok(Response::new(EtcdMemberListResponse { messages }))
    }

    async fn etcd_status(&self, request: Request<()>) -> Reply<EtcdStatusResponse> {
        let messages = Call::new(&request, ETCD_READER)?.each_awaiting(etcd::status).await?;
        Ok(Response::new(EtcdStatusResponse { messages }))
    }

    async fn etcd_forfeit_leadership(
        &self,
        request: Request<EtcdForfeitLeadershipRequest>,
    ) -> Reply<EtcdForfeitLeadershipResponse> {
        let messages = Call::new(&request, ADMIN)?.each(etcd::forfeit_leadership).await?;
        Ok(Response::new(EtcdForfeitLeadershipResponse { messages }))
    }

    async fn events(&self, request: Request<EventsRequest>) -> Reply<Self::EventsStream> {
        Call::new(&request, READER)?.each_streaming(|node| streams::events(node, request.get_ref())).await
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<Self::LogsStream> {
        Call::new(&request, READER)?.each_streaming(|node| streams::logs(node, request.get_ref())).await
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<Self::ListStream> {
        Call::new(&request, READER)?
            .each_streaming(|node| streams::folder(node, &request.get_ref().root))
            .await
    }

    async fn read(&self, request: Request<ReadRequest>) -> Reply<Self::ReadStream> {
        Call::new(&request, ADMIN)?.each_streaming(|node| streams::file(node, &request.get_ref().path)).await
    }

    async fn kubeconfig(&self, request: Request<()>) -> Reply<Self::KubeconfigStream> {
        Call::new(&request, ADMIN)?.each_streaming(streams::kubeconfig).await
    }

    async fn memory(&self, request: Request<()>) -> Reply<MemoryResponse> {
        let messages = Call::new(&request, READER)?.each(|node| Ok(node.read(usage::memory)?)).await?;
        Ok(Response::new(MemoryResponse { messages }))
    }

    async fn mounts(&self, request: Request<()>) -> Reply<MountsResponse> {
        let messages = Call::new(&request, READER)?.each(|node| Ok(node.read(usage::mounts)?)).await?;
        Ok(Response::new(MountsResponse { messages }))
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Reply<ResetResponse> {
        let messages = Call::new(&request, ADMIN)?.each(|node| reset::reset(node, request.get_ref())).await?;
        Ok(Response::new(ResetResponse { messages }))
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Reply<ShutdownResponse> {
        let messages = Call::new(&request, OPERATOR)?
            .each(|node| reset::shutdown(node, request.get_ref().force))
            .await?;
        Ok(Response::new(ShutdownResponse { messages }))
    }

    async fn etcd_leave_cluster(
        &self,
        request: Request<EtcdLeaveClusterRequest>,
    ) -> Reply<EtcdLeaveClusterResponse> {
        let messages = Call::new(&request, ADMIN)?.each_awaiting(etcd::leave).await?;
        Ok(Response::new(EtcdLeaveClusterResponse { messages }))
    }

    async fn etcd_remove_member_by_id(
        &self,
        request: Request<EtcdRemoveMemberByIdRequest>,
    ) -> Reply<EtcdRemoveMemberByIdResponse> {
        let messages = Call::new(&request, ADMIN)?
            .each(|node| etcd::remove_member(node, request.get_ref().member_id))
            .await?;
        Ok(Response::new(EtcdRemoveMemberByIdResponse { messages }))
    }

    async fn etcd_defragment(&self, request: Request<()>) -> Reply<EtcdDefragmentResponse> {
        let messages = Call::new(&request, OPERATOR)?.each_awaiting(etcd::defragment).await?;
        Ok(Response::new(EtcdDefragmentResponse { messages }))
    }

    async fn bootstrap(&self, request: Request<BootstrapRequest>) -> Reply<BootstrapResponse> {
        let messages =
            Call::new(&request, ADMIN)?.each(|node| recovery::bootstrap(node, request.get_ref())).await?;
        Ok(Response::new(BootstrapResponse { messages }))
    }

    async fn generate_client_configuration(
        &self,
        request: Request<GenerateClientConfigurationRequest>,
    ) -> Reply<GenerateClientConfigurationResponse> {
        let messages =
            Call::new(&request, ADMIN)?.each(|node| credentials::generate(node, request.get_ref())).await?;
        Ok(Response::new(GenerateClientConfigurationResponse { messages }))
    }

    async fn etcd_snapshot(&self, request: Request<EtcdSnapshotRequest>) -> Reply<Self::EtcdSnapshotStream> {
        Call::new(&request, SNAPSHOT_TAKER)?.each_streaming(recovery::snapshot).await
    }

    async fn etcd_recover(&self, request: Request<Streaming<Data>>) -> Reply<EtcdRecoverResponse> {
        let call = Call::new(&request, ADMIN)?;
        let upload = recovery::receive(request.into_inner()).await?;
        let messages = call.each(|node| recovery::keep(node, &upload)).await?;
        Ok(Response::new(EtcdRecoverResponse { messages }))
    }
}

fn version(machine: &Machine) -> Version {
    let platform = machine.boot.system.flavour.platform.clone();
    Version {
        metadata: None,
        version: Some(VersionInfo {
            tag: format!("v{}", machine.version()),
            sha: "simulated".into(),
            os: "linux".into(),
            arch: "amd64".into(),
            ..Default::default()
        }),
        platform: Some(PlatformInfo {
            mode: if platform == METAL { METAL } else { "cloud" }.into(),
            name: platform,
        }),
        features: Some(FeaturesInfo { rbac: true }),
    }
}

fn pull(node: &Handle, request: &ImagePullRequest) -> Result<ImagePull, Failure> {
    let store = lifecycle::image_store(ContainerDriver::Cri, request.namespace())?;
    node.change(|machine| machine.pull(store, &request.reference))??;
    Ok(ImagePull::default())
}

fn upgrade(node: &Handle, request: &UpgradeRequest) -> Result<Upgrade, Failure> {
    node.change_cluster(|state| {
        let etcd_check = state.check_etcd_for_upgrade();
        let machine = &mut state.machines[node.index];
        let UpgradeRequest { image, stage, force, preserve, .. } = request;
        machine.boot.journal.log(format_args!("upgrade request received: staged {stage}, force {force}"));
        let image = machine.pull_installer(lifecycle::SYSTEM_STORE, image).map_err(|status| {
            Status::new(
                status.code(),
                format!("error validating installer image {image:?}: {}", status.message()),
            )
        })?;
        if *force || (*preserve && release::preserve_skips_etcd_checks(machine.version())) {
            machine.record.forced_upgrades += 1;
        } else if machine.plan.control_plane {
            etcd_check.map_err(Status::unknown)?;
        }
        let mode = match request.reboot_mode() {
            upgrade_request::RebootMode::Powercycle => RebootMode::PowerCycle,
            upgrade_request::RebootMode::Default => RebootMode::Default,
        };
        let actor_id = if *stage {
            machine.disk.staged = Some(image);
            sequence::begin_reboot(node, machine, Sequence::StageUpgrade, mode)
        } else {
            sequence::begin_upgrade(node, machine, image, mode)
        };
        unless_lost(machine, Upgrade { metadata: None, ack: "Upgrade request received".into(), actor_id })
    })?
}

fn reboot(node: &Handle, request: &RebootRequest) -> Result<Reboot, Failure> {
    let mode = match request.mode() {
        reboot_request::Mode::Powercycle => RebootMode::PowerCycle,
        reboot_request::Mode::Default | reboot_request::Mode::Force => RebootMode::Default,
    };
    node.change(|machine| {
        let actor_id = sequence::begin_reboot(node, machine, Sequence::Reboot, mode);
        unless_lost(machine, Reboot { metadata: None, actor_id })
    })?
}

fn rollback(node: &Handle) -> Result<Rollback, Failure> {
    node.change(|machine| {
        if !machine.disk.switch() {
            return Err(Status::unknown("cannot rollback: there is no other boot entry").into());
        }
        machine.record.rollbacks += 1;
        machine.happenings.push("rollback");
        sequence::begin_reboot(node, machine, Sequence::Takeover, RebootMode::Default);
        unless_lost(machine, Rollback::default())
    })?
}

pub(super) fn unless_lost<T>(machine: &mut Machine, reply: T) -> Result<T, Failure> {
    if machine.strikes(Fault::ReplyLost) { Err(Failure::ReplyLost) } else { Ok(reply) }
}
