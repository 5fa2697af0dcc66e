use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;

use super::{
    client::{Client, Method},
    output::say,
};

const DOWNLOAD_LIMIT: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write. An existing one is replaced only once the whole backup has arrived.
    file: PathBuf,
}

pub async fn run(client: &Client, Arguments { file }: Arguments) -> anyhow::Result<()> {
    anyhow::ensure!(file != Path::new("-"), "a backup goes to a file, not to standard output");
    // A signal's default would leave the draft behind.
    let interrupted = crate::app::stop_signal()?;
    tokio::select! {
        done = download(client, &file) => done,
        _ = interrupted => anyhow::bail!("interrupted; {} is as it was", file.display()),
    }
}

async fn download(client: &Client, file: &Path) -> anyhow::Result<()> {
    let unwritable = || format!("cannot write {}", file.display());
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
    let mut response =
        client.respond(client.request(Method::GET, &["backup"]).timeout(DOWNLOAD_LIMIT)).await?;
    while let Some(chunk) = response.chunk().await.context("the backup broke off")? {
        draft.write_all(&chunk).with_context(unwritable)?;
    }
    draft.as_file().sync_all().with_context(unwritable)?;
    let bytes = draft.persist(file).with_context(unwritable)?.metadata()?.len();
    say(format!("wrote {} ({} KiB)", file.display(), bytes / 1024));
    Ok(())
}
