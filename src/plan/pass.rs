//! The state of one planning pass, and the moves that every phase uses.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Action, Plan, Resize, World};
use crate::model::{
    Assessment, Backoff, Cause, Event, EventReason, Failure, Fleet, Group, Machine, MachineState, Node,
    NodeEdit, Occupants, Phase, Reach, RefusedSize, ScaledBy, StepName, Timeouts, Together, Totals, Vm,
    VmName, Wait, WaitReason, ZONE_LABEL, ZoneLabel, ZoneName,
};

pub(super) struct Pass<'a> {
    pub world: &'a World<'a>,
    pub now: Timestamp,
    pub timeouts: &'a Timeouts,
    pub fleet: Fleet,
    pub group: &'a mut Group,
    pub plan: Plan,
    /// The one failed VM whose machine is kept for debugging.
    pub kept: Option<VmName>,
    /// What the API server has just said of the Node of the VM in hand.
    pub fresh_node: Option<FreshLook>,
    /// The active VMs beyond the target. The loss of one of those does not lower it.
    pub beyond_target: u32,
    /// The launch slots that this pass has freed, by zone. `fleet` still counts them as taken.
    pub freed_slots: BTreeMap<ZoneName, u64>,
    /// The group's machines, for its `limits`.
    pub held: Totals,
    /// When the VMs that wait for a disruption window get one.
    pub next_window: Option<Timestamp>,
    /// The group's VMs that are leaving or due to. None of them counts as a way to another's volume.
    pub together: Together,
    /// This pass has changed the target, and has yet to pick the VMs for that.
    pub resize: Option<Resize>,
    /// How many old nodes of a consolidation have yet to be drained.
    pub being_consolidated: u32,
}

#[derive(Clone, Copy)]
pub(super) struct FreshLook {
    pub has_node: bool,
    pub is_ready: bool,
}

impl<'a> Pass<'a> {
    pub fn new(world: &'a World<'a>, fleet: Fleet, group: &'a mut Group) -> Self {
        Self {
            world,
            now: world.now,
            timeouts: &world.catalog.timeouts,
            fleet,
            group,
            plan: Plan::default(),
            kept: None,
            fresh_node: None,
            beyond_target: 0,
            freed_slots: BTreeMap::new(),
            held: Totals::default(),
            next_window: None,
            together: Together::new(),
            resize: None,
            being_consolidated: 0,
        }
    }

    pub fn advance(&mut self, vm: &mut Vm) {
        // The clock may have gone back.
        vm.powered_at = vm.powered_at.min(Some(self.now));
        self.note_address(vm);
        self.follow_zone_label(vm);
        self.note_whereabouts(vm);
        self.release_token(vm);
        self.restore_protection(vm);
        if let Some(node) = self.node(vm) {
            vm.note_hooks(node);
        }
        self.keep_out_of_service_taint(vm);
        self.end_groundless_replacement(vm);
        if !vm.is_leaving() {
            match vm.phase() {
                Phase::Launching | Phase::Booting | Phase::Joining => self.advance_join(vm),
                Phase::Ready | Phase::NotReady => self.watch_health(vm),
                Phase::Stopping if vm.is_in_pool() => self.advance_parking(vm),
                Phase::Warm => self.watch_parked(vm),
                Phase::Stopping => self.advance_stop(vm),
                Phase::Stopped => self.watch_stopped(vm),
                Phase::Starting => self.advance_start(vm),
                Phase::Draining if vm.cause() == Some(Cause::Tainted) => self.advance_taint(vm),
                Phase::Draining => self.advance_scale_down(vm),
                _ => {}
            }
        }
        if vm.is_leaving() {
            self.advance_removal(vm);
        }
        self.watch_outage(vm);
    }

    pub fn node(&self, vm: &Vm) -> Option<&'a Node> {
        self.world.cluster.nodes.get(&vm.name)
    }

    pub fn machine_state(&self, vm: &Vm) -> MachineState {
        MachineState::of(vm, self.world.zones)
    }

    /// What the VM's departure would meet now.
    pub fn assess(&self, vm: &Vm) -> Assessment<'a> {
        let occupants = self.occupants(vm);
        occupants.assess(vm.drain_policy(&self.group.definition, occupants.life, self.now), self.now)
    }

    pub fn occupants(&self, vm: &Vm) -> Occupants<'a> {
        self.world.cluster.occupants(&self.group.definition, vm, self.machine_state(vm), &self.together)
    }

    fn note_address(&self, vm: &mut Vm) {
        let listed = self.world.zones.get(&vm.zone).and_then(|zone| zone.inventory.machine(&vm.name));
        vm.address =
            self.node(vm).and_then(|node| node.address).or(listed.and_then(|m| m.address)).or(vm.address);
    }

    /// A Node that registers anew has lost its annotations.
    fn restore_protection(&mut self, vm: &Vm) {
        let cluster = self.world.cluster;
        let has_lost_it =
            cluster.contents.seen.is_protected(&vm.name) && self.node(vm).is_some_and(|it| !it.is_protected);
        if has_lost_it && cluster.reach.is_up() && vm.holds_machine {
            self.act(vm, Action::EditNode(NodeEdit { protect: true, ..NodeEdit::default() }));
        }
    }

    /// A Node keeps its zone label for as long as a volume is tied to the value.
    fn follow_zone_label(&mut self, vm: &mut Vm) {
        let wanted = self.world.catalog.zones.get(&vm.zone).map_or(vm.zone_label, |zone| zone.zone_label);
        if wanted == vm.zone_label {
            return;
        }
        if vm.joined && wanted != ZoneLabel::None {
            let cluster = self.world.cluster;
            let volumes = &cluster.contents.storage.volumes;
            let is_free = |node: &Node| volumes.tied_by(ZONE_LABEL, &node.name, &node.labels).is_none();
            if !(cluster.reach.is_up() && self.node(vm).is_some_and(is_free)) {
                return;
            }
            self.warn(
                vm,
                EventReason::Relabelled,
                "`zone_label` has changed, so its Node's zone label changes",
            );
        }
        vm.zone_label = wanted;
    }

    fn note_whereabouts(&mut self, vm: &mut Vm) {
        let listed = self.world.zones.get(&vm.zone).and_then(|zone| zone.inventory.machine(&vm.name));
        let Some(Machine { host, id: Some(id), .. }) = listed else { return };
        if vm.machine_id.as_deref() != Some(id) {
            vm.machine_id = Some(id.as_str().into());
        }
        if host.is_some() && *host != vm.host {
            if let (Some(from), Some(to), true) = (&vm.host, host, vm.joined) {
                self.tell(vm, EventReason::Moved, format!("the machine has moved from host {from} to {to}"));
            }
            vm.host.clone_from(host);
            // Whether its host is being drained was decided before this.
            self.plan.wake_at = Some(self.now);
        }
    }

    /// Whether the cluster answers. If it does not, the VM waits, and its deadline is paused.
    pub fn cluster_up_or_wait(&mut self, vm: &mut Vm) -> bool {
        self.is_reachable(vm, &self.world.cluster.reach, WaitReason::ClusterUnreachable, "the cluster")
    }

    /// As [`Self::cluster_up_or_wait`], for the VM's zone.
    pub fn zone_up_or_wait(&mut self, vm: &mut Vm) -> bool {
        let Some(zone) = self.world.zones.get(&vm.zone) else { return false };
        self.is_reachable(vm, &zone.reach, WaitReason::ZoneUnreachable, &format!("zone {}", vm.zone))
    }

    fn is_reachable(&mut self, vm: &mut Vm, reach: &Reach, reason: WaitReason, what: &str) -> bool {
        if let Reach::Down(failure) = reach {
            super::deadlines::pause(vm, self.world);
            let outlook = if reason == WaitReason::ZoneUnreachable {
                self.outlook_of_outage(vm)
            } else {
                String::new()
            };
            self.stall(vm, reason, format!("{what} is unreachable: {}{outlook}", failure.message));
        }
        reach.is_up()
    }

    /// Records what the VM waits for, and tells whether `limit` has passed since that began.
    pub fn wait(
        &mut self,
        vm: &mut Vm,
        reason: WaitReason,
        message: impl Into<String>,
        limit: Duration,
    ) -> bool {
        let running = vm.wait.as_ref().filter(|wait| wait.reason == reason);
        let deadline = running.map_or(self.now + limit, |wait| wait.deadline);
        self.wait_until(vm, reason, message, deadline)
    }

    pub fn wait_until(
        &mut self,
        vm: &mut Vm,
        reason: WaitReason,
        message: impl Into<String>,
        deadline: Timestamp,
    ) -> bool {
        let since = vm.wait.as_ref().filter(|wait| wait.reason == reason).map_or(self.now, |wait| wait.since);
        let overdue = self.due_or_requeue(deadline);
        vm.wait = Some(Wait { reason, message: message.into(), since, deadline, overdue });
        overdue
    }

    /// A wait that nodeherd will not end by force. Passing its deadline is reported once.
    pub fn stall(&mut self, vm: &mut Vm, reason: WaitReason, message: String) {
        let reported = vm.wait.as_ref().is_some_and(|wait| wait.reason == reason && wait.overdue);
        if self.wait(vm, reason, &message, self.timeouts.stalled) && !reported {
            self.warn(vm, EventReason::Overdue, message);
        }
    }

    /// Whether `time` has come. If not, the group is looked at again when it does.
    pub fn due_or_requeue(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earliest| earliest.min(time)));
        }
        time <= self.now
    }

    /// Asks for a call, unless the VM has one in flight or is waiting to retry.
    pub fn act(&mut self, vm: &Vm, action: Action) {
        if vm.retry_at.is_none_or(|at| self.due_or_requeue(at)) {
            self.act_at_once(vm, action);
        }
    }

    pub fn act_at_once(&mut self, vm: &Vm, action: Action) {
        if !self.is_busy(vm) {
            self.plan.actions.insert(vm.name.clone(), action);
        }
    }

    /// Makes a provider call until it succeeds, and shows why it has not.
    pub fn call_zone(&mut self, vm: &mut Vm, action: Action, reason: WaitReason, doing: &str) {
        if self.zone_up_or_wait(vm) {
            self.wait_on_call(vm, reason, doing);
            self.act(vm, action);
        }
    }

    /// As [`Self::call_zone`], for a call that a last look at the Node comes before.
    pub fn call_zone_after_look(&mut self, vm: &mut Vm, action: Action, reason: WaitReason, doing: &str) {
        if !super::needs_last_look(vm, &action) || self.cluster_up_or_wait(vm) {
            self.call_zone(vm, action, reason, doing);
        }
    }

    pub fn wait_on_call(&mut self, vm: &mut Vm, reason: WaitReason, doing: &str) {
        let trouble = vm.call_error.as_ref().map(|error| format!(" failed and will be tried again: {error}"));
        self.stall(vm, reason, format!("{doing}{}", trouble.unwrap_or_default()));
    }

    pub fn is_busy(&self, vm: &Vm) -> bool {
        self.world.busy.contains(&vm.name) || self.plan.actions.contains_key(&vm.name)
    }

    pub fn watch_zone(&mut self, vm: &Vm) {
        self.plan.watched_zones.insert(vm.zone.clone());
    }

    pub fn tell(&mut self, vm: &Vm, reason: EventReason, message: impl Into<String>) {
        self.plan.events.push(Event::new(self.now, reason, message).on_vm(vm));
    }

    pub fn warn(&mut self, vm: &Vm, reason: EventReason, message: impl Into<String>) {
        self.plan.events.push(Event::new(self.now, reason, message).on_vm(vm).warning());
    }

    /// Gives the VM up. If it never became Ready, its group backs off from its zone.
    pub fn fail(&mut self, vm: &mut Vm, failure: Failure) {
        self.warn(vm, EventReason::Failure(failure.code), &failure.message);
        if vm.is_of_pool() || (vm.is_resumed() && vm.is_on_its_way()) {
            self.group.pool_backoff = Some(self.next_backoff(self.group.pool_backoff.as_ref(), vm, &failure));
        } else if vm.is_on_its_way() {
            let backoff = self.next_backoff(self.group.backoff.get(&vm.zone), vm, &failure);
            if self.group.backoff.insert(vm.zone.clone(), backoff).is_none() && self.group.replacing > 0 {
                let message =
                    format!("the old nodes stay until a new one is Ready; this one failed with {failure}");
                self.warn(vm, EventReason::RollHalted, message);
            }
            if let Some(size) = vm.size_for_pods().filter(|_| failure.code.is_lack_of_room()) {
                let refused =
                    RefusedSize { size, code: failure.code, until: self.now + self.timeouts.max_backoff };
                self.group.refused_sizes.insert(vm.zone.clone(), refused);
            }
            // The autoscaler decides anew, and may choose another group.
            let (scaled_by, min_size) = (self.group.definition.scaled_by, self.group.min_size());
            let is_for_pods = vm.request.zone.is_some() && scaled_by == ScaledBy::PendingPods;
            match self.beyond_target.checked_sub(1) {
                Some(left) => self.beyond_target = left,
                None if is_for_pods && self.group.target > min_size => _ = self.lower_target(),
                None => {}
            }
        }
        vm.fail(failure, self.now);
    }

    fn next_backoff(&self, earlier: Option<&Backoff>, vm: &Vm, failure: &Failure) -> Backoff {
        let began_at = vm.steps.started_at(StepName::JoinToken).or(vm.steps.started_at(StepName::Resume));
        // One that fails before its launch has got past any earlier back-off.
        let is_new_round = vm.phase() == Phase::Pending;
        if let Some(same_round) = earlier.filter(|backoff| !is_new_round && began_at <= Some(backoff.since)) {
            return same_round.clone();
        }
        let rounds = earlier.map_or(0, |backoff| backoff.rounds);
        Backoff {
            rounds: rounds + 1,
            since: self.now,
            until: self.now + self.timeouts.backoff_after(rounds),
            code: failure.code,
            message: failure.message.clone(),
        }
    }

    /// The token goes as soon as the VM has joined or never will.
    pub fn release_token(&mut self, vm: &Vm) {
        let Some(token) = &vm.token else { return };
        let spent = vm.joined || vm.is_leaving();
        if spent
            && self.world.cluster.reach.is_up()
            && token.retry_at.is_none_or(|at| self.due_or_requeue(at))
        {
            self.act_at_once(vm, Action::DeleteToken);
        }
    }
}
