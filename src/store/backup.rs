//! Copies of the database.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};

use super::{Pools, Result, Store, StoreError, to_the_end};

const DRAFTS: &str = "backup-in-progress-";

impl Store {
    /// Writes a consistent copy to the empty SQLite file `path`, while changes go on.
    ///
    /// The copy lacks sessions and the key from which VMs' secrets derive, and is marked as a backup.
    pub async fn back_up(&self, path: &Path) -> Result<()> {
        match &self.pools {
            Pools::Sqlite { readers, .. } => {
                _ = sqlx::query("VACUUM INTO ?").bind(path.to_string_lossy()).execute(readers).await?
            }
            Pools::Postgres { .. } => self.copy_to_file(path).await?,
        }
        let mut copy = SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(path)).await?;
        let sql = "PRAGMA secure_delete = ON;
            DELETE FROM sessions;
            UPDATE OR REPLACE settings SET key = 'backup_of', doc = doc -> '$.id' WHERE key = 'installation'";
        sqlx::raw_sql(sql).execute(&mut copy).await?;
        if let Pools::Postgres { .. } = self.pools {
            // It is to be one file, with no earlier copy of the key in a free page.
            sqlx::raw_sql("PRAGMA journal_mode = DELETE; VACUUM").execute(&mut copy).await?;
        }
        Ok(copy.close().await?)
    }

    /// As [`Self::back_up`], to a file in `folder` that has no name. One is made at a time.
    pub(crate) async fn unnamed_backup(&self, folder: &Path) -> Result<File> {
        let unwritable =
            |error| StoreError::Unavailable(format!("no copy can be made in the data directory: {error}"));
        let store = self.clone();
        let guard = self.backups.clone().lock_owned().await;
        let drafts = tempfile::Builder::new()
            .prefix(DRAFTS)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(folder);
        let drafts = drafts.map_err(unwritable)?;
        to_the_end(async move {
            let _guard = guard;
            let path = drafts.path().join("copy");
            store.back_up(&path).await?;
            File::open(path).map_err(unwritable)
        })
        .await
    }

    /// Those that a crash has left in `folder`, and the loose copies of format 1's release.
    pub(crate) fn remove_unfinished_backups(folder: &Path) -> io::Result<()> {
        let is_database = |path: &Path| {
            let mut start = [0; 15];
            File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == *b"SQLite format 3"
        };
        for entry in fs::read_dir(folder)? {
            let (name, path) =
                entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
            if name.starts_with(DRAFTS) && path.is_dir() {
                fs::remove_dir_all(path)?;
            } else if name.strip_prefix(".tmp").is_some_and(|rest| rest.len() == 6) && is_database(&path) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
