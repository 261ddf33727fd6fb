//! The static binary's allocator. musl's own has one lock for all threads, and took a third of the time of `verify`.

use mimalloc::{MiMalloc, option_set, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// mimalloc returns free memory only while a thread allocates, and then with a delay. The daemon works in bursts and
/// then rests, so it would keep what its busiest moment needed. This costs time, so a command that soon ends does not do it.
pub fn give_memory_back_early() {
    option_set(sys::mi_option_purge_delay, 0);
    option_set(sys::mi_option_generic_collect, 1000);
}
