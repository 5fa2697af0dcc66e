use crate::{
    herd, remove,
    support::{lab::*, *},
};

#[test]
fn a_token_lives_only_while_its_vm_is_joining() {
    let herd = herd("boot_time = '1h'", "");
    herd.create("tokens", json!({"minSize": 2}));
    until("both to boot", || herd.list("/vms?phase=Booting").len() == 2);
    let expected: Vec<_> = names(&herd.vms("tokens")).iter().map(|name| format!("token {name}")).collect();
    let mut found = traces("tokens-");
    found.sort();
    assert_eq!(found, expected);
    remove(&herd, "tokens");
}

#[test]
fn a_node_carries_its_groups_marks_and_waits_for_startup_taints() {
    let herd = herd("", "");
    let startup = json!([{"key": "agent-not-ready", "effect": "NoSchedule"}]);
    let labels = json!({"tier": "web", "node-role.kubernetes.io/worker": ""});
    herd.create("marks", json!({"minSize": 1, "labels": labels, "startupTaints": startup}));
    let waits = |vm: &Value| {
        vm["wait"]["message"].as_str().is_some_and(|message| message.contains("agent-not-ready"))
    };
    let vm = eventually("the startup taint to be named", || herd.vms("marks").into_iter().find(waits));
    kubectl(&format!("taint node {} agent-not-ready-", name(&vm)));
    herd.settled("marks", 1);
    let node = object(&format!("node {}", name(&vm)));
    assert_eq!(node["spec"]["providerID"], vm["providerId"]);
    for (key, value) in
        [("tier", "web"), ("node-role.kubernetes.io/worker", ""), ("topology.kubernetes.io/zone", "a")]
    {
        assert_eq!(node["metadata"]["labels"][key], value);
    }
    until("the token to go", || traces("marks-") == [format!("node {}", name(&vm))]);

    kubectl(&format!("label node {} theirs=kept", name(&vm)));
    herd.patch(
        "marks",
        json!({"labels": {"tier": null}, "taints": [{"key": "dedicated", "effect": "NoSchedule"}]}),
    );
    let node = eventually("the edit to reach the Node", || {
        Some(object(&format!("node {}", name(&vm))))
            .filter(|node| node["metadata"]["labels"]["tier"].is_null())
    });
    assert_eq!(node["metadata"]["labels"]["theirs"], "kept");
    assert!(node["spec"]["taints"].as_array().unwrap().iter().any(|taint| taint["key"] == "dedicated"));
    remove(&herd, "marks");
}

#[test]
fn a_missing_and_a_wrong_provider_id_each_have_their_failure() {
    for (group, id, code) in
        [("noid", json!(null), "ProviderIdMissing"), ("badid", json!("aws:///i-1"), "ProviderIdMismatch")]
    {
        let herd = herd("boot_time = '1h'", "[timeouts]\nbackoff = '10m'");
        herd.create(group, json!({"minSize": 1}));
        let vm = eventually("a VM to boot", || herd.list("/vms?phase=Booting").pop());
        apply(
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": vm["name"]}, "spec": {"providerID": id}}),
        );
        assert_eq!(herd.failed_vm(group)["failure"]["code"], code);
        remove(&herd, group);
    }
}

#[test]
fn a_foreign_node_cannot_be_deleted_through_a_group() {
    let herd = herd("", "");
    herd.create("ours", json!({}));
    apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "foreign"}}));
    let ask = || herd.send("POST", "/node-groups/ours/delete-nodes", json!({"nodes": ["foreign"]}));
    eventually("the Node to be seen", || Some(ask()).filter(|reply| reply.status != 404))
        .problem(409, "VmNotOwned");
    kubectl("delete node foreign");
}
