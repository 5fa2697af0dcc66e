//! What a provider can do. `providers.rs` states it for each, and validation and the manual's table read it.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// The product's name, as in a sentence.
    pub title: &'static str,
    /// Whether VMs can be parked. The error ends the sentence "zone `a` is on TITLE, which ...".
    pub warm_pool: Result<(), &'static str>,
    /// Folders of the host can be mounted in a VM.
    pub mounts: bool,
    /// A machine type can name PCI devices.
    #[cfg_attr(not(test), expect(dead_code, reason = "no field of a group asks for a device"))]
    pub devices: bool,
    /// A machine type can have data disks, and choose its firmware.
    pub data_disks: bool,
    /// Its listing says which host each machine is on.
    pub names_hosts: bool,
    pub fetches: Fetches,
    pub sizes: Sizes,
    /// A VM may have more CPUs than its host.
    pub oversubscribes_cpus: bool,
    pub spread: Spread,
    pub static_addresses: bool,
    /// A launch that names no image gets one.
    pub default_image: bool,
    /// User data may be a MIME archive, with parts that are neither cloud-config nor scripts.
    pub mime_user_data: bool,
    /// Warm pools have `max_launches` slots of their own, beside those of other VMs.
    pub separate_pool_launches: bool,
    /// The start of its provider IDs, if they are not nodeherd's to choose. The server's number follows it.
    pub dictated_id_scheme: Option<&'static str>,
    pub default_max_launches: u32,
    pub default_poll_interval: Duration,
}

/// Which images nodeherd downloads for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fetches {
    /// It has images of its own, some under the names that nodeherd knows.
    Nothing,
    /// Only those of `[images]`.
    Configured,
    Any,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sizes {
    /// Whatever CPUs, memory and disk a machine type has.
    Any,
    /// Only sizes from the provider's list. This key of a machine type names one.
    Listed(&'static str),
}

/// How far `placement: spread` can be honoured.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    OneHost,
    /// As far as the zone has hosts.
    HostForEachVm,
    UpTo(u32),
}
