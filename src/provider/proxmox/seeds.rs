//! Removes seeds: with their VM, or later from a host that could not be reached then.

use std::sync::Arc;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::Value;
use tokio::sync::RwLock;

use super::{
    Proxmox, all_of,
    client::segment,
    survey::{Resource, Survey},
    vm_config::{seed_volume, vm_of_seed},
};
use crate::{
    model::VmName,
    provider::{Result, locks},
};

/// A launch holds it for reading, so that no sweep takes the seed that it uploads.
pub(super) fn lock_of(name: &VmName) -> Arc<RwLock<()>> {
    locks::lock_of("seeds", name.as_str())
}

impl Proxmox {
    fn content_path(&self, host: &str) -> String {
        format!("{}/content", self.seed_storage_path(host))
    }

    async fn seeds_on(&self, host: &str) -> Result<Vec<VmName>> {
        let files: Vec<Value> = self.client.get(&self.content_path(host), &[("content", "iso")]).await?;
        Ok(files.iter().filter_map(|file| vm_of_seed(&self.settings, file["volid"].as_str()?)).collect())
    }

    pub(super) async fn delete_seed(&self, host: &str, name: &VmName) -> Result<()> {
        if self.seeds_on(host).await?.contains(name) {
            let path = format!("{}/{}", self.content_path(host), segment(&seed_volume(&self.settings, name)));
            self.client.run(Method::DELETE, &path, &[]).await?;
        }
        Ok(())
    }

    /// The hosts are swept side by side, so that storage which hangs on one keeps no seed on another.
    pub(super) async fn delete_stray_seeds(&self) -> Result<()> {
        let survey = self.survey().await?;
        let has_storage = |host: &&Resource| {
            survey.storage(&host.node, &self.settings.seed_storage).is_some_and(Resource::is_available)
        };
        let hosts = survey.hosts.iter().filter(has_storage);
        let results = join_all(hosts.map(|host| self.delete_stray_seeds_on(&host.node, &survey))).await;
        all_of(results.into_iter().filter_map(Result::err).collect())
    }

    async fn delete_stray_seeds_on(&self, host: &str, earlier: &Survey) -> Result<()> {
        for name in self.seeds_on(host).await? {
            if !self.is_stray(&name, earlier) {
                continue;
            }
            let Ok(_no_launch) = lock_of(&name).try_write_owned() else { continue };
            // A launch may have begun and ended since the earlier survey.
            if self.is_stray(&name, &self.survey().await?) {
                self.delete_seed(host, &name).await?;
                tracing::info!(host, vm = %name, "removed the seed of a VM that is gone");
            }
        }
        Ok(())
    }

    /// Whether the seed of this name is ours, and no VM could need it.
    fn is_stray(&self, name: &VmName, survey: &Survey) -> bool {
        self.owner.group_of(name).is_ok()
            && !survey.guests.values().any(|vm| vm.is_named_or_tagged(name))
            && self.likely_holder(survey, name).is_none()
    }
}
