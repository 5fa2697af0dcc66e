//! Nodes that jobs keep busy, and pods that have preferences.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Replay,
    tests::{MINUTE, sized},
    traces::{self, Preference, TracePod},
};
use crate::model::Cause;

/// Such a job fills a node of the usual machine type.
const JOB: (i64, i64) = (1500, 1024);

impl Replay {
    /// Twelve jobs run at once for five minutes, and a trickle goes on for this long after them.
    fn after_burst_and_trickle(group: Value, length: Duration) -> Self {
        let mut replay = Self::new("", group);
        let burst = std::iter::repeat_n(TracePod::job(JOB, Duration::ZERO, MINUTE * 5), 12);
        let pods: Vec<_> = burst.chain(traces::trickle(JOB, MINUTE * 6, length)).collect();
        replay.play(&pods, Duration::from_secs(15));
        replay
    }

    fn start_preferring(&mut self, app: &'static str, prefers: Preference, requests: (i64, i64)) {
        self.create(TracePod { prefers: Some(prefers), ..TracePod::service(app, requests) });
        self.run_for(MINUTE * 2);
    }

    fn nodes_of(&self, app: &str) -> usize {
        let pods = self.tenants.values().filter(|tenant| tenant.spec.app == app);
        pods.filter_map(|tenant| Some(&tenant.node.as_ref()?.0))
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    }

    /// Each replica gets a node of its own, beside a large pod that then goes.
    fn with_scattered_replicas(group: Value, replicas: usize, prefers: Option<Preference>) -> Self {
        let mut replay = Self::new("", group);
        replay.start("goes", replicas, (1100, 64));
        (0..replicas)
            .for_each(|_| replay.create(TracePod { prefers, ..TracePod::service("shop", (100, 64)) }));
        replay.run_for(MINUTE);
        replay.delete_where(|_, pod| pod.app == "goes");
        replay
    }
}

#[test]
fn a_trickle_of_jobs_keeps_only_the_nodes_that_it_needs() {
    for group in [json!({}), json!({"scaleDown": {"when": "empty"}}), json!({"disruption": {"budget": 0}})] {
        let replay = Replay::after_burst_and_trickle(group.clone(), MINUTE * 15);
        assert!((2..=3).contains(&replay.vms().len()), "{group}: {:?}", replay.report.nodes);
        assert_eq!((replay.tally.launches, replay.tally.evictions), (12, 0));
        assert!(replay.tally.waits[12..].iter().all(|wait| wait.as_secs() < 10));
    }
}

#[test]
fn a_trickle_does_not_keep_the_large_vm_of_a_burst() {
    let replay = Replay::after_burst_and_trickle(super::waste::ranges(32, 128), MINUTE * 15);
    assert!(replay.held().cpus <= 8 && replay.tally.evictions == 0, "{:?}", replay.sizes());
}

#[test]
fn a_long_job_keeps_no_other_node_and_its_node_takes_a_pod_that_needs_it() {
    let mut replay = Replay::new("", json!({}));
    replay.start("goes", 3, (1100, 64));
    (0..2).for_each(|_| replay.create(TracePod::job((300, 64), Duration::ZERO, MINUTE * 600)));
    replay.run_for(MINUTE);
    replay.delete_where(|_, pod| pod.app == "goes");
    replay.run_for(MINUTE * 11);
    let spares = |replay: &Replay| replay.vms().iter().filter(|vm| vm.is_avoided).count();
    assert_eq!((replay.vms().len(), spares(&replay)), (2, 1));

    replay.deploy("more", 2, (1100, 64));
    replay.run_for(Duration::from_secs(1));
    assert_eq!((replay.pending(), replay.tally.launches, spares(&replay)), (0, 3, 0));
    assert!(replay.cluster.nodes.values().all(|node| node.taints.is_empty()));
}

#[test]
fn replicas_that_prefer_to_be_apart_stay_apart() {
    for group in [json!({}), json!({"scaleDown": {"replace": true}})] {
        for (replicas, prefers, nodes) in [
            (3, None, 1),
            (3, Some(Preference::Apart), 3),
            (3, Some(Preference::Spread), 3),
            (6, Some(Preference::Apart), 6),
            (6, Some(Preference::Spread), 3),
        ] {
            let mut replay = Replay::with_scattered_replicas(group.clone(), replicas, prefers);
            replay.run_for(MINUTE * 120);
            assert_eq!((replay.nodes_of("shop"), replay.vms().len()), (nodes, nodes), "{group}: {replicas}");
            let says_why = |note: &crate::autoscale::NodeNote| note.keep.code() == "Preference";
            assert!(
                prefers.is_none() || replay.report.nodes.iter().all(says_why),
                "{:?}",
                replay.report.nodes
            );
        }
    }
}

#[test]
fn a_roll_keeps_replicas_apart_in_a_group_that_runs_jobs() {
    let mut replay = Replay::with_scattered_replicas(json!({"maxSurge": 3}), 3, Some(Preference::Apart));
    replay.create(TracePod::job((100, 64), Duration::ZERO, MINUTE));
    replay.run_for(MINUTE * 2);
    replay.guarded = Some("shop");
    replay.records.groups[0].1.iter_mut().for_each(|vm| vm.propose(Cause::RolledAll, true));
    replay.run_for(MINUTE * 5);
    assert_eq!((replay.nodes_of("shop"), replay.tally.evictions), (3, 3));
}

#[test]
fn a_pod_is_not_moved_out_of_the_zone_that_it_prefers() {
    let tables = "zones.a = {provider = 'sim'}\nzones.b = {provider = 'sim'}";
    let mut replay = Replay::new(tables, json!({"zones": ["a", "b"]}));
    replay.start("large", 2, (1100, 64));
    replay.start_preferring("near", Preference::Zone("b"), (100, 64));
    let is_in_b = |replay: &Replay, id: usize| {
        replay.vms().iter().any(|vm| vm.zone.as_str() == "b" && replay.tenants[&id].is_on(&vm.name))
    };
    let neighbour = [1, 2].into_iter().find(|id| is_in_b(&replay, *id)).unwrap();
    replay.delete(neighbour);
    replay.run_for(MINUTE * 60);
    assert!(is_in_b(&replay, 3) && replay.tally.evictions == 0);
}

#[test]
fn pods_that_prefer_to_be_together_move_together() {
    let mut replay = sized("", json!({}));
    replay.deploy("cache", 1, (500, 512));
    replay.start("goes", 7, (1000, 1024));
    replay.start_preferring("web", Preference::Beside("cache"), (100, 64));
    replay.delete_where(|_, pod| pod.app == "goes");
    replay.run_for(MINUTE * 30);
    assert_eq!((replay.sizes(), replay.tally.evictions), (vec!["1cpu-1Gi".into()], 2));
}

#[test]
fn a_node_at_the_minimum_says_that_its_machine_type_is_why_it_stays_large() {
    let tables = "machine_types.large = {cpus = 8, memory = '16Gi', disk = '20Gi'}";
    let mut replay = sized(tables, json!({"machineType": "large", "minSize": 1}));
    replay.run_for(MINUTE * 2);
    replay.start("small", 1, (200, 64));
    let why = replay.report.nodes[0].keep.to_string();
    assert!(why.contains("no smaller than its machineType large") && !why.contains("10%"), "{why}");
}
