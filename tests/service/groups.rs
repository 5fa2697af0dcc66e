use crate::support::*;

#[test]
fn a_group_lives_and_leaves_nothing() {
    let herd = Herd::simulated("");
    let created = herd.create("web", json!({"zones": ["a", "b"], "minSize": 4}));
    assert_eq!(created["status"]["targetSize"], 4);
    let vms = herd.settled("web", 4);
    assert_eq!(herd.machines(), names(&vms));
    assert_eq!(vms.iter().filter(|vm| vm["zone"] == "a").count(), 2);
    assert_eq!(vms[0]["providerId"], format!("sim://web/object?type=node&name={}", name(&vms[0])));
    for kind in ["VMRunning", "BootstrapSucceeded", "NodeReady"] {
        assert_eq!(condition(&vms[0]["conditions"], kind)["status"], "True", "{kind}");
    }

    assert_eq!(herd.request("DELETE", "/node-groups/web").reply().status, 202);
    until("the group to go", || herd.request("GET", "/node-groups/web").reply().status == 404);
    assert!(herd.machines().is_empty());
    assert_eq!(herd.get("/cluster")["nodes"], 0);
    assert_eq!(names(&herd.list("/vms?phase=Deleted")), names(&vms));
}

#[test]
fn every_fault_is_reported_at_once() {
    let herd = Herd::simulated("");
    let body = json!({
        "name": "Web", "machineType": "huge", "zones": ["a", "nowhere", "a"], "minSize": 5, "maxSize": 2,
        "labels": {"bad key": "x", "nodeherd.io/group": "x"}, "taints": [{"key": "k", "effect": "Never"}],
        "kubeletArgs": {"provider-id": "x"}, "cloudInit": "a: [", "colour": "red",
    });
    let expected = [
        "name Invalid",
        "machineType NotFound",
        "zones[1] NotFound",
        "zones[2] Invalid",
        "minSize Invalid",
        "labels[bad key] Invalid",
        "labels[nodeherd.io/group] Forbidden",
        "taints[0].effect Invalid",
        "kubeletArgs[provider-id] Forbidden",
        "cloudInit Invalid",
        "colour Forbidden",
    ];
    assert_eq!(herd.send("POST", "/node-groups", body).faults(), expected);
    let missing = ["name Required", "machineType Required", "zones Required", "maxSize Required"];
    assert_eq!(herd.send("POST", "/node-groups", json!({})).faults(), missing);
    assert!(herd.list("/node-groups").is_empty());
}

#[test]
fn scale_to_zero_can_be_forbidden() {
    let herd = Herd::simulated("[policy]\nallow_scale_to_zero = false");
    assert_eq!(herd.send("POST", "/node-groups", group("web", json!({}))).faults(), ["minSize Forbidden"]);
    herd.create("off", json!({"maxSize": 0}));
}

#[test]
fn zones_can_be_reordered_and_removed() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"zones": ["a", "b"], "minSize": 2}));
    herd.settled("web", 2);
    assert_eq!(herd.patch("web", json!({"zones": ["b", "a"]}))["status"]["replaces"], json!([]));
    let replaces = herd.patch("web", json!({"zones": ["b"]}))["status"]["replaces"].take();
    assert_eq!(herd.vm_in_phase(&text(&replaces[0]), "Deleted")["zone"], "a");
    assert!(herd.settled("web", 2).iter().all(|vm| vm["zone"] == "b"));
    assert_eq!(herd.events("Replacing")[0]["message"], "its zone a is no longer one of the group's");
}

#[test]
fn by_policy_zones_may_only_be_appended() {
    let herd = Herd::simulated("[policy]\nappend_only_zones = true");
    herd.create("web", json!({}));
    herd.patch("web", json!({"zones": ["a", "b"]}));
    for zones in [json!(["b", "a"]), json!(["a"]), json!(["b"])] {
        assert_eq!(
            herd.send("PATCH", "/node-groups/web", json!({"zones": zones})).faults(),
            ["zones Forbidden"]
        );
    }
}

#[test]
fn put_keeps_the_target_inside_the_new_bounds() {
    let herd = Herd::simulated("");
    let put = |more| herd.send("PUT", "/node-groups/web", group("web", more));
    assert_eq!(put(json!({})).status, 201);
    herd.resize("web", 3);
    assert_eq!(put(json!({"labels": {"a": "b"}})).ok()["status"]["targetSize"], 3);
    assert_eq!(put(json!({"maxSize": 2})).ok()["status"]["targetSize"], 2);
    assert_eq!(put(json!({"name": "other"})).faults(), ["name Invalid"]);
    herd.send("POST", "/node-groups", group("web", json!({}))).problem(409, "NodeGroupExists");

    let read = herd.get("/node-groups/web");
    let sent_back = herd.send("PUT", "/node-groups/web", read.clone()).ok();
    assert_eq!(sent_back["status"]["generation"], read["status"]["generation"]);
}

#[test]
fn a_patch_merges_and_null_removes() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"labels": {"a": "1", "b": "2"}}));
    assert_eq!(
        herd.patch("web", json!({"labels": {"a": null, "c": "3"}}))["labels"],
        json!({"b": "2", "c": "3"})
    );
}

#[test]
fn a_name_that_is_held_by_a_group_on_its_way_out_says_so() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1, "zones": ["a"]}));
    herd.settled("web", 1);
    std::fs::remove_dir_all(herd.path("data/sim/a")).unwrap();
    herd.request("DELETE", "/node-groups/web").reply().ok();
    let refusal = herd.send("POST", "/node-groups", group("web", json!({}))).problem(409, "WrongPhase");
    assert_eq!(
        refusal,
        "node group `web` is being deleted; to call that off, `nodeherd keep` one of its VMs"
    );
}
