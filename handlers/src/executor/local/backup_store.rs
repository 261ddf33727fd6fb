//! Stores backups in a folder or a bucket, and encrypts them with age.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use driftlog_engine::{
    model::Cause,
    model::yaml,
    spec::{Bucket, SecretSource, Store},
};
use futures::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt, WriteMultipart, aws::AmazonS3, local::LocalFileSystem, path::Path,
    prefix::PrefixStore,
};

use super::{LocalSteps, draft::Draft};
use crate::{
    clients::s3,
    files::{create_private_folder, without_stalling},
};

const AGE_HEADER: &[u8] = b"age-encryption.org/";
const PARTS_IN_FLIGHT: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error("ageRecipients: `{0}` is not an age public key")]
    Recipient(String),
    #[error(transparent)]
    Credentials(#[from] driftlog_engine::decide::Outage),
    #[error(transparent)]
    Folder(tower::BoxError),
    #[error(transparent)]
    S3(#[from] s3::S3Error),
    #[error("{place}: {}", s3::describe(source))]
    Objects { place: String, source: object_store::Error },
    #[error("{place}: {source}")]
    Io { place: String, source: io::Error },
    #[error(transparent)]
    Stream(#[from] io::Error),
    #[error(transparent)]
    Encrypt(#[from] age::EncryptError),
    #[error("{place} has no `{name}`. Its last files are: {}", if newest.is_empty() { "none" } else { newest })]
    Missing { place: String, name: String, newest: String },
    #[error("{0} is larger than the limit of {mib} MiB", mib = .1 >> 20)]
    TooLarge(String, u64),
    #[error("{0} is cut off, or is not a backup of machine configs")]
    NoConfigs(String),
}

pub(super) struct BackupStore {
    objects: Box<dyn ObjectStore>,
    /// For messages.
    pub place: String,
    folder: Option<PathBuf>,
    recipients: Vec<Box<dyn age::Recipient + Send + Sync>>,
    identity: Option<String>,
}

/// Nothing shows under its name until it is finished.
pub(super) struct Upload<'a> {
    store: &'a BackupStore,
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
    pub(super) async fn backup_store(&self, store: &Store, create: bool) -> Result<BackupStore, StoreError> {
        let recipients = store
            .age_recipients
            .iter()
            .map(|key| recipient(key).ok_or_else(|| StoreError::Recipient(key.clone())));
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
        let folder =
            self.host.folder(store.path.as_deref().unwrap_or_default()).map_err(StoreError::Folder)?;
        Ok(BackupStore { recipients, identity, ..BackupStore::local(&folder, create).await? })
    }

    async fn text(&self, source: &SecretSource, key: &str) -> Result<String, StoreError> {
        let place = self.host.resolve(&self.cluster, source, key);
        let bytes = place.read().await?;
        let text = yaml::text(&bytes).map_err(|error| place.unusable(error))?;
        Ok(text.to_string())
    }

    async fn bucket(&self, bucket: &Bucket) -> Result<AmazonS3, StoreError> {
        let credentials = match &bucket.credentials {
            Some(source) => Some(self.text(source, "credentials").await?),
            None => None,
        };
        Ok(s3::connect(bucket, credentials.as_deref(), |name| self.host.environment(name))?)
    }
}

impl BackupStore {
    pub async fn local(folder: &std::path::Path, create: bool) -> Result<Self, StoreError> {
        let open = move |folder: &std::path::Path| {
            if create {
                create_private_folder(folder)?
            } else {
                fs::metadata(folder).map(drop)?
            };
            LocalFileSystem::new_with_prefix(folder).map_err(io::Error::other)
        };
        let place = folder.display().to_string();
        let objects = Box::new(
            without_stalling(folder, open)
                .await
                .map_err(|source| StoreError::Io { place: place.clone(), source })?,
        );
        Ok(Self { objects, place, folder: Some(folder.to_owned()), recipients: Vec::new(), identity: None })
    }

    fn explain_locally(&self, source: io::Error) -> StoreError {
        StoreError::Io { place: self.place.clone(), source }
    }

    fn explain(&self, source: object_store::Error) -> StoreError {
        StoreError::Objects { place: self.place.clone(), source }
    }

    pub fn ending(&self) -> &'static str {
        if self.recipients.is_empty() { "" } else { ".age" }
    }

    /// In the order of their names.
    pub async fn names(&self) -> Result<Vec<String>, StoreError> {
        let listed = self.objects.list_with_delimiter(None).await.map_err(|error| self.explain(error))?;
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

    pub async fn delete(&self, name: &str) -> Result<(), StoreError> {
        self.objects.delete(&Path::from(name)).await.map_err(|error| self.explain(error))
    }

    pub async fn upload(&self, name: &str) -> Result<Upload<'_>, StoreError> {
        let mut encrypting = None;
        if !self.recipients.is_empty() {
            let (encryptor, ciphertext) = (
                age::Encryptor::with_recipients(self.recipients.iter().map(|key| &**key as _)),
                Ciphertext::default(),
            );
            let writer = encryptor?.wrap_output(ciphertext.clone());
            encrypting = Some((writer?, ciphertext));
        }
        let sink = match &self.folder {
            Some(folder) => Sink::Folder(
                Draft::create(folder, name, encrypting.is_some())
                    .await
                    .map_err(|error| self.explain_locally(error))?,
            ),
            None => Sink::Bucket(WriteMultipart::new(
                self.objects.put_multipart(&Path::from(name)).await.map_err(|error| self.explain(error))?,
            )),
        };
        Ok(Upload { store: self, sink, encrypting })
    }

    /// Its plain contents, in a temporary file that has no name.
    pub async fn download(&self, name: &str, max_bytes: u64) -> Result<File, StoreError> {
        let found = match self.objects.get(&Path::from(name)).await {
            Err(object_store::Error::NotFound { .. }) => {
                let newest = self.names().await?.into_iter().rev().take(3).collect::<Vec<_>>().join(", ");
                return Err(StoreError::Missing { place: self.place.clone(), name: name.into(), newest });
            }
            found => found.map_err(|error| self.explain(error))?,
        };
        let too_large = || StoreError::TooLarge(name.to_owned(), max_bytes);
        if found.meta.size > max_bytes {
            return Err(too_large());
        }
        let local = |source| StoreError::Io { place: format!("a temporary copy of {name}"), source };
        let (mut chunks, mut file, mut size) = (found.into_stream(), tempfile::tempfile().map_err(local)?, 0);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| self.explain(error))? {
            size += chunk.len() as u64;
            if size > max_bytes {
                return Err(too_large());
            }
            file.write_all(&chunk).map_err(local)?;
        }
        let identity = self.identity.clone();
        let decrypted = tokio::task::spawn_blocking(move || decrypt(file, identity.as_deref()))
            .await
            .map_err(io::Error::other)
            .flatten();
        decrypted.map_err(|source| StoreError::Io { place: name.to_owned(), source })
    }
}

#[allow(deprecated, reason = "most people's keys are X25519")]
fn recipient(key: &str) -> Option<Box<dyn age::Recipient + Send + Sync>> {
    let classic = key.parse::<age::x25519::Recipient>().ok().map(|key| Box::new(key) as _);
    classic.or_else(|| key.parse::<age::pq::Recipient>().ok().map(|key| Box::new(key) as _))
}

fn decrypt(mut file: File, identity: Option<&str>) -> io::Result<File> {
    let mut start = Vec::new();
    file.rewind()?;
    (&file).take(AGE_HEADER.len() as u64).read_to_end(&mut start)?;
    file.rewind()?;
    if start != AGE_HEADER {
        return Ok(file);
    }
    let identity = identity
        .ok_or_else(|| io::Error::other("the backup is encrypted; give the source an ageIdentity"))?;
    let keys =
        age::IdentityFile::from_buffer(identity.as_bytes()).ok().and_then(|keys| keys.into_identities().ok());
    let keys = keys.ok_or_else(|| io::Error::other("ageIdentity is not an age private key"))?;
    let opened = age::Decryptor::new_buffered(BufReader::new(file))
        .and_then(|sealed| sealed.decrypt(keys.iter().map(|key| &**key as _)));
    let mut plain = tempfile::tempfile()?;
    let copied = io::copy(
        &mut opened.map_err(|error| io::Error::other(Cause::at("the backup cannot be decrypted", error)))?,
        &mut plain,
    );
    copied.map_err(|error| io::Error::other(Cause::at("the backup is cut off or damaged", error)))?;
    plain.rewind().map(|()| plain)
}

impl Upload<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        let Some((writer, ciphertext)) = &mut self.encrypting else { return self.store(bytes).await };
        writer.write_all(bytes)?;
        let encrypted = ciphertext.take();
        self.store(&encrypted).await
    }

    async fn store(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        match &mut self.sink {
            Sink::Folder(draft) => {
                draft.write(bytes).await.map_err(|error| self.store.explain_locally(error))
            }
            Sink::Bucket(parts) => {
                parts.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(|error| self.store.explain(error))?;
                parts.write(bytes);
                Ok(())
            }
        }
    }

    pub async fn finish(mut self) -> Result<(), StoreError> {
        if let Some((writer, ciphertext)) = self.encrypting.take() {
            writer.finish()?;
            self.store(&ciphertext.take()).await?;
        }
        match self.sink {
            Sink::Folder(draft) => draft.finish().await.map_err(|error| self.store.explain_locally(error)),
            Sink::Bucket(parts) => parts.finish().await.map(drop).map_err(|error| self.store.explain(error)),
        }
    }

    pub async fn abort(self) {
        if let Sink::Bucket(parts) = self.sink {
            _ = parts.abort().await;
        }
    }
}
