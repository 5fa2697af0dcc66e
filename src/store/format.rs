//! Finds what a later release has written, before this one can erase it by saving the record.

use serde::de::DeserializeOwned;

use super::{Result, Tx, migrations, sql::args};
use crate::model::{Group, ImageLedger, Token, Vm, ZoneRecord};

impl Tx {
    /// As `table.path`. Other records are never saved again.
    pub(crate) async fn unknown_field(&mut self) -> Result<Option<String>> {
        // An earlier format has fields that its migration takes out, and none of a later release.
        let formats = self
            .rows("SELECT max(version) FROM _sqlx_migrations", args![], |row| row.integer::<i64>(0))
            .await?;
        if formats != [migrations::CURRENT] || self.has_old_records().await? {
            return Ok(None);
        }
        Ok((self.unknown_in::<Group>("node_groups", "SELECT doc FROM node_groups").await?)
            .or(self.unknown_in::<Vm>("vms", "SELECT doc FROM vms WHERE phase != 'Deleted'").await?)
            .or(self.unknown_in::<ZoneRecord>("zones", "SELECT doc FROM zones").await?)
            .or(self
                .unknown_in::<ImageLedger>("images", "SELECT doc FROM settings WHERE key = 'images'")
                .await?)
            .or(self.unknown_in::<Token>("tokens", "SELECT doc FROM tokens").await?))
    }

    async fn unknown_in<T: DeserializeOwned>(
        &mut self,
        table: &str,
        sql: &'static str,
    ) -> Result<Option<String>> {
        let mut unknown = None;
        self.for_each_row(sql, args![], &mut |row| {
            let note =
                |path: serde_ignored::Path| unknown = Some(format!("{table}.{path}").replace(".?", ""));
            // A record that cannot be read at all is never saved either.
            serde_ignored::deserialize::<_, _, T>(
                &mut serde_json::Deserializer::from_str(row.text(0)?),
                note,
            )
            .ok();
            Ok(())
        })
        .await?;
        Ok(unknown)
    }
}
