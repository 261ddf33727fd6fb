use driftlog_engine::{
    model::Time,
    report::audit::{Moment, MomentError},
};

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
