//! Recent deliveries, and what keeps a repeated one from acting again.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Result, Tx,
    sql::{args, json},
};
use crate::model::Delivery;

const DELIVERIES_KEPT: u32 = 200;

impl Tx {
    /// Looking keeps the entry from expiring, so an alert can fire for any length of time.
    pub async fn hook_memory<T: DeserializeOwned + Send + Unpin + 'static>(
        &mut self,
        key: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        self.run_returning("UPDATE hook_memory SET seen = $1 WHERE key = $2 RETURNING doc", args![now, key])
            .await
    }

    pub async fn save_hook_memory(
        &mut self,
        key: &str,
        value: &(impl Serialize + Sync),
        now: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO hook_memory (key, seen, doc) VALUES ($1, $2, $3)
                   ON CONFLICT (key) DO UPDATE SET seen = $2, doc = $3";
        self.run(sql, args![key, now, json(value)?]).await.map(drop)
    }

    pub async fn add_delivery(&mut self, delivery: &Delivery) -> Result<()> {
        let sql = "INSERT INTO deliveries (id, doc) SELECT coalesce(max(id), 0) + 1, $1 FROM deliveries";
        self.run(sql, args![json(delivery)?]).await?;
        self.run(
            "DELETE FROM deliveries WHERE id <= (SELECT max(id) FROM deliveries) - $1",
            args![DELIVERIES_KEPT],
        )
        .await?;
        self.is_news = true;
        Ok(())
    }

    /// Newest first, each with its id.
    pub(crate) async fn deliveries_before(&mut self, id: i64, limit: u32) -> Result<Vec<(i64, Delivery)>> {
        let sql = "SELECT id, doc FROM deliveries WHERE id < $1 ORDER BY id DESC LIMIT $2";
        self.rows(sql, args![id, limit], |row| Ok((row.integer(0)?, row.doc(1)?))).await
    }

    /// Newest first.
    pub async fn deliveries(&mut self, limit: u32) -> Result<Vec<Delivery>> {
        Ok(self.deliveries_before(i64::MAX, limit).await?.into_iter().map(|(_, delivery)| delivery).collect())
    }
}
