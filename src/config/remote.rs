//! The keys of the zones that are reached through a web API: Proxmox and Hetzner.

use std::{fs, ops::RangeInclusive, time::Duration};

use serde::Deserialize;
use url::Url;

use super::{Reader, zone::ZoneTable};
use crate::{
    model::FaultType::*,
    provider::{
        hetzner::HetznerSettings,
        proxmox::ProxmoxSettings,
        web::{ApiToken, Trust},
    },
};

/// Far from the low numbers that Proxmox offers to people.
const DEFAULT_VMIDS: RangeInclusive<u32> = 100_000..=999_999;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text in quotes, or a list of such")]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

fn all(texts: Option<Texts>) -> Vec<String> {
    match texts {
        Some(Texts::One(text)) => vec![text],
        Some(Texts::Many(texts)) => texts,
        None => Vec::new(),
    }
}

/// Safe within a path and within Proxmox's `a=b,c=d` values.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Reader<'_> {
    pub(super) fn proxmox(
        &mut self,
        key: &str,
        table: &mut ZoneTable,
        poll_interval: Duration,
    ) -> ProxmoxSettings {
        let urls = all(table.url.take());
        if urls.is_empty() {
            self.faults.add(
                &format!("{key}.url"),
                Required,
                "is missing; give a host of the cluster, such as \"https://pve1:8006\"",
            );
        }
        let token = self.token(key, table);
        if token.as_ref().is_some_and(|token| !token.contains('!') || !token.contains('=')) {
            self.faults.add(key, Invalid, "the token must read USER@REALM!NAME=SECRET");
        }
        let hosts = all(table.hosts.take());
        let names =
            [("storage", &table.storage), ("seed_storage", &table.seed_storage), ("bridge", &table.bridge)];
        let names = names.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?)));
        let pools = table.pool.iter().flat_map(|pool| pool.split('/')).map(|part| ("pool", part));
        for (field, _) in names
            .chain(pools)
            .chain(hosts.iter().map(|host| ("hosts", host.as_str())))
            .filter(|(_, name)| !is_identifier(name))
        {
            self.faults.add(
                &format!("{key}.{field}"),
                Invalid,
                "must be a name of letters, digits, `.`, `_` and `-`",
            );
        }
        if table.vlan.is_some_and(|vlan| !(1..=4094).contains(&vlan)) {
            self.faults.add(&format!("{key}.vlan"), Invalid, "must be from 1 to 4094");
        }
        let vmids =
            table.vmids.take().and_then(|text| self.faults.check(&format!("{key}.vmids"), vmid_range(&text)));
        ProxmoxSettings {
            urls: urls
                .iter()
                .filter_map(|url| self.faults.check(&format!("{key}.url"), api_url(url)))
                .collect(),
            token: ApiToken::new(token.unwrap_or_default().trim_start_matches("PVEAPIToken=")),
            trust: self.trust(key, table),
            hosts,
            storage: table.storage.take(),
            seed_storage: table.seed_storage.take().unwrap_or("local".into()),
            bridge: table.bridge.take(),
            vlan: table.vlan.take(),
            pool: table.pool.take(),
            vmids: vmids.unwrap_or(DEFAULT_VMIDS),
            pause: poll_interval / 10,
        }
    }

    pub(super) fn hetzner(
        &mut self,
        key: &str,
        table: &mut ZoneTable,
        poll_interval: Duration,
    ) -> HetznerSettings {
        let public = Url::parse("https://api.hetzner.cloud").expect("the URL is constant");
        let url = all(table.url.take())
            .first()
            .and_then(|url| self.faults.check(&format!("{key}.url"), api_url(url)));
        let location = table.location.take().unwrap_or_default();
        if !is_identifier(&location) {
            self.faults.add(&format!("{key}.location"), Required, "must name a location, such as \"fsn1\"");
        }
        HetznerSettings {
            url: url.unwrap_or(public),
            token: ApiToken::new(&self.token(key, table).unwrap_or_default()),
            location,
            network: table.network.take(),
            firewalls: all(table.firewalls.take()),
            ssh_keys: all(table.ssh_keys.take()),
            public_ipv4: table.public_ipv4.take().unwrap_or(true),
            cloud_controller: table.cloud_controller.take().unwrap_or(false),
            pause: poll_interval / 10,
        }
    }

    fn token(&mut self, key: &str, table: &mut ZoneTable) -> Option<String> {
        let (field, text) = match (table.token_file.take(), table.token_env.take()) {
            // Neither is shown, because people put the token itself there.
            (Some(path), None) => (
                "token_file",
                fs::read_to_string(self.path(path))
                    .map_err(|error| format!("must name a UTF-8 file that can be read: {error}")),
            ),
            (None, Some(name)) => (
                "token_env",
                std::env::var(name).map_err(|_| "must name an environment variable that is set".into()),
            ),
            _ => ("token_file", Err("set either this or `token_env`".into())),
        };
        let token =
            text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned()).and_then(|token| {
                match token.chars().all(|c| c.is_ascii_graphic() && !"\"'".contains(c)) {
                    _ if token.is_empty() => Err("is empty".into()),
                    true => Ok(token),
                    false => Err("must hold the token alone, on one line and without quotes".into()),
                }
            });
        self.faults.check(&format!("{key}.{field}"), token)
    }

    fn trust(&mut self, key: &str, table: &mut ZoneTable) -> Trust {
        let pins = all(table.fingerprint.take());
        let (field, trust) = match table.ca_file.take().map(|path| self.path(path)) {
            None if pins.is_empty() => return Trust::System,
            None => ("fingerprint", Trust::pinned(&pins)),
            Some(_) if !pins.is_empty() => ("ca_file", Err("set either this or `fingerprint`".into())),
            Some(path) => {
                let pem = fs::read_to_string(&path).map_err(|error| format!("cannot be read: {error}"));
                (
                    "ca_file",
                    pem.and_then(|pem| Trust::authority(&pem))
                        .map_err(|why| format!("{} {why}", path.display())),
                )
            }
        };
        self.faults.check(&format!("{key}.{field}"), trust).unwrap_or(Trust::System)
    }
}

/// Whatever path was pasted with it is dropped.
fn api_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| url.username().is_empty());
    let is_private = |url: &Url| {
        url.scheme() == "https" || (url.scheme() == "http" && url.host_str() == Some("127.0.0.1"))
    };
    url.filter(is_private)
        .and_then(|url| url.join("/").ok())
        .ok_or("must be an https URL, such as \"https://pve1:8006\"".into())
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
