//! The rules of docs/architecture.md that can be checked from outside. `world` checks rule 6, and `tenants` 10 and 11.

use super::{Simulation, process::Call};
use crate::{
    model::{Failure, FailureCode::*, Group, NodeHealth, Phase, Policy, Reach, Vm, VmName},
    plan::Action,
    system::clock,
};

impl Simulation {
    pub async fn stored(&self, name: &VmName) -> Option<Vm> {
        self.store.read().await.unwrap().vm(name).await.unwrap()
    }

    pub async fn check_call(&self, Call { vm, action, .. }: &Call) {
        let name = &vm.name;
        match action {
            Action::Launch => {
                // Forgetting a VM does not call back a launch under way; the sweep gets that machine.
                assert!(
                    self.stored(name)
                        .await
                        .is_some_and(|vm| vm.holds_machine || self.forgotten.contains(name)),
                    "rule 1: {name} is launched without a record"
                );
            }
            Action::DeleteMachine => {
                assert!(
                    self.stored(name).await.is_some_and(|vm| vm.is_leaving()),
                    "rule 2: {name} is deleted, and is not on record as leaving"
                );
            }
            _ => {}
        }
    }

    pub fn check_pass(&self, group: &Group, vms: &[Vm]) {
        let (mut world, now) = (self.world.get(), clock::now());
        let view = self.process.reconciler.observed.read();
        for vm in vms {
            let (name, before) = (&vm.name, self.records.get(&vm.name));
            vm.check_states();
            if vm.finishing_since.is_some() {
                world.tenants.due_since.entry(name.clone()).or_insert(now);
            }
            if let Some(Failure { code, .. }) =
                vm.failure.as_ref().filter(|_| before.is_none_or(|before| before.failure.is_none()))
            {
                let needs_cause = matches!(code, VmVanished | VmStopped | NodeDeleted | NodeUnhealthy);
                let has_cause = world.suffered.get(name).is_some_and(|codes| codes.contains(code));
                assert!(
                    !needs_cause || has_cause,
                    "rule 3: {name} was given up with {code}, which did not happen"
                );
                if needs_cause && before.is_some_and(|before| before.phase == Phase::NotReady) {
                    assert!(
                        !group.paused && self.repair_pause().is_none(),
                        "rule 8: {name} was repaired during a pause"
                    );
                }
            }
            if vm.phase == Phase::Deleted && !self.forgotten.contains(name) {
                let has_token = world.tokens.get(name).is_some_and(|expiry| *expiry > now);
                let has_machine = world.guests.contains_key(name) && !self.launched_late.contains(name);
                assert!(
                    !has_machine && !has_token && !world.nodes.contains_key(name),
                    "rule 4: something is left of {name}"
                );
            }
            let is_settled = matches!(vm.phase, Phase::Ready | Phase::Stopped | Phase::Warm | Phase::Deleted);
            let has_looked = view.cluster.reach != Reach::Unknown
                && view.zones.values().all(|zone| zone.reach != Reach::Unknown);
            let is_explained = is_settled || vm.wait.is_some() || vm.phase_since == now || !has_looked;
            assert!(is_explained, "rule 5: {name} is {} and waits for nothing", vm.phase);
            if vm.holds_machine && vm.spare.is_none() && before.is_none_or(|before| !before.holds_machine) {
                let is_backed_off = group.backoff.get(&vm.zone).is_some_and(|backoff| backoff.until > now);
                assert!(!is_backed_off && !group.paused, "rule 8: {name} was launched during a pause");
            }
        }
    }

    fn repair_pause(&self) -> Option<String> {
        let in_phase = |phase| self.records.values().filter(|vm| vm.phase == phase).count() as u64;
        let unhealthy = in_phase(Phase::NotReady);
        Policy::default().repair_pause(NodeHealth { joined: in_phase(Phase::Ready) + unhealthy, unhealthy })
    }

    /// What still differs from the groups' wishes, if anything does.
    pub fn unsettled(&self) -> Option<String> {
        if let Some(group) = self.groups.values().find(|group| {
            group.deleting || (group.ready, group.warm) != (group.target, group.definition.warm_pool)
        }) {
            return Some(format!("group {}: {:?}", group.name(), group.conditions));
        }
        if let Some(vm) = self
            .records
            .values()
            .find(|vm| !matches!(vm.phase, Phase::Ready | Phase::Warm) || vm.replace.is_some())
        {
            return Some(format!("{} is {}: {:?}", vm.name, vm.phase, vm.wait));
        }
        let world = self.world.get();
        let ready = self.records.values().filter(|vm| vm.phase == Phase::Ready).map(|vm| &vm.name);
        let serving = world.nodes.keys().filter(|name| world.takes_pods(name));
        let has_tokens = world.tokens.values().any(|expiry| *expiry > clock::now());
        let agrees = world.guests.keys().eq(self.records.keys())
            && world.nodes.keys().eq(ready.clone())
            && serving.eq(ready)
            && !has_tokens;
        (!agrees).then(|| {
            format!(
                "machines {:?}, Nodes {:?}, tokens {:?}, records {:?}",
                world.guests.keys(),
                world.nodes,
                world.tokens,
                self.records.keys()
            )
        })
    }
}
