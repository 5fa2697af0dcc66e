//! The pods and local volumes on the simulation's nodes. They object to being lost.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    cluster::{Change, ContentChange},
    model::{
        BoundPod, GroupName, HOSTNAME_LABEL, LocalVolumes, PodTraits, TiedVolume, VmName, Workload,
        selector::{Operator, Requirement, Selector},
        symbol,
    },
    system::clock,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodKind {
    Plain,
    /// Its budget allows no eviction.
    Guarded,
    Job,
}

#[derive(Default)]
pub struct Tenants {
    /// A node has one pod at most.
    pub pods: BTreeMap<VmName, PodKind>,
    /// The nodes that have a bound volume on their disk.
    pub volumes: BTreeSet<VmName>,
    pub watch: VecDeque<ContentChange>,
    /// An admin has asked for their removal by force.
    pub may_lose_volume: BTreeSet<VmName>,
    /// Someone has asked for them to go or stop, so their jobs get no time to finish.
    pub asked_to_go: BTreeSet<VmName>,
    /// The earliest at which `drain.deadline` can have begun for each.
    pub due_since: BTreeMap<VmName, Timestamp>,
    /// For how long nodeherd has been frozen since then.
    pub frozen_for: BTreeMap<VmName, Duration>,
    /// Of each group that has ever had one.
    pub deadlines: BTreeMap<GroupName, Duration>,
}

pub fn pod_on(node: &VmName, kind: PodKind) -> BoundPod {
    let workload = Workload { name: format!("default/on-{node}"), node: node.clone(), is_pinned: false };
    let traits = PodTraits {
        runs_to_completion: kind == PodKind::Job,
        ..(*BoundPod::from(workload.clone()).traits).clone()
    };
    BoundPod { workload, traits: traits.into() }
}

fn volume_on(node: &VmName) -> (String, Option<TiedVolume>) {
    let rule = Requirement::one(symbol(HOSTNAME_LABEL), Operator::In, symbol(node.as_str()));
    let (claim, terms) = (format!("default/data-on-{node}"), vec![Selector([rule].into())]);
    (node.to_string(), Some(TiedVolume { claim, terms, is_on_node_disk: true }))
}

impl Tenants {
    pub fn start_pod(&mut self, node: &VmName, kind: PodKind) {
        self.pods.insert(node.clone(), kind);
        self.watch.push_back(ContentChange::Pods(Change::Put(pod_on(node, kind))));
    }

    pub fn end_pod(&mut self, node: &VmName) {
        self.watch
            .extend(self.pods.remove(node).map(|kind| ContentChange::Pods(Change::Gone(pod_on(node, kind)))));
    }

    pub fn bind_volume(&mut self, node: &VmName) {
        self.volumes.insert(node.clone());
        self.watch.push_back(ContentChange::Volumes(Change::Put(volume_on(node))));
    }

    pub fn delete_volume(&mut self, node: &VmName) {
        self.watch
            .extend(self.volumes.take(node).map(|_| ContentChange::Volumes(Change::Gone(volume_on(node)))));
    }

    /// What a person would do for the groups to come right.
    pub fn make_way(&mut self) {
        self.volumes.clone().iter().for_each(|node| self.delete_volume(node));
        let holding = self.pods.clone().into_iter().filter(|(_, kind)| *kind != PodKind::Plain);
        holding.for_each(|(node, _)| self.end_pod(&node));
    }

    pub fn local_volumes(&self) -> LocalVolumes {
        let mut volumes = LocalVolumes::default();
        volumes.put_all(self.volumes.iter().map(volume_on));
        volumes
    }

    pub fn list_anew(&mut self) -> [ContentChange; 2] {
        self.watch.clear();
        [
            ContentChange::Pods(Change::All(
                self.pods.iter().map(|(node, kind)| pod_on(node, *kind)).collect(),
            )),
            ContentChange::Volumes(Change::All(self.volumes.iter().map(volume_on).collect())),
        ]
    }

    pub fn check_disk_may_go(&self, name: &VmName) {
        assert!(
            !self.volumes.contains(name) || self.may_lose_volume.contains(name),
            "rule 10: {name} was deleted with a volume on it"
        );
    }

    pub fn check_pod_may_go(&self, name: &VmName) {
        let deadline = || {
            let frozen_for = self.frozen_for.get(name).copied().unwrap_or_default();
            Some(*self.due_since.get(name)? + *self.deadlines.get(&name.origin()?.0)? + frozen_for)
        };
        assert!(
            self.pods.get(name) != Some(&PodKind::Job)
                || self.asked_to_go.contains(name)
                || deadline().is_some_and(|deadline| clock::now() >= deadline),
            "rule 11: the job on {name} was evicted before its deadline"
        );
    }
}
