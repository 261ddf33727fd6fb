//! Single calls to a node's machine, image and lifecycle services. Nothing here retries.

use std::{io::Read, time::Duration};

use driftlog_engine::{
    model::{clip, yaml},
    spec::RebootMode,
};
use driftlog_proto::{
    common::{ContainerDriver, ContainerdInstance, ContainerdNamespace, Data},
    machine::{
        self, apply_configuration_request::Mode, image_service_client::ImageServiceClient,
        image_service_pull_response, lifecycle_service_client::LifecycleServiceClient,
        machine_service_client::MachineServiceClient,
    },
};
use futures::{Stream, TryStreamExt};
use tonic::{Code, Streaming};

use super::node::{CallError, MAX_MESSAGE_BYTES, Node, reply, with_timeout};

type Result<T> = std::result::Result<T, CallError>;

/// Where Kubernetes finds its pods' images.
pub(crate) const POD_IMAGES: ContainerdInstance =
    ContainerdInstance { namespace: ContainerdNamespace::NsCri as i32, ..SYSTEM_IMAGES };

/// Where Talos finds the kubelet's image, and from 1.13 the installer's. Older releases pull the installer again.
pub(crate) const SYSTEM_IMAGES: ContainerdInstance = ContainerdInstance {
    driver: ContainerDriver::Cri as i32,
    namespace: ContainerdNamespace::NsSystem as i32,
};

/// A reply has one message for each node that was asked, and driftlog asks one at a time.
fn first<T>(messages: impl IntoIterator<Item = T>) -> Result<T> {
    messages.into_iter().next().ok_or(CallError::Incomplete("the reply is empty"))
}

async fn read_to_end(mut stream: Streaming<Data>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(data) = with_timeout(async { Ok(stream.message().await?) }).await? {
        bytes.extend(data.bytes);
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(CallError::Incomplete("the reply has no end"));
        }
    }
    Ok(bytes)
}

/// Talos's archive has no end marker, so only its first entry can be read.
fn first_file(packed: &[u8]) -> Option<Vec<u8>> {
    let (mut archive, mut file) = (tar::Archive::new(flate2::read::GzDecoder::new(packed)), Vec::new());
    archive.entries().ok()?.next()?.ok()?.take(yaml::MAX_BYTES as u64).read_to_end(&mut file).ok()?;
    Some(file)
}

impl Node {
    fn machine(&self) -> MachineServiceClient<Self> {
        MachineServiceClient::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn version(&self) -> Result<machine::Version> {
        first(reply(self.machine().version(())).await?.messages)
    }

    pub async fn read_file(&self, path: &str) -> Result<String> {
        let request = machine::ReadRequest { path: path.into() };
        Ok(String::from_utf8_lossy(&read_to_end(reply(self.machine().read(request)).await?).await?).into())
    }

    pub async fn boot_id(&self) -> Result<String> {
        let id = clip(&self.read_file("/proc/sys/kernel/random/boot_id").await?);
        // A stream that is cut can still end with status OK, and half a boot id would look like a reboot.
        if id.len() == 36 { Ok(id) } else { Err(CallError::Incomplete("the boot id is incomplete")) }
    }

    /// The last `lines` lines of machined's log, or all that the node still has.
    pub async fn machined_log(&self, lines: Option<usize>) -> Result<String> {
        let tail_lines = lines.and_then(|lines| lines.try_into().ok()).unwrap_or(-1);
        let (namespace, id) = ("system".into(), "machined".into());
        let request = machine::LogsRequest { namespace, id, tail_lines, ..Default::default() };
        Ok(String::from_utf8_lossy(&read_to_end(reply(self.machine().logs(request)).await?).await?).into())
    }

    pub async fn services(&self) -> Result<Vec<machine::ServiceInfo>> {
        Ok(first(reply(self.machine().service_list(())).await?.messages)?.services)
    }

    pub async fn memory(&self) -> Result<Option<machine::MemInfo>> {
        Ok(first(reply(self.machine().memory(())).await?.messages)?.meminfo)
    }

    pub async fn mounts(&self) -> Result<Vec<machine::MountStat>> {
        Ok(first(reply(self.machine().mounts(())).await?.messages)?.stats)
    }

    /// Whether the folder exists and has anything in it.
    pub async fn has_files_in(&self, folder: &str) -> Result<bool> {
        let search = async {
            let files = self.machine().list(machine::ListRequest { root: folder.into() }).await?.into_inner();
            Ok(files.try_any(|file| std::future::ready(file.relative_name != ".")).await?)
        };
        match with_timeout(search).await {
            Err(error) if error.message().ends_with("no such file or directory") => Ok(false),
            found => found,
        }
    }

    pub async fn kubeconfig(&self) -> Result<Vec<u8>> {
        let packed = read_to_end(reply(self.machine().kubeconfig(())).await?).await?;
        first_file(&packed).ok_or(CallError::Incomplete("the kubeconfig cannot be unpacked"))
    }

    pub async fn new_client_certificate(
        &self,
        roles: Vec<String>,
        valid_for: Duration,
    ) -> Result<machine::GenerateClientConfiguration> {
        let request =
            machine::GenerateClientConfigurationRequest { roles, crt_ttl: valid_for.try_into().ok() };
        first(reply(self.machine().generate_client_configuration(request)).await?.messages)
    }

    /// For Talos up to 1.12, which does not report the image's digest.
    pub async fn pull_unpinned(&self, image: &str, store: ContainerdInstance) -> Result<()> {
        let request = machine::ImagePullRequest { namespace: store.namespace, reference: image.into() };
        first(self.machine().image_pull(request).await?.into_inner().messages).map(drop)
    }

    /// Returns the name, pinned by digest, that the node keeps the image under.
    pub async fn pull(&self, image: &str, store: ContainerdInstance) -> Result<String> {
        let request = machine::ImageServicePullRequest { containerd: Some(store), image_ref: image.into() };
        let mut stream = ImageServiceClient::new(self.clone()).pull(request).await?.into_inner();
        while let Some(item) = stream.message().await? {
            if let Some(image_service_pull_response::Response::Name(name)) = item.response {
                return Ok(name);
            }
        }
        Err(CallError::Incomplete("the pull ended without naming the image"))
    }

    /// Dropping the stream does not stop the installer.
    pub async fn install(&self, pulled: &str) -> Result<Streaming<machine::LifecycleServiceUpgradeResponse>> {
        let source = Some(machine::InstallArtifactsSource { image_name: pulled.into() });
        let request = machine::LifecycleServiceUpgradeRequest { containerd: Some(SYSTEM_IMAGES), source };
        Ok(LifecycleServiceClient::new(self.clone()).upgrade(request).await?.into_inner())
    }

    /// Why no install can begin now, if that is so. Talos checks its lock before the image's name, so a call with an
    /// empty name tests the lock and installs nothing.
    pub async fn install_lock(&self) -> Result<Option<String>> {
        match with_timeout(async { Ok(self.install("").await?.message().await?) }).await {
            Err(error) if error.code() == Some(Code::InvalidArgument) => Ok(None),
            Err(error) if error.code() == Some(Code::FailedPrecondition) => Ok(Some(error.to_string())),
            Err(error) => Err(error),
            Ok(_) => Err(CallError::Incomplete("the node accepted an installer without a name")),
        }
    }

    /// `preserve` stays off: installers from 1.8 never wipe, and later releases read it as `force`.
    pub async fn upgrade(&self, image: &str, force: bool, mode: RebootMode, stage: bool) -> Result<()> {
        let reboot_mode = match mode {
            RebootMode::Default => machine::upgrade_request::RebootMode::Default,
            RebootMode::Powercycle => machine::upgrade_request::RebootMode::Powercycle,
        };
        let request = machine::UpgradeRequest {
            image: image.into(),
            force,
            stage,
            preserve: false,
            reboot_mode: reboot_mode.into(),
        };
        first(self.machine().upgrade(request).await?.into_inner().messages).map(drop)
    }

    /// The mode is always given, because its zero value reboots the node.
    pub async fn apply(&self, config: String, mode: Mode, try_for: Option<Duration>) -> Result<()> {
        let (data, try_mode_timeout) = (config.into(), try_for.and_then(|timeout| timeout.try_into().ok()));
        let request =
            machine::ApplyConfigurationRequest { data, mode: mode as i32, dry_run: false, try_mode_timeout };
        reply(self.machine().apply_configuration(request)).await.map(drop)
    }

    /// It uses try mode, because any other mode would cancel a pending try, even in a dry run.
    pub async fn dry_run(&self, config: String) -> Result<()> {
        let (data, mode) = (config.into(), Mode::Try as i32);
        let request =
            machine::ApplyConfigurationRequest { data, mode, dry_run: true, try_mode_timeout: None };
        reply(self.machine().apply_configuration(request)).await.map(drop)
    }

    pub async fn reboot(&self, mode: RebootMode) -> Result<()> {
        let mode = match mode {
            RebootMode::Default => machine::reboot_request::Mode::Default,
            RebootMode::Powercycle => machine::reboot_request::Mode::Powercycle,
        };
        first(reply(self.machine().reboot(machine::RebootRequest { mode: mode.into() })).await?.messages)
            .map(drop)
    }

    pub async fn rollback(&self) -> Result<()> {
        reply(self.machine().rollback(machine::RollbackRequest {})).await.map(drop)
    }

    /// `force` only makes Talos skip its own drain of the node.
    pub async fn shutdown(&self) -> Result<()> {
        reply(self.machine().shutdown(machine::ShutdownRequest { force: true })).await.map(drop)
    }

    pub async fn reset(&self, partitions: &[String], reboot: bool) -> Result<()> {
        if partitions.is_empty() {
            return Err(CallError::Incomplete("a reset that names no partition would erase the whole disk"));
        }
        let wipe = |label: &String| machine::ResetPartitionSpec { label: label.clone(), wipe: true };
        let request = machine::ResetRequest {
            graceful: false,
            reboot,
            system_partitions_to_wipe: partitions.iter().map(wipe).collect(),
            user_disks_to_wipe: Vec::new(),
            mode: machine::reset_request::WipeMode::SystemDisk as i32,
        };
        reply(self.machine().reset(request)).await.map(drop)
    }

    /// All its fields are empty on a node that has no etcd service.
    pub async fn etcd_service(&self) -> Result<machine::ServiceInfo> {
        Ok(self.services().await?.into_iter().find(|service| service.id == "etcd").unwrap_or_default())
    }

    pub async fn etcd_status(&self) -> Result<machine::EtcdMemberStatus> {
        first(first(reply(self.machine().etcd_status(())).await?.messages)?.member_status)
    }

    pub async fn etcd_members(&self) -> Result<Vec<machine::EtcdMember>> {
        let request = machine::EtcdMemberListRequest { query_local: true };
        Ok(first(reply(self.machine().etcd_member_list(request)).await?.messages)?.members)
    }

    /// Returns the new leader's name, which is empty if the node was not the leader.
    pub async fn forfeit_leadership(&self) -> Result<String> {
        let reply = self.machine().etcd_forfeit_leadership(machine::EtcdForfeitLeadershipRequest {}).await?;
        Ok(clip(&first(reply.into_inner().messages)?.member))
    }

    pub async fn leave_etcd(&self) -> Result<()> {
        Ok(self.machine().etcd_leave_cluster(machine::EtcdLeaveClusterRequest {}).await.map(drop)?)
    }

    pub async fn remove_etcd_member(&self, member_id: u64) -> Result<()> {
        let request = machine::EtcdRemoveMemberByIdRequest { member_id };
        Ok(self.machine().etcd_remove_member_by_id(request).await.map(drop)?)
    }

    pub async fn defragment(&self) -> Result<()> {
        Ok(self.machine().etcd_defragment(()).await.map(drop)?)
    }

    pub async fn etcd_snapshot(&self) -> Result<Streaming<Data>> {
        Ok(self.machine().etcd_snapshot(machine::EtcdSnapshotRequest {}).await?.into_inner())
    }

    pub async fn upload_snapshot(&self, chunks: impl Stream<Item = Data> + Send + 'static) -> Result<()> {
        Ok(self.machine().etcd_recover(chunks).await.map(drop)?)
    }

    pub async fn bootstrap_from_snapshot(&self) -> Result<()> {
        let request = machine::BootstrapRequest { recover_etcd: true, recover_skip_hash_check: false };
        reply(self.machine().bootstrap(request)).await.map(drop)
    }
}
