//! Provider IDs: `PROVIDER://GROUP/object?type=node&name=VM`.

use url::Url;

use crate::model::{GroupName, ProviderKind, VmName};

pub fn provider_id(provider: ProviderKind, group: &GroupName, vm: &VmName) -> String {
    format!("{provider}://{group}/object?type=node&name={vm}")
}

/// Says what is wrong with the form of an ID. IDs are looked up, never parsed, to find their VM.
pub fn check_provider_id(id: &str, providers: &[ProviderKind]) -> Result<(), String> {
    let dictated = |provider: &ProviderKind| id.strip_prefix(provider.capabilities().dictated_id_scheme?);
    if let Some(server) = providers.iter().find_map(dictated) {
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
