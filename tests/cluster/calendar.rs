//! Expiry, schedules and headroom among real pods.

use crate::{
    herd,
    pending_pods::{clear, deploy},
    remove, scaled,
    support::{lab::*, lived_in::*, *},
};

#[test]
fn neither_expiry_nor_the_end_of_a_schedule_costs_a_volume_or_a_job() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let always = json!([{"name": "always", "cron": "0 * * * *", "for": "2h", "minSize": 3}]);
    herd.create("aging", json!({"schedules": always}));
    let all = names(&herd.settled("aging", 3));
    let data = database("db", "aging", 1).remove(0);
    job("build", "aging", 1, "600m");
    let busy = await_pods("build", 1).remove(0);
    let idle = all.iter().find(|vm| ![&data, &busy].contains(vm)).unwrap();

    herd.patch("aging", json!({"maxAge": "10s", "disruption": {"budget": 2}, "maxSurge": 2}));
    herd.waiting(&data, "maxAge, but");
    until("the job's node to be cordoned", || is_cordoned(&busy));
    herd.vm_in_phase(idle, "Deleted");
    assert!(!is_cordoned(&data));
    herd.patch("aging", json!({"maxAge": null}));
    until("the uncordon", || !is_cordoned(&busy));

    // It ends by the clock, and not by this edit.
    let minute = jiff::Timestamp::now();
    let ending = json!({"name": "always", "cron": minute.strftime("%M * * * *").to_string(), "minSize": 3,
        "for": format!("{}s", minute.as_second() % 60 + 4)});
    herd.patch("aging", json!({"schedules": [ending]}));
    until("only the two to be left", || herd.machines().len() == 2 && herd.target("aging") == 0);
    assert_eq!([running_on("db"), running_on("build")], [[data.clone()], [busy]]);
    finish(&pod_names("build")[0]);
    until("the job's node to go", || herd.machines() == [&*data]);
    remove(&herd, "aging");
}

#[test]
fn pods_start_on_the_headroom_without_a_placeholder() {
    let herd = herd("boot_time = '2s'", "");
    herd.create("spare", scaled("1s", json!({"headroom": {"pods": 2, "cpu": "600m"}})));
    let waiting = names(&herd.settled("spare", 2));
    assert!(objects("pods").is_empty());
    deploy("web", 2, "600m", &Value::Null);
    assert!(await_pods("web", 2).iter().all(|node| waiting.contains(node)));
    herd.settled("spare", 4);
    kubectl("delete deployment web");
    herd.settled("spare", 2);
    herd.holds_past_timer(3.0, "the headroom stays", || herd.target("spare") == 2);
    assert_eq!(herd.events("Launching").len(), 4);
    clear(&herd);
}
