//! What is to become of a group's VMs as things stand. A dry run shows how a change alters that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Resize,
    neighbours::spot_for_successor,
    replacement::no_other_zone,
    settle_surplus,
    successors::launched_successors,
    surplus::{LAST_NODE, last_node, needed_again},
    taints::awaits_taints,
};
use crate::{
    model::{
        Approval, Cause, ClusterState, Data, DrainMode, DrainPolicy, Effect, Ending, Fleet, Group, Hold,
        Kind, MachineState, Slot, Stage, Starter, Together, Vm, VmName, ZoneName, ZoneState,
    },
    plan::pool::unwanted_warm_vms,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum VmFate {
    Remove,
    Replace,
    Stop,
    Forget,
    /// The pods that do not tolerate a new `NoExecute` taint are drained, and the node stays.
    Taint,
}

/// What a change does to one VM. Pods and claims are given as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmImpact {
    pub name: VmName,
    pub fate: VmFate,
    #[serde(default)]
    pub cause: Option<Cause>,
    /// Something holds it, so it goes on serving for now and nothing on it is touched.
    pub stays: bool,
    /// It happens once the group is resumed.
    pub awaits_resume: bool,
    /// False while the cluster is unreachable. The lists are empty then.
    pub is_known: bool,
    /// The pods that are told to go.
    pub evicts: Vec<String>,
    /// Those of them that must finish or that nothing would make again. Only force or a deadline evicts such a pod.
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

impl VmFate {
    /// What the VM's departure ends in, unless nothing more is going to happen to the VM.
    fn of(vm: &Vm) -> Option<Self> {
        let departure = vm.departure()?;
        let is_gone = vm.was_launched() && !vm.holds_machine;
        Some(match departure.slot {
            _ if departure.stage == Stage::DeleteNode && vm.released_at.is_none() => Self::Forget,
            _ if is_gone || (vm.may_recover() && vm.starter() == Starter::Caller) => return None,
            Slot::GivenUp => Self::Remove,
            Slot::Refilled | Slot::Reserved => Self::Replace,
            Slot::Occupied => match (departure.cause.rules().kind, vm.ending()) {
                (Kind::Replacement, _) if vm.is_due_for_replacement() => Self::Replace,
                (Kind::Replacement | Kind::Repair | Kind::ScaleDown, _) => return None,
                (_, Ending::Delete) => Self::Remove,
                (_, Ending::PowerOff) => Self::Stop,
                (_, Ending::Taint) => Self::Taint,
            },
        })
    }
}

/// A copy of the VMs with the departures that the group's next passes are going to record.
fn with_coming_departures(
    group: &Group,
    vms: &[Vm],
    cluster: &ClusterState,
    zones: &BTreeMap<ZoneName, ZoneState>,
    now: Timestamp,
) -> Vec<Vm> {
    let mut vms = vms.to_vec();
    settle_surplus(group, &mut vms, Resize::none(group), cluster, zones, now);
    for index in needed_again(group, &vms, cluster) {
        vms[index].call_off(now);
    }
    for (index, cause, _) in unwanted_warm_vms(group, &vms) {
        vms[index].remove(cause, now);
    }
    for vm in &mut vms {
        let node = cluster.nodes.get(&vm.name);
        let has_taints = node.is_some_and(|node| !group.definition.has_evicting_taint_beside(&node.taints));
        // A replacement follows the drain for a taint, and takes more from the node.
        if vm.cause() == Some(Cause::Tainted) && (has_taints || vm.proposal().is_some()) {
            vm.call_off(now);
        }
        if vm.departure().is_none() && awaits_taints(&group.definition, vm, node) {
            vm.begin_drain_for_taint(now);
        }
    }
    vms
}

/// One entry for each VM that has a departure, or is about to get one.
pub(crate) fn foresee<'v>(
    group: &Group,
    stored: &'v [Vm],
    others_leaving: &Together,
    cluster: &ClusterState,
    zones: &BTreeMap<ZoneName, ZoneState>,
    fleet: &Fleet,
    now: Timestamp,
) -> Vec<(&'v Vm, VmImpact)> {
    let (definition, vms) = (&group.definition, with_coming_departures(group, stored, cluster, zones, now));
    let mut together = group.leaving_together(&vms);
    together.extend(others_leaving.iter().cloned());
    let launched_successors = launched_successors(&vms);
    let last_node = last_node(group, &vms, cluster);
    let is_known = cluster.reach.is_up();
    let own_hold =
        |reason: &str, message| HoldView { reason: reason.into(), message, pod: None, claim: None };
    let next_window = group.disruption_room(0, now).err();
    let next_window =
        next_window.map(|held| own_hold("Disruption", format!("its replacement waits {}", held.why)));
    let impact = |(stored, vm): (&'v Vm, &Vm)| {
        let fate = match VmFate::of(vm)? {
            VmFate::Replace if group.target == 0 => VmFate::Remove,
            fate => fate,
        };
        let mut occupants = cluster.occupants(definition, vm, MachineState::of(vm, zones), &together);
        if !is_known {
            occupants.pods.clear();
            occupants.data.clear();
        }
        let mut policy = vm.drain_policy(definition, occupants.life, now);
        if fate == VmFate::Forget {
            policy.mode = DrainMode::Force;
        }
        let mut answer = occupants.assess(policy, now);
        let is_queued = vm.stage_as(Kind::Replacement).is_some();
        let no_zone = no_other_zone(definition, vm, &launched_successors, fleet).filter(|_| is_queued);
        let is_last = vm.stage_as(Kind::Surplus).is_some() && last_node == Some(&vm.name);
        let last = (is_last && !answer.has(Effect::Stays)).then(|| own_hold("LastNode", LAST_NODE.into()));
        let group_hold = no_zone.map(|message| own_hold("NoOtherZone", message)).or(last);
        let has_spot = is_queued && spot_for_successor(group, vm, &answer, fleet).is_some();
        let stays = (answer.has(Effect::Stays) && !has_spot)
            || group_hold.is_some()
            || vm.awaits(Approval::Confirmation);
        let is_budgeted = is_queued && vm.joined && vm.cause().is_some_and(|cause| cause.rules().is_budgeted);
        let closed = next_window.clone().filter(|_| is_budgeted);
        let has_begun = stored.stage() >= Some(Stage::Drain);
        // A taint does not wait for a departure that is held.
        let is_tainted = stays && awaits_taints(definition, vm, cluster.nodes.get(&vm.name));
        if stays {
            answer.loses.clear();
            answer.interrupts.clear();
            answer.evicts = if is_tainted {
                occupants.assess(DrainPolicy::of_taints(definition), now).evicts
            } else {
                Vec::new()
            };
        }
        let (claimed, unclaimed): (Vec<_>, Vec<_>) =
            answer.loses.iter().partition(|data| data.claim().is_some());
        let impact = VmImpact {
            name: vm.name.clone(),
            fate,
            cause: vm.cause(),
            stays,
            awaits_resume: (!has_begun && group.paused) || vm.awaits(Approval::Resume),
            is_known,
            holds: group_hold
                .into_iter()
                .chain(closed)
                .chain(answer.holds.iter().map(HoldView::of))
                .collect(),
            evicts: answer.evicts.into_iter().map(Into::into).collect(),
            interrupts: answer.interrupts.into_iter().map(Into::into).collect(),
            destroys: claimed.into_iter().filter_map(Data::claim).cloned().collect(),
            also_destroys: unclaimed.into_iter().map(Data::title).collect(),
        };
        Some((stored, impact))
    };
    stored.iter().zip(&vms).filter_map(impact).collect()
}
