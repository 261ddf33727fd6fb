//! Checks an etcd snapshot, and starts a control plane on it.

use std::{
    fs::File,
    io::{Read, Seek},
};

use driftlog_engine::{model::Cause, model::NodeId, spec::Store};
use driftlog_proto::common::Data;
use sha2::{Digest, Sha256};
use tonic::Code;

use super::LocalSteps;
use crate::clients::talos::probe::boot_state;
use crate::executor::attempt::{StepError, failed, failed_or_cut, refused, waiting};

#[derive(Debug, thiserror::Error)]
#[error("the backup is cut off or damaged: its checksum does not match")]
pub(super) struct Damaged;

/// Twice the most that etcd advises.
const MAX_BYTES: u64 = 16 << 30;
const CHUNK_BYTES: u64 = 256 << 10;
const HASH_BYTES: usize = 32;

/// A snapshot is a database of whole pages, and then its SHA-256. A stream that was cut can still end well.
#[derive(Default)]
pub(super) struct Checksum {
    hasher: Sha256,
    tail: Vec<u8>,
    size: u64,
}

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.tail.extend(bytes);
        self.hasher.update(self.tail.drain(..self.tail.len().saturating_sub(HASH_BYTES)).as_slice());
    }

    /// Its size.
    pub fn verify(self) -> Result<u64, Damaged> {
        let is_whole = self.size > 512
            && self.size % 512 == HASH_BYTES as u64
            && self.hasher.finalize()[..] == self.tail;
        is_whole.then_some(self.size).ok_or(Damaged)
    }
}

/// A read that fails ends it early, which the checksum shows on either side.
fn chunks<F: std::borrow::Borrow<File>>(file: F) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        file.borrow().take(CHUNK_BYTES).read_to_end(&mut chunk).ok().filter(|read| *read > 0).map(|_| chunk)
    })
}

impl LocalSteps {
    pub(super) async fn checked_snapshot(
        &self,
        store: &Store,
        name: &str,
    ) -> Result<(File, String), StepError> {
        let file = self
            .backup_store(store, false)
            .await
            .map_err(failed)?
            .download(name, MAX_BYTES)
            .await
            .map_err(failed)?;
        let checking = tokio::task::spawn_blocking(move || {
            let mut checksum = Checksum::default();
            chunks(&file).for_each(|chunk| checksum.add(&chunk));
            (file, checksum.verify())
        });
        let (mut file, verdict) = checking.await.map_err(failed)?;
        let size = verdict.map_err(|why| refused(Cause::at(name, why)))?;
        file.rewind().map_err(failed)?;
        Ok((file, format!("{name} has {size} bytes, and its checksum matches")))
    }

    pub(super) async fn recover(
        &self,
        store: &Store,
        name: &str,
        address: &str,
        machine: &NodeId,
    ) -> Result<String, StepError> {
        let (file, _) = self.checked_snapshot(store, name).await?;
        let look = self.talos.read(Some(address), |node| async {
            Ok((boot_state(&node).await?.id, node.etcd_service().await?.state, node))
        });
        let node = match look.await.map_err(waiting)? {
            (id, ..) if id != *machine => {
                return Err(failed(format!("another machine answers at {address}")));
            }
            (_, state, node) if state == "Preparing" => node,
            _ => return Ok("the node's etcd no longer waits for data".into()),
        };
        let data = chunks(file).map(|bytes| Data { bytes, ..Data::default() });
        node.upload_snapshot(futures::stream::iter(data)).await.map_err(failed_or_cut)?;
        match node.bootstrap_from_snapshot().await {
            // It has yet to get the time.
            Err(error) if error.code() == Some(Code::FailedPrecondition) => Err(waiting(error)),
            Err(error) if error.code() != Some(Code::AlreadyExists) => Err(failed_or_cut(error)),
            _ => Ok("Talos is restoring etcd from the snapshot".into()),
        }
    }
}
