//! Keeps the view of the cluster current, and says when it cannot.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::try_join_all, stream::select_all};

use super::{Reconciler, calls::on_cluster};
use crate::{
    cluster::{Change, ContentChange},
    model::{
        BoundPod, ClusterState, ConditionType, Event, EventReason, Failure, FailureCode, Node, NodePod,
        Reach, VmName,
    },
    reconcile::{observed::View, wake::Wake},
    system::clock,
};

/// A watch on a dead connection is only silent, so the API server is also asked.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const PROBE_LIMIT: Duration = Duration::from_secs(10);
pub(super) const FIRST_LISTING_LIMIT: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);

async fn next<T>(changes: &mut (impl Stream<Item = Result<T, Failure>> + Unpin)) -> Result<T, Failure> {
    changes
        .next()
        .await
        .unwrap_or_else(|| Err(FailureCode::ClusterUnreachable.because("the watch has ended")))
}

impl Reconciler {
    pub(super) async fn watch_cluster(self: Arc<Self>) {
        let mut freezes = self.observed.read().watch_freezes();
        let mut first_sight = Some(clock::now());
        loop {
            tokio::select! {
                // What a watch holds after a freeze is old, and its timeouts are not the cluster's fault.
                biased;
                _ = freezes.changed() => {
                    let length = Duration::from_secs(freezes.borrow_and_update().unsigned_abs().as_secs());
                    let message = format!(
                        "nodeherd did not run for {}; it reads the cluster anew, and that time counts toward no deadline",
                        humantime::format_duration(length)
                    );
                    self.note([Event::new(clock::now(), EventReason::Frozen, message).warning()]).await;
                }
                Err(failure) = self.follow_cluster(&mut first_sight) => {
                    self.observed.read().counter_checked.cancel();
                    self.observed.update(View::now);
                    if !freezes.has_changed().unwrap_or(false) {
                        self.set_cluster_reach(Reach::Down(failure)).await;
                        tokio::time::sleep(RECONNECT_PAUSE).await;
                    }
                }
            }
        }
    }

    /// The time for which no process ran is blind time.
    pub(super) async fn recall_last_sight(&self) {
        let since = match async { self.store.read().await?.last_sight().await }.await {
            Ok(last_sight) => last_sight.unwrap_or_else(clock::now),
            Err(error) => {
                tracing::error!(%error, "cannot read when the cluster was last seen, so every deadline starts anew");
                jiff::Timestamp::UNIX_EPOCH
            }
        };
        self.observed.update(|view| view.cluster.blind.begin(since));
    }

    pub(super) async fn watch_for_freezes(self: Arc<Self>) {
        self.observed.update(View::stay_awake);
        loop {
            tokio::time::sleep(TICK).await;
            self.observed.update(View::now);
        }
    }

    /// Starts from full listings, so that the cluster counts as reachable only with a whole and fresh view.
    ///
    /// `first_sight` is the time of nodeherd's start, until its records have been compared with the cluster's.
    async fn follow_cluster(&self, first_sight: &mut Option<jiff::Timestamp>) -> Result<Infallible, Failure> {
        let identity = self.probe(None).await?;
        let mut installations = None;
        if let Some(started_at) = *first_sight {
            installations = Some(self.check_counter(started_at).await?);
            self.observed.read().counter_checked.cancel();
            self.recall_seen_data().await?;
        }
        let (mut nodes, mut contents) = (self.cluster.watch_nodes(), self.cluster.watch_contents());
        let listings =
            async { tokio::try_join!(next(&mut nodes), try_join_all(contents.iter_mut().map(next))) };
        let (all_nodes, mut all_contents) = on_cluster(FIRST_LISTING_LIMIT, listings).await?;
        self.take_node_change(all_nodes);
        // What the pods may have written depends on the volumes.
        all_contents.sort_by_key(|listing| matches!(listing, ContentChange::Pods(_)));
        let mut pods_heard_at = None;
        for listing in all_contents {
            self.take_content_change(listing, &mut pods_heard_at).await?;
        }
        self.observed.update(|view| view.cluster.remember_nodes());
        if let Some(installations) = installations {
            self.check_rivals(&installations).await?;
            *first_sight = None;
        }
        let mut contents = select_all(contents);
        self.set_cluster_reach(Reach::Up).await;
        self.observed.read().data_news.send_replace(());
        // Whether a machine without a record has a Node is noted with each listing.
        self.zones.values().for_each(|zone| zone.hurry.notify_one());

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
                    change = next(&mut contents) => self.take_content_change(change?, &mut pods_heard_at).await?,
                }
            }
        };
        tokio::select! {
            failed = probes => failed,
            failed = changes => failed,
            failed = self.follow_writers() => failed,
        }
    }

    /// Gives the cluster's identity, having checked it if it is not the `known` one.
    async fn probe(&self, known: Option<&String>) -> Result<String, Failure> {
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

    async fn set_cluster_reach(&self, reach: Reach) {
        let before = self.observed.update(|view| {
            let now = view.now();
            view.cluster.conditions.report(ConditionType::Reachable, reach.verdict(), now);
            if reach.is_up() {
                view.cluster.blind.end(now)
            } else {
                view.cluster.blind.begin(now)
            }
            std::mem::replace(&mut view.cluster.reach, reach.clone())
        });
        if before != reach {
            self.waker.wake(Wake::All);
            self.note(reach.change_from(&before, "Cluster", clock::now())).await;
        }
    }

    fn take_node_change(&self, change: Change<Node>) {
        let wake = self.observed.update(|view| {
            let cluster = &mut view.cluster;
            let wake = match change {
                Change::All(all) => {
                    let all = all.into_iter().map(|node| (node.name.clone(), node)).collect();
                    for before in std::mem::replace(&mut cluster.nodes, all).into_values() {
                        cluster.note_lost_labels(&before);
                    }
                    Some(Wake::All)
                }
                Change::Put(node) if cluster.nodes.get(&node.name) == Some(&node) => return None,
                Change::Put(node) => {
                    let name = node.name.clone();
                    cluster.remember_node(&name);
                    if let Some(before) = cluster.nodes.insert(name.clone(), node) {
                        cluster.note_lost_labels(&before);
                    }
                    cluster.remember_node(&name);
                    group_of(&name)
                }
                Change::Gone(node) => {
                    cluster.remember_node(&node.name);
                    let before = cluster.nodes.remove(&node.name)?;
                    cluster.note_lost_labels(&before);
                    group_of(&before.name)
                }
            };
            cluster.nodes_version += 1;
            view.data_news.send_replace(());
            wake
        });
        wake.into_iter().for_each(|wake| self.waker.wake(wake));
    }

    async fn take_content_change(
        &self,
        change: ContentChange,
        pods_heard_at: &mut Option<jiff::Timestamp>,
    ) -> Result<(), Failure> {
        match change {
            ContentChange::Pods(Change::All(pods)) => {
                return self.take_pod_listing(pods, pods_heard_at.replace(clock::now())).await;
            }
            ContentChange::Pods(_) => *pods_heard_at = Some(clock::now()),
            _ => {}
        }
        let wake = self.observed.update(|view| {
            let (wake, bears_on_data) = apply(&mut view.cluster, change);
            if bears_on_data {
                view.data_news.send_replace(());
            }
            wake
        });
        wake.into_iter().for_each(|wake| self.waker.wake(wake));
        Ok(())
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

/// Of any installation's name, because the VM may have been adopted.
fn group_of(node: &VmName) -> Option<Wake> {
    node.origin().map(|(group, _)| Wake::Group(group))
}

/// Gives whom to wake, if a node may have been waiting for this, and whether it bears on where data is.
pub(super) fn apply(cluster: &mut ClusterState, change: ContentChange) -> (Option<Wake>, bool) {
    match change {
        ContentChange::Pods(Change::All(all)) => {
            cluster.contents.pods.clear();
            cluster.contents.mounts.clear();
            all.into_iter().for_each(|pod| _ = put_pod(cluster, pod));
            (Some(Wake::Waiting), true)
        }
        ContentChange::Pods(Change::Put(pod)) => {
            cluster.contents.seen.reach_version(pod.version);
            put_pod(cluster, pod)
        }
        ContentChange::Pods(Change::Gone(pod)) => {
            cluster.contents.seen.reach_version(pod.version);
            put_pod(cluster, NodePod { traits: None, mounts: None, ..pod })
        }
        ContentChange::Budgets(change) => {
            change.apply_to(&mut cluster.contents.budgets);
            (None, false)
        }
        change => {
            // Its pods may have come before it.
            let claim = match &change {
                ContentChange::Volumes(Change::All(_)) => Some(None),
                ContentChange::Volumes(Change::Put((_, Some(volume)))) if volume.is_found_by_mounts() => {
                    volume.claim.clone().map(Some)
                }
                _ => None,
            };
            match &change {
                ContentChange::Volumes(Change::Put((name, None)) | Change::Gone((name, None))) => {
                    cluster.forget_released_volume(name);
                }
                ContentChange::Volumes(Change::Gone((name, _))) => cluster.remember_deleted_volume(name),
                ContentChange::Volumes(Change::Put((name, Some(volume)))) => {
                    cluster.remember_data_nodes(name, volume)
                }
                ContentChange::Volumes(Change::All(all)) => {
                    for (name, volume) in all {
                        volume.iter().for_each(|volume| cluster.remember_data_nodes(name, volume));
                    }
                }
                _ => {}
            }
            let is_news = change.apply_to(&mut cluster.contents.storage);
            if let Some(claim) = claim.filter(|_| is_news) {
                cluster.remember_mounts(claim.as_ref());
            }
            cluster.nodes_version += u64::from(is_news);
            (is_news.then_some(Wake::Waiting), is_news)
        }
    }
}

fn put_pod(
    cluster: &mut ClusterState,
    NodePod { name, node, traits, mounts, .. }: NodePod,
) -> (Option<Wake>, bool) {
    let has_new_traits = cluster.contents.pods.get(&node).and_then(|pods| pods.get(&name)) != traits.as_ref();
    let earlier = cluster.contents.mounts.get(&node).and_then(|pods| pods.get(&name));
    if earlier != mounts.as_ref() && earlier.into_iter().chain(&mounts).any(|it| cluster.writes_to_node(it)) {
        cluster.contents.seen.last_pod_news = clock::now();
    }
    let has_new_mounts = cluster.put_mounts(&node, &name, mounts);
    match traits {
        Some(traits) => cluster.put_pod(BoundPod { name, node: node.clone(), traits }),
        None => cluster.remove_pod(&node, &name),
    }
    if has_new_mounts {
        return (Some(Wake::Waiting), true);
    }
    let is_drained = has_new_traits && cluster.nodes.get(&node).is_some_and(|node| node.cordoned);
    (group_of(&node).filter(|_| is_drained), false)
}
