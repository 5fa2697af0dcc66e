//! Jobs finish, whatever takes their node away, unless a deadline says otherwise.

use super::{History, complete, is_running, leaving, remove_all, replicas, sorted};
use crate::{
    herd, nodes_of, remove, scaled,
    support::{lab::*, lived_in::*, resources::*, *},
};

#[test]
fn jobs_outlast_a_resolved_alert_a_lower_max_size_and_a_renamed_resource() {
    least_rights();
    install_definition();
    let (_cluster, herd) = (LivedIn::start(), herd("", &format!("{FOLLOWING}[webhooks]\ncooldown = '1s'")));
    let starts_at = jiff::Timestamp::now();
    let alert = |status: &str| {
        let alert = json!({"status": status, "labels": {"alertname": "QueueDeep", "node_group": "alerted"},
            "annotations": {"scale": "+1", "scale_resolved": "-1"}, "startsAt": starts_at});
        let request = herd.anonymous("POST", "/hooks/alertmanager").bearer_auth(TOKEN);
        request.json(&json!({"alerts": [alert]})).reply().ok();
    };
    let named = |name| resource(name, json!({"minSize": 1, "labels": {"pool": "ci"}}));
    herd.create("alerted", json!({}));
    alert("firing");
    apply(named("before"));
    nodes_of(&herd, "capped", 2, json!({}));
    job("alerted", "alerted", 1, "600m");
    job("capped", "capped", 2, "600m");
    // Its pod would have a place in the group of the new name too.
    let anywhere = json!({"spec": {"restartPolicy": "Never", "nodeSelector": {"nodeherd.io/group": null, "pool": "ci"}}});
    let mut renamed = sized("Job", "renamed", "", "600m", anywhere);
    json_patch::merge(
        &mut renamed,
        &json!({"apiVersion": "batch/v1", "spec": {"selector": null, "backoffLimit": 0}}),
    );
    apply(renamed);
    let jobs = [("alerted", 1), ("capped", 2), ("renamed", 1)];
    let nodes = jobs.map(|(app, pods)| await_pods(app, pods));

    until("the alert to resolve", || {
        alert("resolved");
        herd.target("alerted") == 0
    });
    herd.patch("capped", json!({"maxSize": 1}));
    apply(named("after"));
    in_state("after", "Ready");
    kubectl("delete nodegroup before --wait=false");
    in_state("before", "Deleting");
    herd.holds_past_timer(3.0, "every job runs on", || jobs.map(|(app, _)| running_on(app)) == nodes);
    assert!(is_cordoned(&nodes[0][0]), "the surplus node takes new pods");
    assert_eq!(nodes[1].iter().filter(|node| is_cordoned(node)).count(), 1);

    jobs.iter().for_each(|(app, _)| complete(app));
    herd.settled("alerted", 0);
    herd.settled("capped", 1);
    herd.vm_in_phase(&nodes[2][0], "Deleted");
    until("the old resource to go", || objects("nodegroups").len() == 1);
    kubectl("delete nodegroup after");
    remove_all(&herd);
}

#[test]
fn a_full_group_stays_usable_while_its_roll_waits_for_jobs_and_not_for_agents() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let old = nodes_of(&herd, "full", 6, scaled("10m", json!({"maxSize": 6})));
    job("long", "full", 6, "600m");
    assert_eq!(sorted(await_pods("long", 6)), sorted(old.clone()));
    let endless = |node: &str| json!({"spec": {"nodeName": node, "restartPolicy": "Never"}});
    owned_pod("InstanceManager", "storage", "agent", "full", endless(&old[0]));
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": old[1], "controller": true,
        "uid": super::node(&old[1])["metadata"]["uid"]});
    let mut of_node = sized("Pod", "agent", "full", "100m", endless(&old[1]))["spec"]["template"].take();
    json_patch::merge(
        &mut of_node,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "monitor", "ownerReferences": [owner]}}),
    );
    apply(of_node);
    await_pods("agent", 2);

    let history = History::of_nodes();
    herd.patch("full", json!({"image": "new"}));
    until("the roll to begin", || old.iter().any(|node| is_cordoned(node)));
    herd.holds_for_passes("every job runs on", || running_on("long").len() == 6);
    assert_eq!(history.most_cordoned_at_once(), 1, "maxSurge makes up for one node");
    // Each old node has room for one.
    replicas("web", "full", 6, "300m", 0);
    assert_eq!(running_on("long").len(), 6);

    kubectl("delete deployment web");
    complete("long");
    old.iter().for_each(|vm| _ = herd.vm_in_phase(vm, "Deleted"));
    remove(&herd, "full");
}

#[test]
fn a_stop_and_a_deletion_by_name_wait_for_a_job_and_for_a_pod_without_a_controller() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let all = sorted(nodes_of(&herd, "named", 3, json!({})));
    job("build", "named", 2, "600m");
    let busy = await_pods("build", 2);
    let mut bare = sized("Pod", "bare", "named", "600m", json!({}))["spec"]["template"].take();
    json_patch::merge(&mut bare, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}}));
    apply(bare);
    let (stopped, deleted, with_bare) = (&busy[0], &busy[1], &await_pods("bare", 1).remove(0));

    herd.cli(&format!("stop {stopped}"), "").unwrap();
    herd.cli(&format!("delete {deleted}"), "").unwrap();
    herd.cli(&format!("delete {with_bare}"), "").unwrap();
    herd.waiting(stopped, "runs to completion");
    herd.waiting(deleted, "runs to completion");
    herd.waiting(with_bare, "pod default/bare has no controller");
    herd.holds_for_passes("the pods run on", || {
        running_on("build") == busy && running_on("bare") == [&**with_bare]
    });
    assert!(all.iter().all(|vm| is_cordoned(vm) && is_running(&herd, &herd.vm(vm))));
    assert_eq!([leaving(stopped), leaving(deleted)], ["Stopped", "DeletionAsked"]);

    complete("build");
    herd.vm_in_phase(stopped, "Stopped");
    herd.vm_in_phase(deleted, "Deleted");
    assert_eq!(running_on("bare"), [&**with_bare]);
    kubectl("delete pod bare");
    herd.vm_in_phase(with_bare, "Deleted");
    assert_eq!(herd.machines(), [&**stopped]);
    remove(&herd, "named");
}

#[test]
fn a_surplus_node_that_waits_for_its_job_is_taken_back_when_the_target_rises() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let vm = nodes_of(&herd, "back", 1, json!({})).remove(0);
    job("build", "back", 1, "600m");
    await_pods("build", 1);
    herd.resize("back", 0);
    herd.waiting(&vm, "runs to completion");
    assert!(is_cordoned(&vm));
    assert_eq!(leaving(&vm), "Resized");

    herd.resize("back", 1);
    until("the node to serve again", || !is_cordoned(&vm) && leaving(&vm).is_null());
    assert_eq!(herd.vm_in_phase(&vm, "Ready")["departure"], Value::Null);
    complete("build");
    herd.holds_for_passes("it stays, alone", || herd.machines() == [&*vm] && !is_cordoned(&vm));
    assert_eq!(herd.events("Launching").len(), 1);
    remove(&herd, "back");
}

#[test]
fn a_requests_deadline_waits_for_no_job_and_keeps_data_and_budgets() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    nodes_of(&herd, "hurry", 5, json!({}));
    let data = database("db", "hurry", 1).remove(0);
    let guarded = replicas("web", "hurry", 1, "600m", 0).remove(0);
    apply(budget("web", 1));
    let [by_api, by_flag, later] = ["first", "second", "third"].map(|app| {
        job(app, "hurry", 1, "600m");
        await_pods(app, 1).remove(0)
    });
    let delete = |vm: &str, query: &str| herd.request("DELETE", &format!("/vms/{vm}?{query}")).reply();

    for bad in ["soon", "-1s", "5", "", "0s&force=true"] {
        let refusal = delete(&by_api, &format!("drainDeadline={bad}"));
        assert!(refusal.status == 400 && refusal.text.contains("drainDeadline"), "{bad}: {}", refusal.text);
    }
    for bad in ["soon", "0s --force"] {
        let said = herd.cli(&format!("delete {by_flag} --drain-deadline {bad}"), "").unwrap_err();
        assert!(said.contains("--drain-deadline") || said.contains("drainDeadline"), "{said}");
    }
    assert!(herd.vms("hurry").iter().all(|vm| vm["phase"] == "Ready" && vm["departure"].is_null()));

    let tried = delete(&by_api, "drainDeadline=0s&dryRun=true").ok();
    let impact = tried["status"].get("impact").unwrap_or(&tried["impact"]);
    assert_eq!(impact[0]["interrupts"], json!([format!("default/{}", pod_names("first")[0])]), "{tried}");
    for vm in [&by_api, &data, &guarded] {
        delete(vm, "drainDeadline=0s").ok();
    }
    herd.cli(&format!("stop {by_flag} --drain-deadline 0s"), "").unwrap();
    delete(&later, "drainDeadline=1h").ok();
    herd.vm_in_phase(&by_api, "Deleted");
    herd.vm_in_phase(&by_flag, "Stopped");
    assert!(running_on("first").is_empty() && running_on("second").is_empty());
    herd.waiting(&data, "claim default/data-db-0");
    herd.waiting(&guarded, "web-budget");
    herd.waiting(&later, "runs to completion");
    herd.holds_for_passes("the data, the budget and the later deadline hold", || {
        ["db", "web", "third"].map(running_on) == [[&*data], [&*guarded], [&*later]]
    });

    // A second request shortens the wait of the first.
    herd.cli(&format!("delete {later} --drain-deadline 0s"), "").unwrap();
    assert_eq!(herd.vm_in_phase(&later, "Deleted")["departure"]["cause"], "DeletionAsked");
    remove(&herd, "hurry");
}
