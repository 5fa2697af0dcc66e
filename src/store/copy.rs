//! Copies all records from one database to another, of either kind.

use std::path::Path;

use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};

use super::{
    Result, Store, StoreError, Tx,
    sql::{Arg, BATCH, Connection, FleetTotals, Row, args, without_nul},
    vms,
};

struct Table {
    name: &'static str,
    columns: &'static str,
}

const INTEGER_COLUMNS: &str = "id time expires seen second target ready phase_since holds_machine cpus memory out_of_date \
                               is_spare is_sized is_backed_off";

/// A table comes after those that it refers to.
const TABLES: [Table; 13] = [
    Table { name: "settings", columns: "key, doc" },
    Table {
        name: "node_groups",
        columns: "name, machine_type, target, doc, scaled_by, is_sized, is_backed_off",
    },
    Table { name: "sizes", columns: "group_name, second, target, ready" },
    Table { name: "vms", columns: vms::COLUMNS },
    Table { name: "vm_logs", columns: "vm, log" },
    Table { name: "seen_data", columns: "node, doc" },
    Table { name: "zones", columns: "name, doc" },
    Table { name: "events", columns: "id, time, group_name, vm, zone, severity, actor, doc" },
    Table { name: "tokens", columns: "name, hash, doc" },
    Table { name: "sessions", columns: "hash, token_hash, expires, person" },
    Table { name: "replies", columns: "actor, key, request_hash, time, doc" },
    Table { name: "deliveries", columns: "id, doc" },
    Table { name: "hook_memory", columns: "key, seen, doc" },
];

impl Table {
    fn select(&self) -> String {
        format!("SELECT {} FROM {}", self.columns, self.name)
    }

    fn values(&self, row: &Row) -> Result<Vec<Arg>> {
        let value = |(index, column): (usize, &str)| {
            if INTEGER_COLUMNS.split(' ').any(|it| it == column) {
                row.integer(index).map(Arg::Integer)
            } else {
                row.optional_text(index).map(Arg::from)
            }
        };
        self.columns.split(", ").enumerate().map(value).collect()
    }
}

impl Tx {
    /// Replaces all of its records by those of `source`, reads them back, and gives how many there are.
    pub(crate) async fn replace_with(&mut self, source: &mut Tx) -> Result<u64> {
        for name in TABLES.iter().rev().map(|table| table.name).chain(["holdings"]) {
            self.run(&format!("DELETE FROM {name}"), args![]).await?;
        }
        let mut records = 0;
        for table in &TABLES {
            let mut batches = source.sql.stream(&table.select(), args![]).try_chunks(BATCH);
            while let Some(rows) = batches.try_next().await.map_err(|error| error.1)? {
                let values = rows.iter().map(|row| table.values(row)).collect::<Result<_>>()?;
                self.insert(
                    FleetTotals::MayChange,
                    &format!("{} ({})", table.name, table.columns),
                    values,
                    "",
                )
                .await?;
                records += rows.len() as u64;
            }
        }
        self.continue_event_ids(source.last_event_id().await?).await?;
        for table in &TABLES {
            if self.digest(table).await? != source.digest(table).await? {
                return Err(StoreError::Unavailable(format!(
                    "the copy of `{}` differs from its source",
                    table.name
                )));
            }
        }
        Ok(records)
    }

    /// A sum, so that the order of the rows does not matter.
    async fn digest(&mut self, table: &Table) -> Result<u128> {
        let mut sum = 0u128;
        let add = &mut |row| {
            let mut hash = Sha256::new();
            for value in table.values(&row)? {
                match value {
                    Arg::Text(Some(text)) => hash.update(without_nul(text) + "\0t"),
                    Arg::Text(None) => hash.update("\0n"),
                    Arg::Integer(number) => hash.update(number.to_be_bytes()),
                }
            }
            let hash = hash.finalize();
            sum = sum.wrapping_add(u128::from_be_bytes(std::array::from_fn(|index| hash[index])));
            Ok(())
        };
        self.for_each_row(&table.select(), args![], add).await?;
        Ok(sum)
    }

    /// Also of events that have been pruned. A client that follows them must never see an id twice.
    async fn last_event_id(&mut self) -> Result<i64> {
        let sql = match self.sql {
            Connection::Sqlite(_) => "SELECT seq FROM sqlite_sequence WHERE name = 'events'",
            Connection::Postgres(_) => "SELECT last_value FROM events_id_seq",
        };
        Ok(self.rows(sql, args![], |row| row.integer(0)).await?.pop().unwrap_or(0))
    }

    async fn continue_event_ids(&mut self, last: i64) -> Result<()> {
        let sql = match self.sql {
            Connection::Sqlite(_) => {
                self.run("DELETE FROM sqlite_sequence WHERE name = 'events'", args![]).await?;
                "INSERT INTO sqlite_sequence (name, seq) VALUES ('events', $1)"
            }
            Connection::Postgres(_) => "SELECT setval('events_id_seq', $1)",
        };
        self.run(sql, args![last.max(1)]).await.map(drop)
    }
}

impl Store {
    /// To an empty SQLite file.
    pub(crate) async fn copy_to_file(&self, path: &Path) -> Result<()> {
        let file = Self::open(path).await?;
        let copy = async {
            let mut tx = file.write().await?;
            tx.replace_with(&mut self.read().await?).await?;
            tx.commit().await
        };
        let copied = tokio::select! {
            copied = copy => copied,
            lost = self.leadership_lost() => Err(lost),
        };
        file.close().await;
        copied
    }
}

/// All records at one time, for the simulation's database to go back to.
#[cfg(test)]
pub(crate) struct Snapshot(Vec<Vec<Vec<Arg>>>);

#[cfg(test)]
impl Tx {
    pub(crate) async fn snapshot(&mut self) -> Result<Snapshot> {
        let mut tables = Vec::new();
        for table in &TABLES {
            let mut rows = Vec::new();
            self.for_each_row(&table.select(), args![], &mut |row| {
                table.values(&row).map(|it| rows.push(it))
            })
            .await?;
            tables.push(rows);
        }
        Ok(Snapshot(tables))
    }

    /// Into an empty database.
    pub(crate) async fn load(&mut self, Snapshot(tables): Snapshot) -> Result<()> {
        for (table, rows) in TABLES.iter().zip(tables) {
            self.insert(FleetTotals::MayChange, &format!("{} ({})", table.name, table.columns), rows, "")
                .await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_stored_column_is_copied() {
        let sql = "SELECT t.name || ': ' || string_agg(c.name, ', ') FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
                   WHERE t.type = 'table' AND t.name NOT IN ('_sqlx_migrations', 'sqlite_sequence', 'holdings')
                   GROUP BY t.name ORDER BY 1";
        let mut tx = Store::in_memory().await.unwrap().read().await.unwrap();
        let stored = tx.rows(sql, args![], |row| Ok(row.text(0)?.to_owned())).await.unwrap();
        let mut copied = TABLES.map(|table| format!("{}: {}", table.name, table.columns));
        copied.sort();
        assert_eq!(stored, copied);
    }
}
