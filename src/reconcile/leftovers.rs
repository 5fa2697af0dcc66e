//! Deletes the machine that a killed bake or trial has left, with its Node.

use super::{
    Reconciler,
    calls::{CLUSTER_CALL_LIMIT, on_cluster},
};
use crate::model::{Failure, VmName, ZoneName};

impl Reconciler {
    /// Tells whether it was deleted.
    pub(super) async fn delete_leftover(&self, zone: &ZoneName, name: &VmName) -> Result<bool, Failure> {
        if on_cluster(CLUSTER_CALL_LIMIT, self.has_local_volume(name)).await? {
            return Ok(false);
        }
        let provider = &self.zones[zone].provider;
        provider.adopt(name);
        // A kubelet that runs could register again.
        provider.power_off(name).await?;
        // The machine goes last, because only its place in a listing brings another try.
        on_cluster(CLUSTER_CALL_LIMIT, self.cluster.delete_node(name)).await?;
        provider.delete(name).await?;
        Ok(true)
    }

    async fn has_local_volume(&self, name: &VmName) -> Result<bool, Failure> {
        let volumes = self.cluster.read_volumes().await?;
        let node = self.cluster.read_node(name).await?.map(|fresh| fresh.node);
        Ok(!volumes.only_on(name, &[], node.as_ref(), &self.observed.read().cluster.nodes).is_empty())
    }
}
