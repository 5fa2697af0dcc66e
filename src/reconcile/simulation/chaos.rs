//! What users and faults do.

use rand::{RngExt, seq::IteratorRandom};
use serde_json::json;

use super::{GROUPS, Simulation, ZONES, process::Process};
use crate::{
    model::{FailureCode::*, *},
    service::{Request, Resize, VmAction},
};

pub fn admin(force: bool) -> Request {
    Request { force, ..Request::by(Caller::internal("simulation", Role::Admin)) }
}

impl Simulation {
    pub fn pick<T: From<&'static str>>(&mut self, names: [&'static str; 2]) -> T {
        names[self.rng.random_range(0..2)].into()
    }

    pub fn some_vm(&mut self) -> VmName {
        self.records.keys().choose(&mut self.rng).cloned().unwrap_or_default()
    }

    pub async fn define(&mut self, name: &GroupName) {
        let rng = &mut self.rng;
        let (surge, unavailable) = [(1, 0), (2, 1), (0, 1)][rng.random_range(0..3)];
        let definition = json!({
            "machineType": "small", "zones": ZONES, "minSize": rng.random_range(0..3), "maxSize": 4, "warmPool": rng.random_range(0..2),
            "maxSurge": surge, "maxUnavailable": unavailable, "image": format!("v{}", rng.random_range(0..2)),
            "zoneOrder": if rng.random() { "ordered" } else { "balanced" }, "labels": {"round": rng.random_range(0..2).to_string()},
            "repair": {"after": "2m", "keepFailed": rng.random_bool(0.2).then_some("1m")},
        });
        self.note(format_args!("{name} is defined as {definition}"));
        self.process.service.put_group(&admin(false), name, definition).await.ok();
    }

    /// Many of these are refused, which is part of the test.
    pub async fn act_as_user(&mut self) {
        let (group, zone, vm) =
            (self.pick::<GroupName>(GROUPS), self.pick::<ZoneName>(ZONES), self.some_vm());
        let (choice, size, force) =
            (self.rng.random_range(0..16), self.rng.random_range(0..5), self.rng.random_bool(0.15));
        let (service, calls) = (&self.process.service, self.world.get().provider_calls);
        let (plain, chosen) = (admin(false), admin(force));
        let modes = [ZoneMode::Open, ZoneMode::Open, ZoneMode::Open, ZoneMode::Cordoned, ZoneMode::Draining];
        let (what, result) = match choice {
            0..=1 => return self.define(&group).await,
            2..=5 => ("resize", service.resize(&plain, &group, Resize::To(size)).await.map(drop)),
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
            _ if size < 2 => ("delete the group", service.delete_group(&plain, &group).await.map(drop)),
            _ => ("decrease", service.resize(&plain, &group, Resize::Decrease(-1)).await.map(drop)),
        };
        self.note(format_args!("{what} ({group}, {zone}, {vm}, {size}, force {force}): {result:?}"));
        assert_eq!(self.world.get().provider_calls, calls, "rule 7: a request called a provider");
        if result.is_ok() && (what == "forget" || (force && (6..=10).contains(&choice))) {
            self.world.get().forced.insert(vm.clone());
            self.forgotten.extend((what == "forget").then_some(vm));
        }
        self.reread().await;
    }

    pub fn crash(&mut self, max_nodes: Option<u64>) {
        self.note(format_args!("nodeherd crashes"));
        let old = std::mem::replace(&mut self.process, Process::start(&self.store, &self.world, max_nodes));
        old.calls.into_iter().for_each(|call| self.leave_running(call));
    }

    pub fn strike(&mut self) {
        let (zone, vm, choice) = (self.pick::<ZoneName>(ZONES), self.some_vm(), self.rng.random_range(0..14));
        if choice < 3 {
            let max_nodes = self.rng.random_bool(0.2).then_some(5);
            return self.crash(max_nodes);
        }
        if choice == 3 {
            let seconds = self.rng.random_range(-600..1800);
            return self.advance(seconds * 1000);
        }
        let world = &mut *self.world.get();
        let what = match choice {
            4 => {
                world.is_cluster_down = true;
                "the cluster goes down"
            }
            5 => {
                world.down_zones.insert(zone.clone());
                "the zone goes down"
            }
            6 => {
                world.switch(&vm, false);
                world.guests.remove(&vm);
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
            _ => {
                (world.is_cluster_down, world.down_zones) = Default::default();
                "all outages end"
            }
        };
        self.note(format_args!("{what} ({zone}, {vm})"));
    }
}
