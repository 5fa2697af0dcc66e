//! What the autoscaler decides, on a cluster in memory.

use std::time::Duration;

use nodeherd::internals::{
    api::Outcome,
    autoscale::{Decision, UnremovableReason},
    cluster::{Change, Update, pods::Budget},
    fit,
    model::*,
};

use crate::support::{Value, json, scene::*};

const TYPES: &str = "[machine_types]
small = { cpus = 2, memory = '4Gi', disk = '20Gi', price_per_hour = 1.0, allocatable = { cpu = 2 } }
large = { cpus = 8, memory = '16Gi', disk = '20Gi', price_per_hour = 3.0, allocatable = { cpu = 8 } }
";
const NONE: &Value = &Value::Null;
const CA: &str = "cluster-autoscaler.kubernetes.io";

fn scene(tables: &str) -> Scene {
    let mut scene = Scene::new(&format!("{TYPES}{tables}"));
    scene.add_group("small", json!({"zones": ["a", "b"]}));
    scene
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("{CA}/{key}"): value}}})
}

/// As `GROUP/ZONE+COUNT`.
fn added(decision: &Decision) -> String {
    let mut all = Vec::new();
    for (group, orders) in &decision.orders {
        for order in orders {
            let Order::Add { vms, .. } = order else { continue };
            let zones = vms.chunk_by(|a, b| a.zone == b.zone);
            all.extend(zones.map(|vms| format!("{group}/{}+{}", vms[0].zone, vms.len())));
        }
    }
    all.join(" ")
}

fn answer(decision: &Decision) -> (Outcome, &str) {
    (decision.report.pending[0].outcome, &decision.report.pending[0].message)
}

fn keep(decision: &Decision, vm: &str) -> UnremovableReason {
    decision.report.nodes.iter().find(|node| node.vm.as_str() == vm).unwrap().keep.clone()
}

fn with_nodes(count: usize) -> Scene {
    let mut scene = scene("");
    (0..count).for_each(|index| scene.add_vm("small", &format!("n{index}"), "a", Phase::Ready));
    scene
}

fn once_due(scene: &mut Scene) -> Decision {
    scene.decide();
    scene.now += Duration::from_mins(10);
    scene.decide()
}

#[test]
fn nodes_on_their_way_are_counted() {
    let mut scene = scene("");
    scene.add_pods("web", 7, "1", NONE);
    assert_eq!(added(&scene.decide()), "small/a+2 small/b+2");
    for (name, phase) in [("n0", Phase::Pending), ("n1", Phase::Booting), ("n2", Phase::Ready)] {
        scene.add_vm("small", name, "a", phase);
    }
    let taint = Taint {
        key: "node.kubernetes.io/not-ready".into(),
        value: String::new(),
        effect: TaintEffect::NoSchedule,
    };
    scene.cluster.nodes.get_mut(&"n2".into()).unwrap().taints.push(taint);
    scene.group("small").1[2].phase_since = scene.now;
    assert_eq!(added(&scene.decide()), "small/b+1");
}

#[test]
fn the_cheapest_way_to_hold_the_pods_wins_and_then_the_least_waste() {
    for (pods, prices, expected) in [
        (1, true, "small/a+1"),
        (9, true, "large/a+1 small/a+1"),
        (1, false, "small/a+1"),
        (8, false, "large/a+1"),
    ] {
        let mut scene = Scene::new(TYPES);
        scene
            .catalog
            .machine_types
            .values_mut()
            .filter(|_| !prices)
            .for_each(|machine| machine.price_per_hour = None);
        scene.add_group("large", json!({"machineType": "large"}));
        scene.add_group("small", json!({}));
        scene.add_pods("web", pods, "1", NONE);
        assert_eq!(added(&scene.decide()), expected);
    }
}

#[test]
fn a_node_comes_in_the_zone_that_the_pod_needs() {
    let mut scene = scene("");
    scene.add_pods("db", 1, "1", &json!({"spec": {"nodeSelector": {ZONE_LABEL: "b"}}}));
    assert_eq!(added(&scene.decide()), "small/b+1");
    scene.records.fleet.modes.insert("b".into(), ZoneMode::Cordoned);
    assert_eq!(
        answer(&scene.decide()),
        (Outcome::ScaleUpBlocked, "group small fits, but zone b is cordoned")
    );
}

#[test]
fn anti_affinity_and_spread_get_their_nodes() {
    let mut scene = scene("");
    scene.add_pods("apart", 3, "10m", &affinity("podAntiAffinity", "apart", HOSTNAME_LABEL));
    scene.add_pods("beside", 2, "10m", &affinity("podAffinity", "apart", HOSTNAME_LABEL));
    assert_eq!(added(&scene.decide()), "small/a+2 small/b+1");

    let mut scene = with_nodes(3);
    scene.add_vm("small", "full", "b", Phase::Ready);
    scene.run_pod("filler", "full", "2", NONE);
    scene.add_pods("even", 6, "500m", &spread("even", ZONE_LABEL));
    assert_eq!(added(&scene.decide()), "small/b+1");
}

#[test]
fn daemons_take_their_share_of_a_new_node() {
    let limited =
        json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "600m"}}}]}});
    let mut scene = scene("");
    scene.add_pods("web", 4, "500m", NONE);
    assert_eq!(added(&scene.decide()), "small/a+1");
    let daemon = fit::daemon_shape(pod_object("logs", "logs", "0", &limited)).into();
    scene.view.apply(Update::DaemonSets(Change::Put(("default/logs".into(), daemon))));
    assert_eq!(added(&scene.decide()), "small/a+1 small/b+1");
    scene.run_pod("agent", "elsewhere", "500m", &annotated("daemonset-pod", "true"));
    assert_eq!(added(&scene.decide()), "small/a+2 small/b+2");
}

#[test]
fn static_pods_are_remembered_after_their_node_is_gone() {
    let mut scene = with_nodes(1);
    scene.run_pod(
        "proxy",
        "n0",
        "500m",
        &json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
    );
    scene.add_pods("big", 1, "1800m", NONE);
    let decision = scene.decide();
    let [Order::NoteSystemLoad(residents)] = &decision.orders[&"small".into()][..] else {
        panic!("{decision:?}")
    };
    let (group, vms) = scene.group("small");
    (group.system_load, *vms) = (Some(residents.clone()), Vec::new());
    assert_eq!(answer(&scene.decide()).1, "group small: the pod needs 1800m of cpu, and 1500m is free");
}

#[test]
fn some_pods_add_no_node() {
    for (more, outcome, why) in [
        (json!({"spec": {"schedulingGates": [{"name": "wait"}]}}), Outcome::Ignored, "gate"),
        (json!({"spec": {"priority": -11}}), Outcome::Ignored, "priority"),
        (json!({"status": {"nominatedNodeName": "n"}}), Outcome::Ignored, "making room"),
        (json!({"status": null}), Outcome::Ignored, "not tried"),
        (annotated("daemonset-pod", "true"), Outcome::Ignored, "DaemonSet"),
        (
            json!({"metadata": {"creationTimestamp": "2027-01-15T08:00:00Z", "annotations": {format!("{CA}/pod-scale-up-delay"): "1m"}}}),
            Outcome::Ignored,
            "08:01:00",
        ),
        (json!({"spec": {"resourceClaims": [{"name": "card"}]}}), Outcome::CannotTell, "`card`"),
        (json!({"spec": {"nodeSelector": {"disk": "ssd"}}}), Outcome::NoGroupFits, "disk=ssd"),
    ] {
        let mut scene = scene("");
        scene.add_pods("web", 1, "1", &more);
        let decision = scene.decide();
        assert_eq!((added(&decision).as_str(), answer(&decision).0), ("", outcome), "{more}");
        assert!(answer(&decision).1.contains(why), "{:?}", answer(&decision));
    }
}

#[test]
fn a_group_is_made_only_if_none_fits_and_within_the_policy() {
    let provision = "[autoscale.provision]\nmachine_types = ['large', 'small']\nzones = ['c']\n";
    let mut scene = scene(&format!("{provision}[policy]\nmax_cpus = 12"));
    scene.group("small").0.definition.max_size = 0;
    scene.add_pods("web", 1, "1", NONE);
    assert_eq!(added(&scene.decide()), "");
    scene.add_pods("web", 1, "1", &json!({"spec": {"nodeSelector": {ZONE_LABEL: "c"}}}));
    assert_eq!(added(&scene.decide()), "auto-small/c+1");
    scene.add_pods("web", 2, "5", NONE);
    let decision = scene.decide();
    assert_eq!(added(&decision), "auto-large/c+1");
    assert_eq!(answer(&decision).1, "new group auto-large fits, but policy.max_cpus of 12 is reached");
}

#[test]
fn each_rule_keeps_its_node() {
    let owner = |kind: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "x", "uid": "x", "controller": true}]}});
    let scratch = |more: Value| json!({"spec": {"volumes": [{"name": "tmp", "emptyDir": {}}]}, "metadata": more["metadata"].as_object().cloned().unwrap_or_default()});
    for (cpu, more, expected) in [
        ("100m", Value::Null, "Leaving"),
        ("1", Value::Null, "InUse"),
        ("1500m", annotated("daemonset-pod", "true"), "Leaving"),
        ("1500m", json!({"spec": {"priority": -20}}), "Leaving"),
        ("100m", annotated("safe-to-evict", "false"), "PodPinned"),
        ("100m", json!({"metadata": {"ownerReferences": null}}), "BarePod"),
        ("100m", owner("Workflow"), "UnknownController"),
        ("100m", scratch(Value::Null), "LocalStorage"),
        ("100m", scratch(annotated("safe-to-evict-local-volumes", "a,tmp")), "Leaving"),
        ("100m", scratch(annotated("safe-to-evict", "true")), "Leaving"),
        (
            "100m",
            json!({"metadata": {"namespace": "kube-system", "creationTimestamp": "2027-01-15T08:00:00Z"}}),
            "SystemPod",
        ),
        ("100m", json!({"metadata": {"labels": {"app": "guarded"}}}), "Budget"),
        ("100m", json!({"spec": {"schedulerName": "other"}}), "CannotTell"),
        ("100m", json!({"spec": {"nodeSelector": {HOSTNAME_LABEL: "n0"}}}), "NoRoom"),
    ] {
        let mut scene = with_nodes(2);
        let budget = json!({"metadata": {"namespace": "default"}, "spec": {"selector": {"matchLabels": {"app": "guarded"}}}});
        scene.view.apply(Update::Budgets(Change::Put((
            "b".into(),
            Budget::of(&serde_json::from_value(budget).unwrap()),
        ))));
        scene.run_pod("busy", "n1", "1", NONE);
        scene.run_pod("pod", "n0", cpu, &more);
        assert_eq!(<&str>::from(keep(&once_due(&mut scene), "n0")), expected, "{more}");
    }
}

#[test]
fn two_nodes_do_not_count_on_each_other_or_pass_the_minimum() {
    let mut scene = with_nodes(2);
    scene.run_pod("a", "n0", "100m", NONE);
    scene.run_pod("b", "n1", "200m", NONE);
    let decision = once_due(&mut scene);
    assert_eq!(
        [keep(&decision, "n0"), keep(&decision, "n1")],
        [UnremovableReason::Leaving, UnremovableReason::TakesPods]
    );

    let mut scene = with_nodes(3);
    scene.group("small").0.definition.min_size = 2;
    assert_eq!(once_due(&mut scene).orders[&"small".into()].len(), 1);
}

#[test]
fn a_use_restarts_the_wait_and_a_scale_up_holds_removals() {
    let mut scene = with_nodes(1);
    scene.decide();
    scene.now += Duration::from_mins(9);
    scene.add_pods("job", 1, "1", NONE);
    assert_eq!(keep(&scene.decide(), "n0"), UnremovableReason::Awaited);
    scene.view.apply(Update::Pods(Change::All(Vec::new())));
    assert_eq!(keep(&scene.decide(), "n0"), UnremovableReason::Unneeded(scene.now + Duration::from_mins(10)));
    scene.now += Duration::from_mins(10);
    scene.group("small").0.scaled_up_at = Some(scene.now);
    assert_eq!(
        keep(&scene.decide(), "n0"),
        UnremovableReason::CoolingDown(scene.now + Duration::from_mins(10))
    );
}

#[test]
fn a_pod_that_slips_in_before_the_cordon_saves_the_node() {
    let mut scene = with_nodes(1);
    let since = scene.now - Duration::from_secs(5);
    let vm = &mut scene.group("small").1[0];
    vm.begin_scale_down(since);
    vm.enter_scale_down_stage(Stage::Cordoned, since);
    assert_eq!(scene.decide().orders[&"small".into()], [Order::Drain("n0".into())]);
    scene.run_pod("late", "n0", "10m", &json!({"metadata": {"ownerReferences": null}}));
    assert!(matches!(scene.decide().orders[&"small".into()][..], [Order::CallOff { .. }]));
}

#[test]
fn a_move_that_needs_luck_is_not_made() {
    let mut scene = with_nodes(3);
    for (name, node, cpu) in
        [("big", "n0", "700m"), ("little", "n0", "200m"), ("a", "n1", "1200m"), ("b", "n2", "1700m")]
    {
        scene.run_pod(name, node, cpu, NONE);
    }
    assert_eq!(keep(&once_due(&mut scene), "n0"), UnremovableReason::TightFit("default/big".into()));
}

#[test]
fn a_move_that_led_to_a_new_node_is_not_repeated() {
    let mut scene = with_nodes(2);
    scene.run_pod("web", "n0", "900m", NONE);
    scene.run_pod("other", "n1", "1", NONE);
    let now = scene.now;
    scene.group("small").1[0].begin_scale_down(now);
    scene.decide();
    scene.group("small").1.remove(0);
    scene.cluster.nodes.remove(&"n0".into());
    scene.cluster.nodes_version += 1;
    scene.run_pod("other", "n1", "2", NONE);
    scene.put(&pod_object("web", "web", "900m", NONE));
    assert_eq!(added(&scene.decide()), "small/b+1");
    scene.add_vm("small", "n2", "b", Phase::Ready);
    scene.run_pod("web", "n2", "900m", NONE);
    scene.run_pod("other", "n1", "1", NONE);
    let until = now + Duration::from_hours(6);
    assert_eq!(keep(&once_due(&mut scene), "n2"), UnremovableReason::MoveFailed("default/web".into(), until));
}

const RANGES: &str =
    r#"{"sizing": {"cpus": {"min": 1, "max": 16}, "memory": {"min": "1Gi", "max": "64Gi"}}}"#;

fn with_ranges(zones: &[&str]) -> Scene {
    let (mut scene, mut group) = (Scene::new(TYPES), RANGES.parse::<Value>().unwrap());
    group["zones"] = zones.into();
    scene.add_group("cut", group);
    scene
}

fn why_added(decision: &Decision) -> &str {
    let mut orders = decision.orders.values().flatten();
    orders.find_map(|order| if let Order::Add { why, .. } = order { Some(why) } else { None }).unwrap()
}

#[test]
fn scarce_room_goes_to_the_higher_priority_whichever_group_it_needs() {
    let only_in = |group: &str, priority: i32| json!({"spec": {"priority": priority, "nodeSelector": {GROUP_LABEL: group}}});
    for tables in ["[policy]\nmax_nodes = 1", "[policy]\nmax_memory = '5Gi'", ""] {
        let mut scene = Scene::new(&format!("{TYPES}{tables}"));
        scene.catalog.zones.get_mut(&"a".into()).unwrap().max_memory =
            tables.is_empty().then_some(Bytes(5 << 30));
        ["batch", "urgent"].iter().for_each(|name| scene.add_group(name, json!({})));
        scene.add_pods("low", 1, "1900m", &only_in("batch", -5));
        scene.add_pods("high", 1, "1", &only_in("urgent", 100_000));
        let decision = scene.decide();
        assert_eq!((added(&decision).as_str(), answer(&decision).0), ("urgent/a+1", Outcome::ScaleUpBlocked));
    }
}

#[test]
fn weight_goes_before_price() {
    let mut scene = scene("");
    scene.add_group("large", json!({"machineType": "large", "weight": 1, "maxSize": 1}));
    scene.add_pods("web", 1, "1", NONE);
    assert_eq!(added(&scene.decide()), "large/a+1");
    scene.add_pods("web", 9, "1", NONE);
    assert_eq!(added(&scene.decide()), "large/a+1 small/a+1");
}

#[test]
fn a_spread_counts_the_zones_that_have_no_node_yet() {
    let mut scene = scene("");
    scene.group("small").0.definition.zones.push("c".into());
    scene.add_pods("web", 3, "100m", &spread("web", ZONE_LABEL));
    assert_eq!(added(&scene.decide()), "small/a+1 small/b+1 small/c+1");
    // The scheduler is content with fewer.
    scene.group("small").0.definition.max_size = 1;
    let decision = scene.decide();
    assert_eq!((added(&decision).as_str(), answer(&decision).0), ("small/a+1", Outcome::NodeOnItsWay));
}

#[test]
fn a_spread_is_not_undone_by_a_scale_down() {
    let mut scene = with_nodes(1);
    scene.add_vm("small", "n1", "b", Phase::Ready);
    for node in ["n0", "n1"] {
        let mut pod = pod_object(node, "web", "100m", &spread("web", ZONE_LABEL));
        pod.spec.as_mut().unwrap().node_name = Some(node.into());
        scene.put(&pod);
    }
    assert!(once_due(&mut scene).orders.is_empty());
}

#[test]
fn sizes_count_the_pod_limit_affinity_and_spread() {
    for (pods, cpu, rules, expected) in [
        (200, "10m", Value::Null, "1 with 2 CPUs and 7Gi, 1 with 2 CPUs and 6912Mi"),
        (3, "1500m", affinity("podAntiAffinity", "web", HOSTNAME_LABEL), "3 with 2 CPUs and 1Gi"),
        (5, "1", affinity("podAffinity", "web", HOSTNAME_LABEL), "1 with 6 CPUs and 1Gi"),
        (30, "1", spread("web", ZONE_LABEL), "3 with 11 CPUs and 1Gi"),
    ] {
        let mut scene = with_ranges(&["a", "b", "c"]);
        scene.catalog.machine_types.values_mut().for_each(|machine| machine.allocatable.cpu = None);
        scene.add_pods("web", pods, cpu, &rules);
        assert_eq!(why_added(&scene.decide()).rsplit(": ").next(), Some(expected));
    }
}

#[test]
fn several_underused_nodes_go_at_once_unless_they_share_a_budget() {
    for (is_guarded, leaving) in [(false, 3), (true, 1)] {
        let mut scene = with_nodes(4);
        let budget = json!({"metadata": {"namespace": "default"}, "spec": {"selector": is_guarded.then_some(json!({}))},
            "status": {"disruptionsAllowed": 1, "currentHealthy": 4, "desiredHealthy": 3, "expectedPods": 4}});
        let budget = Budget::of(&serde_json::from_value(budget).unwrap());
        scene.view.apply(Update::Budgets(Change::Put(("b".into(), budget))));
        for (node, cpu) in [("n0", "1"), ("n1", "300m"), ("n2", "300m"), ("n3", "300m")] {
            scene.run_pod(node, node, cpu, NONE);
        }
        assert_eq!(once_due(&mut scene).orders[&"small".into()].len(), leaving);
    }
}
