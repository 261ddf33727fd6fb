//! TalosCluster: what one cluster should run, and how driftlog may change it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Credential, DataObject, DriftPolicy, HealthPolicy, Hooks, MachineConfigSource, RebootMode, RolloutPolicy,
    SchematicSource, SecretSource, Selector, Silence, SpecError, ensure, ensure_max_retry, gate::Gate,
    or_default, window::Window,
};
use crate::{
    config::Slot,
    model::{Role, Schematic, Span, Version, sha256_hex},
    talos::{Compatibility, Installer, Wanted},
};

/// The declared state of one Talos cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "!has(self.schematic) || !has(self.installer) || self.installer.endsWith(self.schematic)", "message": "schematic is not the one in the installer's name; give only one of the two"}, {"rule": "!has(oldSelf.identity) || (has(self.identity) && self.identity == oldSelf.identity)", "message": "identity cannot be changed; give another cluster another name"}]))]
pub struct ClusterSpec {
    /// The Talos release that every node should run. Left out, it is only recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talos_version: Option<Version>,
    /// The Kubernetes release that every component should run. Left out, it is only recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<Version>,
    /// The Image Factory schematic that every node should run. By default each keeps its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schematic: Option<Schematic>,
    /// The same, as the Image Factory's schematic file. driftlog works out its id and sends it to the factory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schematic_from: Option<SchematicSource>,
    /// The installer image without its tag. By default it follows from what each node runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installer: Option<Installer>,
    /// Names of kernel arguments that an upgrade may drop. A node that would lose any other is held.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub drop_kernel_args: Vec<String>,
    /// Other targets for some nodes. Where several match, the later one wins, field by field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "or_default")]
    #[schemars(length(max = 1000))]
    pub overrides: Vec<NodeOverride>,
    /// Talos credentials with the role os:admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talosconfig: Option<SecretSource>,
    /// Kubernetes credentials. By default they are asked from Talos.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<SecretSource>,
    /// Where the machine configs are declared. The operator finds them in labelled Secrets.
    #[serde(deserialize_with = "or_default")]
    pub machine_config: MachineConfigSource,
    /// What to do about drift.
    #[serde(deserialize_with = "or_default")]
    pub drift: DriftPolicy,
    /// No new node begins while this is true. A node in flight is finished.
    pub paused: bool,
    /// No FleetRollout gives it versions or waits for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// Credentials that lead to any other cluster are not used. `driftlog import` and `driftlog register` set it, and it cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The pace and the limits of a roll.
    #[serde(deserialize_with = "or_default")]
    pub rollout: RolloutPolicy,
    /// If there are any, a node begins only while one of them is open.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// Conditions in the cluster that must have held for rollout.settle before each node.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<Gate>,
    /// Jobs or commands around each operation and each node.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
    /// Alertmanager silences to hold while a node is drained or rebooted.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub silences: Vec<Silence>,
    /// Adds to driftlog's table of releases, or overrides it.
    #[serde(deserialize_with = "or_default")]
    pub compatibility: Compatibility,
    /// When a node counts as degraded.
    #[serde(deserialize_with = "or_default")]
    pub health: HealthPolicy,
    /// The credentials that driftlog may overwrite with renewed ones: talosconfig, kubeconfig.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub renew_credentials: Vec<Credential>,
    /// How long before their expiry those are renewed, and others are warned of.
    #[schemars(range(min = 1, max = 180))]
    pub pki_rotation_threshold_days: u16,
    /// How long finished operations and confirmed signals stay. The log keeps them for good.
    #[serde(rename = "operationTTL")]
    pub operation_ttl: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// The Talos cluster id; empty if its configs have none.
    pub talos: String,
    /// The uid of the namespace kube-system.
    pub kubernetes: String,
}

impl Default for ClusterSpec {
    fn default() -> Self {
        Self {
            talos_version: None,
            kubernetes_version: None,
            schematic: None,
            schematic_from: None,
            installer: None,
            drop_kernel_args: Vec::new(),
            overrides: Vec::new(),
            talosconfig: None,
            kubeconfig: None,
            machine_config: MachineConfigSource::default(),
            windows: Vec::new(),
            gates: Vec::new(),
            hooks: Hooks::default(),
            silences: Vec::new(),
            compatibility: Compatibility::default(),
            drift: DriftPolicy::default(),
            paused: false,
            pinned: false,
            identity: None,
            health: HealthPolicy::default(),
            renew_credentials: Vec::new(),
            pki_rotation_threshold_days: 30,
            rollout: RolloutPolicy::default(),
            operation_ttl: Span::seconds(6 * 3600),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.talosVersion) || has(self.schematic) || has(self.schematicFrom) || has(self.installer) || has(self.rebootMode)", "message": "set talosVersion, schematic, installer or rebootMode"}]))]
pub struct NodeOverride {
    /// The nodes that this is for.
    pub selector: Selector,
    /// Their Talos release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub talos_version: Option<Version>,
    /// Their schematic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schematic: Option<Schematic>,
    /// The same, as a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schematic_from: Option<SchematicSource>,
    /// How they reboot: default or powercycle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot_mode: Option<RebootMode>,
    /// Their installer image without its tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installer: Option<Installer>,
}

impl ClusterSpec {
    const MAX_OVERRIDES: usize = 1000;

    /// The Talos version, schematic and installer for one node, after the overrides. `target` replaces
    /// `talosVersion`. Returns `None` if the answer depends on labels that cannot be read.
    pub(crate) fn wanted(
        &self,
        target: Option<&Version>,
        name: &str,
        role: Role,
        labels: Option<&BTreeMap<String, String>>,
    ) -> Option<Wanted> {
        let mut wanted = Wanted::default();
        wanted.lay_over(&target.or(self.talos_version.as_ref()).cloned(), &self.schematic, &self.installer);
        for NodeOverride { selector, talos_version, schematic, installer, .. } in &self.overrides {
            if selector.matches(name, role, labels)? {
                wanted.lay_over(talos_version, schematic, installer);
            }
        }
        Some(wanted)
    }

    /// While labels cannot be read, a power cycle that may be for this node counts, since it works everywhere.
    pub(crate) fn reboot_mode(
        &self,
        name: &str,
        role: Role,
        labels: Option<&BTreeMap<String, String>>,
    ) -> RebootMode {
        let overridden = self.overrides.iter().rev().find_map(|rule| {
            let mode = rule.reboot_mode?;
            rule.selector
                .matches(name, role, labels)
                .unwrap_or(mode == RebootMode::Powercycle)
                .then_some(mode)
        });
        overridden.unwrap_or(self.rollout.reboot_mode)
    }

    /// The ConfigMaps and Secrets that hold patches and schematics.
    pub fn data_objects(&self) -> BTreeSet<DataObject> {
        let patches = self.machine_config.patch_sources().filter_map(|(_, source)| source.object());
        let schematics =
            self.overrides.iter().flat_map(|rule| &rule.schematic_from).chain(&self.schematic_from);
        patches.chain(schematics.filter_map(SchematicSource::object)).collect()
    }

    pub(crate) fn renewal_lead(&self) -> Span {
        Span::seconds(u64::from(self.pki_rotation_threshold_days) * 86_400)
    }

    fn targets(&self) -> impl PartialEq + Serialize {
        (&self.talos_version, &self.kubernetes_version, &self.schematic, &self.installer, &self.overrides)
    }

    pub(crate) fn has_targets_of(&self, other: &Self) -> bool {
        self.targets() == other.targets()
    }

    pub(crate) fn hash_of_targets(&self) -> String {
        sha256_hex(serde_json::to_vec(&self.targets()).unwrap_or_default())
    }

    pub(crate) fn talos_versions(&self) -> impl Iterator<Item = &Version> {
        self.talos_version.iter().chain(self.overrides.iter().filter_map(|rule| rule.talos_version.as_ref()))
    }

    /// The version that is declared for the nodes which get the config in `slot`, as far as names and roles tell.
    pub(crate) fn talos_for(&self, slot: &Slot) -> Option<&Version> {
        let is_for_all = |selector: &Selector| {
            !selector.reads_labels()
                && match slot {
                    Slot::Class(role) => selector.names.is_empty() && selector.role == Some(*role),
                    Slot::Node(name) => selector.names.contains(name),
                }
        };
        let rules = self.overrides.iter().rev().filter(|rule| is_for_all(&rule.selector));
        rules.filter_map(|rule| rule.talos_version.as_ref()).chain(&self.talos_version).next()
    }

    /// Pairs of the Talos version in `older` and in this spec: the cluster's, and each override selector's.
    pub(crate) fn moves_from<'a>(
        &'a self,
        older: &'a Self,
    ) -> impl Iterator<Item = (&'a Version, &'a Version)> {
        let selectors = self.overrides.iter().chain(&older.overrides).map(|rule| Some(&rule.selector));
        selectors.chain([None]).filter_map(move |selector| {
            let version = |spec: &'a Self| {
                let rules = spec.overrides.iter().rev().filter(|rule| Some(&rule.selector) == selector);
                rules.filter_map(|rule| rule.talos_version.as_ref()).chain(&spec.talos_version).next()
            };
            version(older).zip(version(self))
        })
    }

    pub fn validate(&self) -> Result<(), SpecError> {
        ensure_max_retry(self.rollout.max_retry, "rollout.maxRetry")?;
        ensure(self.rollout.drain_timeout > Span::default(), "rollout.drainTimeout", "must be more than 0s")?;
        ensure(self.rollout.node_timeout > Span::default(), "rollout.nodeTimeout", "must be more than 0s")?;
        for (field, source) in [("talosconfig", &self.talosconfig), ("kubeconfig", &self.kubeconfig)] {
            source.iter().try_for_each(|source| source.validate(field))?;
        }
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', ' ']);
        ensure(
            self.drop_kernel_args.iter().all(is_name),
            "dropKernelArgs",
            "takes only names, without `=` and a value",
        )?;
        let mut reboot_modes =
            self.overrides.iter().filter_map(|rule| rule.reboot_mode).chain([self.rollout.reboot_mode]);
        ensure(
            !self.rollout.staged_install || reboot_modes.all(|mode| mode == RebootMode::Default),
            "rollout.stagedInstall",
            "always ends with a kexec, so `rebootMode: powercycle` would not help. Set the sysctl kernel.kexec_load_disabled instead",
        )?;
        self.health.validate()?;
        self.machine_config.validate()?;
        self.drift.validate()?;
        self.validate_schematic_sources()?;
        ensure(
            (1..=180).contains(&self.pki_rotation_threshold_days),
            "pkiRotationThresholdDays",
            "must be 1 to 180",
        )?;
        ensure(
            self.kubeconfig.is_some() || !self.renew_credentials.contains(&Credential::Kubeconfig),
            "renewCredentials",
            "names the kubeconfig, and none is given",
        )?;
        self.hooks.validate()?;
        Silence::validate_all(&self.silences)?;

        self.compatibility.validate().map_err(SpecError::at("compatibility".into()))?;
        for (index, window) in self.windows.iter().enumerate() {
            window.validate().map_err(SpecError::at(format!("windows[{index}]")))?;
        }
        for (index, gate) in self.gates.iter().enumerate() {
            gate.validate().map_err(SpecError::at(format!("gates[{index}]")))?;
        }
        let most = format!("has more than the limit of {} entries", Self::MAX_OVERRIDES);
        ensure(self.overrides.len() <= Self::MAX_OVERRIDES, "overrides", &most)?;
        ensure(self.rollout.exclude.len() <= Self::MAX_OVERRIDES, "rollout.exclude", &most)?;
        for (index, selector) in self.rollout.exclude.iter().enumerate() {
            let field = format!("rollout.exclude[{index}]");
            ensure(*selector != Selector::default(), &field, "needs names, role or matchLabels")?;
        }
        validate_image("", self.talos_version.as_ref(), &self.schematic, &self.installer)?;
        for (index, rule) in self.overrides.iter().enumerate() {
            let at = format!("overrides[{index}].");
            rule.selector.validate(&format!("{at}selector"))?;
            let sets = rule.talos_version.is_some()
                || rule.schematic.is_some()
                || rule.schematic_from.is_some()
                || rule.installer.is_some()
                || rule.reboot_mode.is_some();
            ensure(
                sets,
                &format!("{at}selector"),
                "selects nodes but sets no talosVersion, schematic, installer or rebootMode",
            )?;
            let talos = rule.talos_version.as_ref().or(self.talos_version.as_ref());
            validate_image(&at, talos, &rule.schematic, &rule.installer)?;
        }
        Ok(())
    }
}

fn validate_image(
    at: &str,
    talos: Option<&Version>,
    schematic: &Option<Schematic>,
    installer: &Option<Installer>,
) -> Result<(), SpecError> {
    let Some(installer) = installer else { return Ok(()) };
    let agree = schematic.as_ref().is_none_or(|schematic| installer.schematic() == Some(&schematic.0));
    ensure(
        agree,
        &format!("{at}schematic"),
        "is not the one in the installer's name; give only one of the two",
    )?;
    let published = talos.is_none_or(|talos| installer.is_published_for(talos));
    ensure(
        published,
        &format!("{at}installer"),
        "is not published from Talos 1.14; use an Image Factory installer",
    )
}
