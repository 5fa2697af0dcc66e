use crate::support::*;

fn by_zone(vms: &[Value]) -> [usize; 2] {
    ["a", "b"].map(|zone| vms.iter().filter(|vm| vm["zone"] == zone).count())
}

#[test]
fn ordered_zones_fill_in_order_and_empty_from_the_end() {
    let herd = Herd::start(&format!(
        "{SIMULATED}{}{}",
        sim_zone("a", "max_memory = '3Gi'\nmax_launches = 1"),
        sim_zone("b", "")
    ));
    herd.create("web", json!({"zones": ["a", "b"], "zoneOrder": "ordered"}));
    for (size, expected) in [(2, [2, 0]), (6, [3, 3]), (4, [3, 1]), (1, [1, 0])] {
        herd.resize("web", size);
        assert_eq!(by_zone(&herd.settled("web", size as usize)), expected);
    }
}

#[test]
fn a_failing_zone_overflows_into_the_next() {
    let herd = Herd::start(&format!("{SIMULATED}{}{}", sim_zone("a", "fail = 'launch'"), sim_zone("b", "")));
    herd.create("web", json!({"zones": ["a", "b"], "zoneOrder": "ordered", "minSize": 2}));
    until("two nodes in zone b", || {
        herd.vms("web").iter().filter(|vm| vm["phase"] == "Ready" && vm["zone"] == "b").count() == 2
    });
}

#[test]
fn a_spread_group_has_at_most_ten_machines_with_its_surge() {
    let herd = Herd::simulated("");
    for sizes in [json!({"maxSize": 10}), json!({"maxSize": 8, "maxSurge": "30%"})] {
        let mut definition = group("web", sizes);
        definition["placement"] = "spread".into();
        assert_eq!(herd.send("POST", "/node-groups", definition).faults(), ["maxSize Forbidden"]);
    }
    herd.create("web", json!({"placement": "spread", "maxSize": 9}));
}
