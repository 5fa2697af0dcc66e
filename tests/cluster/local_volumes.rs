//! Data that only one node has.

use crate::{
    herd, kept, remove, scaled,
    support::{lab::*, lived_in::*, *},
};

/// A group of one node, with the claim `data-db-0` on it.
fn one_database(herd: &Herd, group: &str, more: Value) -> String {
    herd.create(group, more);
    herd.resize(group, 1);
    database("db", group, 1).remove(0)
}

#[test]
fn a_scaled_down_stateful_set_finds_its_data_again() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("state", scaled("1s", json!({})));
    let nodes = database("db", "state", 3);
    kubectl("scale statefulset db --replicas 2");
    await_pods("db", 2);
    herd.holds_past_timer(5.0, "the idle volume keeps its node", || herd.target("state") == 3);
    let held = kept(&herd, "LocalVolume").into_iter().find(|node| node["name"] == nodes[2]).unwrap();
    assert_eq!(held["holds"][0]["claim"], "default/data-db-2");
    assert!(text(&held["message"]).contains("delete the claim"), "{held}");
    kubectl("scale statefulset db --replicas 3");
    assert_eq!(await_pods("db", 3), nodes);

    kubectl("scale statefulset db --replicas 2");
    kubectl("delete pvc data-db-2");
    herd.vm_in_phase(&nodes[2], "Deleted");
    remove(&herd, "state");
}

#[test]
fn no_request_takes_a_volume_without_force() {
    let (_cluster, herd) = (LivedIn::start(), herd("", &sim_zone("b", "")));
    let vm = one_database(&herd, "asked", json!({}));
    let spares_it = |what: &str, method: &str, path: &str, body: Value| {
        let tried = herd.send(method, &format!("{path}?dryRun=true"), body.clone());
        herd.send(method, path, body).ok();
        herd.waiting(&vm, "claim default/data-db-0");
        herd.holds_for_passes(what, || herd.machines().contains(&vm) && running_on("db") == [&*vm]);
        assert!(!is_cordoned(&vm), "{what}");
        assert!(tried.text.contains(r#""claim":"default/data-db-0""#), "{what}: {}", tried.text);
        assert_eq!(names(&kept(&herd, "LocalVolume")), [&*vm], "{what}");
        herd.post(&format!("/vms/{vm}/keep"));
        until("it to be kept", || herd.settled("asked", 1)[0]["wait"].is_null());
        assert_eq!(herd.target("asked"), 1, "{what}");
    };
    spares_it(
        "an edit",
        "PATCH",
        "/node-groups/asked",
        json!({"kubeletArgs": {"max-pods": "50"}, "zones": ["a", "b"]}),
    );
    spares_it("a resize", "PUT", "/node-groups/asked/size", json!({"size": 0}));
    spares_it("a zone's drain", "POST", "/zones/a/drain", json!({}));
    herd.post("/zones/a/uncordon");
    spares_it("a replacement", "POST", &format!("/vms/{vm}/replace"), json!({}));
    spares_it("its deletion", "DELETE", &format!("/vms/{vm}"), json!({}));
    spares_it("its group's deletion", "DELETE", "/node-groups/asked", json!({}));
    assert_eq!(herd.events("Launching").len(), 1, "no replacement sat empty");

    assert!(herd.page(&format!("/vms/{vm}/delete")).contains("claim default/data-db-0"));
    let said = herd.cli(&format!("delete {vm} --force"), "").unwrap();
    assert!(said.contains("DESTROYS the data of claim default/data-db-0"), "{said}");
    herd.vm_in_phase(&vm, "Deleted");
}

#[test]
fn scratch_space_holds_no_node() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let vm = one_database(&herd, "scratch", json!({"drain": {"localVolumes": "discard"}}));
    let said = herd.cli("scale scratch 0", "").unwrap();
    assert!(said.contains("DESTROYS the data of claim default/data-db-0"), "{said}");
    herd.vm_in_phase(&vm, "Deleted");

    herd.patch("scratch", json!({"drain": null}));
    herd.resize("scratch", 1);
    let volumes = json!([{"name": "cache", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}]);
    apply(sized("Deployment", "cache", "scratch", "100m", json!({"spec": {"volumes": volumes}})));
    let vm = await_pods("cache", 1).remove(0);
    herd.resize("scratch", 0);
    herd.vm_in_phase(&vm, "Deleted");
}

#[test]
fn repair_restarts_a_machine_with_a_volume() {
    let (_cluster, herd) = (LivedIn::start(), herd("", "[timeouts]\nconfirm = '100ms'"));
    let vm = one_database(&herd, "sick", json!({"repair": {"after": "1s"}}));
    herd.edit_machine(&herd.vm(&vm), json!({"fault": "ready"}));
    until("repair to act", || herd.has_event("Restarting") || !herd.machines().contains(&vm));
    assert!(herd.machines().contains(&vm));
    assert!(text(&herd.events("Restarting")[0]["message"]).contains("default/data-db-0"));
    herd.vm_in_phase(&vm, "Starting");
    herd.edit_machine(&herd.vm(&vm), json!({"fault": null}));
    assert_eq!(names(&herd.settled("sick", 1)), [vm]);
    remove(&herd, "sick");
}

#[test]
fn a_retained_volume_outlives_its_claim() {
    let (_cluster, herd) = (LivedIn::start(), herd("", crate::SHORT_GRACE));
    let vm = one_database(&herd, "retained", json!({}));
    let volume = kubectl("get pv -o name");
    kubectl(&format!("patch {volume} -p {}", json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})));
    kubectl("delete statefulset/db pvc/data-db-0");
    kubectl(&format!("wait --for jsonpath={{.status.phase}}=Released {volume}"));
    herd.resize("retained", 0);
    herd.waiting(&vm, "move the data and delete the volume");
    kubectl(&format!("delete {volume}"));
    herd.vm_in_phase(&vm, "Deleted");
}

#[test]
fn of_two_held_nodes_force_takes_the_one_that_was_not_kept() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("pair", json!({}));
    herd.resize("pair", 2);
    let nodes = database("db", "pair", 2);
    herd.resize("pair", 1);
    let first = name(&eventually("a hold", || kept(&herd, "LocalVolume").pop()));
    herd.post(&format!("/vms/{first}/keep"));
    herd.resize("pair", 0);
    nodes.iter().for_each(|vm| _ = herd.waiting(vm, "claim"));
    herd.post(&format!("/vms/{first}/keep"));
    herd.cli("scale pair 1 --force", "").unwrap();
    assert_eq!(names(&herd.settled("pair", 1)), [first]);
    remove(&herd, "pair");
}
