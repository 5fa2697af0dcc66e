//! The coming week of a group: a row for each schedule, one for the windows and one for the expiries.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};

use crate::{
    api::CalendarItem,
    display::counted,
    model::{Definition, Recurrence, Span, WEEK},
};

/// Finer detail would not show.
const GRAIN: Duration = Duration::from_mins(20);

/// Places and widths are in percent.
pub struct Block {
    pub start: f64,
    pub width: f64,
    pub title: String,
}

pub struct Row {
    pub kind: &'static str,
    pub label: String,
    pub blocks: Vec<Block>,
    /// The first block, in words.
    pub next: String,
}

pub struct Week {
    now: Timestamp,
    /// That of the first schedule or window.
    zone: TimeZone,
    pub rows: Vec<Row>,
}

impl Week {
    pub fn of(definition: &Definition, expiries: &[CalendarItem], now: Timestamp) -> Self {
        let schedules: Vec<_> =
            definition.schedules.iter().filter_map(|it| Some((it, it.recurrence()?))).collect();
        let windows: Vec<_> = definition.disruption.windows.iter().filter_map(|it| it.recurrence()).collect();
        let first = schedules.first().map(|(_, it)| it).or(windows.first());
        let mut week =
            Self { now, zone: first.map_or(TimeZone::UTC, |it| it.zone().clone()), rows: Vec::new() };
        for (schedule, recurrence) in &schedules {
            let sizes = [
                schedule.min_size.map(|it| counted(it, "node")),
                schedule.warm_pool.map(|it| format!("{it} warm")),
            ];
            let sizes = sizes.into_iter().flatten().collect::<Vec<_>>().join(", ");
            week.add("schedule", format!("{}: {sizes}", schedule.name), week.spans(recurrence));
        }
        if !windows.is_empty() {
            week.add(
                "window",
                "Disruption windows".into(),
                windows.iter().flat_map(|it| week.spans(it)).collect(),
            );
        }
        if definition.max_age.is_some() {
            let mut spans: Vec<_> =
                expiries.iter().map(|it| Span { start: it.start.max(now), end: it.start.max(now) }).collect();
            spans.dedup_by(|later, earlier| later.start < earlier.start + GRAIN);
            week.add("expiry", format!("Expiries: {}", expiries.len()), spans);
        }
        week
    }

    /// However often it starts, there is at most one for each grain.
    fn spans(&self, recurrence: &Recurrence) -> Vec<Span> {
        let mut from = self.now;
        let next = || {
            let span = recurrence.at_or_after(from).filter(|span| span.start.max(from) < self.now + WEEK)?;
            from = span.end.max(from + GRAIN);
            Some(span)
        };
        std::iter::from_fn(next).collect()
    }

    fn add(&mut self, kind: &'static str, label: String, mut spans: Vec<Span>) {
        spans.sort_by_key(|span| span.start);
        let local =
            |time: Timestamp| time.to_zoned_datetime(self.zone.clone()).strftime("%a %H:%M").to_string();
        let block = |Span { start, end }: &Span| Block {
            start: self.place(*start),
            width: self.place(*end).max(self.place(*start + GRAIN)) - self.place(*start),
            title: if end > start { format!("{} to {}", local(*start), local(*end)) } else { local(*start) },
        };
        let blocks: Vec<_> = spans.iter().map(block).collect();
        let next = blocks.first().map_or("none this week".into(), |block| block.title.clone());
        self.rows.push(Row { kind, label, blocks, next });
    }

    fn place(&self, time: Timestamp) -> f64 {
        (time.duration_since(self.now).as_secs_f64() / WEEK.as_secs_f64() * 100.0).clamp(0.0, 100.0)
    }

    /// Each midnight's place, and the day that it begins.
    pub fn days(&self) -> Vec<(f64, String)> {
        let today = self.now.to_zoned_datetime(self.zone.clone());
        let midnights =
            std::iter::successors(Some(today), |day| day.tomorrow().ok()?.start_of_day().ok()).skip(1);
        midnights.take(7).map(|day| (self.place(day.timestamp()), day.strftime("%a").to_string())).collect()
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }
}
