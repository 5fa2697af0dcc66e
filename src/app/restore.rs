//! `nodeherd restore`, and a backup's first start.

use std::{fs, io, path::Path};

use anyhow::{Context, ensure};

use super::data_dir::{DATABASE, check_readable, lock};
use super::output::say;
use crate::{
    clock,
    model::*,
    store::{self, Store, Tx},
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

/// The records may be far behind the machines, so nothing is done of nodeherd's own accord until a person has looked.
pub(super) async fn hold_everything(tx: &mut Tx) -> store::Result<()> {
    let now = clock::now();
    for group in tx.all_groups().await? {
        let stored = tx.live_vms(group.name()).await?;
        let mut vms = stored.to_vec();
        for vm in vms.iter_mut().filter(|vm| vm.reclaim.is_some()) {
            vm.reprieve("a backup was restored".into(), std::time::Duration::ZERO, now);
        }
        // A spare may have gone to work since, and would be drained to be parked.
        // A launch would be repeated, on an address that another machine may have by now.
        let is_unsure = |vm: &Vm| (vm.is_spare() || vm.phase == Phase::Launching) && !vm.is_leaving();
        vms.iter_mut().filter(|vm| is_unsure(vm)).for_each(|vm| vm.disown(now));
        tx.save_vms(stored.iter(), &vms).await?;
        tx.save_group(&Group {
            paused: !group.deleting,
            deferred: None,
            generation: group.generation + 1,
            ..group
        })
        .await?;
    }
    tx.set_sweep_paused(true).await?;
    tx.add_events(&[
        Event::new(now, "BackupRestored", "every group is paused, and the sweep is off").warning()
    ])
    .await
}
