//! The places that run VMs: one trait, one folder for each back end, and `registry.rs`, which lists them.

pub mod hetzner;
mod launch;
pub mod libvirt;
mod limited;
mod locks;
pub mod multipass;
mod owner;
mod process;
pub mod proxmox;
pub(crate) mod registry;
mod seed;
pub mod sim;
pub mod web;
mod web_settings;
mod zone_reader;

use std::collections::BTreeMap;

use async_trait::async_trait;
pub use launch::{ImageFile, Launch};
pub use limited::Limited;
pub(crate) use owner::Owner;
pub(crate) use zone_reader::ZoneReader;

use crate::model::{
    Failure, FailureCode, HostName, Inventory, MachineType, MachineTypeName, StoredImage, VmName,
};

pub type Result<T> = std::result::Result<T, Failure>;

pub type MachineTypes = BTreeMap<MachineTypeName, MachineType>;

/// Every call can be repeated, also after one that was cut off halfway.
///
/// No call touches a machine that lacks this installation's name and mark, unless it was adopted; it fails with `NameTaken`.
#[async_trait]
pub trait Provider: Send + Sync {
    /// All of our machines, or an error: never a part of them.
    async fn list(&self) -> Result<Inventory>;

    /// Makes the machine and switches it on. After a failure, `delete` removes whatever is left.
    async fn launch(&self, launch: &Launch) -> Result<()>;

    /// Frees a machine's memory so that `start` soon brings it back: saves it to disk if that can be, or else
    /// stops it. It is off afterwards. It is an error if there is none.
    async fn park(&self, name: &VmName) -> Result<()>;

    /// Switches a machine on, or restores it. It is an error if there is none.
    async fn start(&self, name: &VmName) -> Result<()>;

    /// Asks the guest to power off, and need not wait for it.
    async fn shut_down(&self, name: &VmName) -> Result<()>;

    /// Pulls the plug.
    async fn power_off(&self, name: &VmName) -> Result<()>;

    /// Succeeds only once the machine and all that was made for it are gone.
    async fn delete(&self, name: &VmName) -> Result<()>;

    /// Whether a launch would find this image.
    async fn check_image(&self, image: &str) -> Result<()>;

    /// The console or the join log; empty where neither can be had.
    async fn guest_log(&self, name: &VmName) -> Result<String>;

    /// From now on, calls may touch this machine of another installation, if it has that one's mark.
    fn adopt(&self, _name: &VmName) {}

    /// A launched machine's provider ID, where that is not ours to choose.
    async fn dictated_id(&self, _name: &VmName) -> Result<Option<String>> {
        Ok(None)
    }

    /// Every fault of the set-up that a listing would not show.
    async fn diagnose(&self, _machine_types: &MachineTypes) -> Result<Vec<Failure>> {
        Ok(Vec::new())
    }

    /// Whether a fetched image could be put in the zone, and a machine be made from it.
    async fn check_import(&self) -> Result<()> {
        Ok(())
    }

    /// The copies of fetched images that this installation has put here, whole or not.
    async fn stored_images(&self) -> Result<Vec<StoredImage>> {
        Ok(Vec::new())
    }

    /// Tells whether it was removed. One that a disk or a launch depends on stays.
    async fn remove_image(&self, _image: &StoredImage) -> Result<bool> {
        Ok(false)
    }

    /// Removes this installation's seeds that have no machine, where `delete` cannot always reach a seed.
    async fn sweep_seeds(&self) -> Result<()> {
        Ok(())
    }

    /// The zone's hosts on which a launch would not find this image. It is an error if the provider cannot bake.
    async fn hosts_without(&self, _image: &str) -> Result<Vec<HostName>> {
        Err(cannot_bake())
    }

    /// Makes an image of a machine that is off. `delete` then removes whatever is left of the machine.
    async fn keep_as_image(&self, _name: &VmName, _image: &str) -> Result<()> {
        Err(cannot_bake())
    }
}

fn cannot_bake() -> Failure {
    FailureCode::ProviderFailed.because("only libvirt and Proxmox zones can keep a machine as an image")
}

pub(crate) fn not_ours(name: &VmName) -> Failure {
    FailureCode::NameTaken.because(format!("machine {name} does not have this installation's mark"))
}

pub(crate) fn missing(name: &VmName) -> Failure {
    FailureCode::VmVanished.because(format!("there is no machine {name}"))
}
