//! Runs one statement on either database. Statements are written in the SQL that both read, with `$1` for a value.

use std::{borrow::Cow, fmt::Write, sync::LazyLock};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use jiff::Timestamp;
use regex::Regex;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    AssertSqlSafe, Postgres, Row as _, Sqlite, Transaction,
    postgres::{PgArguments, PgRow},
    query::Query,
    sqlite::{SqliteArguments, SqliteRow},
};

use super::{Result, Tx, lease::guarded};

/// The most rows that [`Tx::insert`] sends at once.
pub(super) const BATCH: usize = 16;
/// Few, because the database keeps each statement that it has prepared.
const BATCH_SIZES: [usize; 3] = [BATCH, 4, 1];

pub(super) enum Connection {
    Sqlite(Transaction<'static, Sqlite>),
    Postgres(Transaction<'static, Postgres>),
}

pub(super) enum Arg {
    Text(Option<String>),
    Integer(i64),
}

macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::sql::Arg::from($value)),*] };
}
pub(super) use args;

macro_rules! into_arg {
    ($($kind:ty => $convert:expr;)*) => {$(
        impl From<$kind> for Arg {
            fn from(value: $kind) -> Self {
                let convert: fn($kind) -> Self = $convert;
                convert(value)
            }
        }
    )*};
}

into_arg! {
    &str => |text| Arg::Text(Some(text.into()));
    String => |text| Arg::Text(Some(text));
    Option<&str> => |text| Arg::Text(text.map(Into::into));
    Option<String> => Arg::Text;
    i64 => Arg::Integer;
    u32 => |number| Arg::Integer(number.into());
    bool => |flag| Arg::Integer(flag.into());
    Timestamp => |time| Arg::Integer(time.as_millisecond());
}

pub(super) fn json(record: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(record).map_err(|error| sqlx::Error::Encode(error.into()))?)
}

pub(super) fn unreadable(error: impl Into<sqlx::error::BoxDynError>) -> sqlx::Error {
    sqlx::Error::Decode(error.into())
}

/// PostgreSQL's text cannot hold a NUL.
pub(super) fn without_nul(text: String) -> String {
    if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text }
}

fn for_sqlite(sql: &str, args: Vec<Arg>) -> Query<'static, Sqlite, SqliteArguments> {
    args.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, arg| match arg {
        Arg::Text(text) => query.bind(text),
        Arg::Integer(number) => query.bind(number),
    })
}

fn for_postgres(sql: &str, args: Vec<Arg>) -> Query<'static, Postgres, PgArguments> {
    static HINT: LazyLock<Regex> = LazyLock::new(|| Regex::new("INDEXED BY [a-z_]+").expect("it is valid"));
    let sql: Cow<str> = HINT.replace(sql, "");
    args.into_iter().fold(sqlx::query(AssertSqlSafe(&*sql)), |query, arg| match arg {
        Arg::Text(text) => query.bind(text.map(without_nul)),
        Arg::Integer(number) => query.bind(number),
    })
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn optional_text(&self, column: usize) -> Result<Option<&str>> {
        Ok(match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }

    /// A NULL is empty.
    pub fn text(&self, column: usize) -> Result<&str> {
        Ok(self.optional_text(column)?.unwrap_or_default())
    }

    pub fn parsed<T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>>(
        &self,
        column: usize,
    ) -> Result<T> {
        Ok(self.text(column)?.parse().map_err(unreadable)?)
    }

    pub fn integer<T: TryFrom<i64>>(&self, column: usize) -> Result<T> {
        let number: i64 = match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        };
        Ok(number.try_into().map_err(|_| unreadable(format!("{number} is out of range")))?)
    }

    pub fn flag(&self, column: usize) -> Result<bool> {
        Ok(self.integer::<i64>(column)? != 0)
    }

    pub fn doc<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_slice(self.text(column)?.as_bytes()).map_err(unreadable)?)
    }
}

impl Connection {
    pub fn stream(&mut self, sql: &str, args: Vec<Arg>) -> BoxStream<'_, sqlx::Result<Row>> {
        match self {
            Self::Sqlite(tx) => for_sqlite(sql, args).fetch(&mut **tx).map_ok(Row::Sqlite).boxed(),
            Self::Postgres(tx) => for_postgres(sql, args).fetch(&mut **tx).map_ok(Row::Postgres).boxed(),
        }
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(tx) => tx.commit().await,
            Self::Postgres(tx) => tx.commit().await,
        }
    }
}

/// Whether a write can change the fleet's totals, which are cached.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FleetTotals {
    MayChange,
    Unchanged,
}

/// Only a transaction that has written is committed, so a statement that writes must go through `run`, `run_with`, `insert` or
/// `run_returning`. All the other methods are for reading.
impl Tx {
    fn note_write(&mut self, totals: FleetTotals) {
        self.has_written = true;
        if totals == FleetTotals::MayChange
            && let Some(cache_writer) = &mut self.cache_writer
        {
            cache_writer.forget_fleet();
        }
    }

    /// Runs a statement that writes, and gives how many rows it changed.
    pub(super) async fn run(&mut self, sql: &str, args: Vec<Arg>) -> Result<u64> {
        self.run_with(FleetTotals::MayChange, sql, args).await
    }

    /// Runs a statement that writes and ends in `RETURNING doc`.
    pub(super) async fn run_returning<T: DeserializeOwned + Send>(
        &mut self,
        sql: &str,
        args: Vec<Arg>,
    ) -> Result<Option<T>> {
        self.note_write(FleetTotals::MayChange);
        self.doc(sql, args).await
    }

    pub(super) async fn run_with(&mut self, totals: FleetTotals, sql: &str, args: Vec<Arg>) -> Result<u64> {
        self.note_write(totals);
        let work = async {
            Ok(match &mut self.sql {
                Connection::Sqlite(tx) => for_sqlite(sql, args).execute(&mut **tx).await?.rows_affected(),
                Connection::Postgres(tx) => for_postgres(sql, args).execute(&mut **tx).await?.rows_affected(),
            })
        };
        let was_broken = std::mem::replace(&mut self.is_broken, true);
        let result = guarded(self.lease.as_ref(), self.cache_writer.is_some(), Box::pin(work)).await;
        result.inspect(|_| self.is_broken = was_broken)
    }

    /// Sends several rows in each statement, because each statement costs a round trip. `into` is a table with its columns.
    pub(super) async fn insert(
        &mut self,
        totals: FleetTotals,
        into: &str,
        mut rows: Vec<Vec<Arg>>,
        on_conflict: &str,
    ) -> Result<()> {
        while let Some(count) = BATCH_SIZES.into_iter().find(|size| *size <= rows.len()) {
            let mut statement = Statement::new(&format!("INSERT INTO {into} VALUES"));
            for (index, row) in rows.drain(..count).enumerate() {
                statement.sql += if index == 0 { " (" } else { "), (" };
                for (column, value) in row.into_iter().enumerate() {
                    statement.add(if column == 0 { "?" } else { ", ?" }, value);
                }
            }
            self.run_with(totals, &format!("{}) {on_conflict}", statement.sql), statement.args).await?;
        }
        Ok(())
    }

    pub(super) async fn for_each_row(
        &mut self,
        sql: &str,
        args: Vec<Arg>,
        take: &mut (dyn FnMut(Row) -> Result<()> + Send),
    ) -> Result<()> {
        let mut rows = self.sql.stream(sql, args);
        let work = async {
            while let Some(row) = rows.try_next().await? {
                take(row)?;
            }
            Ok(())
        };
        let was_broken = std::mem::replace(&mut self.is_broken, true);
        let result = guarded(self.lease.as_ref(), self.cache_writer.is_some(), Box::pin(work)).await;
        result.inspect(|_| self.is_broken = was_broken)
    }

    pub(super) async fn rows<T: Send>(
        &mut self,
        sql: &str,
        args: Vec<Arg>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.for_each_row(sql, args, &mut |row| read(&row).map(|it| all.push(it))).await?;
        Ok(all)
    }

    pub(super) async fn docs<T: DeserializeOwned + Send>(
        &mut self,
        sql: &str,
        args: Vec<Arg>,
    ) -> Result<Vec<T>> {
        self.rows(sql, args, |row| row.doc(0)).await
    }

    pub(super) async fn doc<T: DeserializeOwned + Send>(
        &mut self,
        sql: &str,
        args: Vec<Arg>,
    ) -> Result<Option<T>> {
        Ok(self.docs(sql, args).await?.pop())
    }

    pub(super) async fn text(&mut self, sql: &str, args: Vec<Arg>) -> Result<Option<String>> {
        Ok(self.rows(sql, args, |row| Ok(row.text(0)?.to_owned())).await?.pop())
    }

    /// For `SELECT string_agg(name, ' ')`, which is much quicker than a row for each name.
    pub(super) async fn names<T: for<'a> From<&'a str>, C: FromIterator<T>>(
        &mut self,
        sql: &str,
        args: Vec<Arg>,
    ) -> Result<C> {
        Ok(self.text(sql, args).await?.unwrap_or_default().split_whitespace().map(T::from).collect())
    }

    /// `rows` is what follows `FROM`.
    pub(super) async fn exists(&mut self, rows: &str, args: Vec<Arg>) -> Result<bool> {
        Ok(!self.rows(&format!("SELECT 1 FROM {rows} LIMIT 1"), args, |_| Ok(())).await?.is_empty())
    }
}

/// A statement that is put together from conditions.
pub(super) struct Statement {
    pub sql: String,
    pub args: Vec<Arg>,
}

impl Statement {
    pub fn new(start: &str) -> Self {
        Self { sql: start.into(), args: Vec::new() }
    }

    /// Each `?` in `part` stands for `value`.
    pub fn add(&mut self, part: &str, value: impl Into<Arg>) {
        self.args.push(value.into());
        let mut pieces = part.split('?');
        self.sql += pieces.next().unwrap_or_default();
        for piece in pieces {
            _ = write!(self.sql, "${}{piece}", self.args.len());
        }
    }
}
