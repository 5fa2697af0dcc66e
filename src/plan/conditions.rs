//! The conditions that sum up each VM and their group.

use jiff::Timestamp;

use crate::model::{
    ClusterState, ConditionReason, ConditionType, Drift, Group, Phase, Reach, StepName, Verdict, Vm,
    WaitReason,
};

pub fn summarize(group: &mut Group, vms: &mut [Vm], cluster: &ClusterState, now: Timestamp) {
    for vm in vms.iter_mut() {
        vm.conditions.report(ConditionType::VMRunning, vm_running(vm), now);
        vm.conditions.report(ConditionType::BootstrapSucceeded, bootstrap_succeeded(vm), now);
        vm.conditions.report(ConditionType::ModelUpdated, model_updated(vm), now);
        if let Some(verdict) = node_ready(vm, cluster) {
            vm.conditions.report(ConditionType::NodeReady, verdict, now);
        }
    }
    group.summarize(vms, now);
}

fn vm_running(vm: &Vm) -> Verdict {
    let never_booted = vm.steps.started_at(StepName::Boot).is_none() && !vm.joined && !vm.is_resumed();
    let reason = match (vm.phase(), &vm.failure) {
        _ if vm.is_leaving() && vm.call_error.is_some() => ConditionReason::DeletionFailed,
        (_, Some(failure)) if never_booted => {
            return ConditionReason::VMProvisionFailed.fails(&failure.message);
        }
        (Phase::Pending, _)
            if vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::NoBootstrapData) =>
        {
            ConditionReason::WaitingForBootstrapData
        }
        (Phase::Pending, _) => ConditionReason::WaitingForClusterInfrastructure,
        (Phase::Launching, _) if vm.steps.running() == Some(StepName::JoinToken) => {
            ConditionReason::WaitingForBootstrapData
        }
        (Phase::Launching, _) => ConditionReason::VMCreating,
        (Phase::Stopping | Phase::Starting, _) => ConditionReason::VMUpdating,
        (Phase::Warm, _) => {
            return ConditionReason::VMUpdating.fails("the VM is parked until a scale-up takes it");
        }
        (Phase::Stopped, _) => {
            return ConditionReason::VMUpdating.fails("the VM is stopped until it is started");
        }
        (Phase::Deleting | Phase::Deleted | Phase::Failed, _) => ConditionReason::VMDeleting,
        (Phase::Booting | Phase::Joining | Phase::Ready | Phase::NotReady | Phase::Draining, _) => {
            return ConditionReason::Running.holds();
        }
    };
    reason.fails(vm.wait.as_ref().map_or("", |wait| &wait.message))
}

fn model_updated(vm: &Vm) -> Verdict {
    let out_of_date = |drift: &Drift| {
        ConditionReason::ModelOutOfDate
            .fails(format!("changed since its launch: {}", drift.changed.join(", ")))
    };
    vm.drift.as_ref().map_or(ConditionReason::UpToDate.holds(), out_of_date)
}

fn bootstrap_succeeded(vm: &Vm) -> Verdict {
    match (&vm.failure, vm.steps.running()) {
        (Some(failure), _) if failure.step.is_some() => {
            ConditionReason::BootstrapFailed.fails(&failure.message)
        }
        _ if vm.joined || vm.is_resumed() || vm.phase() == Phase::Warm => ConditionReason::Joined.holds(),
        (_, Some(step)) => ConditionReason::BootstrapInProgress.fails(format!("at step {step}")),
        (_, None) => ConditionReason::BootstrapFailed.fails("the VM was cancelled before it joined"),
    }
}

fn node_ready(vm: &Vm, cluster: &ClusterState) -> Option<Verdict> {
    Some(match (&cluster.reach, cluster.nodes.get(&vm.name)) {
        (Reach::Unknown, _) => return None,
        (Reach::Down(failure), _) => ConditionReason::ClusterUnreachable.unknown(&failure.message),
        (Reach::Up, Some(node)) if vm.phase() != Phase::Deleted => node.ready.clone(),
        (Reach::Up, _) => ConditionReason::NodeNotFound.fails("there is no Node of this name"),
    })
}
