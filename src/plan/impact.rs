//! What is to become of a group's VMs as things stand. A dry run shows how a change alters that.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{cheapest_to_lose, neighbours::spot_for_successor, pick_surplus, replacement::no_other_zone};
use crate::model::{
    Approval, ClusterState, Data, Departure, Effect, Fleet, Group, Hold, Removal, RemovalStage, Sighting,
    Starter, Together, Vm, VmName, ZoneName, ZoneState, count,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum VmFate {
    Remove,
    Replace,
    Stop,
    Forget,
}

/// What a change does to one VM. Pods and claims are given as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmImpact {
    pub name: VmName,
    pub fate: VmFate,
    /// Something holds it, so it goes on serving for now and nothing on it is touched.
    pub stays: bool,
    /// It happens once the group is resumed.
    pub awaits_resume: bool,
    /// False while the cluster is unreachable. The lists are empty then.
    pub is_known: bool,
    /// The pods that are told to go.
    pub evicts: Vec<String>,
    /// Those of them that run to completion, or are annotated not to be evicted.
    pub interrupts: Vec<String>,
    /// The claims whose data is destroyed with the VM.
    pub destroys: Vec<String>,
    /// The data without a claim that is destroyed with it, in words: a `hostPath`, a replica or `data_disks`.
    #[serde(default)]
    pub also_destroys: Vec<String>,
    pub holds: Vec<HoldView>,
}

/// Something that keeps a node from leaving now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Hold)]
pub struct HoldView {
    /// Such as `LocalVolume`, `RunsToCompletion` or `Budget`.
    pub reason: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

impl HoldView {
    pub(crate) fn of(hold: &Hold) -> Self {
        Self {
            reason: hold.reason().into(),
            message: hold.to_string(),
            pod: hold.pod().map(Into::into),
            claim: if let Hold::Data(data) = hold { data.claim().cloned() } else { None },
        }
    }
}

/// One entry for each VM that is leaving or stopping, or is due to.
pub(crate) fn foresee<'v>(
    group: &Group,
    vms: &'v [Vm],
    others_leaving: &Together,
    cluster: &ClusterState,
    zones: &BTreeMap<ZoneName, ZoneState>,
    fleet: &Fleet,
    now: Timestamp,
) -> Vec<(&'v Vm, VmImpact)> {
    let (free, held) = surplus(group, vms, cluster, zones, now);
    let mut together = group.leaving_together(vms);
    together.extend(free.iter().map(|index| &vms[*index].name).chain(others_leaving).cloned());
    let surplus: HashSet<_> = free.into_iter().chain(held).collect();
    let is_known = cluster.reach.is_up();
    let next_window = group.disruption_room(0, now).err().map(|held| HoldView {
        reason: "Disruption".into(),
        message: format!("its replacement waits {}", held.why),
        pod: None,
        claim: None,
    });
    let impact = |(index, vm): (usize, &'v Vm)| {
        let mut occupants = cluster.occupants(&group.definition, vm, Sighting::of(vm, zones), &together);
        let (fate, why) = match &vm.removal {
            Some(Removal { stage: RemovalStage::DeleteNode, .. }) if vm.released_at.is_none() => {
                (VmFate::Forget, Departure::Forced)
            }
            Some(_) if vm.was_launched() && !vm.holds_machine => return None,
            Some(_) if vm.may_recover() && vm.starter == Starter::Caller => return None,
            Some(Removal { off_target: true, .. }) => (VmFate::Remove, vm.departure(occupants.life)),
            Some(_) => (VmFate::Replace, vm.departure(occupants.life)),
            None if group.deleting => (VmFate::Remove, Departure::Request),
            None if surplus.contains(&index) && group.removals_asked > 0 => {
                (VmFate::Remove, Departure::Resize)
            }
            None if surplus.contains(&index) => (VmFate::Remove, Departure::Replacement),
            None if vm.stop.is_some() && !vm.is_restarting => (VmFate::Stop, vm.departure(occupants.life)),
            None if vm.is_due_for_replacement() => (VmFate::Replace, vm.replacement_departure()),
            None => return None,
        };
        let is_overdue = why == Departure::Replacement && vm.finish_by(group).is_some_and(|end| end <= now);
        let why = if is_overdue { Departure::Resize } else { why };
        if !is_known {
            occupants.pods.clear();
            occupants.data.clear();
        }
        let answer = occupants.assess(why, &group.definition.drain, now);
        let is_due = !vm.is_leaving() && fate != VmFate::Stop;
        let no_zone =
            no_other_zone(&group.definition, vm, fleet).filter(|_| is_due && fate == VmFate::Replace);
        let no_zone =
            no_zone.map(|message| HoldView { reason: "NoOtherZone".into(), message, pod: None, claim: None });
        let has_spot = fate == VmFate::Replace && spot_for_successor(group, vm, &answer, fleet).is_some();
        let stays = (answer.has(Effect::Stays) && !has_spot)
            || no_zone.is_some()
            || vm.awaits(Approval::Confirmation);
        let (claimed, unclaimed): (Vec<_>, Vec<_>) =
            answer.loses.iter().filter(|_| !stays).partition(|data| data.claim().is_some());
        let closed = next_window.clone().filter(|_| is_due && vm.is_rolled() && fate == VmFate::Replace);
        let unless_it_stays =
            |names: Vec<&str>| names.into_iter().filter(|_| !stays).map(Into::into).collect();
        let impact = VmImpact {
            name: vm.name.clone(),
            fate,
            stays,
            awaits_resume: (is_due && group.paused) || vm.awaits(Approval::Resume),
            is_known,
            holds: no_zone.into_iter().chain(closed).chain(answer.holds.iter().map(HoldView::of)).collect(),
            evicts: unless_it_stays(answer.evicts),
            interrupts: unless_it_stays(answer.interrupts),
            destroys: claimed.into_iter().filter_map(Data::claim).cloned().collect(),
            also_destroys: unclaimed.into_iter().map(Data::title).collect(),
        };
        Some((vm, impact))
    };
    vms.iter().enumerate().filter_map(impact).collect()
}

/// The VMs beyond the target that have not been picked yet: those that may go, and those next in line.
fn surplus(
    group: &Group,
    vms: &[Vm],
    cluster: &ClusterState,
    zones: &BTreeMap<ZoneName, ZoneState>,
    now: Timestamp,
) -> (Vec<usize>, Vec<usize>) {
    let definition = &group.definition;
    // Outgoing VMs have the surge to themselves, and beyond that they go without a successor.
    let surge = if group.target == 0 { 0 } else { group.surge().min(count(vms, Vm::is_outgoing)) };
    let surge = surge + u32::from(group.surge_vm().is_some());
    let wanted = count(vms, Vm::is_active).saturating_sub(group.target + surge);
    let free = pick_surplus(definition, vms, wanted, cluster, zones, now, |_| true);
    let picked: HashSet<_> = free.iter().map(|index| &vms[*index].name).collect();
    let held = cheapest_to_lose(definition, vms, wanted - free.len() as u32, cluster, |vm| {
        !picked.contains(&vm.name)
    });
    (free, held)
}
