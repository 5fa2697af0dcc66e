//! The calls that take something away. Each begins with a fresh look at the Node, whatever the watches show.

use super::Reconciler;
use crate::{
    model::{
        Definition, DrainMode, DrainProgress, Failure, FailureCode, LocalVolumes, NodeEdit, Removal,
        Sighting, Vm, VmName,
    },
    plan::{self, Action, Round},
    reconcile::observed::View,
};

impl Reconciler {
    pub(super) async fn drain(
        &self,
        group: &Definition,
        vm: &Vm,
        mode: DrainMode,
    ) -> Result<DrainProgress, Failure> {
        let mut round = self.next_round(group, vm, None).await?;
        if vm.drain_mode().is_none() {
            return Ok(round.progress);
        }
        if round.cordons {
            self.cluster.edit_node(&vm.name, &NodeEdit { cordon: Some(true), ..NodeEdit::default() }).await?;
            // A pod may have come between the look and the cordon.
            round = self.next_round(group, &Vm { met_pods: None, ..vm.clone() }, None).await?;
        }
        if !round.evicts.is_empty() {
            let mode = mode.max(DrainMode::Evict);
            let evictions = self.cluster.evict(&vm.name, &round.evicts, mode, &why_drained(vm)).await?;
            round.take(evictions);
        }
        Ok(round.into_progress())
    }

    /// What speaks against a call that cannot be undone, if anything does.
    pub(super) async fn last_look(
        &self,
        group: &Definition,
        vm: &Vm,
        action: &Action,
    ) -> Result<Option<DrainProgress>, Failure> {
        let volumes = self.cluster.read_volumes().await?;
        let round = self.next_round(group, vm, Some(&volumes)).await?;
        let takes_node_as_dead = *action == Action::DeleteNode || vm.is_restarting;
        let is_clear = if takes_node_as_dead { !round.progress.is_node_ready } else { round.is_clear };
        Ok((!is_clear).then_some(round.progress))
    }

    /// Listing every volume is too much for each round of a drain, so without `volumes` the watch's are taken.
    async fn next_round(
        &self,
        group: &Definition,
        vm: &Vm,
        volumes: Option<&LocalVolumes>,
    ) -> Result<Round, Failure> {
        let asked_at = self.observed.update(View::now);
        let fresh = self.cluster.read_node(&vm.name).await?;
        let now = self.observed.update(View::now);
        let view = self.observed.read();
        if !view.cluster.blind.has_seen_since(asked_at) && vm.drain_mode() != Some(DrainMode::Force) {
            return Err(FailureCode::ClusterUnreachable.because("the cluster was out of sight meanwhile"));
        }
        let node = fresh.as_ref().map(|fresh| &fresh.node);
        let volumes = volumes.unwrap_or(&view.cluster.contents.volumes).only_on(
            &vm.name,
            &vm.seen_volumes,
            node,
            &view.cluster.nodes,
        );
        Ok(plan::next_round(vm, &group.drain, fresh.as_ref(), volumes, Sighting::of(vm, &view.zones), now))
    }

    /// Whether an orphan is as unused as the watches say.
    pub(super) async fn is_abandoned(&self, name: &VmName) -> Result<bool, Failure> {
        let volumes = self.cluster.read_volumes().await?;
        let node = self.cluster.read_node(name).await?;
        Ok(node.is_none() && volumes.only_on(name, &[], None, &self.observed.read().cluster.nodes).is_empty())
    }
}

fn why_drained(vm: &Vm) -> String {
    match (&vm.failure, vm.replace, &vm.removal) {
        (Some(failure), ..) => format!("the node has failed with {}", failure.code),
        (_, Some(why), Some(Removal { off_target: false, .. })) => {
            format!("the node is being replaced, as {why}")
        }
        (.., Some(_)) => "the node is being removed".into(),
        _ if vm.reclaim.is_some() => "the node is underused, and its pods fit elsewhere".into(),
        _ => "the node is being stopped".into(),
    }
}
