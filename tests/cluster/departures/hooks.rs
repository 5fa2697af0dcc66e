//! Others learn from a Node that it is leaving, and hold it with annotations.

use super::{is_running, leaving, replicas};
use crate::{
    herd, nodes_of, remove,
    support::{lab::*, lived_in::*, *},
};

const PRE_DRAIN: &str = "pre-drain.nodeherd.io/handover";
const PRE_DELETE: &str = "pre-delete.nodeherd.io/backup";

#[test]
fn hooks_hold_a_drain_and_a_deletion_past_every_deadline() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let vm = nodes_of(&herd, "hooked", 1, json!({"drain": {"deadline": "1s"}})).remove(0);
    replicas("web", "hooked", 1, "100m", 0);
    let (record, second) = (herd.vm(&vm), "pre-drain.nodeherd.io/second");
    kubectl(&format!("annotate node {vm} {PRE_DRAIN}=ours {second}= {PRE_DELETE}=ours"));
    assert_eq!(leaving(&vm), Value::Null);

    herd.resize("hooked", 0);
    herd.waiting(&vm, PRE_DRAIN);
    assert!(is_cordoned(&vm));
    assert_eq!(leaving(&vm), "Resized");
    herd.holds_past_timer(2.0, "the group's deadline evicts nothing", || running_on("web") == [&*vm]);
    kubectl(&format!("annotate node {vm} {PRE_DRAIN}-"));
    herd.request("DELETE", &format!("/vms/{vm}?drainDeadline=0s")).reply().ok();
    herd.waiting(&vm, second);
    herd.holds_for_passes("nor does a request's, while one hook is left", || running_on("web") == [&*vm]);

    kubectl(&format!("annotate node {vm} {second}-"));
    herd.waiting(&vm, PRE_DELETE);
    assert_eq!(running_on("web"), [""; 0]);
    herd.holds_past_timer(2.0, "the drained machine runs on", || is_running(&herd, &record));
    kubectl(&format!("annotate node {vm} {PRE_DELETE}-"));
    herd.vm_in_phase(&vm, "Deleted");
    remove(&herd, "hooked");
}

#[test]
fn force_overrides_each_hook_and_keep_takes_the_annotation_off() {
    let herd = herd("", "");
    let vms = nodes_of(&herd, "forced", 3, json!({}));
    for (vm, hook) in vms.iter().zip([PRE_DRAIN, PRE_DELETE, PRE_DRAIN]) {
        kubectl(&format!("annotate node {vm} {hook}=ours"));
        herd.request("DELETE", &format!("/vms/{vm}")).reply().ok();
        herd.waiting(vm, hook);
        assert_eq!(leaving(vm), "DeletionAsked");
    }
    for vm in &vms[..2] {
        herd.request("DELETE", &format!("/vms/{vm}?force=true")).reply().ok();
        herd.vm_in_phase(vm, "Deleted");
    }
    let kept = &vms[2];
    herd.post(&format!("/vms/{kept}/keep"));
    until("the kept node to serve", || leaving(kept).is_null() && !is_cordoned(kept));
    assert_eq!(herd.machines(), [&**kept]);
    remove(&herd, "forced");
}

#[test]
fn a_node_behind_a_pre_drain_hook_is_taken_back_when_the_target_rises() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let vm = nodes_of(&herd, "raised", 1, json!({})).remove(0);
    job("build", "raised", 1, "600m");
    await_pods("build", 1);
    kubectl(&format!("annotate node {vm} {PRE_DRAIN}=ours"));
    herd.cli("scale raised 0 --drain-deadline 0s", "").unwrap();
    herd.waiting(&vm, PRE_DRAIN);

    let said = herd.cli("scale raised 1 --drain-deadline 0s", "").unwrap();
    assert!(!said.contains(&vm), "{said}");
    until("the node to serve again", || !is_cordoned(&vm) && leaving(&vm).is_null());
    kubectl(&format!("annotate node {vm} {PRE_DRAIN}-"));
    herd.holds_for_passes("the job runs on", || running_on("build") == [&*vm] && herd.machines() == [&*vm]);
    remove(&herd, "raised");
}

#[test]
fn deleting_a_node_ends_neither_the_wait_for_its_job_nor_its_hook() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "nodeless", 2, json!({}));
    job("build", "nodeless", 1, "600m");
    let busy = await_pods("build", 1).remove(0);
    let hooked = nodes.iter().find(|node| **node != busy).unwrap();
    kubectl(&format!("annotate node {hooked} {PRE_DELETE}=ours"));
    herd.request("DELETE", &format!("/vms/{busy}")).reply().ok();
    herd.waiting(&busy, "runs to completion");
    herd.holds_for_passes("nodeherd sees the hook", || !is_cordoned(hooked));

    // A pause keeps repair from making the Node register again.
    herd.post("/node-groups/nodeless/pause");
    kubectl(&format!("delete node {busy} {hooked}"));
    herd.vm_in_phase(hooked, "NotReady");
    let said = herd.cli(&format!("delete {hooked}"), "").unwrap();
    assert!(said.contains(PRE_DELETE), "{said}");
    herd.waiting(hooked, "its Node was deleted");
    // Kubernetes itself deletes the pod after 40 seconds.
    herd.holds_for_passes("the machine outlasts its job", || {
        herd.machines().contains(&busy) || running_on("build").is_empty()
    });
    kubectl("delete job build");
    kubectl("delete pods -l app=build --force");
    herd.vm_in_phase(&busy, "Deleted");
    assert_eq!(herd.machines(), [&**hooked]);
    remove(&herd, "nodeless");
}
