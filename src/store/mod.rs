//! SQLite. Every change is one transaction on the one writing connection, so changes never interleave.

mod access;
mod backup;
mod events;
mod format;
mod groups;
mod migrations;
mod places;
mod retention;
mod trends;
mod vm_cache;
mod vms;
mod webhooks;

use std::{path::Path, sync::Arc, time::Duration};

pub use access::StoredReply;
pub use events::EventFilter;
use sqlx::{
    Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
    types::Json,
};
use tokio::sync::{Mutex, watch};
use tracing::Instrument;
pub use trends::{Headcount, SizeSample};
pub use vm_cache::LiveVms;
pub(crate) use vm_cache::WorkingCopy;
use vm_cache::{CacheWriter, VmCache};
pub use vms::VmFilter;

use crate::model::{Event, GroupName};

const READERS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("database: {0}")]
    Sql(sqlx::Error),
    /// It passes, and nothing is lost.
    #[error("the database cannot be written: {0}")]
    Unavailable(String),
    #[error("the database is damaged ({0}); put a backup in its place with `nodeherd restore`")]
    Damaged(String),
    #[error("the database has format {found}, and this release reads up to {known}; it was left as it is")]
    TooNew { found: i64, known: i64 },
    #[error("database migration: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let Some(refusal) = error.as_database_error() else {
            return match error {
                sqlx::Error::PoolTimedOut => Self::Unavailable("too many changes are waiting for it".into()),
                error => Self::Sql(error),
            };
        };
        // https://www.sqlite.org/rescode.html
        match refusal.code().and_then(|code| code.parse::<u32>().ok()).map(|code| code & 0xff) {
            Some(5 | 6) => Self::Unavailable("another program holds its lock".into()),
            Some(8 | 10 | 13) => Self::Unavailable(refusal.message().into()),
            Some(11 | 26) => Self::Damaged(refusal.message().into()),
            _ => Self::Sql(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone)]
pub struct Store {
    writer: SqlitePool,
    readers: SqlitePool,
    changes: watch::Sender<u64>,
    cache: VmCache,
    backups: Arc<Mutex<()>>,
}

/// A consistent view of the database. Dropping it undoes its changes.
pub struct Tx {
    sql: Transaction<'static, Sqlite>,
    changes: watch::Sender<u64>,
    /// Logged once they are committed.
    events: Vec<Event>,
    /// A group, a VM or an event was written.
    is_news: bool,
    /// Only the one that may write has it.
    cache_writer: Option<CacheWriter>,
    #[cfg(test)]
    _turn: Option<crate::sim::faults::scheduler::Turn>,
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
        Ok(Self::new(writer, readers))
    }

    fn new(writer: SqlitePool, readers: SqlitePool) -> Self {
        Self {
            writer,
            readers,
            changes: watch::Sender::new(0),
            cache: VmCache::default(),
            backups: Arc::default(),
        }
    }

    async fn open_writer(options: SqliteConnectOptions) -> Result<SqlitePool> {
        let writer = pool(1).idle_timeout(None).max_lifetime(None).connect_with(options).await?;
        migrations::migrator().run(&writer).await?;
        Ok(writer)
    }

    #[cfg(test)]
    pub async fn in_memory() -> Result<Self> {
        let writer = Self::open_writer(SqliteConnectOptions::new().in_memory(true)).await?;
        Ok(Self::new(writer.clone(), writer))
    }

    /// For a look at the database of another process. One of a later release is refused.
    pub async fn open_read_only(path: &Path) -> Result<Self> {
        let pool = pool(1).connect_with(SqliteConnectOptions::new().filename(path).read_only(true)).await?;
        let sql = "SELECT count(*) FROM sqlite_schema WHERE name = '_sqlx_migrations'";
        if sqlx::query_scalar(sql).fetch_one(&pool).await? {
            let found = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations")
                .fetch_one(&pool)
                .await?;
            let known = migrations::LATEST_FORMAT;
            if found > known {
                return Err(StoreError::TooNew { found, known });
            }
        }
        Ok(Self::new(pool.clone(), pool))
    }

    /// Reads every page.
    pub async fn check_integrity(&self) -> Result<()> {
        let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&self.readers).await?;
        if verdict == "ok" { Ok(()) } else { Err(StoreError::Damaged(verdict.replace('\n', " "))) }
    }

    pub async fn read(&self) -> Result<Tx> {
        self.begin(&self.readers, "BEGIN").await
    }

    /// Waits its turn. Never hold the result across a call to a provider or the cluster.
    pub async fn write(&self) -> Result<Tx> {
        let tx = self.begin(&self.writer, "BEGIN IMMEDIATE").await?;
        Ok(Tx { cache_writer: Some(self.cache.cache_writer()), ..tx })
    }

    async fn begin(&self, pool: &SqlitePool, statement: &'static str) -> Result<Tx> {
        Ok(Tx {
            #[cfg(test)]
            _turn: crate::sim::faults::scheduler::turn().await,
            sql: pool.begin_with(statement).await?,
            changes: self.changes.clone(),
            events: Vec::new(),
            is_news: false,
            cache_writer: None,
        })
    }

    /// A version that grows after each commit that wrote a group, a VM or an event.
    pub fn watch_changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// As last committed, if they are in memory.
    pub fn cached_vms(&self, group: &GroupName) -> Option<LiveVms> {
        self.cache.get(group)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
        self.commit_then(|| ()).await
    }

    /// SQLite finishes a commit that nobody awaits any more, so all that follows from it runs in a task of its own.
    pub(crate) async fn commit_then(self, after: impl FnOnce() + Send + 'static) -> Result<()> {
        // Boxed, so that the task is compiled once for all callers.
        let after: Box<dyn FnOnce() + Send> = Box::new(after);
        let whole = async move {
            self.sql.commit().await?;
            self.cache_writer.into_iter().for_each(CacheWriter::note_commit);
            self.events.iter().for_each(events::log);
            if self.is_news {
                self.changes.send_modify(|version| *version += 1);
            }
            after();
            Ok(())
        };
        to_the_end(whole).await
    }
}

/// Runs `work` even if whoever awaits it is dropped, as a handler is when its client resets the connection.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work.in_current_span()).await.map_err(|error| StoreError::Unavailable(error.to_string()))?
}

fn pool(size: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new().max_connections(size).test_before_acquire(false)
}

fn unwrap_all<T>(docs: Vec<Json<T>>) -> Vec<T> {
    docs.into_iter().map(|doc| doc.0).collect()
}
