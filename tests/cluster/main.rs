//! A real control plane, with simulated machines. Run by `scripts/test`.

mod admission;
mod alertmanager;
mod autoscaling;
mod bakes;
mod calendar;
mod chart;
mod data;
mod databases;
mod departures;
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
mod storage_systems;
#[path = "../support/mod.rs"]
mod support;
mod trials;
mod unseen_pods;
mod upkeep;

use support::*;

/// What has gone from a node stops counting as its data after this time.
const SHORT_GRACE: &str = "[timeouts]\norphan_grace = '8s'";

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

/// A group that has this many Ready nodes, and may have none.
fn nodes_of(herd: &Herd, group: &str, count: u32, more: Value) -> Vec<String> {
    herd.create(group, more);
    herd.resize(group, count);
    names(&herd.settled(group, count as usize))
}

/// What the dry run of this request says of each VM.
fn foreseen(herd: &Herd, method: &str, path: &str, body: Value) -> Vec<Value> {
    let reply = herd.send(method, &format!("{path}?dryRun=true"), body).ok();
    reply["status"]["impact"].as_array().or(reply["impact"].as_array()).unwrap().clone()
}

/// Rolls all of the group's VMs. Those that `stay` must say so with these words, and all others must be replaced.
fn roll_spares(herd: &Herd, group: &str, stay: &[&String], words: &str) {
    let before = names(&herd.vms(group));
    herd.send("POST", &format!("/node-groups/{group}/roll"), json!({"all": true})).ok();
    for vm in stay {
        herd.waiting(vm, words);
    }
    for vm in before.iter().filter(|vm| !stay.contains(vm)) {
        herd.vm_in_phase(vm, "Deleted");
    }
    herd.settled(group, before.len());
    assert!(stay.iter().all(|vm| herd.machines().contains(vm) && !lab::is_cordoned(vm)));
}

/// Deletes the group and checks that the cluster holds nothing of it.
fn remove(herd: &Herd, group: &str) {
    herd.request("DELETE", &format!("/node-groups/{group}?force=true")).reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!(lab::traces(&format!("{group}-")), [""; 0]);
}
