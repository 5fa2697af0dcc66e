//! From the decision to remove a VM until nothing of it is left.

use super::{
    Action,
    pass::{Pass, Sighting},
};
use crate::model::{RemovalStage::*, *};

impl Pass<'_> {
    pub(super) fn advance_removal(&mut self, vm: &mut Vm) {
        while let Some(removal) = vm.removal.clone() {
            if removal.stage > Drain && vm.phase == Phase::Draining {
                vm.enter(Phase::Deleting, self.now);
            }
            match self.work_on(vm, &removal) {
                Some(next) => vm.enter_stage(next),
                None => return,
            }
        }
    }

    /// Works on the current stage, and gives the next one if it is over.
    fn work_on(&mut self, vm: &mut Vm, removal: &Removal) -> Option<RemovalStage> {
        let is_down = matches!(self.sighting(vm), Sighting::Off | Sighting::Gone);
        match removal.stage {
            Drain if self.drain(vm, removal.force) => return Some(SaveLog),
            Drain => {}
            SaveLog if vm.failure.is_none() || vm.reports_itself => return Some(ShutDown),
            SaveLog => self.call_zone(vm, Action::ReadLog, "saving the guest's log"),
            // A guest that never joined has nothing to lose.
            ShutDown if !vm.joined || is_down => return Some(DeleteMachine),
            ShutDown => self.call_zone(vm, Action::ShutDown, "asking the guest to shut down"),
            AwaitShutdown => {
                self.watch_zone(vm);
                let limit = self.timeouts.shutdown;
                if is_down
                    || self.wait(vm, WaitReason::ShuttingDown, "waiting for the guest to power off", limit)
                {
                    return Some(DeleteMachine);
                }
            }
            DeleteMachine => self.call_zone(vm, Action::DeleteMachine, "deleting the machine and its disks"),
            DeleteNode if self.has_cluster(vm) => {
                self.wait_on_call(vm, "deleting the Node");
                self.act(vm, Action::DeleteNode);
            }
            DeleteNode => {}
            Done => self.finish(vm, removal),
        }
        None
    }

    /// Tells whether the drain is over.
    fn drain(&mut self, vm: &mut Vm, force: bool) -> bool {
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
        if force {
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
            self.act(vm, Action::Drain { force });
        }
        false
    }

    pub(super) fn record_drain(&mut self, vm: &mut Vm, progress: &DrainProgress) {
        let Some(removal) = vm.removal.clone().filter(|removal| removal.stage == Drain) else { return };
        let DrainProgress { leaving, blocked, attached_volumes } = progress;
        if leaving.is_empty() && blocked.is_empty() && (attached_volumes.is_empty() || removal.force) {
            return vm.enter_stage(SaveLog);
        }
        if removal.force {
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

    fn call_zone(&mut self, vm: &mut Vm, action: Action, doing: &str) {
        if self.has_zone(vm) {
            self.wait_on_call(vm, doing);
            self.act(vm, action);
        }
    }

    fn wait_on_call(&mut self, vm: &mut Vm, doing: &str) {
        let trouble = vm.call_error.as_ref().map(|error| format!(" failed and will be tried again: {error}"));
        self.stall(vm, WaitReason::Deleting, format!("{doing}{}", trouble.unwrap_or_default()));
    }

    fn finish(&mut self, vm: &mut Vm, removal: &Removal) {
        if vm.token.is_some() || self.is_busy(vm) {
            if self.has_cluster(vm) {
                self.wait_on_call(vm, "deleting the join token");
                self.release_token(vm);
            }
            return;
        }
        vm.static_address = None;
        if vm.phase == Phase::Failed && !removal.off_target && !self.group.deleting {
            let backoff = self.group.backoff.get(&vm.zone).map(|backoff| backoff.until);
            let until = backoff.unwrap_or_default().max(vm.phase_since + self.timeouts.backoff);
            let message = "nothing is left of the VM; it stays listed until the next try";
            if !self.wait_until(vm, WaitReason::FailureOnShow, message, until) {
                return;
            }
        }
        vm.enter(Phase::Deleted, self.now);
        self.tell(vm, "Deleted", "the machine, its disks, its token and its Node are gone");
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
