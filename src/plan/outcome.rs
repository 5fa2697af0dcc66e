//! Takes the result of an outside call into the VM's record.

use std::time::Duration;

use super::{Action, Outcome, Reply, pass::Pass};
use crate::model::{
    EventReason, Failure, FailureCode, NodeEdit, Phase, Reach, Stage, StepName, Vm, WarmStage,
};

const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Between the rounds of a drain, and for the watch to show an edit.
const SETTLE_PAUSE: Duration = Duration::from_secs(1);

impl Pass<'_> {
    pub(super) fn record(&mut self, vm: &mut Vm, outcome: &Outcome) {
        match outcome.action {
            Action::Launch | Action::Start | Action::Park | Action::Resume => vm.powered_at = Some(self.now),
            Action::ReadLog => {
                vm.log_read_at = Some(self.now);
                // A log that cannot be had must not keep the machine alive.
                leave_stage(vm, Stage::SaveLog, Stage::KeepForDebugging);
            }
            _ => {}
        }
        match &outcome.result {
            Ok(reply) => self.record_success(vm, &outcome.action, reply),
            Err(failure) => self.record_failure(vm, &outcome.action, failure),
        }
    }

    fn record_success(&mut self, vm: &mut Vm, action: &Action, reply: &Reply) {
        // Why a start failed stays on show while the VM is Stopped.
        if vm.phase() != Phase::Stopped {
            vm.call_error = None;
        }
        if let Reply::Identified(id) = reply {
            vm.take_provider_id(id);
        }
        match (action, reply) {
            (Action::ReadNode, Reply::Drain(progress)) => {
                vm.retry_at = Some(self.now + SETTLE_PAUSE);
                self.record_node(vm, progress);
            }
            (Action::Drain(..), Reply::Drain(progress)) => {
                vm.retry_at = Some(self.now + SETTLE_PAUSE);
                self.record_drain(vm, progress);
            }
            (_, Reply::Drain(progress)) => {
                self.record_objection(vm, action, progress);
                let pause = if progress.blocked.is_empty() { SETTLE_PAUSE } else { RETRY_PAUSE };
                vm.retry_at = Some(self.now + pause);
            }
            (Action::CreateToken { .. }, _) => vm.steps.reach(StepName::Launch, self.now),
            (Action::Launch, _) if vm.phase() == Phase::Launching => vm.begin_boot(self.now),
            (Action::DeleteToken, _) => vm.token = None,
            (Action::Park, _) if vm.is_in_pool() && vm.warm_stage() == Some(WarmStage::Save) => {
                self.finish_parking(vm)
            }
            (Action::Resume, _) if vm.phase() == Phase::Launching => vm.await_readiness(self.now),
            (Action::DeleteNode, _) if vm.is_in_pool() && vm.warm_stage() == Some(WarmStage::DeleteNode) => {
                vm.enter_warm_stage(WarmStage::Save)
            }
            (Action::DeleteNode, _) if !vm.is_leaving() => vm.retry_at = Some(self.now + SETTLE_PAUSE),
            (Action::Start, _) => vm.note_switched_on(),
            (Action::EditNode(NodeEdit { cordon: Some(false), .. }), _) => {
                vm.retry_at = Some(self.now + SETTLE_PAUSE);
                self.record_uncordon(vm);
            }
            (Action::EditNode(_) | Action::PowerOff, _) => vm.retry_at = Some(self.now + SETTLE_PAUSE),
            (Action::ShutDown, _) => leave_stage(vm, Stage::ShutDown, Stage::AwaitShutdown),
            (Action::DeleteMachine, _) => {
                vm.released_at = Some(self.now);
                leave_stage(vm, Stage::DeleteMachine, Stage::DeleteNode);
            }
            (Action::DeleteNode, _) => leave_stage(vm, Stage::DeleteNode, Stage::Done),
            (_, Reply::Log(report)) => vm.take_report(report, self.now),
            (_, Reply::Done | Reply::Identified(_)) => {}
        }
    }

    fn record_failure(&mut self, vm: &mut Vm, action: &Action, failure: &Failure) {
        use FailureCode::{
            ClusterCallFailed, ClusterForbidden, ClusterUnreachable, LaunchTimeout, ProviderTimeout,
        };
        // A call that was in flight while nodeherd stood still has run out of time through no fault of its own.
        let is_late = matches!(failure.code, ClusterUnreachable | LaunchTimeout | ProviderTimeout);
        if is_late && self.world.cluster.reach == Reach::Unknown {
            vm.retry_at = Some(self.now + SETTLE_PAUSE);
            return;
        }
        let is_from_cluster =
            matches!(failure.code, ClusterUnreachable | ClusterForbidden | ClusterCallFailed);
        match action {
            Action::CreateToken { .. } | Action::Launch => {
                if failure.code == ClusterForbidden {
                    vm.token = None;
                }
                if vm.phase() == Phase::Launching {
                    self.fail(vm, failure.clone());
                }
            }
            Action::Resume if vm.phase() == Phase::Launching => {
                self.fail(vm, FailureCode::ResumeFailed.because(&failure.message))
            }
            Action::ReadLog => {}
            Action::DeleteToken => {
                // A refusal must not hold the VM for ever. An outage is waited out, as our clock may be ahead.
                let is_refused = failure.code != ClusterUnreachable;
                vm.token.take_if(|token| is_refused && token.expires_at <= self.now);
                vm.token.iter_mut().for_each(|token| token.retry_at = Some(self.now + pause_after(failure)));
                self.note_error(vm, action, failure);
            }
            Action::ShutDown if !is_from_cluster => {
                self.note_error(vm, action, failure);
                leave_stage(vm, Stage::ShutDown, Stage::PowerOff);
            }
            Action::Start if vm.phase() == Phase::Starting => {
                vm.fail_to_start(failure.code == FailureCode::VmVanished, self.now);
                self.note_error(vm, action, failure);
            }
            Action::DeleteMachine if failure.code == FailureCode::NameTaken => {
                self.note_error(vm, action, failure);
                leave_stage(vm, Stage::DeleteMachine, Stage::DeleteNode);
            }
            _ => {
                self.note_error(vm, action, failure);
                vm.retry_at = Some(self.now + pause_after(failure));
            }
        }
    }

    fn note_error(&mut self, vm: &mut Vm, action: &Action, failure: &Failure) {
        if vm.call_error.as_ref().is_none_or(|earlier| earlier.code != failure.code) {
            self.warn(
                vm,
                EventReason::Failure(failure.code),
                format!("{action} failed: {}", failure.message),
            );
        }
        vm.call_error = Some(failure.clone());
    }
}

/// No call is made while the watches show an outage. A longer pause could miss each gap between outages that recur.
fn pause_after(failure: &Failure) -> Duration {
    if failure.code == FailureCode::ClusterUnreachable { SETTLE_PAUSE } else { RETRY_PAUSE }
}

/// A reply counts only for the stage that asked for it.
fn leave_stage(vm: &mut Vm, stage: Stage, next: Stage) {
    if vm.stage() == Some(stage) {
        vm.enter_stage(next);
    }
}
