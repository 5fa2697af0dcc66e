//! Runs the real service, store, loops and autoscaler on a virtual clock, through faults that a seed chooses.
//!
//! `SIM_SEEDS=100..200` picks the seeds, and the run stops at the first that fails. A single one, as in `SIM_SEEDS=17`,
//! prints its story if it fails, or with `--nocapture`.

mod chaos;
mod disks;
mod disruption;
mod links;
mod objects;
mod owners;
mod pod_history;
mod process;
mod rest;
pub mod rules;
pub mod scheduler;
mod service;
mod tenants;
mod world;

use std::{
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering},
};

use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use serde_json::json;
use strum::IntoEnumIterator;

use self::{chaos::admin, objects::Kind, process::Process, tenants::PodKind, world::Shared};
use crate::{
    model::{FailureCode, GroupName, Orphan, Phase, Policy, Vm, VmName, WaitReason, ZoneMode, ZoneName},
    service::VmAction,
    store::{Snapshot, Store, VmFilter},
    system::{clock, entropy},
};

const GROUPS: [&str; 2] = ["one", "two"];
const ZONES: [&str; 2] = ["a", "b"];
const ROUGH_ROUNDS: usize = 60;
const CALM_ROUNDS: usize = 300;
/// For so many of them, data and jobs stay, which is longer than every deadline of repair and drains.
const HOLDING_ROUNDS: usize = 12;
/// Longer than repair's wait, its restart and its wait after that.
const DYING_ROUNDS: usize = 50;
/// Longer than `repair.after`, and a launch after that.
const OUTAGE_ROUNDS: usize = 14;

struct Simulation {
    rng: StdRng,
    store: Store,
    world: Shared,
    process: Process,
    /// In every other run, groups get schedules, `maxAge` and `disruption`, which leave less time for consolidation.
    goes_by_clock: bool,
    /// Most of this run's data is of this kind.
    favourite: Kind,
    /// In one run of three, the database goes back in time.
    loses_records: bool,
    /// In one run of seven, a group starts with more requests than its limits allow.
    starts_over_limits: bool,
    /// In every other pair of runs, the pods stop changing for a time after the faults.
    rests: bool,
    snapshot: Option<Snapshot>,
}

impl Simulation {
    async fn new(seed: u64, world: Shared) -> Self {
        clock::set("2030-01-01T00:00:00Z".parse().unwrap());
        entropy::SEEDED.set(Some(StdRng::seed_from_u64(!seed)));
        let turn = scheduler::turn().await;
        let store = Store::in_memory().await.unwrap();
        drop(turn);
        world.get().store = Some(store.clone());
        // In two runs of five, a workload has several replicas.
        world.get().service.wanted = [2, 3, 0, 0, 0][seed as usize % 5];
        let favourite = Kind::iter().cycle().nth(seed as usize / 2 % Kind::iter().len()).unwrap();
        Self {
            rng: StdRng::seed_from_u64(seed),
            process: Process::start(&store, &world, Policy::default(), favourite == Kind::DataDisks),
            favourite,
            loses_records: seed % 3 == 2,
            starts_over_limits: seed % 7 == 3,
            rests: seed % 4 < 2,
            snapshot: None,
            goes_by_clock: seed % 2 == 1,
            store,
            world,
        }
    }

    fn note(&self, what: std::fmt::Arguments) {
        self.world.get().note(what);
    }

    /// Lets nodeherd run.
    async fn advance(&mut self, milliseconds: u64) {
        scheduler::wait(milliseconds, "round").await;
        self.process.check_alive();
    }

    fn set_weather(&self, slow_share: f64, fault_rate: f64) {
        let world = &mut *self.world.get();
        world.slow_share = slow_share;
        world.fault_rate = fault_rate;
        scheduler::set_slow_disk(fault_rate);
    }

    async fn reread(&mut self) {
        let vms = self.store.read().await.unwrap().vms(&VmFilter::default(), "", u32::MAX).await.unwrap();
        let groups = self.store.read().await.unwrap().all_groups().await.unwrap();
        let mut world = self.world.get();
        world.records = vms.into_iter().map(|vm| (vm.name.clone(), vm)).collect();
        world.groups = groups.into_iter().map(|group| (group.name().clone(), group)).collect();
        for group in GROUPS.map(GroupName::from) {
            let stored = world.records.values().filter(|vm| vm.group == group);
            assert!(
                self.store.cached_vms(&group).is_none_or(|cached| cached.iter().eq(stored)),
                "memory and disk differ"
            );
        }
    }

    /// The hypervisor, each guest and each node's tenants make their move, each with this chance.
    fn round(&mut self, chance: f64, fault_rate: f64) {
        let world = &mut *self.world.get();
        if self.rng.random_bool(chance * chance) {
            world.land_late_call();
        }
        world.run_service(&mut self.rng, chance);
        if world.tenants.pending.len() < 3 && self.rng.random_bool(fault_rate * 2.0) {
            world.tenants.add_pending_pod(self.rng.random());
        }
        for name in world.names() {
            let serves = world.live_and_serve(&name, self.rng.random_bool(chance));
            let tenants = &mut world.tenants;
            if serves
                && !tenants.pods.contains_key(&name)
                && (!tenants.pending.is_empty() || self.rng.random_bool(0.3))
            {
                let kind = match self.rng.random::<f64>() / fault_rate {
                    ..3.0 => PodKind::Guarded,
                    ..9.0 => PodKind::Job,
                    _ => PodKind::Plain,
                };
                tenants.start_pod(&name, kind);
            } else if self.rng.random_bool(0.05) {
                tenants.end_pod(&name);
            }
        }
    }

    /// The other faults end too soon for repair to give up on a restart.
    async fn let_a_node_with_data_die(&mut self) {
        {
            let world = &mut *self.world.get();
            let mut written = world.disks.writes.values().flat_map(|write| write.disks.keys());
            let Some(name) = written.find(|name| world.guests.contains_key(*name)).cloned() else { return };
            world.guests.get_mut(&name).unwrap().is_sick = true;
            world.suffer(&name, &[FailureCode::NodeUnhealthy]);
            world.note(format_args!("{name} falls sick for good"));
        }
        for _ in 0..DYING_ROUNDS {
            self.round(1.0, 0.0);
            self.advance(15_000).await;
        }
    }

    /// The other outages end too soon for the other zone to make up for this one.
    async fn let_a_zone_die(&mut self) {
        let zone = self.pick(ZONES);
        self.note(format_args!("zone {zone} dies for a long time"));
        self.world.get().kill_zone(&zone);
        for _ in 0..OUTAGE_ROUNDS {
            self.round(1.0, 0.0);
            self.advance(15_000).await;
        }
        self.world.get().end_outages();
    }

    /// Ends all faults, does what a person would have to, and waits for the groups to come right.
    async fn settle(&mut self) {
        for round in 0..CALM_ROUNDS {
            self.reread().await;
            for (vm, action, force) in self.lend_a_hand(round >= HOLDING_ROUNDS) {
                self.process.service.act_on_vm(&admin(force), &vm, action).await.unwrap();
            }
            self.tend_orphans(round >= HOLDING_ROUNDS).await;
            self.round(1.0, 0.0);
            self.advance(15_000).await;
            self.reread().await;
            let world = self.world.get();
            if world.unsettled().is_none() && world.late_calls.is_empty() {
                return;
            }
        }
        panic!("it never settles: {}", self.world.get().unsettled().unwrap_or_default());
    }

    /// A machine that was forgotten or launched late may join, or have data. nodeherd must report it, and leave it to a person.
    async fn tend_orphans(&self, makes_way: bool) {
        for zone in ZONES.map(ZoneName::from) {
            let orphans = self.store.read().await.unwrap().zone(&zone).await.unwrap().orphans;
            for Orphan { name, has_node, kept_for, .. } in &orphans {
                let is_explained = {
                    let world = self.world.get();
                    world.forgotten.contains(name) || world.launched_late.contains(name)
                };
                if is_explained && *has_node {
                    self.world.get().remove_node(name);
                } else if is_explained && kept_for.is_some() && makes_way {
                    self.process.service.delete_machine(&admin(true), &zone, name).await.unwrap();
                    self.world.get().disks.forced.insert(name.clone());
                }
            }
        }
    }

    /// Does a person's part in the cluster, and gives their requests to nodeherd, each with whether it is forced.
    fn lend_a_hand(&self, makes_way: bool) -> Vec<(VmName, VmAction, bool)> {
        let world = &mut *self.world.get();
        if makes_way {
            world.tenants.make_way();
            let movable = world.disks.writes.iter().filter(|(_, write)| write.kind != Kind::DataDisks);
            movable
                .map(|(name, _)| name.clone())
                .collect::<Vec<_>>()
                .iter()
                .for_each(|name| world.give_up(name));
            for name in world.nodes.keys().cloned().collect::<Vec<_>>() {
                world.edit_node(&name, |node| {
                    node.is_protected = false;
                    node.hooks.clear();
                });
            }
        }
        // The record of a cordon or a taint can be lost with the database.
        for name in world.forgotten.clone() {
            if world.records.get(&name).is_some_and(|vm| vm.phase() == Phase::Ready && vm.wait.is_none()) {
                world.edit_node(&name, |node| {
                    node.cordoned = false;
                    node.taints.retain(|taint| taint.key != "closed");
                });
            }
        }
        // Any other node must go by itself once its data has been given up.
        let needs_force = |vm: &Vm| {
            let is_down = !world.nodes.get(&vm.name).is_some_and(|node| node.ready.is_true());
            let has_data_disks = world.guests.get(&vm.name).is_some_and(|it| it.has_data_disks);
            // Nobody can take a hook off a Node that has been deleted.
            let has_lost_hook = !world.nodes.contains_key(&vm.name)
                && vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::Hook);
            makes_way && (has_lost_hook || (vm.is_held() && (is_down || has_data_disks)))
        };
        let request = |vm: &Vm| match &vm.wait {
            _ if vm.phase() == Phase::Stopped => Some((vm.name.clone(), VmAction::Start, false)),
            _ if needs_force(vm) => Some((vm.name.clone(), VmAction::Replace, true)),
            Some(wait) if wait.reason == WaitReason::RepairPaused => {
                Some((vm.name.clone(), VmAction::Replace, false))
            }
            _ => None,
        };
        let requests: Vec<_> = world.records.values().filter_map(request).collect();
        for (vm, ..) in requests.iter().filter(|(.., force)| *force) {
            world.forced.insert(vm.clone());
            world.disks.forced.insert(vm.clone());
        }
        requests
    }

    async fn run(&mut self) {
        let (chance, fault_rate) = (self.rng.random_range(0.5..0.95), self.rng.random_range(0.01..0.1));
        self.set_weather((1.0 - chance) / 2.0, fault_rate);
        for group in GROUPS {
            self.define(&group.into()).await;
        }
        if self.starts_over_limits {
            self.lower_limits_below_target().await;
        }
        for _ in 0..ROUGH_ROUNDS {
            self.round(chance, fault_rate);
            if self.rng.random_bool(0.25) {
                self.act_as_user().await;
            }
            if self.rng.random_bool(fault_rate * 5.0) {
                self.strike().await;
            }
            if self.rng.random_bool(0.15) {
                self.act_as_owner().await;
            }
            self.strike_favourite().await;
            if self.loses_records && self.rng.random_bool(0.07) {
                self.turn_back_database().await;
            }
            // A freeze does most harm while a deadline runs.
            let has_deadline = self.world.get().records.values().any(|vm| vm.is_finishing());
            if has_deadline && self.rng.random_bool(0.2) {
                self.freeze().await;
            }
            let pause = self.rng.random_range(1..8000);
            self.advance(pause).await;
        }

        self.note(format_args!("the faults end"));
        let policy = &self.process.service.catalog().policy;
        if policy.max_nodes.or(policy.max_cpus).is_some() {
            self.crash(Policy::default()).await;
        }
        self.set_weather(0.0, 0.0);
        self.world.get().end_outages();
        // The database may have yet to be compared with the cluster's counter.
        self.advance(15_000).await;
        self.recover().await;
        for (group, zone) in GROUPS.into_iter().zip(ZONES) {
            self.process
                .service
                .patch_group(
                    &admin(false),
                    &group.into(),
                    json!({"limits": null, "maxAge": null, "schedules": null, "taints": null}),
                )
                .await
                .ok();
            self.process.service.set_paused(&admin(false), &group.into(), false).await.ok();
            self.process.service.set_zone_mode(&admin(false), &zone.into(), ZoneMode::Open).await.unwrap();
            for host in links::hosts(&zone.into()) {
                let opened = self
                    .process
                    .service
                    .set_host_mode(&admin(false), &zone.into(), &host, ZoneMode::Open)
                    .await;
                // A restored database may know of no host until its zone has been listed.
                assert!(matches!(opened, Ok(_) | Err(crate::service::Error::HostNotFound { .. })));
            }
        }
        if self.rng.random_bool(0.25) {
            self.let_a_node_with_data_die().await;
        }
        if self.rng.random_bool(0.15) {
            self.let_a_zone_die().await;
        }
        self.settle().await;
        if self.rests {
            self.come_to_rest().await;
        }
        for group in GROUPS {
            self.process.service.delete_group(&admin(false), &group.into()).await.ok();
        }
        self.settle().await;
        let world = self.world.get();
        assert!(world.groups.is_empty() && world.guests.is_empty());
    }
}

/// Gives the story, and whether it ended well.
fn play(seed: u64) -> (String, bool) {
    let world = Shared::default();
    rules::WORLD.set(Some(world.clone()));
    let shared = world.clone();
    let passed = scheduler::run(seed, async move {
        let mut simulation = Simulation::new(seed, shared).await;
        let result = AssertUnwindSafe(simulation.run()).catch_unwind().await;
        let _turn = scheduler::turn().await;
        simulation.store.close().await;
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    rules::WORLD.set(None);
    (world.into_story(), passed)
}

#[test]
fn no_seed_leaks_a_vm_deletes_one_wrongly_or_leaves_a_group_stuck() {
    let seeds = std::env::var("SIM_SEEDS").unwrap_or("0..20".into());
    let Some((first, end)) = seeds.split_once("..") else {
        let (story, passed) = play(seeds.parse().unwrap());
        println!("the story:\n{story}");
        return assert!(passed);
    };
    let (next, end) = (AtomicU64::new(first.parse().unwrap()), end.parse::<u64>().unwrap());
    let failing = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        seeds
            .filter(|seed| !play(*seed).1)
            .inspect(|seed| eprintln!("replay that with SIM_SEEDS={seed}"))
            .inspect(|_| next.store(end, Ordering::Relaxed))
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
    let seed = std::env::var("SIM_SEEDS").ok().and_then(|seed| seed.parse().ok()).unwrap_or(7);
    let [first, again, other] = [seed, seed, seed + 1].map(|seed| play(seed).0);
    let difference = first.lines().zip(again.lines()).find(|(first, again)| first != again);
    assert_eq!(difference, None, "two stories of one seed part here");
    assert!(first == again && first != other);
}

#[test]
fn the_autoscaler_takes_part() {
    let mut unseen = vec![
        "ScaledDown",
        "launching a VM of 3 CPUs",
        "Consolidated",
        "ConsolidationCalledOff",
        "Replacing: it has reached",
        "ScheduleEnded",
        "off and kept",
        "Tainting",
        "MadeUpFor",
        "the group needs it again",
    ];
    // The first few only save time, for as long as their stories have it all.
    for seed in [4, 65, 67, 70].into_iter().chain(0..60) {
        let story = play(seed).0;
        unseen.retain(|words| !story.contains(words));
        if unseen.is_empty() {
            return;
        }
    }
    panic!("no story has {unseen:?}");
}
