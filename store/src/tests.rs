//! The store against crashes, damage and full disks.

use std::{
    fs::{self, File},
    io::{self, Cursor},
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use driftlog_engine::{
    log::{Event, Order, Record},
    model::{Seq, Time, sha256_hex},
};
use tempfile::TempDir;

use crate::{
    Archive, Chain, Database, Error, Log, MAX_RECORD_BYTES,
    disk::Disk,
    export_lines,
    folder::{Folder, copy_tree},
    index::SEGMENT_RECORDS,
};

const NOW: Time = Time::UNIX_EPOCH;

fn order(by: &str) -> Event {
    Event::OrderGiven { order: Order::Pause, by: by.into(), id: None, details: Default::default() }
}

fn append(log: &mut Log, events: impl IntoIterator<Item = Event>) -> Result<(), Error> {
    events.into_iter().for_each(|event| log.stage(Some("home"), event.because(None), NOW, |_, _| ()));
    log.commit()
}

/// A closed log of `records` records.
fn log_of(records: Seq) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut log = Log::open(dir.path(), NOW).unwrap();
    let declared = Event::ClusterDeclared {
        spec: Box::default(),
        by: "ann".into(),
        revision: None,
        changes: Vec::new(),
    };
    append(&mut log, std::iter::once(declared).chain((3..=records).map(|seq| order(&format!("user-{seq}")))))
        .unwrap();
    dir
}

fn export(dir: &Path) -> Vec<String> {
    let archive = Archive::open(dir).unwrap();
    let (anchor, lines) = archive.lines_from(1);
    let mut chain = Chain::new(lines, anchor);
    std::iter::from_fn(|| chain.next_line().unwrap()).map(|line| String::from_utf8(line).unwrap()).collect()
}

fn read_export(text: String) -> Result<Vec<Record>, Error> {
    Chain::new(export_lines(Cursor::new(text), "export".into()), None).collect()
}

fn tamper(dir: &Path, change: impl FnOnce(&sled::Db)) {
    let reader = Database::open(&dir.join("sled"), dir).unwrap();
    change(&reader.db);
    reader.db.flush().unwrap();
}

fn refusal(dir: &Path) -> Error {
    Log::open(dir, NOW).err().expect("the log must be refused")
}

#[derive(Default)]
struct WatchedDisk {
    synced: Mutex<Vec<String>>,
    full: AtomicBool,
    failing: AtomicBool,
}

impl Disk for WatchedDisk {
    fn sync(&self, _: &File, path: &Path) -> io::Result<()> {
        let name = path.file_name().map_or("..".into(), |name| name.to_string_lossy().into_owned());
        self.synced.lock().unwrap().push(name);
        if self.failing.load(Relaxed) { Err(io::Error::other("bad sector")) } else { Ok(()) }
    }

    fn free_bytes(&self, _: &File) -> io::Result<u64> {
        Ok(if self.full.load(Relaxed) { 1 << 20 } else { 1 << 40 })
    }
}

fn watched(dir: &Path) -> (Log, Arc<WatchedDisk>) {
    let disk = Arc::new(WatchedDisk::default());
    (Log::open_folder(Folder { path: dir.join("log"), disk: disk.clone() }, NOW, None).unwrap(), disk)
}

#[test]
fn opening_syncs_every_file_and_folder_and_a_commit_syncs_the_database_before_the_anchor() {
    let dir = TempDir::new().unwrap();
    let (mut log, disk) = watched(dir.path());
    let on_open = std::mem::take(&mut *disk.synced.lock().unwrap());
    for name in ["conf", "db", "blobs", "sled", "log", ".."] {
        assert!(on_open.iter().any(|synced| synced == name), "{name} is not in {on_open:?}");
    }
    append(&mut log, [order("a"), order("b")]).unwrap();
    append(&mut log, []).unwrap();
    append(&mut log, [order("c")]).unwrap();
    assert_eq!(*disk.synced.lock().unwrap(), ["db", "anchor", "db", "anchor"]);
}

#[test]
fn after_a_failed_sync_or_a_full_disk_nothing_more_is_written() {
    for full in [true, false] {
        let dir = TempDir::new().unwrap();
        let (mut log, disk) = watched(dir.path());
        let fault = if full { &disk.full } else { &disk.failing };
        fault.store(true, Relaxed);
        let error = append(&mut log, [order("a")]).unwrap_err().to_string();
        assert!(error.contains(if full { "is full" } else { "bad sector" }), "{error}");
        fault.store(false, Relaxed);
        assert!(matches!(append(&mut log, [order("b")]), Err(Error::Stopped)));
        assert_eq!(log.anchor().seq, 1);
    }
}

#[test]
fn each_line_holds_the_sha256_of_the_line_before() {
    let mut prev = "0".repeat(64);
    for (index, line) in export(log_of(5).path()).iter().enumerate() {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            (record["seq"].as_u64(), record["prev"].as_str()),
            (Some(index as u64 + 1), Some(prev.as_str()))
        );
        prev = sha256_hex(line);
    }
    assert_ne!(prev, "0".repeat(64));
}

#[test]
fn a_long_event_spans_small_records_and_makes_no_blob() {
    let dir = log_of(2);
    let long = order(&"\"ü\\😀".repeat(60_000));
    let mut log = Log::open(dir.path(), NOW).unwrap();
    log.stage(Some(&"n".repeat(317)), long.clone().because(Seq::MAX), NOW, |_, _| ());
    append(&mut log, [order("after")]).unwrap();
    let head = log.state().seq();
    drop(log);
    let lines = export(dir.path());
    assert!(lines.len() > 100 && lines.iter().all(|line| line.len() <= MAX_RECORD_BYTES));
    assert_eq!(fs::read_dir(dir.path().join("sled/blobs")).unwrap().count(), 0);
    let records = read_export(lines.join("\n")).unwrap();
    assert_eq!((&records[2].event, records[2].seq, records[3].seq), (&long, head - 1, head));
    assert!(read_export(lines[..50].join("\n")).unwrap_err().to_string().contains("lacks its last parts"));
}

#[test]
fn a_start_that_was_cut_off_leaves_the_log_whole() {
    let dir = log_of(4);
    fs::write(dir.path().join("sled/snap.7FFFFFFFFFFFFFFF.generating"), "").unwrap();
    assert_eq!(export(dir.path()).len(), 4);
    assert_eq!(Log::open(dir.path(), NOW).unwrap().state().seq(), 4);
}

#[test]
fn every_cut_database_is_set_aside_not_only_the_first() {
    let dir = log_of(600);
    for round in 1..=2 {
        File::options().write(true).open(dir.path().join("sled/db")).unwrap().set_len(2000).unwrap();
        assert!(matches!(refusal(dir.path()), Error::Shortened { .. }));
        let mut log = Log::open_accepting_loss(dir.path(), NOW, "ann").unwrap();
        append(&mut log, (0..600).map(|_| order("ann"))).unwrap();
        let names =
            fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        assert_eq!(names.filter(|name| name.starts_with("sled.suspect-")).count(), round);
    }
}

#[test]
fn a_second_writer_is_refused() {
    let dir = log_of(2);
    let _first = Log::open(dir.path(), NOW).unwrap();
    assert!(matches!(refusal(dir.path()), Error::Locked(_)));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = log_of(3);
    let export = export(dir.path())[0].replace("\"format\":1", "\"format\":2");
    assert!(matches!(read_export(export), Err(Error::NewerFormat { found: 2 })));
    fs::write(dir.path().join("format"), "2\n").unwrap();
    fs::remove_dir_all(dir.path().join("sled")).unwrap();
    assert!(matches!(refusal(dir.path()), Error::NewerFormat { found: 2 }));
    assert!(!dir.path().join("sled").exists());
}

#[test]
fn a_changed_or_missing_record_is_named() {
    let edit = |seq: Seq, from: &'static str, to: &'static str| {
        move |db: &sled::Db| {
            let line = String::from_utf8(db.get(seq.to_be_bytes()).unwrap().unwrap().to_vec()).unwrap();
            db.insert(seq.to_be_bytes(), line.replace(from, to).as_bytes()).unwrap();
        }
    };
    let remove = |db: &sled::Db| drop(db.remove(6u64.to_be_bytes()));
    type Change<'a> = &'a dyn Fn(&sled::Db);
    let cases: [(Seq, Change); 5] = [
        (4, &edit(4, "user", "root")),
        (5, &edit(5, "\"prev\":\"", "\"prev\":\"f")),
        (6, &remove),
        (7, &edit(7, "{", "[")),
        (9, &edit(9, "user", "root")),
    ];
    for (seq, change) in cases {
        let dir = log_of(9);
        tamper(dir.path(), change);
        assert_eq!(refusal(dir.path()).first_bad_seq(), Some(seq));
        assert!(Log::open_accepting_loss(dir.path(), NOW, "ann").is_err());
    }
}

#[test]
fn a_shortened_log_is_refused_until_its_loss_is_accepted() {
    let dir = log_of(9);
    tamper(dir.path(), |db| (8..=9u64).for_each(|seq| drop(db.remove(seq.to_be_bytes()))));
    assert!(matches!(refusal(dir.path()), Error::Shortened { head: 7, anchored: 9 }));
    drop(Log::open_accepting_loss(dir.path(), NOW, "ann").unwrap());
    assert_eq!(Log::open(dir.path(), NOW).unwrap().state().seq(), 8);
    assert!(export(dir.path())[7].contains("\"type\":\"LogLossAccepted\""));
}

#[test]
fn a_missing_database_or_anchor_is_not_a_new_log() {
    let dir = log_of(4);
    fs::remove_dir_all(dir.path().join("sled")).unwrap();
    assert!(matches!(refusal(dir.path()), Error::Shortened { head: 0, anchored: 4 }));
    let dir = log_of(4);
    fs::remove_file(dir.path().join("anchor")).unwrap();
    assert!(refusal(dir.path()).to_string().contains("anchor: is missing"));
}

#[test]
fn a_cut_or_garbled_database_never_opens_as_a_shorter_log() {
    let original = log_of(600);
    let bytes = fs::read(original.path().join("sled/db")).unwrap();
    let used = bytes.windows(8).rposition(|window| window == b"user-600").unwrap();
    for tenth in 1..10 {
        let at = used * tenth / 10;
        let mut garbled = bytes.clone();
        garbled[at] ^= 0xff;
        for (damaged, cut) in [(&bytes[..at], true), (&garbled[..], false)] {
            let dir = TempDir::new().unwrap();
            copy_tree(original.path(), dir.path()).unwrap();
            fs::write(dir.path().join("sled/db"), damaged).unwrap();
            match Log::open(dir.path(), NOW) {
                // The byte was in a page that a newer one has replaced.
                Ok(log) => assert!(!cut && log.state().seq() == 600),
                Err(error) => assert!(error.to_string().starts_with("the log is "), "{error}"),
            }
            if cut {
                assert_eq!(fs::read(dir.path().join("sled.suspect/db")).unwrap(), damaged);
            }
        }
    }
}

#[test]
fn the_index_changes_nothing_but_how_much_is_read_at_the_start() {
    let dir = log_of(SEGMENT_RECORDS + 5);
    let log = Log::open(dir.path(), NOW).unwrap();
    let from_index = log.state().clone();
    assert_eq!(log.unchecked().unwrap().map(Result::unwrap).count() as Seq, SEGMENT_RECORDS + 5);
    drop(log);

    for extension in ["keys", "gz"] {
        let mut files = fs::read_dir(dir.path().join("index")).unwrap().map(|entry| entry.unwrap().path());
        let file = files.find(|path| path.extension().unwrap() == extension).unwrap();
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(file, bytes).unwrap();
        let log = Log::open(dir.path(), NOW).unwrap();
        assert!(log.unchecked().is_none() && *log.state() == from_index);
    }

    tamper(dir.path(), |db| drop(db.remove(6u64.to_be_bytes())));
    let error = Log::open(dir.path(), NOW).unwrap().unchecked().unwrap().find_map(Result::err).unwrap();
    assert_eq!(error.first_bad_seq(), Some(6));
}

#[test]
fn an_export_reads_the_same_as_windows_saves_it() {
    let lines = export(log_of(5).path());
    let saved = format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"));
    assert_eq!(read_export(saved).unwrap(), read_export(lines.join("\n")).unwrap());
    assert_eq!(read_export("x".repeat(1 << 20)).unwrap_err().first_bad_seq(), Some(1));
}

#[test]
fn a_new_log_overwrites_none_of_a_persons_files() {
    for own in ["alive", "format", "holder", "index/home.html"] {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join(own);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "my notes").unwrap();
        assert!(matches!(Log::open(dir.path(), NOW), Err(Error::InTheWay(_))), "{own}");
        let records = export_lines(Cursor::new(export(log_of(3).path()).join("\n")), "export".into());
        assert!(
            matches!(crate::restore(Chain::new(records, None), dir.path()), Err(Error::InTheWay(_))),
            "{own}"
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), "my notes");
    }
}

#[test]
fn a_new_log_begins_among_what_a_lost_one_left() {
    let dir = log_of(SEGMENT_RECORDS + 1);
    Folder::new(dir.path()).give_sign_of_life(NOW);
    fs::remove_dir_all(dir.path().join("sled")).unwrap();
    ["anchor", "format"].iter().for_each(|name| fs::remove_file(dir.path().join(name)).unwrap());
    assert_eq!(Log::open(dir.path(), NOW).unwrap().anchor().seq, 1);
}

#[test]
fn nothing_is_committed_once_the_anchor_or_the_database_is_not_the_one_that_was_opened() {
    let swap_for_a_copy = |path: &Path| {
        fs::copy(path, path.with_extension("copy")).unwrap();
        fs::rename(path.with_extension("copy"), path).unwrap();
    };
    type Slip<'a> = &'a dyn Fn(&Path, &[u8]);
    let slips: [Slip; 6] = [
        &|dir, _| fs::remove_file(dir.join("anchor")).unwrap(),
        &|dir, _| fs::write(dir.join("anchor"), "").unwrap(),
        &|dir, older| fs::write(dir.join("anchor"), older).unwrap(),
        &|dir, _| swap_for_a_copy(&dir.join("anchor")),
        &|dir, _| fs::remove_file(dir.join("sled/db")).unwrap(),
        &|dir, _| swap_for_a_copy(&dir.join("sled/db")),
    ];
    for (number, slip) in slips.into_iter().enumerate() {
        let dir = log_of(3);
        let older_anchor = fs::read(dir.path().join("anchor")).unwrap();
        let mut log = Log::open(dir.path(), NOW).unwrap();
        append(&mut log, [order("ann")]).unwrap();
        slip(dir.path(), &older_anchor);
        assert!(matches!(log.commit(), Err(Error::Replaced(_))), "slip {number}");
    }
}
