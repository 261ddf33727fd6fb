//! Finds out from the node's `machined` log how an install went, when Talos's reply was lost.
//!
//! That log is a ring buffer, so a missing line proves nothing by itself. Before an install starts, a hash of
//! the log's last lines is recorded as a mark. While those lines are still there, so is all that followed.

use serde::{Deserialize, Serialize};

use crate::model::{clip, sha256_hex};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogMark {
    lines: usize,
    hash: String,
}

impl LogMark {
    /// Talos repeats single lines word for word, but hardly this many in a row.
    pub const LINES: usize = 16;

    pub fn at_end_of(log: &str) -> Self {
        let lines: Vec<&str> = log.lines().collect();
        Self::of(&lines[lines.len().saturating_sub(Self::LINES)..])
    }

    fn of(lines: &[&str]) -> Self {
        Self { lines: lines.len(), hash: sha256_hex(lines.join("\n"))[..16].to_owned() }
    }

    /// The index of the first line after the mark.
    fn position(&self, lines: &[&str]) -> Option<usize> {
        (self.lines..=lines.len()).find(|end| Self::of(&lines[end - self.lines..*end]) == *self)
    }
}

/// What the log of a node with no installer running says about this boot.
#[derive(Debug, PartialEq, Eq)]
pub enum InstallHistory {
    /// Nothing was installed in this boot, and nothing began since the mark.
    NotBegun,
    Installed,
    Failed {
        exit_code: String,
    },
    /// Installing now could overwrite the slot that the node is running from.
    Unknown {
        why: String,
    },
}

impl InstallHistory {
    /// `image` is the name that the node knows the wanted installer by.
    pub fn read(log: &str, mark: &LogMark, image: &str) -> Self {
        let lines: Vec<&str> = log.lines().collect();
        let marked = mark.position(&lines);
        let (mut started, mut installed, mut failed) = (None, None, None);
        let mut unfinished = false;
        for (index, line) in lines.iter().enumerate() {
            match Line::parse(line) {
                Line::Started(name) => {
                    unfinished |= started.is_some();
                    started = Some(name);
                }
                Line::Ended("0") => installed = Some(started.take()),
                Line::Ended(code) => {
                    started = None;
                    failed = Some(code).filter(|_| marked.is_none_or(|marked| index >= marked));
                }
                // Progress shows that an installer ran, even if the line about its start was not recognised.
                Line::Progress => _ = started.get_or_insert(""),
                Line::Other => {}
            }
        }
        let unknown = |why: &str| Self::Unknown { why: why.to_owned() };
        match (installed, failed) {
            _ if unfinished || started.is_some() => {
                unknown("the node's log shows an install that began and never ended")
            }
            (Some(_), Some(_)) => unknown("the node's log shows both a finished and a failed install"),
            (Some(Some(name)), None) if name == image => Self::Installed,
            (Some(Some(name)), None) if !name.is_empty() => {
                unknown(&format!("{} was already installed in this boot", clip(name)))
            }
            _ if marked.is_none() => unknown("the node's log no longer reaches back to before the install"),
            (Some(_), None) => unknown("an image was already installed in this boot"),
            (None, Some(code)) => Self::Failed { exit_code: clip(code) },
            (None, None) => Self::NotBegun,
        }
    }
}

enum Line<'a> {
    Started(&'a str),
    Progress,
    /// With the exit code.
    Ended(&'a str),
    Other,
}

impl<'a> Line<'a> {
    /// Talos 1.13 writes `key=value` after the message, and 1.14 writes JSON.
    fn parse(line: &'a str) -> Self {
        let field = |key: &str| {
            let value = line.split_once(key)?.1.trim_start_matches(['"', ':', '=', ' ']);
            value.split([',', '"', ' ', '}']).next()
        };
        // Progress lines are matched first, because they quote the installer's output, which can say anything.
        if line.contains("upgrade progress") {
            Self::Progress
        } else if line.contains("starting upgrade") {
            Self::Started(field("installer_image").unwrap_or_default())
        } else if line.contains("upgrade completed") || line.contains("upgrade failed") {
            field("exit_code").map_or(Self::Other, Self::Ended)
        } else {
            Self::Other
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT: &str = "[talos] boot\n[talos] task 1 done\n";
    const START: &str = "[talos] starting upgrade: installer_image=i@sha256:1, disk=/dev/sda\n";
    const OK: &str = "[talos] upgrade completed successfully: exit_code=0\n";
    const FAILED: &str = "[talos] upgrade failed: exit_code=7\n";

    fn read(before: &[&str], now: &[&str]) -> InstallHistory {
        InstallHistory::read(&now.concat(), &LogMark::at_end_of(&before.concat()), "i@sha256:1")
    }

    #[test]
    fn a_complete_log_settles_the_outcome() {
        assert_eq!(read(&[BOOT], &[BOOT, "other\n"]), InstallHistory::NotBegun);
        assert_eq!(read(&[BOOT], &[BOOT, START, OK]), InstallHistory::Installed);
        assert_eq!(read(&[BOOT], &[BOOT, START, FAILED]), InstallHistory::Failed { exit_code: "7".into() });
    }

    #[test]
    fn an_earlier_failure_allows_another_try_and_an_earlier_success_does_not() {
        assert_eq!(read(&[BOOT, START, FAILED], &[BOOT, START, FAILED]), InstallHistory::NotBegun);
        assert_eq!(read(&[BOOT, START, OK], &[BOOT, START, OK]), InstallHistory::Installed);
    }

    #[test]
    fn talos_1_14_says_the_same_in_json() {
        let start = "INFO starting upgrade {\"component\": \"machined\", \"installer_image\": \"i@sha256:1\", \"disk\": \"/dev/sda\"}\n";
        let progress = "INFO upgrade progress {\"message\": \"upgrade failed: exit_code=1\"}\n";
        let ended = |how: &str, code: u8| {
            format!("upgrade {how} {{\"component\": \"machined\", \"exit_code\": {code}}}\n")
        };
        assert_eq!(
            read(&[BOOT], &[BOOT, start, progress, &ended("completed", 0)]),
            InstallHistory::Installed
        );
        assert_eq!(
            read(&[BOOT], &[BOOT, start, &ended("failed", 4)]),
            InstallHistory::Failed { exit_code: "4".into() }
        );
        assert!(matches!(
            read(&[BOOT], &[BOOT, "a new wording\n", progress]),
            InstallHistory::Unknown { .. }
        ));
    }

    #[test]
    fn anything_less_is_unknown() {
        let other = START.replace("sha256:1", "sha256:2");
        for now in [
            &["rotated\n"][..],
            &[FAILED],
            &[OK],
            &[BOOT, START],
            &[BOOT, &other, OK],
            &[BOOT, START, START, FAILED],
        ] {
            assert!(matches!(read(&[BOOT], now), InstallHistory::Unknown { .. }), "{now:?}");
        }
    }
}
