//! A Proxmox zone's keys.

use std::{fs, ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::Context;
use serde::Deserialize;
use url::Url;

use super::Proxmox;
use crate::{
    model::{FaultType::*, InstallationId, MachineType, Zone, ZoneName},
    provider::{
        ZoneReader,
        registry::{Driver, Opened},
        web::{ApiToken, Trust},
        web_settings::{Texts, api_url, is_identifier, read_token},
    },
};

/// Far from the low numbers that Proxmox offers to people.
pub(super) const DEFAULT_VMIDS: RangeInclusive<u32> = 100_000..=999_999;

#[derive(Clone, Debug)]
pub struct ProxmoxSettings {
    pub urls: Vec<Url>,
    pub token: ApiToken,
    pub trust: Trust,
    /// Empty means all.
    pub hosts: Vec<String>,
    /// For full clones. Without it, clones are linked where they can be.
    pub storage: Option<String>,
    pub seed_storage: String,
    pub bridge: Option<String>,
    pub vlan: Option<u16>,
    pub pool: Option<String>,
    pub vmids: RangeInclusive<u32>,
    /// Between two looks at a task.
    pub pause: Duration,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// One host of the Proxmox cluster, or a list of hosts. When one does not answer, the next is tried. Default: required
    url: Texts,
    /// A file that holds the API token, as `USER@REALM!NAME=SECRET`. Set either this or `token_env`.
    token_file: Option<PathBuf>,
    /// The name of an environment variable that holds the token.
    token_env: Option<String>,
    /// The CA that has signed the hosts' certificates. The name in `url` is checked against them. Default: the system's CAs
    ca_file: Option<PathBuf>,
    /// The SHA-256 fingerprint of each host's certificate, to use instead of `ca_file`. No name is checked then.
    fingerprint: Texts,
    /// The hosts on which VMs may be launched. Default: all
    hosts: Texts,
    /// The storage for the VMs' disks. With it, a template is cloned in full. Default: for a template, its own storage, in
    /// which clones are linked if they can be; else the one with the most room among those that the token may allocate in
    storage: Option<String>,
    /// The storage for the cloud-init seeds, which are ISO images. Fetched images go there too, as `import` content.
    seed_storage: String,
    /// The bridge of the first network card. Default: the template's, or else `vmbr0`
    bridge: Option<String>,
    /// The VLAN tag of the first network card. Default: the template's
    vlan: Option<u16>,
    /// The resource pool of new VMs.
    pool: Option<String>,
    /// The range from which VM IDs are taken.
    vmids: String,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            url: Texts::default(),
            token_file: None,
            token_env: None,
            ca_file: None,
            fingerprint: Texts::default(),
            hosts: Texts::default(),
            storage: None,
            seed_storage: "local".into(),
            bridge: None,
            vlan: None,
            pool: None,
            vmids: format!("{}-{}", DEFAULT_VMIDS.start(), DEFAULT_VMIDS.end()),
        }
    }
}

impl Driver for ProxmoxSettings {
    type Table = Table;

    fn read(table: Table, zone: &mut ZoneReader) -> Self {
        let Table { storage, seed_storage, bridge, vlan, pool, .. } = table;
        let urls = table.url.into_vec();
        let hosts = table.hosts.into_vec();
        if urls.is_empty() {
            zone.fault(
                "url",
                Required,
                "is missing; give a host of the cluster, such as \"https://pve1:8006\"",
            );
        }
        let token = read_token(table.token_file, table.token_env, zone);
        if token.as_ref().is_some_and(|token| !token.contains('!') || !token.contains('=')) {
            zone.fault_of_whole(Invalid, "the token must read USER@REALM!NAME=SECRET");
        }
        let names = [
            ("storage", storage.as_deref()),
            ("seed_storage", Some(&*seed_storage)),
            ("bridge", bridge.as_deref()),
        ];
        let names = names.into_iter().filter_map(|(key, name)| Some((key, name?)));
        let names = names.chain(pool.iter().flat_map(|pool| pool.split('/')).map(|part| ("pool", part)));
        let names = names.chain(hosts.iter().map(|host| ("hosts", host.as_str())));
        for (key, _) in names.filter(|(_, name)| !is_identifier(name)) {
            zone.fault(key, Invalid, "must be a name of letters, digits, `.`, `_` and `-`");
        }
        if vlan.is_some_and(|vlan| !(1..=4094).contains(&vlan)) {
            zone.fault("vlan", Invalid, "must be from 1 to 4094");
        }
        Self {
            vmids: zone.check("vmids", vmid_range(&table.vmids)).unwrap_or(DEFAULT_VMIDS),
            urls: urls.iter().filter_map(|url| zone.check("url", api_url(url))).collect(),
            token: ApiToken::new(token.unwrap_or_default().trim_start_matches("PVEAPIToken=")),
            trust: read_trust(table.ca_file, &table.fingerprint.into_vec(), zone),
            hosts,
            storage,
            seed_storage,
            bridge,
            vlan,
            pool,
            pause: zone.common.poll_interval / 10,
        }
    }

    fn open(self, zone: &ZoneName, _: &Zone, installation: InstallationId) -> anyhow::Result<Opened> {
        let proxmox = Proxmox::new(installation, self).with_context(|| format!("zones.{zone}"))?;
        Ok(Opened::new(proxmox.location(), proxmox))
    }

    fn check_machine_settings(machine: &MachineType) -> Result<(), String> {
        let mut names = machine.proxmox.iter().flat_map(|size| size.cpu.iter().chain(&size.pci));
        if names.all(|name| is_identifier(name)) {
            Ok(())
        } else {
            Err("`cpu` and each of `pci` must be a plain name".into())
        }
    }
}

fn read_trust(ca_file: Option<PathBuf>, pins: &[String], zone: &mut ZoneReader) -> Trust {
    let (key, trust) = match ca_file.map(|path| zone.path(path)) {
        None if pins.is_empty() => return Trust::System,
        None => ("fingerprint", Trust::pinned(pins)),
        Some(_) if !pins.is_empty() => ("ca_file", Err("set either this or `fingerprint`".into())),
        Some(path) => {
            let pem = fs::read_to_string(&path).map_err(|error| format!("cannot be read: {error}"));
            let trust = pem.and_then(|pem| Trust::authority(&pem));
            ("ca_file", trust.map_err(|why| format!("{} {why}", path.display())))
        }
    };
    zone.check(key, trust).unwrap_or(Trust::System)
}

fn vmid_range(text: &str) -> Result<RangeInclusive<u32>, String> {
    let ends = text
        .split_once('-')
        .and_then(|(first, last)| Some((first.trim().parse().ok()?, last.trim().parse().ok()?)));
    match ends {
        Some((first, last)) if 100 <= first && first <= last && last <= 999_999_999 => Ok(first..=last),
        _ => Err("must read like \"9000-9999\", within 100 to 999999999".into()),
    }
}
