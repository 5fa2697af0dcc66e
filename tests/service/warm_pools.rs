use crate::support::*;

#[test]
fn a_pool_is_outside_the_target_and_serves_the_next_scale_up() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"warmPool": 2, "maxSize": 1}));
    let parked = names(&herd.pooled("web", 0, 2));
    assert_eq!(
        (herd.get("/cluster")["nodes"].clone(), herd.list("/zones")[0]["cpus"].clone()),
        (json!(0), json!(0))
    );
    herd.request("POST", &format!("/vms/{}/start", parked[0])).reply().problem(409, "WrongPhase");
    herd.cli("scale web 1 --wait", "").unwrap();
    herd.pooled("web", 1, 2);
    let ready = herd.list("/vms?phase=Ready").remove(0);
    assert!(parked.contains(&name(&ready)) && ready["resumed"] == true, "{ready}");
    let page = herd.page("/groups/web");
    assert!(page.contains("2 of 2 parked") && page.contains(" s, warm"), "{page}");

    let spare = name(&herd.pooled("web", 1, 2)[0]);
    herd.request("DELETE", &format!("/vms/{spare}")).reply().ok();
    assert!(!names(&herd.pooled("web", 1, 2)).contains(&spare));
    herd.request("DELETE", "/node-groups/web").reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!(herd.machines(), [""; 0]);
}

#[test]
fn a_pool_gives_way_to_another_groups_launch() {
    let addresses = "addresses = { range = '10.0.0.2-10.0.0.3', prefix = 24, gateway = '10.0.0.1' }";
    for (zone, policy) in [("", "[policy]\nmax_nodes = 2"), (addresses, "")] {
        let herd = Herd::start(&format!("{SIMULATED}{}{policy}", sim_zone("a", zone)));
        herd.create("idle", json!({"warmPool": 2}));
        herd.pooled("idle", 0, 2);
        herd.create("wanted", json!({"minSize": 1}));
        herd.settled("wanted", 1);
        herd.pooled("idle", 0, 1);
        herd.patch("wanted", json!({"minSize": 0, "maxSize": 0}));
        herd.pooled("idle", 0, 2);
    }
}

#[test]
fn a_vm_that_fails_to_resume_is_replaced_cold() {
    let herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "fail = 'resume'")));
    herd.create("web", json!({"warmPool": 1}));
    let spare = name(&herd.pooled("web", 0, 1)[0]);
    herd.resize("web", 1);
    let ready = eventually("a node", || herd.list("/vms?phase=Ready").pop());
    assert_eq!(
        (&herd.vm(&spare)["failure"]["code"], &ready["resumed"]),
        (&json!("ResumeFailed"), &json!(false))
    );
}

#[test]
fn crashes_while_parking_and_resuming_leak_nothing() {
    let mut herd = Herd::simulated("[timeouts]\nbackoff = '100ms'");
    herd.create("web", json!({"warmPool": 3, "maxSize": 50}));
    for round in 1..=12 {
        herd.resize("web", round);
        std::thread::sleep(std::time::Duration::from_millis(u64::from(round * round * 3 % 250)));
        herd.kill();
        herd.run();
        let counted =
            herd.vms("web").into_iter().filter(|vm| vm["inPool"] == false && vm["failure"].is_null());
        assert!(counted.count() <= round as usize);
    }
    herd.pooled("web", 12, 3);
    assert_eq!((herd.machines(), &herd.get("/cluster")["nodes"]), (names(&herd.vms("web")), &json!(12)));
}
