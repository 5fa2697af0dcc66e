//! Work that an eviction would cut short.

use crate::{
    herd, kept, remove, scaled,
    support::{lab::*, lived_in::*, *},
};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

#[test]
fn a_half_finished_job_loses_no_pod() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("builds", scaled("1s", json!({})));
    job("build", "builds", 8, "400m");
    let mut pods: Vec<_> = await_pods("build", 8).into_iter().zip(pod_names("build")).collect();
    pods.sort();
    pods.iter().step_by(2).for_each(|(_, pod)| finish(pod));
    herd.holds_past_timer(6.0, "the other half runs on", || running_on("build").len() == 4);
    assert_eq!(kept(&herd, "RunsToCompletion").len(), 4);
    pods.iter().skip(1).step_by(2).for_each(|(_, pod)| finish(pod));
    kubectl("wait --for condition=Complete job/build");
    herd.settled("builds", 0);
}

#[test]
fn a_roll_cordons_a_busy_node_and_launches_none_to_sit_empty() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("ci", scaled("10m", json!({})));
    let old = runner("first", "ci");
    let said =
        herd.cli("apply -f -", &group("ci", scaled("10m", json!({"image": "new"}))).to_string()).unwrap();
    until("the cordon", || is_cordoned(&old));
    herd.holds_for_passes("the runner works on, alone", || {
        running_on("first") == [&*old] && herd.machines() == [&*old]
    });
    assert!(said.contains("pod default/first runs to completion"), "{said}");
    let new = runner("second", "ci");
    finish("first");
    herd.vm_in_phase(&old, "Deleted");
    assert_eq!((names(&herd.settled("ci", 1)), herd.events("Launching").len()), (vec![new], 2));
    remove(&herd, "ci");
}

#[test]
fn a_roll_ends_at_the_deadline() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("late", json!({"minSize": 1}));
    let pinned =
        json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}});
    owned_pod("Runner", "endless", "endless", "late", pinned);
    let old = await_pods("endless", 1).remove(0);
    herd.patch("late", json!({"image": "new"}));
    herd.settled("late", 2);
    herd.waiting(&old, "default/endless");
    herd.holds_for_passes("without a deadline it waits", || running_on("endless") == [&*old]);
    assert!(is_cordoned(&old));
    let deadline = json!({"drain": {"deadline": "1s"}});
    let tried = herd.send("PATCH", "/node-groups/late?dryRun=true", deadline.clone()).ok();
    assert_eq!(tried["status"]["impact"][0]["interrupts"], json!(["default/endless"]));
    herd.patch("late", deadline);
    herd.vm_in_phase(&old, "Deleted");
    assert!(text(&herd.events("Evicted")[0]["message"]).contains("default/endless"));
    remove(&herd, "late");
}

#[test]
fn karpenters_annotation_protects_a_pod_and_a_node() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("marked", scaled("1s", json!({"scaleDown": {"when": "never"}})));
    herd.resize("marked", 2);
    let nodes = names(&herd.settled("marked", 2));
    let more = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}});
    apply(sized("Deployment", "precious", "marked", "100m", more));
    let busy = await_pods("precious", 1).remove(0);
    let idle = nodes.iter().find(|node| **node != busy).unwrap();
    kubectl(&format!("annotate node {idle} {DO_NOT_DISRUPT}=true"));
    herd.patch("marked", json!({"scaleDown": {"when": "underused"}}));
    herd.holds_past_timer(5.0, "both stay", || herd.target("marked") == 2);
    assert_eq!([names(&kept(&herd, "PodPinned")), names(&kept(&herd, "Protected"))], [[&*busy], [&**idle]]);
    kubectl(&format!("annotate node {idle} {DO_NOT_DISRUPT}-"));
    herd.vm_in_phase(idle, "Deleted");
    remove(&herd, "marked");
}

#[test]
fn an_ignored_agent_keeps_no_idle_node() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("store", scaled("1s", json!({"scaleDown": {"when": "never"}})));
    herd.resize("store", 1);
    let vm = name(&herd.settled("store", 1)[0]);
    owned_pod("InstanceManager", "agent", "agent", "store", json!({"spec": {"nodeName": vm}}));
    await_pods("agent", 1);
    herd.patch("store", json!({"scaleDown": {"when": "underused"}}));
    let why = eventually("the pod to be named", || {
        Some(text(&herd.list("/kept-nodes").first()?["message"])).filter(|why| why.contains("default/agent"))
    });
    assert!(why.contains("add {ownerKind: InstanceManager} to drain.ignore"), "{why}");
    herd.patch(
        "store",
        json!({"drain": {"ignore": [{"namespace": "default", "ownerKind": "InstanceManager"}]}}),
    );
    herd.vm_in_phase(&vm, "Deleted");
}

#[test]
fn calling_off_a_zones_drain_cuts_no_job_short() {
    let (_cluster, herd) = (LivedIn::start(), herd("", &sim_zone("b", "")));
    herd.create("undone", json!({"minSize": 1, "zones": ["a", "b"], "zoneOrder": "ordered"}));
    let old = runner("first", "undone");
    herd.post("/zones/a/drain");
    until("the cordon", || is_cordoned(&old));
    let new = runner("second", "undone");
    herd.post("/zones/a/uncordon");
    herd.holds_past_timer(3.0, "both work on", || {
        running_on("first") == [&*old] && running_on("second") == [&*new]
    });
    ["first", "second"].into_iter().for_each(finish);
    herd.settled("undone", 1);
    remove(&herd, "undone");
}

#[test]
fn a_roll_whose_new_nodes_are_useless_halts_with_the_old_ones_serving() {
    let _cluster = LivedIn::with_add_on(|node| {
        if objects("nodes").len() > 1 {
            kubectl(&format!("taint node {node} lab.local/broken:NoSchedule"));
        }
    });
    let herd = herd("", "");
    herd.create("halts", scaled("10m", json!({"startupTaints": gate(), "maxSize": 1})));
    let old = runner("first", "halts");
    herd.patch("halts", json!({"image": "new"}));
    until("the cordon", || is_cordoned(&old));
    assert_eq!(runner("second", "halts"), old);
    herd.waiting(&old, "lab.local/broken");
    herd.patch("halts", json!({"image": null}));
    assert_eq!(names(&herd.settled("halts", 1)), [&*old]);
    assert_eq!([running_on("first"), running_on("second")], [[&*old]; 2]);
    remove(&herd, "halts");
}
