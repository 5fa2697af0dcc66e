//! Lists the images that nodeherd can fetch, and asks for newer builds.

use std::collections::BTreeMap;

use super::{Error, Page, Paging, Request, Result, Service};
use crate::{
    api::{CopyState, ImageInZone, ImageState, ImageView},
    model::{Arch, EventReason, ImageLedger, NamedImage, Role, published_images, shown_url},
};

impl Service {
    /// By key: those of the configuration, the published ones, and any other that has been fetched.
    fn known_images(&self, ledger: &ImageLedger) -> BTreeMap<String, NamedImage> {
        let catalog = self.catalog();
        let settings = &catalog.images;
        let types = catalog.machine_types.values();
        let defaults = catalog.zones.values().filter_map(|zone| zone.resolve_image(None));
        let names =
            published_images().map(String::from).chain(settings.configured.keys().cloned()).chain(defaults);
        let for_each_type = |name: String| {
            types
                .clone()
                .filter_map(move |machine| settings.named(&name, machine.arch.unwrap_or(Arch::Amd64)))
        };
        let fetched = ledger.keys().filter_map(|key| settings.with_key(key));
        names.flat_map(for_each_type).chain(fetched).map(|image| (image.key(), image)).collect()
    }

    pub(crate) async fn images(&self, paging: &Paging) -> Result<Page<ImageView>> {
        let ledger = self.store.read().await?.images().await?;
        let after = self.known_images(&ledger).into_iter().filter(|(key, _)| *key > paging.after);
        let Page { items, next } = paging.cut(after.collect(), |(key, _)| key.clone());
        Ok(Page { items: items.iter().map(|(_, image)| self.image_view(image, &ledger)).collect(), next })
    }

    /// For each architecture that has been fetched. If none has, for each that a machine type has.
    pub(crate) async fn refresh_image(&self, request: &Request, name: &str) -> Result<Vec<ImageView>> {
        let views =
            self.change(request, Role::Admin, async |change| {
                let ledger = change.tx.images().await?;
                let known = self.known_images(&ledger);
                let mut images: Vec<_> = known.values().filter(|image| image.name == name).cloned().collect();
                images.extend(change.catalog.images.named(name, Arch::Amd64).filter(|_| images.is_empty()));
                if images.is_empty() {
                    return Err(Error::ImageNotFound(name.into()));
                }
                if images.iter().any(|image| ledger.contains_key(&image.key())) {
                    images.retain(|image| ledger.contains_key(&image.key()));
                }
                change.record(change.event(
                    EventReason::ImageRefreshAsked,
                    format!("looking for a newer build of image {name}"),
                ));
                let ask = |ledger: &mut ImageLedger| {
                    for image in &images {
                        ledger.entry(image.key()).or_default().download.get_or_insert_default();
                    }
                    images.iter().map(|image| self.image_view(image, ledger)).collect()
                };
                Ok(change.tx.edit_images(ask).await?)
            });
        views.await.inspect(|_| self.waker.note_images())
    }

    fn image_view(&self, image: &NamedImage, ledger: &ImageLedger) -> ImageView {
        let record = ledger.get(&image.key()).cloned().unwrap_or_default();
        let pin = record.pin_for(image);
        let failure = record.failure_for(image);
        let file = pin.map(|pin| pin.build.file_name(self.installation_id()));
        let view = self.observed.read();
        let zones = view.zones.iter().filter_map(|(zone, state)| {
            self.catalog().image_to_fetch(zone, &image.name, image.arch, &Default::default())?;
            let copies: Vec<_> =
                state.stored_images.iter().filter(|copy| Some(&copy.file) == file.as_ref()).collect();
            let state = match self.catalog().image_to_fetch(zone, &image.name, image.arch, &state.inventory) {
                None => CopyState::Overridden,
                Some(_) if copies.is_empty() => CopyState::Absent,
                Some(_) => CopyState::Present,
            };
            let hosts = copies.iter().filter_map(|copy| Some(copy.host.as_ref()?.to_string())).collect();
            Some(ImageInZone { zone: zone.clone(), state, hosts })
        });
        ImageView {
            name: image.name.clone(),
            arch: image.arch.map(|arch| arch.to_string()),
            url: shown_url(&image.source.url),
            state: match (record.download, pin, failure) {
                (Some(_), ..) => ImageState::Downloading,
                (_, Some(_), _) => ImageState::Ready,
                (.., Some(_)) => ImageState::Failed,
                _ => ImageState::NotFetched,
            },
            checksum: pin.map(|pin| pin.build.checksum.to_string()),
            size: pin.map(|pin| pin.build.size),
            fetched_at: pin.map(|pin| pin.fetched_at),
            progress: record.download.map(|download| download.to_string()),
            failure: failure.map(|failure| failure.cause.clone()),
            zones: zones.collect(),
        }
    }
}
