//! Windows, held to a daemon that reads the crontab minute by minute.

use chrono::{Datelike, NaiveDateTime, TimeDelta, Timelike};
use chrono_tz::Tz;
use driftlog_engine::{
    model::Time,
    spec::window::{Cron, Window, Zone, open_at, openings},
};
use proptest::prelude::*;
use serde_json::json;

const MINUTE: TimeDelta = TimeDelta::minutes(1);

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn window(start: &str, minutes: u32, zone: &str) -> Window {
    let (name, timezone) = (start.to_owned(), zone.parse().unwrap());
    Window { name, start: start.parse().unwrap(), duration_minutes: minutes, timezone }
}

fn starts(start: &str, zone: &str, from: &str, count: usize) -> Vec<Time> {
    openings(&[window(start, 60, zone)], at(from)).take(count).map(|opening| opening.opens).collect()
}

/// A crontab field as text, and the values that it stands for.
type Field = (String, Vec<u32>);

fn field(first: u32, last: u32, names: &'static [&'static str]) -> impl Strategy<Value = Field> {
    let item = (0..4, first..=last, first..=last, 1..5usize, any::<bool>()).prop_map(
        move |(form, a, b, step, named)| {
            let word = |n: u32| {
                names.get((n - first) as usize).filter(|_| named).map_or(n.to_string(), |name| (*name).into())
            };
            let (low, high) = (a.min(b), a.max(b));
            match form {
                0 => (word(a), vec![a]),
                1 => (format!("{}-{}", word(low), word(high)), (low..=high).collect()),
                2 => (format!("{}-{}/{step}", word(low), word(high)), (low..=high).step_by(step).collect()),
                _ => (format!("*/{step}"), (first..=last).step_by(step).collect()),
            }
        },
    );
    let list = prop::collection::vec(item, 1..4).prop_map(|items: Vec<Field>| {
        let (texts, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        (texts.join(","), values.concat())
    });
    prop_oneof![1 => Just(("*".to_owned(), (first..=last).collect())), 2 => list]
}

fn crontab() -> impl Strategy<Value = [Field; 5]> {
    let months = &["jan", "FEB", "Mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let weekdays = &["sun", "mon", "TUE", "wed", "thu", "Fri", "sat"];
    (field(0, 59, &[]), field(0, 23, &[]), field(1, 31, &[]), field(1, 12, months), field(0, 7, weekdays))
        .prop_map(Into::into)
}

fn fires([minute, hour, day, month, weekday]: &[Field; 5], clock: NaiveDateTime) -> bool {
    let today = clock.weekday().num_days_from_sunday();
    let (by_day, by_weekday) = (day.1.contains(&clock.day()), weekday.1.iter().any(|day| day % 7 == today));
    let needs_both = day.0.starts_with('*') || weekday.0.starts_with('*');
    (if needs_both { by_day && by_weekday } else { by_day || by_weekday })
        && month.1.contains(&clock.month())
        && hour.1.contains(&clock.hour())
        && minute.1.contains(&clock.minute())
}

/// Wakes every minute, and catches up on each minute of the wall clock that it has not yet seen.
fn daemon(crontab: &[Field; 5], zone: Tz, from: Time, until: Time) -> Vec<Time> {
    let mut seen = from.with_timezone(&zone).naive_local();
    let minutes = std::iter::successors(Some(from + MINUTE), |&now| Some(now + MINUTE));
    let starts = minutes.take_while(|&now| now < until).filter(|now| {
        let (clock, mut fired) = (now.with_timezone(&zone).naive_local(), false);
        while seen < clock {
            seen += MINUTE;
            fired |= fires(crontab, seen);
        }
        fired
    });
    starts.collect()
}

/// Clock changes of an hour, half an hour and a whole day, some at midnight, and the ends of months.
const MOMENTS: [(&str, &str); 11] = [
    ("Europe/Berlin", "2026-03-29T01:00:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00:00Z"),
    ("America/New_York", "2026-03-08T07:00:00Z"),
    ("America/New_York", "2026-11-01T06:00:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),
    ("Australia/Lord_Howe", "2026-10-03T15:30:00Z"),
    ("America/Santiago", "2026-04-05T03:00:00Z"),
    ("America/Santiago", "2026-09-06T04:00:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00:00Z"),
    ("Asia/Kathmandu", "2026-12-31T18:15:00Z"),
    ("UTC", "2028-02-29T23:00:00Z"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn windows_open_when_a_cron_daemon_would_fire(
        crontab in crontab(),
        (zone, moment) in prop::sample::select(&MOMENTS[..]),
        offset in prop_oneof![-7200..7200i64, -90_000..90_000i64, Just(0)],
        minutes in prop_oneof![1..120u32, 1..1440u32],
    ) {
        let text = crontab.each_ref().map(|field| field.0.as_str()).join(" ");
        let (now, until) = (at(moment) + TimeDelta::seconds(offset), at(moment) + TimeDelta::days(3));
        let expected = daemon(&crontab, zone.parse().unwrap(), at(moment) - TimeDelta::days(3), until);
        if let Err(error) = text.parse::<Cron>() {
            prop_assert!(expected.is_empty(), "{}", error);
            return Ok(());
        }
        let windows = [window(&text, minutes, zone)];
        let ahead: Vec<_> = expected.iter().copied().filter(|&start| start >= now).take(200).collect();
        let found = openings(&windows, now).map(|opening| opening.opens).take_while(|&start| start < until);
        prop_assert_eq!(found.take(200).collect::<Vec<_>>(), ahead);
        let spans = expected.iter().map(|&start| (start, start + MINUTE * minutes as i32));
        let open = spans.rev().find(|&(opens, closes)| opens <= now && now < closes);
        prop_assert_eq!(open_at(&windows, now).map(|opening| (opening.opens, opening.closes)), open);
    }
}

#[test]
fn a_skipped_start_opens_after_the_gap_and_a_repeated_one_once() {
    let berlin = |from| starts("30 2 * * *", "Europe/Berlin", from, 2);
    assert_eq!(berlin("2026-03-29T01:00:00Z"), ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"].map(at));
    assert_eq!(berlin("2026-10-25T00:00:00Z"), ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"].map(at));
}

#[test]
fn spellings_of_one_schedule_agree() {
    for (one, other) in [
        ("@weekly", "0 0 * * 7"),
        ("@DAILY", "0 0 * * *"),
        ("@hourly", "0 */1 * * *"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "00  0\t1 January *"),
        ("0 2 * * sat-sun", "0 2 * * 0,6"),
        ("5/20 2 * * 1/2", "5,25,45 2 * * 1,3,5"),
        ("0 0 1-31 * mon", "@midnight"),
        ("0 0 30 2 mon", "0 0 * 2 mon"),
    ] {
        let [one, other] = [one, other].map(|start| starts(start, "UTC", "2026-01-01T00:00:00Z", 20));
        assert_eq!((one.len(), one), (20, other));
    }
    assert_eq!(starts("0 0 29 2 *", "UTC", "2026-01-31T12:00:00Z", 1), [at("2028-02-29T00:00:00Z")]);
    assert_eq!(starts("@daily", "UTC", "2026-01-01T00:00:00.5Z", 1), [at("2026-01-02T00:00:00Z")]);
}

#[test]
fn a_faulty_window_is_refused_by_field() {
    assert!("Berlin".parse::<Zone>().unwrap_err().to_string().contains("Europe/Berlin"));
    assert!(window("@daily", 0, "UTC").validate().unwrap_err().to_string().starts_with("durationMinutes"));
    assert!(
        Window { name: " ".into(), ..window("@daily", 1, "UTC") }
            .validate()
            .unwrap_err()
            .to_string()
            .starts_with("name")
    );
}

#[test]
fn several_windows_merge_and_the_last_to_close_counts() {
    let windows = [window("0 3 * * *", 30, "UTC"), window("0 2 * * *", 240, "UTC")];
    let hours: Vec<_> =
        openings(&windows, at("2026-05-01T02:30:00Z")).take(3).map(|next| next.opens.hour()).collect();
    assert_eq!(hours, [3, 2, 3]);
    assert_eq!(
        json!(open_at(&windows, at("2026-05-01T03:10:00Z"))),
        json!({"name": "0 2 * * *", "opens": "2026-05-01T02:00:00Z", "closes": "2026-05-01T06:00:00Z"})
    );
    assert_eq!(open_at(&windows, at("2026-05-01T06:00:00Z")), None);
}

#[test]
fn extreme_durations_and_times_are_answered() {
    let windows = [window("* * * * *", u32::MAX, "Pacific/Kiritimati")];
    assert_eq!(open_at(&windows, at("2026-05-01T03:10:30Z")).unwrap().opens, at("2026-05-01T03:10:00Z"));
    for now in [Time::MIN_UTC, Time::MAX_UTC] {
        assert_eq!(open_at(&windows, now), None);
        assert_eq!(openings(&windows, now).next().is_some(), now == Time::MIN_UTC);
    }
}

#[test]
fn a_window_is_in_utc_unless_it_says_otherwise() {
    let mut written = json!({"name": "weekend", "start": "0 2 * * SAT", "durationMinutes": 240});
    let read: Window = serde_json::from_value(written.clone()).unwrap();
    read.validate().unwrap();
    written["timezone"] = "UTC".into();
    assert_eq!(json!(read), written);
}
