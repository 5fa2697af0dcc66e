//! The signs of data that have been seen on each node.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Result, Tx,
    sql::{FleetTotals, args, json},
};
use crate::{
    cluster::writers::{NodeLabels, WriterSpec},
    model::{ResourceVersion, Seen, VmName},
};

impl Tx {
    /// Every pod before this time has left its signs. `None` if signs have never been kept.
    pub(crate) async fn data_seen_until(&mut self) -> Result<Option<jiff::Timestamp>> {
        self.setting("data_seen_until").await
    }

    pub(crate) async fn save_data_seen_until(&mut self, at: jiff::Timestamp) -> Result<()> {
        self.save_setting("data_seen_until", &at).await
    }

    /// Every change to a pod up to this version has left its signs.
    pub(crate) async fn pods_version(&mut self) -> Result<Option<ResourceVersion>> {
        self.setting("pods_version").await
    }

    pub(crate) async fn save_pods_version(&mut self, version: ResourceVersion) -> Result<()> {
        self.save_setting("pods_version", &version).await
    }

    /// The workloads that write to nodes, as they were last seen.
    pub(crate) async fn writers(&mut self) -> Result<Vec<WriterSpec>> {
        Ok(self.setting("writers").await?.unwrap_or_default())
    }

    pub(crate) async fn save_writers(&mut self, writers: &[WriterSpec]) -> Result<()> {
        self.save_setting("writers", &writers).await
    }

    pub(crate) async fn node_labels(&mut self) -> Result<NodeLabels> {
        Ok(self.setting("node_labels").await?.unwrap_or_default())
    }

    pub(crate) async fn save_node_labels(&mut self, labels: &NodeLabels) -> Result<()> {
        self.save_setting("node_labels", labels).await
    }

    pub(crate) async fn seen_data(&mut self) -> Result<Vec<(VmName, BTreeSet<Seen>)>> {
        self.rows("SELECT node, doc FROM seen_data", args![], |row| Ok((row.text(0)?.into(), row.doc(1)?)))
            .await
    }

    /// An empty entry is deleted.
    pub(crate) async fn save_seen_data(&mut self, entries: &BTreeMap<VmName, BTreeSet<Seen>>) -> Result<()> {
        let mut rows = Vec::new();
        for (node, seen) in entries {
            if seen.is_empty() {
                self.run("DELETE FROM seen_data WHERE node = $1", args![node.as_str()]).await?;
            } else {
                rows.push(args![node.as_str(), json(seen)?]);
            }
        }
        self.insert(
            FleetTotals::MayChange,
            "seen_data (node, doc)",
            rows,
            "ON CONFLICT (node) DO UPDATE SET doc = excluded.doc",
        )
        .await
    }
}
