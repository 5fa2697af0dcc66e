use crate::{
    joined, remove,
    support::{lab::*, *},
};

/// One story, because each boot costs a minute.
#[test]
fn long_a_group_is_stopped_started_rolled_and_mended() {
    let herd = Herd::start(&format!("{}[timeouts]\nconfirm = '2s'", libvirt_zone("")));
    herd.create("life", json!({"minSize": 1}));
    let first = name(&joined(&herd, "life"));
    apply(workload("Deployment", "life", "life"));
    until("the pod to run", || running_on("life") == [&*first]);

    herd.post(&format!("/vms/{first}/stop"));
    herd.vm_in_phase(&first, "Stopped");
    assert_eq!((virsh(&format!("domstate {first}")), running_on("life")), ("shut off".into(), vec![]));
    herd.post(&format!("/vms/{first}/start"));
    herd.vm_in_phase(&first, "Ready");
    until("the pod to run again", || running_on("life") == [&*first]);

    herd.patch("life", json!({"kubeletArgs": {"max-pods": "50"}}));
    until("the old VM to go", || {
        assert_ne!(herd.get("/node-groups/life")["status"]["ready"], 0);
        herd.vm(&first)["phase"] == "Deleted"
    });
    let second = name(&joined(&herd, "life"));
    until("the pod to move", || running_on("life") == [&*second]);
    assert_eq!(object(&format!("node {second}"))["status"]["capacity"]["pods"], "50");

    virsh(&format!("destroy {second}"));
    herd.vm_in_phase(&second, "Starting");
    herd.vm_in_phase(&second, "Ready");

    virsh(&format!("destroy {second}"));
    virsh(&format!("undefine {second}"));
    assert_eq!(herd.vm_in_phase(&second, "Deleted")["failure"]["code"], "VmVanished");
    assert_eq!(traces(&second), [""; 0]);
    let third = name(&joined(&herd, "life"));
    until("the pod to move again", || running_on("life") == [&*third]);
    remove(&herd, "life");
}
