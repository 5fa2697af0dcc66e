//! Where pods may be moved, and which nodes are closed or enlarged for them, on a cluster in memory.

use std::time::Duration;

use nodeherd::internals::{
    api::Outcome,
    autoscale::Decision,
    cluster::{Change, Update},
    fit,
    model::*,
};

use crate::support::{Value, json, scene::*};

const TYPES: &str = "[machine_types]
small = { cpus = 2, memory = '4Gi', disk = '20Gi', allocatable = { cpu = 2 } }
large = { cpus = 8, memory = '16Gi', disk = '20Gi', allocatable = { cpu = 8 } }
";
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const NONE: &Value = &Value::Null;

/// It has a node in each of these zones, named `n0` and so on.
fn scene(zones: &[&str], group: Value) -> Scene {
    let mut scene = Scene::new(TYPES);
    let mut definition = json!({"zones": ["a", "b"]});
    json_patch::merge(&mut definition, &group);
    scene.add_group("small", definition);
    for (index, zone) in zones.iter().enumerate() {
        scene.add_vm("small", &format!("n{index}"), zone, Phase::Ready);
    }
    scene
}

fn run(scene: &mut Scene, name: &str, app: &str, node: &str, cpu: &str, more: &Value) {
    let mut pod = pod_object(name, app, cpu, more);
    pod.spec.as_mut().unwrap().node_name = Some(node.into());
    scene.put(&pod);
}

fn preferring(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"spec": {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}}}})
}

fn once_due(scene: &mut Scene) -> Decision {
    scene.decide();
    scene.now += Duration::from_mins(10);
    scene.decide()
}

fn reasons(decision: &Decision) -> Vec<&str> {
    decision.report.nodes.iter().map(|node| node.keep.code()).collect()
}

fn add_daemon_set(scene: &mut Scene, cpu: &str) {
    let shape = fit::daemon_shape(pod_object("agent", "agent", cpu, NONE));
    scene.view.apply(Update::DaemonSets(Change::Put(("default/agent".into(), shape.into()))));
}

fn daemon_for(node: &str) -> Value {
    let name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "a", "controller": true}]},
        "spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [name]}}}}})
}

#[test]
fn two_replicas_on_one_node_do_not_each_join_another() {
    let mut scene = scene(&["a"; 3], json!({}));
    for (index, node) in ["n0", "n0", "n1", "n2"].into_iter().enumerate() {
        run(
            &mut scene,
            &format!("web-{index}"),
            "web",
            node,
            "100m",
            &preferring("podAntiAffinity", "web", HOST),
        );
    }
    assert_eq!(reasons(&once_due(&mut scene)), ["Preference"; 3]);
}

#[test]
fn a_pod_stays_in_the_zone_of_those_that_prefer_it() {
    let mut scene = scene(&["a", "a", "b"], json!({}));
    run(&mut scene, "cache", "cache", "n0", "500m", NONE);
    run(&mut scene, "web", "web", "n1", "1800m", &preferring("podAffinity", "cache", ZONE));
    run(&mut scene, "other", "other", "n2", "1", NONE);
    assert_eq!(reasons(&once_due(&mut scene))[0], "Preference");
}

#[test]
fn pods_that_prefer_each_other_can_move_together() {
    let mut scene = scene(&["a"; 2], json!({}));
    for name in ["web-0", "web-1"] {
        run(&mut scene, name, "web", "n0", "100m", &preferring("podAffinity", "web", HOST));
    }
    run(&mut scene, "other", "other", "n1", "1", NONE);
    assert_eq!(reasons(&once_due(&mut scene))[0], "Leaving");
}

#[test]
fn a_node_is_not_replaced_by_one_that_has_no_room_for_its_daemon() {
    let mut scene =
        scene(&["a"], json!({"machineType": "large", "sizing": {"machineTypes": ["small", "large"]}}));
    add_daemon_set(&mut scene, "3");
    run(&mut scene, "agent", "agent", "n0", "3", &daemon_for("n0"));
    run(&mut scene, "web", "web", "n0", "1", NONE);
    assert_eq!(once_due(&mut scene).orders.len(), 0);
}

#[test]
fn a_daemon_that_fits_no_node_holds_up_no_scale_down() {
    let mut scene = scene(&["a"; 2], json!({"sizing": {"machineTypes": ["small", "large"]}}));
    add_daemon_set(&mut scene, "64");
    for node in ["n0", "n1"] {
        scene.put(&pod_object(&format!("agent-{node}"), "agent", "64", &daemon_for(node)));
        run(&mut scene, node, node, node, "500m", NONE);
    }
    let decision = once_due(&mut scene);
    assert_eq!(
        (reasons(&decision), decision.report.pending[0].outcome),
        (vec!["Leaving", "TakesPods"], Outcome::Ignored)
    );
}

#[test]
fn a_spread_that_waits_for_a_booting_node_is_no_disagreement() {
    let mut scene = scene(&["a", "b"], json!({}));
    let spread = spread("web", ZONE);
    for (name, node) in [("a0", "n0"), ("a1", "n0"), ("b0", "n1")] {
        run(&mut scene, name, "web", node, "500m", &spread);
    }
    run(&mut scene, "other", "other", "n1", "1500m", NONE);
    scene.add_vm("small", "coming", "b", Phase::Booting);
    scene.add_pods("web", 2, "500m", &spread);
    let decision = once_due(&mut scene);
    assert!(decision.events.is_empty() && decision.orders.is_empty(), "{decision:?}");
}
