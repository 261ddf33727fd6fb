//! Pulling an installer image and running it.

use tokio::time::sleep;
use tonic::Status;

use super::{
    Machine,
    cmdline::ExtraArgs,
    component::{Component, tagged_version},
    disk::ImageStore,
    image::{self, Installer},
    release,
    sequence::{self, Sequence},
};
use crate::{
    Fault,
    world::{Gone, Handle},
};

pub(crate) struct InstallFailure {
    pub exit_code: i32,
    pub message: String,
}

impl Machine {
    /// An installer or a Kubernetes component. Gives its pinned name.
    pub fn pull(&mut self, store: ImageStore, reference: &str) -> Result<String, Status> {
        match image::kubernetes_repository(reference) {
            Some(_) => self.fetch(reference, image::pin_kubernetes(reference)),
            None => Ok(self.pull_installer(store, reference)?.pinned),
        }
    }

    pub fn pull_installer(&mut self, store: ImageStore, reference: &str) -> Result<Installer, Status> {
        let image = self.fetch_installer(reference)?;
        self.disk.images.entry((store, image.pinned.clone())).or_insert_with(|| image.clone());
        Ok(image)
    }

    pub(super) fn fetch_installer(&mut self, reference: &str) -> Result<Installer, Status> {
        let is_built =
            |image: &Installer| !self.factory.iter().any(|factory| factory.lacks(&image.flavour.repository));
        self.fetch(reference, Installer::find(reference).filter(is_built))
    }

    fn fetch<T>(&mut self, reference: &str, in_registry: Option<T>) -> Result<T, Status> {
        if self.has(Fault::PullFails) {
            let why = "unexpected status from the registry: 503 Service Unavailable";
            return Err(Status::unknown(format!("failed to pull image {reference:?}: {why}")));
        }
        let image = in_registry.ok_or_else(|| {
            Status::not_found(format!("failed to resolve reference {reference:?}: not found"))
        })?;
        if !self.record.pulls.iter().any(|pulled| pulled == reference) {
            self.record.pulls.push(reference.into());
            self.happenings.push("pull");
        }
        Ok(image)
    }

    pub fn begin_install(&mut self, image: &Installer) {
        self.record.installs.push(image.reference.clone());
        self.happenings.push("install");
    }

    pub fn finish_install(&mut self, image: &Installer, extra_args: ExtraArgs) -> Result<(), InstallFailure> {
        // Only the installers of 1.14 tell causes apart.
        let failure = |code, message| InstallFailure {
            exit_code: if image.version.minor >= 14 { code } else { 1 },
            message,
        };
        let config = &self.configs.active;
        let kubelet = tagged_version(&config.image(Component::Kubelet, self.version()));
        release::check_install(&image.version, self.version(), kubelet)
            .map_err(|why| failure(4, format!("pre-flight checks failed: {why}")))?;
        config
            .validate_for_installer(&image.version)
            .map_err(|why| failure(2, format!("machine configuration is invalid: {why}")))?;
        if self.strikes(Fault::InstallFailsOnce) || self.has(Fault::InstallFails) {
            return Err(failure(7, "failed to install bootloader: input/output error".into()));
        }
        self.disk.install(self.system_from(image, &self.configs.active, extra_args));
        self.boot.finished_installs += 1;
        self.record.way_back_lost |= self.boot.finished_installs > 1;
        Ok(())
    }
}

/// Installs as a step of a sequence, where a failure shows only as an event.
pub(crate) async fn run_in_sequence(
    node: &Handle,
    sequence: Sequence,
    actor: &str,
    image: &Installer,
) -> Result<(), Gone> {
    node.change(|machine| {
        machine.boot.journal.task(actor, "upgrade");
        machine.boot.journal.log(format_args!("performing upgrade via {:?}", image.reference));
        machine.begin_install(image);
    })?;
    sleep(node.world.timing.install).await;
    node.change(|machine| match machine.finish_install(image, ExtraArgs::Passed) {
        Ok(()) => machine.boot.fallback_key = Some(machine.disk.other_label()),
        Err(InstallFailure { exit_code, message }) => {
            machine.boot.journal.log(message);
            sequence::fail(
                machine,
                sequence,
                actor,
                &format!("task \"upgrade\" failed: exit code {exit_code}"),
            );
        }
    })
}
