//! SQLite or PostgreSQL. Every change is one transaction on the one writing connection, so changes never interleave.

mod access;
mod backup;
mod copy;
mod error;
mod events;
mod format;
mod groups;
mod leadership;
mod lease;
mod migrations;
mod places;
mod postgres;
mod retention;
mod schema;
mod seen_data;
mod sql;
mod sqlite;
mod trends;
mod upgrade;
mod vm_cache;
mod vms;
mod webhooks;

use std::sync::Arc;

pub use access::StoredReply;
#[cfg(test)]
pub(crate) use copy::Snapshot;
pub use error::StoreError;
pub use events::EventFilter;
pub(crate) use leadership::Candidate;
use lease::{Lease, guarded};
pub(crate) use postgres::Postgres;
use sql::Connection;
use sqlx::{AssertSqlSafe, PgPool, SqlitePool};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
pub use trends::{Headcount, SizeSample};
pub use vm_cache::LiveVms;
pub(crate) use vm_cache::WorkingCopy;
use vm_cache::{CacheWriter, VmCache};
pub use vms::VmFilter;

use crate::model::{Event, GroupName};

const READERS: u32 = 4;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone)]
pub struct Store {
    pools: Pools,
    /// The leader's, on PostgreSQL.
    lease: Option<Lease>,
    changes: watch::Sender<u64>,
    cache: VmCache,
    backups: Arc<Mutex<()>>,
}

#[derive(Clone)]
enum Pools {
    Sqlite { readers: SqlitePool, writer: SqlitePool },
    Postgres { readers: PgPool, writer: Option<Writer> },
}

#[derive(Clone)]
struct Writer {
    pool: PgPool,
    /// Begins a transaction, and checks the leader's epoch in it.
    begin: Arc<str>,
    /// The lock has been given up.
    resigned: CancellationToken,
}

/// A consistent view of the database. Dropping it undoes its changes.
pub struct Tx {
    sql: Connection,
    lease: Option<Lease>,
    /// A statement has failed or was cut short. PostgreSQL would answer a commit by undoing all, with no error.
    is_broken: bool,
    has_written: bool,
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
    fn new(pools: Pools, lease: Option<Lease>) -> Self {
        Self {
            pools,
            lease,
            changes: watch::Sender::new(0),
            cache: VmCache::default(),
            backups: Arc::default(),
        }
    }

    pub async fn read(&self) -> Result<Tx> {
        self.begin(false).await
    }

    /// Waits for the one writing connection. Never hold the result across a call to a provider or the cluster.
    pub async fn write(&self) -> Result<Tx> {
        let tx = self.begin(true).await?;
        Ok(Tx { cache_writer: Some(self.cache.cache_writer()), ..tx })
    }

    async fn begin(&self, is_writer: bool) -> Result<Tx> {
        let connection = async move {
            Ok(match (&self.pools, is_writer) {
                (Pools::Sqlite { readers, .. }, false) => Connection::Sqlite(readers.begin().await?),
                (Pools::Sqlite { writer, .. }, true) => {
                    Connection::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?)
                }
                (Pools::Postgres { writer: Some(Writer { pool, begin, .. }), .. }, true) => {
                    Connection::Postgres(pool.begin_with(AssertSqlSafe(begin.clone())).await?)
                }
                (Pools::Postgres { readers, .. }, _) => Connection::Postgres(
                    readers.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?,
                ),
            })
        };
        Ok(Tx {
            #[cfg(test)]
            _turn: crate::sim::faults::scheduler::turn().await,
            sql: guarded(self.lease.as_ref(), is_writer, Box::pin(connection)).await?,
            lease: self.lease.clone(),
            is_broken: false,
            has_written: false,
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
        self.cache.get(group).filter(|_| self.is_leading())
    }

    pub async fn close(&self) {
        if let Some(lease) = &self.lease {
            lease.end("it is stopping");
        }
        match &self.pools {
            Pools::Sqlite { readers, writer } => {
                readers.close().await;
                writer.close().await;
            }
            // Its connections close when they are dropped. Waiting for that could take as long as the database is away.
            Pools::Postgres { writer: Some(writer), .. } => writer.resigned.cancelled().await,
            Pools::Postgres { writer: None, .. } => {}
        }
    }
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
        self.commit_then(|| ()).await
    }

    /// The database finishes a commit that nobody awaits any more, so all that follows from it runs in a task of its own.
    pub(crate) async fn commit_then(self, after: impl FnOnce() + Send + 'static) -> Result<()> {
        if self.is_broken && self.lease.is_some() {
            return Err(StoreError::Unavailable("a part of the change has failed".into()));
        }
        let whole = async move {
            let commit = Box::pin(async {
                if self.has_written {
                    self.sql.commit().await?;
                } else {
                    // This saves a round trip.
                    drop(self.sql);
                }
                Ok(())
            });
            guarded(self.lease.as_ref(), true, commit).await.map_err(|error| {
                if self.lease.is_some_and(|it| !it.holds()) {
                    StoreError::Unavailable(format!(
                        "{}; this change may or may not have been made",
                        error.cause()
                    ))
                } else {
                    error
                }
            })?;
            if let Some(cache_writer) = self.cache_writer {
                cache_writer.note_commit();
            }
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
