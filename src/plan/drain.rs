//! Empties a node before its VM is stopped or removed.

use super::{
    Action,
    pass::{Pass, Sighting},
};
use crate::model::*;

impl Pass<'_> {
    /// Tells whether the drain is over.
    pub(super) fn drain(&mut self, vm: &mut Vm) -> bool {
        let Some(mode) = vm.drain_mode() else { return true };
        let cluster_is_up = self.world.cluster.reach.is_up();
        let node_is_ready = cluster_is_up && self.node(vm).is_some_and(|node| node.ready.is_true());
        match self.sighting(vm) {
            Sighting::Off => return true,
            // A Ready Node says that the machine runs, wherever it has gone.
            Sighting::Gone if !node_is_ready => return true,
            _ if vm.joined && !node_is_ready => self.watch_zone(vm),
            _ => {}
        }
        let waiting_for = vm.wait.as_ref().map(|wait| (wait.reason, wait.message.clone()));
        if mode == DrainMode::Force {
            let limit = self.timeouts.forced_drain;
            if self.wait(vm, WaitReason::ForcedDrain, "deleting the pods, whatever their budgets", limit) {
                return true;
            }
        } else if !self.has_cluster(vm) {
            return false;
        } else {
            // The last round of the drain said what it waits for.
            match waiting_for {
                Some((WaitReason::VolumesAttached, message)) => {
                    if self.wait(vm, WaitReason::VolumesAttached, &message, self.timeouts.volume_detach) {
                        self.warn(vm, "VolumesStillAttached", format!("gave up {message}"));
                        return true;
                    }
                }
                Some((reason @ (WaitReason::Draining | WaitReason::DrainBlocked), message)) => {
                    self.stall(vm, reason, message);
                }
                _ => self.stall(vm, WaitReason::Draining, "cordoning the node and evicting its pods".into()),
            }
        }
        if cluster_is_up {
            self.act(vm, Action::Drain(mode));
        }
        false
    }

    pub(super) fn record_drain(&mut self, vm: &mut Vm, progress: &DrainProgress) {
        let Some(mode) = vm.drain_mode() else { return };
        let force = mode == DrainMode::Force;
        let DrainProgress { leaving, blocked, attached_volumes } = progress;
        if leaving.is_empty() && blocked.is_empty() && (attached_volumes.is_empty() || force) {
            if vm.is_spare() {
                return vm.enter_spare_stage(SpareStage::Quiesce);
            }
            return match (vm.is_active(), &mut vm.reclaim) {
                (true, Some(reclaim)) => reclaim.stage = ReclaimStage::Drained,
                (true, None) => vm.enter_stop_stage(StopStage::ShutDown),
                (false, _) => vm.enter_stage(RemovalStage::SaveLog),
            };
        }
        if force {
            return;
        }
        if !blocked.is_empty() {
            let message = first_few(blocked, "; ");
            if vm.wait.as_ref().is_none_or(|wait| wait.reason != WaitReason::DrainBlocked) {
                self.warn(vm, "DrainBlocked", &message);
            }
            self.stall(vm, WaitReason::DrainBlocked, message);
        } else if !leaving.is_empty() {
            self.stall(
                vm,
                WaitReason::Draining,
                format!("waiting for pods to end: {}", first_few(leaving, ", ")),
            );
        } else {
            let message = format!("waiting for volumes to detach: {}", first_few(attached_volumes, ", "));
            self.wait(vm, WaitReason::VolumesAttached, message, self.timeouts.volume_detach);
        }
    }
}

fn first_few(items: &[String], separator: &str) -> String {
    const SHOWN: usize = 5;
    let shown = items[..items.len().min(SHOWN)].join(separator);
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}
