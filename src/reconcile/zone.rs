//! The loop of one zone: lists its machines, and sweeps up those that no record accounts for.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use tokio::time::sleep;

use super::{
    Reconciler,
    calls::{CLUSTER_CALL_LIMIT, on_cluster},
};
use crate::{clock, metrics, model::*, observed::View, plan, store, wake::Wake};

/// With nobody waiting, a zone is listed this many times less often.
const IDLE_FACTOR: u32 = 8;

impl Reconciler {
    pub(super) async fn watch_zone(self: Arc<Self>, name: ZoneName) {
        let (link, interval) = (&self.zones[&name], self.catalog.zones[&name].poll_interval);
        let mut accepted = None;
        loop {
            let listing = self.list(&name, &mut accepted).await;
            self.take_listing(&name, listing).await;
            sleep(interval).await;
            tokio::select! {
                () = link.hurry.notified() => {}
                () = sleep(interval * (IDLE_FACTOR - 1)) => {}
            }
        }
    }

    pub(super) async fn list(
        &self,
        name: &ZoneName,
        accepted: &mut Option<String>,
    ) -> Result<Inventory, Failure> {
        self.observed.update(|view| view.zones.entry(name.clone()).or_default().listing_since = view.now());
        let (link, started) = (&self.zones[name], Instant::now());
        let listing = link.provider.list().await;
        metrics::note_call(name, "List", started.elapsed(), listing.as_ref().err());
        let inventory = listing?;
        if accepted.as_ref() != Some(&inventory.identity) {
            self.accept_zone(name, link, &inventory.identity).await?;
            *accepted = Some(inventory.identity.clone());
        }
        Ok(inventory)
    }

    pub(super) async fn take_listing(&self, name: &ZoneName, listing: Result<Inventory, Failure>) {
        let is_good = listing.is_ok();
        self.publish(name, listing).await;
        if is_good && let Err(error) = self.sweep(name).await {
            tracing::error!(zone = %name, %error, "cannot sweep");
        }
    }

    async fn publish(&self, name: &ZoneName, listing: Result<Inventory, Failure>) {
        let now = clock::now();
        let (changed, reach_before, reach) = self.observed.update(|view| {
            let state = view.zones.entry(name.clone()).or_default();
            let reach_before = state.reach.clone();
            (state.take_listing(listing, now), reach_before, state.reach.clone())
        });
        self.waker.wake(if reach == reach_before { Wake::Waiting } else { Wake::All });
        let groups: BTreeSet<_> = changed.iter().filter_map(|vm| Some(vm.origin()?.0)).collect();
        groups.into_iter().for_each(|group| self.waker.wake(Wake::Group(group)));
        let event = reach.change_from(&reach_before, "Zone", now);
        self.note(event.map(|event| event.on_zone(name))).await;
    }

    async fn sweep(&self, name: &ZoneName) -> store::Result<()> {
        // Read after the listing: a machine's record is always older than the machine.
        let mut tx = self.store.read().await?;
        let (holders, record) = (tx.machine_holders().await?, tx.zone(name).await?);
        let (machines, listed_at) = {
            let ZoneState { inventory, listed_at, .. } = &self.observed.read().zones[name];
            let all = inventory.machines.iter().chain(&inventory.foreign);
            let unheld = all.filter(|(vm, _)| !holders.contains(vm));
            (unheld.map(|(vm, machine)| (vm.clone(), machine.clone())).collect::<Vec<_>>(), *listed_at)
        };
        let (mut unclaimed, mut foreign) = (Vec::new(), Vec::new());
        for (vm, machine) in machines {
            // One that was deleted while the listing ran is no orphan; the next listing tells.
            if tx.vm(&vm).await?.is_none_or(|vm| vm.released_at < Some(listed_at)) {
                let is_ours = vm.group_in(&self.bootstrap.installation().id).is_some();
                if is_ours { &mut unclaimed } else { &mut foreign }.push((vm, machine));
            }
        }
        let (grace, is_paused) = (self.catalog.timeouts.orphan_grace, tx.is_sweep_paused().await?);
        drop(tx);
        let now = self.observed.update(View::now);
        let (mut sweep, (foreign, found)) = {
            let cluster = &self.observed.read().cluster;
            let sweep = plan::sweep(&record.orphans, unclaimed, cluster, grace, is_paused, now);
            (sweep, plan::note_foreign(&record.foreign, foreign, cluster, now))
        };
        sweep.events.extend(found);
        if sweep.orphans != record.orphans || foreign != record.foreign {
            let mut tx = self.store.write().await?;
            let record = ZoneRecord { orphans: sweep.orphans, foreign, ..tx.zone(name).await? };
            tx.save_zone(name, &record).await?;
            tx.add_events(&sweep.events.into_iter().map(|event| event.on_zone(name)).collect::<Vec<_>>())
                .await?;
            tx.commit().await?;
            // A VM may be waiting for an orphan's address.
            self.waker.wake(Wake::Waiting);
        }
        for orphan in sweep.delete {
            match self.delete_orphan(name, &orphan).await {
                Ok(false) => {}
                Ok(true) => {
                    let message = format!("deleted machine {orphan}, which had our mark but no record");
                    self.note([Event::new(clock::now(), "OrphanDeleted", message).on_zone(name).warning()])
                        .await;
                }
                Err(failure) => {
                    tracing::warn!(zone = %name, %orphan, %failure, "cannot delete an orphan yet")
                }
            }
        }
        Ok(())
    }

    /// Tells whether it was deleted.
    async fn delete_orphan(&self, zone: &ZoneName, orphan: &VmName) -> Result<bool, Failure> {
        let is_abandoned = on_cluster(CLUSTER_CALL_LIMIT, self.is_abandoned(orphan)).await?;
        if is_abandoned {
            self.zones[zone].provider.delete(orphan).await?;
        }
        Ok(is_abandoned)
    }
}
