use crate::support::*;

fn delta(herd: &Herd, group: &str, verb: &str, delta: i64) -> Reply {
    herd.send("POST", &format!("/node-groups/{group}/{verb}"), json!({"delta": delta}))
}

fn delete_nodes(herd: &Herd, nodes: Value) -> Reply {
    herd.send("POST", "/node-groups/web/delete-nodes", json!({"nodes": nodes}))
}

#[test]
fn an_increase_is_positive_and_within_the_maximum() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"maxSize": 3}));
    assert_eq!(delta(&herd, "web", "increase", 0).faults(), ["delta Invalid"]);
    delta(&herd, "web", "increase", 4).problem(409, "SizeTooLarge");
    delta(&herd, "web", "increase", i64::MAX).problem(409, "SizeTooLarge");
    delta(&herd, "other", "increase", 1).problem(404, "NodeGroupNotFound");
    assert_eq!(delta(&herd, "web", "increase", 3).ok()["status"]["targetSize"], 3);
}

#[test]
fn a_decrease_cancels_vms_but_never_a_node() {
    let herd =
        Herd::start(&format!("{SIMULATED}{}{}", sim_zone("a", ""), sim_zone("slow", "boot_time = '1h'")));
    herd.create("web", json!({"zones": ["a", "slow"]}));
    herd.resize("web", 4);
    let ready = eventually("two nodes", || Some(herd.list("/vms?phase=Ready")).filter(|vms| vms.len() == 2));
    assert_eq!(delta(&herd, "web", "decrease", 1).faults(), ["delta Invalid"]);
    delta(&herd, "web", "decrease", -3).problem(409, "WouldDeleteNodes");
    delta(&herd, "web", "decrease", -2).ok();
    assert_eq!(names(&herd.settled("web", 2)), names(&ready));
}

#[test]
fn deleting_nodes_is_all_or_nothing() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    herd.create("db", json!({"minSize": 1}));
    herd.resize("web", 3);
    let (web, db) = (herd.settled("web", 3), herd.settled("db", 1));
    delete_nodes(&herd, json!(names(&web))).problem(409, "MinSizeReached");
    delete_nodes(&herd, json!([web[0]["name"], db[0]["name"]])).problem(409, "NodeNotInGroup");
    delete_nodes(&herd, json!([web[0]["name"], "nobody"])).problem(404, "VmNotFound");
    assert_eq!(names(&herd.settled("web", 3)), names(&web));

    for _ in 0..2 {
        delete_nodes(&herd, json!([web[0]["providerId"], web[0]["name"]])).ok();
        assert_eq!(herd.target("web"), 2);
    }
    herd.request("DELETE", &format!("/vms/{}", name(&web[1]))).reply().ok();
    assert_eq!(names(&herd.settled("web", 1)), [name(&web[2])]);
}

#[test]
fn a_bad_provider_id_says_which_part_is_wrong() {
    let herd = Herd::simulated("");
    herd.create("web", json!({}));
    for (id, part) in [
        ("aws://web/object?type=node&name=x", "scheme"),
        ("sim://web/thing?type=node&name=x", "path"),
        ("sim://web/object?type=node", "no `name`"),
    ] {
        assert!(delete_nodes(&herd, json!([id])).problem(400, "BadProviderId").contains(part), "{id}");
    }
}

#[test]
fn concurrent_callers_lose_no_update_and_pass_no_limit() {
    let herd = Herd::simulated("[policy]\nmax_nodes = 25");
    herd.create("one", json!({"maxSize": 15}));
    herd.create("two", json!({"maxSize": 15}));
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let herd = &herd;
        let ask =
            |index: usize| scope.spawn(move || delta(herd, ["one", "two"][index % 2], "increase", 1).status);
        (0..40).map(ask).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let answered = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((answered(200), answered(409)), (25, 15));
    assert_eq!(herd.target("one") + herd.target("two"), 25);
    herd.send("POST", "/node-groups", group("three", json!({"minSize": 1}))).problem(409, "LimitExceeded");
}
