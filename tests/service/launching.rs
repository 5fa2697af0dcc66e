use std::fs;

use crate::support::*;

fn herd_with(zone_a: &str, more: &str) -> Herd {
    Herd::start(&format!("{SIMULATED}{}{}{more}", sim_zone("a", zone_a), sim_zone("b", "")))
}

#[test]
fn each_kind_of_failure_names_its_cause_and_outlives_the_vm() {
    for (fail, code, step) in [
        ("launch", "ProviderFailed", "Launch"),
        ("join", "KubeletExited", "KubeletStart"),
        ("ready", "NodeNeverReady", "NodeReady"),
    ] {
        let herd =
            herd_with(&format!("fail = '{fail}'"), "[timeouts]\nnode_ready = '300ms'\nbackoff = '10m'");
        herd.create("web", json!({}));
        herd.resize("web", 1);
        let failed = herd.failed_vm("web");
        assert_eq!([&failed["failure"]["code"], &failed["failure"]["step"]], [code, step]);
        herd.resize("web", 0);
        herd.request("DELETE", "/node-groups/web").reply().ok();
        assert_eq!(
            herd.vm_in_phase(&name(&failed), "Deleted")["failure"]["message"],
            failed["failure"]["message"]
        );
        assert!(herd.machines().is_empty());
    }
}

#[test]
fn a_broken_or_full_zone_is_passed_over() {
    for (zone_a, in_a) in [("fail = 'launch'", 0), ("max_memory = '1Gi'", 1)] {
        let herd = herd_with(zone_a, "[timeouts]\nbackoff = '10m'");
        herd.create("web", json!({"zones": ["a", "b"], "minSize": 4}));
        let ready =
            eventually("four nodes", || Some(herd.list("/vms?phase=Ready")).filter(|vms| vms.len() == 4));
        assert_eq!(ready.iter().filter(|vm| vm["zone"] == "a").count(), in_a);
    }
}

#[test]
fn static_addresses_are_never_shared_and_come_back() {
    let herd =
        herd_with("addresses = { range = '10.0.0.1-10.0.0.3', prefix = 24, gateway = '10.0.0.1' }", "");
    herd.create("web", json!({}));
    herd.resize("web", 3);
    let ready = eventually("two nodes", || Some(herd.list("/vms?phase=Ready")).filter(|vms| vms.len() == 2));
    assert!(text(&herd.list("/vms?phase=Pending")[0]["wait"]["message"]).contains("every address"));
    herd.request("DELETE", &format!("/vms/{}", name(&ready[0]))).reply().ok();
    let mut addresses: Vec<_> = herd.settled("web", 2).iter().map(|vm| text(&vm["address"])).collect();
    addresses.sort();
    assert_eq!(addresses, ["10.0.0.2", "10.0.0.3"]);
}

#[test]
fn a_vanished_machine_is_replaced() {
    let herd = herd_with("", "[timeouts]\nconfirm = '100ms'\nbackoff = '100ms'");
    herd.create("web", json!({"minSize": 1}));
    let lost = herd.settled("web", 1).remove(0);
    fs::remove_file(herd.machine_file(&lost)).unwrap();
    assert_eq!(herd.vm_in_phase(&name(&lost), "Deleted")["failure"]["code"], "VmVanished");
    assert_eq!(names(&herd.settled("web", 1)), herd.machines());
}

#[test]
fn only_an_orphan_with_our_name_and_mark_is_swept() {
    let herd = herd_with("", "[timeouts]\norphan_grace = '300ms'");
    herd.create("web", json!({"minSize": 1}));
    let vm = herd.settled("web", 1).remove(0);
    let installation = text(&herd.get("/cluster")["installation"]);
    let machine = fs::read_to_string(herd.machine_file(&vm)).unwrap();
    let plant = |name: String, content: &str| {
        fs::write(herd.path(&format!("data/sim/a/{name}.json")), content).unwrap();
        name
    };
    let unmarked = plant(
        format!("web-{installation}-33333333"),
        &machine.replace(&format!("\"{installation}\""), "\"other\""),
    );
    let renamed = plant(format!("{}-copy", name(&vm)), &machine);
    let orphan = plant(format!("web-{installation}-22222222"), &machine);
    until("the sweep", || !herd.machines().contains(&orphan));
    let mut kept = vec![unmarked, renamed, name(&vm)];
    kept.sort();
    herd.holds_past_timer(1.0, "the others stay", || herd.machines() == kept);
}

#[test]
fn an_unreachable_zone_loses_nothing() {
    let herd = herd_with("", "[timeouts]\nconfirm = '10ms'");
    herd.create("web", json!({"zones": ["a", "b"], "minSize": 2}));
    let before = names(&herd.settled("web", 2));
    fs::rename(herd.path("data/sim/a"), herd.path("away")).unwrap();
    until("the zone to be missed", || {
        condition(&herd.list("/zones")[0]["conditions"], "Reachable")["status"] == "False"
    });
    herd.resize("web", 4);
    let after = herd.settled("web", 4);
    assert!(before.iter().all(|name| names(&after).contains(name)));
    assert_eq!(after.iter().filter(|vm| vm["zone"] == "b").count(), 3);
}

/// Each pass of a group sends one statement that reads the zones' holdings, and SQLite's driver logs it.
#[test]
fn groups_that_queue_for_a_launch_slot_sleep_until_their_turn_on_sqlite() {
    let passes = |groups: usize| {
        let zone = "[zones.a]\nprovider = 'sim'\nboot_time = '0s'\nmax_launches = 1\npoll_interval = '1h'";
        let mut herd = Herd::prepare(&format!("{SIMULATED}{zone}"));
        herd.environment.push(("RUST_LOG".into(), "sqlx::query=debug".into()));
        herd.run();
        herd.post("/zones/a/cordon");
        (0..groups).for_each(|index| _ = herd.create(&format!("g{index}"), json!({"minSize": 1})));
        herd.post("/zones/a/uncordon");
        until("every VM", || herd.list("/vms?phase=Ready").len() == groups);
        herd.log().matches("FROM holdings").count()
    };
    let (few, many) = (passes(6), passes(60));
    assert!(few >= 6 && many <= 12 * few, "{few} and {many} passes");
}
