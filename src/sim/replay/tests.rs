//! Sizing and consolidation, from the first pending pod to the last deleted VM.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    MIB, Replay,
    traces::{self, TracePod},
    waste::{play_burst, ranges},
};
use crate::model::{Bytes, Cause, HostState, Phase, Size, Vm};

pub(super) const MINUTE: Duration = Duration::from_mins(1);

pub(super) fn sized(tables: &str, more: Value) -> Replay {
    let mut group = ranges(32, 128);
    json_patch::merge(&mut group, &more);
    Replay::new(tables, group)
}

impl Replay {
    pub(super) fn deploy(&mut self, app: &'static str, replicas: usize, requests: (i64, i64)) {
        (0..replicas).for_each(|_| self.create(TracePod::service(app, requests)));
    }

    /// As [`Self::deploy`], and waits until they run.
    pub(super) fn start(&mut self, app: &'static str, replicas: usize, requests: (i64, i64)) {
        self.deploy(app, replicas, requests);
        self.run_for(MINUTE * 2);
    }

    pub(super) fn delete_where(&mut self, is_meant: impl Fn(usize, &TracePod) -> bool) {
        let ids = self.tenants.iter().filter(|(id, tenant)| is_meant(**id, &tenant.spec)).map(|(id, _)| *id);
        ids.collect::<Vec<_>>().into_iter().for_each(|id| self.delete(id));
    }

    pub(super) fn sizes(&self) -> Vec<String> {
        self.vms().iter().filter(|vm| vm.is_active()).filter_map(Vm::size).map(Size::label).collect()
    }

    pub(super) fn said(&self, reason: &str) -> Vec<&str> {
        self.events
            .iter()
            .filter(|event| event.reason == reason)
            .map(|event| event.message.as_str())
            .collect()
    }

    pub(super) fn pending(&self) -> usize {
        self.tenants.values().filter(|tenant| tenant.node.is_none()).count()
    }

    /// One large node that has kept one small pod, and whose replacement is booting.
    fn about_to_shrink(more: Value) -> Self {
        let mut replay = sized("", more);
        replay.deploy("stays", 1, (500, 512));
        replay.start("goes", 7, (1000, 1024));
        replay.delete_where(|_, pod| pod.app == "goes");
        replay.run_for(MINUTE * 10 + Duration::from_secs(10));
        assert_eq!(replay.sizes()[0], "8cpu-8704Mi");
        assert_eq!((replay.vms()[1].phase(), replay.group().target), (Phase::Booting, 1));
        replay
    }
}

#[test]
fn a_vm_is_as_large_as_its_pod_and_goes_with_it() {
    for (requests, size) in [((200, 64), "1cpu-1Gi"), ((12_000, 20_480), "13cpu-22272Mi")] {
        let mut replay = sized("", json!({}));
        replay.start("app", 1, requests);
        assert_eq!((replay.sizes(), replay.pending()), (vec![size.into()], 0));
        replay.delete_where(|_, _| true);
        replay.run_for(MINUTE * 11);
        assert_eq!((replay.vms().len(), replay.tally.launches), (0, 1));
    }
}

#[test]
fn a_burst_is_held_within_a_tenth_of_what_it_needs() {
    let (ratios, took_all) = play_burst(&mut sized("", json!({})), &traces::burst(1, 150));
    assert!(took_all && ratios.iter().all(|ratio| (1.0..=1.1).contains(ratio)), "{ratios:?}");
}

#[test]
fn the_nodes_of_a_burst_wait_for_each_other_but_not_for_long() {
    let mut replay = sized("", json!({}));
    traces::burst(1, 150).into_iter().for_each(|pod| replay.create(pod));
    replay.run_for(Duration::from_secs(10));
    let (at, late) = replay.boots.pop_last().unwrap();
    replay.boots.insert((at + MINUTE * 5, late));
    replay.run_for(MINUTE);
    assert_eq!(
        (replay.cluster.nodes.len(), replay.pending()),
        (replay.vms().len() - 1, replay.tenants.len())
    );
    replay.run_for(MINUTE);
    assert!(replay.pending() < replay.tenants.len() / 2);
    replay.run_for(MINUTE * 5);
    assert!(replay.pending() == 0 && replay.cluster.nodes.values().all(|node| node.taints.is_empty()));
}

#[test]
fn a_small_saving_in_a_group_that_wastes_little_waits_longer() {
    let mut replay = sized("", json!({}));
    replay.start("large", 1, (30_000, 1024));
    replay.start("app", 2, (2900, 1024));
    replay.delete_where(|id, _| id == 2);
    replay.run_for(MINUTE * 60);
    assert_eq!(replay.tally.launches, 2);
    replay.run_for(MINUTE * 40);
    assert_eq!((replay.tally.launches, replay.tally.evictions), (3, 1));
}

#[test]
fn a_pod_that_misses_its_node_causes_one_corrected_launch() {
    for further_loss in (150..900).step_by(50) {
        let mut replay = Replay { further_loss: further_loss * MIB, ..sized("", json!({})) };
        replay.deploy("app", 1, (500, 3500));
        replay.run_for(MINUTE * 60);
        assert_eq!((replay.pending(), replay.vms().len()), (0, 1), "{further_loss}");
        assert!(
            replay.tally.launches <= 2 && (further_loss < 300 || replay.tally.launches == 2),
            "{further_loss}"
        );
    }
}

#[test]
fn a_launch_that_finds_no_room_is_planned_again_smaller() {
    let mut replay =
        Replay { largest_launch: Size { cpus: 32, memory: Bytes(10 << 30) }, ..sized("", json!({})) };
    replay.deploy("app", 8, (500, 2048));
    replay.run_for(MINUTE * 8);
    assert_eq!((replay.pending(), replay.said("HostFull").len()), (0, 1));
}

#[test]
fn each_vm_fits_one_host() {
    let mut replay = sized("", json!({}));
    let host = |name: &str, gib: u64| {
        (
            name.into(),
            HostState { cpus: Some(4), free_memory: Some(Bytes(gib << 30)), ..HostState::default() },
        )
    };
    replay
        .zones
        .values_mut()
        .for_each(|zone| zone.inventory.hosts = [host("one", 10), host("two", 6)].into());
    replay.deploy("wide", 1, (6000, 64));
    replay.deploy("app", 4, (500, 4096));
    replay.schedule();
    replay.decide();
    assert_eq!(replay.sizes(), ["2cpu-9Gi", "1cpu-4864Mi"]);
    let causes: Vec<_> = replay.report.pending.iter().map(|pods| pods.message.as_str()).collect();
    assert!(causes.concat().contains("but zone a has no host with enough CPUs"), "{causes:?}");
    assert!(
        causes.concat().contains("1 CPU and 4864Mi, but zone a is full: no host has enough memory free"),
        "{causes:?}"
    );
}

#[test]
fn every_limit_counts_true_sizes() {
    for (tables, more, cause) in [
        ("", json!({"limits": {"memory": "10Gi"}}), "limits.memory"),
        ("policy.max_memory = '10Gi'", json!({}), "policy.max_memory"),
        ("zones.a = {provider = 'sim', max_memory = '10Gi'}", json!({}), "max_memory"),
    ] {
        let mut replay = sized(tables, more);
        for _ in 0..6 {
            replay.deploy("app", 1, (100, 2048));
            replay.run_for(Duration::from_secs(1));
        }
        replay.run_for(MINUTE * 3);
        assert_eq!((replay.held().memory, replay.pending()), (Bytes::from_mib(10_240), 2), "{cause}");
        assert!(replay.report.pending[0].message.contains(cause), "{:?}", replay.report.pending[0].message);
    }
}

#[test]
fn after_most_pods_are_deleted_the_group_shrinks_and_then_rests() {
    for seed in 0..12 {
        let mut replay = Replay { guarded: Some("a"), ..sized("", json!({})) };
        play_burst(&mut replay, &traces::burst(seed, 200));
        replay.delete_where(|id, _| id % 5 != 0);
        assert!(replay.held_over_bound()[1] > 3.0);
        replay.run_for(MINUTE * 60);
        let (ratios, events) = (replay.held_over_bound(), replay.events.len());
        // Memory is the smaller part of the cost, so more of it can stay before a swap saves a tenth.
        assert!(ratios[0] < 1.2 && ratios[1] < 1.25 && replay.pending() == 0, "{seed}: {ratios:?}");
        assert_eq!(replay.said("ConsolidationCalledOff"), [""; 0]);
        replay.run_for(MINUTE * 60);
        assert_eq!(replay.events[events..], []);
    }
}

#[test]
fn a_replacement_is_ready_before_the_old_node_is_touched() {
    let mut replay = Replay::about_to_shrink(json!({"maxSize": 1}));
    assert_eq!(replay.vms()[0].phase(), Phase::Ready);
    replay.run_for(MINUTE * 2);
    assert_eq!(
        (replay.sizes(), replay.group().target, replay.tally.evictions),
        (vec!["1cpu-1Gi".into()], 1, 1)
    );
    let begun = replay.said("Consolidating")[0];
    assert!(
        begun.contains("(8 CPUs and 8704Mi) by one VM of 1 CPU and 1Gi in zone a, which saves 88%"),
        "{begun}"
    );
    assert_eq!(replay.said("Consolidated").len(), 1);
    assert!(!replay.vms().iter().any(Vm::is_being_consolidated));
}

#[test]
fn a_consolidation_is_called_off_when_its_grounds_change() {
    let job =
        |replay: &mut Replay| replay.create(TracePod { is_job: true, ..TracePod::service("job", (100, 64)) });
    let cases: [(fn(&mut Replay), _); 5] = [
        (job, "runs to completion"),
        (|replay| replay.deploy("more", 2, (1000, 1024)), "would find no room"),
        (|replay| replay.delete_where(|_, _| true), "no pods left"),
        (|replay| replay.group().paused = true, "paused"),
        (
            |replay| replay.zones.values_mut().for_each(|zone| _ = zone.inventory.machines.pop_last()),
            "disappeared",
        ),
    ];
    for (change, cause) in cases {
        let mut replay = Replay::about_to_shrink(json!({}));
        let old = replay.vms()[0].name.clone();
        assert!(old < replay.vms()[1].name);
        change(&mut replay);
        replay.run_for(Duration::from_secs(50));
        let said = replay.said("ConsolidationCalledOff").concat();
        assert!(said.contains(cause), "{cause}: {said}");
        let left: Vec<_> = replay.vms().iter().map(|vm| (vm.name.clone(), vm.phase())).collect();
        assert_eq!(
            (left, replay.group().target, replay.tally.evictions),
            (vec![(old, Phase::Ready)], 1, 0),
            "{cause}"
        );
    }
}

#[test]
fn a_vm_for_the_minimum_shrinks_to_the_machine_type_and_no_further() {
    let mut replay = Replay::about_to_shrink(json!({}));
    replay.group().definition.min_size = 1;
    replay.run_for(MINUTE * 2);
    replay.start("large", 1, (9000, 1024));
    replay.delete_where(|_, pod| pod.app == "stays");
    replay.run_for(MINUTE * 11);
    replay.delete_where(|_, _| true);
    replay.run_for(MINUTE * 120);
    assert_eq!(replay.sizes(), ["2cpu-4Gi"]);
}

#[test]
fn a_small_saving_moves_nothing_and_says_so() {
    let mut replay = sized("", json!({}));
    replay.start("app", 20, (1000, 1024));
    replay.delete_where(|id, _| id == 1);
    replay.run_for(MINUTE * 60);
    assert_eq!(replay.tally.launches, 1);
    let [node] = &replay.report.nodes[..] else { panic!("{:?}", replay.report.nodes) };
    assert!(node.keep.to_string().contains("less than 10%"), "{}", node.keep);
}

#[test]
fn a_limit_that_leaves_no_room_for_the_new_vm_is_named() {
    let mut replay = sized("", json!({"limits": {"cpus": 10}}));
    replay.start("app", 2, (3000, 1024));
    replay.delete_where(|id, _| id == 1);
    replay.run_for(MINUTE * 30);
    let why = replay.report.nodes[0].keep.to_string();
    assert!(why.contains("a new VM of 4 CPUs") && why.contains("limits.cpus of 10"), "{why}");
}

#[test]
fn listed_types_are_chosen_and_merged() {
    let tables = "machine_types.large = {cpus = 8, memory = '16Gi', disk = '20Gi', price_per_hour = 2}\n\
                  machine_types.small = {cpus = 2, memory = '4Gi', disk = '20Gi', price_per_hour = 1}";
    let mut replay =
        Replay::new(tables, json!({"machineType": "small", "sizing": {"machineTypes": ["small", "large"]}}));
    (0..3).for_each(|_| replay.start("app", 1, (1500, 1024)));
    assert_eq!(replay.sizes(), ["2cpu-4Gi"; 3]);
    replay.run_for(MINUTE * 20);
    assert_eq!((replay.sizes(), replay.vms()[0].machine_type.as_str()), (vec!["8cpu-16Gi".into()], "large"));
    assert_eq!(replay.vms()[0].drift, None);
}

#[test]
fn overflow_moves_back_once_there_is_room() {
    let tables = "zones.a = {provider = 'sim', max_memory = '4Gi'}\nzones.b = {provider = 'sim'}";
    for replace in [false, true] {
        let group = json!({"zones": ["a", "b"], "zoneOrder": "ordered", "scaleDown": {"replace": replace}});
        let mut replay = Replay::new(tables, group);
        ["first", "second"].into_iter().for_each(|app| replay.start(app, 1, (1500, 1024)));
        replay.catalog.zones.get_mut(&"a".into()).unwrap().max_memory = None;
        replay.run_for(MINUTE * 60);
        let zones: String = replay.vms().iter().map(|vm| vm.zone.as_str()).collect();
        assert_eq!(zones, if replace { "aa" } else { "ab" });
    }
}

#[test]
fn a_roll_and_a_repair_launch_the_size_that_the_pods_need() {
    let mut replay = sized("", json!({"scaleDown": {"replace": false, "after": "1d"}}));
    replay.deploy("goes", 1, (3000, 1024));
    replay.start("large", 1, (6000, 8192));
    replay.start("small", 1, (1500, 512));
    replay.delete_where(|_, pod| pod.app == "goes");
    replay.records.groups[0].1.iter_mut().for_each(|vm| vm.propose(Cause::RolledAll, true));
    replay.run_for(MINUTE * 5);
    let cpus = |replay: &Replay| {
        replay.vms().iter().map(|vm| vm.size().unwrap().cpus).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((cpus(&replay), replay.tally.launches, replay.pending()), ([2, 7].into(), 4, 0));

    let lost = replay.vms().iter().find(|vm| vm.size().unwrap().cpus == 7).unwrap().name.clone();
    replay.zones.values_mut().for_each(|zone| _ = zone.inventory.machines.remove(&lost));
    replay.cluster.nodes.get_mut(&lost).unwrap().ready = crate::model::Verdict::unknown("Silent", "");
    replay.run_for(MINUTE * 5);
    assert_eq!((cpus(&replay), replay.tally.launches, replay.pending()), ([2, 7].into(), 5, 0));
    assert_eq!(replay.said("ScaleUp").len(), 2);
}

#[test]
fn a_warm_vm_serves_unless_it_is_too_small_or_far_too_large() {
    for (requests, is_resumed) in [((1500, 2048), true), ((3000, 512), false), ((100, 64), false)] {
        let mut replay = sized("", json!({"warmPool": 1}));
        replay.run_for(MINUTE * 2);
        replay.start("app", 1, requests);
        let serving: Vec<_> = replay.vms().iter().filter(|vm| vm.is_active()).map(Vm::is_resumed).collect();
        assert_eq!((serving, replay.pending()), (vec![is_resumed], 0), "{requests:?}");
    }
}
