//! Chooses the host for a new VM.

use std::sync::{Arc, Weak};

use serde::Deserialize;

use super::{
    Proxmox,
    client::loose,
    survey::{Resource, Survey},
    vm_config::{VmConfig, option},
};
use crate::{
    model::{Bytes, FailureCode::*, Placement, VmName},
    provider::{Launch, Result},
};

/// What a launch holds on a host against other launches, until it is dropped.
pub struct Claim {
    name: VmName,
    pub host: String,
    pub source: Source,
    memory: Bytes,
    pci: Vec<String>,
}

/// Where a VM's disk comes from.
pub enum Source {
    Template(Box<Resource>),
    /// A fetched image is imported into this storage.
    Import(String),
}

#[derive(Deserialize)]
struct Mapping {
    id: String,
    map: Vec<String>,
    /// Mediated devices are shared.
    #[serde(default, deserialize_with = "loose")]
    mdev: u64,
}

/// Of several with one name, the one with the highest id comes first.
pub fn templates<'s>(survey: &'s Survey, image: &'s str) -> impl Iterator<Item = &'s Resource> {
    survey
        .guests
        .values()
        .rev()
        .filter(move |vm| vm.is_template() && (vm.name == image || vm.vmid.to_string() == image))
}

impl Proxmox {
    /// Of the hosts that can take the VM, the one with the most free memory.
    pub(super) async fn claim_host(&self, launch: &Launch) -> Result<Arc<Claim>> {
        let mut claims = self.claims.lock().await;
        claims.retain(|claim| claim.strong_count() > 0);
        // Taken before the survey, which then shows any launch that ends meanwhile.
        let others: Vec<_> = claims.iter().filter_map(Weak::upgrade).collect();
        let survey = self.survey().await?;
        let image = launch.image.as_deref().unwrap_or_default();
        let pci = launch.machine.proxmox.clone().unwrap_or_default().pci;

        let mut best: Option<(Bytes, String, Source)> = None;
        let mut obstacles = Vec::new();
        let mut unfit = None;
        for host in self.usable_hosts(&survey)? {
            let objection = launch.objection_to(&host.node.as_str().into()).map(String::from);
            if let Some(fault) = objection.or_else(|| self.host_fault(&survey, host)) {
                obstacles.push(format!("{} {fault}", host.node));
                continue;
            }
            let source = match &launch.image_file {
                Some(_) => self.import_storage(&survey, &host.node).await?.map(Source::Import),
                None => self.template_source(&survey, &host.node, image).await?,
            };
            let source = match source {
                Ok(source) => source,
                Err(why) => {
                    unfit = Some(why);
                    continue;
                }
            };
            let others: Vec<_> =
                others.iter().filter(|claim| claim.host == host.node).map(Arc::as_ref).collect();
            let claimed = others.iter().fold(Bytes(0), |sum, claim| sum + claim.memory);
            let free =
                survey.free_memory(host, &self.owner).unwrap_or(Bytes(u64::MAX)).saturating_sub(claimed);
            if (1..u64::from(launch.machine.cpus)).contains(&host.maxcpu) {
                obstacles.push(format!("{} has only {} CPUs", host.node, host.maxcpu));
            } else if free < launch.machine.memory {
                obstacles.push(format!("{} has {} of memory free", host.node, Bytes::from_mib(free.mib())));
            } else if launch.placement == Placement::Spread
                && self.has_sibling(&survey, host, &others, &launch.name)
            {
                obstacles.push(format!("{} has a VM of the group, whose placement is spread", host.node));
            } else if let Some(mapping) = self.lacking_device(&survey, host, &others, &pci).await? {
                obstacles.push(format!("{} has no free device of the PCI mapping {mapping}", host.node));
            } else if best.as_ref().is_none_or(|(most, ..)| free > *most) {
                best = Some((free, host.node.clone(), source));
            }
        }
        let (_, host, source) = best.ok_or_else(|| match unfit {
            Some(cause) if obstacles.is_empty() || launch.host.is_some() => cause,
            unfit => {
                obstacles.extend(unfit.map(|cause| cause.message));
                HostFull.because(format!(
                    "no host takes a VM of {}: {}",
                    launch.machine.memory,
                    obstacles.join("; ")
                ))
            }
        })?;
        let claim =
            Arc::new(Claim { name: launch.name.clone(), host, source, memory: launch.machine.memory, pci });
        claims.push(Arc::downgrade(&claim));
        Ok(claim)
    }

    /// The inner error is why this host cannot clone the image.
    async fn template_source(&self, survey: &Survey, host: &str, image: &str) -> Result<Result<Source>> {
        let Some(template) = self.template_for(survey, host, image).await? else {
            return Ok(Err(ImageNotFound.because(format!("{host} has no template {image}"))));
        };
        let config = self.config(template).await?;
        let is_down = |name: &&str| survey.storage(host, name).is_some_and(|storage| !storage.is_available());
        Ok(match config.disk_storages().find(is_down) {
            Some(name) => Err(StorageNotReady.because(format!("{host} cannot reach its storage {name}"))),
            None => Ok(Source::Template(template.clone().into())),
        })
    }

    /// The host's own, or else one whose disks the host shares.
    pub(super) async fn template_for<'s>(
        &self,
        survey: &'s Survey,
        host: &str,
        image: &'s str,
    ) -> Result<Option<&'s Resource>> {
        if let Some(own) = templates(survey, image).find(|template| template.node == host) {
            return Ok(Some(own));
        }
        for template in templates(survey, image) {
            let config = self.config(template).await?;
            let is_shared = |name| survey.storage(host, name).is_some_and(|storage| storage.shared == 1);
            if config.storages().chain(self.settings.storage.as_deref()).all(is_shared) {
                return Ok(Some(template));
            }
        }
        Ok(None)
    }

    fn has_sibling(&self, survey: &Survey, host: &Resource, claims: &[&Claim], name: &VmName) -> bool {
        let on_host = survey
            .guests
            .values()
            .filter(|vm| vm.node == host.node)
            .filter_map(|vm| vm.generated_name(&self.owner));
        let mut names = on_host.chain(claims.iter().map(|claim| claim.name.clone()));
        names.any(|other| self.owner.group_of(&other).ok() == self.owner.group_of(name).ok())
    }

    async fn lacking_device(
        &self,
        survey: &Survey,
        host: &Resource,
        claims: &[&Claim],
        wanted: &[String],
    ) -> Result<Option<String>> {
        if wanted.is_empty() {
            return Ok(None);
        }
        let mappings: Vec<Mapping> = self.client.get("/cluster/mapping/pci", &[]).await?;
        let mut taken: Vec<String> =
            claims.iter().flat_map(|claim| &claim.pci).chain(wanted).cloned().collect();
        for vm in survey.guests.values().filter(|vm| vm.node == host.node && vm.is_live && vm.is_running()) {
            if !claims.iter().any(|claim| claim.name.as_str() == vm.name) {
                taken.extend(VmConfig::pci_mappings(&self.config(vm).await?).map(String::from));
            }
        }
        let suffices = |mapping: &Mapping| {
            let devices =
                mapping.map.iter().filter(|entry| option(entry, "node") == Some(&host.node)).count();
            devices
                >= if mapping.mdev == 1 { 1 } else { taken.iter().filter(|id| **id == mapping.id).count() }
        };
        Ok(wanted
            .iter()
            .find(|id| !mappings.iter().any(|mapping| mapping.id == **id && suffices(mapping)))
            .cloned())
    }
}
