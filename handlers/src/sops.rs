//! Runs the `sops` program. What it decrypts passes only through pipes.

use std::{collections::BTreeMap, io, path::Path, process::Stdio, sync::Mutex, time::Duration};

use driftlog_engine::{
    config::is_encrypted,
    model::{clip, yaml},
};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::files::lock;

/// Long enough for a key service, and for a person to touch a hardware key.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The most texts that are remembered, so that a daemon does not keep every earlier version of a file.
const REMEMBERED: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum SopsError {
    #[error("it needs the program sops, which cannot be run: {0}")]
    Start(#[from] io::Error),
    #[error("sops did not end within {} seconds", TIMEOUT.as_secs())]
    Timeout,
    #[error("sops failed: {0}")]
    Failed(String),
}

/// The plain text of an encrypted file. Any other file comes back as it is.
pub async fn decrypt(bytes: Vec<u8>) -> Result<Vec<u8>, SopsError> {
    // Credentials are read before each use, and every decryption can be a call to a key service.
    static DECRYPTED: Mutex<BTreeMap<Vec<u8>, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if !is_encrypted(&bytes) {
        return Ok(bytes);
    }
    if let Some(plain) = lock(&DECRYPTED).get(&bytes) {
        return Ok(plain.clone());
    }
    let format = format_of(&bytes);
    let mut sops = Command::new("sops");
    sops.args(["--decrypt", "--input-type", format, "--output-type", format, "/dev/stdin"]);
    let plain = run(sops, &bytes).await?;
    let mut decrypted = lock(&DECRYPTED);
    if decrypted.len() >= REMEMBERED {
        decrypted.clear();
    }
    decrypted.insert(bytes, plain.clone());
    Ok(plain)
}

/// Which keys to encrypt. It is always given, because a rule in `.sops.yaml` may be meant for other kinds of file.
pub const EVERYTHING: &str = ".*";
pub const SECRET_DATA: &str = "^(data|stringData)$";

/// Encrypts YAML for the recipients that `.sops.yaml` or the environment gives a file at `path`.
pub async fn encrypt(path: &Path, plain: &[u8], keys: &str) -> Result<Vec<u8>, SopsError> {
    let (path, mut sops) = (std::path::absolute(path)?, Command::new("sops"));
    sops.args(["--encrypt", "--encrypted-regex", keys, "--input-type", "yaml", "--output-type", "yaml"]);
    sops.arg("--filename-override").arg(&path).arg("/dev/stdin");
    // sops looks for `.sops.yaml` from its working folder upwards.
    sops.current_dir(path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(".")));
    run(sops, plain).await
}

/// The encrypted YAML file `old` with new contents, for the same recipients.
///
/// Only `sops edit` can do that. It keeps the plain text in a private temporary file while it runs.
pub async fn edit(old: &[u8], plain: &[u8]) -> Result<Vec<u8>, SopsError> {
    let folder = tempfile::tempdir()?;
    let (copy, editor, mut sops) =
        (folder.path().join("patch.yaml"), r#"sh -c 'cat > "$0"'"#, Command::new("sops"));
    std::fs::write(&copy, old)?;
    sops.arg(&copy).current_dir(&folder).env("SOPS_EDITOR", editor).env("EDITOR", editor);
    run(sops, plain).await?;
    Ok(std::fs::read(copy)?)
}

/// Whether every new value in this file would be encrypted. A rule can have sops encrypt only some keys.
pub fn is_fully_encrypted(bytes: &[u8]) -> bool {
    let documents = yaml::secret_documents::<serde_json::Value>(bytes).unwrap_or_default();
    let rules = documents.first().and_then(|document| document["sops"].as_object());
    let limits = |(rule, value): (&String, &serde_json::Value)| {
        rule.contains("encrypted_")
            && rule != "unencrypted_suffix"
            && !(rule == "encrypted_regex" && value == EVERYTHING)
    };
    rules.is_some_and(|rules| !rules.iter().any(limits))
}

/// sops takes a file without an ending, such as `talosconfig`, for binary, and stores it as JSON under `data`.
fn format_of(bytes: &[u8]) -> &'static str {
    match serde_json::from_slice::<BTreeMap<String, serde::de::IgnoredAny>>(bytes) {
        Ok(fields) if fields.keys().eq(["data", "sops"]) => "binary",
        Ok(_) => "json",
        Err(_) => "yaml",
    }
}

async fn run(mut sops: Command, input: &[u8]) -> Result<Vec<u8>, SopsError> {
    sops.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut sops = sops.env_remove("DRIFTLOG_WEBHOOK").kill_on_drop(true).spawn()?;
    let pipe = sops.stdin.take();
    let feeding = async move {
        if let Some(mut pipe) = pipe {
            // If sops ends early, its own message says why.
            _ = pipe.write_all(input).await;
        }
    };
    let ended = tokio::time::timeout(TIMEOUT, async { tokio::join!(feeding, sops.wait_with_output()).1 });
    let output = ended.await.map_err(|_| SopsError::Timeout)??;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(SopsError::Failed(clip(
        said.lines().find(|line| !line.trim().is_empty()).unwrap_or("it gave no reason"),
    )))
}
