//! What is remembered of the installation, its zones and its cluster.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::types::Json;

use super::{Result, Tx};
use crate::model::{ImageLedger, Installation, InstallationId, Place, ScaleDownWaits, ZoneName, ZoneRecord};

impl Tx {
    pub async fn installation(&mut self) -> Result<Option<Installation>> {
        self.setting("installation").await
    }

    pub async fn save_installation(&mut self, installation: &Installation) -> Result<()> {
        self.save_setting("installation", installation).await
    }

    /// In a backup that has not served yet, this stands in the installation's place.
    pub async fn backup_of(&mut self) -> Result<Option<InstallationId>> {
        self.setting("backup_of").await
    }

    pub async fn is_sweep_paused(&mut self) -> Result<bool> {
        Ok(self.setting("sweep_paused").await?.unwrap_or(false))
    }

    pub async fn set_sweep_paused(&mut self, paused: bool) -> Result<()> {
        self.save_setting("sweep_paused", &paused).await
    }

    /// A write that changes nothing else.
    pub async fn probe(&mut self, now: jiff::Timestamp) -> Result<()> {
        self.save_setting("probed_at", &now).await
    }

    /// The last time at which nodeherd is known to have seen the cluster while a VM waited for something.
    pub(crate) async fn last_sight(&mut self) -> Result<Option<jiff::Timestamp>> {
        self.setting("last_sight").await
    }

    pub(crate) async fn save_last_sight(&mut self, now: jiff::Timestamp) -> Result<()> {
        self.save_setting("last_sight", &now).await
    }

    pub async fn cluster_place(&mut self) -> Result<Option<Place>> {
        self.setting("cluster").await
    }

    pub async fn save_cluster_place(&mut self, place: &Place) -> Result<()> {
        self.save_setting("cluster", place).await
    }

    pub(crate) async fn images(&mut self) -> Result<ImageLedger> {
        Ok(self.setting("images").await?.unwrap_or_default())
    }

    /// Saves the ledger if `edit` changes it.
    pub(crate) async fn edit_images<T>(&mut self, edit: impl FnOnce(&mut ImageLedger) -> T) -> Result<T> {
        let stored = self.images().await?;
        let mut ledger = stored.clone();
        let result = edit(&mut ledger);
        if ledger != stored {
            self.is_news = true;
            self.save_setting("images", &ledger).await?;
        }
        Ok(result)
    }

    pub async fn zone(&mut self, name: &ZoneName) -> Result<ZoneRecord> {
        let query = sqlx::query_scalar("SELECT doc FROM zones WHERE name = ?").bind(name.as_str());
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(zone)| zone).unwrap_or_default())
    }

    pub async fn save_zone(&mut self, name: &ZoneName, zone: &ZoneRecord) -> Result<()> {
        let query = sqlx::query("REPLACE INTO zones (name, doc) VALUES (?, ?)");
        query.bind(name.as_str()).bind(Json(zone)).execute(&mut *self.sql).await?;
        Ok(())
    }

    /// Nothing lists the other zones any more, so their orphans would hold addresses for good.
    pub(crate) async fn forget_orphans_outside(&mut self, zones: &[&ZoneName]) -> Result<()> {
        let sql = "UPDATE zones SET doc = json_remove(doc, '$.orphans', '$.foreign')
                   WHERE name NOT IN (SELECT value FROM json_each(?)) AND doc -> '$.orphans' IS NOT NULL";
        Ok(sqlx::query(sql).bind(Json(zones)).execute(&mut *self.sql).await.map(drop)?)
    }

    pub(crate) async fn scale_down_waits(&mut self) -> Result<ScaleDownWaits> {
        Ok(self.setting("scale_down_waits").await?.unwrap_or_default())
    }

    pub(crate) async fn save_scale_down_waits(&mut self, waits: &ScaleDownWaits) -> Result<()> {
        self.save_setting("scale_down_waits", waits).await
    }

    async fn setting<T: DeserializeOwned + Send + Unpin + 'static>(
        &mut self,
        key: &str,
    ) -> Result<Option<T>> {
        let query = sqlx::query_scalar("SELECT doc FROM settings WHERE key = ?").bind(key);
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(value)| value))
    }

    async fn save_setting(&mut self, key: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        let query = sqlx::query("REPLACE INTO settings (key, doc) VALUES (?, ?)");
        query.bind(key).bind(Json(value)).execute(&mut *self.sql).await?;
        Ok(())
    }
}
