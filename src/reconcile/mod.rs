//! Looks, lets `plan` decide, records, and only then acts.
//!
//! One loop for each group, one for each zone and one for the cluster, so that none can hold up another.

mod awaited;
mod calls;
mod cluster;
mod downloads;
mod drain;
mod evictions;
mod gone_machines;
pub(crate) mod group;
mod image_copies;
mod installation;
mod leftovers;
pub(crate) mod observed;
mod orphans;
mod places;
mod restored;
mod seeds;
mod seen_data;
pub(crate) mod wake;
mod writers;
mod zone;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

pub(crate) use places::{check_configuration, check_needs, check_zone_labels};
pub(crate) use restored::pause_after_restore;
use tokio::{
    sync::{Notify, RwLock, RwLockReadGuard, mpsc, watch},
    task::{JoinError, JoinSet},
};

use crate::{
    bootstrap::Bootstrap,
    cluster::Cluster,
    model::{Catalog, GroupName, ZoneName, ZoneState},
    provider::Provider,
    reconcile::{
        observed::Observed,
        wake::{Wake, Waker},
    },
    store::Store,
    system::clock,
};

const PRUNE_INTERVAL: Duration = Duration::from_mins(10);
/// A group whose first wake was lost gets its loop within this time.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);

pub struct Reconciler {
    pub store: Store,
    pub catalog: Arc<Catalog>,
    pub observed: Arc<Observed>,
    pub bootstrap: Arc<Bootstrap>,
    pub cluster: Arc<dyn Cluster>,
    pub zones: BTreeMap<ZoneName, ZoneLink>,
    pub waker: Waker,
}

/// The reconciler of the configuration that is in force. Calls in flight finish with the one that began them.
pub(crate) type Current = watch::Receiver<Arc<Reconciler>>;

#[derive(Clone)]
pub struct ZoneLink {
    provider: Arc<dyn Provider>,
    /// Where the configuration points.
    location: String,
    /// Someone waits for the next listing.
    hurry: Arc<Notify>,
    /// Wakes the group that has waited longest for a launch slot.
    free_slot: Arc<Notify>,
    /// Shared by the launches in flight.
    launches: Arc<RwLock<()>>,
    /// The launches of the link from before a reload, whose provider does not know which devices and IDs this one hands out.
    former_launches: Arc<RwLock<()>>,
}

impl ZoneLink {
    pub fn new(provider: Box<dyn Provider>, location: String) -> Self {
        Self {
            provider: provider.into(),
            location,
            hurry: Arc::default(),
            free_slot: Arc::default(),
            launches: Arc::default(),
            former_launches: Arc::default(),
        }
    }

    pub(crate) fn succeeding(self, former: &Self) -> Self {
        Self { former_launches: former.launches.clone(), hurry: former.hurry.clone(), ..self }
    }

    /// Waits for the launches from before a reload to end.
    async fn launch_permit(&self) -> RwLockReadGuard<'_, ()> {
        let permit = self.launches.read().await;
        drop(self.former_launches.write().await);
        permit
    }
}

impl Reconciler {
    /// Runs until dropped, which ends every call in flight. Returns only if a loop dies.
    pub(crate) async fn run(
        current: Current,
        wakes: mpsc::UnboundedReceiver<Wake>,
        history: Duration,
    ) -> anyhow::Result<()> {
        let first = current.borrow().clone();
        first.recall_last_sight().await;
        let mut watchers = JoinSet::new();
        watchers.spawn(first.clone().watch_for_freezes());
        watchers.spawn(first.clone().watch_cluster());
        watchers.spawn(first.clone().keep_counter());
        watchers.spawn(first.clone().keep_seen_data());
        watchers.spawn(first.clone().keep_downloads(current.clone()));
        tokio::select! {
            biased;
            Some(ended) = watchers.join_next() => Ok(ended?),
            ended = Self::supervise_zones(current.clone(), history) => ended,
            ended = first.supervise_groups(current, wakes) => ended,
        }
    }

    /// Starts the zones' loops anew after each reload.
    async fn supervise_zones(mut current: Current, history: Duration) -> anyhow::Result<()> {
        loop {
            let this = current.borrow_and_update().clone();
            let mut loops = JoinSet::new();
            // The entry of a zone that has gone stays, for requests that still hold the old catalog.
            this.observed.update(|view| {
                let gone = view.zones.iter_mut().filter(|(name, _)| !this.zones.contains_key(name));
                for (_, state) in gone {
                    *state = ZoneState::unseen();
                }
            });
            loops.spawn(this.clone().prune(history));
            loops.spawn(this.clone().clear_up_gone_machines());
            for name in this.zones.keys() {
                loops.spawn(this.clone().keep_image_copies(name.clone()));
                loops.spawn(this.clone().keep_sweeping_seeds(name.clone()));
                loops.spawn(this.clone().watch_zone(name.clone()));
            }
            tokio::select! {
                biased;
                Some(ended) = loops.join_next() => return Ok(ended?),
                Ok(()) = current.changed() => loops.shutdown().await,
            }
        }
    }

    /// Keeps a loop running for each group, and passes wakes on to it.
    async fn supervise_groups(
        self: Arc<Self>,
        current: Current,
        mut wakes: mpsc::UnboundedReceiver<Wake>,
    ) -> anyhow::Result<()> {
        self.observed.counter_checked().await;
        let mut resync = tokio::time::interval(RESYNC_INTERVAL);
        resync.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut loops: JoinSet<Result<(GroupName, watch::Receiver<()>), JoinError>> = JoinSet::new();
        let mut alarms: HashMap<GroupName, watch::Sender<()>> = HashMap::new();
        let waiting = watch::Sender::new(());
        loop {
            tokio::select! {
                // Wakes come last, because they are the only ones that can flood.
                biased;
                _ = resync.tick() => {
                    let unattended = self.group_names().await.into_iter().filter(|name| !alarms.contains_key(name));
                    unattended.for_each(|name| self.waker.wake(Wake::Group(name)));
                }
                Some(ended) = loops.join_next() => {
                    let (name, woken) = ended??;
                    // A group of the same name may have been created since the loop last looked.
                    if woken.has_changed().unwrap_or(false) {
                        self.waker.wake(Wake::Group(name.clone()));
                    }
                    alarms.remove(&name);
                }
                Some(wake) = wakes.recv() => match wake {
                    Wake::All => alarms.values().for_each(|alarm| alarm.send_replace(())),
                    Wake::Waiting => waiting.send_replace(()),
                    Wake::Group(name) => {
                        let start = |name: &GroupName| {
                            let (alarm, woken) = watch::channel(());
                            loops.spawn(Self::keep_group(current.clone(), name.clone(), woken, waiting.subscribe()));
                            alarm
                        };
                        alarms.entry(name).or_insert_with_key(start).send_replace(());
                    }
                },
            }
        }
    }

    async fn group_names(&self) -> Vec<GroupName> {
        let names = async { self.store.read().await?.group_names().await };
        names
            .await
            .inspect_err(|error| tracing::error!(%error, "cannot read the groups; trying again"))
            .unwrap_or_default()
    }

    async fn prune(self: Arc<Self>, history: Duration) {
        loop {
            let pruned = async {
                let mut tx = self.store.write().await?;
                tx.prune(history, clock::now()).await?;
                tx.forget_orphans_outside(&self.zones.keys().collect::<Vec<_>>()).await?;
                tx.commit().await
            };
            if let Err(error) = pruned.await {
                tracing::error!(%error, "cannot prune the history");
            }
            tokio::time::sleep(PRUNE_INTERVAL.min(history)).await;
        }
    }
}
