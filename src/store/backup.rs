//! Copies of the database.

use std::path::Path;

use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};

use super::{Result, Store};

impl Store {
    /// Writes a consistent copy to the empty file `path`, while changes go on.
    ///
    /// The copy lacks sessions and the key from which VMs' secrets derive, and is marked as a backup.
    pub async fn back_up(&self, path: &Path) -> Result<()> {
        sqlx::query("VACUUM INTO ?").bind(path.to_string_lossy()).execute(&self.readers).await?;
        let mut copy = SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(path)).await?;
        let sql = "PRAGMA secure_delete = ON;
            DELETE FROM sessions;
            UPDATE OR REPLACE settings SET key = 'backup_of', doc = doc -> '$.id' WHERE key = 'installation'";
        sqlx::raw_sql(sql).execute(&mut copy).await?;
        Ok(copy.close().await?)
    }
}
