use std::fs;

use crate::support::*;

#[test]
fn an_old_backup_starts_paused_and_deletes_nothing_until_told() {
    let mut herd = Herd::simulated("[timeouts]\norphan_grace = '200ms'\nconfirm = '100ms'");
    herd.create("web", json!({"minSize": 1}));
    let kept = name(&herd.settled("web", 1)[0]);
    herd.resize("web", 2);
    let gone = names(&herd.settled("web", 2)).into_iter().find(|vm| *vm != kept).unwrap();
    let viewer = herd.token("viewer");
    herd.cli("backup old.db", "").unwrap();
    assert!(
        !String::from_utf8_lossy(&fs::read(herd.path("old.db")).unwrap()).contains("\"key\":["),
        "it holds no key"
    );

    herd.request("DELETE", &format!("/vms/{gone}")).reply().ok();
    herd.settled("web", 1);
    herd.configure(&format!(
        "{SIMULATED}{}{}[timeouts]\norphan_grace = '200ms'\nconfirm = '100ms'",
        sim_zone("a", ""),
        sim_zone("b", "fail = 'join'\nboot_time = '1h'")
    ));
    herd.create("new", json!({"minSize": 1}));
    let serving = name(&herd.settled("new", 1)[0]);
    assert!(herd.cli("restore old.db", "").unwrap_err().contains("another nodeherd"));
    herd.stop();
    herd.run();
    herd.create("late", json!({"minSize": 1, "zones": ["b"]}));
    let nodeless = name(&eventually("a machine", || herd.list("/vms?phase=Booting").pop()));
    herd.kill();

    let machines = herd.machines();
    herd.cli("restore old.db", "").unwrap();
    herd.run();
    assert_eq!(names(&herd.list("/node-groups")), ["web"]);
    assert_eq!(herd.request_as(&viewer, "GET", "/node-groups/web").reply().ok()["status"]["paused"], true);
    until("the orphans to be reported", || {
        herd.list("/zones").iter().all(|zone| zone["orphans"] != json!([]))
    });
    herd.holds_past_timer(1.5, "nothing is launched or deleted", || herd.machines() == machines);
    assert!(herd.list("/zones").iter().all(|zone| zone["orphans"][0]["deadline"].is_null()));
    assert!(herd.page("/zones").contains("left alone while the sweep is off"));

    herd.post("/node-groups/web/resume");
    assert!(names(&herd.settled("web", 2)).contains(&kept));
    assert_eq!(condition(&herd.get("/cluster")["conditions"], "Sweeping")["reason"], "RestoredBackup");
    herd.post("/cluster/resume-sweep");
    until("the machine without a Node to go", || !herd.machines().contains(&nodeless));
    assert!(herd.machines().contains(&serving));
}

#[test]
fn a_spare_that_went_to_work_after_the_backup_is_left_alone() {
    let mut herd = Herd::simulated("[timeouts]\norphan_grace = '200ms'\nconfirm = '100ms'");
    herd.create("web", json!({"warmPool": 2}));
    let spares = names(&herd.pooled("web", 0, 2));
    herd.cli("backup old.db", "").unwrap();
    herd.patch("web", json!({"minSize": 1}));
    let serving = name(&eventually("a node", || herd.list("/vms?phase=Ready").pop()));
    let parked = spares.iter().find(|vm| **vm != serving).unwrap();
    assert!(spares.contains(&serving));
    herd.kill();

    herd.cli("restore old.db", "").unwrap();
    herd.run();
    herd.post("/node-groups/web/resume");
    herd.post("/cluster/resume-sweep");
    herd.pooled("web", 0, 2);
    until("the parked machine to go", || !herd.machines().contains(parked));
    herd.holds_past_timer(1.0, "the working one stays", || herd.machines().contains(&serving));
    assert!(json!(herd.list("/zones")).to_string().contains(&serving), "it is reported");
}

#[test]
fn no_vm_gets_the_static_address_of_an_orphan() {
    let addresses = "addresses = { range = '10.0.0.2-10.0.0.4', prefix = 24, gateway = '10.0.0.1' }";
    let mut herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", addresses)));
    herd.create("web", json!({}));
    herd.cli("backup old.db", "").unwrap();
    herd.resize("web", 1);
    assert_eq!(herd.settled("web", 1)[0]["address"], "10.0.0.2");
    herd.kill();

    herd.cli("restore old.db", "").unwrap();
    herd.run();
    until("the orphan to be reported", || herd.list("/zones")[0]["orphans"][0]["address"] == "10.0.0.2");
    herd.post("/node-groups/web/resume");
    herd.resize("web", 1);
    assert_eq!(herd.settled("web", 1)[0]["address"], "10.0.0.3");
}

#[test]
fn a_launch_that_the_backup_caught_is_not_repeated() {
    let mut herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "fail = 'launch'\nboot_time = '1h'")));
    herd.create("web", json!({"minSize": 1}));
    let caught = name(&eventually("a launch", || herd.list("/vms?phase=Launching").pop()));
    herd.cli("backup old.db", "").unwrap();
    herd.kill();

    herd.configure(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.cli("restore old.db", "").unwrap();
    herd.run();
    herd.holds_for_passes("nothing is launched", || herd.machines().is_empty());
    herd.post("/node-groups/web/resume");
    assert_ne!(name(&herd.settled("web", 1)[0]), caught);
}

#[test]
fn a_restored_database_can_be_backed_up_and_restored_again() {
    let mut herd = Herd::simulated("");
    for group in ["first", "second"] {
        herd.create(group, json!({}));
        herd.cli(&format!("backup {group}.db"), "").unwrap();
        herd.stop();
        herd.cli(&format!("restore {group}.db"), "").unwrap();
        herd.run();
        assert_eq!(herd.get(&format!("/node-groups/{group}"))["status"]["paused"], true);
    }
    assert_eq!(names(&herd.list("/node-groups")), ["first", "second"]);
}

#[test]
fn only_a_whole_backup_is_restored_on_sqlite() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({}));
    herd.cli("backup whole.db", "").unwrap();
    herd.stop();
    let (whole, before) =
        (fs::read(herd.path("whole.db")).unwrap(), fs::read(herd.path("data/nodeherd.db")).unwrap());
    for bytes in [&whole[..whole.len() / 2], b"", b"not a database"] {
        fs::write(herd.path("bad.db"), bytes).unwrap();
        assert!(herd.cli("restore bad.db", "").unwrap_err().contains("nothing was changed"));
    }
    assert!(fs::read(herd.path("data/nodeherd.db")).unwrap() == before);
}

#[test]
fn a_database_of_a_later_release_is_refused_untouched_on_sqlite() {
    let mut herd = Herd::simulated("");
    herd.stop();
    let writer = herd.sql("INSERT INTO _sqlx_migrations VALUES (9999, 'later', '2030-01-01', 1, x'00', 0); PRAGMA wal_checkpoint(TRUNCATE)");
    let before = fs::read(herd.path("data/nodeherd.db")).unwrap();
    drop(writer);
    assert!(herd.refused_start().contains("the database has format 9999"));
    assert!(fs::read(herd.path("data/nodeherd.db")).unwrap() == before);
}

#[test]
fn a_field_of_a_later_release_is_not_erased() {
    for statement in [
        "UPDATE node_groups SET doc = json_set(doc, '$.definition.later', 1)",
        "UPDATE vms SET doc = json_set(doc, '$.build.later', 1)",
    ] {
        let mut herd = Herd::simulated("");
        herd.create("web", json!({"minSize": 1}));
        herd.settled("web", 1);
        herd.stop();
        herd.sql(statement);
        for said in [herd.refused_start(), herd.cli("doctor", "").unwrap_err()] {
            assert!(said.contains(".later`, which this one would erase"), "{said}");
        }
    }
}

#[test]
fn an_interrupted_backup_leaves_no_copy() {
    let mut herd = Herd::simulated("");
    let files = |herd: &Herd| fs::read_dir(herd.path("data")).unwrap().count();
    let before = files(&herd);
    for index in 0..60 {
        let stream = herd.begin("GET", "/backup", "");
        std::thread::sleep(std::time::Duration::from_micros(index * 200));
        reset_on_close(&stream);
    }
    herd.cli("backup whole.db", "").unwrap();
    assert_eq!(files(&herd), before);

    herd.kill();
    fs::create_dir(herd.path("data/backup-in-progress-abcdef")).unwrap();
    for left in ["data/backup-in-progress-abcdef/copy", "data/.tmpAbC123"] {
        fs::copy(herd.path("whole.db"), herd.path(left)).unwrap();
    }
    fs::write(herd.path("data/.tmpNotOur"), "somebody's notes").unwrap();
    herd.run();
    assert_eq!(files(&herd), before + 1);
}

#[test]
fn the_data_of_every_release_opens_whole_on_sqlite() {
    for mut herd in releases::all() {
        herd.run();
        releases::assert_whole(&herd);
    }
}

#[test]
fn after_a_restore_no_other_change_lets_a_removal_go_on() {
    let mut herd = Herd::simulated("[timeouts]\nload_balancers = '1h'");
    herd.create("web", json!({}));
    herd.resize("web", 1);
    let vm = name(&herd.settled("web", 1)[0]);
    herd.resize("web", 0);
    herd.waiting(&vm, "load balancers");
    herd.cli("backup old.db", "").unwrap();
    herd.stop();
    herd.cli("restore old.db", "").unwrap();
    herd.run();
    herd.waiting(&vm, "gone back in time");
    herd.patch("web", json!({"labels": {"a": "b"}}));
    herd.resize("web", 2);
    herd.holds_for_passes("it awaits the resume", || herd.vm(&vm)["wait"]["reason"] == "GroupPaused");
}
