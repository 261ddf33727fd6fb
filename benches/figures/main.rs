//! The figures in `docs/figures.md`, each as a ratio to a baseline from the same run.
//!
//! `cargo bench -- NAME` runs those whose name contains NAME.

mod appends;
mod operator;
mod roll;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let benchmarks: [(&str, fn()); 3] =
        [("appends", appends::run), ("roll", roll::run), ("operator", operator::run)];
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
