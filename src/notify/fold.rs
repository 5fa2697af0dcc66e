//! Sends the first of like events at once, and its repeats as one when their interval is over.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::message::Notice;

/// The reason, and what it is about. VMs of one group count as one.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Folds(BTreeMap<Key, (Instant, Option<Notice>)>);

impl Folds {
    /// Gives the notice back if it is to be sent now.
    pub fn take(&mut self, notice: Notice, interval: Duration, now: Instant) -> Option<Notice> {
        let key = (notice.event.reason.clone(), notice.subject());
        match self.0.get_mut(&key).filter(|_| !interval.is_zero()) {
            Some((_, held)) => {
                let repeats = held.as_ref().map_or(0, |it| it.repeats) + 1;
                *held = Some(Notice { repeats, ..notice });
                None
            }
            None => {
                self.0.insert(key, (now + interval, None));
                Some(notice)
            }
        }
    }

    /// The latest of each kind whose interval is over. Sending it begins another.
    pub fn due(&mut self, interval: Duration, now: Instant) -> Vec<Notice> {
        self.0.retain(|_, (end, held)| *end > now || held.is_some());
        let over = self.0.values_mut().filter(|(end, _)| *end <= now);
        over.filter_map(|fold| std::mem::replace(fold, (now + interval, None)).1).collect()
    }

    pub fn next_end(&self) -> Option<Instant> {
        self.0.values().map(|(end, _)| *end).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Event;

    #[test]
    fn a_storm_is_one_message_in_each_interval() {
        let mut folds = Folds::default();
        let interval = Duration::from_secs(60);
        let start = Instant::now();
        let mut sent = Vec::new();
        for second in 0..400 {
            let now = start + Duration::from_secs(second);
            let groups = match second {
                10 => vec!["a", "b"],
                ..100 | 300 => vec!["a"],
                _ => vec![],
            };
            let mut notices = folds.due(interval, now);
            for group in groups {
                let event = Event::new(Default::default(), "JoinFailed", "").on_group(&group.into());
                notices.extend(folds.take(Notice::of(event, None), interval, now));
            }
            sent.extend(notices.iter().map(|it| format!("{second} {} {}", it.subject(), it.repeats)));
        }
        assert_eq!(sent, ["0 group a 0", "10 group b 0", "60 group a 59", "120 group a 40", "300 group a 0"]);
    }
}
