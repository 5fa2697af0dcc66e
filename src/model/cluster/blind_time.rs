//! The times at which nodeherd could not see the cluster. They count toward no deadline.

use std::{ops::Range, time::Duration};

use jiff::{SignedDuration, Timestamp};

/// Every group has made a pass by then, and has moved its deadlines.
const REMEMBERED: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default)]
pub struct BlindTime {
    since: Option<Timestamp>,
    /// Oldest first.
    spells: Vec<Range<Timestamp>>,
}

impl BlindTime {
    pub(crate) fn begin(&mut self, at: Timestamp) {
        self.since.get_or_insert(at.max(self.last_end()));
    }

    pub(crate) fn end(&mut self, now: Timestamp) {
        self.spells.retain(|spell| now < spell.end + REMEMBERED);
        self.spells.extend(self.since.take().filter(|since| *since < now).map(|since| since..now));
    }

    /// For a clock that has gone back to `now`.
    pub(crate) fn rewind(&mut self, now: Timestamp) {
        self.spells.retain(|spell| spell.end <= now);
    }

    /// Since when the cluster has been out of sight, if it is.
    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.since
    }

    /// Since when the cluster has been in sight.
    pub(crate) fn last_end(&self) -> Timestamp {
        self.spells.last().map_or(Timestamp::UNIX_EPOCH, |spell| spell.end)
    }

    pub(crate) fn has_seen_since(&self, start: Timestamp) -> bool {
        self.since.is_none() && self.last_end() <= start
    }

    /// How much of the time from `start` on was spent blind.
    pub(crate) fn after(&self, start: Timestamp) -> SignedDuration {
        let overlap = |spell: &Range<Timestamp>| spell.end.duration_since(spell.start.max(start));
        self.spells.iter().map(overlap).filter(SignedDuration::is_positive).sum()
    }
}
