//! Runs the real service, store, planner and reconciler on a virtual clock, through faults that a seed chooses.
//!
//! `SIM_SEEDS=100..200` picks the seeds, and a single one, as in `SIM_SEEDS=17`, prints its story if it fails.

mod chaos;
mod process;
mod rules;
mod tenants;
mod world;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering},
};

use futures_util::FutureExt;
use jiff::SignedDuration;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::{
    chaos::admin,
    process::{Call, Process},
    tenants::PodKind,
    world::Shared,
};
use crate::{
    model::{FailureCode, Group, GroupName, Phase, Vm, VmName, WaitReason, ZoneMode, ZoneName},
    plan::{Action, Outcome},
    reconcile::observed::View,
    service::VmAction,
    store::{Store, VmFilter},
    system::{clock, entropy},
};

const GROUPS: [&str; 2] = ["one", "two"];
const ZONES: [&str; 2] = ["a", "b"];
const ROUGH_ROUNDS: usize = 60;
const CALM_ROUNDS: usize = 300;
/// For so many of them, volumes and jobs stay, which is longer than every deadline of repair and drains.
const HOLDING_ROUNDS: usize = 12;

struct Simulation {
    rng: StdRng,
    store: Store,
    world: Shared,
    process: Process,
    /// Calls that nodeherd has given up on, and that the hypervisor still carries out.
    late_calls: Vec<Call>,
    launched_late: BTreeSet<VmName>,
    forgotten: BTreeSet<VmName>,
    /// As last committed.
    groups: BTreeMap<GroupName, Group>,
    records: BTreeMap<VmName, Vm>,
    story: RefCell<String>,
}

impl Simulation {
    async fn new(seed: u64) -> Self {
        clock::VIRTUAL.set("2030-01-01T00:00:00Z".parse().ok());
        entropy::SEEDED.set(Some(StdRng::seed_from_u64(!seed)));
        let (store, world) = (Store::in_memory().await.unwrap(), Shared::default());
        Self {
            rng: StdRng::seed_from_u64(seed),
            process: Process::start(&store, &world, None),
            store,
            world,
            late_calls: Vec::new(),
            launched_late: BTreeSet::new(),
            forgotten: BTreeSet::new(),
            groups: BTreeMap::new(),
            records: BTreeMap::new(),
            story: RefCell::default(),
        }
    }

    fn note(&self, what: std::fmt::Arguments) {
        writeln!(self.story.borrow_mut(), "{} {what}", clock::now().strftime("%T%.3f")).unwrap();
    }

    fn advance(&mut self, milliseconds: i64) {
        clock::VIRTUAL.set(Some(clock::now() + SignedDuration::from_millis(milliseconds)));
        self.process.reconciler.observed.update(View::stay_awake);
    }

    async fn reread(&mut self) {
        let vms = self.store.read().await.unwrap().vms(&VmFilter::default(), "", u32::MAX).await.unwrap();
        self.records = vms.into_iter().map(|vm| (vm.name.clone(), vm)).collect();
        for group in GROUPS.map(GroupName::from) {
            let stored = self.records.values().filter(|vm| vm.group == group);
            assert!(
                self.store.cached_vms(&group).is_none_or(|kept| kept.iter().eq(stored)),
                "memory and disk differ"
            );
        }
    }

    fn leave_running(&mut self, call: Call) {
        if matches!(call.action, Action::Launch | Action::Start | Action::DeleteMachine) && self.rng.random()
        {
            self.late_calls.push(call);
        }
    }

    async fn land_late_call(&mut self) {
        let Some(call) = self.late_calls.pop() else { return };
        self.launched_late.insert(call.vm.name.clone());
        self.carry_out(&call).await;
    }

    /// Carries a call out, or lets it time out before or after its effect. One that is not picked hangs.
    async fn work(&mut self, index: usize, fault_rate: f64) {
        let call = self.process.calls.remove(index);
        self.check_call(&call).await;
        let code = if call.action.is_for_zone() {
            FailureCode::ProviderTimeout
        } else {
            FailureCode::ClusterUnreachable
        };
        let timeout = Outcome {
            vm: call.vm.name.clone(),
            action: call.action.clone(),
            result: Err(code.because("no answer")),
        };
        let (is_unheard, is_unanswered) =
            (self.rng.random_bool(fault_rate), self.rng.random_bool(fault_rate));
        let outcome = if is_unheard {
            self.leave_running(call);
            timeout
        } else {
            let outcome = self.carry_out(&call).await;
            if is_unanswered { timeout } else { outcome }
        };
        self.process.replies.push(outcome);
    }

    /// Every part makes its move, each with this chance.
    async fn round(&mut self, chance: f64, fault_rate: f64) {
        for zone in ZONES.map(ZoneName::from).iter().flat_map(|zone| [zone, zone]) {
            self.advance(1);
            if self.rng.random_bool(chance * chance) {
                self.list(zone).await;
            }
        }
        let count = if self.rng.random_bool(chance) { usize::MAX } else { self.rng.random_range(0..2) };
        self.watch(count).await;
        for group in GROUPS.map(GroupName::from) {
            self.advance(1);
            if self.rng.random_bool(chance) {
                self.pass(&group).await;
            }
        }
        for index in (0..self.process.calls.len()).rev() {
            if self.rng.random_bool(chance) {
                self.work(index, fault_rate).await;
            }
        }
        for index in (0..self.process.replies.len()).rev() {
            if self.rng.random_bool(chance) {
                self.process.deliver(index);
            }
        }
        if self.rng.random_bool(chance * chance) {
            self.land_late_call().await;
        }
        let mut world = self.world.get();
        for name in world.guests.keys().chain(world.nodes.keys()).cloned().collect::<BTreeSet<_>>() {
            if self.rng.random_bool(chance) {
                world.live(&name);
            }
            let serves =
                self.records.get(&name).is_some_and(|vm| vm.phase == Phase::Ready) && world.takes_pods(&name);
            let is_on = world.guests.get(&name).is_some_and(|guest| guest.is_on);
            let tenants = &mut world.tenants;
            if serves && !tenants.pods.contains_key(&name) && self.rng.random_bool(0.3) {
                let kind = match self.rng.random::<f64>() / fault_rate {
                    ..3.0 => PodKind::Guarded,
                    ..9.0 => PodKind::Job,
                    _ => PodKind::Plain,
                };
                tenants.start_pod(&name, kind);
            } else if self.rng.random_bool(0.05) {
                tenants.end_pod(&name);
            }
            // A provisioner may be so slow that the node has begun to leave.
            let is_late =
                is_on && self.records.get(&name).is_some_and(|vm| vm.joined && vm.phase == Phase::Draining);
            if (serves || is_late) && self.rng.random_bool(fault_rate) {
                tenants.bind_volume(&name);
            } else if self.rng.random_bool(0.02) {
                tenants.delete_volume(&name);
            }
        }
    }

    /// Ends all faults, does what a person would have to, and waits for the groups to come right.
    async fn settle(&mut self) {
        for round in 0..CALM_ROUNDS {
            if round >= HOLDING_ROUNDS {
                self.world.get().tenants.make_way();
            }
            // A forgotten machine that comes back with its Node is only reported.
            self.forgotten
                .iter()
                .filter(|name| !self.records.contains_key(name))
                .for_each(|name| self.world.get().remove_node(name));
            self.round(1.0, 0.0).await;
            for vm in self.records.values() {
                let awaits_person =
                    vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::RepairPaused);
                if let Some(action) = (vm.phase == Phase::Stopped)
                    .then_some(VmAction::Start)
                    .or(awaits_person.then_some(VmAction::Replace))
                {
                    self.process.service.act_on_vm(&admin(false), &vm.name, action).await.unwrap();
                }
            }
            self.reread().await;
            if self.unsettled().is_none() && self.late_calls.is_empty() {
                return;
            }
            self.advance(15_000);
        }
        panic!("it never settles: {}", self.unsettled().unwrap_or_default());
    }

    async fn run(&mut self) {
        let (chance, fault_rate) = (self.rng.random_range(0.5..0.95), self.rng.random_range(0.01..0.1));
        for group in GROUPS {
            self.define(&group.into()).await;
        }
        for _ in 0..ROUGH_ROUNDS {
            self.round(chance, fault_rate).await;
            if self.rng.random_bool(0.25) {
                self.act_as_user().await;
            }
            if self.rng.random_bool(fault_rate * 5.0) {
                self.strike().await;
            }
            // A freeze does most harm while a deadline runs.
            if self.records.values().any(|vm| vm.finishing_since.is_some()) && self.rng.random_bool(0.2) {
                self.freeze();
            }
            let pause = self.rng.random_range(0..8000);
            self.advance(pause);
        }

        self.note(format_args!("the faults end"));
        if self.process.reconciler.catalog.policy.max_nodes.is_some() {
            self.crash(None).await;
        }
        {
            let world = &mut *self.world.get();
            (world.is_cluster_down, world.down_zones) = Default::default();
        }
        for (group, zone) in GROUPS.into_iter().zip(ZONES) {
            self.process.service.set_paused(&admin(false), &group.into(), false).await.ok();
            self.process.service.set_zone_mode(&admin(false), &zone.into(), ZoneMode::Open).await.unwrap();
        }
        self.settle().await;
        self.world.get().tenants.asked_to_go.extend(self.records.keys().cloned());
        for group in GROUPS {
            self.process.service.delete_group(&admin(false), &group.into()).await.ok();
        }
        self.settle().await;
        assert!(self.groups.is_empty() && self.world.get().guests.is_empty());
    }
}

/// Gives the story, and whether it ended well.
fn play(seed: u64) -> (String, bool) {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let mut simulation = Simulation::new(seed).await;
        let passed = AssertUnwindSafe(simulation.run()).catch_unwind().await.is_ok();
        simulation.store.close().await;
        (simulation.story.take(), passed)
    })
}

#[test]
fn no_seed_leaks_a_vm_deletes_one_wrongly_or_leaves_a_group_stuck() {
    let seeds = std::env::var("SIM_SEEDS").unwrap_or("0..40".into());
    let Some((first, end)) = seeds.split_once("..") else {
        let (story, passed) = play(seeds.parse().unwrap());
        return assert!(passed, "the story:\n{story}");
    };
    let (next, end) = (AtomicU64::new(first.parse().unwrap()), end.parse::<u64>().unwrap());
    let failing = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        seeds
            .filter(|seed| !play(*seed).1)
            .inspect(|seed| eprintln!("replay that with SIM_SEEDS={seed}"))
            .collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failed: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(failing)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert_eq!(failed, [0; 0], "these seeds fail");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [7, 7, 8].map(|seed| play(seed).0);
    assert!(first == again && first != other);
}
