//! The calls that take something away. Each begins with a fresh look at the Node, whatever the watches show.

use std::collections::BTreeMap;

use super::Reconciler;
use crate::{
    model::{
        ClusterState, Definition, Disks, DrainMode, DrainProgress, Evidence, Failure, FailureCode, FreshNode,
        MachineState, Node, Storage, Together, Vm, VmName,
    },
    plan::{self, Action, NoRoom, Round},
    reconcile::observed::View,
};

impl Reconciler {
    pub(super) async fn drain(
        &self,
        group: &Definition,
        vm: &Vm,
        mode: DrainMode,
        no_room: NoRoom,
    ) -> Result<DrainProgress, Failure> {
        let mut round = self.next_round(group, vm, mode, None).await?;
        if let Some(edit) = round.edit.take() {
            self.cluster.edit_node(&vm.name, &edit).await?;
            // A pod may have come between the look and the cordon.
            let mut cordoned = vm.clone();
            cordoned.met_pods.take_if(|_| edit.cordon.is_some());
            round = self.next_round(group, &cordoned, mode, None).await?;
        }
        self.evict(vm, &group.drain, mode, no_room, &mut round).await?;
        Ok(round.into_progress())
    }

    pub(super) async fn read_node(&self, group: &Definition, vm: &Vm) -> Result<DrainProgress, Failure> {
        Ok(self.next_round(group, vm, DrainMode::LetPodsFinish, None).await?.progress)
    }

    /// What speaks against a call that cannot be undone, if anything does.
    pub(super) async fn last_look(
        &self,
        group: &Definition,
        vm: &Vm,
        action: &Action,
    ) -> Result<Option<DrainProgress>, Failure> {
        let storage = self.cluster.read_storage().await?;
        self.check_owners(&vm.name).await?;
        if *action == Action::DeleteMachine {
            self.check_other_ways(vm, &storage).await?;
        }
        let round = self.next_round(group, vm, DrainMode::LetPodsFinish, Some(&storage)).await?;
        let takes_node_as_dead = *action == Action::DeleteNode || vm.is_stopping_for_repair();
        let is_clear = if takes_node_as_dead { !round.progress.is_node_ready } else { round.is_clear };
        Ok((!is_clear).then_some(round.progress))
    }

    /// The watch may be behind on a node that is to keep a volume within reach.
    async fn check_other_ways(&self, vm: &Vm, storage: &Storage) -> Result<(), Failure> {
        let others: BTreeMap<_, Node> = {
            let (cluster, none) = (&self.observed.read().cluster, &Together::new());
            let shared = cluster
                .nodes
                .get(&vm.name)
                .into_iter()
                .flat_map(|node| ClusterState::shared_volumes(node, storage));
            let ways = shared.filter_map(|volume| {
                cluster.other_ways_to(volume, &vm.name, none).min_by_key(|node| &node.name)
            });
            ways.map(|node| (node.name.clone(), node.clone())).collect()
        };
        for (name, watched) in others {
            let is_alike = |fresh: FreshNode| fresh.node.serves() && fresh.node.labels == watched.labels;
            let is_unchanged = self.cluster.read_node(&name).await?.is_some_and(is_alike);
            if !is_unchanged || self.has_lost_its_machine(&name).await? {
                let why = format!("node {name}, which was to reach its volume, has just changed");
                return Err(FailureCode::ClusterCallFailed.because(why));
            }
        }
        Ok(())
    }

    /// A machine's Node stays Ready for most of a minute after that.
    async fn has_lost_its_machine(&self, node: &VmName) -> Result<bool, Failure> {
        let record = self.store.read().await?.vm(node).await?;
        let Some(zone) = record.and_then(|vm| self.zones.get(&vm.zone)) else { return Ok(false) };
        let inventory = zone.provider.list().await?;
        Ok(!(inventory.machines.contains_key(node) || inventory.foreign.contains_key(node)))
    }

    /// Listing every volume is too much for each round of a drain, so without `storage` the watch's are taken.
    async fn next_round(
        &self,
        group: &Definition,
        vm: &Vm,
        mode: DrainMode,
        storage: Option<&Storage>,
    ) -> Result<Round, Failure> {
        let asked_at = self.observed.update(View::now);
        let fresh = self.cluster.read_node(&vm.name).await?;
        let now = self.observed.update(View::now);
        let view = self.observed.read();
        if !view.cluster.blind.has_seen_since(asked_at) && mode != DrainMode::Force {
            return Err(FailureCode::ClusterUnreachable.because("the cluster was out of sight meanwhile"));
        }
        let evidence = Evidence {
            node: fresh.as_ref().map(|fresh| &fresh.node),
            mounts: fresh.iter().flat_map(|fresh| &fresh.mounts).collect(),
            storage: storage.unwrap_or(&view.cluster.contents.storage),
        };
        let data = view.cluster.data_on(Disks::of(vm, group), &evidence, &Together::new());
        Ok(plan::next_round(vm, group, mode, fresh.as_ref(), data, MachineState::of(vm, &view.zones), now))
    }
}
