//! New nodes that differ from what was expected of them.

use crate::{
    herd, remove, scaled,
    support::{lab::*, lived_in::*, *},
};

/// Gives what is said of the pod, once it is clear that it has cost one launch.
fn launches_once(herd: &Herd, group: &str) -> String {
    herd.create(group, scaled("10m", json!({"startupTaints": gate()})));
    apply(sized("Deployment", "wide", group, "800m", json!({})));
    until("a verdict", || herd.has_event("ScaleUpStopped") || herd.target(group) > 1);
    herd.holds_past_timer(3.0, "one launch", || herd.target(group) == 1);
    text(&herd.list("/pending-pods")[0]["message"])
}

#[test]
fn a_daemon_set_behind_a_late_label_costs_one_node() {
    let _cluster = LivedIn::with_add_on(|node| {
        kubectl(&format!("label node {node} lab.local/has-gpu=true"));
        until("its driver", || running_on("driver").iter().any(|on| on == node));
    });
    let spec =
        json!({"nodeSelector": {"lab.local/has-gpu": "true"}, "tolerations": [{"operator": "Exists"}]});
    apply(sized("DaemonSet", "driver", "gpu", "500m", json!({"spec": spec})));
    let herd = herd("", "");
    herd.create("gpu", scaled("10m", json!({"startupTaints": gate()})));
    apply(sized("Deployment", "wide", "gpu", "800m", json!({})));
    await_pods("driver", 1);
    herd.holds_past_timer(6.0, "one launch", || herd.target("gpu") == 1);
    let why = text(&herd.list("/pending-pods")[0]["message"]);
    assert!(why.contains("the pod needs 800m of cpu, and 500m is free"), "{why}");
    remove(&herd, "gpu");
}

#[test]
fn a_late_taint_costs_one_node_and_is_named() {
    let _cluster =
        LivedIn::with_add_on(|node| _ = kubectl(&format!("taint node {node} lab.local/scan=due:NoSchedule")));
    let mut herd = herd("", "");
    let why = launches_once(&herd, "tainted");
    assert!(why.contains("lab.local/scan") && why.contains("did not take pod default/wide-"), "{why}");
    herd.kill();
    herd.run();
    herd.holds_past_timer(3.0, "a restart forgets nothing", || herd.target("tainted") == 1);
    kubectl("taint nodes --all lab.local/scan-");
    await_pods("wide", 1);
    kubectl("scale deployment wide --replicas 2");
    herd.settled("tainted", 2);
    remove(&herd, "tainted");
}

#[test]
fn a_late_agent_costs_one_node_and_is_named() {
    let _cluster = LivedIn::with_add_on(|node| {
        let container = json!({"name": "main", "image": "agent", "resources": {"requests": {"cpu": "500m"}}});
        let more = json!({"spec": {"nodeName": node, "containers": [container]}});
        owned_pod("InstanceManager", &format!("agent-{node}"), "agent", "crowded", more);
    });
    let herd = herd("", "");
    assert!(launches_once(&herd, "crowded").contains("beside default/agent-"));
    remove(&herd, "crowded");
}

#[test]
fn cluster_autoscalers_startup_taints_are_waited_out() {
    let taints =
        ["startup", "ignore"].map(|kind| format!("{kind}-taint.cluster-autoscaler.kubernetes.io/cni"));
    let added = taints.join(":NoSchedule ") + ":NoSchedule";
    let _cluster = LivedIn::with_add_on(move |node| _ = kubectl(&format!("taint node {node} {added}")));
    let herd = herd("", "");
    herd.create("slow", scaled("10m", json!({"startupTaints": gate()})));
    apply(sized("Deployment", "wide", "slow", "800m", json!({})));
    until("the taints", || kubectl("get nodes -o jsonpath={..taints}").contains(&taints[0]));
    herd.holds_past_timer(4.0, "one launch, and no verdict", || {
        herd.target("slow") == 1 && !herd.has_event("ScaleUpStopped")
    });
    kubectl(&format!("taint nodes --all {}- {}-", taints[0], taints[1]));
    await_pods("wide", 1);

    kubectl("taint nodes --all status-taint.cluster-autoscaler.kubernetes.io/busy:NoSchedule");
    apply(sized("Deployment", "next", "slow", "100m", json!({})));
    herd.settled("slow", 2);
    remove(&herd, "slow");
}

#[test]
fn a_storage_drivers_label_is_expected_on_a_new_node() {
    const KEY: &str = "topology.csi.lab.local/pool";
    let _cluster = LivedIn::with_add_on(|node| _ = kubectl(&format!("label node {node} {KEY}=fast")));
    let herd = herd("", "");
    herd.create("csi", scaled("10m", json!({"startupTaints": gate()})));
    apply(sized("Deployment", "first", "csi", "800m", json!({})));
    await_pods("first", 1);
    let mut disk = volume("disk", KEY, "fast");
    disk["spec"]["csi"] = json!({"driver": "csi.lab.local", "volumeHandle": "disk"});
    apply(disk);
    let mut claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}, "spec": claim_spec()});
    claim["spec"]["volumeName"] = "disk".into();
    apply(claim);
    kubectl("wait --for jsonpath={.status.phase}=Bound pvc/disk");
    let volumes = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]);
    apply(sized("Deployment", "second", "csi", "800m", json!({"spec": {"volumes": volumes}})));
    until("the pod to run", || {
        assert!(herd.list("/pending-pods").iter().all(|pod| pod["reason"] != "NoGroupFits"));
        running_on("second").len() == 1
    });
    remove(&herd, "csi");
}
