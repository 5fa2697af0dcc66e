//! Clones or imports, configures and starts a VM, picking up wherever an earlier try stopped.

use std::sync::Arc;

use reqwest::Method;
use sha2::{Digest, Sha256};

use super::{
    Proxmox,
    hosts::{Claim, Source},
    privileges::TAG_POLICY_HINT,
    seeds, silent,
    survey::{Resource, Survey},
    vm_config::{mark, new_vm, seed_file},
};
use crate::{
    model::{Failure, FailureCode::*, VmName},
    provider::{Launch, Result, seed},
};

/// For lost replies, lock contention and ids that someone else was quicker to take.
const TRIES: usize = 6;

/// A clone joins its pool last, and until then the token may not touch it.
fn is_passing(failure: &Failure) -> bool {
    matches!(failure.code, ZoneUnreachable | ProviderBusy | VmVanished)
        || failure.message.contains("Permission check failed (/vms/")
}

#[derive(Default)]
struct Progress {
    claim: Option<Arc<Claim>>,
    refused_ids: Vec<u64>,
}

impl Proxmox {
    /// In the order in which a launch tries them. A repeat thus runs into its own clone, and makes no second.
    pub(super) fn ids_for(&self, name: &VmName) -> impl Iterator<Item = u64> {
        let first = u64::from(*self.settings.vmids.start());
        let last = u64::from(*self.settings.vmids.end());
        let hash =
            Sha256::digest(name.as_str())[..7].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        let start = first + hash % (last - first + 1);
        (start..=last).chain(first..start)
    }

    pub(super) async fn create(&self, launch: &Launch) -> Result<()> {
        let _seed_in_use = seeds::lock_of(&launch.name).read_owned().await;
        let mut progress = Progress::default();
        let mut tries = 0;
        loop {
            match self.advance(launch, &mut progress).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(failure) if tries < TRIES && is_passing(&failure) => tries += 1,
                Err(failure) => return Err(failure),
            }
            tokio::time::sleep(self.settings.pause * (1 << tries)).await;
        }
    }

    /// Does the next step, and tells whether the VM runs.
    async fn advance(&self, launch: &Launch, progress: &mut Progress) -> Result<bool> {
        let survey = self.survey().await?;
        match self.find(&survey, &launch.name).await?.first() {
            Some(vm) if vm.is_being_made() => Ok(false),
            Some(vm) if vm.is_running() => Ok(true),
            Some(vm) => {
                self.configure(vm, launch).await?;
                self.change(vm, &launch.name, Method::POST, "/status/start", &[]).await.map(|()| true)
            }
            None => match self.likely_holder(&survey, &launch.name) {
                Some(vm) if vm.is_live => Ok(false),
                Some(vm) => Err(silent(vm)),
                None => self.make(&survey, launch, progress).await.map(|()| false),
            },
        }
    }

    async fn make(&self, survey: &Survey, launch: &Launch, progress: &mut Progress) -> Result<()> {
        let claim = match &progress.claim {
            Some(claim) => claim.clone(),
            None => progress.claim.insert(self.claim_host(launch).await?).clone(),
        };
        let is_free = |id: &u64| !survey.guests.contains_key(id) && !progress.refused_ids.contains(id);
        let id = self
            .ids_for(&launch.name)
            .find(is_free)
            .ok_or_else(|| HostFull.because("every id of `vmids` is taken"))?;
        let new_id = id.to_string();
        let description = mark(&launch.name, id);
        let mut params = vec![("name", launch.name.as_str()), ("description", &description)];
        params.extend(self.settings.pool.as_deref().map(|pool| ("pool", pool)));
        let result = match (&claim.source, &launch.image_file) {
            (Source::Template(template), _) => {
                params.push(("newid", &new_id));
                self.clone_template(template, &claim.host, params).await
            }
            (Source::Import(storage), Some(image)) => {
                let (volume, _in_use) = self.use_copy(survey, &claim.host, image).await?;
                let hardware = new_vm(&self.settings, launch, storage, &volume);
                params.push(("vmid", &new_id));
                params.extend(hardware.iter().map(|(key, value)| (*key, value.as_str())));
                self.client.run(Method::POST, &format!("/nodes/{}/qemu", claim.host), &params).await
            }
            (Source::Import(_), None) => Err(Internal.because("an import without an image")),
        };
        match result {
            // Whatever has the id stays. If it is our own earlier clone, the next look finds it.
            Err(failure) if failure.code == NameTaken => {
                progress.refused_ids.push(id);
                Ok(())
            }
            result => result,
        }
    }

    async fn clone_template(&self, template: &Resource, host: &str, params: Vec<(&str, &str)>) -> Result<()> {
        let mut params = params;
        params.extend(
            self.settings.storage.iter().flat_map(|storage| [("full", "1"), ("storage", storage.as_str())]),
        );
        params.extend((host != template.node).then_some(("target", host)));
        let path = format!("{}/clone", template.path());
        match self.client.run(Method::POST, &path, &params).await {
            Err(failure) if failure.message.contains("Linked clone feature is not supported") => {
                params.push(("full", "1"));
                self.client.run(Method::POST, &path, &params).await
            }
            result => result,
        }
    }

    async fn configure(&self, vm: &Resource, launch: &Launch) -> Result<()> {
        let Launch { name, machine, .. } = launch;
        let settings = &self.settings;
        let config = self.own_config(vm, name).await?;
        let (disk, size) =
            config.boot_disk().ok_or_else(|| ImageNotFound.because("the template has no boot disk"))?;
        if size > machine.disk {
            return Err(
                DiskTooSmall.because(format!("the image's disk has {size}, more than {}", machine.disk))
            );
        }
        let image = seed::image(launch, &config.card(settings, name).1)?;
        self.client.upload_iso(&self.seed_storage_path(&vm.node), &seed_file(name), &image).await?;

        let edit = config.edit(settings, launch);
        let edit: Vec<_> = edit.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        self.client.run(Method::PUT, &format!("{}/config", vm.path()), &edit).await.map_err(|failure| {
            if failure.message.contains("Sys.Modify") {
                Failure { hint: TAG_POLICY_HINT.into(), ..failure }
            } else {
                failure
            }
        })?;
        if size < machine.disk {
            let wanted = format!("{}M", machine.disk.0.div_ceil(1 << 20));
            self.change(vm, name, Method::PUT, "/resize", &[("disk", disk), ("size", &wanted)]).await?;
        }
        Ok(())
    }
}
