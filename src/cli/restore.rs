//! `nodeherd restore`.

use std::{fs, io, path::Path};

use anyhow::{Context, ensure};

use crate::{
    app::data_dir::{DATABASE, check_readable, lock},
    cli::output::say,
    store::{self, Store},
};

/// Puts the backup in the database's place, and keeps what was there.
pub async fn run(data_dir: &Path, backup: &Path) -> anyhow::Result<()> {
    let _lock = lock(data_dir)?;
    let mut copy = tempfile::NamedTempFile::new_in(data_dir)?;
    let copied = fs::File::open(backup).and_then(|mut file| io::copy(&mut file, &mut copy));
    copied.with_context(|| format!("cannot copy {}", backup.display()))?;
    copy.as_file().sync_all()?;
    check(copy.path())
        .await
        .with_context(|| format!("{} cannot be restored, and nothing was changed", backup.display()))?;

    if data_dir.join(DATABASE).exists() {
        let aside = tempfile::Builder::new().prefix("replaced-").tempdir_in(data_dir)?.keep();
        for name in ["-shm", "-wal", ""].map(|suffix| format!("{DATABASE}{suffix}")) {
            if data_dir.join(&name).exists() {
                fs::rename(data_dir.join(&name), aside.join(&name))?;
            }
        }
        say(format!("The database that was there is now in {}.", aside.display()));
    }
    copy.persist(data_dir.join(DATABASE))?;
    say(
        "Restored. At the next start every group is paused and no machine is swept; docs/operating.md says how to go on.",
    );
    Ok(())
}

async fn check(path: &Path) -> anyhow::Result<()> {
    let not_one = "it is not a whole file from `nodeherd backup`";
    let store = Store::open_read_only(path).await.map_err(|error| match error {
        store::StoreError::TooNew { .. } => anyhow::Error::new(error),
        _ => anyhow::anyhow!(not_one),
    })?;
    let is_backup =
        async { store.check_integrity().await.ok().and(store.read().await.ok()?.backup_of().await.ok()?) }
            .await;
    let is_readable = check_readable(&store).await;
    store.close().await;
    ensure!(is_backup.is_some(), not_one);
    is_readable
}
