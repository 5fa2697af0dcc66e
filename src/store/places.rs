//! What is remembered of the installation, its zones and its cluster.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Result, Tx,
    sql::{args, json},
};
use crate::model::{
    Counter, ImageLedger, Installation, InstallationId, Move, Place, ScaleDownWaits, ZoneName, ZoneRecord,
};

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

    /// Also of a backup that has been restored and not yet started.
    pub(crate) async fn installation_id(&mut self) -> Result<Option<InstallationId>> {
        Ok(self.installation().await?.map(|installation| installation.id).or(self.backup_of().await?))
    }

    pub(crate) async fn moved(&mut self) -> Result<Option<Move>> {
        self.setting("moved").await
    }

    pub(crate) async fn set_moved(&mut self, moved: Option<Move>) -> Result<()> {
        match moved {
            Some(moved) => self.save_setting("moved", &moved).await,
            None => self.run("DELETE FROM settings WHERE key = 'moved'", args![]).await.map(drop),
        }
    }

    pub async fn is_sweep_paused(&mut self) -> Result<bool> {
        Ok(self.setting("sweep_paused").await?.unwrap_or(false))
    }

    pub async fn set_sweep_paused(&mut self, paused: bool) -> Result<()> {
        self.save_setting("sweep_paused", &paused).await
    }

    /// Why the sweep and all groups were last paused.
    pub(crate) async fn pause_cause(&mut self) -> Result<Option<String>> {
        self.setting("pause_cause").await
    }

    pub(crate) async fn save_pause_cause(&mut self, cause: &str) -> Result<()> {
        self.save_setting("pause_cause", &cause).await
    }

    pub(crate) async fn counter(&mut self) -> Result<Counter> {
        Ok(self.setting("counter").await?.unwrap_or_default())
    }

    pub(crate) async fn save_counter(&mut self, counter: Counter) -> Result<()> {
        self.save_setting("counter", &counter).await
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
        Ok(self.doc("SELECT doc FROM zones WHERE name = $1", args![name.as_str()]).await?.unwrap_or_default())
    }

    pub(super) async fn zones(&mut self) -> Result<Vec<(ZoneName, ZoneRecord)>> {
        self.rows("SELECT name, doc FROM zones", args![], |row| Ok((row.text(0)?.into(), row.doc(1)?))).await
    }

    pub async fn save_zone(&mut self, name: &ZoneName, zone: &ZoneRecord) -> Result<()> {
        let sql = "INSERT INTO zones (name, doc) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET doc = $2";
        self.run(sql, args![name.as_str(), json(zone)?]).await.map(drop)
    }

    /// Nothing lists the other zones any more, so their orphans would hold addresses for good.
    pub(crate) async fn forget_orphans_outside(&mut self, zones: &[&ZoneName]) -> Result<()> {
        for (name, record) in self.zones().await? {
            if !(zones.contains(&&name) || record.orphans.is_empty() && record.foreign.is_empty()) {
                self.save_zone(&name, &ZoneRecord { orphans: Vec::new(), foreign: Vec::new(), ..record })
                    .await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn scale_down_waits(&mut self) -> Result<ScaleDownWaits> {
        Ok(self.setting("scale_down_waits").await?.unwrap_or_default())
    }

    pub(crate) async fn save_scale_down_waits(&mut self, waits: &ScaleDownWaits) -> Result<()> {
        self.save_setting("scale_down_waits", waits).await
    }

    pub(super) async fn setting<T: DeserializeOwned + Send>(&mut self, key: &str) -> Result<Option<T>> {
        self.doc("SELECT doc FROM settings WHERE key = $1", args![key]).await
    }

    pub(super) async fn save_setting(&mut self, key: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        let sql = "INSERT INTO settings (key, doc) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET doc = $2";
        self.run(sql, args![key, json(value)?]).await.map(drop)
    }
}
