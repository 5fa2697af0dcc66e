//! The `[zones.NAME]` tables.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use super::{ClusterSource, Reader, remote::Texts};
use crate::{
    bootstrap::{NodeCard, ZoneSettings},
    model::{
        AddressPool, Bytes, CloudConfig, FaultType::*, HETZNER_SCHEME, ProviderKind, Timeouts, Zone,
        ZoneName, check_image,
    },
    provider::{
        hetzner::{
            HetznerSettings, {self},
        },
        libvirt::{Attachment, LibvirtSettings},
        multipass::MultipassSettings,
        proxmox::ProxmoxSettings,
    },
    sim::zone::{SimFault, SimSettings},
};

/// How to reach a zone.
#[derive(Clone, Debug)]
pub enum Backend {
    Libvirt(LibvirtSettings),
    Multipass(MultipassSettings),
    Proxmox(ProxmoxSettings),
    Hetzner(HetznerSettings),
    Sim(SimSettings),
}

impl Backend {
    pub(super) fn first_boot(&self, cloud_init: CloudConfig) -> ZoneSettings {
        let mut zone = ZoneSettings { cloud_init, ..ZoneSettings::default() };
        match self {
            Self::Multipass(settings) => {
                zone.joins_detached = true;
                if settings.network.is_some() {
                    zone.node_card = NodeCard::Own;
                }
            }
            Self::Hetzner(settings) => {
                (zone.id_prefix, zone.has_cloud_controller) =
                    (Some(HETZNER_SCHEME), settings.cloud_controller);
                if settings.network.is_some() {
                    zone.node_card = NodeCard::MacPrefix(hetzner::PRIVATE_MAC_PREFIX);
                }
            }
            Self::Libvirt(_) | Self::Proxmox(_) | Self::Sim(_) => {}
        }
        zone
    }
}

/// The keys of all providers in one table, so that an unknown key is reported with its line.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZoneTable {
    provider: ProviderKind,
    image: Option<String>,
    #[serde(default)]
    images: BTreeMap<String, String>,
    addresses: Option<AddressTable>,
    cloud_init_file: Option<PathBuf>,
    max_launches: Option<u32>,
    max_memory: Option<Bytes>,
    #[serde(default, deserialize_with = "crate::model::deserialize_duration")]
    poll_interval: Option<Duration>,

    uri: Option<String>,
    pub pool: Option<String>,
    pub network: Option<String>,
    pub bridge: Option<String>,
    pub url: Option<Texts>,
    pub token_file: Option<PathBuf>,
    pub token_env: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub fingerprint: Option<Texts>,
    pub hosts: Option<Texts>,
    pub storage: Option<String>,
    pub seed_storage: Option<String>,
    pub vlan: Option<u16>,
    pub vmids: Option<String>,
    pub location: Option<String>,
    pub firewalls: Option<Texts>,
    pub ssh_keys: Option<Texts>,
    pub public_ipv4: Option<bool>,
    pub cloud_controller: Option<bool>,
    console_log: Option<bool>,

    program: Option<PathBuf>,
    mount_roots: Option<Vec<PathBuf>>,

    dir: Option<PathBuf>,
    #[serde(default, deserialize_with = "crate::model::deserialize_duration")]
    boot_time: Option<Duration>,
    #[serde(default, deserialize_with = "crate::model::deserialize_duration")]
    resume_time: Option<Duration>,
    fail: Option<SimFault>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AddressTable {
    range: String,
    prefix: u8,
    gateway: Ipv4Addr,
    #[serde(default)]
    dns: Vec<Ipv4Addr>,
}

pub struct ReadZone {
    pub zone: Zone,
    pub backend: Backend,
    pub cloud_init: CloudConfig,
}

impl ZoneTable {
    /// The keys that its provider did not take.
    fn leftovers(&self) -> impl Iterator<Item = &'static str> {
        macro_rules! are_set { ($($key:ident)*) => { [$((stringify!($key), self.$key.is_some())),*] }; }
        let keys = are_set!(
                    addresses uri pool network bridge console_log program mount_roots resume_time dir boot_time fail
                    url token_file token_env ca_file fingerprint hosts storage seed_storage vlan vmids
                    location firewalls ssh_keys public_ipv4 cloud_controller
        );
        keys.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key)
    }
}

impl Reader<'_> {
    pub(super) fn zone(
        &mut self,
        name: &ZoneName,
        mut table: ZoneTable,
        data_dir: &Path,
        cluster: &ClusterSource,
        timeouts: &Timeouts,
    ) -> ReadZone {
        let key = format!("zones.{name}");
        self.check_label(&key, name.as_str());
        let provider = table.provider;
        if *cluster == ClusterSource::Simulated && provider != ProviderKind::Sim {
            self.faults.add(
                &format!("{key}.provider"),
                Forbidden,
                "only `sim` machines can join a simulated cluster",
            );
        }
        let addresses =
            table.addresses.take_if(|_| !matches!(provider, ProviderKind::Multipass | ProviderKind::Hetzner));
        let (max_launches, poll_interval) = match provider {
            ProviderKind::Libvirt => (4, Duration::from_secs(2)),
            ProviderKind::Multipass => (1, Duration::from_secs(3)),
            ProviderKind::Proxmox => (3, Duration::from_secs(3)),
            ProviderKind::Hetzner => (10, hetzner::POLL_INTERVAL),
            ProviderKind::Sim => (100, Duration::from_millis(500)),
        };
        let max_launches = table.max_launches.unwrap_or(max_launches);
        let poll_interval = table.poll_interval.unwrap_or(poll_interval);
        let backend = match provider {
            ProviderKind::Libvirt => self.libvirt(&key, &mut table),
            ProviderKind::Multipass => Backend::Multipass(MultipassSettings {
                program: table.program.take().map_or("multipass".into(), |program| self.program(program)),
                network: table.network.take(),
                mount_roots: table
                    .mount_roots
                    .take()
                    .into_iter()
                    .flatten()
                    .map(|root| self.path(root))
                    .collect(),
                is_serial: max_launches == 1,
                poll_interval,
                // Leaves time for a second look and the mounts within the launch's own deadline.
                boot_limit: timeouts.launch * 4 / 5,
            }),
            ProviderKind::Proxmox => Backend::Proxmox(self.proxmox(&key, &mut table, poll_interval)),
            ProviderKind::Hetzner => Backend::Hetzner(self.hetzner(&key, &mut table, poll_interval)),
            ProviderKind::Sim => self.sim(&key, &mut table, data_dir.join("sim").join(name.as_str())),
        };
        for leftover in table.leftovers() {
            self.faults.add(
                &format!("{key}.{leftover}"),
                Forbidden,
                format!("a {provider} zone has no such key"),
            );
        }

        let zone = Zone {
            provider,
            image: table.image,
            image_aliases: table.images,
            addresses: addresses
                .and_then(|table| self.faults.check(&format!("{key}.addresses"), address_pool(table))),
            mount_roots: if let Backend::Multipass(settings) = &backend {
                settings.mount_roots.clone()
            } else {
                Vec::new()
            },
            bootstrap_fingerprint: String::new(),
            max_launches,
            max_memory: table.max_memory,
            poll_interval,
        };
        if let Some(image) = &zone.image {
            self.faults.check(&format!("{key}.image"), check_image(image));
        }
        for (alias, image) in &zone.image_aliases {
            self.faults.check(&format!("{key}.images.{alias}"), check_image(image));
        }
        if zone.max_launches == 0 {
            self.faults.add(&format!("{key}.max_launches"), Invalid, "must be at least 1");
        }
        self.check_duration(&format!("{key}.poll_interval"), zone.poll_interval, Duration::from_millis(10));
        ReadZone {
            zone,
            backend,
            cloud_init: self.cloud_init(&format!("{key}.cloud_init_file"), table.cloud_init_file),
        }
    }

    /// A bare name is looked up on `PATH`.
    fn program(&self, program: PathBuf) -> PathBuf {
        if program.components().count() == 1 { program } else { self.path(program) }
    }

    fn libvirt(&mut self, key: &str, table: &mut ZoneTable) -> Backend {
        if table.network.is_some() && table.bridge.is_some() {
            self.faults.add(&format!("{key}.bridge"), Forbidden, "set either `network` or `bridge`");
        }
        let network = Attachment::Network(table.network.take().unwrap_or("default".into()));
        Backend::Libvirt(LibvirtSettings {
            uri: table.uri.take().unwrap_or("qemu:///system".into()),
            pool: table.pool.take().unwrap_or("default".into()),
            attachment: table.bridge.take().map_or(network, Attachment::Bridge),
            console_log: table.console_log.take().unwrap_or(true),
        })
    }

    fn sim(&mut self, key: &str, table: &mut ZoneTable, default_dir: PathBuf) -> Backend {
        let boot_time = table.boot_time.take().unwrap_or(Duration::from_secs(2));
        self.check_duration(&format!("{key}.boot_time"), boot_time, Duration::ZERO);
        let resume_time = table.resume_time.take().unwrap_or(Duration::from_millis(100));
        self.check_duration(&format!("{key}.resume_time"), resume_time, Duration::ZERO);
        let dir = table.dir.take().map_or(default_dir, |dir| self.path(dir));
        Backend::Sim(SimSettings { dir, boot_time, resume_time, fail: table.fail.take() })
    }
}

fn address_pool(table: AddressTable) -> Result<AddressPool, String> {
    let AddressTable { range, prefix, gateway, dns } = table;
    let ends = range.split_once('-').unwrap_or((&range, &range));
    let (Ok(first), Ok(last)) = (ends.0.trim().parse::<Ipv4Addr>(), ends.1.trim().parse::<Ipv4Addr>()) else {
        return Err("`range` must read like \"10.0.40.100-10.0.40.150\"".into());
    };
    if first > last {
        return Err("`range` ends before it starts".into());
    }
    if !(8..=30).contains(&prefix) {
        return Err("`prefix` must be from 8 to 30".into());
    }
    let host_bits = u32::MAX >> prefix;
    let (network, broadcast) = (gateway.to_bits() & !host_bits, gateway.to_bits() | host_bits);
    if first.to_bits() <= network || last.to_bits() >= broadcast {
        let network = Ipv4Addr::from_bits(network);
        return Err(format!(
            "`range` must hold only host addresses of the gateway's network, {network}/{prefix}"
        ));
    }
    Ok(AddressPool { range: first..=last, prefix, gateway, dns })
}
