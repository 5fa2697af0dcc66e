//! SQLite. Every change is one transaction on the one writing connection, so changes never interleave.

mod access;
mod events;
mod groups;
mod places;
mod retention;
mod trends;
mod vms;
mod webhooks;

use std::{path::Path, time::Duration};

pub use access::StoredReply;
pub use events::EventFilter;
use sqlx::{
    Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
    types::Json,
};
use tokio::sync::watch;
pub use trends::{Headcount, SizeSample};
pub use vms::VmFilter;

use crate::model::Event;

const READERS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("database: {0}")]
    Sql(#[from] sqlx::Error),
    #[error("database migration: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
}

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone)]
pub struct Store {
    writer: SqlitePool,
    readers: SqlitePool,
    changes: watch::Sender<u64>,
}

/// A consistent view of the database. Dropping it undoes its changes.
pub struct Tx {
    sql: Transaction<'static, Sqlite>,
    changes: watch::Sender<u64>,
    /// Logged once they are committed.
    events: Vec<Event>,
    /// A group, a VM or an event was written.
    is_news: bool,
}

impl Store {
    pub async fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(Duration::from_secs(5));
        let writing = options
            .clone()
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            // A VM's record must outlive a power cut, because its machine will.
            .synchronous(SqliteSynchronous::Full);
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        let writer = pool(1).idle_timeout(None).max_lifetime(None).connect_with(writing).await?;
        sqlx::migrate!().run(&writer).await?;
        let readers = pool(READERS).connect_with(options.read_only(true)).await?;
        Ok(Self { writer, readers, changes: watch::Sender::new(0) })
    }

    /// For a look at the database of another process.
    pub async fn open_read_only(path: &Path) -> Result<Self> {
        let pool =
            SqlitePool::connect_with(SqliteConnectOptions::new().filename(path).read_only(true)).await?;
        Ok(Self { writer: pool.clone(), readers: pool, changes: watch::Sender::new(0) })
    }

    pub async fn read(&self) -> Result<Tx> {
        Ok(self.wrap(self.readers.begin().await?))
    }

    /// Waits its turn. Never hold the result across a call to a provider or the cluster.
    pub async fn write(&self) -> Result<Tx> {
        Ok(self.wrap(self.writer.begin_with("BEGIN IMMEDIATE").await?))
    }

    fn wrap(&self, sql: Transaction<'static, Sqlite>) -> Tx {
        Tx { sql, changes: self.changes.clone(), events: Vec::new(), is_news: false }
    }

    /// A version that grows after each commit that wrote a group, a VM or an event.
    pub fn watch_changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
        self.sql.commit().await?;
        self.events.iter().for_each(events::log);
        if self.is_news {
            self.changes.send_modify(|version| *version += 1);
        }
        Ok(())
    }
}

fn unwrap_all<T>(docs: Vec<Json<T>>) -> Vec<T> {
    docs.into_iter().map(|doc| doc.0).collect()
}
