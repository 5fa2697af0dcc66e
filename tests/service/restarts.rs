use std::{thread::sleep, time::Duration};

use crate::support::*;

#[test]
fn kill_9_during_launches_and_deletes_ends_at_the_target() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"zones": ["a", "b"], "maxSize": 40}));
    for (round, size) in [30, 5, 40, 0, 25, 12].into_iter().cycle().take(18).enumerate() {
        herd.resize("web", size);
        sleep(Duration::from_millis(round as u64 * 9));
        herd.kill();
        herd.run();
    }
    assert_eq!(names(&herd.settled("web", 12)), herd.machines());
    assert_eq!(herd.get("/cluster")["nodes"], 12);
    assert!(!herd.has_event("OrphanFound"));
}

#[test]
fn a_restart_keeps_the_same_vms() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 3}));
    let before = names(&herd.settled("web", 3));
    herd.stop();
    herd.run();
    throughout(1.0, "they stay Ready", || names(&herd.list("/vms?phase=Ready")) == before);
}

#[test]
fn a_second_process_refuses_the_data_directory() {
    let herd = Herd::simulated("");
    assert!(herd.refused_start().contains("another nodeherd is already using"));
}

#[test]
fn a_zone_with_vms_can_neither_move_nor_leave() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    herd.settled("web", 1);
    herd.stop();
    herd.configure(&format!("{SIMULATED}{}", sim_zone("a", "dir = 'elsewhere'")));
    assert!(herd.refused_start().contains("IdentityChanged"));
    herd.configure(&format!("{SIMULATED}{}", sim_zone("b", "")));
    assert!(herd.refused_start().contains("zones.a is missing"));
    herd.configure(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.run();
    herd.settled("web", 1);
}
