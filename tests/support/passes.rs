//! Checks of what must not happen. They count the loops' passes, so that a slow machine proves as much as a fast one.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{Ask, Herd, until};

/// The first may have begun before the check did.
const PASSES: usize = 3;
/// A zone is swept after each listing, so a second listing shows that one sweep has ended.
const LISTINGS: f64 = 2.0;

/// The samples of one scrape of `/metrics`, by series.
struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    fn of(herd: &Herd) -> Self {
        let sample = |line: &str| {
            let (series, value) = line.strip_prefix("nodeherd_")?.rsplit_once(' ')?;
            Some((series.to_owned(), value.parse().ok()?))
        };
        Self(herd.page("/metrics").lines().filter_map(sample).collect())
    }

    /// The label of each series of a metric that has one label, such as `group="web"`.
    fn labels_of(&self, metric: &str) -> impl Iterator<Item = &str> {
        self.0
            .keys()
            .filter_map(move |series| series.strip_prefix(metric)?.strip_prefix('{')?.strip_suffix('}'))
    }

    fn growth(&self, before: &Self, series: &str) -> f64 {
        let value = |scrape: &Self| scrape.0.get(series).copied().unwrap_or_default();
        value(self) - value(before)
    }
}

impl Herd {
    /// Fails unless it holds until each group's loop and the autoscaler have looked again, and each zone was swept.
    #[track_caller]
    pub fn holds_for_passes(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let is_autoscaled = self.list("/node-groups").iter().any(|group| group["scaledBy"] == "pendingPods");
        self.watch_passes(what, &mut holds, |now, before| {
            !is_autoscaled || now.growth(before, "autoscaler_decisions_total") > 0.0
        });
        // A reload starts the zones' loops anew, so their listings are counted after the last one.
        let before = Scrape::of(self);
        self.watch_until("a sweep of each zone", what, &mut holds, |now| {
            let listings = |zone| format!("provider_call_seconds_count{{{zone},call=\"List\"}}");
            now.labels_of("zone_reachable").all(|zone| now.growth(&before, &listings(zone)) >= LISTINGS)
        });
    }

    /// As [`Self::holds_for_passes`], for what a timer would set off. The passes are counted once its time is up.
    #[track_caller]
    pub fn holds_past_timer(&self, seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
        holds_for_seconds(seconds, what, &mut holds);
        self.holds_for_passes(what, holds);
    }

    /// As [`Self::holds_past_timer`], while a zone or the cluster does not answer. Only the groups' loops go on then.
    #[track_caller]
    pub fn holds_in_outage(&self, seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
        holds_for_seconds(seconds, what, &mut holds);
        self.watch_passes(what, &mut holds, |_, _| true);
    }

    /// A round is over once each group's loop has made a pass, and `is_rest_done` says so of the scrapes after and before.
    #[track_caller]
    fn watch_passes(
        &self,
        what: &str,
        holds: &mut impl FnMut() -> bool,
        is_rest_done: impl Fn(&Scrape, &Scrape) -> bool,
    ) {
        for _ in 0..PASSES {
            let before = Scrape::of(self);
            // An idle loop looks only once a minute. A reload wakes them all, even if the file has not changed.
            self.request("POST", "/config/reload").reply().ok();
            self.watch_until("a pass of each loop", what, holds, |now| {
                let has_passed = |group| now.growth(&before, &format!("group_passes_total{{{group}}}")) > 0.0;
                now.labels_of("group_target").all(has_passed) && is_rest_done(now, &before)
            });
        }
    }

    #[track_caller]
    fn watch_until(
        &self,
        awaited: &str,
        what: &str,
        holds: &mut impl FnMut() -> bool,
        is_done: impl Fn(&Scrape) -> bool,
    ) {
        until(&format!("{awaited}, to show that {what}"), || {
            let is_done = is_done(&Scrape::of(self));
            assert!(holds(), "no longer true: {what}");
            is_done
        });
    }
}

#[track_caller]
fn holds_for_seconds(seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    loop {
        let is_over = started.elapsed().as_secs_f64() >= seconds;
        assert!(holds(), "no longer true: {what}");
        if is_over {
            return;
        }
        sleep(Duration::from_millis(50));
    }
}
