//! A Multipass zone's keys.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;

use super::Multipass;
use crate::{
    bootstrap::{NodeCard, ZoneSettings},
    model::{InstallationId, Zone, ZoneName},
    provider::{
        ZoneReader,
        registry::{Driver, Opened},
    },
};

#[derive(Clone, Debug)]
pub struct MultipassSettings {
    pub program: PathBuf,
    /// The host's network that a second card is bridged to.
    pub network: Option<String>,
    pub mount_roots: Vec<PathBuf>,
    /// One launch at a time.
    pub is_serial: bool,
    pub poll_interval: Duration,
    /// How long the daemon may wait for a guest.
    pub boot_limit: Duration,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// The Multipass client. A service may need `/snap/bin/multipass`.
    program: PathBuf,
    /// A name from `multipass networks`. Each VM gets a second network card that is bridged to it, and the node takes
    /// that card's address. Without it, only this host can reach the VMs. On Linux, create the bridge first.
    network: Option<String>,
    /// The folders of the host under which groups may [mount](multipass.md#mounts).
    mount_roots: Vec<PathBuf>,
}

impl Default for Table {
    fn default() -> Self {
        Self { program: "multipass".into(), network: None, mount_roots: Vec::new() }
    }
}

impl Driver for MultipassSettings {
    type Table = Table;

    fn read(Table { program, network, mount_roots }: Table, zone: &mut ZoneReader) -> Self {
        let mount_roots: Vec<_> = mount_roots.into_iter().map(|root| zone.path(root)).collect();
        zone.common.mount_roots = mount_roots.clone();
        Self {
            // A bare name is looked up on `PATH`.
            program: if program.components().count() == 1 { program } else { zone.path(program) },
            network,
            mount_roots,
            is_serial: zone.common.max_launches == 1,
            poll_interval: zone.common.poll_interval,
            // Leaves time for a second look and the mounts within the launch's own deadline.
            boot_limit: zone.timeouts.launch * 4 / 5,
        }
    }

    fn open(self, _: &ZoneName, _: &Zone, installation: InstallationId) -> anyhow::Result<Opened> {
        let multipass = Multipass::new(installation, self);
        Ok(Opened::new(multipass.location(), multipass))
    }

    fn first_boot(&self) -> ZoneSettings {
        let node_card = if self.network.is_some() { NodeCard::Own } else { NodeCard::DefaultRoute };
        ZoneSettings { joins_detached: true, node_card, ..ZoneSettings::default() }
    }
}
