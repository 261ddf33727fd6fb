//! Single calls to one node over one connection. Nothing here retries.

use std::{io::Read, sync::Arc, time::Duration};

use driftlog_engine::model::{clip, yaml};
use driftlog_proto::{
    common::{ContainerDriver, ContainerdInstance, ContainerdNamespace, Data},
    cosi::resource::{self as cosi, state_client::StateClient},
    machine::{
        self, image_service_client::ImageServiceClient, image_service_pull_response,
        lifecycle_service_client::LifecycleServiceClient, machine_service_client::MachineServiceClient,
    },
};
use tonic::{Code, Request, Response, Status, Streaming, transport::Channel};

use crate::clients::{is_certificate_error, root_cause};

/// For calls that a healthy node answers at once. Calls that do work run under their step's deadline.
const QUICK: Duration = Duration::from_secs(4);

/// What apid allows.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// Where Kubernetes finds its pods' images.
pub(crate) const POD_IMAGES: ContainerdInstance =
    ContainerdInstance { namespace: ContainerdNamespace::NsCri as i32, ..SYSTEM_IMAGES };

/// Where Talos finds the kubelet, and from 1.13 the installer. Before, an upgrade pulls that again into another store.
pub(crate) const SYSTEM_IMAGES: ContainerdInstance = ContainerdInstance {
    driver: ContainerDriver::Cri as i32,
    namespace: ContainerdNamespace::NsSystem as i32,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("{}", describe(.0))]
    Status(#[from] Status),
    #[error("no answer in {} seconds", QUICK.as_secs())]
    TimedOut,
    #[error("{0}")]
    BadReply(String),
}

fn describe(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| clip(status.message()), root_cause)
}

impl CallError {
    /// The code, if the server sent one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Status(status) if std::error::Error::source(status).is_none() => Some(status.code()),
            _ => None,
        }
    }

    /// Talos's own words, whole. They can quote a config.
    pub fn message(&self) -> &str {
        if let Self::Status(status) = self { status.message() } else { "" }
    }

    /// Whether the node itself said no, as opposed to the call or its answer getting lost.
    pub fn is_refusal(&self) -> bool {
        self.code()
            .is_some_and(|code| !matches!(code, Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled))
    }

    pub fn is_certificate_error(&self) -> bool {
        matches!(self, Self::Status(status) if is_certificate_error(status))
    }
}

/// A kind of COSI resource: its namespace and its type.
#[derive(Clone, Copy)]
pub(crate) struct Kind(pub &'static str, pub &'static str);

#[derive(Clone)]
pub(crate) struct Node {
    channel: Arc<Channel>,
    /// `None` is the endpoint itself.
    address: Option<String>,
}

async fn quickly<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    tokio::time::timeout(QUICK, call).await.unwrap_or(Err(CallError::TimedOut))
}

pub(crate) async fn reply<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, CallError> {
    quickly(async { Ok(call.await?.into_inner()) }).await
}

pub(crate) fn only<T>(messages: Vec<T>) -> Result<T, CallError> {
    messages.into_iter().next().ok_or_else(|| CallError::BadReply("the reply is empty".into()))
}

async fn bytes(
    call: impl Future<Output = Result<Response<Streaming<Data>>, Status>>,
) -> Result<Vec<u8>, CallError> {
    let (mut stream, mut bytes) = (reply(call).await?, Vec::new());
    while let Some(data) = quickly(async { Ok(stream.message().await?) }).await? {
        bytes.extend(data.bytes);
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(CallError::BadReply("the reply has no end".into()));
        }
    }
    Ok(bytes)
}

fn decode<T: prost::Message + Default>(
    resource: Option<cosi::Resource>,
) -> Result<(cosi::Metadata, T), CallError> {
    let cosi::Resource { metadata, spec } = resource.unwrap_or_default();
    let metadata = metadata.unwrap_or_default();
    let decoded = T::decode(spec.unwrap_or_default().proto_spec.as_slice());
    let decoded =
        decoded.map_err(|_| CallError::BadReply(format!("{} cannot be decoded", clip(&metadata.r#type))))?;
    Ok((metadata, decoded))
}

impl Node {
    pub(crate) fn new(channel: Arc<Channel>, address: Option<&str>) -> Self {
        Self { channel, address: address.map(str::to_owned) }
    }

    pub fn shares_connection_with(&self, other: &Node) -> bool {
        Arc::ptr_eq(&self.channel, &other.channel)
    }

    /// `node` and not `nodes`: COSI and the newer services refuse the latter, and it hides errors in replies.
    pub(crate) fn request<T>(&self, message: T) -> Result<Request<T>, CallError> {
        let mut request = Request::new(message);
        if let Some(address) = &self.address {
            let target = address
                .parse()
                .map_err(|_| CallError::BadReply(format!("`{}` is not an address", clip(address))))?;
            request.metadata_mut().insert("node", target);
        }
        Ok(request)
    }

    pub(crate) fn machine(&self) -> MachineServiceClient<Channel> {
        MachineServiceClient::new((*self.channel).clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn state(&self) -> StateClient<Channel> {
        StateClient::new((*self.channel).clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn get<T: prost::Message + Default>(
        &self,
        Kind(namespace, kind): Kind,
        id: &str,
    ) -> Result<Option<T>, CallError> {
        let request = cosi::GetRequest {
            namespace: namespace.into(),
            r#type: kind.into(),
            id: id.into(),
            options: Some(Default::default()),
        };
        match reply(self.state().get(self.request(request)?)).await {
            Ok(found) => Ok(Some(decode(found.resource)?.1)),
            Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn list<T: prost::Message + Default>(
        &self,
        kind: Kind,
    ) -> Result<Vec<(cosi::Metadata, T)>, CallError> {
        self.list_undecoded(kind).await?.into_iter().map(decode).collect()
    }

    pub async fn list_undecoded(
        &self,
        Kind(namespace, kind): Kind,
    ) -> Result<Vec<Option<cosi::Resource>>, CallError> {
        let request = cosi::ListRequest {
            namespace: namespace.into(),
            r#type: kind.into(),
            options: Some(Default::default()),
        };
        quickly(async {
            let (mut stream, mut found) =
                (self.state().list(self.request(request)?).await?.into_inner(), Vec::new());
            while let Some(item) = stream.message().await? {
                found.push(item.resource);
            }
            Ok(found)
        })
        .await
    }

    /// It yields at once, and then on every change.
    pub async fn watch(
        &self,
        Kind(namespace, kind): Kind,
        id: Option<&str>,
    ) -> Result<Streaming<cosi::WatchResponse>, CallError> {
        let (id, options) = (id.map(str::to_owned), Some(Default::default()));
        let request = cosi::WatchRequest {
            namespace: namespace.into(),
            r#type: kind.into(),
            id,
            options,
            api_version: 1,
        };
        reply(self.state().watch(self.request(request)?)).await
    }

    pub async fn version(&self) -> Result<machine::Version, CallError> {
        only(reply(self.machine().version(self.request(())?)).await?.messages)
    }

    pub async fn boot_id(&self) -> Result<String, CallError> {
        let request = machine::ReadRequest { path: "/proc/sys/kernel/random/boot_id".into() };
        let id = clip(&String::from_utf8_lossy(&bytes(self.machine().read(self.request(request)?)).await?));
        // A stream can be cut and still end well, and half a boot id would look like a reboot.
        if id.len() == 36 { Ok(id) } else { Err(CallError::BadReply("the boot id is incomplete".into())) }
    }

    /// The last `lines` lines of machined's log, or all that it still has.
    pub async fn machined_log(&self, lines: Option<usize>) -> Result<String, CallError> {
        let tail_lines = lines.and_then(|lines| lines.try_into().ok()).unwrap_or(-1);
        let request = machine::LogsRequest {
            namespace: "system".into(),
            id: "machined".into(),
            tail_lines,
            ..Default::default()
        };
        Ok(String::from_utf8_lossy(&bytes(self.machine().logs(self.request(request)?)).await?).into_owned())
    }

    pub async fn services(&self) -> Result<Vec<machine::ServiceInfo>, CallError> {
        Ok(only(reply(self.machine().service_list(self.request(())?)).await?.messages)?.services)
    }

    pub async fn etcd_status(&self) -> Result<machine::EtcdMemberStatus, CallError> {
        only(
            only(reply(self.machine().etcd_status(self.request(())?)).await?.messages)?
                .member_status
                .into_iter()
                .collect(),
        )
    }

    pub async fn etcd_members(&self) -> Result<Vec<machine::EtcdMember>, CallError> {
        let request = self.request(machine::EtcdMemberListRequest { query_local: true })?;
        Ok(only(reply(self.machine().etcd_member_list(request)).await?.messages)?.members)
    }

    /// The new leader's name, or nothing if the node did not lead.
    pub async fn forfeit_leadership(&self) -> Result<String, CallError> {
        let request = self.request(machine::EtcdForfeitLeadershipRequest {})?;
        Ok(clip(&only(self.machine().etcd_forfeit_leadership(request).await?.into_inner().messages)?.member))
    }

    pub async fn kubeconfig(&self) -> Result<Vec<u8>, CallError> {
        let packed = bytes(self.machine().kubeconfig(self.request(())?)).await?;
        // The archive has no end marker, so only its first entry can be read.
        let unpack = || {
            let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(packed.as_slice()));
            let mut kubeconfig = Vec::new();
            archive
                .entries()
                .ok()?
                .next()?
                .ok()?
                .take(yaml::MAX_BYTES as u64)
                .read_to_end(&mut kubeconfig)
                .ok()?;
            Some(kubeconfig)
        };
        unpack().ok_or_else(|| CallError::BadReply("the kubeconfig cannot be unpacked".into()))
    }

    /// Talos up to 1.12.
    pub async fn pull_unpinned(&self, image: &str, store: ContainerdInstance) -> Result<(), CallError> {
        let request = machine::ImagePullRequest { namespace: store.namespace, reference: image.into() };
        only(self.machine().image_pull(self.request(request)?).await?.into_inner().messages).map(drop)
    }

    /// Gives the name, pinned by digest, that the node keeps the image under.
    pub async fn pull(&self, image: &str, store: ContainerdInstance) -> Result<String, CallError> {
        let request = self
            .request(machine::ImageServicePullRequest { containerd: Some(store), image_ref: image.into() })?;
        let mut stream = ImageServiceClient::new((*self.channel).clone()).pull(request).await?.into_inner();
        while let Some(item) = stream.message().await? {
            if let Some(image_service_pull_response::Response::Name(name)) = item.response {
                return Ok(name);
            }
        }
        Err(CallError::BadReply("the pull ended without naming the image".into()))
    }

    /// Hanging up does not stop the installer.
    pub async fn install(
        &self,
        pulled: &str,
    ) -> Result<Streaming<machine::LifecycleServiceUpgradeResponse>, CallError> {
        let source = Some(machine::InstallArtifactsSource { image_name: pulled.into() });
        let request = self
            .request(machine::LifecycleServiceUpgradeRequest { containerd: Some(SYSTEM_IMAGES), source })?;
        Ok(LifecycleServiceClient::new((*self.channel).clone()).upgrade(request).await?.into_inner())
    }

    /// Why no install can begin, if so. Talos tests its lock before the image's name, so a call with an
    /// empty name finds out and installs nothing.
    pub async fn install_lock(&self) -> Result<Option<String>, CallError> {
        match quickly(async { Ok(self.install("").await?.message().await?) }).await {
            Err(error) if error.code() == Some(Code::InvalidArgument) => Ok(None),
            Err(error) if error.code() == Some(Code::FailedPrecondition) => Ok(Some(error.to_string())),
            Err(error) => Err(error),
            Ok(_) => Err(CallError::BadReply("the node accepted an installer without a name".into())),
        }
    }

    /// `preserve` stays off: installers from 1.8 never wipe, and later releases read it as `force`.
    pub async fn upgrade(&self, image: &str, force: bool) -> Result<(), CallError> {
        let request =
            self.request(machine::UpgradeRequest { image: image.into(), force, ..Default::default() })?;
        only(self.machine().upgrade(request).await?.into_inner().messages).map(drop)
    }

    /// The mode is always given, because its zero value reboots.
    pub async fn apply(
        &self,
        config: String,
        mode: machine::apply_configuration_request::Mode,
        try_for: Option<Duration>,
    ) -> Result<(), CallError> {
        let try_mode_timeout = try_for.and_then(|timeout| timeout.try_into().ok());
        let request = machine::ApplyConfigurationRequest {
            data: config.into_bytes(),
            mode: mode as i32,
            dry_run: false,
            try_mode_timeout,
        };
        reply(self.machine().apply_configuration(self.request(request)?)).await.map(drop)
    }

    pub async fn dry_run_try(&self, config: String) -> Result<(), CallError> {
        let request = machine::ApplyConfigurationRequest {
            data: config.into_bytes(),
            mode: machine::apply_configuration_request::Mode::Try as i32,
            dry_run: true,
            try_mode_timeout: None,
        };
        reply(self.machine().apply_configuration(self.request(request)?)).await.map(drop)
    }

    /// Whether there is such a folder, with anything in it.
    pub async fn has_files_in(&self, folder: &str) -> Result<bool, CallError> {
        let request = self.request(machine::ListRequest { root: folder.into() })?;
        let search = async {
            let mut files = self.machine().list(request).await?.into_inner();
            while let Some(file) = files.message().await? {
                if file.relative_name != "." {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match quickly(search).await {
            Err(error) if error.message().ends_with("no such file or directory") => Ok(false),
            found => found,
        }
    }

    pub async fn reboot(&self) -> Result<(), CallError> {
        only(reply(self.machine().reboot(self.request(machine::RebootRequest::default())?)).await?.messages)
            .map(drop)
    }
}
