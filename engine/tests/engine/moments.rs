use driftlog_engine::{
    log::{Event, Record},
    model::{Seq, Time},
    report::audit::{Moment, MomentError, Query},
};

use crate::memory_log::MemoryLog;

#[test]
fn moments_read_as_people_type_them_in_their_own_zone() {
    let now = "2026-10-25T10:00:00Z".parse::<Time>().unwrap().with_timezone(&chrono_tz::Europe::Berlin);
    for (typed, meant) in [
        ("42", "42"),
        ("now", "2026-10-25T10:00:00Z"),
        ("2h", "2026-10-25T08:00:00Z"),
        (" 1d 30m ago", "2026-10-24T09:30:00Z"),
        ("Yesterday", "2026-10-23T22:00:00Z"),
        ("yesterday 23:30", "2026-10-24T21:30:00Z"),
        ("04:15", "2026-10-25T03:15:00Z"),
        ("23:00", "2026-10-24T21:00:00Z"),
        ("2026-01-31", "2026-01-30T23:00:00Z"),
        ("2026-01-31T02:15", "2026-01-31T01:15:00Z"),
        ("2026-01-31 02:15:07", "2026-01-31T01:15:07Z"),
        // As the page shows times.
        ("2026-01-31 02:15:07.250 -05:00", "2026-01-31T07:15:07.250Z"),
        ("2026-01-31 02:15:07 UTC", "2026-01-31T02:15:07Z"),
        ("2026-10-25T02:30:00+02:00", "2026-10-25T00:30:00Z"),
    ] {
        assert_eq!(Moment::typed(typed, &now).unwrap().to_string(), meant, "{typed}");
    }
    // Berlin's clocks show 02:30 twice on that day.
    assert!(matches!(Moment::typed("02:30", &now), Err(MomentError::Ambiguous(_))));
    for typed in ["01/02/2026", "3M", ""] {
        assert_eq!(Moment::typed(typed, &now), Err(MomentError::Unknown(typed.into())));
    }
}

#[test]
fn a_time_finds_the_nearest_record_before_it_even_if_the_clock_stepped_back() {
    let time = |seconds| Time::from_timestamp(seconds, 0).unwrap();
    for seconds in [&[10, 20, 20, 20, 30, 45, 45, 50, 70][..], &[10, 20, 60, 70, 25, 30, 40, 80]] {
        let event = Event::OperationDeleted { operation: "roll".into() };
        let record = |(second, seq): (&i64, Seq)| Record {
            seq,
            time: time(*second),
            prev: String::new(),
            cluster: None,
            cause: None,
            event: event.clone(),
        };
        let log = MemoryLog::of(&Vec::from_iter(seconds.iter().zip(1..).map(record)));
        for asked in 10..70 {
            let nearest = seconds.iter().zip(1..).filter(|(second, _)| **second <= asked).max().unwrap();
            let replay = log.ask(Query::Replay { at: Some(Moment::Time(time(asked))), cluster: None });
            assert_eq!(replay["seq"], nearest.1, "at {asked} in {seconds:?}");
        }
    }
}
