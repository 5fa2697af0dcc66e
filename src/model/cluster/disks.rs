//! Finds the data on a node. A node has data unless nodeherd can tell that it has none.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;

use crate::model::{
    ClusterState, Data, Definition, Group, HOST_LABEL, Mounts, Node, OwnerState, Phase, ScaledBy, Seen,
    Storage, StorageKind, Tie, Vm, VmName, Volume, VolumeFate, Volumes, ZONE_LABEL, ZoneLabel,
};

/// A machine whose disks are in question, with what is known of it from outside the cluster.
#[derive(Clone, Copy)]
pub(crate) struct Disks<'a> {
    pub name: &'a VmName,
    /// Pods may have run on it. On any other machine, only what shows counts as data.
    pub has_served: bool,
    pub has_data_disks: bool,
    /// A volume that is tied by one of these labels needs the node even while no pod uses it.
    pub host_labels: &'static [&'static str],
}

impl<'a> Disks<'a> {
    pub fn of_node(name: &'a VmName) -> Self {
        Self { name, has_served: true, has_data_disks: false, host_labels: &[] }
    }

    pub fn of(vm: &'a Vm, group: &Definition) -> Self {
        let host_labels: &[&str] = match (group.scaled_by, vm.zone_label) {
            // The volume's next pod brings a node to its host.
            (ScaledBy::PendingPods, _) => &[],
            (_, ZoneLabel::Host) => &[HOST_LABEL, ZONE_LABEL],
            _ => &[HOST_LABEL],
        };
        Self { name: &vm.name, has_served: vm.has_served(), has_data_disks: vm.has_data_disks(), host_labels }
    }
}

/// What the cluster shows of one node, by the watches or by a fresh read.
pub(crate) struct Evidence<'a> {
    pub node: Option<&'a Node>,
    pub mounts: Vec<&'a Mounts>,
    pub storage: &'a Storage,
}

/// The nodes that are about to leave, beyond those that [`ClusterState::leaving`] has.
pub(crate) type Together = HashSet<VmName>;

pub(crate) fn leaving_together(vms: &[Vm]) -> Together {
    let is_to_leave = |vm: &&Vm| vm.is_leaving() || vm.is_scaling_down() || vm.proposal().is_some();
    vms.iter()
        .filter(|vm| vm.joined && vm.holds_machine)
        .filter(is_to_leave)
        .map(|vm| vm.name.clone())
        .collect()
}

impl Group {
    /// Without a surge, no successor can come first. So one old node of each zone waits for the last turn, and the others
    /// may count on it.
    pub(crate) fn leaving_together(&self, vms: &[Vm]) -> Together {
        let mut together = leaving_together(vms);
        if self.surge() == 0 {
            let waiting = vms.iter().filter(|vm| vm.phase() == Phase::Ready && vm.proposal().is_some());
            let last_by_zone: BTreeMap<_, _> = waiting.map(|vm| (&vm.zone, &vm.name)).collect();
            last_by_zone.into_values().for_each(|name| _ = together.remove(name));
        }
        together
    }
}

impl ClusterState {
    pub(crate) fn evidence(&self, node: &VmName) -> Evidence<'_> {
        let mounts = self.contents.mounts.get(node).into_iter().flat_map(BTreeMap::values);
        Evidence { node: self.nodes.get(node), mounts: mounts.collect(), storage: &self.contents.storage }
    }

    pub(crate) fn data_on(&self, disks: Disks, evidence: &Evidence, together: &Together) -> Vec<Data> {
        let (seen, systems) = (&self.contents.seen, &evidence.storage.systems);
        let volumes = self.ties(disks, evidence, together);
        let tied: HashSet<_> = volumes.iter().map(|(name, ..)| *name).collect();
        let volume = |(name, volume, tie): (&String, &Volume, Tie)| Data::Volume {
            name: name.clone(),
            claim: volume.bound_claim(),
            tie,
        };
        let mut data: Vec<_> = volumes.into_iter().map(volume).collect();

        let is_ready = evidence.node.is_some_and(|node| node.ready.is_true());
        let live = evidence.mounts.iter().filter(|mounts| is_ready || !mounts.is_terminating);
        // Each path comes with whether a pod was seen to mount it here.
        let mut host_paths: BTreeMap<_, _> =
            live.flat_map(|mounts| &mounts.host_paths).map(|it| (it, true)).collect();
        let mut former_volumes = BTreeMap::new();
        let on_node = systems.on(disks.name, evidence.node.map(|node| &node.labels));
        let mut storage: BTreeMap<_, _> =
            on_node.into_iter().map(|(kind, name)| (kind, Some(name))).collect();
        let mut is_protected = evidence.node.is_some_and(|node| node.is_protected);
        let mut has_data_disks = disks.has_served && disks.has_data_disks;
        for seen in seen.on(disks.name) {
            match seen {
                Seen::DataDisks => has_data_disks = true,
                Seen::HostPath(host_path) => _ = host_paths.insert(host_path, true),
                Seen::UnseenHostPath(host_path, _) => _ = host_paths.entry(host_path).or_insert(false),
                Seen::Storage(kind) => _ = storage.entry(*kind).or_default(),
                Seen::RetainedSatellite => _ = storage.entry(StorageKind::LinstorSatellite).or_default(),
                Seen::Protected(uid) => is_protected |= evidence.node.is_none_or(|node| node.uid != *uid),
                // While a volume has that name, `ties` has judged these.
                Seen::Mounted(name, _) | Seen::Matched(name, _) | Seen::UnseenMount(name, ..)
                    if evidence.storage.volumes.get(name).is_some() => {}
                Seen::Mounted(name, made_at)
                | Seen::Matched(name, made_at)
                | Seen::Needed(name, made_at)
                | Seen::UnseenMount(name, made_at) => {
                    let fate = self.fate_of(name, *made_at, &evidence.storage.volumes);
                    former_volumes.extend(fate.filter(|_| !tied.contains(name)).map(|fate| (name, fate)));
                }
            }
        }
        data.extend(
            former_volumes.into_iter().map(|(name, fate)| Data::FormerVolume { name: name.clone(), fate }),
        );
        for (host_path, mut was_seen) in host_paths {
            let owner_state = match seen.owners.get(&host_path.owner) {
                Some(OwnerState::Exists(spec)) if spec.scratch_paths.contains(host_path) => continue,
                Some(OwnerState::Exists(spec))
                    if !was_seen && self.leaves_out(&spec.data_nodes, disks.name) =>
                {
                    continue;
                }
                Some(OwnerState::Exists(spec)) => {
                    was_seen |= spec.data_nodes.contains(disks.name.as_str());
                    None
                }
                state => state.cloned(),
            };
            data.push(Data::HostPath { host_path: host_path.clone(), was_seen, owner_state });
        }
        data.extend(storage.into_iter().map(|(kind, name)| Data::Storage { kind, name: name.cloned() }));
        if disks.has_served {
            let unread = systems.unread().iter();
            data.extend(unread.map(|(kind, why)| Data::UnreadStorage { kind: *kind, why: why.clone() }));
        }
        data.extend(has_data_disks.then_some(Data::ExtraDisks));
        data.extend(is_protected.then_some(Data::Protected));
        data
    }

    /// What has become of the volume that was made under this name at that time. `None` if it still exists.
    pub(super) fn fate_of(&self, name: &str, made_at: Timestamp, volumes: &Volumes) -> Option<VolumeFate> {
        let Some((_, volume)) = volumes.get(name) else { return Some(VolumeFate::Deleted) };
        if volume.created_at == made_at {
            None
        } else if self.nodes.values().any(|node| volume.matches(&node.name, &node.labels)) {
            Some(VolumeFate::MadeAnew)
        } else {
            Some(VolumeFate::MadeAnewNowhere)
        }
    }

    /// Whether a pod has shown on which disk the volume is. A mount of an earlier volume of that name counts while its
    /// node matches this one.
    pub(super) fn is_placed(&self, name: &str, volume: &Volume) -> bool {
        let matches = |node: &VmName| self.nodes.get(node).is_some_and(|it| volume.matches(node, &it.labels));
        let mut mounts = self.contents.seen.mounts_of(name);
        mounts.any(|(node, made_at)| made_at == volume.created_at || matches(node))
    }

    /// Whether an operator's list of the nodes that have some data leaves this node out. An unknown name may be mistyped.
    pub(crate) fn leaves_out(&self, names: &BTreeSet<String>, node: &VmName) -> bool {
        let is_other_node =
            |name: &String| name != node.as_str() && self.nodes.contains_key(&name.as_str().into());
        !names.is_empty() && names.iter().all(is_other_node)
    }

    /// A list of nodes that cannot reach the volume is a mistake too.
    fn is_said_to_be_elsewhere(&self, volume: &Volume, node: &VmName) -> bool {
        let mut named = volume.data_nodes.iter().filter_map(|name| self.nodes.get(&name.as_str().into()));
        self.leaves_out(&volume.data_nodes, node) && named.any(|it| volume.matches(&it.name, &it.labels))
    }

    /// One of each set of volumes that this node and certain others reach, and that no new node would.
    pub(crate) fn shared_volumes<'v>(node: &Node, storage: &'v Storage) -> impl Iterator<Item = &'v Volume> {
        let near = storage.volumes.alike_near(&node.name, Some(&node.labels)).map(|(first, _)| first);
        near.filter(|volume| {
            let is_elsewhere = !(volume.is_on_node_disk || volume.names_only(&node.name));
            is_elsewhere && !volume.is_tied_to_place() && volume.matches(&node.name, &node.labels)
        })
    }

    /// The other nodes that reach the volume. One counts only while it serves and stays, or two that leave together would
    /// each count on the other.
    pub(crate) fn other_ways_to(
        &self,
        volume: &Volume,
        node: &VmName,
        together: &Together,
    ) -> impl Iterator<Item = &Node> {
        let stays = |other: &VmName| {
            let in_group = other.origin().and_then(|(group, _)| self.leaving.get(&group));
            !together.contains(other) && in_group.is_none_or(|leaving| !leaving.contains(other))
        };
        self.nodes.values().filter(move |other| {
            other.name != *node
                && other.serves()
                && volume.matches(&other.name, &other.labels)
                && stays(&other.name)
        })
    }

    /// The volumes that need the node, by name.
    pub(super) fn ties<'v>(
        &self,
        disks: Disks,
        evidence: &Evidence<'v>,
        together: &Together,
    ) -> Vec<(&'v String, &'v Volume, Tie)> {
        let (name, volumes, seen) = (disks.name, &evidence.storage.volumes, &self.contents.seen);
        if volumes.is_empty() {
            return Vec::new();
        }
        let labels = evidence.node.map(|node| &node.labels);
        let has_no_other_way = |volume: &Volume| {
            volume.is_on_node_disk
                || volume.names_only(name)
                || self.other_ways_to(volume, name, together).next().is_none()
        };
        let matches = |volume: &Volume| match labels {
            Some(labels) if volume.is_tied_to_place() => {
                disks.host_labels.iter().any(|key| volume.asks_for(key, labels))
                    && volume.matches(name, labels)
            }
            Some(labels) => volume.matches(name, labels),
            None => volume.names(name),
        };
        let mut matching = volumes.near(name, labels, |volume| matches(volume) && has_no_other_way(volume));
        if labels.is_none() && disks.has_served {
            let may_match = |volume: &Volume| volume.may_match(name, |other| self.nodes.contains_key(other));
            matching
                .extend(volumes.all().filter(|(_, volume)| !volume.is_tied_to_place() && may_match(volume)));
        }
        let mut mounted = Vec::new();
        for mounts in &evidence.mounts {
            let is_needed = |volume: &Volume| volume.is_on_node_disk || mounts.end.is_none();
            mounted.extend(volumes.mounted_by(mounts).filter(|(_, volume)| is_needed(volume)));
        }
        let if_here =
            |volume: &str, made_at| volumes.get(volume).filter(|(_, it)| !it.has_moved_from(name, made_at));
        let mut unseen = Vec::new();
        for seen in seen.on(name) {
            match seen {
                Seen::Mounted(volume, made_at) => mounted.extend(if_here(volume, *made_at)),
                Seen::UnseenMount(volume, made_at) => unseen.extend(if_here(volume, *made_at)),
                Seen::Matched(volume, made_at) => matching.extend(if_here(volume, *made_at)),
                _ => {}
            }
        }

        let tie = |volume: &Volume| match labels {
            _ if volume.is_on_node_disk => Tie::Disk,
            _ if !volume.is_tied_to_place() => Tie::Nodes,
            Some(labels) if volume.names_host(labels) => Tie::Host,
            _ => Tie::Zone,
        };
        let mut ties = BTreeMap::new();
        for (volume_name, volume) in
            unseen.into_iter().filter(|(_, it)| !self.is_said_to_be_elsewhere(it, name))
        {
            ties.insert(volume_name, (volume, Tie::Unseen));
        }
        for (volume_name, volume) in matching {
            let is_named = volume.names_only(name);
            if is_named || (disks.has_served && !volume.is_on_node_disk) {
                ties.insert(volume_name, (volume, tie(volume)));
            } else if disks.has_served
                && !self.is_placed(volume_name, volume)
                && !self.is_said_to_be_elsewhere(volume, name)
            {
                ties.insert(volume_name, (volume, Tie::SomeDisk));
            }
        }
        mounted.extend(
            ties.iter()
                .map(|(key, (it, _))| (*key, *it))
                .filter(|(_, it)| it.data_nodes.contains(name.as_str())),
        );
        ties.extend(mounted.into_iter().map(|(name, volume)| (name, (volume, tie(volume)))));
        let is_lasting = |volume: &Volume| {
            volume.is_retained
                || volume.claim.as_ref().is_none_or(|it| !volumes.ephemeral_claims.contains(it))
        };
        ties.into_iter()
            .filter(|(_, (volume, _))| is_lasting(volume) && has_no_other_way(volume))
            .map(|(name, (volume, tie))| (name, volume, tie))
            .collect()
    }
}

#[cfg(test)]
mod tests;
