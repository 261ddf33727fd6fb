//! The settings that Talos accepts unchecked, and that decide how a machine boots.

use semver::Version;
use serde_json::Value;

use super::{Config, list, spelling};

const CRI_CUSTOMIZATION: &str = "/etc/cri/conf.d/20-customization.part";

/// The encryption keys of a volume, each with its slot. A plain volume has none.
pub(crate) type Keys = Vec<Value>;

impl Config {
    pub fn extra_kernel_args(&self) -> Vec<String> {
        list(&self.machine()["install"]["extraKernelArgs"]).iter().map(spelling).collect()
    }

    /// Whether the installer of that version gives GRUB the command line that is built into the image.
    pub fn grub_uses_uki_cmdline(&self, installer: &Version) -> bool {
        let is_asked_for = self.machine()["install"]["grubUseUKICmdline"] == true;
        installer.minor >= 12 && (is_asked_for || !self.document("UnattendedInstallConfig").is_null())
    }

    /// An installer also checks the install section, which a running node does not.
    pub fn validate_for_installer(&self, installer: &Version) -> Result<(), String> {
        self.validate(installer)?;
        if self.grub_uses_uki_cmdline(installer) && !self.extra_kernel_args().is_empty() {
            return Err("install.extraKernelArgs and install.grubUseUKICmdline can't be used together".into());
        }
        Ok(())
    }

    pub fn disables_kexec(&self) -> bool {
        self.sysctl_is_on("kernel.kexec_load_disabled")
    }

    /// `volume` is `STATE` or `EPHEMERAL`.
    pub fn encryption_keys(&self, volume: &str) -> Keys {
        let documents = self.documents("VolumeConfig").filter(|document| document["name"] == volume);
        let in_document =
            documents.map(|document| &document["encryption"]).find(|settings| !settings.is_null());
        let settings = in_document.unwrap_or(&self.machine()["systemDiskEncryption"][volume.to_lowercase()]);
        list(&settings["keys"]).to_vec()
    }

    /// Why the boot fails when it writes `machine.files`.
    pub fn file_error(&self, talos: &Version) -> Option<String> {
        let files = list(&self.machine()["files"]);
        if talos.minor < 14 && files.iter().filter(|file| file["path"] == CRI_CUSTOMIZATION).count() > 1 {
            return Some(format!("{CRI_CUSTOMIZATION} already exists"));
        }
        files.iter().find_map(|file| {
            let (operation, path) = (spelling(&file["op"]), spelling(&file["path"]));
            let is_manifest =
                path.rsplit_once('/').is_some_and(|(dir, _)| dir == "/etc/kubernetes/manifests");
            let is_in_var = path.trim_start_matches('/').split('/').next() == Some("var");
            match operation.as_str() {
                "append" | "overwrite" => None,
                "create" if is_in_var || is_manifest || path == CRI_CUSTOMIZATION => None,
                "create" => Some(format!("create operation not allowed outside of /var: {path:?}")),
                _ => Some(format!("unknown operation for file {path:?}: {operation:?}")),
            }
        })
    }
}
