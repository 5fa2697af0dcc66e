//! Recent deliveries, and what keeps a repeated one from acting again.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::types::Json;

use super::{Result, Tx};
use crate::model::Delivery;

const DELIVERIES_KEPT: u32 = 200;

impl Tx {
    /// Looking keeps the entry from expiring, so an alert can fire for any length of time.
    pub async fn hook_memory<T: DeserializeOwned + Send + Unpin + 'static>(
        &mut self,
        key: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let query = sqlx::query_scalar("UPDATE hook_memory SET seen = ? WHERE key = ? RETURNING doc");
        Ok(query
            .bind(now.as_millisecond())
            .bind(key)
            .fetch_optional(&mut *self.sql)
            .await?
            .map(|Json(value)| value))
    }

    pub async fn save_hook_memory(
        &mut self,
        key: &str,
        value: &(impl Serialize + Sync),
        now: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query("REPLACE INTO hook_memory (key, seen, doc) VALUES (?, ?, ?)");
        query.bind(key).bind(now.as_millisecond()).bind(Json(value)).execute(&mut *self.sql).await?;
        Ok(())
    }

    pub async fn add_delivery(&mut self, delivery: &Delivery) -> Result<()> {
        sqlx::query("INSERT INTO deliveries (doc) VALUES (?)")
            .bind(Json(delivery))
            .execute(&mut *self.sql)
            .await?;
        let trim = sqlx::query("DELETE FROM deliveries WHERE id <= last_insert_rowid() - ?");
        trim.bind(DELIVERIES_KEPT).execute(&mut *self.sql).await?;
        self.is_news = true;
        Ok(())
    }

    /// Newest first, each with its id.
    pub(crate) async fn deliveries_before(&mut self, id: i64, limit: u32) -> Result<Vec<(i64, Delivery)>> {
        let query = sqlx::query_as("SELECT id, doc FROM deliveries WHERE id < ? ORDER BY id DESC LIMIT ?");
        let rows = query.bind(id).bind(limit).fetch_all(&mut *self.sql).await?;
        Ok(rows.into_iter().map(|(id, Json(delivery))| (id, delivery)).collect())
    }

    /// Newest first.
    pub async fn deliveries(&mut self, limit: u32) -> Result<Vec<Delivery>> {
        Ok(self.deliveries_before(i64::MAX, limit).await?.into_iter().map(|(_, delivery)| delivery).collect())
    }
}
