//! A VM.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{Conditions, Failure, GroupName, MachineTypeName, Phase, Steps, Vm, VmName, Wait, ZoneName},
    plan::VmImpact,
    service::Request,
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Vm)]
pub struct VmView {
    pub name: VmName,
    pub group: GroupName,
    /// It can still change while the VM is `Pending`.
    pub zone: ZoneName,
    pub machine_type: MachineTypeName,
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
    pub conditions: Conditions,
    pub steps: Steps,
    /// Why the VM was given up, or else why the last call for it failed.
    pub failure: Option<Failure>,
    /// In the reply to a dry run: what the change does to each VM, what would be lost, and what holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Vec<VmImpact>>,
}

pub(crate) fn impact_of(request: &Request) -> Option<Vec<VmImpact>> {
    request.impact().map(|impact| impact.vms.clone())
}

impl VmView {
    pub(crate) fn after(vm: Vm, request: &Request) -> Self {
        Self { impact: impact_of(request), ..vm.into() }
    }
}

impl From<Vm> for VmView {
    fn from(vm: Vm) -> Self {
        Self {
            in_pool: vm.spare.is_some(),
            resumed: vm.is_resumed(),
            seconds_to_ready: vm.seconds_to_ready(),
            name: vm.name,
            group: vm.group,
            zone: vm.zone,
            machine_type: vm.machine_type,
            provider_id: vm.provider_id,
            address: vm.address,
            phase: vm.phase,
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
