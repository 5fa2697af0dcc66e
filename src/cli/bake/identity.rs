//! The installation ID that a bake marks its machine with.

use std::{fs, path::Path};

use anyhow::Context;

use super::builder::{ImageBuilder, can_bake, open_zone};
use crate::{
    cli::{errands::derived_id, output::remark},
    config::Config,
    model::{Errand, InstallationId},
};

/// A bake without a service has a random ID, which it keeps in `folder`.
pub async fn choose(config: &Config, folder: &Path) -> anyhow::Result<InstallationId> {
    let file = folder.join("installation");
    let stored = fs::read_to_string(&file).ok().filter(|id| !id.is_empty()).map(InstallationId::from);
    let Some(derived) = derived_id(config, Errand::Bake).await else {
        return stored.map_or_else(|| generate(&file), Ok);
    };
    if let Some(stored) = stored {
        retire(config, &stored, &file).await?;
    }
    Ok(derived)
}

fn generate(file: &Path) -> anyhow::Result<InstallationId> {
    let id = InstallationId::generate(rand::random());
    fs::write(file, id.as_str()).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(id)
}

/// Nothing else knows this ID, so its file stays until every zone is clean of it.
async fn retire(config: &Config, id: &InstallationId, file: &Path) -> anyhow::Result<()> {
    let mut is_clean = true;
    for zone in config.catalog.zones.keys().filter(|zone| can_bake(&config.catalog, zone)) {
        let cleaned = async {
            let provider = open_zone(config, zone, id)?;
            anyhow::Ok(
                ImageBuilder { config, zone, provider: &provider, installation: id.clone() }.clean().await?,
            )
        };
        if let Err(error) = cleaned.await {
            remark(format!("cannot remove what an earlier bake may have left in zone {zone}: {error:#}"));
            is_clean = false;
        }
    }
    if is_clean {
        fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    }
    Ok(())
}
