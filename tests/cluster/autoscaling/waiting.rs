//! No pod is left waiting while there is a way, and each is told the truth.

use super::{launches, remove_all, replicated, rests, said, with_sizes};
use crate::{
    herd, scaled,
    support::{lab::*, lived_in::*, *},
};

#[test]
fn a_daemon_set_that_comes_later_gets_a_larger_node() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("sized", with_sizes("1s", json!({})));
    apply(sized("Deployment", "web", "sized", "1800m", json!({})));
    let old = await_pods("web", 1).remove(0);
    let agent = sized("DaemonSet", "agent", "sized", "500m", json!({}));
    let notes = herd.send("POST", "/explain", agent.clone()).ok()["notes"].to_string();
    apply(agent);
    assert_eq!(herd.vm_in_phase(&old, "Deleted")["departure"]["cause"], "Outgrown");
    assert_eq!(await_pods("agent", 1), await_pods("web", 1));
    assert!(notes.contains(&format!("DaemonSet default/agent has no room on 1 node ({old})")), "{notes}");
    rests(&herd, &["web"]);
    assert_eq!(launches(&herd), 2);

    job("build", "sized", 1, "600m");
    await_pods("build", 1);
    apply(sized("DaemonSet", "second", "sized", "500m", json!({})));
    let answer = said(&herd, "/pending-pods", "has no room for it, and stays, as pod default/build-");
    assert_eq!(answer["reason"], "ScaleUpBlocked");
    remove_all(&herd);
}

#[test]
fn huge_pages_are_learned_from_a_node_or_declared() {
    let _cluster = LivedIn::with_add_on(|node| {
        let pages = json!({"hugepages-2Mi": "512Mi"});
        let status = json!({"status": {"capacity": pages, "allocatable": pages}});
        kubectl(&format!("patch node {node} --subresource=status -p {status}"));
    });
    let wanting = |app: &str, group: &str, size: &str| {
        let mut workload = sized("Deployment", app, group, "100m", json!({}));
        workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({size: "1Gi"});
        workload
    };
    let herd = herd("", "");
    herd.create("learns", scaled("10m", json!({"minSize": 1, "startupTaints": gate()})));
    herd.settled("learns", 1);
    until("the node to show them", || {
        objects("nodes")[0]["status"]["allocatable"]["hugepages-2Mi"].is_string()
    });
    let mut packets = wanting("packets", "learns", "hugepages-2Mi");
    packets["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["hugepages-2Mi"] =
        "512Mi".into();
    apply(replicated(packets, 2));
    await_pods("packets", 2);
    remove_all(&herd);

    let paged = "[machine_types.paged]\ncpus = 1\nmemory = '4Gi'\ndisk = '4Gi'\nresources = {hugepages-1Gi = '1Gi'}\n";
    drop(herd);
    let herd = crate::herd("", paged);
    herd.create("declares", with_sizes("10m", json!({"machineType": "paged"})));
    apply(wanting("database", "declares", "hugepages-1Gi"));
    let node = await_pods("database", 1).remove(0);
    assert_eq!(herd.vm(&node)["memory"], "1536Mi");
    remove_all(&herd);
}

#[test]
fn headroom_gives_way_to_a_pod_of_another_group() {
    let _cluster = LivedIn::start();
    let herd = herd("max_memory = '6Gi'", "");
    herd.create("ready", scaled("10m", json!({"headroom": {"pods": 6, "cpu": "800m"}, "maxSize": 6})));
    herd.settled("ready", 6);
    herd.create("urgent", scaled("10m", json!({"machineType": "large"})));
    let urgent = sized("Deployment", "urgent", "urgent", "3", json!({}));
    let plan = herd.send("POST", "/explain", urgent.clone()).ok()["plan"].take();
    apply(urgent);
    await_pods("urgent", 1);
    assert_eq!(herd.events("ScaleUpBlocked")[0]["type"], "Warning");
    herd.settled("ready", 2);
    assert_eq!(plan, json!([{"group": "urgent", "add": 1}]));

    // No number of empty nodes would be enough for a second one.
    kubectl("scale deployment urgent --replicas 2");
    said(&herd, "/pending-pods", "zone a");
    herd.holds_past_timer(3.0, "the rest of the headroom stays", || herd.target("ready") == 2);
    remove_all(&herd);
}

#[test]
fn a_warm_vm_gives_way_to_a_pod_of_another_group() {
    let _cluster = LivedIn::start();
    let herd = herd("", "[policy]\nmax_nodes = 1\n");
    herd.create("warm", json!({"warmPool": 1}));
    herd.pooled("warm", 0, 1);
    herd.create("urgent", scaled("10m", json!({})));
    apply(sized("Deployment", "urgent", "urgent", "500m", json!({})));
    await_pods("urgent", 1);
    remove_all(&herd);
}

#[test]
fn a_pod_hears_of_the_group_that_it_selects_and_of_no_other() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("unrelated", scaled("10m", json!({})));
    herd.create("manual", json!({}));
    apply(sized("Deployment", "web", "manual", "100m", json!({})));
    let answer = eventually("an answer", || {
        herd.list("/pending-pods").into_iter().find(|it| it["reason"] == "NoGroupFits")
    });
    let why = text(&answer["message"]);
    assert!(
        why.contains("group manual fits, but no autoscaler scales it") && !why.contains("unrelated"),
        "{why}"
    );
    remove_all(&herd);
}
