//! What users and faults do.

use std::time::Duration;

use rand::{RngExt, seq::IteratorRandom};
use serde_json::json;

use super::{GROUPS, Simulation, ZONES, links::hosts, objects::Kind, process::Process, scheduler::moment};
use crate::{
    model::{
        Caller, FailureCode::*, GroupName, Hook, Phase, Policy, Role, Urgency, VmName, ZoneMode, ZoneName,
    },
    service::{Request, Resize, VmAction},
    system::clock,
};

const DEADLINE: Duration = Duration::from_secs(40);

pub fn admin(force: bool) -> Request {
    let urgency = if force { Urgency::Forced } else { Urgency::Usual };
    Request { urgency, ..Request::by(Caller::internal("simulation", Role::Admin)) }
}

impl Simulation {
    pub fn pick<T: From<&'static str>>(&mut self, names: [&'static str; 2]) -> T {
        names[self.rng.random_range(0..2)].into()
    }

    pub fn some_vm(&mut self) -> VmName {
        self.world.get().records.keys().choose(&mut self.rng).cloned().unwrap_or_default()
    }

    pub async fn define(&mut self, name: &GroupName) {
        let rng = &mut self.rng;
        let (surge, unavailable) = [(1, 0), (2, 1), (0, 1)][rng.random_range(0..3)];
        let deadline = rng.random_bool(0.5).then_some(DEADLINE);
        self.world.get().tenants.deadlines.extend(deadline.map(|deadline| (name.clone(), deadline)));
        let mut definition = json!({
            "drain": {"deadline": deadline.map(|deadline| format!("{}s", deadline.as_secs()))},
            "machineType": "small", "zones": ZONES, "minSize": rng.random_range(0..3), "maxSize": 4, "warmPool": rng.random_range(0..2),
            "maxSurge": surge, "maxUnavailable": unavailable, "image": format!("v{}", rng.random_range(0..2)),
            "zoneOrder": if rng.random() { "ordered" } else { "balanced" }, "labels": {"round": rng.random_range(0..2).to_string()},
            "scaledBy": if rng.random_bool(0.25) { "pendingPods" } else { "api" }, "scaleDown": {"after": "20s"},
            "repair": {"after": "2m", "keepFailed": rng.random_bool(0.2).then_some("1m")},
        });
        if rng.random_bool(0.3) {
            definition["limits"] = json!({"cpus": rng.random_range(5..8), "memory": "6Gi"});
        }
        let range = json!({"cpus": {"min": 1, "max": 3}, "memory": {"min": "256Mi", "max": "2Gi"}});
        let sizing =
            [range.clone(), range, json!({"machineTypes": ["small", "large"]})].into_iter().choose(rng);
        if rng.random_bool(0.4) {
            json_patch::merge(&mut definition, &json!({"scaledBy": "pendingPods", "sizing": sizing}));
        }
        if self.favourite == Kind::DataDisks && definition["sizing"].is_null() && rng.random_bool(0.7) {
            definition["machineType"] = "storing".into();
        }
        if rng.random_bool(0.1) {
            definition["taints"] = json!([{"key": "closed", "effect": "NoExecute"}]);
        }
        if rng.random_bool(0.05) {
            definition["drain"]["localVolumes"] = "discard".into();
        }
        if self.goes_by_clock && rng.random_bool(0.7) {
            let windows = rng.random_bool(0.7).then(|| json!([{"cron": "*/3 * * * *", "for": "1m"}]));
            definition["disruption"] = json!({"budget": rng.random_range(1..3), "windows": windows});
            definition["maxAge"] = json!(rng.random_bool(0.8).then_some("90s"));
        }
        if self.goes_by_clock && rng.random_bool(0.3) {
            definition["schedules"] =
                json!([{"name": "often", "cron": "*/10 * * * *", "for": "2m", "minSize": 3}]);
        }
        if self.goes_by_clock && rng.random_bool(0.2) {
            definition["zones"] = json!([ZONES.into_iter().choose(rng)]);
        }
        self.note(format_args!("{name} is defined as {definition}"));
        self.process.service.put_group(&admin(false), name, definition).await.ok();
    }

    /// One pass then meets several requests, of which only some fit.
    pub async fn lower_limits_below_target(&mut self) {
        let (service, admin, group) = (&self.process.service, admin(false), GROUPS[0].into());
        service.set_paused(&admin, &group, true).await.ok();
        service.resize(&admin, &group, Resize::To(4)).await.ok();
        service.patch_group(&admin, &group, json!({"limits": {"cpus": 3}})).await.ok();
        service.set_paused(&admin, &group, false).await.ok();
        self.note(format_args!("{group} is to have 4 nodes, and at most 3 CPUs"));
    }

    pub async fn act_as_user(&mut self) {
        self.reread().await;
        self.make_request().await;
        self.reread().await;
        let world = &mut *self.world.get();
        for group in world.groups.clone().values() {
            let own = world.records.clone().into_values().filter(|vm| vm.group == *group.name());
            world.note_discard(group, own.collect::<Vec<_>>().iter());
        }
    }

    /// Many of these are refused, which is part of the test.
    async fn make_request(&mut self) {
        let (group, zone, vm) =
            (self.pick::<GroupName>(GROUPS), self.pick::<ZoneName>(ZONES), self.some_vm());
        let (choice, size, force) =
            (self.rng.random_range(0..19), self.rng.random_range(0..5), self.rng.random_bool(0.15));
        let (service, calls) = (&self.process.service, self.world.get().provider_calls);
        let plain = admin(false);
        let is_hurried = !force && self.rng.random_bool(0.1);
        let timed = if is_hurried {
            Request { urgency: Urgency::Deadline(Duration::ZERO), ..admin(false) }
        } else {
            admin(false)
        };
        let chosen = if force { admin(true) } else { timed.clone() };
        let modes = [ZoneMode::Open, ZoneMode::Open, ZoneMode::Open, ZoneMode::Cordoned, ZoneMode::Draining];
        let (what, result) = match choice {
            0..=1 => return self.define(&group).await,
            2..=5 => ("resize", service.resize(&timed, &group, Resize::To(size)).await.map(drop)),
            6 => ("delete the VM", service.delete_vm(&chosen, &vm).await.map(drop)),
            7 => ("stop", service.act_on_vm(&chosen, &vm, VmAction::Stop).await.map(drop)),
            8..=9 => ("start", service.act_on_vm(&plain, &vm, VmAction::Start).await.map(drop)),
            10 => ("replace", service.act_on_vm(&chosen, &vm, VmAction::Replace).await.map(drop)),
            11 => ("forget", service.act_on_vm(&chosen, &vm, VmAction::Forget).await.map(drop)),
            12 => ("pause or resume", service.set_paused(&plain, &group, size == 0).await.map(drop)),
            13 => ("roll", service.roll(&plain, &group, size < 2).await.map(drop)),
            14 => (
                "set the zone's mode",
                service.set_zone_mode(&plain, &zone, modes[size as usize]).await.map(drop),
            ),
            15 => ("keep", service.keep_vm(&plain, &vm).await.map(drop)),
            16 => {
                let host = &hosts(&zone)[usize::from(force)];
                (
                    "set a host's mode",
                    service.set_host_mode(&plain, &zone, host, modes[size as usize]).await.map(drop),
                )
            }
            17 => return self.recover().await,
            _ if size < 2 => ("delete the group", service.delete_group(&plain, &group).await.map(drop)),
            _ => ("decrease", service.resize(&plain, &group, Resize::Decrease(-1)).await.map(drop)),
        };
        self.note(format_args!(
            "{what} ({group}, {zone}, {vm}, {size}, force {force}, hurried {is_hurried}): {result:?}"
        ));
        assert_eq!(self.world.get().provider_calls, calls, "rule 7: a request called a provider");
        if result.is_ok() && matches!(choice, 6 | 7 | 10) {
            let world = &mut *self.world.get();
            world.tenants.hurried.extend(is_hurried.then(|| vm.clone()));
            world.disks.forced.extend((force && what != "stop").then(|| vm.clone()));
            vm.origin().into_iter().for_each(|(group, _)| _ = world.restored.remove(&group));
        }
        if result.is_ok() && what == "resize" && is_hurried {
            self.reread().await;
            let world = &mut *self.world.get();
            let members = world.records.values().filter(|vm| vm.group == group);
            world.tenants.hurried.extend(members.map(|vm| vm.name.clone()));
        }
        if result.is_ok() && (what == "delete the group" || (what == "pause or resume" && size != 0)) {
            self.world.get().restored.remove(&group);
        }
        if result.is_ok() && (what == "forget" || (force && (6..=10).contains(&choice))) {
            self.world.get().forced.insert(vm.clone());
            self.world.get().forgotten.extend((what == "forget").then_some(vm));
        }
    }

    /// Takes the manual's steps after a restore.
    pub async fn recover(&mut self) {
        // A resume from before the cluster was back has to be given again.
        let is_paused_again =
            self.loses_records && self.store.read().await.unwrap().is_sweep_paused().await.unwrap();
        if !(self.world.get().is_sweep_off || is_paused_again) {
            return;
        }
        self.note(format_args!("someone adopts the orphans, and resumes the groups and the sweep"));
        let (service, request) = (&self.process.service, admin(false));
        let nodes: Vec<_> = self.world.get().nodes.keys().cloned().collect();
        for name in nodes {
            service.adopt_vm(&request, &name).await.ok();
        }
        for group in GROUPS {
            service.set_paused(&request, &group.into(), false).await.ok();
        }
        service.resume_sweep(&request).await.unwrap();
        let world = &mut *self.world.get();
        world.restored.clear();
        world.is_sweep_off = false;
    }

    pub async fn crash(&mut self, policy: Policy) {
        self.note(format_args!("nodeherd crashes"));
        self.kill().await;
        self.process = Process::start(&self.store, &self.world, policy, self.favourite == Kind::DataDisks);
    }

    pub async fn kill(&mut self) {
        self.process.kill().await;
        let world = &mut *self.world.get();
        world
            .late_calls
            .extend(std::mem::take(&mut world.sent_calls).into_iter().filter(|_| self.rng.random()));
        world.resyncs.clear();
        // A freeze that no pass has taken in yet dies with the process.
        world.tenants.frozen_for.clear();
    }

    /// The world goes on, and its sick guests recover, while nodeherd does not run.
    pub async fn freeze(&mut self) {
        let length = Duration::from_secs(self.rng.random_range(5..300));
        self.note(format_args!("nodeherd is frozen for {length:?}"));
        self.world.get().outlive_freeze(length);
        tokio::time::advance(length).await;
        moment("thaw").await;
    }

    pub async fn strike(&mut self) {
        let (zone, vm, choice) = (self.pick::<ZoneName>(ZONES), self.some_vm(), self.rng.random_range(0..16));
        if choice < 3 {
            let (max_nodes, max_cpus) =
                (self.rng.random_bool(0.2).then_some(5), self.rng.random_bool(0.2).then_some(7));
            return self.crash(Policy { max_nodes, max_cpus, ..Policy::default() }).await;
        }
        if choice == 3 {
            let seconds = self.rng.random_range(-600..1800);
            self.note(format_args!("the clock jumps by {seconds} s"));
            let setback = Duration::from_secs(i64::min(seconds, 0).unsigned_abs());
            self.world.get().tenants.due_since.values_mut().for_each(|since| *since -= setback);
            self.world.get().resyncs.clear();
            return clock::set(clock::now() + jiff::SignedDuration::from_secs(seconds));
        }
        if choice == 10 || choice == 12 {
            return self.freeze().await;
        }
        let mut world = self.world.get();
        let world = &mut *world;
        let what = match choice {
            4 => {
                world.is_cluster_down = true;
                "the cluster goes down"
            }
            5 if self.rng.random_bool(0.3) => {
                world.kill_zone(&zone);
                "the zone dies"
            }
            5 => {
                world.down_zones.insert(zone.clone());
                "the zone goes down"
            }
            6 => {
                world.remove_machine(&vm);
                world.suffer(&vm, &[VmVanished, NodeUnhealthy]);
                "the machine is removed by hand"
            }
            7 => {
                world.switch(&vm, world.guests.get(&vm).is_some_and(|guest| !guest.is_on));
                "the machine is switched by hand"
            }
            8 => {
                world.remove_node(&vm);
                world.suffer(&vm, &[NodeDeleted, NodeUnhealthy]);
                "the Node is deleted by hand"
            }
            9 => {
                world.guests.get_mut(&vm).into_iter().for_each(|guest| guest.is_sick = true);
                world.suffer(&vm, &[NodeUnhealthy]);
                "the guest falls sick"
            }
            11 => {
                world.guests.values_mut().for_each(|guest| guest.is_sick = false);
                "the sick guests recover"
            }
            13 if self.rng.random_bool(0.3) => {
                world.disks.set_unreadable(true);
                "the storage systems cannot be read"
            }
            // A hook that comes once the drain has begun may come too late.
            14 if self.rng.random_bool(0.5)
                && world.takes_pods(&vm)
                && world.records[&vm].phase() == Phase::Ready =>
            {
                let point = if self.rng.random() { "pre-drain" } else { "pre-delete" };
                world.edit_node(&vm, |node| {
                    node.hooks.extend(Hook::of(&format!("{point}.nodeherd.io/other")))
                });
                "someone puts a hook on the Node"
            }
            _ => {
                world.end_outages();
                "all outages end"
            }
        };
        world.note(format_args!("{what} ({zone}, {vm})"));
    }
}
