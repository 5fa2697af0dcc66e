//! Spans of time that a cron expression starts.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, tz::TimeZone};

pub(crate) const WEEK: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

pub(crate) struct Recurrence {
    cron: Cron,
    zone: TimeZone,
    length: Duration,
}

pub(crate) fn parse_cron(text: &str) -> Result<Cron, String> {
    const FORM: &str =
        "minute, hour, day of the month, month and day of the week, such as \"0 8 * * mon-fri\"";
    if text.contains("TZ=") {
        return Err("cannot hold a time zone; put that in `timeZone`".into());
    }
    if text.split_whitespace().count() != 5 || text.len() > 500 {
        return Err(format!("must have five fields: {FORM}"));
    }
    // As Vixie cron has it, `30 2,14 * * *` is not lost on the night that has no 02:30.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
    let cron = parser.parse(text).map_err(|error| {
        let hint = if text.contains('-') { ", and a range runs from low to high" } else { "" };
        format!("{}; the fields are {FORM}{hint}", error.to_string().trim_end_matches('.'))
    })?;
    let first = cron.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), true);
    first.map(|_| cron).map_err(|_| "names a day that never comes".into())
}

pub(crate) fn parse_time_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let suggestion = crate::model::did_you_mean(name, known.iter().map(String::as_str));
        format!("must be a name from the time zone database, such as \"Europe/Berlin\"{suggestion}")
    })
}

impl Recurrence {
    pub fn new(cron: &str, zone: &str, length: Duration) -> Option<Self> {
        Some(Self { cron: parse_cron(cron).ok()?, zone: TimeZone::get(zone).ok()?, length })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn starting_after(&self, time: Timestamp) -> Option<Span> {
        let whole = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        let start = self.cron.find_next_occurrence(&whole, false).ok()?.timestamp();
        Some(Span { start, end: start.checked_add(self.length).ok()? })
    }

    /// The earliest span that has not ended at `time`.
    pub fn at_or_after(&self, time: Timestamp) -> Option<Span> {
        self.starting_after(time.checked_sub(self.length).ok()?)
    }

    /// Gives that span, and all later ones.
    pub fn from(&self, time: Timestamp) -> impl Iterator<Item = Span> {
        self.onward(self.at_or_after(time))
    }

    /// `first`, and all later spans.
    pub fn onward(&self, first: Option<Span>) -> impl Iterator<Item = Span> {
        std::iter::successors(first, |span| self.starting_after(span.start))
    }
}
