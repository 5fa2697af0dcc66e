//! What can go wrong with either database.

use sqlx::migrate::MigrateError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("database: {0}")]
    Sql(sqlx::Error),
    /// The cause is temporary, and nothing that was acknowledged is lost.
    #[error("the database cannot be written: {0}")]
    Unavailable(String),
    /// The outcome of the statement is unknown, so a leader that gets this error on a write resigns.
    #[error("the database cannot be written: the connection is lost: {0}")]
    ConnectionLost(String),
    #[error("the database is damaged ({0}); put a backup in its place with `nodeherd restore`")]
    Damaged(String),
    #[error("the database has format {found}, and this release reads up to {known}; it was left as it is")]
    TooNew { found: i64, known: i64 },
    #[error("database migration: {0}")]
    Migration(#[from] MigrateError),
}

impl StoreError {
    pub(super) fn connection_lost(cause: impl std::fmt::Display) -> Self {
        Self::ConnectionLost(cause.to_string())
    }

    /// The message, without the words that say that it is about the database.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Unavailable(cause) | Self::ConnectionLost(cause) => cause.clone(),
            Self::Sql(error) => error.as_database_error().map_or(error.to_string(), |it| it.message().into()),
            Self::Migration(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _))
                if let Some(refusal) = error.as_database_error() =>
            {
                format!("cannot make its tables: {}; its user must own an empty database", refusal.message())
            }
            error => error.to_string(),
        }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let Some(refusal) = error.as_database_error() else {
            return match error {
                sqlx::Error::PoolTimedOut => Self::Unavailable("too many changes are waiting for it".into()),
                sqlx::Error::Io(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                    Self::connection_lost("the server closed the connection")
                }
                sqlx::Error::Io(cause) if cause.to_string().contains("UnknownIssuer") => {
                    Self::connection_lost(
                        "the server's certificate is from an unknown CA; name that in `sslrootcert`",
                    )
                }
                sqlx::Error::Io(cause) => Self::connection_lost(cause),
                sqlx::Error::Tls(cause) => Self::connection_lost(cause),
                error => Self::Sql(error),
            };
        };
        let code = refusal.code().unwrap_or_default();
        let message = refusal.message();
        let locked = || Self::Unavailable("another program holds its lock".into());
        if refusal.try_downcast_ref::<sqlx::postgres::PgDatabaseError>().is_some() {
            // https://www.postgresql.org/docs/current/errcodes-appendix.html, and `begin_writing` raises NH001.
            return match (code.get(..2).unwrap_or_default(), &*code) {
                (_, "55P03" | "40P01") => locked(),
                ("53" | "58", _) | (_, "57014") => Self::Unavailable(message.into()),
                ("08" | "57", _) | (_, "25006" | "25P03" | "NH001") => Self::connection_lost(message),
                _ => Self::Sql(error),
            };
        }
        // https://www.sqlite.org/rescode.html
        match code.parse::<u32>().ok().map(|code| code & 0xff) {
            Some(5 | 6) => locked(),
            Some(8 | 10 | 13) => Self::Unavailable(message.into()),
            Some(11 | 26) => Self::Damaged(message.into()),
            _ => Self::Sql(error),
        }
    }
}
