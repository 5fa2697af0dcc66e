//! Machines that run without a record.

use std::fs;

use crate::support::*;

const QUICK: &str = "[timeouts]\norphan_grace = '200ms'\nconfirm = '100ms'";

#[test]
fn an_empty_database_is_refused_on_sqlite() {
    let mut herd = Herd::simulated("");
    herd.stop();
    fs::write(herd.path("data/nodeherd.db"), "").unwrap();
    assert!(herd.refused_start().contains("nodeherd.db is empty"));
    assert_eq!(fs::read(herd.path("data/nodeherd.db")).unwrap(), b"");
}

#[test]
fn a_lost_installations_machines_are_reported_and_can_be_adopted_on_sqlite() {
    let mut herd = Herd::simulated(QUICK);
    herd.create("web", json!({"minSize": 2}));
    let fleet = names(&herd.settled("web", 2));
    herd.stop();
    for file in ["nodeherd.db", "nodeherd.db-wal", "nodeherd.db-shm"] {
        fs::remove_file(herd.path("data").join(file)).ok();
    }
    herd.run();
    assert!(herd.log().contains("this is a new installation"));
    until("the report", || herd.cli("get zones", "").unwrap().contains("2 foreign machines"));
    assert!(
        herd.page("/zones").contains(&format!("Adopt {}", fleet[0]))
            && herd.has_event("ForeignMachinesFound")
    );
    herd.holds_past_timer(1.0, "they are never deleted", || herd.machines() == fleet);
    assert!(herd.cli("adopt --all", "").unwrap_err().contains("create that group first"));

    herd.create("web", json!({}));
    let scaler = herd.token("scaler");
    herd.request_as(&scaler, "POST", &format!("/vms/{}/adopt", fleet[0])).reply().problem(403, "Forbidden");
    herd.cli("adopt --all", "").unwrap();
    herd.stop();
    herd.run();
    assert_eq!((names(&herd.settled("web", 2)), herd.target("web")), (fleet.clone(), 2));
    herd.post(&format!("/vms/{}/stop", fleet[0]));
    herd.vm_in_phase(&fleet[0], "Stopped");
    herd.cli("delete web --wait", "").unwrap();
    assert!(herd.machines().is_empty());
}

#[test]
fn after_a_restore_that_is_one_roll_old_the_live_nodes_are_taken_back() {
    let mut herd = Herd::simulated(QUICK);
    herd.create("web", json!({"minSize": 2}));
    let old = names(&herd.settled("web", 2));
    herd.cli("backup old.db", "").unwrap();
    herd.send("POST", "/node-groups/web/roll", json!({"all": true})).ok();
    old.iter().for_each(|vm| _ = herd.vm_in_phase(vm, "Deleted"));
    let live = names(&herd.settled("web", 2));
    herd.kill();
    herd.cli("restore old.db", "").unwrap();
    herd.run();
    until("the orphans", || herd.cli("get zones", "").unwrap().contains("2 orphans"));
    herd.cli("adopt --all", "").unwrap();
    herd.post("/node-groups/web/resume");
    herd.post("/cluster/resume-sweep");
    assert_eq!((names(&herd.settled("web", 2)), herd.target("web")), (live.clone(), 2));
    herd.holds_past_timer(1.0, "nothing is launched or deleted", || herd.machines() == live);
}
