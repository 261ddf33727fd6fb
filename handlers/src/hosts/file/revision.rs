//! Asks Git which commit the declared files are from.

use std::{path::PathBuf, process::Stdio, time::Duration};

use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(2);

/// The commit, with `-dirty` after it if any of the files or folders differs from it. The first path is the cluster
/// file. Returns `None` if Git is not installed or does not track that file.
pub async fn of(paths: Vec<PathBuf>) -> Option<String> {
    let paths: Vec<PathBuf> = paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let file = paths.first()?;
    let git = async |arguments: &[&str], paths: &[&PathBuf]| {
        let mut git = Command::new("git");
        // Git must not lock the index under a person's own commands, or start a file watcher.
        git.args(["--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]);
        git.args(arguments).args(paths).current_dir(file.parent()?).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(TIMEOUT, git.output()).await.ok()?.ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    git(&["ls-files", "--error-unmatch", "--"], &[file]).await?;
    let found = git(&["rev-parse", "--show-toplevel", "HEAD"], &[]).await?;
    let (root, commit) = found.trim_end().rsplit_once('\n')?;
    let inside: Vec<&PathBuf> = paths.iter().filter(|path| path.starts_with(root)).collect();
    let changes = git(&["status", "--porcelain", "--untracked-files=all", "--"], &inside).await?;
    Some(if changes.is_empty() { commit.to_owned() } else { format!("{commit}-dirty") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_commit_is_named_only_for_a_tracked_file_and_marked_if_a_file_differs() {
        let folder = tempfile::tempdir().unwrap();
        let git = |arguments: &str| {
            let mut git = std::process::Command::new("git");
            git.args("-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false".split(' '));
            let output = git.args(arguments.split(' ')).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap().trim().to_owned()
        };
        let (file, configs) = (folder.path().join("cluster.yaml"), folder.path().join("configs"));
        let revision = || of(vec![file.clone(), configs.clone()]);
        std::fs::write(&file, "a").unwrap();
        std::fs::create_dir(&configs).unwrap();
        git("init");
        git("commit --allow-empty -m first");
        assert_eq!(revision().await, None);

        git("add cluster.yaml");
        git("commit -m second");
        std::fs::write(folder.path().join("notes"), "not declared").unwrap();
        let commit = git("rev-parse HEAD");
        assert_eq!(revision().await, Some(commit.clone()));

        std::fs::write(configs.join("worker.yaml"), "b").unwrap();
        assert_eq!(revision().await, Some(format!("{commit}-dirty")));
    }
}
