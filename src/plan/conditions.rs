//! The conditions that sum up each VM and their group.

use jiff::Timestamp;

use crate::model::{ClusterState, Drift, Group, Phase, Reach, StepName, Verdict, Vm, WaitReason};

pub fn summarize(group: &mut Group, vms: &mut [Vm], cluster: &ClusterState, now: Timestamp) {
    for vm in vms.iter_mut() {
        vm.conditions.set("VMRunning", vm_running(vm), now);
        vm.conditions.set("BootstrapSucceeded", bootstrap_succeeded(vm), now);
        vm.conditions.set("ModelUpdated", model_updated(vm), now);
        if let Some(verdict) = node_ready(vm, cluster) {
            vm.conditions.set("NodeReady", verdict, now);
        }
    }
    group.summarize(vms, now);
}

fn vm_running(vm: &Vm) -> Verdict {
    let never_booted = vm.steps.started_at(StepName::Boot).is_none() && !vm.joined && !vm.is_resumed();
    let reason = match (vm.phase, &vm.failure) {
        _ if vm.is_leaving() && vm.call_error.is_some() => "DeletionFailed",
        (_, Some(failure)) if never_booted => return Verdict::fails("VMProvisionFailed", &failure.message),
        (Phase::Pending, _)
            if vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::NoBootstrapData) =>
        {
            "WaitingForBootstrapData"
        }
        (Phase::Pending, _) => "WaitingForClusterInfrastructure",
        (Phase::Launching, _) if vm.steps.running() == Some(StepName::JoinToken) => "WaitingForBootstrapData",
        (Phase::Launching, _) => "VMCreating",
        (Phase::Stopping | Phase::Starting, _) => "VMUpdating",
        (Phase::Warm, _) => {
            return Verdict::fails("VMUpdating", "the VM is parked until a scale-up takes it");
        }
        (Phase::Stopped, _) => return Verdict::fails("VMUpdating", "the VM is stopped until it is started"),
        (Phase::Deleting | Phase::Deleted | Phase::Failed, _) => "VMDeleting",
        (Phase::Booting | Phase::Joining | Phase::Ready | Phase::NotReady | Phase::Draining, _) => {
            return Verdict::holds("Running");
        }
    };
    Verdict::fails(reason, vm.wait.as_ref().map_or("", |wait| &wait.message))
}

fn model_updated(vm: &Vm) -> Verdict {
    let out_of_date = |drift: &Drift| {
        Verdict::fails("ModelOutOfDate", format!("changed since its launch: {}", drift.changed.join(", ")))
    };
    vm.drift.as_ref().map_or(Verdict::holds("UpToDate"), out_of_date)
}

fn bootstrap_succeeded(vm: &Vm) -> Verdict {
    match (&vm.failure, vm.steps.running()) {
        (Some(failure), _) if failure.step.is_some() => Verdict::fails("BootstrapFailed", &failure.message),
        _ if vm.joined || vm.is_resumed() || vm.phase == Phase::Warm => Verdict::holds("Joined"),
        (_, Some(step)) => Verdict::fails("BootstrapInProgress", format!("at step {step}")),
        (_, None) => Verdict::fails("BootstrapFailed", "the VM was cancelled before it joined"),
    }
}

fn node_ready(vm: &Vm, cluster: &ClusterState) -> Option<Verdict> {
    Some(match (&cluster.reach, cluster.nodes.get(&vm.name)) {
        (Reach::Unknown, _) => return None,
        (Reach::Down(failure), _) => Verdict::unknown("ClusterUnreachable", &failure.message),
        (Reach::Up, Some(node)) if vm.phase != Phase::Deleted => node.ready.clone(),
        (Reach::Up, _) => Verdict::fails("NodeNotFound", "there is no Node of this name"),
    })
}
