//! Looks, lets `plan` decide, records, and only then acts.
//!
//! One loop for each group, one for each zone and one for the cluster, so that none can hold up another.

mod awaited;
mod calls;
mod cluster;
mod downloads;
mod drain;
pub(crate) mod group;
mod image_copies;
pub(crate) mod observed;
mod orphans;
mod places;
pub(crate) mod wake;
mod zone;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

pub(crate) use places::check_configuration;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::{JoinError, JoinSet},
};

use crate::{
    bootstrap::Bootstrap,
    cluster::Cluster,
    model::{Catalog, GroupName, ZoneName},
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
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(10);

pub struct Reconciler {
    pub store: Store,
    pub catalog: Arc<Catalog>,
    pub observed: Arc<Observed>,
    pub bootstrap: Arc<Bootstrap>,
    pub cluster: Arc<dyn Cluster>,
    pub zones: BTreeMap<ZoneName, ZoneLink>,
    pub waker: Waker,
}

pub struct ZoneLink {
    provider: Box<dyn Provider>,
    /// Where the configuration points.
    location: String,
    /// Someone waits for the next listing.
    hurry: Notify,
    /// Wakes the group that has waited longest for a launch slot.
    free_slot: Notify,
}

impl ZoneLink {
    pub fn new(provider: Box<dyn Provider>, location: String) -> Self {
        Self { provider, location, hurry: Notify::new(), free_slot: Notify::new() }
    }
}

impl Reconciler {
    /// Runs until dropped, which ends every call in flight. Returns only if a loop dies.
    pub async fn run(
        self: Arc<Self>,
        wakes: mpsc::UnboundedReceiver<Wake>,
        history: Duration,
    ) -> anyhow::Result<()> {
        self.recall_last_sight().await;
        let mut watchers = JoinSet::new();
        watchers.spawn(self.clone().watch_for_freezes());
        watchers.spawn(self.clone().watch_cluster());
        watchers.spawn(self.clone().prune(history));
        watchers.spawn(self.clone().keep_downloads());
        for name in self.zones.keys() {
            watchers.spawn(self.clone().keep_image_copies(name.clone()));
            watchers.spawn(self.clone().watch_zone(name.clone()));
        }
        tokio::select! {
            Some(ended) = watchers.join_next() => Ok(ended?),
            ended = self.supervise_groups(wakes) => ended,
        }
    }

    /// Keeps a loop running for each group, and passes wakes on to it.
    async fn supervise_groups(
        self: Arc<Self>,
        mut wakes: mpsc::UnboundedReceiver<Wake>,
    ) -> anyhow::Result<()> {
        let mut roll_call = tokio::time::interval(ROLL_CALL_INTERVAL);
        roll_call.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut loops: JoinSet<Result<(GroupName, watch::Receiver<()>), JoinError>> = JoinSet::new();
        let mut alarms: HashMap<GroupName, watch::Sender<()>> = HashMap::new();
        let waiting = watch::Sender::new(());
        loop {
            tokio::select! {
                // Wakes come last, because they are the only ones that can flood.
                biased;
                _ = roll_call.tick() => {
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
                            loops.spawn(self.clone().keep_group(name.clone(), woken, waiting.subscribe()));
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
