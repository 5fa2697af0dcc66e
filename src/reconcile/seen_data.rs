//! Stores the signs of data that the watches show, and forgets one only once it is proven void.
//!
//! The cluster has a copy, because a restore takes from the database what was seen since its backup.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::{
    Reconciler,
    calls::{CLUSTER_CALL_LIMIT, on_cluster},
    wake::Wake,
};
use crate::{
    cluster::{EntryChanges, OwnMap, OwnerState},
    model::{Failure, FailureCode, HostPath, Owner, Proof, Seen, VmName},
};

const SHORTEST_REST: Duration = Duration::from_millis(100);
/// A look goes through every node, so it takes at most one part in this many of the time.
const REST_FACTOR: u32 = 20;
const LOOK_INTERVAL: Duration = Duration::from_secs(3);
/// After a node's outage, its storage system has this long to record it again.
const RETURN_TIME: Duration = Duration::from_mins(5);

type Entries = BTreeMap<VmName, BTreeSet<Seen>>;

/// Since when the workload or resource behind each sign has been gone. `kubectl replace --force` and a reinstall bring it back.
#[derive(Default)]
struct Absences(BTreeMap<(VmName, Seen), Instant>);

impl Absences {
    fn has_lasted(&mut self, node: &VmName, seen: &Seen, grace: Duration) -> bool {
        self.0.entry((node.clone(), seen.clone())).or_insert_with(Instant::now).elapsed() >= grace
    }

    fn end(&mut self, node: &VmName, seen: &Seen) {
        self.0.remove(&(node.clone(), seen.clone()));
    }

    fn keep_only(&mut self, unshown: &[(VmName, Seen, Proof)]) {
        let unshown: BTreeSet<_> = unshown.iter().map(|(node, seen, _)| (node, seen)).collect();
        self.0.retain(|(node, seen), _| unshown.contains(&(node, seen)));
    }
}

impl Reconciler {
    pub(super) async fn recall_seen_data(&self) -> Result<(), Failure> {
        let mut entries = self.store.read().await?.seen_data().await?;
        if let Some(name) = &self.catalog.installation_name {
            let copy = on_cluster(CLUSTER_CALL_LIMIT, self.cluster.read_map(OwnMap::Data)).await?;
            let read = |(key, text): (&String, &String)| {
                let node = key.strip_prefix(name.as_str())?.strip_prefix('.')?;
                Some((node.into(), serde_json::from_str(text).ok()?))
            };
            entries.extend(copy.iter().filter_map(read));
        }
        self.observed.update(|view| {
            for (node, all) in entries {
                all.into_iter().for_each(|seen| view.cluster.remember(&node, seen));
            }
        });
        Ok(())
    }

    /// Side by side, so that a slow lookup holds up no write.
    pub(super) async fn keep_seen_data(self: Arc<Self>) {
        tokio::join!(self.store_seen_data(), self.forget_void_data());
    }

    async fn store_seen_data(&self) {
        let mut news = self.observed.read().data_news.subscribe();
        let (mut unsaved, mut uncopied) = (Entries::new(), Entries::new());
        loop {
            let started = Instant::now();
            let changes = self.observed.update(|view| {
                if !view.cluster.reach.is_up() {
                    return Entries::new();
                }
                view.cluster.remember_nodes();
                view.cluster.contents.seen.take_changes()
            });
            let rest = SHORTEST_REST.max(started.elapsed() * REST_FACTOR);
            unsaved.extend(changes.clone());
            uncopied.extend(changes);
            let results = [self.save_entries(&mut unsaved).await, self.copy_entries(&mut uncopied).await];
            if let Some(failure) = results.into_iter().find_map(Result::err) {
                tracing::warn!(%failure, "cannot store what was seen on the nodes; trying again");
                news.mark_changed();
                sleep(LOOK_INTERVAL).await;
            }
            sleep(rest).await;
            news.changed().await.ok();
        }
    }

    async fn save_entries(&self, entries: &mut Entries) -> Result<(), Failure> {
        if !entries.is_empty() {
            let mut tx = self.store.write().await?;
            tx.save_seen_data(entries).await?;
            tx.commit().await?;
        }
        entries.clear();
        Ok(())
    }

    async fn copy_entries(&self, entries: &mut Entries) -> Result<(), Failure> {
        if let Some(name) = self.catalog.installation_name.as_ref().filter(|_| !entries.is_empty()) {
            let entry = |(node, seen): (&VmName, &BTreeSet<Seen>)| {
                // There can be one of these for each pair of a node and a volume, and a ConfigMap holds only 1 MiB.
                let seen: Vec<_> = seen.iter().filter(|seen| !matches!(seen, Seen::Matched(_))).collect();
                (format!("{name}.{node}"), (!seen.is_empty()).then(|| serde_json::json!(seen).to_string()))
            };
            let changes: EntryChanges =
                entries.iter().filter(|(node, _)| node.origin().is_some()).map(entry).collect();
            let patch = on_cluster(CLUSTER_CALL_LIMIT, self.cluster.patch_map(OwnMap::Data, &changes));
            self.store.while_leading(pin!(patch)).await?;
        }
        entries.clear();
        Ok(())
    }

    async fn forget_void_data(&self) {
        let mut news = self.observed.read().data_news.subscribe();
        let mut down_at: HashMap<VmName, Instant> = HashMap::new();
        let mut owners: HashMap<Owner, Instant> = HashMap::new();
        let mut absences = Absences::default();
        loop {
            let started = Instant::now();
            let unshown = {
                let cluster = &self.observed.read().cluster;
                let is_down =
                    |node: &&VmName| !cluster.nodes.get(node).is_some_and(|node| node.ready.is_true());
                let with_signs =
                    cluster.contents.seen.all().map(|(node, _)| node).filter(|_| cluster.reach.is_up());
                down_at.extend(with_signs.filter(is_down).map(|node| (node.clone(), started)));
                if cluster.reach.is_up() { cluster.unshown() } else { Vec::new() }
            };
            down_at.retain(|_, at| *at + RETURN_TIME > started);
            owners.retain(|_, at| *at + LOOK_INTERVAL > started);
            absences.keep_only(&unshown);
            let mut by_owner: BTreeMap<&Owner, Vec<_>> = BTreeMap::new();
            for (node, seen, proof) in &unshown {
                match proof {
                    Proof::None => self.forget_if_unshown(node, seen),
                    Proof::NodeReady => {
                        let is_over = absences.has_lasted(node, seen, self.catalog.timeouts.orphan_grace);
                        if is_over && !down_at.contains_key(node) && self.is_ready_now(node).await {
                            self.forget_if_unshown(node, seen);
                        }
                    }
                    Proof::OwnerGone(owner) => by_owner.entry(owner).or_default().push((node, seen)),
                }
            }
            let mut unread = self.observed.read().cluster.contents.seen.unread_owners.clone();
            unread.retain(|owner, _| by_owner.contains_key(owner));
            for (owner, signs) in by_owner {
                if owners.contains_key(owner) {
                    continue;
                }
                owners.insert(owner.clone(), started);
                match self.follow_owner(owner, &signs, &mut absences).await {
                    Err(failure) if failure.code == FailureCode::ClusterForbidden => {
                        unread.insert(owner.clone(), failure.message)
                    }
                    _ => unread.remove(owner),
                };
            }
            self.note_unread_owners(unread);
            sleep(SHORTEST_REST.max(started.elapsed() * REST_FACTOR).min(CLUSTER_CALL_LIMIT)).await;
            if unshown.is_empty() {
                news.changed().await.ok();
            } else {
                timeout(LOOK_INTERVAL, news.changed()).await.ok();
            }
        }
    }

    /// The watch may be behind.
    async fn is_ready_now(&self, node: &VmName) -> bool {
        let fresh = on_cluster(CLUSTER_CALL_LIMIT, self.cluster.read_node(node)).await;
        fresh.is_ok_and(|fresh| fresh.is_some_and(|fresh| fresh.node.ready.is_true()))
    }

    async fn follow_owner(
        &self,
        owner: &Owner,
        signs: &[(&VmName, &Seen)],
        absences: &mut Absences,
    ) -> Result<(), Failure> {
        let state = on_cluster(CLUSTER_CALL_LIMIT, self.cluster.read_owner(owner)).await?;
        for (node, seen) in signs {
            match (&state, seen) {
                (OwnerState::PartOf(parent), Seen::HostPath(HostPath { path, .. })) => {
                    let lasting = Seen::HostPath(HostPath { owner: parent.clone(), path: path.clone() });
                    self.observed.update(|view| view.cluster.remember(node, lasting));
                    self.forget_if_unshown(node, seen);
                }
                (OwnerState::Gone, _) => {
                    if absences.has_lasted(node, seen, self.catalog.timeouts.orphan_grace) {
                        self.forget_if_unshown(node, seen);
                    }
                }
                _ => absences.end(node, seen),
            }
        }
        Ok(())
    }

    /// The cluster may show the sign again by now.
    fn forget_if_unshown(&self, node: &VmName, seen: &Seen) {
        self.observed.update(|view| {
            if !view.cluster.shows(node, seen) {
                view.cluster.forget(node, seen);
                view.data_news.send_replace(());
            }
        });
        self.waker.wake(Wake::Waiting);
    }

    fn note_unread_owners(&self, unread: HashMap<Owner, String>) {
        if unread != self.observed.read().cluster.contents.seen.unread_owners {
            self.observed.update(|view| {
                view.cluster.contents.seen.unread_owners = unread;
                view.cluster.nodes_version += 1;
            });
            self.waker.wake(Wake::Waiting);
        }
    }
}
