//! Changing the configuration while the service runs.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::support::*;

fn reload(herd: &Herd, tables: &str) -> Reply {
    herd.configure(&format!("{SIMULATED}{tables}"));
    herd.request("POST", "/config/reload").reply()
}

/// Ends the other thread also when the test fails.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_zone_is_added_used_drained_and_removed_without_a_failed_request() {
    let (a, c) = (sim_zone("a", ""), sim_zone("c", "boot_time = '300ms'"));
    let (herd, is_done) = (Herd::start(&format!("{SIMULATED}{a}")), AtomicBool::new(false));
    herd.create("web", json!({"minSize": 2}));
    herd.create("busy", json!({}));
    let zones = || Vec::from_iter(herd.settled("web", 2).iter().map(|vm| text(&vm["zone"])));
    std::thread::scope(|scope| {
        let _done = Done(&is_done);
        scope.spawn(|| {
            for size in (0..).take_while(|_| !is_done.load(Relaxed)) {
                herd.resize("busy", size % 3);
                ["/zones", "/images", "/pending-pods"].iter().for_each(|path| _ = herd.get(path));
                ["/", "/zones", "/metrics", "/new-group"].iter().for_each(|path| _ = herd.page(path));
            }
        });
        assert_eq!(reload(&herd, &format!("{a}{c}")).ok()["changed"], json!(["zones.c"]));
        herd.patch("web", json!({"zones": ["c"]}));
        until("the VMs to move", || zones() == ["c", "c"]);
        let refusal = reload(&herd, &a).problem(422, "Invalid");
        assert!(refusal.contains("zones.c is missing, but it still has VMs (2)"), "{refusal}");
        herd.patch("web", json!({"zones": ["a", "c"]}));
        assert!(herd.cli("drain c --wait", "").unwrap().ends_with("no VM is left there\n"));
        assert!(text(&reload(&herd, &a).ok()["warnings"][0]).contains("web lists zone c"));
        herd.patch("web", json!({"zones": ["a"]}));
        assert_eq!((zones(), names(&herd.list("/zones"))), (vec!["a".into(); 2], vec!["a".into()]));
    });
    assert!(
        herd.list("/events?type=Warning").iter().all(|event| text(&event["reason"]).starts_with("Config"))
    );
    assert_eq!(herd.log().matches("ERROR").count(), 0);
}

#[test]
fn a_faulty_file_changes_nothing_and_a_key_that_needs_a_restart_is_named() {
    let (herd, zones) = (Herd::simulated(""), sim_zone("a", ""));
    herd.create("web", json!({}));
    let scale = || herd.send("PUT", "/node-groups/web/size?dryRun=true", json!({"size": 3})).status;
    let limited = format!("{zones}[policy]\nmax_nodes = 2\n");
    let refusal = reload(&herd, &format!("{limited}max_cpu = 2")).problem(422, "Invalid");
    assert!(refusal.contains("line ") && refusal.contains("max_cpus") && scale() == 200, "{refusal}");
    assert!(herd.cli("reload", "").unwrap_err().contains("nothing was changed:\nnodeherd.toml: line "));
    herd.request_as(&herd.token("scaler"), "POST", "/config/reload").reply().problem(403, "Forbidden");

    herd.configure(&format!("{SIMULATED}{limited}"));
    let file = fs::read_to_string(herd.path("nodeherd.toml")).unwrap().replace("'data'", "'elsewhere'");
    fs::write(herd.path("nodeherd.toml"), file.replace("small =", "tiny =")).unwrap();
    assert!(
        herd.cli("reload", "")
            .unwrap_err()
            .contains("machine_types.small is missing, but node group web uses it")
    );
    fs::write(herd.path("nodeherd.toml"), file).unwrap();
    let said = herd.cli("reload --dry-run", "").unwrap();
    assert_eq!(
        (&*said, scale()),
        ("reloaded (dry run): changed policy.max_nodes, zones.b\na restart is needed for data_dir\n", 200)
    );
    herd.signal("HUP");
    until("the limit to hold", || scale() == 409);
    assert_eq!(
        herd.post("/config/reload"),
        json!({"changed": [], "needsRestart": ["data_dir"], "warnings": []})
    );
    assert!(!herd.path("elsewhere").exists());
}

#[test]
fn new_bootstrap_settings_and_secrets_hold_at_once_and_replace_no_node() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    let (old, zones) = (names(&herd.settled("web", 1)), sim_zone("a", "boot_time = '1s'"));
    fs::write(herd.path("init"), "packages: [one]").unwrap();
    let tables = format!("{zones}[bootstrap]\ncloud_init_file = 'init'");
    reload(&herd, &tables).ok();
    herd.resize("web", 2);
    until("a launch", || herd.events("Launching").len() == 2);
    fs::write(herd.path("init"), "packages: [two]").unwrap();
    assert_eq!(reload(&herd, &tables).ok()["changed"], json!(["bootstrap.cloud_init_file"]));
    assert!(names(&herd.settled("web", 2)).contains(&old[0]));
    until("both to be out of date", || herd.get("/node-groups/web")["status"]["outOfDate"] == 2);
    herd.cli("roll web --wait", "").unwrap();
    assert_eq!(herd.get("/node-groups/web")["status"]["outOfDate"], 0);
}

#[test]
fn a_zone_that_points_elsewhere_is_refused_while_it_has_vms() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    let before = names(&herd.settled("web", 1));
    assert!(
        reload(&herd, &sim_zone("a", "dir = 'other'"))
            .problem(422, "Invalid")
            .contains("is not the one that was at")
    );
    assert_eq!(names(&herd.settled("web", 1)), before);
}
