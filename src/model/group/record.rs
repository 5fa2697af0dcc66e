//! A node group: its definition, its target and how it is doing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    Catalog, Cause, Condition, ConditionReason, ConditionType, Conditions, ConsolidationPause, Deferred,
    Definition, Event, EventReason, FailureCode, Floor, GroupName, Kind, Learned, Measurements, Phase,
    RefusedSize, ResourceLink, SecretKey, Size, Slot, Stage, TemplateCorrections, Totals, UsualTimes,
    Verdict, Vm, WaitReason, ZoneName, consolidation_successor,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub definition: Definition,
    pub target: u32,
    /// Grows with every change that a caller makes; `If-Match` compares it.
    pub generation: u64,
    pub created_at: Timestamp,
    pub deleting: bool,
    /// nodeherd launches, picks and repairs nothing of its own accord.
    pub paused: bool,
    pub backoff: BTreeMap<ZoneName, Backoff>,
    /// The group has had its target of Ready nodes at least once.
    pub established: bool,
    pub ready: u32,
    pub out_of_date: u32,
    /// VMs that are due to be replaced, or are leaving for that reason.
    pub replacing: u32,
    pub scaled_up_at: Option<Timestamp>,
    pub deferred: Option<Deferred>,
    pub learned: Option<Learned>,
    /// What pods take that come with each node but are no DaemonSet's.
    #[serde(default, rename = "residents")]
    pub system_load: Option<Learned>,
    #[serde(default)]
    #[serde(rename = "lessons")]
    pub corrections: TemplateCorrections,
    /// The time out of sight of the cluster up to here has been added to its VMs' deadlines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadlines_moved_at: Option<Timestamp>,
    /// The group was made for pending pods, and is deleted once it stays empty.
    #[serde(default)]
    pub provisioned: bool,
    /// The active VMs whose size follows their pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sized: Option<Totals>,
    #[serde(default, skip_serializing_if = "Measurements::is_empty")]
    pub measured: Measurements,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_sizes: BTreeMap<ZoneName, RefusedSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consolidation_pause: Option<ConsolidationPause>,
    /// When a scale-down last evicted a pod. Drains that share a budget take turns, and are not stuck while one goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted_at: Option<Timestamp>,
    /// Pending pods that fit the group, and for which it cannot add a node.
    #[serde(default)]
    pub blocked_pods: u32,
    /// When a Warning last said that pods are blocked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_warning_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
    /// With it, only that resource changes the definition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceLink>,
    /// Where its `cloudInit` came from. It outlives `resource`, so that no export spells the Secret out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_init_secret: Option<SecretKey>,
    pub usual_times: UsualTimes,
    pub usual_resume: UsualTimes,
    /// Parked VMs.
    pub warm: u32,
    /// VMs of the pool have been failing. It is apart from `backoff`, which would delay wanted VMs.
    pub pool_backoff: Option<Backoff>,
    pub conditions: Conditions,
}

/// Launches of one group in one zone have been failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    /// Failed rounds in a row. VMs that were on their way together count as one.
    pub rounds: u32,
    pub since: Timestamp,
    pub until: Timestamp,
    pub code: FailureCode,
    pub message: String,
}

impl Group {
    pub fn new(definition: Definition, now: Timestamp) -> Self {
        Self {
            target: definition.min_size,
            definition,
            generation: 0,
            created_at: now,
            deleting: false,
            backoff: BTreeMap::new(),
            established: false,
            ready: 0,
            out_of_date: 0,
            replacing: 0,
            paused: false,
            scaled_up_at: None,
            deferred: None,
            learned: None,
            system_load: None,
            corrections: TemplateCorrections::default(),
            deadlines_moved_at: None,
            provisioned: false,
            sized: None,
            measured: Measurements::default(),
            refused_sizes: BTreeMap::new(),
            consolidation_pause: None,
            evicted_at: None,
            blocked_pods: 0,
            blocked_warning_at: None,
            floor: None,
            resource: None,
            cloud_init_secret: None,
            usual_times: UsualTimes::default(),
            usual_resume: UsualTimes::default(),
            warm: 0,
            pool_backoff: None,
            conditions: Conditions::default(),
        }
    }

    pub fn name(&self) -> &GroupName {
        &self.definition.name
    }

    /// The group's nodes are unhealthy, or it wants VMs and its last ones failed.
    pub fn is_failing(&self) -> bool {
        self.conditions.reason(ConditionType::Running) == Some(ConditionReason::Failed)
    }

    /// The group's pool is short, and the last VMs for it failed.
    pub(crate) fn is_pool_failing(&self) -> bool {
        self.conditions.reason(ConditionType::WarmPoolFilled) == Some(ConditionReason::Failed)
    }

    /// The condition that says what is broken, if something is.
    pub(crate) fn fault(&self) -> Option<&Condition> {
        let is_broken = |condition: &&Condition| {
            matches!(condition.own_reason(), Some(ConditionReason::Failed | ConditionReason::DeletionFailed))
        };
        self.conditions.of(ConditionType::ZonesConfigured).or(self.conditions.0.iter().find(is_broken))
    }

    pub(crate) fn note_zones(&mut self, catalog: &Catalog, now: Timestamp) {
        let zones = &self.definition.zones;
        if self.deleting || zones.iter().any(|zone| catalog.zones.contains_key(zone)) {
            return self.conditions.withdraw(ConditionType::ZonesConfigured);
        }
        let gone = zones.iter().map(ZoneName::as_str).collect::<Vec<_>>().join(", ");
        let message = format!(
            "no VM can launch, because the configuration has none of its zones ({gone}); give the group another"
        );
        self.conditions.report(ConditionType::ZonesConfigured, ConditionReason::NoZone.fails(message), now);
    }

    /// Gives the event, if that is a change.
    pub(crate) fn set_target(&mut self, target: u32, now: Timestamp) -> Option<Event> {
        let before = Some(self.target).filter(|before| *before != target)?;
        if target > before {
            self.scaled_up_at = Some(now);
        }
        self.target = target;
        self.deferred = None;
        let message = format!("target changed from {before} to {target}");
        Some(Event::new(now, EventReason::Resized, message).on_group(self.name()))
    }

    pub fn usual_for(&self, vm: &Vm) -> &UsualTimes {
        if vm.is_resumed() { &self.usual_resume } else { &self.usual_times }
    }

    pub fn surge(&self) -> u32 {
        self.definition.max_surge.rounded_up(self.target)
    }

    /// As in a Deployment, percentages that both round to nothing leave room for one.
    pub fn unavailable(&self) -> u32 {
        self.definition.max_unavailable.rounded_down(self.target).max(u32::from(self.surge() == 0))
    }

    /// How many VMs the group has too many. A surge is no surplus, except for what the target was just `lowered_by`.
    pub(crate) fn surplus(&self, vms: &[Vm], lowered_by: u32) -> u32 {
        let wanted = self.target + u32::from(consolidation_successor(vms).is_some());
        let beyond_target = count(vms, Vm::fills_place).saturating_sub(wanted);
        // Only VMs within the target get a successor.
        let surge = count(vms, |vm| vm.fills_place() && vm.is_in_rollout()).min(self.target);
        beyond_target.saturating_sub(surge).max(beyond_target.min(lowered_by))
    }

    /// How many VMs the autoscaler may add. Past `maxSize`, they stand in for cordoned ones, within the surge.
    pub(crate) fn room_to_grow(&self, vms: &[Vm]) -> u32 {
        let cordoned = count(vms, |vm| vm.stage_as(Kind::Replacement) == Some(Stage::Cordoned));
        let beyond_target = count(vms, Vm::fills_place).saturating_sub(self.target);
        self.definition.max_size.saturating_sub(self.target)
            + self.surge().min(cordoned).saturating_sub(beyond_target)
    }

    /// Brings `ready` and the conditions in line with the group's VMs.
    pub fn summarize(&mut self, vms: &[Vm], now: Timestamp) {
        self.ready = count(vms, |vm| vm.phase() == Phase::Ready);
        self.warm = count(vms, |vm| vm.phase() == Phase::Warm);
        self.out_of_date = count(vms, |vm| vm.is_active() && vm.drift.is_some());
        self.replacing = count(vms, |vm| {
            let is_retired = vm.is_leaving() && !vm.is_of_pool() && vm.departs_as(Kind::Replacement);
            vm.is_in_rollout() || (is_retired && vm.holds_machine)
        });
        let sized = vms.iter().filter(|vm| vm.is_active() && vm.request.size.is_some());
        self.sized = sized.filter_map(Vm::size).map(Size::totals).reduce(|a, b| a + b);
        self.established |= self.ready >= self.target;
        self.conditions.report(ConditionType::Running, self.running(vms), now);
        self.conditions.report(ConditionType::DesiredReplicas, self.desired_replicas(vms), now);
        self.conditions.report(ConditionType::ModelUpdated, self.model_updated(vms), now);
    }

    fn model_updated(&self, vms: &[Vm]) -> Verdict {
        let is_old = |vm: &Vm| {
            !vm.is_of_pool()
                && vm.drift.is_some()
                && vm.holds_machine
                && (vm.is_active() || vm.departs_as(Kind::Replacement))
        };
        let Some(drift) = vms.iter().filter(|vm| is_old(vm)).find_map(|vm| vm.drift.as_ref()) else {
            return ConditionReason::UpToDate.holds();
        };
        let is_queued = |vm: &Vm| is_old(vm) && vm.is_due_for_replacement();
        let state = match self.last_failure(vms) {
            _ if self.paused => "the group is paused".into(),
            _ if self.replacing == 0 && vms.iter().any(is_queued) => {
                format!("they wait for their turn{}", first_wait(vms, is_queued))
            }
            _ if self.replacing == 0 && vms.iter().any(|vm| is_old(vm) && !vm.is_stopped()) => {
                "a roll replaces them".into()
            }
            _ if self.replacing == 0 && vms.iter().any(|vm| is_old(vm) && vm.proposal().is_none()) => {
                "a roll replaces them once they are started".into()
            }
            _ if self.replacing == 0 => "they are replaced once they are started".into(),
            Some((_, backoff)) => format!("the roll has halted, because new VMs fail with {}", backoff.code),
            None => format!("they are being replaced{}", first_wait(vms, is_part_of_roll)),
        };
        let (old, changed) = (count(vms, is_old), drift.changed.join(", "));
        ConditionReason::ModelOutOfDate
            .fails(format!("VMs from before a change of {changed}: {old}; {state}"))
    }

    /// The newest failure, while VMs that may meet it too are on their way.
    fn last_failure(&self, vms: &[Vm]) -> Option<(&ZoneName, &Backoff)> {
        self.backoff.iter().max_by_key(|(_, backoff)| backoff.since).filter(|_| {
            vms.iter().any(|vm| (vm.is_active() && vm.is_on_its_way()) || vm.slot() == Slot::Reserved)
        })
    }

    fn running(&self, vms: &[Vm]) -> Verdict {
        let stuck =
            vms.iter().filter(|vm| vm.is_leaving()).find_map(|vm| Some((vm, vm.call_error.as_ref()?)));
        if let Some((vm, error)) = stuck {
            return ConditionReason::DeletionFailed.fails(format!("{}: {error}", vm.name));
        }
        if self.deleting {
            let left = count(vms, |vm| vm.phase() != Phase::Deleted);
            return ConditionReason::Deleting.fails(format!("VMs left: {left}{}", first_wait(vms, |_| true)));
        }
        if let Some((zone, backoff)) = self.last_failure(vms) {
            return ConditionReason::Failed
                .fails(format!("{} in zone {zone}: {}", backoff.code, backoff.message));
        }
        if !self.established {
            return ConditionReason::Creating.fails(self.progress());
        }
        let unhealthy = count(vms, |vm| vm.phase() == Phase::NotReady);
        if unhealthy > 0 {
            return ConditionReason::Failed.fails(format!(
                "unhealthy nodes: {unhealthy}{}",
                first_wait(vms, |vm| vm.phase() == Phase::NotReady)
            ));
        }
        if self.replacing > 0 {
            let waits = first_wait(vms, is_part_of_roll);
            return ConditionReason::Updating
                .fails(format!("VMs left to replace: {}{waits}", self.replacing));
        }
        let is_untainted = |vm: &Vm| {
            let lacks_taint = || self.definition.has_evicting_taint_beside(&vm.applied.taints);
            vm.cause() == Some(Cause::Tainted) || (vm.phase() == Phase::Ready && lacks_taint())
        };
        let untainted = count(vms, is_untainted);
        if untainted > 0 {
            let waits = first_wait(vms, |vm| vm.cause() == Some(Cause::Tainted));
            return ConditionReason::Updating.fails(format!("nodes left to taint: {untainted}{waits}"));
        }
        ConditionReason::Running.holds()
    }

    fn desired_replicas(&self, vms: &[Vm]) -> Verdict {
        let is_leaving = |vm: &Vm| {
            !vm.is_of_pool()
                && matches!(vm.phase(), Phase::Draining | Phase::Deleting)
                && vm.cause() != Some(Cause::Tainted)
        };
        let leaving = count(vms, is_leaving);
        if count(vms, |vm| vm.is_active() && !vm.is_on_its_way() && vm.phase() != Phase::Starting)
            < self.target
        {
            ConditionReason::ScalingUp
                .fails(self.progress() + &first_wait(vms, |vm| vm.phase() == Phase::Pending))
        } else if leaving > 0 {
            ConditionReason::ScalingDown
                .fails(format!("VMs being removed: {leaving}{}", first_wait(vms, is_leaving)))
        } else if self.surplus(vms, 0) > 0 {
            ConditionReason::ScalingDown.fails(self.progress() + &first_wait(vms, Vm::is_active))
        } else {
            ConditionReason::AtTarget.holds()
        }
    }

    fn progress(&self) -> String {
        format!(
            "{} of {} nodes are Ready{}",
            self.ready,
            self.target,
            if self.paused { "; the group is paused" } else { "" }
        )
    }
}

pub fn count(vms: &[Vm], matches: impl Fn(&Vm) -> bool) -> u32 {
    vms.iter().filter(|vm| matches(vm)).count() as u32
}

fn is_part_of_roll(vm: &Vm) -> bool {
    vm.departs_as(Kind::Replacement) || vm.phase() == Phase::Pending
}

/// The wait most worth knowing of: a blocked drain if there is one.
fn first_wait(vms: &[Vm], matches: impl Fn(&Vm) -> bool) -> String {
    let waits = vms.iter().filter(|vm| matches(vm)).filter_map(|vm| Some((&vm.name, vm.wait.as_ref()?)));
    let telling = waits.filter(|(_, wait)| wait.reason != WaitReason::AwaitingReplacement);
    let first = telling.min_by_key(|(_, wait)| wait.reason != WaitReason::DrainBlocked);
    first.map(|(name, wait)| format!("; {name}: {}", wait.message)).unwrap_or_default()
}
