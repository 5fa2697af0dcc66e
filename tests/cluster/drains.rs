use crate::{
    herd, kept, remove, scaled,
    support::{lab::*, lived_in::*, *},
};

/// One node, being drained, with a pod that its budget holds. Gives the VM's name.
fn held_drain(herd: &Herd, app: &str) -> String {
    herd.create(app, json!({}));
    herd.resize(app, 1);
    let vm = name(&herd.settled(app, 1)[0]);
    apply(workload("Deployment", app, app));
    apply(workload("DaemonSet", &format!("{app}-agent"), app));
    apply(budget(app, 1));
    until("the pods to run", || running_on(app) == [&*vm] && running_on(&format!("{app}-agent")) == [&*vm]);
    herd.resize(app, 0);
    until("the drain to be held", || herd.vm(&vm)["wait"]["reason"] == "DrainBlocked");
    vm
}

#[test]
fn a_budget_holds_a_drain_until_it_allows_it() {
    let herd = herd("", "[timeouts]\nstalled = '1s'");
    let vm = held_drain(&herd, "held");
    let pod = text(&objects("pods -l app=held")[0]["metadata"]["name"]);
    for shown in
        [text(&herd.vm(&vm)["wait"]["message"]), herd.page(&format!("/vms/{vm}")), herd.page("/groups/held")]
    {
        assert!(shown.contains(&format!("default/{pod}")) && shown.contains("held-budget"), "{shown}");
    }
    assert_eq!(object(&format!("node {vm}"))["spec"]["unschedulable"], true);
    herd.holds_past_timer(3.0, "no deadline overrides the budget", || {
        running_on("held") == [&*vm] && running_on("held-agent") == [&*vm]
    });
    assert_eq!(herd.vm(&vm)["wait"]["overdue"], true);

    apply(budget("held", 0));
    herd.vm_in_phase(&vm, "Deleted");
    assert!(herd.machines().is_empty());
    remove(&herd, "held");
}

#[test]
fn force_ends_a_held_drain() {
    let herd = herd("", "");
    let vm = held_drain(&herd, "forced");
    herd.request("DELETE", &format!("/vms/{vm}?force=true")).reply().ok();
    herd.vm_in_phase(&vm, "Deleted");
    remove(&herd, "forced");
}

#[test]
fn a_vm_that_is_off_does_not_wait_on_its_pods() {
    let herd = herd("", "");
    let vm = held_drain(&herd, "off");
    let file = herd.machine_file(&herd.vm(&vm));
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("\"Running\"", "\"Off\"")).unwrap();
    herd.vm_in_phase(&vm, "Deleted");
    remove(&herd, "off");
}

#[test]
fn a_drain_waits_for_volumes_to_detach() {
    let herd = herd("", "");
    herd.create("disks", json!({}));
    herd.resize("disks", 1);
    let vm = name(&herd.settled("disks", 1)[0]);
    let attach = |volumes| {
        kubectl(&format!(
            "patch node {vm} --subresource=status -p {}",
            json!({"status": {"volumesAttached": volumes}})
        ))
    };
    attach(json!([{"name": "kubernetes.io/csi/disk-1", "devicePath": ""}]));
    herd.resize("disks", 0);
    until("the volume to be named", || {
        herd.vm(&vm)["wait"]["message"].as_str().is_some_and(|why| why.contains("disk-1"))
    });
    assert_eq!(herd.machines(), [&*vm]);
    attach(json!(null));
    herd.vm_in_phase(&vm, "Deleted");
}

#[test]
fn a_roll_that_a_budget_blocks_can_be_called_off() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("stuck", scaled("1s", json!({"image": "old"})));
    apply(sized("Deployment", "single", "stuck", "600m", json!({})));
    apply(budget("single", 1));
    let old = await_pods("single", 1).remove(0);
    for is_kept_by_name in [false, true] {
        herd.patch("stuck", json!({"image": "new"}));
        herd.waiting(&old, "single-budget");
        let machines = herd.machines();
        herd.holds_past_timer(3.0, "the replacement waits for the pod", || herd.machines() == machines);
        until("the node to be listed", || names(&kept(&herd, "Budget")) == [&*old]);
        match is_kept_by_name {
            true => _ = herd.cli(&format!("keep {old}"), "").unwrap(),
            false => _ = herd.patch("stuck", json!({"image": "old"})),
        }
        assert_eq!(names(&herd.settled("stuck", 1)), [&*old]);
        until("the uncordon", || !is_cordoned(&old));
    }
    herd.holds_past_timer(1.0, "it is not rolled again", || herd.machines() == [&*old]);
    remove(&herd, "stuck");
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_evicted_once() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("sticky", json!({}));
    herd.resize("sticky", 1);
    apply(sized(
        "Deployment",
        "sticky",
        "sticky",
        "100m",
        json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
    ));
    let vm = await_pods("sticky", 1).remove(0);
    herd.resize("sticky", 0);
    until("the drain to end", || {
        let made = objects("events --field-selector reason=SuccessfulCreate");
        assert!(
            made.iter().filter(|event| text(&event["message"]).contains("sticky")).count() <= 3,
            "it loops"
        );
        herd.vm(&vm)["phase"] == "Deleted"
    });
}

#[test]
fn an_eviction_leaves_events_that_name_the_pod() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    herd.create("told", json!({}));
    herd.resize("told", 1);
    apply(workload("Deployment", "told", "told"));
    let (vm, pod) = (await_pods("told", 1).remove(0), pod_names("told").remove(0));
    herd.resize("told", 0);
    herd.vm_in_phase(&vm, "Deleted");
    let said_of = |name: &str, reason: &str| {
        json!(objects(&format!("events -A --field-selector involvedObject.name={name},reason={reason}")))
            .to_string()
    };
    assert!(said_of(&pod, "Evicted").contains("target was lowered"));
    assert!(said_of(&vm, "EvictedPods").contains(&pod));
    assert_eq!(herd.events("Evicted")[0]["message"], format!("evicted default/{pod}"));
}
