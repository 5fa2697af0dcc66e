//! A VM.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{
        Approval, Bytes, Cause, Conditions, Departure, Failure, GroupName, HostName, MachineTypeName, Phase,
        Stage, Steps, Vm, VmName, Wait, WaitReason, ZoneName,
    },
    plan::VmImpact,
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Vm)]
pub struct VmView {
    pub name: VmName,
    pub group: GroupName,
    /// It can still change while the VM is `Pending`.
    pub zone: ZoneName,
    /// Once its zone has shown it, where the provider names hosts.
    #[serde(default)]
    pub host: Option<HostName>,
    /// Its ID at the provider, such as Proxmox's VM ID.
    #[serde(default)]
    pub machine_id: Option<String>,
    pub machine_type: MachineTypeName,
    /// What it has, or will be launched with.
    #[serde(default)]
    pub cpus: Option<u32>,
    #[serde(default)]
    pub memory: Option<Bytes>,
    /// What it was launched from.
    #[serde(default)]
    pub image: Option<String>,
    /// The checksum of that image's build, if nodeherd has fetched it.
    #[serde(default)]
    pub image_checksum: Option<String>,
    /// The version that it was launched with. It has a patch release only if its group asked for one.
    #[serde(default)]
    pub kubernetes_version: Option<String>,
    pub provider_id: String,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    pub phase: Phase,
    /// It is of the warm pool, and so does not count in the target.
    pub in_pool: bool,
    /// It was restored from the warm pool.
    pub resumed: bool,
    /// From the request that it serves to its first Ready.
    pub seconds_to_ready: Option<f64>,
    pub created_at: Timestamp,
    pub phase_since: Timestamp,
    pub wait: Option<Wait>,
    /// Why it is leaving, and how far that has got. A deleted VM keeps it.
    #[serde(default)]
    pub departure: Option<DepartureView>,
    pub conditions: Conditions,
    pub steps: Steps,
    /// Why the VM was given up, or else why the last call for it failed.
    pub failure: Option<Failure>,
    /// In the reply to a dry run: what the change does to each VM, what would be lost, and what holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Vec<VmImpact>>,
}

impl From<Vm> for VmView {
    fn from(vm: Vm) -> Self {
        Self {
            departure: vm.departure().map(|departure| DepartureView::of(departure, &vm)),
            phase: vm.phase(),
            cpus: vm.size().map(|size| size.cpus),
            memory: vm.size().map(|size| size.memory),
            in_pool: vm.is_of_pool(),
            resumed: vm.is_resumed(),
            seconds_to_ready: vm.seconds_to_ready(),
            image: vm.build.as_ref().and_then(|build| build.image.clone()),
            image_checksum: vm.image_build().map(|build| build.checksum.to_string()),
            kubernetes_version: vm.build.map(|build| build.kubernetes_version.to_string()),
            host: vm.host,
            machine_id: vm.machine_id.map(Into::into),
            name: vm.name,
            group: vm.group,
            zone: vm.zone,
            machine_type: vm.machine_type,
            provider_id: vm.provider_id,
            address: vm.address,
            created_at: vm.created_at,
            phase_since: vm.phase_since,
            wait: vm.wait,
            conditions: vm.conditions,
            steps: vm.steps,
            failure: vm.failure.or(vm.call_error),
            impact: None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Departure)]
pub struct DepartureView {
    pub cause: Cause,
    /// The cause, for people.
    pub message: String,
    pub stage: DepartureStage,
    /// When the cause was recorded.
    pub since: Timestamp,
    /// The VM that was launched to take its place or its pods.
    pub successor: Option<VmName>,
}

/// Up to `AwaitingSuccessor`, the node serves as any other does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum DepartureStage {
    Queued,
    AwaitingSuccessor,
    Cordoned,
    Draining,
    ShuttingDown,
    Deleting,
    Done,
}

impl DepartureView {
    pub(crate) fn of(departure: &Departure, vm: &Vm) -> Self {
        let awaits_pods = vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::PodNotEvictable);
        let stage = match departure.stage {
            Stage::Drain if vm.awaits(Approval::Confirmation) => DepartureStage::Queued,
            Stage::Drain if awaits_pods => DepartureStage::Cordoned,
            Stage::Queued => DepartureStage::Queued,
            Stage::AwaitSuccessor => DepartureStage::AwaitingSuccessor,
            Stage::Cordon | Stage::Cordoned => DepartureStage::Cordoned,
            Stage::Drain | Stage::Drained | Stage::LeaveLoadBalancers => DepartureStage::Draining,
            Stage::ShutDown | Stage::AwaitShutdown | Stage::PowerOff => DepartureStage::ShuttingDown,
            Stage::SaveLog | Stage::KeepForDebugging | Stage::DeleteMachine | Stage::DeleteNode => {
                DepartureStage::Deleting
            }
            Stage::Done => DepartureStage::Done,
        };
        let Departure { cause, since, successor, .. } = departure.clone();
        Self { cause, message: vm.why_it_leaves(), stage, since, successor }
    }
}
