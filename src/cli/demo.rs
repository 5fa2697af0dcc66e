//! `nodeherd demo`: simulated zones and sample groups, in a folder that is thrown away.

use crate::{app::Mode, config::Config};

pub async fn run(listen: String) -> anyhow::Result<()> {
    let folder = tempfile::Builder::new().prefix("nodeherd-demo-").tempdir()?;
    let config = Config::parse(crate::sim::demo::CONFIG, folder.path()).map_err(anyhow::Error::msg)?;
    crate::app::run(Config { listen, ..config }, Mode::Demo).await
}
