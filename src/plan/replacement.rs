//! Replaces VMs within the group's limits on surge and unavailability, and lets their pods finish first.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Action, cheapest_to_lose,
    drain::first_few,
    neighbours::{Spot, spot_for_successor},
    pass::Pass,
    target::{Waits, stay},
};
use crate::model::{
    Definition, Effect, EventReason, Fleet, NodeEdit, Phase, Replace, ScaleDownWhen, ScaledBy, Vm, VmName,
    WaitReason, ZoneMode, ZoneName, count,
};

/// What holds the group's outgoing VMs.
#[derive(Default)]
pub(super) struct Roll {
    /// They must stay, and get no replacement.
    held: HashSet<VmName>,
    /// They stay until a successor serves in this spot, and reaches their volumes.
    pub spots: BTreeMap<VmName, Spot>,
    /// They have pods that are left to finish; with those in words.
    busy: HashMap<VmName, String>,
    /// Pending pods bring new nodes by themselves, so a busy node is cordoned without waiting for one.
    is_on_demand: bool,
}

impl Roll {
    pub fn replaces(&self, vm: &Vm) -> bool {
        vm.is_outgoing() && !self.held.contains(&vm.name)
    }

    pub fn needs_successor(&self, vm: &Vm) -> bool {
        self.replaces(vm)
            && !(self.is_on_demand && vm.phase == Phase::Ready && self.busy.contains_key(&vm.name))
    }
}

/// Why a VM stays in a zone that is being drained, if its group has nowhere else to go.
pub(super) fn no_other_zone(group: &Definition, vm: &Vm, fleet: &Fleet) -> Option<String> {
    let is_stuck = vm.replace == Some(Replace::ZoneDrained)
        && group.zones.iter().all(|zone| fleet.mode(zone) != ZoneMode::Open);
    let (place, cure) = match vm.is_on_drained_host {
        true => ("host", "uncordon one, or add a zone to the group"),
        false => ("zone", "add one to the group"),
    };
    is_stuck.then(|| format!("group {} has no open {place} for its replacement; {cure}", group.name))
}

impl Pass<'_> {
    pub(super) fn survey_roll(&mut self, vms: &mut [Vm], waits: &mut Waits) -> Roll {
        let mut roll = Roll { is_on_demand: self.is_on_demand(), ..Roll::default() };
        let is_informed = self.world.cluster.reach.is_up();
        for vm in vms.iter_mut().filter(|vm| vm.is_active()) {
            if vm.is_outgoing() && self.group.paused {
                let message = "it is replaced once the group is resumed".into();
                waits.insert(vm.name.clone(), (WaitReason::GroupPaused, message));
            } else if vm.is_outgoing() && is_informed {
                let answer = self.assess(vm, vm.replacement_departure());
                if let Some((reason, why)) = stay(&answer) {
                    let wait = match spot_for_successor(self.group, vm, &answer, &self.fleet) {
                        Some(spot) => {
                            roll.spots.insert(vm.name.clone(), spot);
                            let message = format!(
                                "{}; it stays until a new node is Ready beside it, as {why}",
                                cause(vm)
                            );
                            (WaitReason::AwaitingReplacement, message)
                        }
                        None => {
                            roll.held.insert(vm.name.clone());
                            (reason, format!("{}, but {why}", cause(vm)))
                        }
                    };
                    waits.insert(vm.name.clone(), wait);
                } else if answer.has(Effect::AwaitsPod)
                    && vm.finish_by(self.group).is_none_or(|end| !self.due_or_requeue(end))
                {
                    roll.busy.insert(vm.name.clone(), first_few(&answer.reasons(Effect::AwaitsPod), "; "));
                }
            }
            if !roll.replaces(vm) || roll.spots.contains_key(&vm.name) || self.group.paused {
                self.reopen(vm);
            }
        }
        roll
    }

    /// While new VMs fail, the old ones must go on taking pods.
    fn is_on_demand(&self) -> bool {
        let Definition { scaled_by, scale_down, zones, .. } = &self.group.definition;
        let can_launch = |zone: &ZoneName| {
            self.fleet.mode(zone) == ZoneMode::Open
                && self.group.backoff.get(zone).is_none_or(|backoff| backoff.code.is_lack_of_room())
        };
        *scaled_by == ScaledBy::PendingPods
            && scale_down.when != ScaleDownWhen::Never
            && !self.world.catalog.autoscale.observe_only
            && zones.iter().any(can_launch)
    }

    pub(super) fn retire_outgoing(&mut self, vms: &mut [Vm], roll: &Roll, waits: &mut Waits) {
        if !self.world.cluster.reach.is_up() {
            return;
        }
        let mut free = HashSet::new();
        for vm in vms.iter_mut().filter(|vm| roll.replaces(vm) && !roll.spots.contains_key(&vm.name)) {
            match self.objection(vm) {
                Some(wait) => {
                    waits.insert(vm.name.clone(), wait);
                    self.reopen(vm);
                }
                None => _ = free.insert(vm.name.clone()),
            }
        }
        let is_free = |vm: &Vm| vm.is_active() && free.contains(&vm.name);

        // These take no pods with them, or the user has picked them out.
        self.retire(vms, u32::MAX, |vm| {
            let is_picked = vm.phase != Phase::Ready && vm.replace == Some(Replace::Asked);
            is_free(vm) && (!vm.joined || vm.phase == Phase::Joining || is_picked)
        });
        if roll.is_on_demand {
            self.empty_on_demand(vms, roll, is_free);
        }

        // An unhealthy node may still run pods, and a stopped one has its disk. Each goes once its successor is there.
        let is_ailing =
            |vm: &Vm| is_free(vm) && matches!(vm.phase, Phase::NotReady | Phase::Starting | Phase::Stopped);
        let stopped = count(vms, |vm| vm.is_active() && vm.is_stopped() && !is_ailing(vm));
        let needed = self.group.target.saturating_sub(stopped).saturating_sub(self.group.unavailable());
        let ready = count(vms, |vm| vm.phase == Phase::Ready);
        if self.world.catalog.policy.repair_pause(self.fleet.health).is_none() {
            self.retire(vms, (ready + count(vms, is_ailing)).saturating_sub(needed), is_ailing);
        }
        // A successor has room for the pods of one VM, which therefore goes first.
        let (may_go, succeeded) =
            (|vm: &Vm| is_free(vm) && vm.phase == Phase::Ready, super::successors::succeeded(vms));
        let is_succeeded = |vm: &Vm| succeeded.contains(&vm.name) && !roll.busy.contains_key(&vm.name);
        let spare = ready.saturating_sub(needed);
        let spare = spare - self.retire(vms, spare, |vm| may_go(vm) && is_succeeded(vm));
        self.retire_ready(vms, spare, roll, may_go);

        for vm in vms.iter().filter(|vm| is_free(vm)) {
            let wait = match roll.busy.get(&vm.name).filter(|_| vm.finishing_since.is_some()) {
                Some(pods) => {
                    (WaitReason::PodNotEvictable, format!("{}, and it is cordoned: {pods}", cause(vm)))
                }
                None => (
                    WaitReason::AwaitingReplacement,
                    format!("{}; it stays until a new node is Ready", cause(vm)),
                ),
            };
            waits.insert(vm.name.clone(), wait);
            if vm.finishing_since.is_some() && self.node(vm).is_some_and(|node| !node.cordoned) {
                self.act(vm, Action::EditNode(NodeEdit { cordon: Some(true), ..NodeEdit::default() }));
            }
        }
    }

    /// Cordons the busy nodes, and removes the idle ones without launching others to sit idle in their place.
    fn empty_on_demand(&mut self, vms: &mut [Vm], roll: &Roll, is_free: impl Fn(&Vm) -> bool) {
        let mut beyond_target = count(vms, Vm::is_active).saturating_sub(self.group.target);
        for vm in vms.iter_mut().filter(|vm| is_free(vm) && vm.phase == Phase::Ready) {
            let rules = &self.group.definition.drain;
            let is_idle =
                self.occupants(vm).pods.iter().all(|(_, pod)| pod.is_terminating || rules.ignores(pod));
            if roll.busy.contains_key(&vm.name) {
                self.begin_finishing(vm, roll);
            } else if !is_idle || vm.replace == Some(Replace::Asked) {
                continue;
            } else if beyond_target > 0 {
                beyond_target -= 1;
                self.retire_one(vm);
            } else if self.group.target > self.group.min_size() {
                let before = self.lower_target();
                let message =
                    format!("{}, and it is idle; target changed from {before} to {}", cause(vm), before - 1);
                self.tell(vm, EventReason::Removing, message);
                vm.remove(false, self.now);
                vm.leave_pods_to_finish();
                self.plan.wake_at = Some(self.now);
            }
        }
    }

    /// `spare` is how many Ready nodes the group can do without. A cordoned one uses that up as a retired one does.
    fn retire_ready(&mut self, vms: &mut [Vm], mut spare: u32, roll: &Roll, may_go: impl Fn(&Vm) -> bool) {
        let is_done = |vm: &Vm| may_go(vm) && !roll.busy.contains_key(&vm.name);
        spare -= self.retire(vms, spare, |vm| is_done(vm) && vm.finishing_since.is_some());
        if roll.is_on_demand {
            self.retire(vms, spare, is_done);
            return;
        }
        for vm in vms.iter_mut().filter(|vm| may_go(vm) && vm.finishing_since.is_some()) {
            match spare.checked_sub(1) {
                Some(left) => spare = left,
                None => self.reopen(vm),
            }
        }
        let is_next = |vm: &Vm| may_go(vm) && vm.finishing_since.is_none();
        for index in cheapest_to_lose(&self.group.definition, vms, spare, self.world.cluster, is_next) {
            match is_done(&vms[index]) {
                true => self.retire_one(&mut vms[index]),
                false => self.begin_finishing(&mut vms[index], roll),
            }
        }
    }

    fn begin_finishing(&mut self, vm: &mut Vm, roll: &Roll) {
        if vm.finishing_since.is_none() {
            (vm.finishing_since, vm.cordoned_by_stop) = (Some(self.now), true);
            self.tell(vm, EventReason::Cordoning, format!("{}; {}", cause(vm), roll.busy[&vm.name]));
            self.plan.wake_at = Some(self.now);
        }
    }

    /// Lets a node that was cordoned for its pods to finish take new ones again.
    fn reopen(&mut self, vm: &mut Vm) {
        if vm.finishing_since.take().is_some() {
            self.tell(vm, EventReason::Uncordoning, "it is not replaced for now, so it takes new pods again");
            self.plan.wake_at = Some(self.now);
        }
    }

    /// What keeps an outgoing VM from being drained, whatever is on it and however many others serve.
    pub(super) fn objection(&self, vm: &Vm) -> Option<(WaitReason, String)> {
        let answers = self.world.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up());
        let miss = self.group.corrections.mismatches.first().filter(|_| vm.phase == Phase::Ready);
        match vm.replace {
            Some(Replace::Asked) => None,
            _ if miss.is_some() => miss.map(|miss| {
                (WaitReason::AwaitingReplacement, format!("{}, but it serves on: {}", cause(vm), miss.why))
            }),
            Some(Replace::ZoneDrained) => no_other_zone(&self.group.definition, vm, &self.fleet)
                .map(|why| (WaitReason::AwaitingReplacement, format!("{}, but {why}", cause(vm)))),
            _ if answers => None,
            _ => Some((WaitReason::ZoneUnreachable, format!("it is replaced once zone {} answers", vm.zone))),
        }
    }

    /// Gives how many it retired.
    fn retire(&mut self, vms: &mut [Vm], at_most: u32, may_go: impl Fn(&Vm) -> bool) -> u32 {
        let chosen = cheapest_to_lose(&self.group.definition, vms, at_most, self.world.cluster, may_go);
        chosen.iter().for_each(|index| self.retire_one(&mut vms[*index]));
        chosen.len() as u32
    }

    fn retire_one(&mut self, vm: &mut Vm) {
        self.tell(vm, EventReason::Replacing, cause(vm));
        vm.retire(false, self.now);
        self.plan.wake_at = Some(self.now);
    }
}

fn cause(vm: &Vm) -> String {
    vm.replacement_cause().unwrap_or_default()
}
