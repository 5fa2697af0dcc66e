//! The latest view of the cluster and the zones, shared by those who watch and those who read.

use std::{
    collections::BTreeMap,
    sync::{PoisonError, RwLock, RwLockReadGuard},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::writers::WriterSpec,
    model::{Catalog, ClusterState, Reach, ZoneName, ZoneState},
    system::clock,
};

#[derive(Debug, Default)]
pub struct View {
    pub cluster: ClusterState,
    pub zones: BTreeMap<ZoneName, ZoneState>,
    latest: Timestamp,
    /// When the process was last known to run, once something keeps that current.
    awake_at: Option<Timestamp>,
    /// Gets the length of each freeze.
    freezes: watch::Sender<SignedDuration>,
    /// When the database was last told that the cluster is in sight.
    pub(crate) sight_recorded_at: Timestamp,
    /// Gets word of each change that may show data on a node, or show that it has gone.
    pub(crate) data_news: watch::Sender<()>,
    /// The workloads with a `hostPath` or a claim, once they have been listed.
    pub(crate) writers: Option<Vec<WriterSpec>>,
    /// Cancelled once the database has been compared with the cluster's counter, or the first try has failed.
    pub(crate) counter_checked: CancellationToken,
    /// This installation's, once it is entered in the cluster.
    pub(crate) installation_order: Option<u64>,
    /// They are here to outlast a reload.
    pub(super) workload_locks: super::evictions::WorkloadLocks,
}

/// A longer silence of the process means that it was stopped, or that its machine was paused.
pub(crate) const FROZEN_AFTER: Duration = Duration::from_secs(3);

impl View {
    /// The time, for whatever is compared with what was seen.
    ///
    /// Once the clock has gone back, no listing so far counts as new. After a freeze, neither does the cluster's view.
    pub fn now(&mut self) -> Timestamp {
        let now = clock::now();
        let frozen_since = self.awake_at.filter(|at| now > *at + FROZEN_AFTER);
        self.awake_at = self.awake_at.and(Some(now));
        if now < std::mem::replace(&mut self.latest, now) || frozen_since.is_some() {
            self.zones
                .values_mut()
                .for_each(|zone| (zone.listed_at, zone.listing_since) = Default::default());
        }
        self.cluster.blind.rewind(now);
        if let Some(since) = frozen_since {
            self.cluster.blind.begin(since);
            if self.cluster.reach.is_up() {
                self.cluster.reach = Reach::Unknown;
            }
            self.freezes.send_replace(now.duration_since(since));
        }
        now
    }

    /// Says that the process has run up to now. Whoever calls this must go on calling [`Self::now`].
    pub(crate) fn stay_awake(&mut self) {
        self.awake_at = Some(clock::now());
    }

    pub(crate) fn watch_freezes(&self) -> watch::Receiver<SignedDuration> {
        self.freezes.subscribe()
    }
}

#[derive(Debug)]
pub struct Observed(RwLock<View>);

impl Observed {
    pub fn new(catalog: &Catalog) -> Self {
        let zones = catalog.zones.keys().map(|name| (name.clone(), ZoneState::unseen())).collect();
        Self(RwLock::new(View { zones, ..View::default() }))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, View> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Until then, the records may be those of a database that has lost changes.
    pub(crate) async fn counter_checked(&self) {
        let checked = self.read().counter_checked.clone();
        checked.cancelled().await;
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut View) -> T) -> T {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}
