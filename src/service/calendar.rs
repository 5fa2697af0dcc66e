//! Lists a group's schedules, disruption windows and expiries by time.

use std::time::Duration;

use jiff::Timestamp;

use super::{Error, Result, Service};
use crate::{
    api::{CalendarItem, CalendarKind},
    model::{Definition, GroupName, Span},
    system::clock,
};

const LONGEST_RANGE: Duration = Duration::from_hours(2 * 366 * 24);
/// Of schedules and windows together.
const MOST_STARTS: usize = 20_000;

fn item(kind: CalendarKind, name: &str, Span { start, end }: Span) -> CalendarItem {
    CalendarItem { kind, name: name.into(), start, end, min_size: None, warm_pool: None }
}

impl Service {
    /// All that overlaps the range.
    pub(crate) async fn calendar(
        &self,
        name: &GroupName,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<CalendarItem>> {
        if to < from || to.duration_since(from).unsigned_abs() > LONGEST_RANGE {
            return Err(Error::Malformed("parameter to: must be after `from`, by at most two years".into()));
        }
        let definition = self.group(name).await?.definition;
        let mut items = starts(&definition, from, to);
        if items.len() > MOST_STARTS {
            let rule =
                format!("parameter to: the range has more than {MOST_STARTS} starts; ask for a shorter one");
            return Err(Error::Malformed(rule));
        }
        items.extend(self.expiries(&definition, to).await?.into_iter().filter(|item| item.end >= from));
        items.sort_by_key(|item| item.start);
        Ok(items)
    }

    /// Those before `to`, the oldest VM first.
    pub(crate) async fn expiries(&self, definition: &Definition, to: Timestamp) -> Result<Vec<CalendarItem>> {
        if definition.max_age.is_none() {
            return Ok(Vec::new());
        }
        let vms = match self.store.cached_vms(&definition.name) {
            Some(kept) => kept,
            None => self.store.read().await?.live_vms(&definition.name).await?,
        };
        let vms = vms.to_vec();
        let now = clock::now();
        let mut opening = Timestamp::MIN;
        let expiry = |(at, start): (usize, Timestamp)| {
            let due = start.max(now);
            if opening < due {
                opening = definition.disruption.opening(due).unwrap_or(due);
            }
            item(CalendarKind::Expiry, vms[at].name.as_str(), Span { start, end: opening })
        };
        Ok(definition.expiries(&vms).into_iter().take_while(|(_, start)| *start < to).map(expiry).collect())
    }
}

/// One more than the limit, at most.
fn starts(definition: &Definition, from: Timestamp, to: Timestamp) -> Vec<CalendarItem> {
    let blank = Span { start: from, end: to };
    let schedules = definition.schedules.iter().map(|it| {
        let sizes = CalendarItem {
            min_size: it.min_size,
            warm_pool: it.warm_pool,
            ..item(CalendarKind::Schedule, &it.name, blank)
        };
        (it.recurrence(), sizes)
    });
    let windows = definition
        .disruption
        .windows
        .iter()
        .map(|it| (it.recurrence(), item(CalendarKind::Window, &it.cron, blank)));
    let mut items = Vec::new();
    for (recurrence, like) in schedules.chain(windows) {
        let spans = recurrence.iter().flat_map(|it| it.from(from)).take_while(|span| span.start < to);
        let spans = spans.take(MOST_STARTS + 1 - items.len());
        items.extend(spans.map(|Span { start, end }| CalendarItem { start, end, ..like.clone() }));
    }
    items
}
