//! A libvirt zone's keys, and what it can do.

use std::time::Duration;

use serde::Deserialize;

use super::Libvirt;
use crate::{
    config::ZoneReader,
    model::{Capabilities, FaultType::*, InstallationId, Sizes, Spread, ZoneName},
    provider::registry::{Driver, Opened},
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
}

impl Default for Table {
    fn default() -> Self {
        Self {
            uri: "qemu:///system".into(),
            pool: "default".into(),
            network: None,
            bridge: None,
            console_log: true,
        }
    }
}

impl Driver for LibvirtSettings {
    const CAPABILITIES: Capabilities = Capabilities {
        title: "libvirt",
        warm_pool: Ok(()),
        mounts: false,
        devices: false,
        sizes: Sizes::Any,
        spread: Spread::OneHost,
        static_addresses: true,
        default_image: false,
        mime_user_data: true,
        separate_pool_launches: true,
        dictated_id_scheme: None,
        default_max_launches: 4,
        default_poll_interval: Duration::from_secs(2),
    };

    type Table = Table;

    fn read(Table { uri, pool, network, bridge, console_log }: Table, zone: &mut ZoneReader) -> Self {
        if network.is_some() && bridge.is_some() {
            zone.fault("bridge", Forbidden, "set either `network` or `bridge`");
        }
        let network = Attachment::Network(network.unwrap_or("default".into()));
        Self { uri, pool, attachment: bridge.map_or(network, Attachment::Bridge), console_log }
    }

    fn open(self, _: &ZoneName, installation: InstallationId) -> anyhow::Result<Opened> {
        let libvirt = Libvirt::new(installation, self);
        Ok(Opened::new(libvirt.location(), libvirt))
    }
}
