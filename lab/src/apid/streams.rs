//! The streaming calls of MachineService.

use std::{collections::BTreeMap, future::ready, io::Write, time::Duration};

use driftlog_proto::{
    common::Data,
    machine::{Event, EventsRequest, FileInfo, LogsRequest},
};
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, stream};
use tonic::Status;

use super::{
    etcd::require_control_plane,
    routing::{Failure, Replies},
};
use crate::{machine::journal, pki::YEAR, world::Handle};

const CHUNK: usize = 1024;

/// Chunks end anywhere, not at the ends of lines.
pub(super) fn chunked(bytes: &[u8]) -> Replies<Data> {
    let chunks: Vec<_> =
        bytes.chunks(CHUNK).map(|chunk| Ok(Data { metadata: None, bytes: chunk.into() })).collect();
    stream::iter(chunks).boxed()
}

pub(super) fn events(node: &Handle, request: &EventsRequest) -> Result<Replies<Event>, Failure> {
    let EventsRequest { tail_events, tail_id, tail_seconds, with_actor_id } = request.clone();
    if [tail_events != 0, !tail_id.is_empty(), tail_seconds != 0].iter().filter(|set| **set).count() > 1 {
        return Err(Status::unknown("only one of tail_events, tail_id and tail_seconds can be set").into());
    }
    let (past, future) = node.change(|machine| {
        let feed = &mut machine.boot.journal.events;
        let past: Vec<_> = if !tail_id.is_empty() {
            let last_seen = feed.history().iter().position(|(_, event)| event.id == tail_id);
            feed.history().iter().skip(last_seen.map_or(0, |position| position + 1)).cloned().collect()
        } else if let Ok(seconds @ 1..) = u64::try_from(tail_seconds) {
            feed.history()
                .iter()
                .filter(|(at, _)| at.elapsed() <= Duration::from_secs(seconds))
                .cloned()
                .collect()
        } else {
            feed.tail(tail_events).cloned().collect()
        };
        (past, feed.follow())
    })?;
    let events = stream::iter(past).chain(future).map(|(_, event)| event);
    let wanted =
        events.filter(move |event| ready(with_actor_id.is_empty() || event.actor_id == with_actor_id));
    let greeting = Event { id: journal::event_id(), ..Default::default() };
    Ok(stream::iter([greeting]).chain(wanted).map(Ok).boxed())
}

pub(super) fn logs(node: &Handle, request: &LogsRequest) -> Result<Replies<Data>, Failure> {
    if request.namespace != "system" || request.id != "machined" {
        return Err(Status::unknown(format!("log {:?} was not registered", request.id)).into());
    }
    let (past, future) = node.change(|machine| {
        let lines = &mut machine.boot.journal.lines;
        let past: String = lines.tail(request.tail_lines).map(String::as_str).collect();
        (past, request.follow.then(|| lines.follow()))
    })?;
    let future = stream::iter(future).flatten().flat_map(|line| chunked(line.as_bytes()));
    Ok(chunked(past.as_bytes()).chain(future).boxed())
}

pub(super) fn file(node: &Handle, path: &str) -> Result<Replies<Data>, Failure> {
    let contents = node.read(|machine| match path {
        "/proc/sys/kernel/random/boot_id" => Some(format!("{}\n", machine.boot.id)),
        "/proc/cmdline" => Some(format!("{}\n", machine.cmdline().join(" "))),
        _ => machine.configs.booted.file(path),
    })?;
    let contents =
        contents.ok_or_else(|| Status::not_found(format!("stat {path}: no such file or directory")))?;
    Ok(chunked(contents.as_bytes()))
}

/// The folder itself, and then what is directly in it. The only files are those that the config has made.
pub(super) fn folder(node: &Handle, root: &str) -> Result<Replies<FileInfo>, Failure> {
    let (root, paths) =
        (root.trim_end_matches('/'), node.read(|machine| machine.configs.booted.file_paths())?);
    let inside = paths.iter().filter_map(|path| path.strip_prefix(root)?.strip_prefix('/'));
    let entries: BTreeMap<&str, bool> =
        inside.map(|path| path.split_once('/').map_or((path, false), |(folder, _)| (folder, true))).collect();
    if entries.is_empty() {
        return Err(Status::unknown(format!("lstat {root}: no such file or directory")).into());
    }
    let describe = |(relative, is_dir): (&str, bool)| {
        let name = if relative == "." { root.to_owned() } else { format!("{root}/{relative}") };
        Ok(FileInfo { metadata: None, name, is_dir, relative_name: relative.to_owned() })
    };
    Ok(stream::iter(Vec::from_iter([(".", true)].into_iter().chain(entries).map(describe))).boxed())
}

pub(super) fn kubeconfig(node: &Handle) -> Result<Replies<Data>, Failure> {
    node.read(|machine| require_control_plane(machine, "kubeconfig"))??;
    let text = node.world.access.kubeconfig(node.world.proxy_door.address(), YEAR);
    let text = text.map_err(|error| Status::internal(error.to_string()))?;
    Ok(chunked(&unterminated_archive("kubeconfig", text.as_bytes()).map_err(Status::from)?))
}

/// A gzipped tar that, like Talos's, stops after the file's last byte: no padding, no end marker.
fn unterminated_archive(name: &str, contents: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut header = tar::Header::new_ustar();
    header.set_path(name)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(contents.len() as u64);
    header.set_mode(0o600);
    header.set_cksum();
    let mut archive = GzEncoder::new(Vec::new(), Compression::fast());
    archive.write_all(header.as_bytes())?;
    archive.write_all(contents)?;
    archive.finish()
}
