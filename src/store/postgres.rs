//! A PostgreSQL database: its address, and connections to it.

use std::time::Duration;

use sqlx::{
    ConnectOptions, Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use url::Url;

use super::{Pools, READERS, Result, Store, StoreError, migrations, schema::Schema};

pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const PARAMETERS: [&str; 11] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
];

/// It holds a password, so it has no `Debug`.
#[derive(Clone)]
pub struct Postgres(PgConnectOptions);

pub(super) async fn in_time<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(StoreError::connection_lost(format!("no answer within {} s", limit.as_secs())));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

impl Postgres {
    /// The error never quotes the URL.
    pub(crate) fn parse(text: &str) -> std::result::Result<Self, String> {
        const FORM: &str = "must be one URL such as postgres://USER:PASSWORD@HOST/DATABASE, with any `/`, `?`, `#` or `@` \
                            in the password percent-encoded";
        let text = text.trim_start_matches('\u{feff}').trim();
        // A part of the password would be taken for the host or the database, and be shown.
        let is_whole = |url: &Url| {
            matches!(url.scheme(), "postgres" | "postgresql")
                && url.fragment().is_none()
                && !url.path().contains('@')
                && url.query_pairs().all(|(key, _)| !key.contains('@'))
                && !text.contains(char::is_whitespace)
        };
        let url = Url::parse(text).ok().filter(is_whole).ok_or(FORM)?;
        if url.query_pairs().any(|(key, _)| !PARAMETERS.contains(&&*key)) {
            return Err(format!("has an unknown parameter; it can have {}", PARAMETERS.join(", ")));
        }
        let is_file = |key: &str| key.starts_with("ssl") && key != "sslmode";
        for (key, path) in url.query_pairs().filter(|(key, _)| is_file(key)) {
            std::fs::File::open(&*path)
                .map_err(|error| format!("names a file as `{key}` that cannot be read: {error}"))?;
        }
        let options =
            PgConnectOptions::from_url(&url).map_err(|_| "has a faulty `sslmode`, `port` or `hostaddr`")?;
        Ok(Self(options.disable_statement_logging().application_name("nodeherd")))
    }

    pub(crate) fn location(&self) -> String {
        let Self(options) = self;
        let host = options.get_socket().map_or(options.get_host().into(), |path| path.display().to_string());
        format!("{host}:{}/{}", options.get_port(), options.get_database().unwrap_or(options.get_username()))
    }

    /// Other processes see the `name`.
    pub(super) async fn connect(&self, name: &str) -> Result<PgConnection> {
        Ok(PgConnection::connect_with(&self.0.clone().application_name(name)).await?)
    }

    pub(super) fn readers(&self, schema: &Schema) -> PgPool {
        self.pool(schema, PgPoolOptions::new().max_connections(READERS))
    }

    pub(super) fn writer(&self, schema: &Schema) -> PgPool {
        self.pool(schema, PgPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None))
    }

    fn pool(&self, schema: &Schema, options: PgPoolOptions) -> PgPool {
        // A VM's record must outlive a power cut, because its machine will. A plan that was made while a table was
        // small is kept when it has grown, so it must use the index.
        const SETTINGS: &str = "SET lock_timeout = '5s'; SET idle_session_timeout = 0;
            SET jit = off; SET enable_seqscan = off;
            SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
        let schema = schema.clone();
        options
            .test_before_acquire(false)
            .after_connect(move |connection, _| {
                let schema = schema.clone();
                Box::pin(async move {
                    schema.pin(connection).await?;
                    sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop)
                })
            })
            .connect_lazy_with(self.0.clone())
    }

    /// For a look at it while another process leads. There is none until one has made the tables.
    pub(crate) async fn peek(&self) -> Result<Option<Store>> {
        in_time(ANSWER_LIMIT, async {
            let mut connection = self.connect("nodeherd").await?;
            let Some(schema) = Schema::choose(&mut connection).await? else { return Ok(None) };
            let has_tables = format_of(&mut connection).await? > 0;
            let pools = || Pools::Postgres { readers: self.readers(&schema), writer: None };
            Ok(has_tables.then(|| Store::new(pools(), None)))
        })
        .await
    }
}

/// One of a later release is refused.
pub(super) async fn format_of(connection: &mut PgConnection) -> Result<i64> {
    let sql = "SELECT to_regclass('_sqlx_migrations') IS NOT NULL";
    if !sqlx::query_scalar(sql).fetch_one(&mut *connection).await? {
        return Ok(0);
    }
    let found = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations")
        .fetch_one(connection)
        .await?;
    migrations::check_format(found).map(|()| found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_url_shows_its_password() {
        let clean = Postgres::parse("\u{feff}postgresql://herd:hunter%2F2@db:6432/fleet?sslmode=require\r\n");
        assert_eq!(clean.unwrap().location(), "db:6432/fleet");
        for url in [
            "postgres://herd:12/hunter2@db/fleet",
            "postgres://herd:12#hunter2@db/fleet",
            "postgres://herd:12?hunter2@db/fleet",
            "postgres://db/fleet?sslpassword=hunter2",
            "postgres://db/fleet?sslmode=hunter2",
            "mysql://herd:hunter2@db/fleet",
            "host=db password=hunter2",
        ] {
            assert!(!Postgres::parse(url).err().unwrap().contains("hunter2"), "{url}");
        }
    }
}
