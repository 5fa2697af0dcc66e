//! The `[zones.NAME]` tables: the keys that every zone has. Each provider reads its own.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Backend, ClusterSource, Reader};
use crate::{
    model::{
        AddressPool, Bytes, CloudConfig, DecodeCause, DecodeError, FaultType::*, ProviderKind, Timeouts,
        Zone, ZoneLabel, ZoneName, check_image, decode, keys_of,
    },
    provider::ZoneReader,
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(deny_unknown_fields)]
pub(crate) struct ZoneTable {
    /// What runs the zone's VMs. Each provider adds keys of its own, in the sections below.
    provider: ProviderKind,
    /// The [image](images.md) for groups that name none.
    image: Option<String>,
    /// Other names for images, such as `{ gpu = "debian-12-cuda.qcow2" }`. With them, one `image` of a group can stand
    /// for a different image in each zone.
    #[serde(default)]
    images: BTreeMap<String, String>,
    /// Static addresses for the VMs, [where the provider supports them](providers.md#what-each-provider-can-do). Default: DHCP
    addresses: Option<AddressTable>,
    /// What the label `topology.kubernetes.io/zone` holds: the name of the `zone`, or that of the VM's `host`. With `none`,
    /// nodeherd [leaves the label to others](hosts.md#the-zone-label).
    #[serde(default)]
    zone_label: ZoneLabel,
    /// A file of cloud-init user data for every VM in the zone.
    cloud_init_file: Option<PathBuf>,
    /// How many VMs may launch at one time; at least 1. The same limit applies separately to starting VMs, to parking warm
    /// VMs and, except on Multipass, to launching warm VMs. Default: by provider
    max_launches: Option<u32>,
    /// The most memory that nodeherd's VMs may hold in this zone. On libvirt and Proxmox, the hosts' free memory is a
    /// limit too. Multipass does not check its host's memory, so set it there.
    max_memory: Option<Bytes>,
    /// How often the zone's machines are listed while a VM is changing. Otherwise they are listed an eighth as often.
    /// Default: by provider
    #[serde(default, deserialize_with = "crate::model::deserialize_duration")]
    poll_interval: Option<Duration>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(deny_unknown_fields)]
pub(crate) struct AddressTable {
    /// The first and the last address, such as `"10.0.40.100-10.0.40.150"`.
    range: String,
    /// The length of the network's prefix, such as `24`.
    prefix: u8,
    /// The default route.
    gateway: Ipv4Addr,
    /// A list of name servers.
    #[serde(default)]
    dns: Vec<Ipv4Addr>,
}

pub(super) struct ReadZone {
    pub zone: Zone,
    pub backend: Backend,
    pub cloud_init: CloudConfig,
}

fn refuse(zone: &mut ZoneReader, key: &str) {
    zone.fault(key, Forbidden, format!("a {} zone has no such key", zone.common.provider));
}

fn check_common_keys(zone: &mut ZoneReader) {
    let Zone { image, image_aliases, max_launches, poll_interval, .. } = zone.common.clone();
    if let Some(image) = image {
        zone.check("image", check_image(&image));
    }
    for (alias, image) in image_aliases {
        zone.check(&format!("images.{alias}"), check_image(&image));
    }
    if max_launches == 0 {
        zone.fault("max_launches", Invalid, "must be at least 1");
    }
    zone.check_duration("poll_interval", poll_interval, Duration::from_millis(10));
}

/// A zone's table, sorted by who reads each key.
struct SortedKeys {
    common: ZoneTable,
    of_provider: Value,
    of_other_providers: Vec<String>,
}

fn sort_keys(table: Map<String, Value>) -> Result<SortedKeys, DecodeError> {
    let common_keys = keys_of::<ZoneTable>();
    let (common, rest): (Map<_, _>, Map<_, _>) =
        table.into_iter().partition(|(key, _)| common_keys.contains(&key.as_str()));
    let is_anyones = |key: &str| ProviderKind::ALL.iter().any(|provider| provider.keys().contains(&key));
    let provider = common.get("provider").and_then(|name| decode::<ProviderKind>(name).ok());
    let own_keys = provider.map(ProviderKind::keys).unwrap_or_default();
    // This goes first, because a misspelt `provider` is missing too.
    if let Some(key) = rest.keys().find(|key| !is_anyones(key)) {
        let cause = DecodeCause::UnknownKey(key.clone(), [common_keys, own_keys].concat());
        return Err(DecodeError { path: format!(".{key}"), cause });
    }
    let (own, others): (Map<_, _>, Map<_, _>) =
        rest.into_iter().partition(|(key, _)| own_keys.contains(&key.as_str()));
    Ok(SortedKeys {
        common: decode(&common.into())?,
        of_provider: own.into(),
        of_other_providers: others.keys().cloned().collect(),
    })
}

impl Reader {
    pub(super) fn zone(
        &mut self,
        name: &ZoneName,
        table: Map<String, Value>,
        data_dir: &Path,
        cluster: &ClusterSource,
        timeouts: &Timeouts,
    ) -> Result<ReadZone, DecodeError> {
        let SortedKeys { common: table, of_provider, of_other_providers } = sort_keys(table)?;
        self.check_label(&format!("zones.{name}"), name.as_str());
        let provider = table.provider;
        let can = provider.capabilities();
        let common = Zone {
            provider,
            image: table.image,
            image_aliases: table.images,
            addresses: None,
            mount_roots: Vec::new(),
            bootstrap_fingerprint: String::new(),
            max_launches: table.max_launches.unwrap_or(can.default_max_launches),
            max_memory: table.max_memory,
            poll_interval: table.poll_interval.unwrap_or(can.default_poll_interval),
            zone_label: table.zone_label,
            pci: BTreeMap::new(),
            simulated_hosts: Vec::new(),
        };
        let mut zone =
            ZoneReader { name, common, data_dir, timeouts, folder: &self.folder, faults: &mut self.faults };
        if *cluster == ClusterSource::Simulated && provider != ProviderKind::Sim {
            zone.fault("provider", Forbidden, "only `sim` machines can join a simulated cluster");
        }
        let backend = provider.read(&of_provider, &mut zone)?;
        match table.addresses {
            Some(_) if !can.static_addresses => refuse(&mut zone, "addresses"),
            Some(addresses) => zone.common.addresses = zone.check("addresses", address_pool(addresses)),
            None => {}
        }
        if table.zone_label == ZoneLabel::Host && !can.names_hosts {
            zone.fault(
                "zone_label",
                Forbidden,
                format!("{} does not say which host a machine is on", can.title),
            );
        }
        for key in &of_other_providers {
            refuse(&mut zone, key);
        }
        check_common_keys(&mut zone);
        let key = zone.full_key("cloud_init_file");
        let zone = zone.common;
        Ok(ReadZone { zone, backend, cloud_init: self.cloud_init(&key, table.cloud_init_file) })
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
    let network = gateway.to_bits() & !host_bits;
    let broadcast = gateway.to_bits() | host_bits;
    if first.to_bits() <= network || last.to_bits() >= broadcast {
        let network = Ipv4Addr::from_bits(network);
        return Err(format!(
            "`range` must hold only host addresses of the gateway's network, {network}/{prefix}"
        ));
    }
    Ok(AddressPool { range: first..=last, prefix, gateway, dns })
}
