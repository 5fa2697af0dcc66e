//! What a bake and a trial take from the service that they run beside.

use anyhow::{Context, ensure};

use super::output::remark;
use crate::{
    app::data_dir::DataDir,
    config::Config,
    model::{Errand, InstallationId, ZoneName},
};

/// The ID by which the service knows the errand's machines. There is none before the service's first start.
pub(super) async fn derived_id(config: &Config, errand: Errand) -> Option<InstallationId> {
    let warn = |error: &anyhow::Error| {
        remark(format!(
            "cannot read the service's database, so it will not clean up if this command is killed: {error:#}"
        ));
    };
    let service = service_id(config).await.inspect_err(warn).ok()??;
    Some(errand.installation(&service))
}

async fn service_id(config: &Config) -> anyhow::Result<Option<InstallationId>> {
    let Some(store) = DataDir::peek(config).await? else { return Ok(None) };
    Ok(store.read().await?.installation_id().await?)
}

/// Leaves the zone only the last of its static addresses, if it has any. The service hands them out from the low end.
pub(super) async fn borrow_zone(config: &mut Config, zone: &ZoneName) -> anyhow::Result<()> {
    let known = config.catalog.zones.keys().map(ZoneName::as_str).collect::<Vec<_>>().join(", ");
    let settings = config
        .catalog
        .zones
        .get_mut(zone)
        .with_context(|| format!("there is no zone `{zone}`; there is: {known}"))?;
    if let Some(pool) = &mut settings.addresses {
        let last = pool.range.clone().rfind(|address| *address != pool.gateway).unwrap_or(pool.gateway);
        pool.range = last..=last;
        let is_taken = match DataDir::peek(config).await? {
            Some(store) => store.read().await?.fleet().await?.static_addresses.contains(&last),
            None => false,
        };
        ensure!(!is_taken, "this needs {last}, the last address of zone {zone}, and a VM has it");
    }
    Ok(())
}
