//! A real control plane, with simulated machines. Run by `scripts/test`.

mod admission;
mod alertmanager;
mod bakes;
mod calendar;
mod chart;
mod doctor;
mod drains;
mod faults;
mod hosts;
mod jobs;
mod joins;
mod local_volumes;
mod outages;
mod overflow;
mod pages;
mod pending_pods;
mod proxmox;
mod pruning;
mod resources;
mod runaways;
mod scheduler;
mod sizing;
#[path = "../support/mod.rs"]
mod support;
mod trials;
mod upkeep;

use support::*;

fn herd(zone_a: &str, more: &str) -> Herd {
    Herd::start(&format!("{}{}{more}", lab::cluster(), sim_zone("a", zone_a)))
}

fn scaled(after: &str, more: Value) -> Value {
    let mut definition = json!({"scaledBy": "pendingPods", "scaleDown": {"after": after}});
    json_patch::merge(&mut definition, &more);
    definition
}

/// Every entry of `kept-nodes` that has this reason.
fn kept(herd: &Herd, reason: &str) -> Vec<Value> {
    herd.list("/kept-nodes").into_iter().filter(|node| node["reason"] == reason).collect()
}

/// Deletes the group and checks that the cluster holds nothing of it.
fn remove(herd: &Herd, group: &str) {
    herd.request("DELETE", &format!("/node-groups/{group}?force=true")).reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!(lab::traces(&format!("{group}-")), [""; 0]);
}
