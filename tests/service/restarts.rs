use std::{thread::sleep, time::Duration};

use crate::support::*;

#[test]
fn kill_9_during_launches_and_deletes_ends_at_the_target() {
    // A machine whose launch was never answered is given all of this time.
    let mut herd = Herd::simulated("[timeouts]\nshutdown = '2s'");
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
    herd.holds_for_passes("they stay Ready", || names(&herd.list("/vms?phase=Ready")) == before);
}

#[test]
fn a_start_waits_for_a_lock_that_is_about_to_be_freed() {
    let mut herd = Herd::simulated("");
    herd.kill();
    let lock = std::fs::File::open(herd.path("data/lock")).unwrap();
    lock.lock().unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(lock);
    });
    herd.run();
    assert!(herd.leads());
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

#[test]
fn kill_9_under_load_loses_no_write_that_was_answered() {
    let mut herd = Herd::simulated("");
    for round in 0..5 {
        let url = format!("{}/api/v1/node-groups", herd.url);
        let (sender, answers) = std::sync::mpsc::channel();
        for writer in 0..4 {
            let (url, sender, client) = (url.clone(), sender.clone(), client().build().unwrap());
            std::thread::spawn(move || {
                let create = |name: &String| {
                    client
                        .post(&url)
                        .bearer_auth(TOKEN)
                        .json(&group(name, json!({"minSize": 1})))
                        .send()
                        .is_ok_and(|reply| reply.status() == 201)
                };
                (0..)
                    .map(|index| format!("g{round}-{writer}-{index}"))
                    .take_while(create)
                    .for_each(|name| sender.send(name).unwrap());
            });
        }
        drop(sender);
        let mut answered: Vec<_> = answers.iter().take(10).collect();
        herd.kill();
        answered.extend(answers);
        herd.run();
        let stored = names(&herd.list("/node-groups?limit=1000"));
        assert!(answered.len() >= 10 && answered.iter().all(|name| stored.contains(name)));
    }
    let groups = herd.list("/node-groups?limit=1000").len();
    until("a machine for each group", || {
        names(&herd.list("/vms?phase=Ready&limit=1000")) == herd.machines() && herd.machines().len() == groups
    });
}

#[test]
fn a_locked_database_refuses_writes_by_name_and_recovers() {
    let herd = Herd::simulated("");
    herd.create("web", json!({}));
    let lock = herd.sql("BEGIN IMMEDIATE");
    assert!(
        herd.send("PUT", "/node-groups/web/size", json!({"size": 1}))
            .problem(503, "DatabaseUnavailable")
            .contains("lock")
    );
    assert_eq!(herd.target("web"), 0);
    herd.anonymous("GET", "/readyz").reply().problem(503, "DatabaseUnavailable");
    drop(lock);
    herd.resize("web", 2);
    herd.settled("web", 2);
    until("readiness", || herd.anonymous("GET", "/readyz").reply().status == 200);
}

#[test]
fn a_damaged_database_stops_the_service_and_costs_no_machine_on_sqlite() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 3}));
    let machines = names(&herd.settled("web", 3));
    herd.stop();
    let whole = std::fs::read(herd.path("data/nodeherd.db")).unwrap();
    for page in [0, whole.len() / 4096 / 2, whole.len() / 4096 - 1] {
        let mut damaged = whole.clone();
        damaged[page * 4096..][..4096].fill(0x55);
        ["wal", "shm"]
            .iter()
            .for_each(|suffix| _ = std::fs::remove_file(herd.path(&format!("data/nodeherd.db-{suffix}"))));
        std::fs::write(herd.path("data/nodeherd.db"), damaged).unwrap();
        let mut serve = herd
            .command(&["serve"])
            .stdout(std::process::Stdio::null())
            .stderr(std::fs::File::create(herd.path("log")).unwrap())
            .spawn()
            .unwrap();
        let status = eventually("it to stop", || serve.try_wait().unwrap());
        assert!(status.code() == Some(1) && herd.log().contains("the database is damaged"), "page {page}");
    }
    assert_eq!(herd.machines(), machines);
}
