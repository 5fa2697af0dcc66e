//! A VM of a size that no machine type names.

use crate::{
    joined, remove,
    support::{lab::*, lived_in::await_pods, *},
};

#[test]
fn long_a_pod_runs_on_a_vm_that_was_cut_to_it() {
    let herd = Herd::start(&format!("{}{}", libvirt_zone(""), guest_listener(8131)));
    let sizing = json!({"cpus": {"min": 1, "max": 4}, "memory": {"min": "768Mi", "max": "4Gi"}});
    herd.create("cut", json!({"scaledBy": "pendingPods", "sizing": sizing}));
    let mut app = workload("Deployment", "cut", "cut");
    app["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "1200m", "memory": "900Mi"}});
    apply(app);
    let vm = joined(&herd, "cut");
    assert_eq!((&vm["cpus"], &vm["memory"]), (&json!(2), &json!("1280Mi")));
    assert_eq!(await_pods("cut", 1), [name(&vm)]);
    let node = object(&format!("node {}", name(&vm)));
    println!("{}", node["status"]["allocatable"]);
    assert_eq!(node["status"]["capacity"]["cpu"], "2");
    assert_eq!(node["metadata"]["labels"]["nodeherd.io/size"], "2cpu-1280Mi");
    assert!(virsh(&format!("dominfo {}", name(&vm))).contains("1310720 KiB"));
    assert_eq!(herd.events("Launching").len(), 1);
    kubectl("delete deployment cut");
    remove(&herd, "cut");
}
