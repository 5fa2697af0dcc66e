use std::fs;

use crate::support::*;

const QUICK: &str = "[timeouts]\nconfirm = '50ms'\nbackoff = '100ms'";

fn act(herd: &Herd, vm: &Value, action: &str) -> Reply {
    herd.request("POST", &format!("/vms/{}/{action}", name(vm))).reply()
}

fn model(herd: &Herd) -> Value {
    condition(&herd.get("/node-groups/web")["status"]["conditions"], "ModelUpdated")
}

fn all_replaced(herd: &Herd, old: &[Value]) -> Vec<Value> {
    old.iter().for_each(|vm| _ = herd.vm_in_phase(&name(vm), "Deleted"));
    herd.settled("web", old.len())
}

fn edit_machine(herd: &Herd, vm: &Value, key: &str, value: &str) {
    let file = herd.machine_file(vm);
    let mut machine: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    machine[key] = value.into();
    fs::write(herd.path("draft"), machine.to_string()).unwrap();
    fs::rename(herd.path("draft"), file).unwrap();
}

#[test]
fn a_stopped_vm_keeps_its_place_across_a_restart_and_comes_back() {
    let mut herd = Herd::simulated(QUICK);
    herd.create("web", json!({"minSize": 2, "repair": {"after": "100ms"}}));
    let vms = herd.settled("web", 2);
    assert_eq!(act(&herd, &vms[0], "stop").ok()["phase"], "Stopping");
    herd.vm_in_phase(&name(&vms[0]), "Stopped");
    herd.kill();
    herd.run();
    herd.holds_past_timer(1.0, "it is left alone", || {
        herd.vm(&name(&vms[0]))["phase"] == "Stopped" && herd.machines() == names(&vms)
    });
    act(&herd, &vms[0], "start").ok();
    assert_eq!(names(&herd.settled("web", 2)), names(&vms));
}

#[test]
fn an_edit_rolls_and_a_dry_run_says_which_vms() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 3, "zones": ["a", "b"]}));
    let old = herd.settled("web", 3);
    let would_replace =
        |patch| herd.send("PATCH", "/node-groups/web?dryRun=true", patch).ok()["status"]["replaces"].clone();
    assert_eq!(would_replace(json!({"labels": {"a": "b"}, "maxSize": 5})), json!([]));
    for (field, value) in [
        ("machineType", json!("large")),
        ("image", json!("new")),
        ("kubernetesVersion", json!("1.33")),
        ("kubeletArgs", json!({"v": "2"})),
        ("cloudInit", json!("runcmd: [date]")),
    ] {
        assert_eq!(would_replace(json!({field: value})), json!(names(&old)), "{field}");
    }
    herd.patch("web", json!({"machineType": "large"}));
    assert!(all_replaced(&herd, &old).iter().all(|vm| vm["machineType"] == "large"));
    assert_eq!(model(&herd)["status"], "True");
}

#[test]
fn a_changed_configuration_waits_for_a_roll() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 2}));
    let old = herd.settled("web", 2);
    assert_eq!(herd.post("/node-groups/web/roll")["status"]["replaces"], json!([]));
    herd.stop();
    herd.configure(&format!("{SIMULATED}{}", sim_zone("a", "image = 'new'")));
    herd.run();
    until("the change to be seen", || model(&herd)["reason"] == "ModelOutOfDate");
    herd.holds_for_passes("nothing is replaced", || herd.machines() == names(&old));
    herd.post("/node-groups/web/roll");
    let new = all_replaced(&herd, &old);
    herd.send("POST", "/node-groups/web/roll", json!({"all": true})).ok();
    all_replaced(&herd, &new);
}

#[test]
fn a_pause_outlasts_a_put_and_holds_everything_back() {
    let herd = Herd::simulated(QUICK);
    herd.create("web", json!({"minSize": 2}));
    let old = herd.settled("web", 2);
    herd.post("/node-groups/web/pause");
    assert_eq!(
        herd.send("PUT", "/node-groups/web", group("web", json!({"image": "new"}))).ok()["status"]["paused"],
        true
    );
    herd.resize("web", 1);
    herd.holds_past_timer(0.7, "nothing changes", || herd.machines() == names(&old));
    herd.resize("web", 2);
    herd.post("/node-groups/web/resume");
    all_replaced(&herd, &old);
}

#[test]
fn repair_starts_a_machine_that_is_off_and_replaces_a_node_that_stays_down() {
    let herd = Herd::simulated(QUICK);
    herd.create("web", json!({"minSize": 2, "repair": {"after": "300ms"}}));
    let vms = herd.settled("web", 2);
    edit_machine(&herd, &vms[0], "power", "Off");
    edit_machine(&herd, &vms[1], "fault", "ready");
    assert_eq!(herd.vm_in_phase(&name(&vms[1]), "Deleted")["failure"]["code"], "NodeUnhealthy");
    assert!(names(&herd.settled("web", 2)).contains(&name(&vms[0])) && herd.has_event("Restarting"));
}

#[test]
fn one_failed_machine_is_kept_until_it_is_let_go() {
    let herd =
        Herd::start(&format!("{SIMULATED}{}[timeouts]\nbackoff = '10m'", sim_zone("a", "fail = 'join'")));
    herd.create("web", json!({"minSize": 3, "repair": {"keepFailed": "1h"}}));
    until("two of three to be removed", || {
        herd.list("/vms?phase=Failed").len() == 3 && herd.machines().len() == 1
    });
    let kept = herd.vm(&herd.machines()[0]);
    assert_eq!(kept["wait"]["reason"], "KeptForDebugging");
    act(&herd, &kept, "replace").ok();
    until("it to go", || herd.machines().is_empty());
    assert_eq!(herd.target("web"), 3);
}

#[test]
fn a_drained_zone_empties_and_may_then_leave_the_configuration() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 2, "zones": ["a", "b"]}));
    herd.settled("web", 2);
    assert_eq!(herd.post("/zones/a/cordon")["mode"], "Cordoned");
    herd.resize("web", 4);
    assert_eq!(herd.settled("web", 4).iter().filter(|vm| vm["zone"] == "a").count(), 1);
    herd.post("/zones/a/drain");
    until("the zone to empty", || herd.settled("web", 4).iter().all(|vm| vm["zone"] == "b"));
    herd.request("POST", "/zones/c/drain").reply().problem(404, "ZoneNotFound");
    herd.stop();
    herd.configure(&format!("{SIMULATED}{}", sim_zone("b", "")));
    herd.run();
    herd.patch("web", json!({"zones": ["b"]}));
}

#[test]
fn the_vms_of_a_lost_host_can_be_forgotten() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 2, "zones": ["a", "b"]}));
    let lost = herd.settled("web", 2).into_iter().find(|vm| vm["zone"] == "a").unwrap();
    assert!(act(&herd, &lost, "forget").problem(409, "WrongPhase").contains("answers"));
    fs::remove_dir_all(herd.path("data/sim/a")).unwrap();
    until("the zone to be missed", || {
        condition(&herd.list("/zones")[0]["conditions"], "Reachable")["status"] == "False"
    });
    act(&herd, &lost, "forget?force=true").ok();
    assert!(herd.settled("web", 2).iter().all(|vm| vm["zone"] == "b"));
    assert_eq!(herd.get("/cluster")["nodes"], 2);
}

#[test]
fn upkeep_fields_are_checked() {
    let herd = Herd::simulated("");
    let faults = |more| herd.send("POST", "/node-groups", group("web", more)).faults();
    assert_eq!(faults(json!({"maxSurge": "0%"})), ["maxUnavailable Invalid"]);
    assert_eq!(
        faults(json!({"maxSurge": -1, "repair": {"after": 10}})),
        ["maxSurge Invalid", "repair.after Invalid"]
    );
    assert_eq!(
        faults(json!({"mounts": [{"hostPath": "/data", "guestPath": "/data"}]})),
        ["mounts Forbidden"]
    );
    assert_eq!(
        herd.create("web", json!({"maxSurge": "25%"}))["repair"],
        json!({"enabled": true, "after": "10m"})
    );
}

#[test]
fn a_stopped_vm_outlasts_a_zone_drain_that_has_nowhere_to_go() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    let vm = name(&herd.settled("web", 1)[0]);
    herd.post(&format!("/vms/{vm}/stop"));
    herd.vm_in_phase(&vm, "Stopped");
    herd.post("/zones/a/drain");
    herd.waiting(&vm, "no open zone");
    herd.holds_for_passes("its disk stays", || herd.machines() == [&*vm]);
    herd.patch("web", json!({"zones": ["a", "b"]}));
    herd.vm_in_phase(&vm, "Deleted");
}

#[test]
fn each_fault_in_the_drain_rules_is_named() {
    let herd = Herd::simulated("");
    let ignore = json!([{}, {"ownerKind": "instance-manager"}, {"namespace": "longhorn-*"}, {"kind": "Job"}, {"ownerKind": "CronJob"}]);
    let drain = json!({"deadline": "soon", "localVolumes": "delete", "ignore": ignore});
    let mut fields = herd.send("POST", "/node-groups", group("web", json!({"drain": drain}))).faults();
    fields.sort();
    assert_eq!(
        fields.iter().map(|fault| fault.split(' ').next().unwrap()).collect::<Vec<_>>(),
        [
            "deadline",
            "ignore[0]",
            "ignore[1].ownerKind",
            "ignore[2].namespace",
            "ignore[3].kind",
            "ignore[4].ownerKind",
            "localVolumes"
        ]
        .map(|field| format!("drain.{field}"))
    );
}

#[test]
fn deleting_a_replacement_on_its_way_keeps_the_target_and_the_old_node() {
    let herd = Herd::simulated("");
    herd.create("web", json!({}));
    herd.resize("web", 2);
    let old = names(&herd.settled("web", 2));
    herd.post("/zones/a/cordon");
    herd.patch("web", json!({"image": "new"}));
    let waiting = name(&eventually("a replacement", || herd.list("/vms?phase=Pending").pop()));
    herd.request("DELETE", &format!("/vms/{waiting}")).reply().ok();
    herd.holds_for_passes("both nodes stay", || {
        herd.target("web") == 2 && names(&herd.list("/vms?phase=Ready")) == old
    });
}
