//! Waits for the rest of a burst of pods, so that it is decided as a whole.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::cluster::pods::{Pod, PodState};

/// A controller makes its second pod within this of its first.
const ALONE_FOR: Duration = Duration::from_millis(40);
/// A burst is over once nothing has happened to it for this long.
const QUIET_FOR: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Burst {
    /// The pods of the burst that have no node: when each was first seen, and when its state last changed.
    recent: HashMap<Box<str>, (Instant, Instant)>,
    changed_at: Option<Instant>,
    /// While the scheduler fills new nodes, the pods that are left may seem not to fit.
    filled_at: Option<Instant>,
    /// When the first news came that no decision has seen.
    since: Option<Instant>,
}

impl Burst {
    /// Notes a pod that is new or has changed. `before` is what was known of it.
    pub fn note(&mut self, before: Option<&Pod>, pod: &Pod, now: Instant) {
        let was = before.map(|pod| &pod.state);
        match (&pod.state, was) {
            (PodState::Waiting { .. }, _) if was != Some(&pod.state) => {
                if self.changed_at.replace(now).is_some_and(|at| now >= at + QUIET_FOR) {
                    self.recent.clear();
                }
                self.recent.entry(pod.name.clone()).or_insert((now, now)).1 = now;
            }
            (PodState::Waiting { .. }, _) => return,
            (PodState::Bound(_), Some(PodState::Waiting { is_unschedulable: true, .. })) => {
                self.forget(&pod.name);
                self.filled_at = Some(now);
            }
            _ => return self.forget(&pod.name),
        }
        self.since.get_or_insert(now);
    }

    pub fn forget(&mut self, pod: &str) {
        self.recent.remove(pod);
    }

    /// When to decide, if that is not now.
    pub fn holds_until(&mut self, now: Instant) -> Option<Instant> {
        if self.recent.values().all(|(_, changed)| now >= *changed + QUIET_FOR) {
            self.recent.clear();
        }
        let end = match self.recent.values().max_by_key(|(_, changed)| *changed) {
            Some((seen, _)) if self.recent.len() == 1 => Some(*seen + ALONE_FOR),
            newest => newest.map(|(_, changed)| *changed).or(self.filled_at).map(|at| at + QUIET_FOR),
        };
        let end = end.zip(self.since).map(|(end, since)| end.min(since + LONGEST)).filter(|end| now < *end);
        self.since.take_if(|_| end.is_none());
        end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods come at these milliseconds. Gives those of the decisions.
    fn decisions(arrivals: impl Iterator<Item = u64> + Clone) -> Vec<u64> {
        let start = Instant::now();
        let mut burst = Burst::default();
        let mut is_due = false;
        let decides = |time: &u64| {
            let now = start + Duration::from_millis(*time);
            if arrivals.clone().any(|at| at == *time) {
                let pod =
                    serde_json::json!({"metadata": {"name": time.to_string()}, "spec": {"containers": []}});
                burst.note(None, &Pod::of(&serde_json::from_value(pod).unwrap()).unwrap(), now);
                is_due = true;
            }
            is_due && burst.holds_until(now).is_none() && std::mem::take(&mut is_due)
        };
        (0..15_000).step_by(10).filter(decides).collect()
    }

    #[test]
    fn a_lone_pod_hardly_waits_and_a_stream_not_for_ever() {
        assert_eq!(decisions([0, 1000].into_iter()), [40, 1040]);
        assert_eq!(decisions([0, 10, 20, 400, 800].into_iter()), [1300]);
        assert_eq!(decisions((0..12_000).step_by(20)), [10_000, 12_480]);
    }
}
