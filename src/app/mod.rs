//! Wires the parts together and owns every task. When one task ends, all do.

pub(crate) mod core;
pub(crate) mod data_dir;
mod election;
pub(crate) mod links;
mod process;
mod reload;
pub(crate) mod tls;

use std::time::Duration;

use anyhow::{anyhow, ensure};
use data_dir::DataDir;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::process::Process;
use crate::{
    config::{Config, Source},
    system::file_size::FileSizeLimit,
};

const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Serve,
    Demo,
}

/// Runs until SIGINT or SIGTERM.
pub async fn run(config: Config, mode: Mode) -> anyhow::Result<()> {
    run_from(config, mode, None).await
}

/// Runs the service from a file, which SIGHUP and the API can reload.
pub(crate) async fn serve(path: &std::path::Path) -> anyhow::Result<()> {
    let hang_ups = signal(SignalKind::hangup())?;
    let (source, config) = Source::load(path)?;
    run_from(config, Mode::Serve, Some((source, hang_ups))).await
}

async fn run_from(config: Config, mode: Mode, file: Option<(Source, Signal)>) -> anyhow::Result<()> {
    let stop_signal = stop_signal()?;
    let size_limit = FileSizeLimit::watch()?;
    if mode == Mode::Serve
        && let Some(database) = config.chosen_database()?
    {
        return election::run(database, config, file.map(|(source, _)| source), stop_signal).await;
    }
    let data_dir = DataDir::open(&config.data_dir).await?;
    let process = Process::open(&config, mode)?;
    let (mut core, admin_token) = process.start(config, data_dir, file).await?;
    process.serve(&mut core)?;
    core.spawn(stop_signal);
    core.spawn(size_limit.report());
    process.announce(Some((&core.service, admin_token))).await;
    core.finish().await
}

/// Listens at once, so that a signal during the start is not lost.
pub(crate) fn stop_signal() -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping; VMs keep running");
        Ok(())
    })
}

pub(crate) fn environment_token() -> anyhow::Result<Option<String>> {
    let Some(token) = std::env::var_os("NODEHERD_TOKEN") else { return Ok(None) };
    let token = token.to_str().ok_or_else(|| anyhow!("NODEHERD_TOKEN is not text"))?.trim();
    ensure!(token.chars().all(|c| c.is_ascii_graphic()), "NODEHERD_TOKEN must be ASCII, without spaces");
    Ok((!token.is_empty()).then(|| token.into()))
}
