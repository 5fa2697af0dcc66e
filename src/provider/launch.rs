//! What a provider is told when it is to make a machine.

use std::{collections::BTreeSet, net::Ipv4Addr, path::PathBuf};

use crate::model::{AddressPool, HostName, ImageBuild, MachineType, Mount, Placement, Registration, VmName};

/// All that a provider needs to make a machine. The user data holds secrets, so there is no `Debug`.
#[derive(Clone)]
pub struct Launch {
    pub name: VmName,
    pub machine: MachineType,
    pub image: Option<String>,
    /// Without one, `image` names an image that the provider has.
    pub image_file: Option<ImageFile>,
    /// The only host that may take the machine.
    pub host: Option<HostName>,
    /// The hosts that are cordoned or being drained.
    pub closed_hosts: BTreeSet<HostName>,
    /// Without one, the machine uses DHCP.
    pub static_address: Option<(Ipv4Addr, AddressPool)>,
    pub mounts: Vec<Mount>,
    pub placement: Placement,
    pub user_data: String,
    /// What the user data will register, for a provider that has no guest to run it.
    pub registration: Registration,
}

/// A download that has been checked.
#[derive(Clone)]
pub struct ImageFile {
    pub(crate) build: ImageBuild,
    pub(crate) path: PathBuf,
}

impl Launch {
    /// Why the machine may not go there, as the end of a sentence that starts with the host's name.
    pub(crate) fn objection_to(&self, host: &HostName) -> Option<&'static str> {
        if self.closed_hosts.contains(host) {
            Some("is cordoned")
        } else if self.host.as_ref().is_some_and(|wanted| wanted != host) {
            Some("is not the host that is asked for")
        } else {
            None
        }
    }
}
