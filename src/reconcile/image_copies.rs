//! Watches the copies of fetched images in a zone, and removes those that nothing needs.

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use tokio::time::sleep;

use super::{
    Reconciler,
    downloads::{LOOK_INTERVAL, MIN_PAUSE},
};
use crate::{
    model::{Event, EventReason, Failure, Fetches, ZoneName},
    store,
    system::clock,
};

impl Reconciler {
    pub(super) async fn keep_image_copies(self: Arc<Self>, zone: ZoneName) {
        let settings = &self.catalog.zones[&zone];
        let mut woken = self.waker.watch_images();
        let can_have_copies = settings.provider.capabilities().fetches != Fetches::Nothing;
        loop {
            sleep(settings.poll_interval.max(MIN_PAUSE)).await;
            // Until it has answered, the zone may not be the one that it was.
            if !self.observed.read().zones[&zone].reach.is_up() {
                continue;
            }
            woken.mark_unchanged();
            if can_have_copies
                && let Err(failure) = self.store.while_leading(pin!(self.sweep_images(&zone))).await
            {
                tracing::warn!(%zone, %failure, "cannot look after the zone's images");
            }
            tokio::time::timeout(LOOK_INTERVAL, woken.changed()).await.ok();
        }
    }

    #[tracing::instrument(name = "call", skip_all, fields(%zone, action = "SweepImages"))]
    pub(crate) async fn sweep_images(&self, zone: &ZoneName) -> Result<(), Failure> {
        let provider = &self.zones[zone].provider;
        let copies = provider.stored_images().await?;
        let needed = if copies.is_empty() { None } else { self.needed_files().await? };
        let mut kept = Vec::new();
        for copy in copies {
            if needed.as_ref().is_none_or(|needed| needed.contains(&copy.file))
                || !provider.remove_image(&copy).await?
            {
                kept.push(copy);
                continue;
            }
            let place = copy.host.map(|host| format!(" from {host}")).unwrap_or_default();
            let message = format!("removed {}{place}, which no group or VM needs", copy.file);
            self.note([Event::new(clock::now(), EventReason::ImageRemoved, message).on_zone(zone)]).await;
        }
        self.observed.update(|view| view.zones.entry(zone.clone()).or_default().stored_images = kept);
        Ok(())
    }

    /// The files that any zone needs, because zones can share a store. After a restore, the records do not tell.
    async fn needed_files(&self) -> store::Result<Option<BTreeSet<String>>> {
        let mut tx = self.store.read().await?;
        if tx.is_sweep_paused().await? {
            return Ok(None);
        }
        let named = self.named_images(&mut tx).await?;
        let ledger = tx.images().await?;
        let pinned = named.iter().filter_map(|key| Some(ledger.get(key)?.pin.clone()?.build));
        let builds = tx.image_builds_in_use().await?.into_iter().chain(pinned);
        Ok(Some(builds.map(|build| build.file_name(&self.bootstrap.installation().id)).collect()))
    }
}
