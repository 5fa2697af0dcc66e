use crate::{
    herd, remove, scaled,
    support::{lab::*, *},
};

#[test]
fn explain_admits_a_pod_as_the_api_server_does() {
    let herd = herd("", "");
    herd.create("admit", scaled("1h", json!({"machineType": "large"})));
    kubectl("create namespace admit");
    kubectl("create priorityclass admit-low --value=-100");
    let limits = json!([{"type": "Container", "max": {"cpu": "3"}, "default": {"memory": "100Mi"}, "min": {"memory": "10Mi"}}, {"type": "Pod", "max": {"memory": "1Gi"}}]);
    apply(
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "sizes", "namespace": "admit"}, "spec": {"limits": limits}}),
    );
    apply(
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "admit-vm"}, "handler": "vm", "overhead": {"podFixed": {"cpu": "2"}}}),
    );
    until("its service account", || !objects("-n admit serviceaccounts").is_empty());
    let sized =
        |resources: Value| json!({"containers": [{"name": "main", "image": "a", "resources": resources}]});
    for (spec, why) in [
        (json!({}), ""),
        (
            json!({"initContainers": [{"name": "init", "image": "a", "resources": {"limits": {"memory": "2Gi"}}}]}),
            "would refuse",
        ),
        (json!({"runtimeClassName": "admit-vm"}), "5000m"),
        (json!({"priorityClassName": "admit-low"}), "adds no node"),
        (json!({"priorityClassName": "none"}), "would refuse"),
        (json!({"runtimeClassName": "none"}), "would refuse"),
        (sized(json!({"requests": {"cpu": "3500m"}})), "would refuse"),
        (sized(json!({"limits": {"cpu": "3500m"}})), "would refuse"),
        (sized(json!({"requests": {"memory": "1Mi"}})), "would refuse"),
    ] {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "admit"}, "spec": sized(json!({}))});
        json_patch::merge(&mut pod["spec"], &spec);
        let answer = herd.send("POST", "/explain", pod.clone()).ok();
        let said = answer["workloads"][0]["whyUnplaced"].as_str().unwrap_or_default();
        assert!(said.contains(why) && said.is_empty() == why.is_empty(), "{answer}");
        let real = try_run("kubectl", &["create", "--dry-run=server", "-f", "-"], &pod.to_string());
        assert_eq!(real.is_err(), why == "would refuse", "{spec}: {real:?}");
    }
    apply(workload("Deployment", "admit", "admit"));
    until("its pod", || running_on("admit").len() == 1);
    until("a note that it runs", || {
        herd.send("POST", "/explain", workload("Deployment", "admit", "admit"))
            .text
            .contains("run already (1)")
    });
    kubectl("delete deployment admit");
    kubectl("delete priorityclass/admit-low runtimeclass/admit-vm");
    remove(&herd, "admit");
}
