//! Nodes that nobody needs go, and those that stay say why.

use std::{collections::VecDeque, time::Duration};

use super::{launches, remove_all, replicated, said, with_sizes};
use crate::{
    herd, scaled,
    support::{lab::*, lived_in::*, *},
};

fn start_job(name: &str, cpu: &str) {
    let mut pod =
        sized("Pod", name, "ci", cpu, json!({"spec": {"restartPolicy": "Never"}}))["spec"]["template"].take();
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}));
    apply(pod);
}

fn is_spare(name: &str) -> bool {
    node(name)["spec"]["taints"].to_string().contains("nodeherd.io/spare")
}

#[test]
fn a_trickle_of_jobs_keeps_only_the_nodes_that_it_needs() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("ci", scaled("12s", json!({})));
    job("burst", "ci", 6, "800m");
    await_pods("burst", 6);
    kubectl("delete job burst");
    let mut running = VecDeque::new();
    for number in 0..60 {
        let name = format!("job-{number}");
        start_job(&name, "800m");
        await_pods(&name, 1);
        running.push_back(name);
        // Two jobs run for most of the time, so the group needs two nodes.
        std::thread::sleep(Duration::from_millis(600));
        if running.len() == 2 {
            finish(&running.pop_front().unwrap());
        }
        if herd.target("ci") <= 3 {
            break;
        }
    }
    assert!(herd.target("ci") <= 3 && launches(&herd) == 6, "{:?}", herd.list("/kept-nodes"));
    assert_eq!(kubectl("get events --field-selector reason=Evicted -o name").matches("job-").count(), 0);
    remove_all(&herd);
}

#[test]
fn a_spare_node_takes_a_pod_that_would_else_preempt_a_job_and_goes_once_its_jobs_have_ended() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("ci", scaled("2s", json!({})));
    apply(replicated(sized("Deployment", "wide", "ci", "600m", json!({})), 2));
    await_pods("wide", 2);
    let jobs = ["first", "second"];
    let nodes = jobs.map(|name| {
        start_job(name, "300m");
        await_pods(name, 1).remove(0)
    });
    kubectl("delete deployment wide");
    let spare = eventually("a spare node", || nodes.iter().position(|node| is_spare(node)));
    assert_eq!(said(&herd, "/kept-nodes", "the group could do without it")["reason"], "RunsToCompletion");
    start_job("third", "400m");
    assert_ne!(await_pods("third", 1)[0], nodes[spare]);
    herd.holds_past_timer(3.0, "the node stays spare", || is_spare(&nodes[spare]));

    kubectl("create priorityclass urgent --value 1000");
    apply(sized("Deployment", "urgent", "ci", "600m", json!({"spec": {"priorityClassName": "urgent"}})));
    assert_eq!(await_pods("urgent", 1)[0], nodes[spare]);
    assert!(
        ["first", "second", "third"].iter().all(|job| running_on(job).len() == 1) && launches(&herd) == 2
    );

    kubectl("delete deployment,priorityclass urgent");
    finish(jobs[spare]);
    herd.vm_in_phase(&nodes[spare], "Deleted");
    remove_all(&herd);
}

#[test]
fn a_large_node_at_the_minimum_gives_the_true_reason() {
    let _cluster = LivedIn::start();
    let herd = herd("", "");
    herd.create("base", with_sizes("1s", json!({"machineType": "large", "minSize": 1})));
    herd.settled("base", 1);
    apply(sized("Deployment", "tiny", "base", "100m", json!({})));
    await_pods("tiny", 1);
    let why = text(&said(&herd, "/kept-nodes", "the group is at its minSize")["message"]);
    assert!(why.contains("no smaller than its machineType large") && !why.contains("10%"), "{why}");
    remove_all(&herd);
}
