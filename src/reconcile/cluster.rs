//! Keeps the view of the cluster current, and says when it cannot.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::StreamExt;

use super::{Reconciler, calls::on_cluster};
use crate::{
    clock,
    cluster::{Change, Changes},
    model::*,
    wake::Wake,
};

/// A watch on a dead connection is only silent, so the API server is also asked.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const PROBE_LIMIT: Duration = Duration::from_secs(10);
const FIRST_LISTING_LIMIT: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_secs(2);

async fn next<T>(changes: &mut Changes<T>) -> Result<Change<T>, Failure> {
    changes
        .next()
        .await
        .unwrap_or_else(|| Err(FailureCode::ClusterUnreachable.because("the watch has ended")))
}

impl Reconciler {
    pub(super) async fn watch_cluster(self: Arc<Self>) {
        loop {
            let Err(failure) = self.follow_cluster().await;
            self.set_cluster_reach(Reach::Down(failure)).await;
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Starts from full listings, so that the cluster counts as reachable only with a whole and fresh view.
    async fn follow_cluster(&self) -> Result<Infallible, Failure> {
        let identity = self.probe(None).await?;
        let (mut nodes, mut workloads) = (self.cluster.watch_nodes(), self.cluster.watch_workloads());
        let listings = async { tokio::try_join!(next(&mut nodes), next(&mut workloads)) };
        let (all_nodes, all_workloads) = on_cluster(FIRST_LISTING_LIMIT, listings).await?;
        self.take_node_change(all_nodes);
        self.take_workload_change(all_workloads);
        self.set_cluster_reach(Reach::Up).await;

        let probes = async {
            loop {
                tokio::time::sleep(PROBE_INTERVAL).await;
                self.probe(Some(&identity)).await?;
            }
        };
        let changes = async {
            loop {
                tokio::select! {
                    change = next(&mut nodes) => self.take_node_change(change?),
                    change = next(&mut workloads) => self.take_workload_change(change?),
                }
            }
        };
        tokio::select! {
            failed = probes => failed,
            failed = changes => failed,
        }
    }

    /// Gives the cluster's identity, having checked it if it is not the `known` one.
    pub(super) async fn probe(&self, known: Option<&String>) -> Result<String, Failure> {
        let info = on_cluster(PROBE_LIMIT, self.cluster.describe()).await?;
        let identity = info.identity.clone();
        if known != Some(&identity) {
            self.accept_cluster(&identity).await?;
        }
        if self.observed.update(|view| view.cluster.info.replace(info) != view.cluster.info) {
            self.waker.wake(Wake::All);
        }
        Ok(identity)
    }

    pub(super) async fn set_cluster_reach(&self, reach: Reach) {
        let before = self.observed.update(|view| {
            view.cluster.conditions.set("Reachable", reach.verdict(), clock::now());
            std::mem::replace(&mut view.cluster.reach, reach.clone())
        });
        if before != reach {
            self.waker.wake(Wake::All);
            self.note(reach.change_from(&before, "Cluster", clock::now())).await;
        }
    }

    pub(super) fn take_node_change(&self, change: Change<Node>) {
        let wake = self.observed.update(|view| {
            let ClusterState { nodes, nodes_version, .. } = &mut view.cluster;
            let changed = match change {
                Change::All(all) => {
                    *nodes = all.into_iter().map(|node| (node.name.clone(), node)).collect();
                    None
                }
                Change::Put(node) if nodes.get(&node.name) == Some(&node) => return None,
                Change::Put(node) => Some(nodes.entry(node.name.clone()).insert_entry(node).key().clone()),
                Change::Gone(node) => Some(nodes.remove(&node.name)?.name),
            };
            *nodes_version += 1;
            changed.map_or(Some(Wake::All), |name| {
                name.group_in(&self.bootstrap.installation().id).map(Wake::Group)
            })
        });
        wake.into_iter().for_each(|wake| self.waker.wake(wake));
    }

    fn take_workload_change(&self, change: Change<Workload>) {
        let frees_node = matches!(&change, Change::Gone(pod) if pod.is_pinned);
        self.observed.update(|view| match change {
            Change::All(pods) => {
                view.cluster.workloads.clear();
                pods.into_iter().for_each(|pod| view.cluster.put_workload(pod));
            }
            Change::Put(pod) => view.cluster.put_workload(pod),
            Change::Gone(pod) => view.cluster.remove_workload(&pod),
        });
        if frees_node {
            self.waker.wake(Wake::Waiting);
        }
    }

    /// Records events that no other change goes with.
    pub(super) async fn note(&self, events: impl IntoIterator<Item = Event>) {
        let events: Vec<_> = events.into_iter().collect();
        let recorded = async {
            let mut tx = self.store.write().await?;
            tx.add_events(&events).await?;
            tx.commit().await
        };
        if !events.is_empty()
            && let Err(error) = recorded.await
        {
            tracing::error!(%error, "cannot record an event");
        }
    }
}
