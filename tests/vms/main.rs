//! Real VMs on libvirt that join a real control plane. Run by `scripts/test`.

mod aging;
mod broken_joins;
mod crashes;
mod first_steps;
mod hardware;
mod images;
mod joins;
mod multipass;
mod provider;
mod proxmox_seed;
mod sizing;
#[path = "../support/mod.rs"]
mod support;
mod warm_pool;

use support::{Ask, Herd, Value, eventually, lab, name, until};

/// Deletes the group and checks that neither the cluster nor the host holds anything of it.
fn remove(herd: &Herd, group: &str) {
    herd.request("DELETE", &format!("/node-groups/{group}")).reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!(lab::traces(&format!("{group}-")), [""; 0]);
}

/// Waits for the group's one VM, and shows its log if it fails instead.
fn joined(herd: &Herd, group: &str) -> Value {
    eventually("a Ready VM", || {
        let vms = herd.vms(group);
        if let Some(vm) = vms.iter().find(|vm| vm["phase"] == "Failed") {
            panic!("{:#}\n{}", vm["failure"], log(herd, vm));
        }
        vms.into_iter().find(|vm| vm["phase"] == "Ready")
    })
}

fn log(herd: &Herd, vm: &Value) -> String {
    herd.request("GET", &format!("/vms/{}/log", name(vm))).reply().text
}
