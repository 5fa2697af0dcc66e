use crate::{
    herd, remove,
    support::{lab::*, multipass::StandIn, *},
};

#[test]
fn a_stop_cordons_and_a_start_uncordons() {
    let herd = herd("", "");
    herd.create("naps", json!({"minSize": 1}));
    let vm = name(&herd.settled("naps", 1)[0]);
    herd.post(&format!("/vms/{vm}/stop"));
    herd.vm_in_phase(&vm, "Stopped");
    assert!(is_cordoned(&vm));
    herd.post(&format!("/vms/{vm}/start"));
    herd.vm_in_phase(&vm, "Ready");
    assert!(!is_cordoned(&vm));
    remove(&herd, "naps");
}

#[test]
fn a_roll_waits_for_a_pod_that_is_not_safe_to_evict() {
    let herd = herd("", "");
    herd.create("pinned", json!({"minSize": 1}));
    let old = name(&herd.settled("pinned", 1)[0]);
    let mut job = workload("Deployment", "pinned", "pinned");
    job["spec"]["template"]["metadata"]["annotations"] =
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    apply(job);
    until("the pod to run", || running_on("pinned") == [&*old]);
    herd.patch("pinned", json!({"image": "new"}));
    herd.settled("pinned", 2);
    herd.holds_for_passes("the pod is spared", || running_on("pinned") == [&*old]);
    assert!(text(&herd.vm(&old)["wait"]["message"]).contains("default/pinned-"));
    kubectl("delete deployment pinned");
    herd.vm_in_phase(&old, "Deleted");
    remove(&herd, "pinned");
}

#[test]
fn a_protected_node_is_never_picked() {
    let herd = herd("", "");
    herd.create("guarded", json!({}));
    herd.resize("guarded", 2);
    let kept = name(&herd.settled("guarded", 2)[0]);
    let annotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    kubectl(&format!("annotate node {kept} {annotation}=true"));
    // A later change to the same watch shows that the annotation has arrived.
    kubectl(&format!("label node {kept} topology.kubernetes.io/zone-"));
    until("the label to be mended", || {
        object(&format!("node {kept}"))["metadata"]["labels"]["topology.kubernetes.io/zone"] == "a"
    });
    herd.resize("guarded", 0);
    until("the hold to be named", || herd.settled("guarded", 1)[0]["wait"]["reason"] == "ScaleDownDisabled");
    kubectl(&format!("annotate node {kept} {annotation}-"));
    herd.vm_in_phase(&kept, "Deleted");
}

#[test]
fn a_deleted_node_is_replaced_only_if_a_restart_does_not_bring_it_back() {
    let herd = herd("", "[timeouts]\nconfirm = '100ms'\nbackoff = '100ms'\nboot = '5s'");
    herd.create("erased", json!({"minSize": 1, "repair": {"after": "3s"}}));
    let old = name(&herd.settled("erased", 1)[0]);
    kubectl(&format!("delete node {old}"));
    until("the restart", || herd.has_event("Restarting"));
    assert_eq!(names(&herd.settled("erased", 1)), [&*old]);

    herd.edit_machine(&herd.vm(&old), json!({"fault": "join"}));
    kubectl(&format!("delete node {old}"));
    assert_eq!(herd.vm_in_phase(&old, "Deleted")["failure"]["code"], "NodeDeleted");
    herd.settled("erased", 1);
    remove(&herd, "erased");
}

#[test]
fn a_hanging_multipass_loses_no_vm_and_delays_no_other_zone() {
    let stand_in = StandIn::new(&[]);
    let deadlines = "[timeouts]\nprovider_call = '1s'\nconfirm = '100ms'\norphan_grace = '100ms'";
    let herd = herd("", &format!("{}{deadlines}", stand_in.zone("m", "poll_interval = '100ms'")));
    let outside = json!([{"hostPath": "/etc", "guestPath": "/data"}, {"hostPath": stand_in.dir.path().join(".."), "guestPath": "/b"}]);
    let refused =
        herd.send("POST", "/node-groups", group("hung", json!({"zones": ["m"], "mounts": outside})));
    assert_eq!(refused.faults(), ["mounts[0].hostPath Forbidden", "mounts[1].hostPath Invalid"]);

    herd.create("hung", json!({"zones": ["m"], "minSize": 1, "repair": {"after": "1s"}}));
    let vm = eventually("a VM to boot", || herd.list("/vms?phase=Booting").pop());
    apply(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": vm["name"]}, "spec": {"providerID": vm["providerId"]}}),
    );
    let report = |status| {
        let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        kubectl(&format!("patch node {} --subresource=status -p {conditions}", name(&vm)));
    };
    report("True");
    herd.settled("hung", 1);
    stand_in.set(&["hang list"]);
    until("the hang to be named", || {
        condition(&herd.list("/zones")[1]["conditions"], "Reachable")["reason"] == "ProviderTimeout"
    });
    report("Unknown");
    herd.create("other", json!({"minSize": 3}));
    herd.settled("other", 3);
    herd.holds_in_outage(4.0, "nothing is deleted", || {
        names(&herd.vms("hung")) == [name(&vm)] && !stand_in.calls().contains("delete")
    });
    report("True");
    stand_in.set(&[]);
    herd.request("DELETE", "/node-groups/other").reply().ok();
    remove(&herd, "hung");
    assert_eq!(stand_in.instance(&name(&vm)), None);
}

#[test]
fn an_api_server_away_for_longer_than_every_deadline_costs_no_vm() {
    let deadlines = [
        "boot",
        "join",
        "node_ready",
        "stalled",
        "forced_drain",
        "volume_detach",
        "shutdown",
        "confirm",
        "orphan_grace",
    ];
    let mut herd = herd("", &sim_zone("slow", "boot_time = '1h'"));
    herd.create("outage", json!({"minSize": 3, "repair": {"after": "2s"}}));
    herd.create("late", json!({"minSize": 1, "zones": ["slow"]}));
    let vms = herd.settled("outage", 3);
    until("a VM to boot", || herd.list("/vms?phase=Booting").len() == 1);
    herd.stop();

    service("stop apiserver");
    let timeouts: String = deadlines.iter().map(|name| format!("{name} = '2s'\n")).collect();
    herd.configure(&format!(
        "{}{}{}[timeouts]\n{timeouts}",
        cluster(),
        sim_zone("a", ""),
        sim_zone("slow", "boot_time = '1h'")
    ));
    herd.run();
    let machines = herd.machines();
    herd.patch("outage", json!({"minSize": 2}));
    herd.resize("outage", 2);
    herd.holds_in_outage(8.0, "no machine is deleted", || herd.machines() == machines);
    herd.anonymous("GET", "/readyz").reply().problem(503, "ClusterUnavailable");
    assert_eq!(condition(&herd.get("/cluster")["conditions"], "Reachable")["reason"], "ClusterUnreachable");
    assert_eq!(herd.vms("late")[0]["wait"]["reason"], "ClusterUnreachable");
    service("start apiserver");

    assert!(names(&herd.settled("outage", 2)).iter().all(|name| names(&vms).contains(name)));
    herd.request("DELETE", "/node-groups/late").reply().ok();
    remove(&herd, "outage");
}

#[test]
fn adoption_leaves_no_cordon_unexplained() {
    let mut herd = herd("", "");
    herd.create("found", json!({"minSize": 2}));
    let [cordoned, stopped] = <[_; 2]>::try_from(names(&herd.settled("found", 2))).unwrap();
    kubectl(&format!("cordon {cordoned}"));
    herd.post(&format!("/vms/{stopped}/stop"));
    herd.vm_in_phase(&stopped, "Stopped");
    herd.stop();
    std::fs::remove_file(herd.path("data/nodeherd.db")).unwrap();
    herd.run();
    herd.create("found", json!({}));
    until("both to be seen", || {
        herd.cli("adopt --all --dry-run", "").is_ok_and(|it| !it.contains("skipped"))
    });
    assert!(herd.cli("adopt --all", "").unwrap().contains(&format!("{cordoned}: its Node is cordoned")));
    assert_eq!(herd.vm(&stopped)["phase"], "Stopped");
    herd.post(&format!("/vms/{stopped}/start"));
    herd.post(&format!("/vms/{cordoned}/keep"));
    until("both to serve", || !is_cordoned(&cordoned) && !is_cordoned(&stopped));
    remove(&herd, "found");
}
