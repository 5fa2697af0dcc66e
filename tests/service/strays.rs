//! Machines that no record accounts for, and addresses that are not one VM's alone.

use crate::support::*;

const ADDRESSES: &str = "addresses = { range = '10.0.0.2-10.0.0.3', prefix = 24, gateway = '10.0.0.1' }";

/// Stopped, with one machine that its database has never heard of.
fn with_an_orphan() -> (Herd, String) {
    let mut herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", ADDRESSES)));
    herd.create("web", json!({"minSize": 1}));
    let orphan = name(&herd.settled("web", 1)[0]);
    herd.stop();
    herd.sql("UPDATE vms SET holds_machine = 0; DELETE FROM vms");
    (herd, orphan)
}

#[test]
fn an_orphan_keeps_its_address_from_the_start_and_is_described() {
    let (mut herd, orphan) = with_an_orphan();
    herd.run();
    assert_eq!(herd.settled("web", 1)[0]["address"], "10.0.0.3");
    for said in [
        herd.cli(&format!("describe {orphan}"), "").unwrap(),
        herd.cli(&format!("delete vm {orphan}"), "").unwrap_err(),
    ] {
        assert!(
            said.contains("is an orphan") && said.contains(&format!("nodeherd adopt {orphan}")),
            "{said}"
        );
    }
}

#[test]
fn a_zone_that_has_left_the_configuration_holds_no_address() {
    let (mut herd, _) = with_an_orphan();
    herd.sql("DELETE FROM node_groups");
    herd.run();
    until("the orphan", || herd.list("/zones")[0]["orphans"] != json!([]));
    herd.stop();
    herd.configure(&format!("{SIMULATED}{}", sim_zone("b", ADDRESSES)));
    herd.run();
    herd.create("new", json!({"zones": ["b"], "minSize": 2}));
    herd.settled("new", 2);
}

#[test]
fn machines_that_share_an_address_are_reported_once() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 3}));
    let vms = herd.settled("web", 3);
    herd.stop();
    herd.edit_machine(&vms[0], json!({"address": vms[1]["address"]}));
    herd.run();
    let warning = text(&eventually("a warning", || herd.events("AddressShared").pop())["message"]);
    assert_eq!([0, 1, 2].map(|index| warning.contains(&name(&vms[index]))), [true, true, false]);
    herd.holds_for_passes("it is not repeated", || herd.events("AddressShared").len() == 1);
}
