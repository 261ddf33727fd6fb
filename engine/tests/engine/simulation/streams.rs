//! Writes what each simulated daemon recorded to a folder, to show that a refactoring changed no decision.
//!
//! Run the engine's tests with `DRIFTLOG_STREAMS=DIR` before and after the change, and compare the folders.

use std::{cell::RefCell, path::Path};

use super::daemon::Daemon;

thread_local! {
    /// The name of the test or seed that this thread runs, and how many daemons it has finished with.
    static RUN: RefCell<(String, u32)> =
        RefCell::new((std::thread::current().name().unwrap_or_default().to_owned(), 0));
}

pub fn name_this_run(name: String) {
    RUN.set((name, 0));
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let Some(folder) = std::env::var_os("DRIFTLOG_STREAMS") else { return };
        let file = RUN.with_borrow_mut(|(name, count)| {
            *count += 1;
            format!("{name}.{count}")
        });
        let lines = self.log.iter().map(|record| serde_json::to_string(record).unwrap() + "\n");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(Path::new(&folder).join(file), String::from_iter(lines) + &self.trace).unwrap();
    }
}
