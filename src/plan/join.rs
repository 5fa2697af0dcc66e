//! From the start of a launch to a Ready node.

use super::{Action, pass::Pass};
use crate::model::{
    ARCH_LABEL, Cause, EventReason, Failure, FailureCode, LabelsAndTaints, Learned, MachineState, Node,
    NodeEdit, Phase, Reach, SPARE_TAINT, StepName, StepState, Taint, Vm, WARM_TAINT, WaitReason, ZONE_LABEL,
};

const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

impl Pass<'_> {
    pub(super) fn advance_join(&mut self, vm: &mut Vm) {
        if !self.cluster_up_or_wait(vm) {
            return;
        }
        let zone = self.world.catalog.zones.get(&vm.zone);
        let is_identified =
            vm.original_provider_id.is_some() || !zone.is_some_and(|zone| zone.provider.dictates_ids());
        match self.node(vm) {
            _ if vm.is_resumed() => self.advance_resume(vm),
            // Only the launch tells which provider ID the Node must have.
            _ if vm.phase() == Phase::Launching && !is_identified => self.launch(vm),
            Some(node) => self.await_ready(vm, node),
            None if vm.phase() == Phase::Launching => self.launch(vm),
            None => self.await_node(vm),
        }
    }

    fn launch(&mut self, vm: &mut Vm) {
        let (action, doing) = match &vm.token {
            Some(token) if vm.steps.running() == Some(StepName::JoinToken) => {
                (Action::CreateToken { expires_at: token.expires_at }, "making the join token")
            }
            None if self.world.catalog.join_method.needs_token() => return,
            _ => (Action::Launch, "creating the machine"),
        };
        // Before its first answer, the zone may not be the one that the launch began in.
        if self.world.zones.get(&vm.zone).is_none_or(|zone| zone.reach == Reach::Unknown) {
            return;
        }
        let overdue = self.wait(vm, WaitReason::Launching, doing, self.timeouts.launch);
        match self.world.zones.get(&vm.zone).map(|zone| &zone.reach) {
            _ if self.is_busy(vm) => {}
            Some(Reach::Down(failure)) => self.fail(vm, failure.clone()),
            _ if overdue => {
                self.fail(vm, FailureCode::LaunchTimeout.because(format!("still {doing} at the deadline")))
            }
            _ => self.act(vm, action),
        }
    }

    fn await_node(&mut self, vm: &mut Vm) {
        if let Some(failure) = vm.guest_failure.take() {
            return self.fail(vm, failure);
        }
        if vm.steps.running() > Some(StepName::Boot) {
            vm.begin_join(self.now);
        }
        if !self.zone_up_or_wait(vm) {
            return;
        }
        self.watch_zone(vm);
        match self.machine_state(vm) {
            MachineState::Off => {
                return self.fail(vm, FailureCode::VmStopped.because("the VM stopped before it joined"));
            }
            MachineState::Gone => {
                return self.fail(vm, FailureCode::VmVanished.because("the VM disappeared before it joined"));
            }
            MachineState::Running | MachineState::Unknown => {}
        }
        let (reason, awaited, limit, code) = match vm.phase() {
            Phase::Booting => (
                WaitReason::Booting,
                "the guest to start its join",
                self.timeouts.boot,
                FailureCode::BootTimeout,
            ),
            _ => (WaitReason::Joining, "the Node to register", self.timeouts.join, FailureCode::JoinTimeout),
        };
        if self.wait(vm, reason, format!("waiting for {awaited}"), limit) {
            let limit = humantime::format_duration(limit);
            return self.fail(vm, code.because(format!("waited {limit} for {awaited}")));
        }
        self.follow_log(vm);
    }

    fn follow_log(&mut self, vm: &Vm) {
        let Some(zone) = self.world.catalog.zones.get(&vm.zone) else { return };
        let last_read = vm.log_read_at.unwrap_or(vm.phase_since);
        if !vm.reports_itself && self.due_or_requeue(last_read + zone.poll_interval) {
            self.act(vm, Action::ReadLog);
        }
    }

    pub(super) fn await_ready(&mut self, vm: &mut Vm, node: &Node) {
        if !vm.joined {
            vm.joined = true;
            vm.powered_at.get_or_insert(self.now);
            vm.await_readiness(self.now);
            self.tell(vm, EventReason::Joined, "the Node has registered");
        }
        if let Some(failure) = provider_id_fault(vm, node) {
            return self.fail(vm, failure);
        }
        let is_labelled = self.keep_labels_and_taints(vm, node);
        self.release_token(vm);
        let unlabelled = || (!is_labelled).then(|| "its labels and taints are being set".to_owned());
        let awaits_host = self.awaits_host(vm);
        if awaits_host {
            self.watch_zone(vm);
        }
        let unplaced = || awaits_host.then(|| "its zone has not yet said which host it is on".to_owned());
        let Some(missing) = what_is_missing(vm, node).or_else(unplaced).or_else(unlabelled) else {
            return self.become_ready(vm, node);
        };
        if self.wait(
            vm,
            WaitReason::NodeNotReady,
            format!("the Node is not Ready: {missing}"),
            self.timeouts.node_ready,
        ) {
            let limit = humantime::format_duration(self.timeouts.node_ready);
            let code = if missing.contains("NetworkPluginNotReady") || missing.contains("cni plugin") {
                FailureCode::NetworkPluginNotReady
            } else {
                FailureCode::NodeNeverReady
            };
            let cause = vm.call_error.as_ref().map_or(missing, |error| error.message.clone());
            self.fail(vm, code.because(format!("the Node was not Ready after {limit}: {cause}")));
        }
    }

    /// Whether its zone has hosts, and has yet to say which of them the machine is on.
    pub(super) fn awaits_host(&self, vm: &Vm) -> bool {
        let zone = self.world.zones.get(&vm.zone);
        vm.host.is_none() && zone.is_some_and(|zone| zone.reach.is_up() && !zone.inventory.hosts.is_empty())
    }

    fn become_ready(&mut self, vm: &mut Vm, node: &Node) {
        if let Some(build) = vm.build.as_ref().filter(|_| vm.drift.is_none()) {
            if self.group.definition.sizing.is_some() {
                self.group.measured.note(&self.group.definition, &build.machine, node.allocatable);
            }
            let key = Learned::key(&self.group.definition, &build.machine);
            self.group.learned = Some(Learned {
                key,
                allocatable: node.allocatable,
                arch: node.labels.value_of(ARCH_LABEL).map(Into::into),
            });
        }
        vm.steps.end(StepState::Done, self.now);
        let usual = if vm.is_resumed() { &mut self.group.usual_resume } else { &mut self.group.usual_times };
        usual.learn(&vm.steps, self.now);
        if !vm.is_resumed() {
            self.group.backoff.remove(&vm.zone);
        }
        if vm.is_in_pool() {
            return self.begin_parking(vm);
        }
        vm.become_ready(self.now);
        let took = vm.seconds_to_ready().unwrap_or_default();
        self.tell(vm, EventReason::Ready, format!("the node is Ready, {took:.1} s after the request"));
    }

    /// Brings the Node's labels and taints in line with the group's, and tells whether they are.
    pub(super) fn keep_labels_and_taints(&mut self, vm: &mut Vm, node: &Node) -> bool {
        vm.note_new_node(node);
        let mut wanted = vm.wanted_labels_and_taints(&self.group.definition);
        let may_have_pods =
            vm.has_served() || (!vm.is_of_pool() && self.world.cluster.pods_on(&vm.name).next().is_some());
        if may_have_pods && vm.cause() != Some(Cause::Tainted) {
            // These wait for a drain. Until then, the Node keeps whichever value it has for them.
            for withheld in self.group.definition.evicting_taints_beside(&node.taints) {
                wanted.taints.retain(|taint| taint != withheld);
                wanted.taints.extend(node.taints.iter().find(|taint| taint.same_slot(withheld)).cloned());
            }
        }
        // A zone label that is no longer ours stays on the Node, since volumes may be tied to it.
        if vm.applied.labels.contains_key(ZONE_LABEL) && !wanted.labels.contains_key(ZONE_LABEL) {
            let mut all = LabelsAndTaints::clone(&vm.applied);
            all.labels.remove(ZONE_LABEL);
            vm.applied = all.into();
        }
        let edit = edit_towards(node, &vm.applied, &wanted);
        if edit == NodeEdit::default() {
            if *vm.applied != wanted {
                vm.set_applied(wanted, Some(node));
            }
            return true;
        }
        // Recorded first, so that whatever the call sets can be taken off again later.
        let mut all = LabelsAndTaints::clone(&vm.applied);
        all.labels.extend(wanted.labels);
        vm.applied = all.into();
        vm.note_taints(&wanted.taints);
        self.act(vm, Action::EditNode(edit));
        false
    }
}

fn edit_towards(node: &Node, ours: &LabelsAndTaints, wanted: &LabelsAndTaints) -> NodeEdit {
    let dropped = ours
        .labels
        .keys()
        .filter(|key| !wanted.labels.contains_key(*key) && node.labels.value_of(key).is_some());
    let differing = wanted.labels.iter().filter(|(key, value)| node.labels.value_of(key) != Some(value));
    let among = |taint: &Taint, taints: &[Taint]| taints.iter().any(|other| other.same_slot(taint));
    let is_dropped = |taint: &&Taint| {
        ([WARM_TAINT, SPARE_TAINT].contains(&taint.key.as_str()) || among(taint, &ours.taints))
            && !among(taint, &wanted.taints)
    };
    NodeEdit {
        labels: dropped
            .map(|key| (key.clone(), None))
            .chain(differing.map(|(key, value)| (key.clone(), Some(value.clone()))))
            .collect(),
        add_taints: wanted.taints.iter().filter(|taint| !node.taints.contains(taint)).cloned().collect(),
        remove_taints: node.taints.iter().filter(is_dropped).cloned().collect(),
        ..NodeEdit::default()
    }
}

fn provider_id_fault(vm: &Vm, node: &Node) -> Option<Failure> {
    match &node.provider_id {
        Some(id) if *id == vm.provider_id => None,
        Some(id) => Some(
            FailureCode::ProviderIdMismatch
                .because(format!("the Node's provider ID is {id}, not {}", vm.provider_id)),
        ),
        None => Some(FailureCode::ProviderIdMissing.because("the Node registered without a provider ID")),
    }
}

/// What keeps a registered Node from taking the group's work.
fn what_is_missing(vm: &Vm, node: &Node) -> Option<String> {
    if !node.ready.is_true() {
        return Some(node.ready.message.clone());
    }
    if vm.request.awaits_peers {
        return Some("it waits for the other new nodes, so that the scheduler sees them together".into());
    }
    if node.taints.iter().any(|taint| taint.key == UNINITIALIZED_TAINT) {
        return Some(format!("no cloud controller has removed its taint {UNINITIALIZED_TAINT}"));
    }
    // What removes the taints and shows the resources need not tolerate a warm VM's taint.
    let build = vm.build.as_ref().filter(|_| !vm.is_in_pool())?;
    if let Some(taint) =
        node.taints.iter().find(|taint| build.startup_taints.iter().any(|ours| ours.same_slot(taint)))
    {
        return Some(format!("it still has the startup taint {taint}"));
    }
    let is_lacking = |(name, wanted): &(&String, &u64)| node.resources.get(*name).unwrap_or(&0) < *wanted;
    let (name, wanted) = build.machine.resources.iter().find(is_lacking)?;
    Some(format!("it does not show {wanted} of {name}"))
}
