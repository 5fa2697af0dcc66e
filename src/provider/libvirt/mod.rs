//! libvirt hosts, local or remote, through `virsh`.
//!
//! A domain is defined before its volumes are made and undefined after they are deleted. Whatever
//! a crash leaves behind therefore shows in a listing, with our mark on it.

mod devices;
mod domain;
mod images;
mod inventory;
mod launch;
mod parse;
mod settings;
mod survey;
mod virsh;

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Mutex, Weak},
};

use async_trait::async_trait;
use domain::Volumes;
pub use settings::{Attachment, LibvirtSettings};
pub(crate) use survey::prepare_host;
pub use survey::{Survey, survey};
use tokio::sync::OnceCell;
use virsh::Virsh;

use super::{Launch, Owner, Provider, Result, not_ours};
use crate::model::{Bytes, HostName, InstallationId, Inventory, PciPools, StoredImage, VmName};

pub struct Libvirt {
    virsh: Virsh,
    settings: LibvirtSettings,
    owner: Owner,
    pci: PciPools,
    processor: OnceCell<launch::Processor>,
    host: OnceCell<inventory::Host>,
    /// The memory of launches in flight; an entry dies with its launch.
    reserved: tokio::sync::Mutex<Vec<Weak<Bytes>>>,
    /// Domains seen with a mark, with their UUIDs and addresses. It spares listings, and is never trusted for a delete.
    listed: Mutex<HashMap<VmName, (String, Option<IpAddr>)>>,
}

/// A domain that was ours a moment ago. Acting by UUID keeps a namesake made since then safe.
struct Owned {
    uuid: String,
    is_active: bool,
    pool: String,
    has_devices: bool,
}

impl Libvirt {
    pub fn new(installation: InstallationId, settings: LibvirtSettings) -> Self {
        Self {
            virsh: Virsh { uri: settings.uri.clone() },
            settings,
            owner: Owner::new(installation),
            pci: PciPools::new(),
            processor: OnceCell::new(),
            host: OnceCell::new(),
            reserved: Default::default(),
            listed: Default::default(),
        }
    }

    pub fn location(&self) -> String {
        // A URI's parameters can name key files or hold a password.
        let host = self.settings.uri.split('?').next().unwrap_or_default();
        format!("libvirt pool {} on {host}", self.settings.pool)
    }

    /// The domain of this name, if there is one. One that is not ours is an error.
    async fn find(&self, name: &VmName) -> Result<Option<Owned>> {
        self.owner.group_of(name)?;
        self.find_marked(name).await
    }

    /// As [`Self::find`], for a domain of whichever installation its name gives.
    async fn find_marked(&self, name: &VmName) -> Result<Option<Owned>> {
        let domain = match self.virsh.run(&["dumpxml", "--domain", name.as_str()]).await {
            Ok(xml) => parse::domain(&xml)?,
            Err(failure) if self.virsh.has_domain(name).await? => return Err(failure),
            Err(_) => return Ok(None),
        };
        let mark = domain.mark.filter(|mark| {
            Some(&mark.installation) == self.owner.maker_of(name).as_ref() && mark.vm == *name
        });
        let pool = mark.ok_or_else(|| not_ours(name))?.pool;
        Ok(Some(Owned {
            uuid: domain.uuid,
            is_active: domain.is_active,
            pool,
            has_devices: !domain.devices.is_empty(),
        }))
    }

    /// Runs a command that leaves the domain `active` or not. Failing is fine if the domain got there anyway.
    async fn switch(&self, command: &str, name: &VmName, domain: &Owned, active: bool) -> Result<()> {
        if domain.is_active == active {
            return Ok(());
        }
        match self.virsh.run(&[command, "--domain", &domain.uuid]).await {
            Err(failure) if self.find(name).await?.is_some_and(|domain| domain.is_active) != active => {
                Err(failure)
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Provider for Libvirt {
    async fn list(&self) -> Result<Inventory> {
        self.inventory().await
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        self.create(launch).await
    }

    async fn stored_images(&self) -> Result<Vec<StoredImage>> {
        self.copies().await
    }

    async fn remove_image(&self, image: &StoredImage) -> Result<bool> {
        self.remove_copy(&image.file).await
    }

    async fn hosts_without(&self, image: &str) -> Result<Vec<HostName>> {
        self.virsh.try_refresh(&self.settings.pool).await;
        let is_there = self.virsh.volumes(&self.settings.pool).await?.iter().any(|volume| volume == image);
        Ok(if is_there { Vec::new() } else { vec![self.host().await?.name.clone()] })
    }

    async fn keep_as_image(&self, name: &VmName, image: &str) -> Result<()> {
        self.flatten(name, image).await
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        let Some(domain) = self.find(name).await? else { return Ok(()) };
        self.switch("shutdown", name, &domain, false).await
    }

    async fn park(&self, name: &VmName) -> Result<()> {
        let domain = self.find(name).await?.ok_or_else(|| super::missing(name))?;
        if domain.has_devices {
            self.shut_down_and_wait(name, &domain).await
        } else {
            self.switch("managedsave", name, &domain, false).await
        }
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        let domain = self.find(name).await?.ok_or_else(|| super::missing(name))?;
        self.switch("start", name, &domain, true).await
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        let Some(domain) = self.find(name).await? else { return Ok(()) };
        self.switch("destroy", name, &domain, false).await
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        let domain = self.find(name).await?;
        if let Some(domain) = &domain {
            self.switch("destroy", name, domain, false).await?;
        }
        // Also without a domain: `virsh undefine` leaves the volumes.
        let pool = domain.as_ref().map_or(&self.settings.pool, |domain| &domain.pool);
        let ours = Volumes::of(name);
        self.virsh.try_refresh(pool).await;
        for volume in self.virsh.volumes(pool).await?.iter().filter(|volume| ours.include(volume)) {
            self.virsh.run(&["vol-delete", "--pool", pool, "--vol", volume]).await?;
        }
        // A domain that was undefined while it ran went when it was switched off.
        if let Some(domain) = self.find(name).await? {
            let undefine =
                ["undefine", "--domain", &domain.uuid, "--managed-save", "--snapshots-metadata", "--nvram"];
            self.virsh.run(&undefine).await?;
        }
        Ok(())
    }

    fn adopt(&self, name: &VmName) {
        self.owner.adopt(name);
    }

    async fn check_image(&self, image: &str) -> Result<()> {
        self.find_image(image).await.map(drop)
    }

    async fn guest_log(&self, name: &VmName) -> Result<String> {
        let Some(domain) = self.find(name).await?.filter(|_| self.settings.console_log) else {
            return Ok(String::new());
        };
        let console = Volumes::of(name).console;
        self.virsh
            .run(&["vol-download", "--pool", &domain.pool, "--vol", &console, "--file", "/dev/stdout"])
            .await
    }
}
