//! EtcdMaintenance, MachineConfigBackup and MachineConfigRestore, and where backups are kept.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ClusterRef, SecretSource, SpecError, ensure, or_default,
    window::{Cron, Zone},
};

/// Where backups lie.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["s3"]))]
pub struct Store {
    /// A folder, relative to the cluster file. Not for the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub path: Option<String>,
    /// A bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<Bucket>,
    /// Of a destination: encrypt to these age public keys.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub age_recipients: Vec<String>,
    /// Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unencrypted: bool,
    /// Of a source: the age private key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_identity: Option<SecretSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Bucket {
    /// Its name.
    pub bucket: String,
    /// A folder in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The server's URL; Amazon's by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// us-east-1 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside the operator, the environment by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<SecretSource>,
}

impl Store {
    /// Why no backup may be saved here, if so. This is not a validation error, because that would reject
    /// a whole cluster file that an earlier release accepted.
    pub fn refusal(&self) -> Option<&'static str> {
        (self.s3.is_some() && self.age_recipients.is_empty() && !self.unencrypted).then_some(
            "a backup holds all of the cluster's secrets, and would go to S3 unencrypted. Give \
             `destination.ageRecipients` (--age-recipient), or allow it with `destination.unencrypted: true` \
             (--unencrypted)",
        )
    }

    fn validate(&self, field: &str) -> Result<(), SpecError> {
        let within = |inner: &str| format!("{field}.{inner}");
        ensure(self.path.is_some() != self.s3.is_some(), field, "needs either a path or s3")?;
        ensure(
            field == "destination" || self.age_recipients.is_empty(),
            &within("ageRecipients"),
            "is for a destination; a source takes ageIdentity",
        )?;
        ensure(
            field == "source" || self.age_identity.is_none(),
            &within("ageIdentity"),
            "is for a source; a destination takes ageRecipients",
        )?;
        ensure(
            self.age_recipients.iter().all(|key| key.starts_with("age1")),
            &within("ageRecipients"),
            "must be public keys, which begin with age1",
        )?;
        ensure(
            !self.unencrypted
                || (field == "destination" && self.s3.is_some() && self.age_recipients.is_empty()),
            &within("unencrypted"),
            "is only for a destination in S3 that has no ageRecipients",
        )?;
        self.age_identity.iter().try_for_each(|identity| identity.validate(&within("ageIdentity")))?;
        let Some(s3) = &self.s3 else { return Ok(()) };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        ensure(
            !s3.bucket.is_empty() && s3.bucket.chars().all(is_plain),
            &within("s3.bucket"),
            "must be the bucket's name alone",
        )?;
        ensure(
            s3.region.iter().all(|region| region.chars().all(is_plain)),
            &within("s3.region"),
            "is no region's name",
        )?;
        let is_url = |url: &String| {
            (url.starts_with("https://") || url.starts_with("http://")) && !url.contains(['@', '?', '#'])
        };
        ensure(
            s3.endpoint.iter().all(is_url),
            &within("s3.endpoint"),
            "must be an http:// or https:// URL without a password or a query",
        )?;
        s3.credentials.iter().try_for_each(|credentials| credentials.validate(&within("s3.credentials")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EtcdAction {
    Backup,
    Restore,
    Defrag,
}

/// Saves etcd, restores it, or defragments its members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EtcdSpec {
    /// The cluster. Left out inside a MaintenanceBundle.
    #[serde(default, skip_serializing_if = "ClusterRef::is_unset")]
    pub cluster_ref: ClusterRef,
    /// backup, restore or defrag.
    pub operation: EtcdAction,
    /// For backup: where it goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<Store>,
    /// Repeats it: five crontab fields, or @daily and its kin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Cron>,
    /// The IANA time zone of the schedule; UTC by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Zone>,
    /// How many of its newest backups stay; all by default. A schedule deletes only the backups that it made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub keep: Option<u32>,
    /// For backup: take one before every upgrade, and otherwise only by the schedule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub before_upgrade: bool,
    /// For restore: where the snapshot lies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Store>,
    /// For restore: the snapshot's name there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
    /// For restore: the cluster's name. Every control plane's EPHEMERAL partition is wiped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirm: Option<String>,
    /// For restore: control planes that are dead for good, and are not waited for.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub lost_nodes: Vec<String>,
    /// For restore: go on although workloads keep data on a control plane. That data is lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wipe_volumes: bool,
    /// For restore: do it although an earlier document did the very same. Without this, a renamed document does not run again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub run_again: bool,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

fn validate_repeats(
    schedule: &Option<Cron>,
    timezone: &Option<Zone>,
    keep: Option<u32>,
) -> Result<(), SpecError> {
    ensure(schedule.is_some() || timezone.is_none(), "timezone", "needs a schedule")?;
    ensure(keep != Some(0), "keep", "must be 1 or more")
}

fn validate_name(name: &str) -> Result<(), SpecError> {
    ensure(
        !name.is_empty() && !name.contains('/'),
        "backup",
        "must be a name without a folder; the folder goes in the source",
    )
}

impl EtcdSpec {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        use EtcdAction::{Backup, Restore};
        for (field, is_set, of, is_needed) in [
            ("destination", self.destination.is_some(), Backup, true),
            ("schedule", self.schedule.is_some(), Backup, false),
            ("keep", self.keep.is_some(), Backup, false),
            ("beforeUpgrade", self.before_upgrade, Backup, false),
            ("source", self.source.is_some(), Restore, true),
            ("backup", self.backup.is_some(), Restore, true),
            ("confirm", self.confirm.is_some(), Restore, true),
            ("wipeVolumes", self.wipe_volumes, Restore, false),
            ("runAgain", self.run_again, Restore, false),
            ("lostNodes", !self.lost_nodes.is_empty(), Restore, false),
        ] {
            ensure(!is_set || of == self.operation, field, "is not for this operation")?;
            ensure(is_set || of != self.operation || !is_needed, field, "is needed for this operation")?;
        }
        let why = format!(
            "must be the cluster's name, `{}`: a restore wipes etcd on every control plane",
            self.cluster_ref.name
        );
        ensure(self.confirm.iter().all(|typed| *typed == self.cluster_ref.name), "confirm", &why)?;
        validate_repeats(&self.schedule, &self.timezone, self.keep)?;
        self.backup.iter().try_for_each(|name| validate_name(name))?;
        self.destination.iter().try_for_each(|store| store.validate("destination"))?;
        self.source.iter().try_for_each(|store| store.validate("source"))
    }
}

/// Saves the nodes' machine configs as one archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConfigBackupSpec {
    /// The cluster. Left out inside a MaintenanceBundle.
    #[serde(default, skip_serializing_if = "ClusterRef::is_unset")]
    pub cluster_ref: ClusterRef,
    /// Where it goes.
    pub destination: Store,
    /// Names of Kubernetes Nodes; all by default.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// Repeats it: five crontab fields, or @daily and its kin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Cron>,
    /// The IANA time zone of the schedule; UTC by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Zone>,
    /// How many of its newest backups stay; all by default. A schedule deletes only the backups that it made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub keep: Option<u32>,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

impl ConfigBackupSpec {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        validate_repeats(&self.schedule, &self.timezone, self.keep)?;
        self.destination.validate("destination")
    }
}

/// Brings nodes' machine configs back to those in a backup, as a sync would.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConfigRestoreSpec {
    /// The cluster. Left out inside a MaintenanceBundle.
    #[serde(default, skip_serializing_if = "ClusterRef::is_unset")]
    pub cluster_ref: ClusterRef,
    /// Where the backup lies.
    pub source: Store,
    /// Its name there.
    pub backup: String,
    /// Names of Kubernetes Nodes; by default all that it has.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// Guarded changes that it may make, exactly as the refusal names them.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// Do it although an earlier document did the very same. Without this, a renamed document does not run again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub run_again: bool,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

impl ConfigRestoreSpec {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        validate_name(&self.backup)?;
        self.source.validate("source")
    }
}
