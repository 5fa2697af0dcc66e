//! A real control plane, with simulated machines. Run by `scripts/test`.

mod alertmanager;
mod doctor;
mod drains;
mod faults;
mod joins;
mod overflow;
mod pending_pods;
mod scheduler;
#[path = "../support/mod.rs"]
mod support;
mod upkeep;

use support::*;

fn herd(zone_a: &str, more: &str) -> Herd {
    Herd::start(&format!("{}{}{more}", lab::cluster(), sim_zone("a", zone_a)))
}

/// Deletes the group and checks that the cluster holds nothing of it.
fn remove(herd: &Herd, group: &str) {
    herd.request("DELETE", &format!("/node-groups/{group}?force=true")).reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!(lab::traces(&format!("{group}-")), [""; 0]);
}
