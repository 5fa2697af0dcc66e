//! A libvirt zone's keys.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::Libvirt;
use crate::{
    model::{FaultType::*, InstallationId, PciAddress, PciPools, Zone, ZoneName},
    provider::{
        ZoneReader,
        registry::{Driver, Opened},
        web_settings::Texts,
    },
};

#[derive(Clone, Debug)]
pub struct LibvirtSettings {
    pub uri: String,
    pub pool: String,
    pub attachment: Attachment,
    pub console_log: bool,
}

#[derive(Clone, Debug)]
pub enum Attachment {
    Network(String),
    Bridge(String),
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// The host. It can be anything that `virsh --connect` takes.
    uri: String,
    /// The storage pool that holds the images. It must be a pool of files. The VMs' disks are made in it.
    pool: String,
    /// The libvirt network of the VMs. Default: `default`
    network: Option<String>,
    /// A bridge on the host, to use instead of `network`.
    bridge: Option<String>,
    /// Keep each VM's console in a volume. It shows a join's progress when the guest cannot reach nodeherd.
    console_log: bool,
    /// Pools of the host's [PCI devices](libvirt.md#pci-devices), such as `{ gpu = ["01:00.0", "02:00.0"] }`. A device with
    /// several functions is a list of their addresses.
    pci: BTreeMap<String, Vec<Texts>>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            uri: "qemu:///system".into(),
            pool: "default".into(),
            network: None,
            bridge: None,
            console_log: true,
            pci: BTreeMap::new(),
        }
    }
}

impl Driver for LibvirtSettings {
    type Table = Table;

    fn read(Table { uri, pool, network, bridge, console_log, pci }: Table, zone: &mut ZoneReader) -> Self {
        if network.is_some() && bridge.is_some() {
            zone.fault("bridge", Forbidden, "set either `network` or `bridge`");
        }
        zone.common.pci = read_pools(pci, zone);
        let network = Attachment::Network(network.unwrap_or("default".into()));
        Self { uri, pool, attachment: bridge.map_or(network, Attachment::Bridge), console_log }
    }

    fn open(self, _: &ZoneName, common: &Zone, installation: InstallationId) -> anyhow::Result<Opened> {
        let libvirt = Libvirt { pci: common.pci.clone(), ..Libvirt::new(installation, self) };
        Ok(Opened::new(libvirt.location(), libvirt))
    }
}

fn read_pools(pools: BTreeMap<String, Vec<Texts>>, zone: &mut ZoneReader) -> PciPools {
    let read_pool = |(pool, devices): (String, Vec<Texts>)| {
        let mut seen = BTreeSet::new();
        let mut read_address = |text: &String| match text.parse::<PciAddress>()? {
            address if seen.insert(address) => Ok(address),
            address => Err(format!("lists {address} twice")),
        };
        let read_device = |device: Texts| match &device.into_vec()[..] {
            [] => Err("has a device without an address".to_owned()),
            addresses => addresses.iter().map(&mut read_address).collect(),
        };
        let devices = zone.check(&format!("pci.{pool}"), devices.into_iter().map(read_device).collect());
        (pool, devices.unwrap_or_default())
    };
    pools.into_iter().map(read_pool).collect()
}
