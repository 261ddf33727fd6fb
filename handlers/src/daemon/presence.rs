//! When the daemon leaves a sign of life, from which a later start can tell how long nobody watched.

use driftlog_engine::model::{Span, Time};

/// Rare, so that an idle daemon does not wear out a flash card.
const SIGN_EVERY: Span = Span::seconds(30);

#[derive(Default)]
pub(super) struct Presence {
    last_sign: Time,
}

impl Presence {
    pub fn owes_a_sign(&mut self, now: Time, has_recorded: bool) -> bool {
        let is_due = has_recorded || !(self.last_sign..self.last_sign + SIGN_EVERY).contains(&now);
        if is_due {
            self.last_sign = now;
        }
        is_due
    }
}
