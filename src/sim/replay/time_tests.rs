//! Headroom, schedules and `disruption`, with the real autoscaler and planner.

use serde_json::json;

use super::tests::{MINUTE, sized};
use crate::model::Portion;

#[test]
fn headroom_is_there_before_its_pods_and_comes_back_after_them() {
    let small = json!({"cpus": {"min": 1, "max": 5}, "memory": {"min": "1Gi", "max": "16Gi"}});
    let taints = json!([{"key": "cni", "effect": "NoSchedule"}]);
    for more in [json!({"sizing": small}), json!({}), json!({"labels": {"a": "b"}, "startupTaints": taints})]
    {
        let mut group = json!({"headroom": {"pods": 4, "cpu": 2, "memory": "1Gi"}});
        json_patch::merge(&mut group, &more);
        let mut replay = sized("", group);
        replay.run_for(MINUTE * 3);
        let at_rest = replay.sizes();
        assert!(replay.said("ScaleUp")[0].contains("for the group's headroom") && replay.tenants.is_empty());
        replay.run_for(MINUTE * 5);
        assert_eq!(replay.tally.launches as usize, at_rest.len());
        if more.get("startupTaints").is_some() {
            continue;
        }
        replay.deploy("build", 4, (2000, 1024));
        replay.run_for(MINUTE / 6);
        assert_eq!((replay.pending(), replay.sizes().len()), (0, at_rest.len() * 2));
        replay.run_for(MINUTE * 30);
        replay.delete_where(|_, _| true);
        replay.run_for(MINUTE * 120);
        assert_eq!((replay.sizes(), replay.tally.launches as usize), (at_rest.clone(), at_rest.len() * 2));
    }
}

#[test]
fn a_consolidation_keeps_the_headroom() {
    let mut replay = sized("", json!({"headroom": {"pods": 1, "cpu": 2}}));
    replay.deploy("stays", 1, (500, 512));
    replay.start("goes", 12, (1000, 1024));
    replay.delete_where(|_, pod| pod.app == "goes");
    replay.run_for(MINUTE * 180);
    let cpus: u32 = replay.vms().iter().map(|vm| vm.size().unwrap().cpus).sum();
    assert!(
        (3..=4).contains(&cpus) && replay.said("ConsolidationCalledOff").is_empty(),
        "{:?}",
        replay.sizes()
    );
    replay.deploy("build", 1, (2000, 0));
    replay.run_for(MINUTE / 6);
    assert_eq!(replay.pending(), 0);
}

#[test]
fn disruption_holds_back_what_moves_pods_and_not_an_empty_node() {
    let mut replay = sized("", json!({"disruption": {"budget": 0}}));
    for _ in 0..3 {
        replay.deploy("stays", 1, (500, 512));
        replay.start("goes", 1, (7400, 512));
    }
    replay.start("goes", 1, (7900, 4096));
    replay.delete_where(|_, pod| pod.app == "goes");
    replay.run_for(MINUTE * 60);
    assert_eq!((replay.vms().len(), replay.tally.evictions), (3, 0));
    replay.records.groups[0].0.definition.disruption.budget = Some(Portion::ONE);
    for _ in 0..60 * 30 {
        replay.run_for(MINUTE / 30);
        assert!(replay.records.groups[0].0.disrupted(replay.vms(), |_| true) <= 1);
    }
    assert!(replay.held().cpus <= 3, "{:?}", replay.sizes());
}

#[test]
fn a_schedule_holds_empty_nodes_until_its_end() {
    let mut replay = sized("", json!({}));
    let start = (replay.now + MINUTE * 30).strftime("%M %H * * *").to_string();
    let schedules = json!([{"name": "a", "cron": start, "for": "1h", "timeZone": "UTC", "minSize": 3}]);
    replay.records.groups[0].0.definition.schedules = serde_json::from_value(schedules).unwrap();
    let ready = [20, 10, 58, 15].map(|minutes| {
        replay.run_for(MINUTE * minutes);
        replay.group().ready
    });
    assert_eq!((ready, replay.tally.launches), ([0, 3, 3, 0], 3));
}

#[test]
fn a_pod_that_the_scheduler_puts_into_the_headroom_is_not_moved_over_and_over() {
    for (more, headroom, pods) in [
        (
            json!({"sizing": {"cpus": {"min": 2, "max": 2}}, "scaleDown": {"replace": false}}),
            "1500m",
            [1000, 500, 0],
        ),
        (json!({"sizing": {"cpus": {"min": 1, "max": 8}}}), "2", [1500; 3]),
    ] {
        let mut group = json!({"headroom": {"pods": 1, "cpu": headroom}});
        json_patch::merge(&mut group, &more);
        let mut replay = sized("", group);
        pods.iter().filter(|cpu| **cpu > 0).for_each(|cpu| replay.start("web", 1, (*cpu, 64)));
        replay.run_for(MINUTE * 90);
        let settled = (replay.tally.launches, replay.tally.evictions);
        replay.run_for(MINUTE * 180);
        assert_eq!((replay.tally.launches, replay.tally.evictions), settled, "{more}");
        assert!(replay.report.nodes.iter().all(|node| !node.keep.to_string().contains("Headroom/")));
    }
}

#[test]
fn headroom_that_fits_no_node_says_why() {
    let mut replay = sized("", json!({"headroom": {"pods": 2, "cpu": 32}}));
    replay.run_for(MINUTE);
    let why = replay.report.missing_headroom.values().next().unwrap();
    assert!(
        why.starts_with("no node can be added for 2 pods of the headroom: ") && why.contains("cpu"),
        "{why}"
    );
}
