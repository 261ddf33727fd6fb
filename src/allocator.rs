//! The static binary's allocator. musl's own has one lock for all threads, and took a third of the time of `verify`.

use mimalloc::{MiMalloc, option_set, sys};

use crate::args::Command;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// mimalloc returns free memory only while a thread allocates, and then with a delay. The daemon works in bursts and
/// then rests, so it would keep what its busiest moment needed.
pub fn give_memory_back_early(command: &Command) {
    // It costs time, and gains nothing for a command that reads the log and ends.
    if let Command::History(_) | Command::Replay { .. } | Command::Why { .. } | Command::Verify { .. } =
        command
    {
        return;
    }
    option_set(sys::mi_option_purge_delay, 0);
    option_set(sys::mi_option_generic_collect, 1000);
}
