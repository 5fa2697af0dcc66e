//! A Hetzner zone's keys.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use serde::Deserialize;
use url::Url;

use super::{Hetzner, PRIVATE_MAC_PREFIX};
use crate::{
    bootstrap::{NodeCard, ZoneSettings},
    model::{FaultType::*, HETZNER_ID_SCHEME, InstallationId, Zone, ZoneName},
    provider::{
        ZoneReader,
        registry::{Driver, Opened},
        web::ApiToken,
        web_settings::{Texts, api_url, is_identifier, read_token},
    },
};

const PUBLIC_URL: &str = "https://api.hetzner.cloud";

#[derive(Clone, Debug)]
pub struct HetznerSettings {
    pub url: Url,
    pub token: ApiToken,
    pub location: String,
    pub network: Option<String>,
    pub firewalls: Vec<String>,
    pub ssh_keys: Vec<String>,
    pub public_ipv4: bool,
    pub cloud_controller: bool,
    /// The unit of all waits.
    pub pause: Duration,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// The location, such as `fsn1`. Default: required
    location: String,
    /// A file that holds the API token. Set either this or `token_env`.
    token_file: Option<PathBuf>,
    /// The name of an environment variable that holds the token.
    token_env: Option<String>,
    /// The API. Only its host and port are used.
    url: Texts,
    /// A private network's name or number. The node takes its address there. Put a number in quotes.
    network: Option<String>,
    /// The names or numbers of firewalls for each server.
    firewalls: Texts,
    /// The names or numbers of the project's SSH keys for each server. Without one, Hetzner sets a root password and
    /// mails it.
    ssh_keys: Texts,
    /// Give each server a public IPv4 address. Without one, it needs your own NAT or proxy to reach IPv4-only sites.
    /// k3s and RKE2 install from such a site, GitHub.
    public_ipv4: bool,
    /// Set it if Hetzner's cloud controller runs in the cluster. That controller must then initialise each node.
    cloud_controller: bool,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            location: String::new(),
            token_file: None,
            token_env: None,
            url: Texts::One(PUBLIC_URL.into()),
            network: None,
            firewalls: Texts::default(),
            ssh_keys: Texts::default(),
            public_ipv4: true,
            cloud_controller: false,
        }
    }
}

impl Driver for HetznerSettings {
    type Table = Table;

    fn read(table: Table, zone: &mut ZoneReader) -> Self {
        let Table { location, network, public_ipv4, cloud_controller, .. } = table;
        let url = table.url.into_vec().first().and_then(|url| zone.check("url", api_url(url)));
        if !is_identifier(&location) {
            zone.fault("location", Required, "must name a location, such as \"fsn1\"");
        }
        Self {
            url: url.unwrap_or(Url::parse(PUBLIC_URL).expect("the URL is constant")),
            token: ApiToken::new(&read_token(table.token_file, table.token_env, zone).unwrap_or_default()),
            location,
            network,
            firewalls: table.firewalls.into_vec(),
            ssh_keys: table.ssh_keys.into_vec(),
            public_ipv4,
            cloud_controller,
            pause: zone.common.poll_interval / 10,
        }
    }

    fn open(self, zone: &ZoneName, _: &Zone, installation: InstallationId) -> anyhow::Result<Opened> {
        let hetzner = Hetzner::new(installation, self).with_context(|| format!("zones.{zone}"))?;
        Ok(Opened::new(hetzner.location(), hetzner))
    }

    fn first_boot(&self) -> ZoneSettings {
        ZoneSettings {
            id_prefix: Some(HETZNER_ID_SCHEME),
            has_cloud_controller: self.cloud_controller,
            node_card: self
                .network
                .as_ref()
                .map_or(NodeCard::DefaultRoute, |_| NodeCard::MacPrefix(PRIVATE_MAC_PREFIX)),
            ..ZoneSettings::default()
        }
    }
}
