//! Scaling from the real scheduler's pending pods.

use std::collections::{BTreeMap, HashSet};

use crate::{
    remove, scaled,
    support::{lived_in::await_pods, *},
};

pub fn herd(zone_b: &str, more: &str) -> Herd {
    let zones = [sim_zone("a", "max_launches = 20"), sim_zone("b", zone_b)].concat();
    Herd::start(&format!("{}{zones}{more}", lab::cluster()))
}

pub fn deployment(app: &str, replicas: usize, cpu: &str, more: &Value) -> Value {
    let mut deployment = lab::workload("Deployment", app, "");
    deployment["spec"]["replicas"] = replicas.into();
    let template = &mut deployment["spec"]["template"];
    template["spec"]["nodeSelector"] = Value::Null;
    template["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    if !more.is_null() {
        json_patch::merge(template, more);
    }
    deployment
}

pub fn deploy(app: &str, replicas: usize, cpu: &str, more: &Value) {
    lab::apply(deployment(app, replicas, cpu, more));
}

pub fn clear(herd: &Herd) {
    lab::kubectl("delete deployments,daemonsets,pdb --all");
    until("the pods to go", || lab::kubectl("get pods -o name").is_empty());
    let groups = names(&herd.list("/node-groups"));
    groups
        .iter()
        .skip(1)
        .for_each(|group| _ = herd.request("DELETE", &format!("/node-groups/{group}")).reply());
    groups.iter().take(1).for_each(|group| remove(herd, group));
}

#[test]
fn a_burst_gets_its_nodes_at_once_and_gives_them_back() {
    let herd = herd("boot_time = '3s'", "");
    let startup = json!([{"key": "cni", "effect": "NoSchedule"}]);
    herd.create(
        "burst",
        scaled("3s", json!({"zones": ["b"], "machineType": "large", "startupTaints": startup})),
    );
    let mut daemons = lab::workload("DaemonSet", "logs", "burst");
    daemons["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "1"}});
    lab::apply(daemons);
    deploy("web", 12, "900m", &Value::Null);
    until("four Nodes", || lab::objects("nodes").len() == 4);
    herd.holds_past_timer(2.0, "no more nodes for tainted ones", || herd.target("burst") == 4);
    assert!(herd.cli("get pending-pods", "").unwrap().contains("a node of group burst is on its way"));
    until("the pods' events", || lab::objects("events --field-selector reason=NodeOnItsWay").len() >= 12);
    lab::kubectl("taint nodes --all cni-");
    await_pods("web", 12);
    lab::kubectl("delete deployment web");
    herd.settled("burst", 0);
    assert_eq!(herd.events("Launching").len(), 4);
    clear(&herd);
}

#[test]
fn a_failing_or_full_group_gives_way_to_the_next() {
    for trouble in ["fail = 'launch'", "max_memory = '1Gi'"] {
        let herd = herd(trouble, "");
        herd.create("first", scaled("10m", json!({"zones": ["b"]})));
        herd.create("second", scaled("10m", json!({})));
        deploy("web", 4, "800m", &Value::Null);
        await_pods("web", 4);
        until("no spare VM", || herd.target("first") + herd.target("second") == 4);
        assert_eq!(herd.has_event("ProviderFailed"), trouble.contains("fail"));
        clear(&herd);
    }
}

#[test]
fn a_pod_too_big_for_the_real_node_launches_once() {
    let mut herd = herd(
        "",
        "[machine_types.boastful]\ncpus = 1\nmemory = '1Gi'\ndisk = '4Gi'\nallocatable = { cpu = 2 }",
    );
    herd.create("big", scaled("1s", json!({"machineType": "boastful"})));
    deploy("big", 1, "1500m", &Value::Null);
    until("the useless node to go", || herd.has_event("Deleted"));
    herd.kill();
    herd.run();
    assert_eq!(
        herd.list("/pending-pods")[0]["message"],
        "group big: the pod needs 1500m of cpu, and 1000m is free"
    );
    herd.holds_past_timer(2.0, "one launch", || herd.events("Launching").len() == 1);
    clear(&herd);
}

#[test]
fn a_drain_that_cannot_finish_is_undone() {
    let herd = herd("", "[timeouts]\nscale_down = '6s'");
    herd.create("undo", scaled("1s", json!({"scaleDown": {"when": "never"}})));
    herd.resize("undo", 1);
    let node = name(&herd.settled("undo", 1)[0]);
    deploy("pair", 2, "100m", &Value::Null);
    await_pods("pair", 2);
    lab::apply(lab::budget("pair", 1));
    // The evicted pod gets no successor, so the budget holds the other.
    lab::kubectl("create quota full --hard pods=1");
    herd.create("other", json!({"minSize": 1}));
    herd.settled("other", 1);
    herd.patch("undo", json!({"scaleDown": {"when": "underused"}}));
    let called_off = eventually("the drain to be called off", || herd.events("ScaleDownCalledOff").pop());
    assert!(text(&called_off["message"]).contains("pair-budget"), "{called_off}");
    until("the uncordon", || lab::object(&format!("node {node}"))["spec"]["unschedulable"] != true);
    assert_eq!((lab::running_on("pair"), herd.target("undo")), (vec![node], 1));
    lab::kubectl("delete quota full");
    clear(&herd);
}

#[test]
fn a_group_is_made_for_a_pod_and_deleted_after_it() {
    let herd = herd(
        "",
        "[autoscale.provision]\nmachine_types = ['small', 'large']\nzones = ['a']\nscale_down_after = '1s'",
    );
    deploy("wide", 1, "2", &Value::Null);
    assert!(await_pods("wide", 1)[0].starts_with("auto-large-"));
    let said = herd.cli("apply --prune --dry-run -f -", &group("mine", json!({})).to_string()).unwrap();
    assert!(!said.contains("auto-large"), "{said}");
    lab::kubectl("delete deployment wide");
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!(lab::traces("auto-"), [""; 0]);
}

#[test]
fn no_pod_lands_on_a_warming_node() {
    let herd = herd("", "");
    herd.create("pool", scaled("10m", json!({"maxSize": 0})));
    deploy("eager", 8, "800m", &Value::Null);
    until("pending pods", || herd.list("/pending-pods").len() == 8);
    herd.patch("pool", json!({"warmPool": 6}));
    herd.pooled("pool", 0, 6);
    assert_eq!(lab::objects("nodes").len(), 0);
    assert!(lab::objects("pods").iter().all(|pod| pod["spec"]["nodeName"].is_null()));
    assert_eq!(
        lab::objects("events --field-selector reason=Scheduled")
            .iter()
            .filter(|event| text(&event["involvedObject"]["name"]).starts_with("eager"))
            .count(),
        0
    );

    herd.patch("pool", json!({"maxSize": 8, "labels": {"since": "parking"}}));
    await_pods("eager", 8);
    herd.pooled("pool", 8, 6);
    assert_eq!(herd.vms("pool").iter().filter(|vm| vm["resumed"] == true).count(), 6);
    assert_eq!(lab::objects("nodes -l since=parking").len(), 8);
    clear(&herd);
}

#[test]
fn observing_changes_nothing() {
    let herd = herd("", "[autoscale]\nobserve_only = true");
    herd.create("dry", scaled("1s", json!({})));
    deploy("web", 1, "500m", &Value::Null);
    until("the record", || herd.has_event("WouldScaleUp"));
    herd.holds_past_timer(2.0, "no VM, one record", || {
        herd.target("dry") == 0 && herd.events("WouldScaleUp").len() == 1
    });
    clear(&herd);
}

/// `MIXED_PODS` makes it larger.
#[test]
fn mixed_pods_are_placed_and_the_cluster_shrinks_within_budgets() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let twentieth = std::env::var("MIXED_PODS").map_or(400, |pods| pods.parse().unwrap()) / 20;
    let herd = herd("max_launches = 20", "");
    let never =
        json!({"machineType": "large", "zones": ["a", "b"], "maxSize": 500, "scaleDown": {"when": "never"}});
    herd.create("mixed", scaled("3s", never));
    let apps = [
        ("plain", 8, "100m", Value::Null),
        ("zoned", 4, "250m", scene::spread("zoned", ZONE)),
        ("huddle", 3, "150m", scene::affinity("podAffinity", "huddle", ZONE)),
        ("east", 2, "700m", json!({"spec": {"nodeSelector": {ZONE: "b"}}})),
        ("guarded", 3, "50m", Value::Null),
    ];
    let mut wanted: BTreeMap<_, _> = apps.iter().map(|(app, share, ..)| (*app, share * twentieth)).collect();
    *wanted.get_mut("plain").unwrap() -= twentieth / 4;
    wanted.insert("apart", twentieth / 4);
    deploy(
        "apart",
        wanted["apart"],
        "100m",
        &scene::affinity("podAntiAffinity", "apart", "kubernetes.io/hostname"),
    );
    apps.iter().for_each(|(app, _, cpu, rules)| deploy(app, wanted[app], cpu, rules));
    let used: HashSet<_> = wanted.iter().flat_map(|(app, count)| await_pods(app, *count)).collect();
    let peak = herd.target("mixed") as usize;
    assert_eq!(used, names(&herd.settled("mixed", peak)).into_iter().collect(), "no node stays empty");

    let floor = wanted["guarded"] * 9 / 10;
    lab::apply(lab::budget("guarded", floor as u32));
    lab::kubectl("delete deployment plain zoned east apart");
    until("the pods to go", || {
        lab::kubectl("get pods -o name").lines().count() == wanted["guarded"] + wanted["huddle"]
    });
    herd.patch("mixed", json!({"scaleDown": {"when": "underused"}}));
    let mut size = peak;
    loop {
        let is_needed = |node: &Value| {
            !["Unneeded", "Queued", "Leaving", "CoolingDown", "Budget", "Awaited", "ScaleDownOff"]
                .contains(&node["reason"].as_str().unwrap())
        };
        let (before, mut is_done) = (size, false);
        until("a node to go, or none to be left to go", || {
            assert!(lab::running_on("guarded").len() >= floor, "the budget is violated");
            is_done = herd.list("/kept-nodes?limit=1000").iter().all(is_needed);
            size = herd.target("mixed") as usize;
            size != before || is_done
        });
        assert!(size <= before, "it flaps");
        if is_done {
            break;
        }
    }
    ["guarded", "huddle"].iter().for_each(|app| _ = await_pods(app, wanted[app]));
    println!("{} pods on {peak} nodes; then {} pods on {size}", twentieth * 20, twentieth * 6);
    assert!(size <= peak / 2 && herd.events("Launching").len() == peak, "from {peak} to {size}");
    clear(&herd);
}
