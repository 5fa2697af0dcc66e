//! Removes what is left of machines that are gone: what was seen on them, and Nodes that a restore of the cluster has revived.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use super::{
    Reconciler,
    calls::{CLUSTER_CALL_LIMIT, on_cluster},
};
use crate::{
    model::{Event, EventReason, Failure, Phase, VmName},
    store,
    system::clock,
};

const LONGEST_INTERVAL: Duration = Duration::from_mins(1);

impl Reconciler {
    /// A name must be found at two looks in a row, so that no listing or watch that was behind decides.
    pub(super) async fn clear_up_gone_machines(self: Arc<Self>) {
        let mut earlier = BTreeSet::new();
        loop {
            tokio::time::sleep(self.catalog.timeouts.orphan_grace.min(LONGEST_INTERVAL)).await;
            let gone = self
                .machines_gone()
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot look for machines that are gone"));
            let gone = gone.unwrap_or_default();
            for name in gone.intersection(&earlier) {
                if let Err(failure) = self.store.while_leading(pin!(self.clear_up(name))).await {
                    tracing::warn!(node = %name, %failure, "cannot delete the Node of a machine that is gone");
                }
            }
            earlier = gone;
        }
    }

    /// The names that the cluster or nodeherd's memory has, and that neither a zone nor a live record has.
    async fn machines_gone(&self) -> store::Result<BTreeSet<VmName>> {
        let unlisted: Vec<_> = {
            let view = self.observed.read();
            let cluster = &view.cluster;
            let zones = self.zones.keys().map(|zone| &view.zones[zone]);
            if !(cluster.reach.is_up() && zones.clone().all(|zone| zone.reach.is_up())) {
                return Ok(BTreeSet::new());
            }
            let is_ours = |name: &&VmName| name.group_in(&self.bootstrap.installation().id).is_some();
            let dead = cluster
                .nodes
                .values()
                .filter(|node| !node.ready.is_true())
                .map(|node| &node.name)
                .filter(is_ours);
            let remembered = cluster
                .contents
                .seen
                .all()
                .map(|(name, _)| name)
                .filter(|it| !cluster.nodes.contains_key(it));
            let is_unlisted =
                |name: &&VmName| zones.clone().all(|zone| zone.inventory.machine(name).is_none());
            dead.chain(remembered).filter(is_unlisted).cloned().collect()
        };
        let mut gone = BTreeSet::new();
        if !unlisted.is_empty() {
            let mut tx = self.store.read().await?;
            let is_paused = tx.is_sweep_paused().await?;
            for name in unlisted.into_iter().filter(|_| !is_paused) {
                if tx.vm(&name).await?.is_none_or(|vm| vm.phase() == Phase::Deleted) {
                    gone.insert(name);
                }
            }
        }
        Ok(gone)
    }

    async fn clear_up(&self, name: &VmName) -> Result<(), Failure> {
        if !self.observed.read().cluster.nodes.contains_key(name) {
            self.observed.update(|view| {
                view.cluster.forget_node(name);
                view.data_news.send_replace(());
            });
            return Ok(());
        }
        let fresh = on_cluster(CLUSTER_CALL_LIMIT, self.cluster.read_node(name)).await?;
        if fresh.is_some_and(|fresh| !fresh.node.ready.is_true()) {
            on_cluster(CLUSTER_CALL_LIMIT, self.cluster.delete_node(name)).await?;
            let message =
                format!("deleted Node {name}, which was not Ready and had neither a VM nor a machine");
            self.note([Event::new(clock::now(), EventReason::NodeRemoved, message).warning()]).await;
        }
        Ok(())
    }
}
