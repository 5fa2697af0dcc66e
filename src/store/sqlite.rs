//! Opens and checks an SQLite file.

use std::{path::Path, time::Duration};

use sqlx::{
    SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Pools, READERS, Result, Store, StoreError, migrations};

fn pool(size: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new().max_connections(size).test_before_acquire(false)
}

impl Store {
    pub async fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(Duration::from_secs(5));
        // A database of a later release is refused before anything can write to it.
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            Self::open_read_only(path).await?.close().await;
        }
        let writing = options
            .clone()
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            // A VM's record must outlive a power cut, because its machine will.
            .synchronous(SqliteSynchronous::Full);

        let writer = Self::open_writer(writing).await?;
        // Every commit empties a reader's cache, so a larger one would only hold memory.
        let reading = options.read_only(true).pragma("cache_size", "-256");
        let readers = pool(READERS).connect_with(reading).await?;
        let store = Self::of_file(writer, readers);
        store.upgrade_records().await?;
        Ok(store)
    }

    fn of_file(writer: SqlitePool, readers: SqlitePool) -> Self {
        Self::new(Pools::Sqlite { readers, writer }, None)
    }

    async fn open_writer(options: SqliteConnectOptions) -> Result<SqlitePool> {
        let writer = pool(1).idle_timeout(None).max_lifetime(None).connect_with(options).await?;
        migrations::migrator(migrations::SQLITE).run(&writer).await?;
        Ok(writer)
    }

    #[cfg(test)]
    pub async fn in_memory() -> Result<Self> {
        let writer = Self::open_writer(SqliteConnectOptions::new().in_memory(true)).await?;
        Ok(Self::of_file(writer.clone(), writer))
    }

    /// For a look at the database of another process. One of a later release is refused.
    pub async fn open_read_only(path: &Path) -> Result<Self> {
        let pool = pool(1).connect_with(SqliteConnectOptions::new().filename(path).read_only(true)).await?;
        let sql = "SELECT count(*) FROM sqlite_schema WHERE name = '_sqlx_migrations'";
        if sqlx::query_scalar(sql).fetch_one(&pool).await? {
            let found = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations")
                .fetch_one(&pool)
                .await?;
            migrations::check_format(found)?;
        }
        Ok(Self::of_file(pool.clone(), pool))
    }

    /// Reads every page. PostgreSQL looks after its own.
    pub async fn check_integrity(&self) -> Result<()> {
        let Pools::Sqlite { readers, .. } = &self.pools else { return Ok(()) };
        let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(readers).await?;
        if verdict == "ok" { Ok(()) } else { Err(StoreError::Damaged(verdict.replace('\n', " "))) }
    }
}
