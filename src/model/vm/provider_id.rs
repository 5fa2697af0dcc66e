//! Provider IDs: `PROVIDER://GROUP/object?type=node&name=VM`.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::model::{GroupName, VmName};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ProviderKind {
    Libvirt,
    Multipass,
    Proxmox,
    Hetzner,
    Sim,
}

impl ProviderKind {
    /// A machine's provider ID is known only after its launch.
    pub fn dictates_ids(self) -> bool {
        self == Self::Hetzner
    }
}

/// The scheme that Hetzner's cloud controller dictates.
pub const HETZNER_SCHEME: &str = "hcloud://";

pub fn provider_id(provider: ProviderKind, group: &GroupName, vm: &VmName) -> String {
    format!("{provider}://{group}/object?type=node&name={vm}")
}

/// Says what is wrong with the form of an ID. IDs are looked up, never parsed, to find their VM.
pub fn check_provider_id(id: &str, providers: &[ProviderKind]) -> Result<(), String> {
    if let Some(server) =
        id.strip_prefix(HETZNER_SCHEME).filter(|_| providers.contains(&ProviderKind::Hetzner))
    {
        return server
            .parse::<u64>()
            .map(drop)
            .map_err(|_| format!("`{server}` is not the number of a cloud server"));
    }
    let url = Url::parse(id).map_err(|error| format!("it is not a URL: {error}"))?;
    if !providers.iter().any(|provider| provider.to_string() == url.scheme()) {
        let expected: Vec<_> = providers.iter().map(|provider| format!("`{provider}`")).collect();
        return Err(format!("its scheme is `{}`, not {}", url.scheme(), expected.join(" or ")));
    }
    if url.path() != "/object" {
        return Err(format!("its path is `{}`, not `/object`", url.path()));
    }
    let query = |key: &str| url.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value);
    if query("name").is_none_or(|name| name.is_empty()) {
        return Err("it has no `name`".into());
    }
    if query("type").is_none_or(|kind| kind != "node") {
        return Err("its `type` is not `node`".into());
    }
    Ok(())
}
