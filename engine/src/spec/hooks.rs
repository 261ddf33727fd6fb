//! Commands or Jobs that run before and after each operation and each node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EnvFromSource, EnvVar, SpecError, ensure, or_default};
use crate::model::Span;

/// Each may run more than once, so it must be safe to repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Hooks {
    /// Before an operation's first node, and again when it goes on after a stop, a pause or a closed window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_operation: Option<Hook>,
    /// When an operation ends, fails, is cancelled, pauses or runs out of its window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_operation: Option<Hook>,
    /// Before a node is rebooted, given a config, or given a new kubelet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_node: Option<Hook>,
    /// After that, however it went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_node: Option<Hook>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["image"]))]
pub struct Hook {
    /// The operator runs the hook as a Job with this image. Not for `driftlog run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The program and its arguments. No shell reads them. In a Job, the image's entrypoint by default.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// More environment variables, as in a container.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps whose keys become variables, as in a container. Only for a hook with an image.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvFromSource>,
    /// The Job's ServiceAccount, which the chart's hooks.serviceAccounts must list. By default one without rights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// The deadline of each attempt.
    #[serde(default = "five_minutes")]
    pub timeout: Span,
}

fn five_minutes() -> Span {
    Span::seconds(300)
}

impl Hook {
    /// The Secrets that its variables come from.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let keys =
            self.env.iter().filter_map(|variable| variable.value_from.as_ref()?.secret_key_ref.as_ref());
        let whole = self.env_from.iter().filter_map(|source| source.secret_ref.as_ref());
        keys.map(|key| key.name.as_str()).chain(whole.map(|secret| secret.name.as_str()))
    }

    fn validate_env(&self, field: &str) -> Result<(), SpecError> {
        const NEEDS_IMAGE: &str = "works only in the operator, for a hook with an image";
        for (index, EnvVar { name, value, value_from }) in self.env.iter().enumerate() {
            let at = format!("{field}.env[{index}]");
            ensure(!name.is_empty() && !name.contains(['=', '\0']), &at, "needs a name without `=`")?;
            ensure(
                !name.starts_with("DRIFTLOG_"),
                &at,
                "has a name that begins with DRIFTLOG_, which driftlog sets",
            )?;
            if let Some(source) = value_from {
                let given = [
                    value.is_some(),
                    source.secret_key_ref.is_some(),
                    source.config_map_key_ref.is_some(),
                    source.field_ref.is_some(),
                ];
                let has_one_source = value.is_none() && given.iter().filter(|given| **given).count() == 1;
                ensure(
                    has_one_source,
                    &at,
                    "needs exactly one of value, secretKeyRef, configMapKeyRef and fieldRef",
                )?;
                ensure(self.image.is_some(), &format!("{at}.valueFrom"), NEEDS_IMAGE)?;
            }
        }
        self.env_from.iter().enumerate().try_for_each(|(index, source)| {
            let at = format!("{field}.envFrom[{index}]");
            ensure(
                source.secret_ref.is_some() != source.config_map_ref.is_some(),
                &at,
                "needs exactly one of secretRef and configMapRef",
            )?;
            ensure(self.image.is_some(), &at, NEEDS_IMAGE)
        })
    }
}

impl Hooks {
    /// Each with its field's name.
    pub fn all(&self) -> impl Iterator<Item = (String, &Hook)> {
        let Self { before_operation, after_operation, before_node, after_node } = self;
        let hooks = [
            ("beforeOperation", before_operation),
            ("afterOperation", after_operation),
            ("beforeNode", before_node),
            ("afterNode", after_node),
        ];
        hooks.into_iter().filter_map(|(field, hook)| Some((format!("hooks.{field}"), hook.as_ref()?)))
    }

    pub(super) fn validate(&self) -> Result<(), SpecError> {
        self.all().try_for_each(|(field, hook)| {
            ensure(hook.image.is_some() || !hook.command.is_empty(), &field, "needs a command or an image")?;
            ensure(
                hook.image.is_some() || hook.service_account_name.is_none(),
                &field,
                "has a serviceAccountName but no image",
            )?;
            hook.validate_env(&field)?;
            ensure(hook.timeout > Span::default(), &field, "needs a timeout of more than 0s")
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
