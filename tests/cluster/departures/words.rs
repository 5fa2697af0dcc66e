//! What is said of a departure, before and after, is what happens.

use super::{complete, is_running, leaving, remove_all, replicas, sorted};
use crate::{
    foreseen, herd, nodes_of, remove,
    support::{lab::*, lived_in::*, *},
};

const HOSTS: &str = "hosts = ['h1', 'h2']";

/// As [`nodes_of`], all on the host `h1`.
fn on_first_host(herd: &Herd, group: &str, count: u32, more: Value) -> Vec<String> {
    until("the hosts to be listed", || {
        herd.list("/zones")[0]["hosts"].as_array().is_some_and(|all| all.len() == 2)
    });
    herd.post("/zones/a/hosts/h2/cordon");
    let nodes = nodes_of(herd, group, count, more);
    herd.post("/zones/a/hosts/h2/uncordon");
    nodes
}

#[test]
fn a_vm_that_is_stopped_on_a_draining_host_keeps_its_disk() {
    let (_cluster, herd) = (LivedIn::start(), herd(&format!("{HOSTS}\nboot_time = '3s'"), ""));
    let both = on_first_host(&herd, "paused", 2, json!({"maxSurge": 2}));
    job("build", "paused", 1, "600m");
    let busy = await_pods("build", 1).remove(0);
    let idle = both.iter().find(|vm| **vm != busy).unwrap();
    herd.post("/zones/a/hosts/h1/drain");
    let page = herd.page(&format!("/vms/{idle}/stop"));
    assert!(page.contains("It keeps its disk"), "{page}");

    // One is stopped while its successor boots, and one once it has been cordoned for its job.
    herd.post(&format!("/vms/{idle}/stop"));
    herd.vm_in_phase(idle, "Stopped");
    until("the cordon", || is_cordoned(&busy));
    std::thread::scope(|scope| {
        let stop = scope.spawn(|| herd.cli(&format!("stop {busy} --wait --timeout 30s"), ""));
        herd.vm_in_phase(&busy, "Stopping");
        complete("build");
        stop.join().unwrap().unwrap();
    });
    herd.holds_past_timer(4.0, "both are off, and keep their disks", || {
        let is_kept = |vm: Value| {
            vm["phase"] == "Stopped" && herd.machine_file(&vm).exists() && !is_running(&herd, &vm)
        };
        both.iter().all(|vm| is_kept(herd.vm(vm)))
    });
    assert_eq!(herd.target("paused"), 2);
    remove(&herd, "paused");
}

/// Makes the request, and checks that just the `count` VMs go that its dry run names as not held back.
#[track_caller]
fn goes_as_foreseen(herd: &Herd, (method, path, body): (&str, &str, Value), count: usize) {
    let before = names(&herd.list("/vms"));
    let mut impact = foreseen(herd, method, path, body.clone());
    impact.retain(|vm| vm["holds"][0]["reason"] != "Disruption");
    let named = names(&impact);
    assert_eq!(named.len(), count, "{path} names {named:?} of {before:?}");
    herd.send(method, path, body).ok();
    named.iter().for_each(|vm| _ = herd.vm_in_phase(vm, "Deleted"));
    herd.holds_for_passes("no other VM goes", || {
        let machines = herd.machines();
        before.iter().all(|vm| named.contains(vm) || machines.contains(vm))
    });
}

#[test]
fn a_preview_names_each_vm_that_goes_with_warm_vms_or_a_pending_roll() {
    let herd = herd("", &sim_zone("b", ""));
    let roll = || ("POST", "/node-groups/seen/roll", json!({"all": true}));
    herd.create("seen", json!({"zones": ["a", "b"], "zoneOrder": "ordered", "warmPool": 1, "maxSurge": 2}));
    herd.resize("seen", 2);
    herd.pooled("seen", 2, 1);
    goes_as_foreseen(&herd, roll(), 3);
    herd.pooled("seen", 2, 1);
    goes_as_foreseen(&herd, ("POST", "/zones/a/drain", json!({})), 3);
    herd.post("/zones/a/uncordon");
    herd.pooled("seen", 2, 1);
    goes_as_foreseen(&herd, ("PATCH", "/node-groups/seen", json!({"maxSize": 1, "warmPool": 0})), 2);

    // This roll waits for a window that is half a day away.
    let opens = (jiff::Timestamp::now() + std::time::Duration::from_hours(12)).strftime("0 %H * * *");
    let closed = json!({"windows": [{"cron": opens.to_string(), "for": "1h"}]});
    herd.post("/zones/a/cordon");
    herd.patch("seen", json!({"maxSize": 10, "disruption": closed}));
    herd.resize("seen", 3);
    let old = sorted(names(&herd.settled("seen", 3)));
    herd.post("/zones/a/uncordon");
    herd.patch("seen", json!({"image": "new"}));
    old.iter().for_each(|vm| _ = herd.waiting(vm, "window"));
    let scale_down = || ("PUT", "/node-groups/seen/size", json!({"size": 2}));
    for (method, path, body) in [roll(), scale_down()] {
        assert_eq!(sorted(names(&foreseen(&herd, method, path, body))), old, "{path}");
    }
    goes_as_foreseen(&herd, scale_down(), 1);
    goes_as_foreseen(&herd, ("POST", "/zones/b/drain", json!({})), 2);
    remove(&herd, "seen");
}

#[test]
fn evicted_pods_are_told_of_an_expiry_and_of_a_hosts_drain() {
    let (_cluster, herd) = (LivedIn::start(), herd(HOSTS, &sim_zone("b", "")));
    let aged = nodes_of(&herd, "aged", 1, json!({"zones": ["b"]})).remove(0);
    let hosted = on_first_host(&herd, "hosted", 1, json!({})).remove(0);
    let [on_aged, on_hosted] = ["aged", "hosted"].map(|app| {
        replicas(app, app, 1, "100m", 0);
        pod_names(app).remove(0)
    });
    herd.patch("aged", json!({"maxAge": "10s"}));
    herd.post("/zones/a/hosts/h1/drain");
    let told = |pod: &str| {
        let events = format!("events --field-selector involvedObject.name={pod},reason=Evicted");
        eventually("the pod to be told", || Some(text(&objects(&events).first()?["message"])))
    };
    let (of_expiry, of_drain) = (told(&on_aged), told(&on_hosted));
    assert!(of_expiry.contains("maxAge") && !of_expiry.contains("roll"), "{of_expiry}");
    assert!(of_drain.contains("its host h1 is being drained") && !of_drain.contains("zone"), "{of_drain}");
    let causes = [aged, hosted].map(|vm| herd.vm_in_phase(&vm, "Deleted")["departure"]["cause"].take());
    assert_eq!(causes, ["Expired", "HostDrained"]);
    remove_all(&herd);
}

#[test]
fn the_api_shows_one_departure_from_its_cause_until_after_the_vm_is_deleted() {
    let (_cluster, herd) = (LivedIn::start(), herd("boot_time = '2s'", ""));
    let old = nodes_of(&herd, "shown", 1, json!({})).remove(0);
    job("build", "shown", 1, "600m");
    await_pods("build", 1);
    assert_eq!([herd.vm(&old)["departure"].take(), leaving(&old)], [Value::Null, Value::Null]);
    let at_stage = |stage: &str| {
        eventually(&format!("the stage {stage}"), || {
            Some(herd.vm(&old)["departure"].take())
                .filter(|it| it["stage"] == stage && it["successor"].is_string())
        })
    };

    let asked = jiff::Timestamp::now();
    herd.patch("shown", json!({"image": "new"}));
    let first = at_stage("AwaitingSuccessor");
    assert_eq!([&first["cause"], &first["message"]], ["Edited", "the group was edited"]);
    assert!(
        (asked.as_second()..=jiff::Timestamp::now().as_second()).contains(&time(&first["since"]).as_second())
    );
    let cordoned = at_stage("Cordoned");
    until("the Node to say so", || is_cordoned(&old) && leaving(&old) == "Edited");
    // A deadline does not change the cause.
    herd.patch("shown", json!({"drain": {"deadline": "1s"}}));
    let last = herd.vm_in_phase(&old, "Deleted")["departure"].take();
    assert_eq!(last["stage"], "Done");
    let new = herd.settled("shown", 1).remove(0);
    assert_eq!([&first["successor"], &new["departure"]], [&new["name"], &Value::Null]);
    for field in ["cause", "since", "successor"] {
        assert_eq!([&cordoned[field], &last[field]], [&first[field]; 2], "{field}");
    }
    remove(&herd, "shown");
}
