//! `sizing`, `limits` and `weight`, as the API and the form take them.

use crate::support::*;

fn ranges(more: Value) -> Value {
    let mut group = json!({"scaledBy": "pendingPods",
        "sizing": {"cpus": {"min": 1, "max": 8}, "memory": {"min": "1Gi", "max": "32Gi"}}});
    json_patch::merge(&mut group, &more);
    group
}

#[test]
fn each_fault_names_its_field() {
    let herd = Herd::simulated("");
    let list = |names: Value| json!({"sizing": {"cpus": null, "memory": null, "machineTypes": names}});
    for (more, fault) in [
        (json!({"scaledBy": "api"}), "sizing Forbidden"),
        (json!({"sizing": {"memory": null}}), "sizing.memory Required"),
        (json!({"sizing": {"cpus": {"min": 0}}}), "sizing.cpus.min Invalid"),
        (json!({"sizing": {"cpus": {"max": 1.5}}}), "sizing.cpus.max Invalid"),
        (json!({"sizing": {"memory": {"min": "64Gi"}}}), "sizing.memory.min Invalid"),
        (json!({"sizing": {"memory": {"max": 4096}}}), "sizing.memory.max Invalid"),
        (json!({"sizing": {"machineTypes": ["small"]}}), "sizing.machineTypes Forbidden"),
        (list(json!([])), "sizing.machineTypes Required"),
        (list(json!(["small", "larg"])), "sizing.machineTypes[1] NotFound"),
        (json!({"limits": {"cpu": 4}}), "limits.cpu Forbidden"),
        (json!({"limits": {"cpus": 1}, "minSize": 2}), "limits Invalid"),
        (json!({"limits": {"memory": "512Mi"}}), "limits Invalid"),
        (json!({"weight": 101}), "weight Invalid"),
    ] {
        assert_eq!(herd.send("POST", "/node-groups", group("web", ranges(more))).faults(), [fault]);
    }
}

#[test]
fn a_cloud_takes_a_list_and_no_range() {
    let zone = "provider = 'hetzner', token_file = 'hcloud', location = 'fsn1', image = 'debian-12'";
    let text = format!("zones.cloud = {{ {zone} }}\n[cluster]\nkubeconfig = 'none'\n{MACHINE_TYPES}");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("hcloud"), "token").unwrap();
    let catalog = nodeherd::internals::config::Config::parse(&text, folder.path()).unwrap().catalog;
    let read = |sizing: Value| {
        let body = group("web", json!({"zones": ["cloud"], "scaledBy": "pendingPods", "sizing": sizing}));
        nodeherd::internals::model::Definition::read(body, &catalog, None)
            .map(drop)
            .map_err(|faults| faults.to_string())
    };
    assert!(
        read(ranges(json!({}))["sizing"].take()).unwrap_err().contains("name them in `sizing.machineTypes`")
    );
    assert!(
        read(json!({"machineTypes": ["large"]}))
            .unwrap_err()
            .starts_with("sizing.machineTypes[0]: zone `cloud` needs")
    );
    assert_eq!(read(json!({"machineTypes": ["small"]})), Ok(()));
}

#[test]
fn limits_hold_without_sizing() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"limits": {"memory": "3Gi"}}));
    let refusal = herd.send("PUT", "/node-groups/web/size", json!({"size": 4}));
    assert!(refusal.text.contains("limits.memory is 3Gi, and the group would need 4Gi"), "{}", refusal.text);
    herd.resize("web", 3);
    let vms = herd.settled("web", 3);
    assert_eq!((&vms[0]["cpus"], &vms[0]["memory"]), (&json!(1), &json!("1Gi")));
    herd.patch("web", json!({"limits": {"memory": "2Gi"}}));
    herd.post(&format!("/vms/{}/replace", name(&vms[0])));
    until("the surge to wait", || herd.vms("web").iter().any(|vm| vm["wait"]["reason"] == "PolicyLimit"));
    assert_eq!(herd.machines(), names(&vms));
}

#[test]
fn explain_gives_the_sizes_and_adding_sizing_replaces_no_vm() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    herd.settled("web", 1);
    let edited = herd.patch("web", ranges(json!({})));
    assert_eq!((&edited["scaleDown"]["replace"], &edited["status"]["replaces"]), (&json!(true), &json!([])));
    let mut app = lab::workload("Deployment", "app", "web");
    app["spec"]["replicas"] = 5.into();
    app["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "3", "memory": "2Gi"}});
    let nodes = json!([{"cpus": 6, "memory": "4Gi", "count": 2}, {"cpus": 3, "memory": "2Gi", "count": 1}]);
    assert_eq!(
        herd.send("POST", "/explain", app.clone()).ok()["plan"],
        json!([{"group": "web", "add": 3, "nodes": nodes}])
    );
    let said = herd.cli("explain -f -", &app.to_string()).unwrap();
    assert!(said.contains("3 nodes to group web (2 with 6 CPUs and 4Gi, 1 with 3 CPUs and 2Gi)"), "{said}");
}
