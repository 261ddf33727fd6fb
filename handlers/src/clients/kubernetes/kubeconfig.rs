//! Finds, reads and writes kubeconfigs. They are read like every other YAML file, and not by kube's own parser.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use driftlog_engine::model::{clip, yaml};
use kube::config::Kubeconfig;

use crate::files::read_bounded;

#[derive(Debug, thiserror::Error)]
pub(crate) enum KubeconfigError {
    #[error(transparent)]
    Yaml(#[from] yaml::YamlError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("{}", clip(&.0.to_string()))]
    Invalid(#[source] Box<kube::config::KubeconfigError>),
    #[error("it has a `proxy-url`, and driftlog connects only directly")]
    Proxy,
    #[error("it runs a command or reads a file, which only a kubeconfig on your own disk may do")]
    NotOnDisk,
    #[error("there is no kubeconfig at $KUBECONFIG or ~/.kube/config")]
    NotFound,
    #[error("{0}: {1}")]
    InFile(PathBuf, #[source] Box<Self>),
}

impl From<kube::config::KubeconfigError> for KubeconfigError {
    fn from(error: kube::config::KubeconfigError) -> Self {
        Self::Invalid(error.into())
    }
}

/// `path` is where the kubeconfig is on disk. One from anywhere else may not run commands or read files.
pub(super) fn parse(bytes: &[u8], path: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    let mut documents = yaml::secret_documents::<Kubeconfig>(bytes)?.into_iter();
    let first = documents.next().ok_or(KubeconfigError::Empty)?;
    let mut config = documents.try_fold(first, Kubeconfig::merge)?;
    let clusters = config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let mut files = Vec::from_iter(clusters.map(|cluster| &mut cluster.certificate_authority));
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        if path.is_none() && (user.exec.is_some() || user.auth_provider.is_some()) {
            return Err(KubeconfigError::NotOnDisk);
        }
        files.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
        // As in kubectl, a command without a slash is looked for on PATH.
        let command = user.exec.as_mut().map(|exec| &mut exec.command);
        files.extend(command.filter(|command| command.as_ref().is_some_and(|command| command.contains('/'))));
    }
    for file in files.into_iter().flatten() {
        let folder = path.ok_or(KubeconfigError::NotOnDisk)?.with_file_name("");
        *file = folder.join(&file).to_string_lossy().into();
    }
    Ok(config)
}

/// A person's own kubeconfig: the one at `path`, or else the one that kubectl would find.
pub(crate) fn of_caller(path: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    if let Some(path) = path {
        return read(path).map_err(|why| KubeconfigError::InFile(path.to_owned(), why.into()));
    }
    match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => merge_files(env::split_paths(&paths).collect()),
        None => merge_files(Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config")))),
    }
}

fn read(path: &Path) -> Result<Kubeconfig, KubeconfigError> {
    parse(&read_bounded(path)?, Some(path))
}

/// As in kubectl, the first file that sets a value wins, and a file that is missing or empty sets none.
fn merge_files(paths: Vec<PathBuf>) -> Result<Kubeconfig, KubeconfigError> {
    let mut merged = None::<Kubeconfig>;
    for path in paths {
        match read(&path) {
            Ok(next) => merged = Some(merged.unwrap_or_default().merge(next)?),
            Err(KubeconfigError::Empty) => {}
            Err(KubeconfigError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
            Err(why) => return Err(KubeconfigError::InFile(path, why.into())),
        }
    }
    merged.ok_or(KubeconfigError::NotFound)
}

pub(super) fn refuse_proxy(config: &Kubeconfig) -> Result<(), KubeconfigError> {
    let proxy = || {
        let context =
            config.contexts.iter().find(|named| Some(&named.name) == config.current_context.as_ref());
        let current = &context?.context.as_ref()?.cluster;
        config.clusters.iter().find(|named| named.name == *current)?.cluster.as_ref()?.proxy_url.as_ref()
    };
    if proxy().is_some_and(|url| !url.is_empty()) { Err(KubeconfigError::Proxy) } else { Ok(()) }
}

pub(crate) fn with_one_context(cluster: serde_json::Value, user: serde_json::Value) -> String {
    let name = "driftlog";
    let kubeconfig = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    });
    kubeconfig.to_string()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    const ON_DISK: &str = "/home/ann/kubeconfig";

    #[test]
    fn only_a_kubeconfig_on_disk_may_run_commands_or_read_files() {
        let on_disk = Some(Path::new(ON_DISK));
        for user in
            [json!({"exec": {"command": "id"}}), json!({"tokenFile": "token"}), json!({"client-key": "key"})]
        {
            let text = with_one_context(json!({}), user);
            assert!(matches!(parse(text.as_bytes(), None), Err(KubeconfigError::NotOnDisk)), "{text}");
            assert!(parse(text.as_bytes(), on_disk).is_ok(), "{text}");
        }
        let text = with_one_context(json!({"certificate-authority": "ca.crt"}), json!({}));
        let cluster = parse(text.as_bytes(), on_disk).unwrap().clusters.remove(0).cluster.unwrap();
        assert_eq!(cluster.certificate_authority.unwrap(), "/home/ann/ca.crt");
    }

    #[test]
    fn a_plugin_with_a_relative_path_is_beside_the_kubeconfig() {
        for (written, run) in
            [("bin/login", "/home/ann/bin/login"), ("/bin/login", "/bin/login"), ("login", "login")]
        {
            let text = with_one_context(json!({}), json!({"exec": {"command": written}}));
            let user = parse(text.as_bytes(), Some(Path::new(ON_DISK))).unwrap().auth_infos.remove(0);
            assert_eq!(user.auth_info.unwrap().exec.unwrap().command.unwrap(), run);
        }
    }

    #[test]
    fn a_list_of_files_is_merged_as_kubectl_merges_it() {
        let dir = tempfile::tempdir().unwrap();
        let merge = |names: &[&str]| merge_files(names.iter().map(|name| dir.path().join(name)).collect());
        for (name, text) in [
            ("empty", ""),
            ("first", "\u{feff}current-context: first\r\n"),
            ("second", &with_one_context(json!({}), json!({}))),
            ("broken", "users: [{name: a, user: hunter2}]"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let merged = merge(&["missing", "empty", "first", "second"]).unwrap();
        assert_eq!((merged.current_context.as_deref(), merged.clusters.len()), (Some("first"), 1));
        assert!(matches!(merge(&["missing", "empty"]), Err(KubeconfigError::NotFound)));
        let refusal = merge(&["second", "broken"]).unwrap_err().to_string();
        assert!(refusal.contains("broken: not the expected YAML at line 1") && !refusal.contains("hunter2"));
    }

    #[test]
    fn a_proxy_is_refused_rather_than_ignored() {
        let text = with_one_context(json!({"proxy-url": "socks5://proxy.test"}), json!({}));
        assert!(matches!(refuse_proxy(&parse(text.as_bytes(), None).unwrap()), Err(KubeconfigError::Proxy)));
    }
}
