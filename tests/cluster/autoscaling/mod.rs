//! The autoscaler gives back what is idle, and makes nothing worse.

mod idle;
mod moves;
mod storage;
mod waiting;

use crate::{
    scaled,
    support::{lab::*, *},
};

fn with_sizes(after: &str, more: Value) -> Value {
    let mut group = json!({"sizing": {"cpus": {"min": 1, "max": 8}, "memory": {"min": "1Gi", "max": "8Gi"}}});
    json_patch::merge(&mut group, &more);
    scaled(after, group)
}

fn replicated(mut workload: Value, replicas: usize) -> Value {
    workload["spec"]["replicas"] = replicas.into();
    workload
}

fn uids(app: &str) -> Vec<String> {
    pods_of(app).iter().map(|pod| text(&pod["metadata"]["uid"])).collect()
}

/// Waits until an entry of this list says so, and gives it.
fn said(herd: &Herd, list: &str, words: &str) -> Value {
    eventually(&format!("{list} to say \"{words}\""), || {
        herd.list(list).into_iter().find(|entry| text(&entry["message"]).contains(words))
    })
}

fn launches(herd: &Herd) -> usize {
    herd.events("Launching").len()
}

/// No pod of these apps is evicted and no VM is launched, although `scaleDown.after` runs out.
fn rests(herd: &Herd, apps: &[&str]) {
    let state = || (launches(herd), Vec::from_iter(apps.iter().map(|app| uids(app))));
    let before = state();
    herd.holds_past_timer(4.0, "nothing is moved or launched", || state() == before);
}

fn remove_all(herd: &Herd) {
    for group in names(&herd.list("/node-groups")) {
        herd.request("DELETE", &format!("/node-groups/{group}?force=true")).reply().ok();
    }
    until("the groups to go", || herd.list("/node-groups").is_empty());
}
