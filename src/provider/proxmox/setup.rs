//! What `nodeherd init` needs of Proxmox: the commands that make a token, and what that token then sees.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use serde_json::Value;
use url::Url;

use super::{Proxmox, ProxmoxSettings, settings::DEFAULT_VMIDS};
use crate::{
    model::{Bytes, InstallationId},
    provider::{
        web::{ApiToken, Trust},
        web_settings::api_url,
    },
};

/// The name of both the resource pool and the storage that the commands make.
pub const OWN_NAME: &str = "nodeherd";

/// To be pasted into a root shell on any host of the cluster.
pub fn commands() -> String {
    let script = include_str!("setup.sh").split_once('\n').unwrap_or_default().1;
    format!("bash -e <<'END'\n{script}END")
}

/// From an address as people type it, or paste it from a browser.
pub fn url_of(address: &str) -> Result<Url, String> {
    let address = address.trim();
    let has_port = address
        .split('/')
        .next()
        .and_then(|host| host.rsplit_once(':'))
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if address.contains("://") {
        api_url(address)
    } else if has_port {
        api_url(&format!("https://{address}"))
    } else {
        api_url(&format!("https://{}:8006", address.trim_end_matches('/')))
    }
}

pub struct Storage {
    pub name: String,
    pub free: Bytes,
    pub is_granted: bool,
}

pub struct Discovered {
    pub token: String,
    /// Empty if the system trusts the certificate.
    pub fingerprints: Vec<String>,
    /// Each with its free memory.
    pub hosts: Vec<(String, Option<Bytes>)>,
    /// Those that take disks.
    pub storages: Vec<Storage>,
    /// The one with the default route comes first.
    pub bridges: Vec<String>,
}

/// `line` is the last one that the commands print.
pub async fn look(url: &Url, line: &str) -> anyhow::Result<Discovered> {
    let mut words = line.split_whitespace();
    let token = words.next().filter(|token| token.contains('!') && token.contains('='));
    let token =
        token.context("that is not the line that the commands print; it starts with nodeherd@pve!")?;
    let mut fingerprints: Vec<_> = words.flat_map(|word| word.split(',')).map(String::from).collect();
    let pins =
        Trust::pinned(&fingerprints).map_err(|rule| anyhow::anyhow!("what follows the token {rule}"))?;
    let connect = |trust| {
        let settings = ProxmoxSettings {
            urls: vec![url.clone()],
            token: ApiToken::new(token),
            trust,
            hosts: Vec::new(),
            storage: None,
            seed_storage: OWN_NAME.into(),
            bridge: None,
            vlan: None,
            pool: None,
            vmids: DEFAULT_VMIDS,
            pause: Duration::ZERO,
        };
        Proxmox::new(InstallationId::default(), settings)
    };
    // A certificate that the system trusts can be renewed without a change here.
    let proxmox = match connect(Trust::System) {
        Ok(trusting) if trusting.client.get::<Value>("/version", &[]).await.is_ok() => {
            fingerprints.clear();
            trusting
        }
        _ => connect(pins)?,
    };
    let survey = proxmox.survey().await?;
    let first = &survey.hosts.first().context("no host of the Proxmox cluster is online")?.node;
    let mut storages = Vec::new();
    let mut seen = BTreeSet::new();
    for storage in
        survey.storages.iter().filter(|storage| storage.takes("images") && seen.insert(&storage.storage))
    {
        let lacking =
            proxmox.lacking(&format!("/storage/{}", storage.storage), &["Datastore.AllocateSpace"]).await?;
        storages.push(Storage {
            name: storage.storage.clone(),
            free: Bytes(storage.free_space()),
            is_granted: lacking.is_empty(),
        });
    }
    let mut bridges: Vec<Value> =
        proxmox.client.get(&format!("/nodes/{first}/network"), &[("type", "any_bridge")]).await?;
    bridges.sort_by_key(|bridge| (bridge["gateway"].is_null(), bridge["iface"].to_string()));
    Ok(Discovered {
        token: token.into(),
        fingerprints,
        hosts: survey
            .hosts
            .iter()
            .map(|host| (host.node.clone(), survey.free_memory(host, &proxmox.owner)))
            .collect(),
        storages,
        bridges: bridges.iter().filter_map(|bridge| Some(bridge["iface"].as_str()?.into())).collect(),
    })
}
