//! Reads and sets the images of the installer and the Kubernetes components, in v1alpha1 or in their own documents.

use super::{
    Config,
    node::{Node, Scalar},
};
use crate::model::{Component, Image, Schematic};

impl Component {
    /// Its section of the v1alpha1 document.
    pub(super) fn section(self) -> &'static str {
        match self {
            Self::Installer => "machine.install",
            Self::Kubelet => "machine.kubelet",
            Self::ApiServer => "cluster.apiServer",
            Self::ControllerManager => "cluster.controllerManager",
            Self::Scheduler => "cluster.scheduler",
            Self::Proxy => "cluster.proxy",
        }
    }

    /// The document that can take that section's place from Talos 1.14.
    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Installer => "UnattendedInstallConfig",
            Self::Kubelet => "KubeletConfig",
            Self::ApiServer => "KubeAPIServerConfig",
            Self::ControllerManager => "KubeControllerManagerConfig",
            Self::Scheduler => "KubeSchedulerConfig",
            Self::Proxy => "KubeProxyConfig",
        }
    }

    fn image_in_section(self) -> String {
        format!("{}.image", self.section())
    }

    fn image_in_document(self) -> &'static str {
        if self == Self::Installer { "installer.image" } else { "image" }
    }
}

impl Config {
    pub fn image(&self, of: Component) -> Option<&str> {
        let (position, field) = self.image_place(of);
        position.map_or(&self.v1alpha1, |position| &self.others[position]).body.text_at(&field)
    }

    /// Whether a control plane with this config renders kube-proxy.
    pub(crate) fn renders_proxy(&self) -> bool {
        let is = |body: &Node, field: &str, value: &str| {
            body.text_at(field).is_some_and(|text| text.eq_ignore_ascii_case(value))
        };
        !is(&self.v1alpha1.body, "cluster.proxy.disabled", "true")
            && !self.of_kind(Component::Proxy.kind()).any(|body| is(body, "enabled", "false"))
    }

    /// Sets the image in the document that owns it, and changes nothing else.
    pub fn with_image(&self, of: Component, image: &str) -> Config {
        let mut config = self.clone();
        config.set_image(of, Some(image));
        config
    }

    /// This config at the versions that `live` has, so that applying it moves no version.
    ///
    /// - Where both set an image, the tag and digest are `live`'s and the rest is this config's. The
    ///   digest is dropped if this config names another image, such as another schematic or the `-fat`
    ///   kubelet, because it would go on selecting the old one. A mirror is not another image.
    /// - Where only `live` sets a Kubernetes image, that image stays.
    /// - Where `live` sets none, the node runs its Talos's default, which no config reveals. The image
    ///   stays unset, and its declared name takes effect once an upgrade has pinned a version.
    /// - An installer that only one side sets is ordinary config: setting it installs nothing.
    pub fn with_versions_of(&self, live: &Config) -> Config {
        let mut config = self.clone();
        for component in Component::ALL {
            match (self.image(component), live.image(component)) {
                (Some(own), Some(live)) => {
                    let image = Image::of(own, component).at_version_of(&Image::of(live, component));
                    config.set_image(component, Some(&image));
                }
                (_, live) if component != Component::Installer => config.set_image(component, live),
                _ => {}
            }
        }
        config
    }

    /// Like [`Config::with_versions_of`], for an `older` declaration, which may leave out images that the node has.
    pub(crate) fn with_tags_of(&self, older: &Config) -> Config {
        let mut config = self.with_versions_of(older);
        for component in
            Component::ALL.into_iter().filter(|of| self.image(*of).is_some() != older.image(*of).is_some())
        {
            config.set_image(component, self.image(component));
        }
        config
    }

    fn set_image(&mut self, of: Component, image: Option<&str>) {
        if self.image(of) == image {
            return;
        }
        let (position, field) = self.image_place(of);
        let document = position.map_or(&mut self.v1alpha1, |position| &mut self.others[position]);
        match image {
            Some(image) => document.body.set_at(&field, Node::Scalar(Scalar::string(image))),
            None => drop(document.body.remove_at(&field)),
        }
    }

    /// The owner's position among the other documents, or `None` for v1alpha1, and the field in it.
    fn image_place(&self, of: Component) -> (Option<usize>, String) {
        let in_v1alpha1 = self.v1alpha1.body.text_at(&of.image_in_section()).is_some();
        let owner = self.others.iter().position(|document| {
            document.id.kind == of.kind()
                && (!in_v1alpha1 || document.body.text_at(of.image_in_document()).is_some())
        });
        (owner, owner.map_or_else(|| of.image_in_section(), |_| of.image_in_document().to_owned()))
    }
}

impl<'a> Image<'a> {
    fn of(image: &'a str, component: Component) -> Self {
        let image = Self::parse(image);
        if component == Component::Kubelet { image.with_flavour_apart() } else { image }
    }

    fn at_version_of(&self, live: &Self) -> String {
        let tag = live.tag.map(|tag| format!(":{tag}{}", self.flavour));
        let is_same_image = self.flavour == live.flavour && self.artifact() == live.artifact();
        let digest =
            live.digest.filter(|_| is_same_image || tag.is_none()).map(|digest| format!("@{digest}"));
        format!("{}{}{}", self.repository, tag.unwrap_or_default(), digest.unwrap_or_default())
    }

    /// The part of the name that is the same in every mirror: its last segment, or two if the last is a schematic.
    fn artifact(&self) -> Vec<&'a str> {
        let is_schematic = |part: &str| part.parse::<Schematic>().is_ok();
        let parts = self.repository.rsplit('/');
        let count = if parts.clone().next().is_some_and(is_schematic) { 2 } else { 1 };
        parts.take(count).collect()
    }
}
