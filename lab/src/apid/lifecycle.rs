//! machine.ImageService and machine.LifecycleService, which came with Talos 1.13.

use driftlog_proto::{
    common::{ContainerDriver, ContainerdInstance, ContainerdNamespace},
    machine::{
        image_service_pull_layer_progress::Status as LayerStatus,
        image_service_pull_response::Response as Pulled, image_service_server::ImageService,
        lifecycle_service_install_progress::Response as Progress, lifecycle_service_server::LifecycleService,
        *,
    },
};
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
    stream,
};
use serde_json::json;
use tonic::{Request, Response, Status};

use super::{
    Api,
    machine::unless_lost,
    routing::{ADMIN, Call, Failure, OPERATOR, Replies, connection_lost},
};
use crate::{
    Fault,
    machine::{Machine, cmdline::ExtraArgs, config::SYSTEM_DISK, disk::ImageStore, image::Installer},
    world::{Gone, Handle},
};

pub(super) const SYSTEM_STORE: ImageStore = (ContainerDriver::Containerd, ContainerdNamespace::NsSystem);

pub(super) fn image_store(
    driver: ContainerDriver,
    namespace: ContainerdNamespace,
) -> Result<ImageStore, Status> {
    match namespace {
        ContainerdNamespace::NsUnknown => {
            Err(Status::invalid_argument("invalid containerd namespace NS_UNKNOWN"))
        }
        _ => Ok((driver, namespace)),
    }
}

fn store_of(instance: Option<ContainerdInstance>) -> Result<ImageStore, Status> {
    let instance = instance.unwrap_or_default();
    image_store(instance.driver(), instance.namespace())
}

fn require_service(machine: &Machine, name: &str) -> Result<(), Status> {
    if machine.version().minor >= 13 {
        return Ok(());
    }
    Err(Status::unimplemented(format!("unknown service machine.{name}")))
}

#[tonic::async_trait]
impl ImageService for Api {
    type PullStream = Replies<ImageServicePullResponse>;

    async fn pull(
        &self,
        request: Request<ImageServicePullRequest>,
    ) -> Result<Response<Self::PullStream>, Status> {
        Call::new(&request, OPERATOR)?.one_streaming(|node| pull(node, request.get_ref())).await
    }
}

#[tonic::async_trait]
impl LifecycleService for Api {
    type UpgradeStream = Replies<LifecycleServiceUpgradeResponse>;

    async fn upgrade(
        &self,
        request: Request<LifecycleServiceUpgradeRequest>,
    ) -> Result<Response<Self::UpgradeStream>, Status> {
        Call::new(&request, ADMIN)?.one_streaming(|node| upgrade(node, request.get_ref())).await
    }
}

fn pull(
    node: &Handle,
    request: &ImageServicePullRequest,
) -> Result<Replies<ImageServicePullResponse>, Failure> {
    let pinned = node.change(|machine| {
        require_service(machine, "ImageService")?;
        machine.pull(store_of(request.containerd)?, &request.image_ref)
    })??;
    let layer = |status: LayerStatus| {
        let progress = ImageServicePullLayerProgress { status: status.into(), ..Default::default() };
        Pulled::PullProgress(ImageServicePullProgress {
            layer_id: "installer".into(),
            progress: Some(progress),
        })
    };
    let replies =
        [layer(LayerStatus::Downloading), layer(LayerStatus::ExtractComplete), Pulled::Name(pinned)];
    Ok(stream::iter(replies).map(|reply| Ok(ImageServicePullResponse { response: Some(reply) })).boxed())
}

fn upgrade(
    node: &Handle,
    request: &LifecycleServiceUpgradeRequest,
) -> Result<Replies<LifecycleServiceUpgradeResponse>, Failure> {
    let (listener, progress) = unbounded();
    node.change(|machine| {
        let image = admit(machine, request)?;
        machine.boot.lifecycle_busy = true;
        machine.begin_install(&image);
        let listener = Listener(listener);
        listener.say(machine, format!("running Talos installer v{}", image.version));
        let loses_log = machine.strikes(Fault::LogLost);
        if loses_log {
            listener.cut();
            machine.boot.journal.rotate_log();
        }
        node.spawn(|node| install(node, image, listener, loses_log));
        unless_lost(machine, ())
    })??;
    let reply = |progress| LifecycleServiceUpgradeResponse {
        progress: Some(LifecycleServiceInstallProgress { response: Some(progress) }),
    };
    Ok(progress.map(move |progress| progress.map(reply)).boxed())
}

fn logs_json(machine: &Machine) -> bool {
    machine.version().minor >= 14
}

/// The order of these checks shows: an empty name tells whether an installer runs.
fn admit(machine: &mut Machine, request: &LifecycleServiceUpgradeRequest) -> Result<Installer, Status> {
    require_service(machine, "LifecycleService")?;
    if machine.boot.lifecycle_busy {
        return Err(Status::failed_precondition("another installation/upgrade is already in progress"));
    }
    let name = request.source.as_ref().map_or("", |source| &source.image_name);
    if name.is_empty() {
        return Err(Status::invalid_argument("installer image name is required"));
    }
    let line = match logs_json(machine) {
        true => format!(
            "starting upgrade {}",
            json!({"service": "lifecycle", "installer_image": name, "disk": SYSTEM_DISK})
        ),
        false => format!("starting upgrade: installer_image={name}, disk={SYSTEM_DISK}"),
    };
    machine.boot.journal.log(line);
    let failed = |why: &str| Status::internal(format!("upgrade failed: {why}"));
    let store = store_of(request.containerd).map_err(|status| failed(status.message()))?;
    let image = machine.disk.images.get(&(store, name.into())).cloned();
    image.ok_or_else(|| failed(&format!("installer image {name:?} not found in containerd store")))
}

async fn install(node: Handle, image: Installer, listener: Listener, loses_log: bool) -> Result<(), Gone> {
    tokio::time::sleep(node.world.timing.install).await;
    let exit_code = node.change(|machine| {
        let (exit_code, last_words, verdict) = match machine.finish_install(&image, ExtraArgs::Dropped) {
            Ok(()) => (0, format!("installation of v{} complete", image.version), "completed successfully"),
            Err(failure) => (failure.exit_code, format!("Error: {}", failure.message), "failed"),
        };
        listener.say(machine, last_words);
        let line = match logs_json(machine) {
            true => format!(
                "upgrade {} {}",
                verdict.trim_end_matches(" successfully"),
                json!({"service": "lifecycle", "exit_code": exit_code})
            ),
            false => format!("upgrade {verdict}: exit_code={exit_code}"),
        };
        machine.boot.journal.log(line);
        if loses_log {
            machine.boot.journal.rotate_log();
        }
        machine.boot.lifecycle_busy = false;
        exit_code
    })?;
    listener.send(Ok(Progress::ExitCode(exit_code)));
    Ok(())
}

/// The caller's end of an install, which goes on whether or not the caller is still there.
struct Listener(UnboundedSender<Result<Progress, Status>>);

impl Listener {
    fn send(&self, item: Result<Progress, Status>) {
        let _ = self.0.unbounded_send(item);
    }

    fn say(&self, machine: &mut Machine, message: String) {
        machine.boot.journal.log(format_args!("upgrade progress {{\"message\": {message:?}}}"));
        self.send(Ok(Progress::Message(message)));
    }

    fn cut(&self) {
        self.send(Err(connection_lost()));
        self.0.close_channel();
    }
}
