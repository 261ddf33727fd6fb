//! The figures in `docs/reference/figures.md`, each as a ratio to a baseline from the same run.
//!
//! `cargo bench -- NAME` runs those whose name contains NAME.

mod appends;
mod fleet;
mod operator;
mod past;
mod roll;
mod watch;

/// The same as in the binary, for what is measured in this process.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let benchmarks: [(&str, fn()); 6] = [
        ("appends", appends::run),
        ("roll", roll::run),
        ("operator", operator::run),
        ("watch", watch::run),
        ("past", past::run),
        ("fleet", fleet::run),
    ];
    for (name, run) in benchmarks {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            run();
        }
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// A line of `/proc/PID/status`, in MiB. `None` once the process has ended.
fn memory(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(field)?.trim_matches([':', '\t', ' ']).strip_suffix(" kB")?.parse::<f64>().ok()
    });
    Some(kib? / 1024.0)
}
