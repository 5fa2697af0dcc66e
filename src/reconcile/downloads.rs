//! Makes the downloads that the ledger asks for, and forgets the images that no group names any more.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, time::sleep};

use super::{Current, Reconciler, wake::Wake};
use crate::{
    images,
    model::{
        Download, Event, EventReason, FailedDownload, Failure, ImageBuild, ImageRecord, NamedImage, Pin,
    },
    store,
    system::clock,
};

pub(super) const LOOK_INTERVAL: Duration = Duration::from_mins(1);
/// The shortest pause between two passes.
pub(super) const MIN_PAUSE: Duration = Duration::from_millis(250);

impl Reconciler {
    pub(super) async fn keep_downloads(self: Arc<Self>, current: Current) {
        let mut woken = self.waker.watch_images();
        let mut running = FuturesUnordered::new();
        let mut keys = HashSet::new();
        let (asked, mut wanted) = watch::channel(Vec::new());
        let looks = async {
            loop {
                let this = current.borrow().clone();
                match this.tidy_ledger().await {
                    Ok(images) => _ = asked.send_replace(images),
                    Err(error) => tracing::error!(%error, "cannot look after the images"),
                }
                sleep(MIN_PAUSE).await;
                tokio::time::timeout(LOOK_INTERVAL, woken.changed()).await.ok();
            }
        };
        // Beside the looks, so that a download never holds a transaction that a look waits for.
        let downloads = async {
            loop {
                tokio::select! {
                    biased;
                    Some(key) = running.next() => {
                        keys.remove(&key);
                        self.waker.note_images();
                    }
                    Ok(()) = wanted.changed() => {
                        let new = wanted.borrow_and_update().clone().into_iter().filter(|image| keys.insert(image.key()));
                        running.extend(new.map(|image| self.download(image)));
                    }
                }
            }
        };
        tokio::join!(looks, downloads);
    }

    /// The ledger's keys of the images that groups name.
    pub(super) async fn named_images(&self, tx: &mut store::Tx) -> store::Result<BTreeSet<String>> {
        let groups = tx.all_groups().await?;
        let view = self.observed.read();
        let named = groups.iter().flat_map(|group| {
            let zones = group.definition.zones.iter().filter_map(|zone| view.zones.get_key_value(zone));
            zones.filter_map(|(zone, state)| self.catalog.image_of(&group.definition, zone, &state.inventory))
        });
        Ok(named.map(|image| image.key()).collect())
    }

    /// Gives the images that are to be downloaded.
    async fn tidy_ledger(&self) -> store::Result<Vec<NamedImage>> {
        let settings = &self.catalog.images;
        let now = clock::now();
        let mut wanted = Vec::new();
        if !self.store.read().await?.images().await?.is_empty() {
            let mut tx = self.store.write().await?;
            let named = self.named_images(&mut tx).await?;
            let keep = |key: &String, record: &mut ImageRecord| {
                let Some(image) = settings.with_key(key) else { return false };
                // A restored backup has no downloads.
                record.pin.take_if(|pin| !images::touch(&settings.cache, &pin.build));
                record.unused_since = (!named.contains(key)).then(|| record.unused_since.unwrap_or(now));
                wanted.extend(record.download.map(|_| image));
                record.download.is_some()
                    || record.unused_since.is_none_or(|since| now < since + images::KEPT_UNUSED)
            };
            tx.edit_images(|ledger| ledger.retain(keep)).await?;
            tx.commit().await?;
        }
        if !settings.borrows_cache
            && let Err(error) = images::clean(&settings.cache)
        {
            tracing::warn!(%error, "cannot clean {}", settings.cache.display());
        }
        Ok(wanted)
    }

    /// Gives the image's key back.
    #[tracing::instrument(name = "call", skip_all, fields(image = image.name, action = "Download"))]
    async fn download(&self, image: NamedImage) -> String {
        let key = image.key();
        let whole = async {
            // The look that asked for it may be older than the end of the last download.
            if self
                .store
                .read()
                .await?
                .images()
                .await?
                .get(&key)
                .is_none_or(|record| record.download.is_none())
            {
                return Ok(());
            }
            let (progress, mut news) = watch::channel(Download::default());
            let tell = move |now: Download| {
                progress.send_if_modified(|told| std::mem::replace(told, now.rounded()) != now.rounded());
            };
            let telling = async {
                while news.changed().await.is_ok() {
                    let progress = *news.borrow_and_update();
                    self.note_progress(&key, progress).await.ok();
                    sleep(MIN_PAUSE / 2).await;
                }
            };
            let (result, ()) =
                tokio::join!(images::download(&image, &self.catalog.images.cache, tell), telling);
            self.note_result(&image, result).await
        };
        if let Err(error) = whole.await {
            tracing::error!(%error, "cannot record a download");
            sleep(LOOK_INTERVAL).await;
        }
        key
    }

    async fn note_progress(&self, key: &str, progress: Download) -> store::Result<()> {
        let mut tx = self.store.write().await?;
        tx.edit_images(|ledger| ledger.entry(key.into()).or_default().download = Some(progress)).await?;
        tx.commit().await.map(|()| self.waker.wake(Wake::Waiting))
    }

    async fn note_result(
        &self,
        image: &NamedImage,
        result: Result<ImageBuild, Failure>,
    ) -> store::Result<()> {
        let mut tx = self.store.write().await?;
        let at = clock::now();
        let source = image.source.fingerprint();
        let record = |record: &mut ImageRecord| {
            record.download = None;
            match result {
                Ok(build) => {
                    let name = &image.name;
                    let checksum = build.checksum.short();
                    let message = match record.pin.as_ref().map(|pin| pin.build.checksum == build.checksum) {
                        Some(true) => format!("image {name} is still build {checksum}"),
                        Some(false) => {
                            format!("image {name} is now build {checksum}, so its older VMs are out of date")
                        }
                        None => format!("image {name} is build {checksum}"),
                    };
                    record.pin = Some(Pin { build, source, fetched_at: at });
                    record.failure = None;
                    Event::new(at, EventReason::ImageFetched, message)
                }
                Err(cause) => {
                    let event = Event::new(at, EventReason::Failure(cause.code), &cause.message).warning();
                    let rounds = record.failure_for(image).map_or(0, |earlier| earlier.rounds) + 1;
                    record.failure = Some(FailedDownload { cause, at, rounds, source });
                    event
                }
            }
        };
        let event = tx.edit_images(|ledger| record(ledger.entry(image.key()).or_default())).await?;
        tx.add_events(&[event]).await?;
        tx.commit().await.map(|()| self.waker.wake(Wake::All))
    }
}
