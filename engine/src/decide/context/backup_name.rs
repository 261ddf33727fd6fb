//! The names of backups. A name says who made the backup, so that `keep` deletes nobody else's.

use chrono::NaiveDateTime;

use crate::model::Time;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%3fZ";

/// `STEM` + time + `OWNER`, and then an extension.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupName {
    /// The cluster and what is saved, such as `home-1a2b3c-etcd-`.
    pub stem: String,
    pub time: Time,
    /// Such as `-nightly-4d5e6f` for a schedule. It is empty for a backup that a person asked for without `keep`.
    pub owner: String,
    /// How many backups with this stem and owner stay, this one included. `None` keeps all.
    pub keep: Option<u32>,
}

impl BackupName {
    pub fn with_extension(&self, extension: &str) -> String {
        format!("{}{}{}.{extension}", self.stem, self.time.format(TIME_FORMAT), self.owner)
    }

    /// The ones among `names` that are to be deleted once this backup is saved.
    pub fn surplus<'a>(&self, names: &'a [String]) -> Vec<&'a String> {
        let Some(keep) = self.keep else { return Vec::new() };
        let made = names.iter().filter_map(|name| Some((self.time_of(name)?, name)));
        let mut others: Vec<_> = made.filter(|(time, _)| *time != self.time).collect();
        // A backup dated in the future was made under a wrong clock. It is deleted first, or it would never age out.
        others.sort_by_key(|(time, _)| std::cmp::Reverse((*time < self.time, *time)));
        others.into_iter().skip(keep.saturating_sub(1) as usize).map(|(_, name)| name).collect()
    }

    /// `None` unless it has the same stem and owner, and an extension that driftlog gives.
    fn time_of(&self, name: &str) -> Option<Time> {
        let (middle, extension) = name.strip_prefix(&self.stem)?.split_once('.')?;
        let time = NaiveDateTime::parse_from_str(middle.strip_suffix(&self.owner)?, TIME_FORMAT).ok()?;
        ["snapshot", "snapshot.age", "tar", "tar.age"].contains(&extension).then(|| time.and_utc())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Span;

    fn name(owner: &str, day: u64, keep: u32) -> BackupName {
        let time = Time::UNIX_EPOCH + Span::seconds(day * 86_400);
        BackupName { stem: "home-etcd-".into(), time, owner: owner.into(), keep: Some(keep) }
    }

    #[test]
    fn only_the_owners_oldest_backups_are_surplus() {
        let file = |owner, day| name(owner, day, 1).with_extension("snapshot");
        let copied_by_hand = name("-a", 1, 1).with_extension("snapshot.keep");
        let names = [file("", 1), file("-b", 1), copied_by_hand, file("-a", 2), file("-a", 3), file("-a", 4)];
        assert_eq!(name("-a", 4, 2).surplus(&names), [&file("-a", 2)]);
        assert_eq!(name("", 5, 1).surplus(&names), [&file("", 1)]);
    }

    #[test]
    fn a_backup_from_a_clock_that_was_ahead_goes_first() {
        let names = [2, 3, 400].map(|day| name("-a", day, 1).with_extension("snapshot"));
        assert_eq!(name("-a", 4, 3).surplus(&names), [&names[2]]);
    }
}
