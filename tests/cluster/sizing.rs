//! VMs that are as large as their pods, and their consolidation, with the real scheduler and eviction API.

use std::collections::HashSet;

use nodeherd::internals::model::Bytes;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{
    pending_pods::{clear, deploy, deployment, herd},
    remove, scaled,
    support::{lived_in::*, *},
};

/// Millicores and MiB.
const KINDS: [(u32, u64); 8] =
    [(100, 128), (250, 512), (500, 512), (500, 2048), (1000, 2048), (2000, 1024), (1000, 6144), (4000, 8192)];

fn ranges(after: &str, more: Value) -> Value {
    let mut group = json!({"maxSize": 50, "sizing": {"cpus": {"min": 1, "max": 32}, "memory": {"min": "1Gi", "max": "128Gi"}}});
    json_patch::merge(&mut group, &more);
    scaled(after, group)
}

/// Replicas, millicores and MiB.
type App = (usize, u32, u64);

/// Applies a Deployment for each, named `app0` and so on.
fn deploy_all(apps: &[App]) {
    let deployment = |(index, (replicas, cpu, mib)): (usize, &App)| {
        let mut all = deployment(&format!("app{index}"), *replicas, "0", &Value::Null);
        all["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] =
            json!({"cpu": format!("{cpu}m"), "memory": format!("{mib}Mi")});
        all
    };
    lab::apply(
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(apps.iter().enumerate().map(deployment))}),
    );
}

/// As [`deploy_all`], before there is a group. However slowly the pods are made, one decision then sees them all.
fn deploy_pending(apps: &[App]) {
    deploy_all(apps);
    until("the scheduler to refuse every pod", || {
        let is_refused = |pod: &&Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        lab::objects("pods").iter().filter(is_refused).count() == apps.iter().map(|app| app.0).sum::<usize>()
    });
}

fn await_all(apps: &[App]) {
    apps.iter()
        .enumerate()
        .for_each(|(index, (replicas, ..))| _ = await_pods(&format!("app{index}"), *replicas));
}

/// Of CPUs and of memory.
fn held_over_requested(vms: &[Value], apps: &[App]) -> [f64; 2] {
    let held = |of: fn(&Value) -> u64| vms.iter().map(of).sum::<u64>() as f64;
    let requested = |of: fn(&App) -> u64| apps.iter().map(|app| app.0 as u64 * of(app)).sum::<u64>() as f64;
    [
        held(|vm| vm["cpus"].as_u64().unwrap() * 1000) / requested(|app| app.1.into()),
        held(|vm| text(&vm["memory"]).parse::<Bytes>().unwrap().mib()) / requested(|app| app.2),
    ]
}

/// Across several nodes, the scheduler's own placement can leave a pod over. `BURSTS` tries so many, to show how often.
#[test]
fn bursts_of_mixed_pods_need_at_most_one_later_vm() {
    let bursts = std::env::var("BURSTS").map_or(2, |count| count.parse::<u64>().unwrap());
    for seed in 0..bursts {
        let (herd, rng) =
            (herd("boot_time = '8s'", &sim_zone("c", "boot_time = '5s'")), &mut StdRng::seed_from_u64(seed));
        let (kinds, scale) =
            (Vec::from_iter(KINDS.sample(rng, 6).copied()), [100.0, 350.0, 800.0][seed as usize % 3]);
        let app = |(cpu, mib): (u32, u64)| {
            (
                (rng.random_range(0.5..1.5) * scale / (f64::from(cpu) + mib as f64 / 4.0).sqrt()).ceil()
                    as usize,
                cpu,
                mib,
            )
        };
        let apps: Vec<App> = kinds.into_iter().map(app).collect();
        deploy_pending(&apps);
        herd.create("burst", ranges("10m", json!({"zones": ["b", "c"]})));
        await_all(&apps);
        let (vms, scale_ups) = (herd.vms("burst"), herd.events("ScaleUp"));
        let first_ready = herd.events("Ready").iter().map(|event| time(&event["time"])).min().unwrap();
        let later = vms.iter().filter(|vm| time(&vm["createdAt"]) > first_ready).count();
        let (ratios, pods) = (held_over_requested(&vms, &apps), apps.iter().map(|app| app.0).sum::<usize>());
        println!(
            "seed {seed}: {pods} pods on {} VMs from {} scale-ups, {later} later; {ratios:.3?}",
            vms.len(),
            scale_ups.len()
        );
        assert!(later <= usize::from(vms.len() - later > 1), "one VM alone takes all of its pods");
        assert!(ratios.iter().all(|ratio| *ratio < if later == 0 { 1.15 } else { 1.25 }));
        clear(&herd);
    }
}

/// A machine that stalls for half a second splits a burst, so this has three tries.
#[test]
fn a_deployment_gets_the_nodes_that_explain_promised() {
    let is_kept = |_| {
        let herd = herd("", "");
        herd.create("large", scaled("10m", json!({"machineType": "large"})));
        herd.create("small", scaled("10m", json!({"maxSize": 40})));
        let web = deployment("web", 40, "450m", &Value::Null);
        let plan = herd.send("POST", "/explain", web.clone()).ok()["plan"].take();
        assert_eq!(plan, json!([{"group": "large", "add": 5}]));
        lab::apply(web);
        await_pods("web", 40);
        // The first pod may seem to be alone.
        let is_kept = herd.target("large") == 5 && herd.target("small") <= 1;
        println!("{:?}", herd.events("ScaleUp"));
        clear(&herd);
        is_kept
    };
    assert!((0..3).any(is_kept));
}

#[test]
fn replicas_with_a_zone_spread_get_a_zone_each_though_one_comes_first() {
    let herd = herd("boot_time = '5s'", &sim_zone("c", "boot_time = '7s'"));
    herd.create("spread", scaled("10m", json!({"zones": ["b", "c"]})));
    deploy("web", 1, "100m", &scene::spread("web", "topology.kubernetes.io/zone"));
    until("the first launch", || herd.has_event("Launching"));
    lab::kubectl("scale deployment web --replicas 2");
    assert_eq!(HashSet::<String>::from_iter(await_pods("web", 2)).len(), 2);
    clear(&herd);
}

#[test]
fn replicas_with_a_zone_spread_get_a_zone_each() {
    let herd = herd("boot_time = '2s'", &sim_zone("c", "boot_time = '4s'"));
    deploy("web", 3, "100m", &scene::spread("web", "topology.kubernetes.io/zone"));
    until("three pods", || lab::objects("pods").len() == 3);
    herd.create("spread", scaled("10m", json!({"zones": ["a", "b", "c"]})));
    assert_eq!(HashSet::<String>::from_iter(await_pods("web", 3)).len(), 3);
    clear(&herd);
}

#[test]
fn the_group_shrinks_within_a_budget_through_a_crash_and_then_rests() {
    let mut herd = herd("boot_time = '2s'", "");
    let apps = [(6, 1500, 2048), (24, 2000, 4096)];
    deploy_pending(&apps);
    herd.create("shrink", ranges("3s", json!({"zones": ["b"], "scaleDown": {"when": "never"}})));
    await_all(&apps);
    lab::apply(lab::budget("app0", 5));
    lab::kubectl("delete deployment app1");
    until("the pods to go", || lab::objects("pods").len() == 6);
    herd.patch("shrink", json!({"scaleDown": {"when": "underused"}}));
    let keeps_budget = || assert!(lab::running_on("app0").len() >= 5, "the budget is broken");
    until("a consolidation", || {
        keeps_budget();
        herd.has_event("Consolidating")
    });
    herd.kill();
    herd.run();
    until("one VM near the bound", || {
        keeps_budget();
        let vms = herd.vms("shrink");
        vms.len() == 1 && held_over_requested(&vms, &apps[..1]).iter().all(|ratio| *ratio < 1.12)
    });
    await_all(&apps[..1]);
    let launches = herd.events("Launching").len();
    herd.holds_past_timer(8.0, "nothing moves", || {
        herd.events("Launching").len() == launches && herd.target("shrink") == 1
    });
    assert!(herd.has_event("Consolidated") && !herd.has_event("ConsolidationCalledOff"));
    assert!(herd.page("/groups/shrink").contains("9.0 of 9"));
    let metrics = herd.page("/metrics");
    for line in [r#"requested_cpus{group="shrink"} 9.0"#, r#"held_cpus{group="shrink",zone="b"} 9"#] {
        assert!(metrics.contains(line), "{line}");
    }
    assert_eq!(herd.machines().len(), 1);
    clear(&herd);
}

#[test]
fn consolidation_costs_no_volume_and_no_build() {
    let (_lived_in, herd) = (LivedIn::start(), herd("", ""));
    herd.create(
        "data",
        ranges("1s", json!({"scaleDown": {"when": "never"}, "machineType": "large", "maxSize": 4})),
    );
    let mut nodes = Vec::new();
    let fillers: [&dyn Fn(); 2] = [&|| _ = database("db", "data", 1), &|| job("build", "data", 1, "3500m")];
    for (index, fill) in fillers.into_iter().enumerate() {
        herd.resize("data", index as u32 + 1);
        herd.settled("data", index + 1);
        fill();
    }
    await_pods("build", 1);
    herd.resize("data", 4);
    let all = names(&herd.settled("data", 4));
    nodes.extend([lab::running_on("db"), lab::running_on("build")].concat());
    let pair: Vec<_> = all.iter().filter(|node| !nodes.contains(node)).collect();
    let mut shared = volume("shared", "kubernetes.io/hostname", "");
    shared["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] =
        json!(pair);
    shared["spec"]["csi"] = json!({"driver": "mirror.example", "volumeHandle": "shared"});
    lab::apply(shared);
    lab::apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "shared"}, "spec": claim_spec()}),
    );
    lab::kubectl(r#"patch pvc shared -p {"spec":{"volumeName":"shared"}}"#);
    until("the claim to be bound", || lab::object("pvc shared")["status"]["phase"] == "Bound");

    herd.patch("data", json!({"scaleDown": {"when": "underused"}}));
    herd.settled("data", 3);
    until("every node to be held", || {
        (crate::kept(&herd, "LocalVolume").len(), crate::kept(&herd, "RunsToCompletion").len()) == (2, 1)
    });
    herd.holds_past_timer(3.0, "no consolidation", || {
        !herd.has_event("Consolidating") && herd.target("data") == 3
    });
    assert!(!herd.has_event("ScaleDownCalledOff"));
    remove(&herd, "data");
}

#[test]
fn blocked_pods_show_who_holds_the_room() {
    let herd = herd("max_memory = '4Gi'", "");
    herd.create("hog", json!({"zones": ["b"], "machineType": "large", "minSize": 1, "taints": [{"key": "x", "effect": "NoSchedule"}]}));
    herd.settled("hog", 1);
    herd.create("wants", ranges("10m", json!({"zones": ["b"]})));
    deploy("web", 2, "100m", &Value::Null);
    let status = || herd.get("/node-groups/wants")["status"].take();
    until("two blocked pods", || status()["blockedPods"] == 2);
    let message = text(&condition(&status()["conditions"], "RoomForPods")["message"]);
    assert!(
        message.ends_with("max_memory of 4Gi; in zone b, group hog holds 4 CPUs and 4Gi in 1 VM"),
        "{message}"
    );
    assert!(herd.page("/groups/wants").contains("group hog holds"));
    assert!(herd.page("/metrics").contains(r#"nodeherd_group_blocked_pods{group="wants"} 2"#));
    herd.patch("hog", json!({"minSize": 0, "maxSize": 0}));
    await_pods("web", 2);
    until("the condition to go", || condition(&status()["conditions"], "RoomForPods").is_null());
    clear(&herd);
}

#[test]
fn an_adopted_vm_keeps_its_size() {
    let mut herd = herd("", "");
    herd.create("lost", ranges("10m", json!({})));
    deploy("web", 1, "2500m", &Value::Null);
    let vm = await_pods("web", 1).remove(0);
    herd.settled("lost", 1);
    herd.stop();
    herd.sql("UPDATE vms SET holds_machine = 0; DELETE FROM vms; UPDATE node_groups SET doc = json_set(doc, '$.target', 0)");
    herd.run();
    until("the adoption", || herd.cli(&format!("adopt {vm}"), "").is_ok());
    let adopted = herd.vm_in_phase(&vm, "Ready");
    assert_eq!((&adopted["cpus"], herd.target("lost")), (&json!(3), 1));
    clear(&herd);
}

#[test]
fn a_person_can_call_a_consolidation_off_while_its_vm_boots() {
    let herd = herd("boot_time = '6s'", "");
    deploy_pending(&[(3, 2000, 128)]);
    herd.create("kept", ranges("2s", json!({"zones": ["b"], "scaleDown": {"when": "never"}})));
    let old = await_pods("app0", 3).remove(0);
    lab::kubectl("scale deployment app0 --replicas 1");
    let acts: [&dyn Fn(); 2] = [&|| _ = herd.post(&format!("/vms/{old}/keep")), &|| {
        _ = herd.patch("kept", json!({"sizing": {"cpus": {"min": 6}}}))
    }];
    for (index, act) in acts.into_iter().enumerate() {
        // An edit also ends the pause that follows a call-off.
        herd.patch("kept", json!({"weight": index, "scaleDown": {"when": "underused"}}));
        until("a consolidation", || herd.events("Consolidating").len() > index);
        act();
        assert_eq!(herd.events("ConsolidationCalledOff").len(), index + 1);
        herd.patch("kept", json!({"scaleDown": {"when": "never"}}));
        assert_eq!(names(&herd.settled("kept", 1)), [old.as_str()]);
    }
    assert!(!herd.has_event("Evicted") && herd.machines() == [old]);
    clear(&herd);
}
