//! Puts fetched images on the hosts that need them, and makes templates of baked VMs.

use std::{cmp::Reverse, collections::BTreeSet};

use reqwest::Method;
use serde::Deserialize;

use super::{
    Proxmox,
    client::{loose, segment},
    survey::{Resource, Survey},
};
use crate::{
    model::{Failure, FailureCode::*, HostName, ImageBuild, StoredImage, VmName, is_published_image},
    provider::{ImageFile, Result, locks, missing},
};

#[derive(Deserialize)]
struct Content {
    volid: String,
    #[serde(default, deserialize_with = "loose")]
    size: u64,
}

impl Proxmox {
    fn import_volume(&self, file: &str) -> String {
        format!("{}:import/{file}", self.settings.seed_storage)
    }

    /// The host, unless all hosts share the storage.
    fn store_of(&self, survey: &Survey, host: &str) -> Option<HostName> {
        let is_shared =
            survey.storage(host, &self.settings.seed_storage).is_some_and(|storage| storage.shared == 1);
        (!is_shared).then(|| host.into())
    }

    fn store_name(&self, store: Option<&HostName>) -> String {
        format!("{} on {store:?}", self.settings.seed_storage)
    }

    fn takes_imports(&self, survey: &Survey, host: &str) -> bool {
        survey
            .storage(host, &self.settings.seed_storage)
            .is_some_and(|it| it.takes("import") && it.is_available())
    }

    async fn imports_on(&self, host: &str) -> Result<Vec<Content>> {
        self.client.get(&format!("{}/content", self.seed_storage_path(host)), &[("content", "import")]).await
    }

    /// The storage for an imported disk. The inner error is why this host can import none.
    pub(super) async fn import_storage(&self, survey: &Survey, host: &str) -> Result<Result<String>> {
        let unready =
            |message: String, hint: String| Ok(Err(Failure { hint, ..StorageNotReady.because(message) }));
        if !self.takes_imports(survey, host) {
            let name = &self.settings.seed_storage;
            let content = survey.storage(host, name).map_or("iso", |storage| &storage.content);
            return unready(
                format!(
                    "storage {name} on {host} does not take `import` content, which a fetched image needs"
                ),
                format!(
                    "On Proxmox 8.4 or later, run `pvesm set {name} --content {content},import`. Before 8.4, use a template."
                ),
            );
        }
        if let Some(name) = &self.settings.storage {
            return Ok(Ok(name.clone()));
        }
        let is_fit =
            |storage: &&Resource| storage.node == host && storage.takes("images") && storage.is_available();
        let mut storages: Vec<_> = survey.storages.iter().filter(is_fit).collect();
        storages.sort_by_key(|storage| Reverse(storage.free_space()));
        for Resource { storage, .. } in storages {
            if self.lacking(&format!("/storage/{storage}"), &["Datastore.AllocateSpace"]).await?.is_empty() {
                return Ok(Ok(storage.clone()));
            }
        }
        unready(
            format!(
                "{host} has no storage for disks on which the token has Datastore.Audit and Datastore.AllocateSpace"
            ),
            "Grant both on a storage that takes disk images. docs/proxmox.md#privileges has an example."
                .into(),
        )
    }

    /// Gives the volume to import from.
    pub(super) async fn use_copy(
        &self,
        survey: &Survey,
        host: &str,
        image: &ImageFile,
    ) -> Result<(String, locks::ImageInUse)> {
        let file = image.build.file_name(&self.owner.id);
        let volume = self.import_volume(&file);
        let store = self.store_name(self.store_of(survey, host).as_ref());
        // Proxmox copies an upload into its place, so a shorter file is one whose copy was cut off.
        let is_whole = async {
            Ok(self
                .imports_on(host)
                .await?
                .iter()
                .any(|it| it.volid == volume && it.size == image.build.size.0))
        };
        let path = self.seed_storage_path(host);
        let in_use =
            locks::use_image(&store, &file, is_whole, self.client.upload_image(&path, &file, image)).await?;
        Ok((volume, in_use))
    }

    pub(super) async fn copies(&self) -> Result<Vec<StoredImage>> {
        let survey = self.survey().await?;
        let mut copies = Vec::new();
        let hosts =
            self.usable_hosts(&survey)?.into_iter().filter(|host| self.takes_imports(&survey, &host.node));
        for Resource { node, .. } in hosts.collect::<Vec<_>>() {
            for Content { volid, .. } in self.imports_on(node).await? {
                let file = volid.rsplit('/').next().unwrap_or_default();
                let copy = StoredImage { file: file.into(), host: self.store_of(&survey, node) };
                if ImageBuild::is_file_of(&self.owner.id, file) && !copies.contains(&copy) {
                    copies.push(copy);
                }
            }
        }
        Ok(copies)
    }

    /// An imported disk does not depend on its image.
    pub(super) async fn remove_copy(&self, StoredImage { file, host }: &StoredImage) -> Result<bool> {
        let lock = locks::lock_of(&self.store_name(host.as_ref()), file);
        let Some(_alone) = lock.try_write().ok().filter(|_| ImageBuild::is_file_of(&self.owner.id, file))
        else {
            return Ok(false);
        };
        let host = match host {
            Some(host) => host.to_string(),
            None => self.usable_hosts(&self.survey().await?)?[0].node.clone(),
        };
        let path =
            format!("{}/content/{}", self.seed_storage_path(&host), segment(&self.import_volume(file)));
        self.client.run(Method::DELETE, &path, &[]).await.map(|()| true)
    }

    /// A template whose host is silent is not forgotten, or a stock image would take its place.
    pub(super) async fn own_images(&self, survey: &Survey) -> BTreeSet<String> {
        let mut known = self.own_images.lock().await;
        if survey.hosts.len() == survey.all_hosts.len() {
            known.clear();
        }
        let names = survey.guests.values().filter(|vm| vm.is_template()).map(|vm| &vm.name);
        known.extend(names.filter(|name| is_published_image(name)).cloned());
        known.clone()
    }

    pub(super) async fn hosts_without_template(&self, image: &str) -> Result<Vec<HostName>> {
        let survey = self.survey().await?;
        let mut without = Vec::new();
        for host in self.usable_hosts(&survey)? {
            if self.host_fault(&survey, host).is_none()
                && self.template_for(&survey, &host.node, image).await?.is_none()
            {
                without.push(host.node.as_str().into());
            }
        }
        Ok(without)
    }

    pub(super) async fn make_template(&self, name: &VmName, image: &str) -> Result<()> {
        let vm = self.find_one(name).await?.ok_or_else(|| missing(name))?;
        let config = self.own_config(&vm, name).await?;
        let seed = config.seed_drive(&self.settings, name).into_iter();
        let dropped = seed.chain(["tags"]).collect::<Vec<_>>().join(",");
        self.change(&vm, name, Method::PUT, "/config", &[("delete", &dropped)]).await?;
        self.delete_seed(&vm.node, name).await?;
        self.change(&vm, name, Method::POST, "/template", &[]).await?;
        self.change(
            &vm,
            name,
            Method::PUT,
            "/config",
            &[("name", image), ("description", "Baked by nodeherd.")],
        )
        .await
    }
}
