//! Decides when a sign of data that the cluster no longer shows may be forgotten.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use crate::model::{ClusterState, HostPath, Owner, OwnerSpec, OwnerState, Proof, Seen, VmName};

/// A workload is read again after this time.
pub(crate) const LOOK_INTERVAL: Duration = Duration::from_secs(3);
/// After a node's outage, its storage system has this long to record it again.
const RETURN_TIME: Duration = Duration::from_mins(5);

pub(crate) type Sign = (VmName, Seen);
type Owners = BTreeMap<Owner, BTreeSet<Sign>>;

#[derive(Debug, PartialEq)]
pub(crate) enum ForgetStep {
    Forget(Sign),
    /// The Node must be read afresh first, because its watch may be behind.
    ForgetIfReady(Sign),
    /// The second is the same path under the workload that outlasts the first's owner.
    Replace(Sign, Seen),
}

/// The clocks behind those decisions. They start anew with the process, which only makes a node stay longer.
pub(crate) struct Forgetting {
    /// How long something must stay away. `kubectl replace --force` and a reinstall bring it back sooner.
    grace: Duration,
    /// The signs that the cluster no longer shows.
    unshown: BTreeMap<Sign, Unshown>,
    /// The signs of Jobs and ReplicaSets whose parents have yet to be read. One that is deleted can no longer name its own.
    unplaced: BTreeSet<Sign>,
    placed: BTreeSet<Sign>,
    last_down: HashMap<VmName, Instant>,
    last_read: HashMap<Owner, Instant>,
}

struct Unshown {
    proof: Proof,
    /// Since when the volume, the workload or the resource behind it has been gone.
    gone_since: Option<Instant>,
}

impl Unshown {
    /// Notes that it is gone, and tells whether it has been for all of `grace`.
    fn stays_gone(&mut self, now: Instant, grace: Duration) -> bool {
        now >= *self.gone_since.get_or_insert(now) + grace
    }
}

/// A guess gives way to the word of an operator who pins the workload to other nodes.
///
/// A pin from before the guess was not made to answer it. An annotation only hides the guess, because it may be corrected.
fn is_ruled_out((node, seen): &Sign, spec: &OwnerSpec, cluster: &ClusterState) -> bool {
    let Some((_, earlier_pin)) = seen.guess() else { return false };
    spec.data_nodes.is_empty()
        && spec.pin != *earlier_pin
        && spec.pin.as_ref().is_some_and(|pin| cluster.leaves_out(pin, node))
}

impl Forgetting {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            unshown: BTreeMap::new(),
            unplaced: BTreeSet::new(),
            placed: BTreeSet::new(),
            last_down: HashMap::new(),
            last_read: HashMap::new(),
        }
    }

    /// Whether nothing waits for time to pass.
    pub fn is_idle(&self) -> bool {
        self.unshown.is_empty() && self.unplaced.is_empty()
    }

    /// Time in which the cluster is out of sight does not count.
    pub fn look(&mut self, cluster: &ClusterState, now: Instant) -> Vec<ForgetStep> {
        let before = std::mem::take(&mut self.unshown);
        self.unplaced.clear();
        if !cluster.reach.is_up() {
            return Vec::new();
        }
        self.note_outages(cluster, now);
        self.find_unplaced(cluster);
        let mut steps = Vec::new();
        for (node, seen, proof) in cluster.unshown() {
            let sign = (node, seen);
            let gone_since = before.get(&sign).and_then(|it| it.gone_since);
            let mut unshown = Unshown { proof, gone_since };
            match unshown.proof {
                Proof::None => steps.push(ForgetStep::Forget(sign.clone())),
                Proof::StaysGone => {
                    if unshown.stays_gone(now, self.grace) {
                        steps.push(ForgetStep::Forget(sign.clone()));
                    }
                }
                Proof::NodeReady => {
                    if unshown.stays_gone(now, self.grace) && !self.last_down.contains_key(&sign.0) {
                        steps.push(ForgetStep::ForgetIfReady(sign.clone()));
                    }
                }
                Proof::OwnerGone => {}
            }
            self.unshown.insert(sign, unshown);
        }
        steps
    }

    fn find_unplaced(&mut self, cluster: &ClusterState) {
        let placed = std::mem::take(&mut self.placed);
        let may_have_parent = |seen: &&Seen| seen.host_path().is_some_and(|it| it.owner.may_have_parent());
        for (node, all) in cluster.contents.seen.all() {
            for sign in all.iter().filter(may_have_parent).map(|seen| (node.clone(), seen.clone())) {
                let set = if placed.contains(&sign) { &mut self.placed } else { &mut self.unplaced };
                set.insert(sign);
            }
        }
    }

    fn note_outages(&mut self, cluster: &ClusterState, now: Instant) {
        let is_down = |node: &&VmName| !cluster.nodes.get(node).is_some_and(|node| node.ready.is_true());
        let down = cluster.contents.seen.all().map(|(node, _)| node).filter(is_down);
        self.last_down.extend(down.map(|node| (node.clone(), now)));
        self.last_down.retain(|_, at| *at + RETURN_TIME > now);
    }

    /// The workloads that have no pod where they once wrote, or whose parents are unknown, each with its signs.
    pub fn owners(&self) -> Owners {
        let idle = self.unshown.iter().filter(|(_, unshown)| unshown.proof == Proof::OwnerGone);
        let mut owners = Owners::new();
        for sign in idle.map(|(sign, _)| sign).chain(&self.unplaced) {
            if let Some(owner) = sign.1.owner() {
                owners.entry(owner.clone()).or_default().insert(sign.clone());
            }
        }
        owners
    }

    /// Gives those of [`Self::owners`] that are to be read now.
    pub fn take_due(&mut self, mut due: Owners, now: Instant) -> Owners {
        self.last_read.retain(|_, at| *at + LOOK_INTERVAL > now);
        due.retain(|owner, _| !self.last_read.contains_key(owner));
        self.last_read.extend(due.keys().map(|owner| (owner.clone(), now)));
        due
    }

    /// Takes in what has become of the owner of this sign.
    pub fn hear(
        &mut self,
        sign: Sign,
        state: &OwnerState,
        cluster: &ClusterState,
        now: Instant,
    ) -> Option<ForgetStep> {
        self.placed.extend(self.unplaced.take(&sign));
        if let (OwnerState::PartOf(parent), Some(host_path)) = (state, sign.1.host_path()) {
            let path = HostPath { owner: parent.clone(), path: host_path.path.clone() };
            let lasting = match sign.1.guess() {
                Some((_, pin)) => Seen::UnseenHostPath(path, pin.clone()),
                None => Seen::HostPath(path),
            };
            return Some(ForgetStep::Replace(sign, lasting));
        }
        let unshown = self.unshown.get_mut(&sign)?;
        let is_void = match state {
            OwnerState::Gone if unshown.proof == Proof::OwnerGone => unshown.stays_gone(now, self.grace),
            OwnerState::Exists(spec) if is_ruled_out(&sign, spec, cluster) => true,
            _ => {
                unshown.gone_since = None;
                false
            }
        };
        is_void.then_some(ForgetStep::Forget(sign))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FailureCode, Mounts, Node, Reach, Registration, StorageKind, Verdict};

    const GRACE: Duration = Duration::from_mins(1);

    fn cluster_with(seen: Seen) -> (ClusterState, Sign) {
        let name = VmName::from("web-bcdfgh-bbbbbbbb");
        let mut cluster = ClusterState { reach: Reach::Up, ..ClusterState::default() };
        let node = Node::awaiting_kubelet(&name, &Registration::default());
        cluster.nodes.insert(name.clone(), Node { ready: Verdict::holds("Ready"), ..node });
        cluster.remember(&name, seen.clone());
        (cluster, (name, seen))
    }

    #[test]
    fn a_volume_must_stay_gone_for_a_whole_grace_in_sight() {
        let (mut cluster, sign) = cluster_with(Seen::Needed("pv".into(), jiff::Timestamp::UNIX_EPOCH));
        let (mut forgetting, start) = (Forgetting::new(GRACE), Instant::now());
        assert_eq!(forgetting.look(&cluster, start), []);
        cluster.reach = Reach::Down(FailureCode::ClusterUnreachable.because("it is down"));
        assert_eq!(forgetting.look(&cluster, start + GRACE), []);
        cluster.reach = Reach::Up;
        assert_eq!(forgetting.look(&cluster, start + GRACE * 2), []);
        assert_eq!(forgetting.look(&cluster, start + GRACE * 3), [ForgetStep::Forget(sign)]);
    }

    #[test]
    fn a_storage_system_has_time_to_record_a_node_again_after_its_outage() {
        let (mut cluster, sign) = cluster_with(Seen::Storage(StorageKind::LinstorSatellite));
        let (mut forgetting, start) = (Forgetting::new(GRACE), Instant::now());
        let nodes = std::mem::take(&mut cluster.nodes);
        assert_eq!(forgetting.look(&cluster, start), []);
        cluster.nodes = nodes;
        assert_eq!(forgetting.look(&cluster, start + GRACE), []);
        assert_eq!(forgetting.look(&cluster, start + RETURN_TIME), [ForgetStep::ForgetIfReady(sign)]);
    }

    #[test]
    fn a_workload_that_comes_back_starts_the_grace_anew() {
        let owner = Owner {
            api_version: "apps/v1".into(),
            kind: "Deployment".into(),
            namespace: "a".into(),
            name: "db".into(),
        };
        let (cluster, sign) = cluster_with(Seen::HostPath(HostPath { owner, path: "/srv".into() }));
        let (mut forgetting, start) = (Forgetting::new(GRACE), Instant::now());
        let mut hear = |state, graces| {
            assert_eq!(forgetting.look(&cluster, start + GRACE * graces), []);
            forgetting.hear(sign.clone(), &state, &cluster, start + GRACE * graces)
        };
        assert_eq!(hear(OwnerState::Gone, 0), None);
        assert_eq!(hear(OwnerState::Exists(Default::default()), 1), None);
        assert_eq!(hear(OwnerState::Gone, 2), None);
        assert_eq!(hear(OwnerState::Gone, 3), Some(ForgetStep::Forget(sign)));
    }

    #[test]
    fn only_a_later_pin_to_other_nodes_that_exist_rules_a_guess_out() {
        let owner = Owner {
            api_version: "apps/v1".into(),
            kind: "Deployment".into(),
            namespace: "a".into(),
            name: "db".into(),
        };
        let set = |names: &[&str]| names.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
        let (mut cluster, sign) = cluster_with(Seen::UnseenHostPath(
            HostPath { owner, path: "/srv".into() },
            Some(set(&["earlier"])),
        ));
        for name in ["earlier", "other"].map(VmName::from) {
            cluster.nodes.insert(name.clone(), Node::awaiting_kubelet(&name, &Registration::default()));
        }
        for (pin, annotated, expected) in [
            (&["other"][..], &[][..], true),
            (&["earlier"], &[], false),
            (&["earlier"], &["earlier"], false),
            (&["other"], &[sign.0.as_str()], false),
            (&["other", "mistyped"], &[], false),
            (&["other", sign.0.as_str()], &[], false),
        ] {
            let spec = OwnerSpec { pin: Some(set(pin)), data_nodes: set(annotated), ..Default::default() };
            assert_eq!(is_ruled_out(&sign, &spec, &cluster), expected, "{pin:?} {annotated:?}");
        }
    }

    #[test]
    fn a_jobs_parent_is_read_once_while_its_pod_is_there() {
        let path_of = |kind: &str| {
            let owner = Owner {
                api_version: "batch/v1".into(),
                kind: kind.into(),
                namespace: "a".into(),
                name: "b".into(),
            };
            HostPath { owner, path: "/srv".into() }
        };
        let (mut cluster, sign) = cluster_with(Seen::HostPath(path_of("Job")));
        let mounts = Mounts { host_paths: vec![path_of("Job")], ..Mounts::default() };
        cluster.put_mounts(&sign.0, "a/b-1", Some(mounts));
        let (mut forgetting, start) = (Forgetting::new(GRACE), Instant::now());
        forgetting.look(&cluster, start);
        assert_eq!(forgetting.take_due(forgetting.owners(), start).len(), 1);
        let step =
            forgetting.hear(sign.clone(), &OwnerState::PartOf(path_of("CronJob").owner), &cluster, start);
        assert_eq!(step, Some(ForgetStep::Replace(sign, Seen::HostPath(path_of("CronJob")))));
        forgetting.look(&cluster, start + GRACE);
        assert!(forgetting.is_idle());
    }
}
