//! What one decision tells the next.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    fit::{Symbol, symbol},
    model::{Dispute, GroupName, Pause, ScaleDownWaits, VmName, ZoneName},
};

/// After a move has gone wrong, the workload's pods are not moved for this long at first.
const MOVE_PAUSE: Duration = Duration::from_hours(6);

/// A restart keeps the waits and the pauses, and forgets the rest.
#[derive(Default)]
pub struct Memory {
    pub(crate) unneeded_since: HashMap<VmName, Timestamp>,
    pub(crate) empty_since: HashMap<GroupName, Timestamp>,
    /// Until when each group is expected to get more jobs.
    pub(crate) expects_jobs: HashMap<GroupName, Timestamp>,
    /// This is by workload, as are the failed moves and the disputes.
    pub(crate) moved: HashMap<Symbol, Move>,
    pub(crate) failed_moves: HashMap<Symbol, Pause>,
    /// By a pod that the scheduler has refused: since when it seems to fit, and how many like it wait.
    pub(crate) fits_since: HashMap<Box<str>, (Timestamp, usize)>,
    pub(crate) disputes: HashMap<Symbol, Dispute>,
    /// When a VM of each zone was last seen to be leaving while pods were blocked.
    pub(crate) emptying_at: HashMap<ZoneName, Timestamp>,
    paused_at: Option<Timestamp>,
}

pub(crate) struct Move {
    /// When one of the workload's pods was last seen on a node that is being scaled down.
    pub seen_at: Timestamp,
    /// So many of its pods had no node before that.
    pub waiting_before: usize,
}

impl Memory {
    pub(crate) fn recall(
        ScaleDownWaits { nodes, groups, seen_at, failed_moves, disputes }: ScaleDownWaits,
    ) -> Self {
        Self {
            unneeded_since: nodes.into_iter().collect(),
            empty_since: groups.into_iter().collect(),
            failed_moves: failed_moves
                .into_iter()
                .map(|(workload, pause)| (symbol(&workload), pause))
                .collect(),
            disputes: disputes.into_iter().map(|(workload, dispute)| (symbol(&workload), dispute)).collect(),
            paused_at: Some(seen_at),
            ..Self::default()
        }
    }

    pub(crate) fn waits(&self, now: Timestamp) -> ScaleDownWaits {
        ScaleDownWaits {
            nodes: self.unneeded_since.clone().into_iter().collect(),
            groups: self.empty_since.clone().into_iter().collect(),
            seen_at: self.paused_at.unwrap_or(now),
            failed_moves: self
                .failed_moves
                .iter()
                .map(|(workload, pause)| (workload.to_string(), *pause))
                .collect(),
            disputes: self
                .disputes
                .iter()
                .map(|(workload, dispute)| (workload.to_string(), *dispute))
                .collect(),
        }
    }

    /// Until when the workload's pods are not moved.
    pub(crate) fn stays_until(&self, workload: &Symbol, now: Timestamp) -> Option<Timestamp> {
        self.failed_moves.get(workload)?.lasts_until(now)
    }

    /// Gives the end of the pause, unless one had begun already.
    pub(crate) fn stop_moving(&mut self, workload: &Symbol, now: Timestamp) -> Option<Timestamp> {
        if self.stays_until(workload, now).is_some() {
            return None;
        }
        let pause = Pause::after(self.failed_moves.get(workload).copied(), MOVE_PAUSE, now);
        self.failed_moves.insert(workload.clone(), pause);
        Some(pause.until)
    }

    /// The time from `at` to the next decision counts toward no node's `scaleDown.after`.
    pub(crate) fn pause(&mut self, at: Timestamp) {
        self.paused_at.get_or_insert(at);
        self.fits_since.clear();
    }

    pub(crate) fn resume(&mut self, now: Timestamp) {
        let Some(paused_at) = self.paused_at.take().filter(|at| *at < now) else { return };
        for since in self.unneeded_since.values_mut().chain(self.empty_since.values_mut()) {
            *since = now.min(*since + now.duration_since(paused_at));
        }
    }
}

/// Between two records of the waits. A crash loses that much of each, so it is a small share of the shortest.
pub(crate) fn record_interval(shortest_wait: Duration) -> Duration {
    (shortest_wait / 20).clamp(Duration::from_secs(1), Duration::from_secs(30))
}
