//! What the API shows of each record.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    autoscale::{NodeNote, Outcome},
    model::{
        Bytes, Caller, Conditions, Deferred, Definition, Failure, Group, GroupName, InstallationId,
        MachineType, MachineTypeName, Orphan, Phase, ProviderKind, Role, Steps, Token, UsualTimes, Vm,
        VmName, Wait, ZoneMode, ZoneName,
    },
    plan::{HoldView, VmImpact},
    service::{ClusterSummary, Page, Request, ZoneSummary},
};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page.
    #[schema(required)]
    pub next: Option<String>,
}

impl<T> List<T> {
    pub fn of<R>(page: Page<R>, view: impl Fn(R) -> T) -> Self {
        Self { items: page.items.into_iter().map(view).collect(), next: page.next }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = NodeGroup)]
pub struct GroupView {
    #[serde(flatten)]
    pub definition: Definition,
    pub status: GroupStatus,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub target_size: u32,
    pub ready: u32,
    /// Parked VMs.
    pub warm: u32,
    pub out_of_date: u32,
    pub paused: bool,
    /// It was made for pending pods, and is deleted once it stays empty.
    pub provisioned: bool,
    /// It has a `cloudInit` that this caller may not read.
    pub cloud_init_hidden: bool,
    /// In the reply to an edit, a resize or a roll, also to a dry run: the VMs that are to be replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Vec<VmName>>,
    /// As `replaces`: the VMs that this change takes away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removes: Option<Vec<VmName>>,
    /// In the reply to a dry run: what the change does to each VM, what would be lost, and what holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Vec<VmImpact>>,
    /// A webhook's scale-down that waits out the cool-down.
    pub deferred: Option<Deferred>,
    /// Seconds that each step of a join has lately taken.
    pub usual_times: UsualTimes,
    /// The same for VMs from the warm pool.
    pub usual_resume: UsualTimes,
    /// Grows with every change that a caller makes. It is the `ETag`.
    pub generation: u64,
    pub created_at: Timestamp,
    pub conditions: Conditions,
}

impl GroupView {
    pub fn new(mut group: Group, caller: &Caller) -> Self {
        let cloud_init_hidden = group.definition.cloud_init.take_if(|_| !caller.is(Role::Admin)).is_some();
        let Group {
            definition,
            target,
            ready,
            warm,
            out_of_date,
            paused,
            provisioned,
            generation,
            created_at,
            usual_times,
            usual_resume,
            deferred,
            conditions,
            ..
        } = group;
        Self {
            definition,
            status: GroupStatus {
                target_size: target,
                ready,
                warm,
                out_of_date,
                paused,
                provisioned,
                cloud_init_hidden,
                replaces: None,
                removes: None,
                impact: None,
                deferred,
                usual_times,
                usual_resume,
                generation,
                created_at,
                conditions,
            },
        }
    }
}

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

pub(super) fn impact_of(request: &Request) -> Option<Vec<VmImpact>> {
    request.impact().map(|impact| impact.vms.clone())
}

impl VmView {
    pub(super) fn after(vm: Vm, request: &Request) -> Self {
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

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Zone)]
pub struct ZoneView {
    pub name: ZoneName,
    pub provider: ProviderKind,
    pub mode: ZoneMode,
    pub image: Option<String>,
    /// Machines that exist or are being made, and what they hold.
    pub vms: u64,
    pub cpus: u64,
    pub memory: Bytes,
    pub max_memory: Option<Bytes>,
    /// What the host could still give, where its provider tells.
    pub free_memory: Option<Bytes>,
    pub max_launches: u32,
    pub conditions: Conditions,
    pub orphans: Vec<Orphan>,
    /// Machines with another installation's mark. They are never deleted, and can be adopted.
    #[serde(default)]
    pub foreign: Vec<Orphan>,
    /// In the reply to a dry run: what the change does to each VM, what would be lost, and what holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Vec<VmImpact>>,
}

impl From<ZoneSummary> for ZoneView {
    fn from(zone: ZoneSummary) -> Self {
        Self {
            name: zone.name,
            provider: zone.settings.provider,
            mode: zone.mode,
            image: zone.settings.image,
            vms: zone.usage.held.nodes,
            cpus: zone.usage.held.cpus,
            memory: zone.usage.held.memory,
            max_memory: zone.settings.max_memory,
            free_memory: zone.free_memory,
            max_launches: zone.settings.max_launches,
            conditions: zone.conditions,
            orphans: zone.orphans,
            foreign: zone.foreign,
            impact: None,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Cluster)]
pub struct ClusterView {
    /// The part of each VM's name that marks it as this nodeherd's.
    pub installation: InstallationId,
    pub version: Option<String>,
    /// Where VMs join.
    pub endpoint: Option<String>,
    /// All Nodes, also those that nodeherd did not make.
    pub nodes: usize,
    pub conditions: Conditions,
}

impl From<ClusterSummary> for ClusterView {
    fn from(cluster: ClusterSummary) -> Self {
        Self {
            installation: cluster.installation,
            version: cluster.info.as_ref().map(|info| info.version.to_string()),
            endpoint: cluster.info.and_then(|info| Some(info.join.ok()?.endpoint)),
            nodes: cluster.nodes,
            conditions: cluster.conditions,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = MachineType)]
pub struct MachineTypeView {
    pub name: MachineTypeName,
    pub cpus: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    pub resources: BTreeMap<String, u64>,
    pub price_per_hour: Option<f64>,
}

impl From<(MachineTypeName, MachineType)> for MachineTypeView {
    fn from((name, machine): (MachineTypeName, MachineType)) -> Self {
        let MachineType { cpus, memory, disk, resources, price_per_hour, .. } = machine;
        Self { name, cpus, memory, disk, resources, price_per_hour }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub details: Token,
    /// The secret. It is shown this once.
    pub token: String,
    /// Such as a group that does not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// Append it to the service's URL. It works once, within 15 minutes.
    pub path: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PendingPod)]
pub struct PendingPodView {
    /// `namespace/name`.
    pub name: String,
    pub reason: Outcome,
    pub message: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = KeptNode)]
pub struct KeptNodeView {
    pub name: VmName,
    pub group: GroupName,
    /// Requests over allocatable, without DaemonSet and static pods.
    pub utilization: f64,
    pub reason: String,
    pub message: String,
    /// The pods and claims that keep it.
    #[serde(default)]
    pub holds: Vec<HoldView>,
}

impl From<&NodeNote> for KeptNodeView {
    fn from(NodeNote { vm, group, utilization, keep }: &NodeNote) -> Self {
        let reason = <&str>::from(keep).into();
        Self {
            name: vm.clone(),
            group: group.clone(),
            utilization: *utilization,
            reason,
            message: keep.to_string(),
            holds: Vec::new(),
        }
    }
}
