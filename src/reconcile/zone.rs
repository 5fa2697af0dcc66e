//! The loop of one zone: lists its machines, and sweeps up those that no record accounts for.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::sleep;

use super::{Reconciler, ZoneLink};
use crate::{clock, model::*, plan, store, wake::Wake};

/// With nobody waiting, a zone is listed this many times less often.
const IDLE_FACTOR: u32 = 8;

impl Reconciler {
    pub(super) async fn watch_zone(self: Arc<Self>, name: ZoneName) {
        let (link, interval) = (&self.zones[&name], self.catalog.zones[&name].poll_interval);
        let mut accepted = None;
        loop {
            let listed_at = clock::now();
            let listing = self.list(&name, link, &mut accepted).await;
            let machines =
                listing.as_ref().ok().map(|inventory| inventory.machines.keys().cloned().collect());
            self.publish(&name, listing, listed_at).await;
            if let Some(machines) = machines
                && let Err(error) = self.sweep(&name, link, machines).await
            {
                tracing::error!(zone = %name, %error, "cannot sweep");
            }
            sleep(interval).await;
            tokio::select! {
                () = link.hurry.notified() => {}
                () = sleep(interval * (IDLE_FACTOR - 1)) => {}
            }
        }
    }

    async fn list(
        &self,
        name: &ZoneName,
        link: &ZoneLink,
        accepted: &mut Option<String>,
    ) -> Result<Inventory, Failure> {
        let inventory = link.provider.list().await?;
        if accepted.as_ref() != Some(&inventory.identity) {
            self.accept_zone(name, link, &inventory.identity).await?;
            *accepted = Some(inventory.identity.clone());
        }
        Ok(inventory)
    }

    async fn publish(&self, name: &ZoneName, listing: Result<Inventory, Failure>, listed_at: Timestamp) {
        let now = clock::now();
        let (is_news, event) = self.observed.update(|view| {
            let state = view.zones.entry(name.clone()).or_default();
            let reach_before = state.reach.clone();
            let is_news = state.take_listing(listing, listed_at, now);
            (is_news, state.reach.change_from(&reach_before, "Zone", now))
        });
        self.waker.wake(if is_news { Wake::All } else { Wake::Waiting });
        self.note(event.map(|event| event.on_zone(name))).await;
    }

    async fn sweep(&self, name: &ZoneName, link: &ZoneLink, mut machines: Vec<VmName>) -> store::Result<()> {
        // Read after the listing: a machine's record is always older than the machine.
        let mut tx = self.store.read().await?;
        let (holders, record) = (tx.machine_holders().await?, tx.zone(name).await?);
        machines.retain(|machine| !holders.contains(machine));
        let mut unclaimed = Vec::new();
        for machine in machines {
            // One that was deleted while the listing ran is no orphan; the next listing tells.
            let listed_at = self.observed.read().zones[name].listed_at;
            if tx.vm(&machine).await?.is_none_or(|vm| vm.released_at < Some(listed_at)) {
                unclaimed.push(machine);
            }
        }
        drop(tx);

        let grace = self.catalog.timeouts.orphan_grace;
        let sweep =
            plan::sweep(&record.orphans, unclaimed, &self.observed.read().cluster, grace, clock::now());
        if sweep.orphans != record.orphans {
            let mut tx = self.store.write().await?;
            let record = ZoneRecord { orphans: sweep.orphans, ..tx.zone(name).await? };
            tx.save_zone(name, &record).await?;
            tx.add_events(&sweep.events.into_iter().map(|event| event.on_zone(name)).collect::<Vec<_>>())
                .await?;
            tx.commit().await?;
        }
        for orphan in sweep.delete {
            match link.provider.delete(&orphan).await {
                Ok(()) => {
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
}
