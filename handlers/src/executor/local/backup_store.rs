//! Where backups lie, through object_store, and their encryption.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use driftlog_engine::{
    model::yaml,
    spec::{Bucket, SecretSource, Store},
};
use futures::TryStreamExt;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart, aws::AmazonS3Builder,
    local::LocalFileSystem, path::Path, prefix::PrefixStore,
};

use super::{LocalSteps, draft::Draft};
use crate::{
    clients::root_cause,
    files::{create_private_folder, without_stalling},
};

const AGE_HEADER: &[u8] = b"age-encryption.org/";
const PARTS_IN_FLIGHT: usize = 2;

pub(super) struct BackupStore {
    objects: Box<dyn ObjectStore>,
    /// For messages.
    pub place: String,
    folder: Option<PathBuf>,
    recipients: Vec<Box<dyn age::Recipient + Send + Sync>>,
    identity: Option<Vec<u8>>,
}

/// Nothing shows under its name until it is finished.
pub(super) struct Upload<'a> {
    vault: &'a BackupStore,
    sink: Sink,
    encrypting: Option<(age::stream::StreamWriter<Ciphertext>, Ciphertext)>,
}

enum Sink {
    Bucket(WriteMultipart),
    Folder(Draft),
}

#[derive(Clone, Default)]
struct Ciphertext(Arc<Mutex<Vec<u8>>>);

impl Ciphertext {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Write for Ciphertext {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LocalSteps {
    /// `create` makes a folder that is missing.
    pub(super) async fn vault(&self, store: &Store, create: bool) -> Result<BackupStore, String> {
        let recipients = store
            .age_recipients
            .iter()
            .map(|key| recipient(key).ok_or_else(|| format!("ageRecipients: `{key}` is no age public key")));
        let recipients = recipients.collect::<Result<_, _>>()?;
        let identity = match &store.age_identity {
            Some(source) => Some(self.text(source, "ageIdentity").await?),
            None => None,
        };
        if let Some(s3) = &store.s3 {
            let prefix = s3.prefix.as_deref().unwrap_or_default().trim_matches('/');
            let place = format!("s3://{}/{prefix}", s3.bucket).trim_end_matches('/').to_owned();
            let objects = Box::new(PrefixStore::new(self.bucket(s3).await?, prefix));
            return Ok(BackupStore { objects, place, folder: None, recipients, identity });
        }
        let folder = self.host.folder(store.path.as_deref().unwrap_or_default())?;
        Ok(BackupStore { recipients, identity, ..BackupStore::local(&folder, create).await? })
    }

    async fn text(&self, source: &SecretSource, key: &str) -> Result<Vec<u8>, String> {
        let place = self.host.resolve(&self.cluster, source, key);
        let bytes = place.read().await.map_err(|outage| outage.to_string())?;
        yaml::text(&bytes).map(|text| text.as_bytes().to_vec()).map_err(|error| format!("{place}: {error}"))
    }

    /// Keys are always given outright, so that the client never asks a metadata service for the machine's own.
    async fn bucket(&self, s3: &Bucket) -> Result<object_store::aws::AmazonS3, String> {
        let text = match &s3.credentials {
            Some(source) => {
                Some(String::from_utf8_lossy(&self.text(source, "credentials").await?).into_owned())
            }
            None => None,
        };
        let setting = |name: &str| match &text {
            None => Ok(self.host.environment(&name.to_uppercase())),
            Some(text) => {
                let pairs =
                    text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
                let mut values = pairs
                    .filter(|(key, _)| key.trim().eq_ignore_ascii_case(name))
                    .map(|(_, value)| value.trim().trim_matches(['"', '\'']).to_owned());
                match (values.next(), values.next()) {
                    (_, Some(_)) => Err(format!("s3.credentials has {name} twice; keep one profile")),
                    (only, None) => Ok(only),
                }
            }
        };
        let keys = setting("aws_access_key_id")?
            .zip(setting("aws_secret_access_key")?)
            .filter(|(id, secret)| id.bytes().chain(secret.bytes()).all(|byte| byte.is_ascii_graphic()));
        let (id, secret) =
            keys.ok_or("s3.credentials must give aws_access_key_id and aws_secret_access_key")?;
        _ = crate::clients::crypto().install_default();
        let is_plain = s3.endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        let client = ClientOptions::new()
            .with_allow_http(is_plain)
            .with_no_system_certificates(is_plain)
            .with_timeout_disabled()
            .with_read_timeout(Duration::from_secs(120));
        // The step has attempts of its own.
        let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_client_options(client)
            .with_retry(retry)
            .with_bucket_name(&s3.bucket)
            .with_region(s3.region.as_deref().unwrap_or("us-east-1"))
            .with_access_key_id(id)
            .with_secret_access_key(secret);
        if let Some(endpoint) = &s3.endpoint {
            builder = builder.with_endpoint(
                crate::clients::http::parse_url(endpoint)
                    .map_err(|why| format!("s3.endpoint: {why}"))?
                    .as_str()
                    .trim_end_matches('/'),
            );
        }
        if let Some(token) =
            setting("aws_session_token")?.filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            builder = builder.with_token(token);
        }
        builder.build().map_err(|error| root_cause(&error))
    }
}

impl BackupStore {
    pub async fn local(folder: &std::path::Path, create: bool) -> Result<Self, String> {
        let open = move |folder: &std::path::Path| {
            if create {
                create_private_folder(folder)?
            } else {
                fs::metadata(folder).map(drop)?
            };
            LocalFileSystem::new_with_prefix(folder).map_err(io::Error::other)
        };
        let place = folder.display().to_string();
        let objects =
            Box::new(without_stalling(folder, open).await.map_err(|error| format!("{place}: {error}"))?);
        Ok(Self { objects, place, folder: Some(folder.to_owned()), recipients: Vec::new(), identity: None })
    }

    fn explain_locally(&self, error: &io::Error) -> String {
        format!("{}: {error}", self.place)
    }

    /// A server's reply is not passed on whole: it can quote the request, and need not be S3's at all.
    fn explain(&self, error: &object_store::Error) -> String {
        let cause = crate::clients::causes(error).last().map(ToString::to_string).unwrap_or_default();
        let code = cause
            .split_once("<Code>")
            .and_then(|(_, rest)| rest.split_once('<'))
            .map(|(code, _)| format!("the server answers {code:.64}"));
        let status = cause
            .split_once("status code: ")
            .map(|(_, rest)| format!("the server answers with status {rest:.3}"));
        format!("{}: {}", self.place, code.or(status).unwrap_or(cause))
    }

    pub fn ending(&self) -> &'static str {
        if self.recipients.is_empty() { "" } else { ".age" }
    }

    /// In the order of their names.
    pub async fn names(&self) -> Result<Vec<String>, String> {
        let listed = self.objects.list_with_delimiter(None).await.map_err(|error| self.explain(&error))?;
        let mut names: Vec<String> = listed
            .objects
            .iter()
            .filter_map(|object| object.location.filename())
            .filter(|name| !name.starts_with('.'))
            .map(str::to_owned)
            .collect();
        names.sort();
        Ok(names)
    }

    pub async fn delete(&self, name: &str) -> Result<(), String> {
        self.objects.delete(&Path::from(name)).await.map_err(|error| self.explain(&error))
    }

    pub async fn upload(&self, name: &str) -> Result<Upload<'_>, String> {
        let mut encrypting = None;
        if !self.recipients.is_empty() {
            let (encryptor, ciphertext) = (
                age::Encryptor::with_recipients(self.recipients.iter().map(|key| &**key as _)),
                Ciphertext::default(),
            );
            let writer = encryptor.map_err(|error| error.to_string())?.wrap_output(ciphertext.clone());
            encrypting = Some((writer.map_err(|error| error.to_string())?, ciphertext));
        }
        let sink = match &self.folder {
            Some(folder) => Sink::Folder(
                Draft::create(folder, name, encrypting.is_some())
                    .await
                    .map_err(|error| self.explain_locally(&error))?,
            ),
            None => Sink::Bucket(WriteMultipart::new(
                self.objects.put_multipart(&Path::from(name)).await.map_err(|error| self.explain(&error))?,
            )),
        };
        Ok(Upload { vault: self, sink, encrypting })
    }

    /// Its plain contents, in a temporary file that has no name.
    pub async fn download(&self, name: &str, most_bytes: u64) -> Result<File, String> {
        let found = match self.objects.get(&Path::from(name)).await {
            Err(object_store::Error::NotFound { .. }) => {
                let newest = self.names().await?.into_iter().rev().take(3).collect::<Vec<_>>().join(", ");
                return Err(format!(
                    "{} has no `{name}`. The last there: {}",
                    self.place,
                    if newest.is_empty() { "none" } else { &newest }
                ));
            }
            found => found.map_err(|error| self.explain(&error))?,
        };
        let too_large = || format!("{name} is larger than the limit of {} MiB", most_bytes >> 20);
        if found.meta.size > most_bytes {
            return Err(too_large());
        }
        let local = |error: io::Error| format!("a temporary copy of {name}: {error}");
        let (mut chunks, mut file, mut size) = (found.into_stream(), tempfile::tempfile().map_err(local)?, 0);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| self.explain(&error))? {
            size += chunk.len() as u64;
            if size > most_bytes {
                return Err(too_large());
            }
            file.write_all(&chunk).map_err(local)?;
        }
        let identity = self.identity.clone();
        let decrypted = tokio::task::spawn_blocking(move || decrypt(file, identity.as_deref()))
            .await
            .map_err(io::Error::other)
            .flatten();
        decrypted.map_err(|error| format!("{name}: {error}"))
    }
}

#[allow(deprecated, reason = "most people's keys are X25519")]
fn recipient(key: &str) -> Option<Box<dyn age::Recipient + Send + Sync>> {
    let classic = key.parse::<age::x25519::Recipient>().ok().map(|key| Box::new(key) as _);
    classic.or_else(|| key.parse::<age::pq::Recipient>().ok().map(|key| Box::new(key) as _))
}

fn decrypt(mut file: File, identity: Option<&[u8]>) -> io::Result<File> {
    let mut start = Vec::new();
    file.rewind()?;
    (&file).take(AGE_HEADER.len() as u64).read_to_end(&mut start)?;
    file.rewind()?;
    if start != AGE_HEADER {
        return Ok(file);
    }
    let identity =
        identity.ok_or_else(|| io::Error::other("it is encrypted; give the source an ageIdentity"))?;
    let keys = age::IdentityFile::from_buffer(identity).ok().and_then(|keys| keys.into_identities().ok());
    let keys = keys.ok_or_else(|| io::Error::other("ageIdentity is no age private key"))?;
    let opened = age::Decryptor::new_buffered(BufReader::new(file))
        .and_then(|sealed| sealed.decrypt(keys.iter().map(|key| &**key as _)));
    let mut plain = tempfile::tempfile()?;
    let copied = io::copy(
        &mut opened.map_err(|error| io::Error::other(format!("it cannot be decrypted: {error}")))?,
        &mut plain,
    );
    copied.map_err(|error| io::Error::other(format!("it is cut off or damaged: {error}")))?;
    plain.rewind().map(|()| plain)
}

impl Upload<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        let Some((writer, ciphertext)) = &mut self.encrypting else { return self.store(bytes).await };
        writer.write_all(bytes).map_err(|error| error.to_string())?;
        let encrypted = ciphertext.take();
        self.store(&encrypted).await
    }

    async fn store(&mut self, bytes: &[u8]) -> Result<(), String> {
        match &mut self.sink {
            Sink::Folder(draft) => {
                draft.write(bytes).await.map_err(|error| self.vault.explain_locally(&error))
            }
            Sink::Bucket(parts) => {
                parts.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(|error| self.vault.explain(&error))?;
                parts.write(bytes);
                Ok(())
            }
        }
    }

    pub async fn finish(mut self) -> Result<(), String> {
        if let Some((writer, ciphertext)) = self.encrypting.take() {
            writer.finish().map_err(|error| error.to_string())?;
            self.store(&ciphertext.take()).await?;
        }
        match self.sink {
            Sink::Folder(draft) => draft.finish().await.map_err(|error| self.vault.explain_locally(&error)),
            Sink::Bucket(parts) => parts.finish().await.map(drop).map_err(|error| self.vault.explain(&error)),
        }
    }

    pub async fn abort(self) {
        if let Sink::Bucket(parts) = self.sink {
            _ = parts.abort().await;
        }
    }
}
