//! A service stays available while its nodes leave.

use std::time::{Duration, Instant};

use super::{History, has_taint, is_running, leaving, replicas, sorted};
use crate::{
    foreseen, herd, nodes_of, remove, scaled,
    support::{lab::*, lived_in::*, resources::*, *},
};

/// Three pods of 600m take three of its smallest VMs, or one with two CPUs. It removes no node yet.
fn with_sizing() -> Value {
    let sizing = json!({"cpus": {"min": 1, "max": 8}, "memory": {"min": "1Gi", "max": "8Gi"}});
    scaled("1s", json!({"sizing": sizing, "scaleDown": {"when": "never"}}))
}

#[test]
fn a_consolidation_moves_replicas_without_a_budget_one_at_a_time() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let old = sorted(nodes_of(&herd, "merged", 3, with_sizing()));
    assert_eq!(replicas("web", "merged", 3, "600m", 2), old);

    let history = History::of("/apis/apps/v1/namespaces/default/replicasets");
    herd.patch("merged", json!({"scaleDown": {"when": "underused"}}));
    let gone: Vec<_> = old.iter().map(|vm| herd.vm_in_phase(vm, "Deleted")).collect();
    let new = name(&herd.settled("merged", 1)[0]);
    assert_eq!(await_pods("web", 3), [&*new; 3]);
    let available = |(set, _): &(Value, bool)| set["status"]["availableReplicas"].as_u64().unwrap_or(0);
    assert_eq!(history.changes().iter().map(available).min(), Some(2));
    for vm in gone {
        assert_eq!([&vm["departure"]["cause"], &vm["departure"]["successor"]], ["Consolidated", &new]);
    }
    remove(&herd, "merged");
}

#[test]
fn a_node_with_data_holds_up_neither_consolidation_nor_its_resources_readiness() {
    least_rights();
    install_definition();
    let (_cluster, herd) = (LivedIn::start(), herd("", FOLLOWING));
    let edit =
        |spec: Value| kubectl(&format!("patch nodegroup mixed --type merge -p {}", json!({"spec": spec})));
    apply(resource("mixed", with_sizing()));
    in_state("mixed", "Ready");
    herd.resize("mixed", 1);
    herd.settled("mixed", 1);
    let data = database("db", "mixed", 1).remove(0);
    edit(json!({"image": "new"}));
    herd.waiting(&data, "claim default/data-db-0");
    in_state("mixed", "Ready");

    herd.resize("mixed", 4);
    herd.settled("mixed", 4);
    let small = replicas("web", "mixed", 3, "600m", 0);
    edit(json!({"scaleDown": {"when": "underused"}}));
    small.iter().for_each(|vm| _ = herd.vm_in_phase(vm, "Deleted"));
    herd.settled("mixed", 2);
    await_pods("web", 3);
    in_state("mixed", "Ready");
    herd.waiting(&data, "claim default/data-db-0");
    assert!(running_on("db") == [&*data] && !is_cordoned(&data));

    kubectl("annotate nodegroup mixed nodeherd.io/keep-group=true");
    kubectl("delete nodegroup mixed");
    remove(&herd, "mixed");
}

#[test]
fn a_no_execute_taint_is_foreseen_and_reaches_each_node_after_its_drain() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let nodes = sorted(nodes_of(&herd, "tainted", 3, json!({})));
    assert_eq!(replicas("web", "tainted", 3, "600m", 0), nodes);
    apply(budget("web", 3));
    let tolerant = json!({"spec": {"tolerations": [{"key": "reserved", "operator": "Exists"}]}});
    apply(sized("Deployment", "tolerant", "tainted", "100m", tolerant));
    await_pods("tolerant", 1);
    let (doomed, spared) = (pod_names("web"), pod_names("tolerant"));

    let edit = json!({"taints": [{"key": "reserved", "value": "yes", "effect": "NoExecute"}]});
    let dry_run = json!(foreseen(&herd, "PATCH", "/node-groups/tainted", edit.clone())).to_string();
    let diff = herd.cli("diff -f -", &group("tainted", edit.clone()).to_string()).unwrap_or_else(|said| said);
    let editor = herd.page("/groups/tainted/edit");
    let version = editor.split(r#"name="version" value=""#).nth(1).unwrap().split('"').next().unwrap();
    let fields = [
        ("version", version),
        ("name", "tainted"),
        ("machineType", "small"),
        ("maxSize", "10"),
        ("zones", "a"),
        ("repair.enabled", "on"),
        ("taints", "reserved=yes:NoExecute"),
    ];
    let form = herd.submit("/groups/tainted/edit", &editor, &fields).text;
    for said in [dry_run, diff, form] {
        assert!(doomed.iter().all(|pod| said.contains(pod)) && !said.contains(&spared[0]), "{said}");
    }

    let history = History::of_nodes();
    let tainted = || objects("nodes").iter().filter(|node| has_taint(node, "reserved")).count();
    herd.patch("tainted", edit);
    until("a drain", || nodes.iter().any(|node| is_cordoned(node)));
    herd.holds_for_passes("the budget holds", || tainted() == 0 && running_on("web").len() == 3);
    // The evicted pod has nowhere to go, so this lets one node through.
    apply(budget("web", 2));
    until("the first taint", || tainted() > 0);
    herd.holds_for_passes("the budget holds again", || tainted() == 1 && running_on("web").len() == 2);
    apply(budget("web", 0));
    until("every node to have it, and to serve", || {
        tainted() == 3 && !nodes.iter().any(|node| is_cordoned(node))
    });
    assert_eq!(history.most_cordoned_at_once(), 1);
    assert_eq!((herd.machines(), pod_names("tolerant")), (nodes, spared));
    remove(&herd, "tainted");
}

#[test]
fn load_balancers_get_time_to_drop_a_node_that_runs_only_an_ingress() {
    const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let (_cluster, herd) = (LivedIn::start(), herd("", "# load_balancers has its default."));
    let name = nodes_of(&herd, "edge", 1, json!({})).remove(0);
    apply(workload("DaemonSet", "ingress", "edge"));
    await_pods("ingress", 1);
    let vm = herd.vm(&name);

    // It is never later than the label, so that a slow look cannot shorten the time.
    let mut not_yet_excluded = Instant::now();
    herd.resize("edge", 0);
    until("the label", || {
        let before = Instant::now();
        assert!(is_running(&herd, &vm), "it is off, and was never excluded");
        let is_excluded = node(&name)["metadata"]["labels"][EXCLUDED].is_string();
        if !is_excluded {
            not_yet_excluded = before;
        }
        is_excluded
    });
    assert_eq!(running_on("ingress"), [&*name]);
    until("the machine to be off", || !is_running(&herd, &vm));
    let time = not_yet_excluded.elapsed();
    assert!(time >= Duration::from_secs(10), "load balancers had {time:?}");
    herd.vm_in_phase(&name, "Deleted");
    remove(&herd, "edge");
}

#[test]
fn a_deployment_in_a_broken_rollout_keeps_its_last_replica() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let old = nodes_of(&herd, "stuck", 1, json!({})).remove(0);
    replicas("web", "stuck", 2, "100m", 0);
    let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let template = json!({"spec": {"nodeSelector": {"nowhere": "true"}}});
    kubectl(&format!(
        "patch deployment web -p {}",
        json!({"spec": {"strategy": strategy, "template": template}})
    ));
    until("the rollout to halt", || running_on("web") == [&*old] && pod_names("web").len() == 2);
    let before = pod_names("web");

    herd.post(&format!("/vms/{old}/replace"));
    herd.waiting(&old, "replica");
    herd.holds_for_passes("the last replica serves", || pod_names("web") == before);
    kubectl("rollout undo deployment web");
    herd.vm_in_phase(&old, "Deleted");
    await_pods("web", 2);
    remove(&herd, "stuck");
}

#[test]
fn a_pod_that_comes_back_despite_the_cordon_does_not_keep_the_taint_off() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let vm = nodes_of(&herd, "clung", 1, json!({})).remove(0);
    let tolerations = json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    apply(sized("Deployment", "clinging", "clung", "100m", json!({"spec": {"tolerations": tolerations}})));
    await_pods("clinging", 1);
    herd.patch("clung", json!({"taints": [{"key": "reserved", "effect": "NoExecute"}]}));
    until("the taint and the uncordon", || has_taint(&node(&vm), "reserved") && !is_cordoned(&vm));
    assert_eq!(herd.events("Evicted").len(), 1);
    remove(&herd, "clung");
}

#[test]
fn a_roll_leaves_a_service_its_last_node_until_the_replicas_fit_another() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let old = nodes_of(&herd, "tight", 1, json!({})).remove(0);
    replicas("web", "tight", 2, "300m", 0);
    // The hook holds the drain until another pod has taken the new node.
    kubectl(&format!("annotate node {old} pre-drain.nodeherd.io/test=yes"));
    apply(sized("Deployment", "hog", "tight", "800m", json!({})));
    herd.patch("tight", json!({"image": "new"}));
    await_pods("hog", 1);
    kubectl(&format!("annotate node {old} pre-drain.nodeherd.io/test-"));
    herd.waiting(&old, "is on the last node that serves its workload");
    herd.holds_for_passes("one replica serves", || running_on("web") == [&*old]);

    let impact = foreseen(&herd, "PUT", "/node-groups/tight/size", json!({"size": 0}));
    let of_old = impact.iter().find(|vm| vm["name"] == old).unwrap();
    assert!(of_old["fate"] == "remove" && of_old["evicts"].as_array().unwrap().len() == 1, "{of_old}");

    kubectl("delete deployment hog");
    herd.vm_in_phase(&old, "Deleted");
    await_pods("web", 2);
    remove(&herd, "tight");
}

#[test]
fn a_lower_target_leaves_the_last_node_that_takes_pods() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "last", 2, json!({}));
    let data = database("db", "last", 1).remove(0);
    let other = replicas("web", "last", 1, "600m", 0).remove(0);
    let stays = || foreseen(&herd, "PUT", "/node-groups/last/size", json!({"size": 1}))[0]["stays"] == true;
    for (close, open) in [
        (format!("cordon {data}"), format!("uncordon {data}")),
        (format!("taint node {data} own:NoSchedule"), format!("taint node {data} own-")),
    ] {
        kubectl(&close);
        until("the other node to be the last", stays);
        kubectl(&open);
        until("the other node to be free", || !stays());
    }
    herd.post(&format!("/vms/{data}/stop"));
    herd.vm_in_phase(&data, "Stopped");

    let impact = foreseen(&herd, "PUT", "/node-groups/last/size", json!({"size": 1}));
    assert_eq!([&impact[0]["name"], &impact[0]["holds"][0]["reason"]], [&other, "LastNode"], "{impact:?}");
    assert_eq!((&impact[0]["stays"], &impact[0]["evicts"]), (&json!(true), &json!([])));
    herd.resize("last", 1);
    herd.waiting(&other, "last node that takes pods");
    herd.holds_for_passes("it serves on", || running_on("web") == [&*other]);
    assert_eq!(sorted(herd.machines()), sorted(nodes));

    herd.post(&format!("/vms/{data}/start"));
    herd.vm_in_phase(&other, "Deleted");
    remove(&herd, "last");
}

#[test]
fn a_node_that_is_drained_for_a_taint_holds_up_no_roll_and_can_be_stopped() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    nodes_of(&herd, "mixed-up", 2, json!({}));
    job("build", "mixed-up", 2, "600m");
    let nodes = await_pods("build", 2);
    herd.patch("mixed-up", json!({"taints": [{"key": "reserved", "effect": "NoExecute"}]}));
    let first = eventually("a drain", || nodes.iter().find(|node| is_cordoned(node)));
    let second = nodes.iter().find(|node| *node != first).unwrap();
    herd.waiting(first, "runs to completion");
    assert_eq!(herd.vm(first)["departure"]["stage"], "Cordoned");

    assert_eq!(foreseen(&herd, "PATCH", "/node-groups/mixed-up", json!({"taints": []})), Vec::<Value>::new());
    let impact = foreseen(&herd, "PATCH", "/node-groups/mixed-up", json!({"image": "new"}));
    assert_eq!(Vec::from_iter(impact.iter().map(|vm| &vm["fate"])), ["replace"; 2]);

    let said = herd.cli(&format!("replace {first} --drain-deadline 0s --dry-run"), "").unwrap();
    assert!(said.contains("its work is cut short"), "{said}");

    finish(&kubectl(&format!("get pods --field-selector spec.nodeName={second} -l app=build -o name"))[4..]);
    herd.patch("mixed-up", json!({"image": "new"}));
    herd.vm_in_phase(second, "Deleted");
    herd.post(&format!("/vms/{first}/stop"));
    until("the stop to wait for the job", || leaving(first) == "Stopped");
    assert_eq!(running_on("build"), [&**first]);
    remove(&herd, "mixed-up");
}
