//! Pods that come and go while nodeherd cannot see them.

use crate::{
    data::{await_copy, bind, claimed, host_path, mounting, run_ledger},
    foreseen, herd, nodes_of, remove, roll_spares,
    support::{lab::*, lived_in::*, *},
};

/// Without a version to begin at, no history can be had, as after a long time.
fn run_after_a_long_time(herd: &mut Herd) {
    herd.sql("DELETE FROM settings WHERE key = 'pods_version'");
    herd.run();
}

/// Plays the kubelet too, because the simulated ones stop with nodeherd.
fn come_and_go(node: &str, volume: Value, owner: Option<Value>) {
    let mut pod = mounting("Pod", "visitor", "any", volume)["spec"]["template"].take();
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "visitor", "ownerReferences": Vec::from_iter(owner)},
        "spec": {"nodeName": node, "nodeSelector": null}}),
    );
    apply(pod);
    kubectl(&format!(
        "patch pod visitor --subresource status -p {}",
        json!({"status": {"phase": "Running"}})
    ));
    kubectl("delete pod visitor --force");
}

/// Gives three nodes. The first has been seen to mount the volume `ledger`, which any of them could.
fn with_loose_volume(herd: &Herd, group: &str) -> Vec<String> {
    let mut nodes = nodes_of(herd, group, 3, json!({}));
    bind(volume("", "", ""), json!({"hostPath": {"path": "/mnt/ledger"}, "nodeAffinity": null}));
    let home = run_ledger(group, claimed());
    await_copy(&home, "ledger");
    nodes.sort_by_key(|node| *node != home);
    nodes
}

#[test]
fn a_bare_pod_that_came_and_went_during_a_restart_keeps_its_node_and_no_other() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let nodes = with_loose_volume(&herd, "visited");
    herd.stop();
    come_and_go(&nodes[1], claimed(), None);
    herd.run();
    roll_spares(&herd, "visited", &[&nodes[0], &nodes[1]], "is on this node's disk");
    remove(&herd, "visited");
}

#[test]
fn an_operators_first_pod_that_came_and_went_during_a_restart_keeps_its_node_and_no_other() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "operated", 2, json!({}));
    owned_pod("Runner", "cache", "cache", "operated", json!({}));
    let owner = object("pod cache")["metadata"]["ownerReferences"][0].take();
    kubectl("delete pod cache");
    herd.stop();
    come_and_go(&nodes[0], host_path(), Some(owner));
    herd.run();
    roll_spares(&herd, "operated", &[&nodes[0]], "Runner default/cache");
    remove(&herd, "operated");
}

#[test]
fn once_the_api_server_has_lost_its_history_a_volume_keeps_each_node_until_its_own_are_named() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", crate::SHORT_GRACE));
    let nodes = with_loose_volume(&herd, "roaming");
    herd.stop();
    come_and_go(&nodes[1], claimed(), None);
    service("stop apiserver");
    service("start apiserver");
    herd.run();
    roll_spares(&herd, "roaming", &[&nodes[0], &nodes[1], &nodes[2]], "volume ledger");
    herd.waiting(&nodes[1], "may have been mounted here while nodeherd could not see");
    await_copy(&nodes[1], "ledger");

    kubectl("annotate pv ledger nodeherd.io/data-nodes=mistyped");
    herd.holds_past_timer(2.0, "an unknown name frees nothing", || herd.vm(&nodes[2])["phase"] == "Ready");
    kubectl(&format!("annotate --overwrite pv ledger nodeherd.io/data-nodes={}", nodes[1]));
    herd.vm_in_phase(&nodes[2], "Deleted");
    herd.waiting(&nodes[0], "is on this node's disk");
    herd.waiting(&nodes[1], "is on this node's disk");
    kubectl("delete deployment/ledger pvc/ledger pv/ledger");
    herd.vm_in_phase(&nodes[1], "Deleted");
    remove(&herd, "roaming");
}

#[test]
fn a_workload_that_ran_while_nodeherd_was_down_keeps_the_nodes_that_it_may_have_used() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "unseen", 2, json!({}));
    herd.stop();
    apply(mounting("Deployment", "ledger", "unseen", host_path()));
    until("its pod", || !pod_names("ledger").is_empty());
    kubectl("scale deployment ledger --replicas 0");
    until("its pod to go", || {
        kubectl("delete pods --all --force");
        pod_names("ledger").is_empty()
    });
    run_after_a_long_time(&mut herd);
    roll_spares(
        &herd,
        "unseen",
        &[&nodes[0], &nodes[1]],
        "Deployment default/ledger, which may have run here",
    );
    let edit = |template: Value| {
        kubectl(&format!("patch deployment ledger -p {}", json!({"spec": {"template": template}})))
    };
    edit(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": nodes[0]}}}));
    herd.vm_in_phase(&nodes[1], "Deleted");
    herd.waiting(&nodes[0], "hostPath /var/lib/store");
    edit(
        json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "data"}}}),
    );
    herd.vm_in_phase(&nodes[0], "Deleted");
    remove(&herd, "unseen");
}

#[test]
fn a_node_that_is_added_to_a_workloads_annotation_just_before_a_scale_down_stays() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "amended", 3, json!({}));
    let mut pod = mounting("Job", "nightly", "amended", host_path())["spec"]["template"].take();
    pod["spec"]["restartPolicy"] = "Never".into();
    herd.stop();
    apply(json!({"apiVersion": "batch/v1", "kind": "CronJob",
        "metadata": {"name": "nightly", "annotations": {"nodeherd.io/data-nodes": nodes[0]}},
        "spec": {"schedule": "0 0 * * *", "suspend": true, "jobTemplate": {"spec": {"template": pod}}}}));
    run_after_a_long_time(&mut herd);
    until("only the first to be held", || {
        let impact = foreseen(&herd, "DELETE", "/node-groups/amended", json!({}));
        impact.iter().filter(|vm| vm["stays"] == true).map(name).eq([nodes[0].clone()])
    });
    kubectl(&format!("annotate --overwrite cronjob nightly nodeherd.io/data-nodes={}", nodes[..2].join(",")));
    herd.resize("amended", 0);
    herd.vm_in_phase(&nodes[2], "Deleted");
    herd.waiting(&nodes[1], "CronJob default/nightly");
    assert_eq!(herd.machines(), nodes[..2]);
    remove(&herd, "amended");
}

/// Ends the surplus pods itself, because the simulated kubelets stop with nodeherd.
fn scale(kind: &str, app: &str, replicas: usize) {
    kubectl(&format!("scale {kind} {app} --replicas {replicas}"));
    until("its pods", || {
        let pods = objects(&format!("pods -l app={app}"));
        for pod in pods.iter().filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null()) {
            kubectl(&format!("delete pod {} --force --ignore-not-found", text(&pod["metadata"]["name"])));
        }
        pods.len() == replicas
    });
}

#[test]
fn a_job_whose_pod_and_label_came_and_went_while_nodeherd_was_down_keeps_each_node_that_may_have_had_it() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", crate::SHORT_GRACE));
    let nodes = nodes_of(&herd, "once", 2, json!({}));
    herd.stop();
    kubectl(&format!("label node {} disk=ssd", nodes[0]));
    let mut pod = mounting("Job", "import", "once", host_path())["spec"]["template"].take();
    json_patch::merge(
        &mut pod,
        &json!({"spec": {"restartPolicy": "Never", "nodeSelector": {"disk": "ssd"}}}),
    );
    apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "import"},
        "spec": {"backoffLimit": 0, "template": pod}}));
    until("its pod to be placed", || objects("pods").iter().any(|pod| pod["spec"]["nodeName"] == nodes[0]));
    kubectl("delete pods -l job-name=import --force");
    until("the Job to count its pod", || objects("jobs")[0]["status"]["failed"] == 1);
    kubectl(&format!("label node {} disk-", nodes[0]));
    run_after_a_long_time(&mut herd);
    roll_spares(&herd, "once", &[&nodes[0], &nodes[1]], "Job default/import, which may have run here");
    kubectl(&format!("annotate job import nodeherd.io/data-nodes={}", nodes[0]));
    herd.vm_in_phase(&nodes[1], "Deleted");
    herd.waiting(&nodes[0], "Job default/import");
    kubectl("delete job import");
    herd.vm_in_phase(&nodes[0], "Deleted");
    remove(&herd, "once");
}

#[test]
fn a_template_that_changed_while_nodeherd_was_down_keeps_the_nodes_of_the_earlier_one() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let workloads = [("Deployment", "ledger"), ("StatefulSet", "journal")];
    let homes = workloads.map(|(_, app)| nodes_of(&herd, app, 1, json!({})).remove(0));
    nodes_of(&herd, "unused", 1, json!({}));
    herd.stop();
    for (kind, app) in workloads {
        apply(mounting(kind, app, app, host_path()));
        scale(kind, app, 1);
        scale(kind, app, 0);
        let template = json!({"spec": {"nodeSelector": {"disk": "nowhere"}}});
        kubectl(&format!("patch {kind} {app} -p {}", json!({"spec": {"template": template}})));
    }
    until("the new revisions", || objects("replicasets,controllerrevisions").len() == 4);
    run_after_a_long_time(&mut herd);
    for ((kind, app), home) in workloads.iter().zip(&homes) {
        roll_spares(&herd, app, &[home], &format!("{kind} default/{app}, which may have run here"));
    }
    roll_spares(&herd, "unused", &[], "");
    for group in ["ledger", "journal"] {
        herd.request("DELETE", &format!("/node-groups/{group}?force=true")).reply().ok();
    }
    remove(&herd, "unused");
}

#[test]
fn a_pin_that_changed_while_nodeherd_was_down_frees_no_node() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "moved", 3, json!({}));
    let pin = |node: &str| {
        let template = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
        kubectl(&format!("patch deployment ledger -p {}", json!({"spec": {"template": template}})))
    };
    let mut ledger = mounting("Deployment", "ledger", "moved", host_path());
    json_patch::merge(&mut ledger, &json!({"spec": {"replicas": 0, "revisionHistoryLimit": 0}}));
    apply(ledger);
    pin(&nodes[0]);
    until("nodeherd to have seen the pin", || herd.stored_setting("writers").contains(&nodes[0]));
    herd.stop();
    scale("Deployment", "ledger", 1);
    scale("Deployment", "ledger", 0);
    pin(&nodes[1]);
    until(
        "the earlier template to go",
        || matches!(&objects("replicasets")[..], [only] if only["spec"].to_string().contains(&nodes[1])),
    );
    run_after_a_long_time(&mut herd);
    roll_spares(&herd, "moved", &[&nodes[0], &nodes[1], &nodes[2]], "Deployment default/ledger");
    pin("mistyped");
    herd.holds_past_timer(4.0, "an unknown name frees nothing", || herd.vm(&nodes[2])["phase"] == "Ready");
    pin(&nodes[1]);
    herd.holds_past_timer(4.0, "the same pin frees nothing", || herd.vm(&nodes[2])["phase"] == "Ready");
    kubectl(&format!("annotate deployment ledger nodeherd.io/data-nodes={}", nodes[1]));
    herd.vm_in_phase(&nodes[2], "Deleted");
    herd.holds_past_timer(3.0, "the node of the earlier pin stays", || {
        herd.vm(&nodes[0])["phase"] == "Ready"
    });
    remove(&herd, "moved");
}

#[test]
fn a_replica_that_came_and_went_while_nodeherd_was_down_keeps_the_nodes_that_it_may_have_used() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let workloads = [("Deployment", "ledger"), ("StatefulSet", "journal")];
    let nodes = workloads.map(|(kind, app)| {
        let nodes = nodes_of(&herd, app, 2, json!({}));
        apply(mounting(kind, app, app, host_path()));
        await_pods(app, 1);
        nodes
    });
    herd.stop();
    // A change in a workload's first seconds leaves no time for another pod's work.
    std::thread::sleep(std::time::Duration::from_secs(7));
    for (kind, app) in workloads {
        scale(kind, app, 2);
        scale(kind, app, 1);
    }
    run_after_a_long_time(&mut herd);
    for ((kind, app), nodes) in workloads.iter().zip(&nodes) {
        roll_spares(&herd, app, &[&nodes[0], &nodes[1]], &format!("{kind} default/{app}"));
    }
    herd.request("DELETE", "/node-groups/ledger?force=true").reply().ok();
    remove(&herd, "journal");
}
