//! A pod is moved only if what takes its place can run, and runs as well.

use std::collections::HashSet;

use super::{remove_all, replicated, rests, said, uids, with_sizes};
use crate::{
    herd, scaled,
    support::{lab::*, lived_in::*, *},
};

/// The node controller takes its taint off a moment after a node is Ready.
fn await_open_nodes(count: usize) {
    until("nodes without taints", || {
        objects("nodes").iter().filter(|node| node["spec"]["taints"].is_null()).count() == count
    });
}

fn with_empty_dir() -> Value {
    json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}})
}

#[test]
fn an_ignored_pod_still_needs_a_place() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    let rules = json!({"drain": {"ignore": [{"labels": {"app": "web"}}]}, "disruption": {"budget": 0}});
    herd.create("web", scaled("1s", rules));
    apply(replicated(sized("Deployment", "web", "web", "425m", with_empty_dir()), 2));
    await_pods("web", 2);
    rests(&herd, &["web"]);
    kubectl("scale deployment web --replicas 1");
    said(&herd, "/kept-nodes", "fits on no other node");
    remove_all(&herd);
}

#[test]
fn an_ignored_agent_goes_with_its_node() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create(
        "agents",
        scaled("1s", json!({"minSize": 1, "drain": {"ignore": [{"ownerKind": "Runner"}]}})),
    );
    let node = name(&herd.settled("agents", 1)[0]);
    owned_pod("Runner", "agent", "agent", "agents", json!({"spec": {"nodeName": node}}));
    await_pods("agent", 1);
    herd.patch("agents", json!({"minSize": 0}));
    herd.vm_in_phase(&node, "Deleted");
    remove_all(&herd);
}

#[test]
fn the_advice_for_an_empty_dir_lets_its_pod_move() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("web", scaled("1s", json!({})));
    apply(replicated(sized("Deployment", "goes", "web", "700m", json!({})), 2));
    await_pods("goes", 2);
    apply(replicated(sized("Deployment", "web", "web", "200m", with_empty_dir()), 2));
    assert_eq!(HashSet::<String>::from_iter(await_pods("web", 2)).len(), 2);
    kubectl("delete deployment goes");
    said(&herd, "/kept-nodes", "set drain.emptyDirs to discard");
    herd.patch("web", json!({"drain": {"emptyDirs": "discard"}}));
    herd.settled("web", 1);
    await_pods("web", 2);
    remove_all(&herd);
}

#[test]
fn a_pod_that_was_shrunk_in_place_is_sized_as_its_successor() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("sized", with_sizes("1s", json!({})));
    apply(sized("Deployment", "web", "sized", "2800m", json!({})));
    await_pods("web", 1);
    let pod = pod_names("web").remove(0);
    let resources = json!({"requests": {"cpu": "100m"}});
    let patch = |part: &str, body: Value| kubectl(&format!("patch pod {pod} --subresource={part} -p {body}"));
    let mut status = pods_of("web")[0]["status"]["containerStatuses"].clone();
    status[0]["resources"] = resources.clone();
    patch("status", json!({"status": {"containerStatuses": status}}));
    patch("resize", json!({"spec": {"containers": [{"name": "main", "resources": resources}]}}));
    rests(&herd, &["web"]);
    said(&herd, "/kept-nodes", "would be made anew with pods=1, cpu=2800m");
    remove_all(&herd);
}

#[test]
fn replicas_that_prefer_to_be_apart_are_not_consolidated() {
    let term =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "shop"}}});
    let mut spread = term.clone();
    json_patch::merge(&mut spread, &json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}));
    let apart =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]});
    for spec in
        [json!({"topologySpreadConstraints": [spread]}), json!({"affinity": {"podAntiAffinity": apart}})]
    {
        let _cluster = LivedIn::start();
        let herd = herd("", "");
        herd.create("shop", with_sizes("1s", json!({"minSize": 3})));
        await_open_nodes(3);
        apply(replicated(sized("Deployment", "shop", "shop", "400m", json!({"spec": spec})), 3));
        assert_eq!(HashSet::<String>::from_iter(await_pods("shop", 3)).len(), 3);
        herd.patch("shop", json!({"minSize": 0}));
        rests(&herd, &["shop"]);
        assert_eq!(said(&herd, "/kept-nodes", "preferred affinity or spread")["reason"], "Preference");
        remove_all(&herd);
    }
}

#[test]
fn a_budget_holds_an_unready_pod_only_where_the_eviction_api_would() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("web", scaled("1s", json!({"minSize": 2})));
    await_open_nodes(2);
    let never_ready = json!({"spec": {"readinessGates": [{"conditionType": "lab.local/never"}]}});
    apply(replicated(sized("Deployment", "web", "web", "200m", never_ready), 2));
    assert_eq!(HashSet::<String>::from_iter(await_pods("web", 2)).len(), 2);
    let mut budget = budget("web", 1);
    apply(budget.clone());
    herd.patch("web", json!({"minSize": 0}));
    said(&herd, "/kept-nodes", "budget default/web-budget does not allow");
    let before = uids("web");
    budget["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow".into();
    apply(budget);
    herd.settled("web", 1);
    assert_ne!(uids("web"), before);
    remove_all(&herd);
}
