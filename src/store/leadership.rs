//! One process leads, by holding one of PostgreSQL's advisory locks. Each new leader raises the epoch.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Pools, Postgres, Result, Store, StoreError, Writer,
    lease::{LEASE, Lease, Moment},
    migrations,
    postgres::{ANSWER_LIMIT, format_of, in_time},
    schema::Schema,
};

/// The first half of each lock's key. The second is the schema, so that installations can share a database.
const LEADING: i32 = i32::from_be_bytes(*b"nhdL");
const WRITING: i32 = i32::from_be_bytes(*b"nhdW");
const HEARTBEAT: Duration = Duration::from_millis(500);
/// The server takes the lock from a leader that is frozen or cut off.
const SILENCE_LIMITS: &str =
    "SET idle_session_timeout = '6s'; SET idle_in_transaction_session_timeout = '6s'";
/// Clocks differ in speed, and a check of the lease comes a little before the call.
const MARGIN: Duration = Duration::from_millis(250);
const MIGRATION_LIMIT: Duration = Duration::from_secs(60);
const RESIGNATION_LIMIT: Duration = Duration::from_secs(1);
const HOLDERS: &str = "FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database() AND (classid, objid) = ($1::oid, $2::oid)";

/// A process that would lead.
pub(crate) struct Candidate {
    database: Postgres,
    name: String,
    /// As what it last led. It need not wait for itself.
    former_id: Option<String>,
    session: Option<Session>,
}

struct Session {
    connection: PgConnection,
    schema: Schema,
}

impl Candidate {
    pub fn new(database: Postgres, name: String) -> Self {
        Self { database, name, former_id: None, session: None }
    }

    /// Gives the name of the leader, or none if the lock is now its own and [`Self::take_over`] is next.
    pub async fn try_lock(&mut self) -> Result<Option<String>> {
        in_time(ANSWER_LIMIT, async {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => Session::open(&self.database, &self.name).await?,
            };
            let leader = if session.try_lock(LEADING).await? { None } else { Some(session.leader().await?) };
            self.session = Some(session);
            Ok(leader)
        })
        .await
    }

    /// Returns once the last leader can no longer write or act.
    pub async fn take_over(&mut self) -> Result<Store> {
        let mut session =
            self.session.take().ok_or_else(|| StoreError::connection_lost("it holds no lock"))?;
        let own_former = self.former_id.take();
        let id = hex::encode(rand::random::<[u8; 16]>());
        let (epoch, former) = in_time(MIGRATION_LIMIT, session.raise_epoch(&id)).await?;
        let has_stopped = former.is_empty() || Some(former) == own_former;
        let alone_at = Instant::now() + if has_stopped { Duration::ZERO } else { LEASE + MARGIN };
        let asked = Moment::now();
        in_time(LEASE, session.confirm(epoch)).await?;
        let lease = Lease::since(asked);
        let resigned = CancellationToken::new();
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT begin_writing({WRITING}, {}, {epoch})",
            session.schema.oid
        );
        let writer = Writer {
            pool: self.database.writer(&session.schema),
            begin: begin.into(),
            resigned: resigned.clone(),
        };
        let store = Store::new(
            Pools::Postgres { readers: self.database.readers(&session.schema), writer: Some(writer) },
            Some(lease.clone()),
        );
        tokio::spawn(async move {
            session.keep(epoch, &lease).await;
            // The next leader takes a resignation to mean that nobody acts any more.
            tokio::time::sleep_until(alone_at).await;
            in_time(RESIGNATION_LIMIT, session.resign(epoch)).await.ok();
            resigned.cancel();
        });
        tokio::time::sleep_until(alone_at).await;
        self.former_id = Some(id);
        store.upgrade_records().await?;
        Ok(store)
    }
}

impl Session {
    async fn open(database: &Postgres, name: &str) -> Result<Self> {
        let mut connection = database.connect(name).await?;
        sqlx::raw_sql(SILENCE_LIMITS).execute(&mut connection).await?;
        let schema = Schema::choose(&mut connection)
            .await?
            .ok_or_else(|| StoreError::Unavailable("its search_path names no schema that exists".into()))?;
        format_of(&mut connection).await?;
        Ok(Self { connection, schema })
    }

    async fn try_lock(&mut self, class: i32) -> Result<bool> {
        let query =
            sqlx::query_scalar("SELECT pg_try_advisory_lock($1, $2)").bind(class).bind(self.schema.oid);
        Ok(query.fetch_one(&mut self.connection).await?)
    }

    async fn leader(&mut self) -> Result<String> {
        let query = sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT application_name {HOLDERS}")));
        let name = query.bind(LEADING).bind(self.schema.oid).fetch_optional(&mut self.connection).await?;
        Ok(name.unwrap_or_else(|| "another nodeherd".into()))
    }

    /// Gives the new epoch, and the holder of the last.
    async fn raise_epoch(&mut self, id: &str) -> Result<(i64, String)> {
        // A frozen leader may be in the middle of a transaction.
        while !self.try_lock(WRITING).await? {
            let query =
                sqlx::query(sqlx::AssertSqlSafe(format!("SELECT pg_terminate_backend(pid, 1000) {HOLDERS}")));
            query.bind(WRITING).bind(self.schema.oid).execute(&mut self.connection).await?;
        }
        format_of(&mut self.connection).await?;
        migrations::migrator(migrations::POSTGRES)
            .set_locking(false)
            .run_direct(None, &mut self.connection, false)
            .await?;
        let sql = "UPDATE leader SET epoch = leader.epoch + 1, holder = $1 FROM leader AS former
                   RETURNING leader.epoch, former.holder";
        let raised = sqlx::query_as(sql).bind(id).fetch_one(&mut self.connection).await?;
        sqlx::query("SELECT pg_advisory_unlock($1, $2)")
            .bind(WRITING)
            .bind(self.schema.oid)
            .execute(&mut self.connection)
            .await?;
        Ok(raised)
    }

    async fn confirm(&mut self, epoch: i64) -> Result<()> {
        let current: i64 =
            sqlx::query_scalar("SELECT epoch FROM leader").fetch_one(&mut self.connection).await?;
        if current == epoch {
            Ok(())
        } else {
            Err(StoreError::connection_lost("another nodeherd has taken over"))
        }
    }

    /// Renews the lease until it ends.
    async fn keep(&mut self, epoch: i64, lease: &Lease) {
        while lease.holds() {
            let renewal = async {
                tokio::time::sleep(HEARTBEAT).await;
                let asked = Moment::now();
                self.confirm(epoch).await.map(|()| lease.renew(asked))
            };
            if let Ok(Err(error)) = tokio::time::timeout(lease.time_left(), lease.within(renewal)).await {
                lease.end(format!("its lock is lost: {}", error.cause()));
            }
        }
    }

    /// Lets the next leader start at once.
    async fn resign(mut self, epoch: i64) -> Result<()> {
        sqlx::query("UPDATE leader SET holder = '' WHERE epoch = $1")
            .bind(epoch)
            .execute(&mut self.connection)
            .await?;
        sqlx::query("SELECT pg_advisory_unlock_all()").execute(&mut self.connection).await?;
        Ok(self.connection.close().await?)
    }
}
