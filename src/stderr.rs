//! A daemon's stderr. A thread of its own writes it, so that a reader who has stopped holds up nothing else.

use std::{
    io::{self, Write},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    time::Duration,
};

use driftlog_handlers::health::Deadline;
use indicatif::{ProgressBar, ProgressStyle};

/// About a megabyte of lines. Whatever comes after them is dropped; the log has the events.
const QUEUE_LENGTH: usize = 5000;
const STALLED_AFTER: Duration = Duration::from_secs(3);
const LAST_WORDS: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<Item>> = OnceLock::new();
static DROPPED: AtomicUsize = AtomicUsize::new(0);

enum Item {
    Bytes(Vec<u8>),
    /// `None` takes the panel away.
    Panel(Option<String>),
    Flush(SyncSender<()>),
}

/// From now on nothing that is written here blocks. Until then it does, like any program's output.
pub fn detach() {
    QUEUE.get_or_init(|| {
        let (queue, items) = mpsc::sync_channel(QUEUE_LENGTH);
        std::thread::spawn(move || keep_writing(&items));
        queue
    });
}

/// A closed stderr is no reason to stop.
pub fn write(bytes: Vec<u8>) {
    match QUEUE.get() {
        None => _ = io::stderr().write_all(&bytes),
        Some(queue) if queue.try_send(Item::Bytes(bytes)).is_ok() => {}
        Some(_) => _ = DROPPED.fetch_add(1, Ordering::Relaxed),
    }
}

/// Lines that stay below the others and are redrawn. Only for a terminal.
pub fn show_panel(text: Option<String>) {
    QUEUE.get().into_iter().for_each(|queue| _ = queue.try_send(Item::Panel(text.clone())));
}

/// Waits a moment for what is queued.
pub fn flush() {
    let (done, flushed) = mpsc::sync_channel(1);
    if QUEUE.get().is_some_and(|queue| queue.try_send(Item::Flush(done)).is_ok()) {
        _ = flushed.recv_timeout(LAST_WORDS);
    }
}

fn keep_writing(items: &Receiver<Item>) {
    let mut panel: Option<ProgressBar> = None;
    for item in items {
        let _writing =
            Deadline::new(STALLED_AFTER, "nobody reads the daemon's stderr, so its output may be dropped");
        match (item, &panel) {
            (Item::Bytes(bytes), Some(panel)) => panel.suspend(|| _ = io::stderr().write_all(&bytes)),
            (Item::Bytes(bytes), None) => _ = io::stderr().write_all(&bytes),
            (Item::Panel(Some(text)), _) => panel.get_or_insert_with(new_panel).set_message(text),
            (Item::Panel(None), _) => panel.take().iter().for_each(ProgressBar::finish_and_clear),
            (Item::Flush(done), _) => _ = done.send(()),
        }
        if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
            tracing::warn!(
                "{dropped} lines were dropped while nobody read them. `driftlog history` has every event"
            );
        }
    }
}

fn new_panel() -> ProgressBar {
    let style = ProgressStyle::with_template("\n{spinner} {msg}").expect("the template is valid");
    let panel = ProgressBar::new_spinner().with_style(style);
    panel.enable_steady_tick(Duration::from_millis(150));
    panel
}

/// For `tracing`, which writes each line with one call.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
