//! The loop of one zone: lists its machines.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use tokio::{sync::watch, time::sleep};

use super::Reconciler;
use crate::{
    model::{Failure, Inventory, VmName, ZoneName},
    plan,
    reconcile::wake::Wake,
    system::clock,
    telemetry::metrics,
};

/// With nobody waiting, a zone is listed this many times less often.
const IDLE_FACTOR: u32 = 8;

impl Reconciler {
    pub(super) async fn watch_zone(self: Arc<Self>, name: ZoneName) {
        let link = &self.zones[&name];
        let interval = self.catalog.zones[&name].poll_interval;
        let (due, to_delete) = watch::channel(Vec::new());
        let listings = async {
            let mut accepted = None;
            loop {
                let listing = self.list(&name, &mut accepted).await;
                due.send_replace(self.take_listing(&name, listing).await);
                sleep(interval).await;
                tokio::select! {
                    () = link.hurry.notified() => {}
                    () = sleep(interval * (IDLE_FACTOR - 1)) => {}
                }
            }
        };
        // Side by side, so that a slow delete holds up no listing.
        tokio::join!(listings, self.delete_orphans(&name, to_delete));
    }

    #[tracing::instrument(name = "call", skip_all, fields(zone = %name, action = "List"))]
    async fn list(&self, name: &ZoneName, accepted: &mut Option<String>) -> Result<Inventory, Failure> {
        self.observed.update(|view| view.zones.entry(name.clone()).or_default().listing_since = view.now());
        let link = &self.zones[name];
        let started = Instant::now();
        let listing = link.provider.list().await;
        metrics::note_call(name, "List", started.elapsed(), listing.as_ref().err());
        tracing::debug!(error = listing.as_ref().err().map(tracing::field::display), "call ends");
        let inventory = listing?;
        if accepted.as_ref() != Some(&inventory.identity) {
            self.accept_zone(name, link, &inventory.identity).await?;
            *accepted = Some(inventory.identity.clone());
        }
        Ok(inventory)
    }

    /// Gives the orphans whose time is up.
    async fn take_listing(&self, name: &ZoneName, listing: Result<Inventory, Failure>) -> Vec<VmName> {
        let is_good = listing.is_ok();
        self.publish(name, listing).await;
        let swept = if is_good { self.sweep(name).await } else { Ok(Vec::new()) };
        swept.inspect_err(|error| tracing::error!(zone = %name, %error, "cannot sweep")).unwrap_or_default()
    }

    async fn publish(&self, name: &ZoneName, listing: Result<Inventory, Failure>) {
        let now = clock::now();
        let (changed, warnings, reach_before, reach) = self.observed.update(|view| {
            let state = view.zones.entry(name.clone()).or_default();
            let reach_before = state.reach.clone();
            let changed = state.take_listing(listing, now);
            let (shared, warnings) =
                plan::shared_addresses(&state.shared_addresses, &state.inventory, &view.cluster, now);
            state.shared_addresses = shared;
            (changed, warnings, reach_before, state.reach.clone())
        });
        self.waker.wake(if reach == reach_before { Wake::Waiting } else { Wake::All });
        // A caller's change can free a launch slot too.
        self.zones[name].free_slot.notify_one();
        let groups: BTreeSet<_> = changed.iter().filter_map(|vm| Some(vm.origin()?.0)).collect();
        groups.into_iter().for_each(|group| self.waker.wake(Wake::Group(group)));
        let event = reach.change_from(&reach_before, "Zone", now);
        self.note(event.into_iter().chain(warnings).map(|event| event.on_zone(name))).await;
    }
}
