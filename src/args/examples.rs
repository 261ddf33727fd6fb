//! An example in the help of every command.

use clap::Command;

/// Each begins with the words of its command.
const EXAMPLES: &[&str] = &[
    "demo --serve",
    "import --talosconfig talosconfig --dir home",
    "config render controlplane.yaml nodes/cp-1.yaml",
    "config diff old.yaml new.yaml",
    "path --from-talos 1.11.5 --from-kubernetes 1.33.4 --to-talos 1.13.9 --to-kubernetes 1.35.2",
    "windows -f cluster.yaml --count 3",
    "check -f talos --from ../main/talos -o markdown",
    "plan -f cluster.yaml",
    "run -f cluster.yaml --log log --once --timeout 2h",
    "operator --log log --namespaces fleet --job-image registry.example/driftlog",
    "register edge-1 --namespace fleet --talosconfig talosconfig --label ring=canary",
    "unregister edge-1 --namespace fleet",
    "crds",
    "status --log log",
    "explain FellBack",
    "upgrade --nodes cp-1 --now --log log",
    "approve --log log",
    "pause --now --reason incident --log log",
    "resume --log log",
    "retry --log log --cluster home",
    "cancel --log log",
    "accept-loss --log log",
    "refresh --log log",
    "sync worker-1 --log log",
    "adopt worker-1 -f cluster.yaml --path machine.sysctls",
    "node reboot worker-1 worker-2 --log log",
    "node rollback worker-1 --log log",
    "node drain worker-1 --log log",
    "node decommission worker-1 --wipe --log log",
    "node add 192.0.2.14 --role worker --name worker-4 --log log",
    "etcd backup --to s3://backups/home --keep 14 --log log",
    "etcd defrag --log log",
    "etcd restore --from backups/snapshot --confirm home -f cluster.yaml --log log",
    "history --log log --node worker-1 --since 2h",
    "replay --log log --at yesterday",
    "diff --log log --from 2d",
    "why worker-1 --log log",
    "report --log log --since 7d -o csv",
    "export --log log --gzip",
    "verify --file log.gz",
    "restore --file log.gz --log new",
    "serve --file log.gz",
    "completions zsh",
    "lab up scenario.yaml --dir lab",
];

/// `path` is the words that lead to `command`, each followed by a space.
pub fn with_examples(command: Command, path: &str) -> Command {
    if command.has_subcommands() {
        return command.mut_subcommands(|inner| {
            let path = format!("{path}{} ", inner.get_name());
            with_examples(inner, &path)
        });
    }
    let Some(example) = EXAMPLES.iter().find(|example| format!("{example} ").starts_with(path)) else {
        return command;
    };
    let before = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    command.after_help(format!("{before}Example:\n  driftlog {example}"))
}

#[cfg(all(test, feature = "lab"))]
mod tests {
    use std::{fs, path::Path};

    use clap::Parser;

    /// The pages in `folder` and its subfolders, in name order.
    fn pages_in(folder: &Path) -> String {
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
            .iter()
            .map(
                |path| {
                    if path.is_dir() { pages_in(path) } else { fs::read_to_string(path).unwrap_or_default() }
                },
            )
            .collect()
    }

    /// Each call of driftlog in the manual's shell blocks, up to where the shell takes over.
    fn in_the_manual() -> Vec<String> {
        let manual = pages_in(Path::new("docs")) + &fs::read_to_string("README.md").unwrap();
        let blocks = manual.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        // A value that another program supplies is left out with its flag.
        let own_part = |call: &str| match call.split_once(" \"$(") {
            Some((before, _)) => before.rsplit_once(' ').unwrap().0.to_owned(),
            None => call.split(['#', '|', '>', '&']).next().unwrap().to_owned(),
        };
        let calls_in = |block: &str| {
            let from_environment = if block.contains("export DRIFTLOG_LOG=") { " --log log" } else { "" };
            let script = block.replace("\\\n", " ");
            let calls = script.lines().filter_map(|line| {
                line.strip_prefix("driftlog ").or(line.split_once("… driftlog ").map(|(_, call)| call))
            });
            Vec::from_iter(calls.map(|call| own_part(call) + from_environment))
        };
        blocks.flat_map(calls_in).collect()
    }

    #[test]
    fn every_example_is_a_valid_command() {
        let manual = in_the_manual();
        assert!(manual.len() > 20);
        for example in super::EXAMPLES.iter().copied().chain(manual.iter().map(String::as_str)) {
            let words = std::iter::once("driftlog").chain(example.split_whitespace());
            crate::args::Args::try_parse_from(words)
                .map(drop)
                .unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
