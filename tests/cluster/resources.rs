//! Groups that follow `NodeGroup` resources.

use crate::{
    herd, remove,
    support::{lab::*, lived_in::*, resources::*, *},
};

fn following() -> Herd {
    least_rights();
    install_definition();
    herd("", FOLLOWING)
}

fn message(resource: &Value) -> String {
    text(&condition(&resource["status"]["conditions"], "Ready")["message"])
}

fn follows(herd: &Herd, group: &str) -> bool {
    herd.get(&format!("/node-groups/{group}"))["status"]["resource"].is_object()
}

fn edit(name: &str, patch: Value) {
    kubectl(&format!("patch nodegroup {name} --type merge -p {patch}"));
}

/// Runs the shipped check as Argo CD does: in Lua 5.1, without the string library.
fn argo_health(resource: &Value) -> String {
    fn lua(value: &Value) -> String {
        let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
        match value {
            Value::Object(fields) => {
                table(fields.iter().map(|(key, it)| format!("[{key:?}]={}", lua(it))).collect())
            }
            Value::Array(items) => table(items.iter().map(lua).collect()),
            Value::Null => "nil".into(),
            scalar => scalar.to_string(),
        }
    }
    let patch: Value = serde_saphyr::from_str(include_str!("../../deploy/argocd-health.yaml")).unwrap();
    let check = text(&patch["data"]["resource.customizations.health.nodeherd.io_NodeGroup"]);
    let object = lua(
        &json!({"metadata": {"generation": resource["metadata"]["generation"]}, "status": resource["status"]}),
    );
    let program =
        format!("print(setfenv(function() {check} end, {{obj = {object}, ipairs = ipairs}})().status)");
    try_run("lua5.1", &["-"], &program).unwrap()
}

#[test]
fn a_refused_spec_says_why_and_the_last_good_one_stays() {
    let mut herd = following();
    apply(resource("git", json!({"minSize": 1})));
    assert_eq!(argo_health(&in_state("git", "Ready")), "Healthy");
    let vms = herd.machines();

    edit("git", json!({"spec": {"machineType": "smal", "zones": ["a", "b"], "maxSize": 4}}));
    let refused = in_state("git", "Invalid");
    assert!(message(&refused).starts_with("spec.machineType: there is no machine type `smal`"), "{refused}");
    assert!(message(&refused).contains("; spec.zones[1]: "));
    assert_eq!(condition(&refused["status"]["conditions"], "Stalled")["status"], "True");
    assert_eq!((argo_health(&refused).as_str(), &refused["status"]["ready"]), ("Degraded", &json!(1)));
    assert_eq!(herd.get("/node-groups/git")["maxSize"], 10);
    until("the events", || herd.has_event("ResourceRefused"));
    assert!(kubectl("describe nodegroup git").contains("Warning  Invalid"));

    // Neither a restart nor rest writes anything.
    let writes = writes_to_resources();
    herd.stop();
    herd.run();
    herd.holds_past_timer(2.0, "nothing is written", || herd.events("ResourceRefused").len() == 1);
    assert_eq!(writes_to_resources(), writes);

    herd.configure(&format!("{}{}{}{FOLLOWING}", cluster(), sim_zone("a", ""), sim_zone("b", "")));
    edit("git", json!({"spec": {"machineType": "small"}}));
    until("one fault to be left", || !message(&in_state("git", "Invalid")).contains("machineType"));
    herd.post("/config/reload");
    in_state("git", "Ready");
    assert_eq!(herd.machines(), vms);

    for (method, body) in
        [("PUT", group("git", json!({}))), ("PATCH", json!({"maxSize": 9})), ("DELETE", json!({}))]
    {
        let detail = herd.send(method, "/node-groups/git", body).problem(409, "WrongPhase");
        assert!(detail.contains("nodegroups.nodeherd.io/git"), "{detail}");
    }
    let page = herd.page("/groups/git");
    assert!(
        page.contains("nodegroups.nodeherd.io/git")
            && !page.contains("git/edit")
            && page.contains("git/pause")
    );
    herd.post("/node-groups/git/pause");
    until("the pause to show", || argo_health(&object("nodegroup git")) == "Suspended");
    herd.post("/node-groups/git/resume");
    herd.send("POST", "/node-groups/git/roll", json!({"all": true})).ok();
    herd.vm_in_phase(&vms[0], "Deleted");
    let other = json!([group("other", json!({}))]).to_string();
    assert!(!herd.cli("apply --prune -f -", &other).unwrap().contains("git"));
    kubectl("delete nodegroup git");
    remove(&herd, "other");
    assert_eq!(traces("git-"), [""; 0]);
}

#[test]
fn replicas_act_when_they_change_and_never_fight_another_caller() {
    let herd = following();
    let declared = resource("sized", json!({"replicas": 2}));
    apply(declared.clone());
    herd.settled("sized", 2);
    herd.resize("sized", 3);
    until("the status to follow", || object("nodegroup sized")["status"]["ready"] == 3);
    apply(declared);
    edit("sized", json!({"spec": {"maxSize": 5}}));
    let edited = in_state("sized", "Ready");
    assert_eq!((&edited["spec"]["replicas"], herd.target("sized")), (&json!(2), 3));

    // Once `kubectl scale` has written the field, the same command must work again.
    kubectl("scale nodegroup sized --replicas 1");
    herd.settled("sized", 1);
    herd.resize("sized", 2);
    until("the field to follow", || object("nodegroup sized")["spec"]["replicas"] == 2);
    in_state("sized", "Ready");
    kubectl("scale nodegroup sized --replicas 1");
    herd.settled("sized", 1);

    kubectl("scale nodegroup sized --replicas 6");
    assert_eq!(
        message(&in_state("sized", "Invalid")),
        "spec.replicas: the size would be 6, above the group's maxSize of 5"
    );
    kubectl("delete nodegroup sized");
    assert_eq!(herd.machines(), [""; 0]);
}

#[test]
fn an_export_takes_its_group_over_and_nothing_but_its_deletion_costs_a_vm() {
    let mut herd = following();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"user-data": "password: hunter2"},
        "metadata": {"name": "users", "namespace": "kube-system"}});
    herd.create("old", json!({"minSize": 2, "cloudInit": "password: hunter2", "kubernetesVersion": "1.30",
        "labels": {"a": "yes", "b": "1.30", "c": "", "on": "010", "y": "n", "d": "1e3", "e": "2026-01-02", "f": "1_000"}, "maxSurge": "50%"}));
    let (vms, before) = (names(&herd.settled("old", 2)), herd.get("/node-groups/old"));
    let is_untouched = |herd: &Herd| herd.machines() == vms && herd.events("Launching").len() == 2;

    apply(resource("old", json!({"minSize": 2})));
    assert!(message(&in_state("old", "TakeoverRefused")).contains("would replace or remove 2 VMs"));
    kubectl("delete nodegroup old");
    let export = herd.cli("get groups -o crd", "").unwrap();
    let take_over = |herd: &Herd| {
        try_run("kubectl", &["apply", "-f", "-"], &export).unwrap();
        until("the takeover", || follows(herd, "old"));
    };
    take_over(&herd);
    assert_eq!(herd.get("/node-groups/old")["labels"], before["labels"]);

    edit(
        "old",
        json!({"spec": {"cloudInit": null, "cloudInitSecret": {"name": "users", "key": "user-data"}}}),
    );
    apply(secret);
    assert!(message(&in_state("old", "SecretUnusable")).contains("with the label nodeherd.io/cloud-init"));
    kubectl("-n kube-system label secret users nodeherd.io/cloud-init=true");
    in_state("old", "Ready");
    kubectl("-n kube-system delete secret users");
    in_state("old", "SecretUnusable");

    kubectl("delete crd nodegroups.nodeherd.io");
    assert!(!follows(&herd, "old") && is_untouched(&herd));
    assert!(!herd.cli("get groups -o crd", "").unwrap().contains("hunter2"));
    let trouble = |herd: &Herd| condition(&herd.get("/cluster")["conditions"], "ResourcesFollowed");
    until("it to miss the definition", || trouble(&herd)["reason"] == "NoCustomResourceDefinition");
    assert!(herd.cli("doctor", "").unwrap_err().contains("is not installed"));
    install_definition();
    take_over(&herd);

    // A listing that fails, and then one that is empty.
    herd.stop();
    kubectl("delete clusterrolebinding nodeherd-node-groups");
    kubectl("delete nodegroup old --wait=false");
    edit("old", json!({"metadata": {"finalizers": null}}));
    herd.run();
    until("it to be refused", || trouble(&herd)["reason"] == "Failed");
    assert!(follows(&herd, "old"));
    install_definition();
    until("the release", || !follows(&herd, "old"));

    take_over(&herd);
    kubectl("annotate nodegroup old nodeherd.io/keep-group=true");
    kubectl("delete nodegroup old");
    take_over(&herd);
    herd.stop();
    herd.configure(&format!("{}{}", cluster(), sim_zone("a", "")));
    herd.run();
    assert!(!follows(&herd, "old") && is_untouched(&herd));
    edit("old", json!({"metadata": {"finalizers": null}}));
    kubectl("delete nodegroup old");
    remove(&herd, "old");
}

#[test]
fn a_deletion_waits_for_a_local_volume_and_can_be_called_off() {
    let (_cluster, herd) = (LivedIn::start(), following());
    apply(resource("data", json!({"minSize": 1})));
    herd.settled("data", 1);
    let node = database("db", "data", 1).remove(0);
    let prune = herd.cli("diff --prune -f -", &resource("new", json!({})).to_string()).unwrap_err();
    assert!(prune.contains("group data: would be deleted") && prune.contains("waits on"), "{prune}");

    kubectl("delete nodegroup data --wait=false");
    until("the status to name the claim", || message(&in_state("data", "Deleting")).contains("db-0"));
    herd.post(&format!("/vms/{node}/keep"));
    kubectl("wait --for delete nodegroup/data");
    assert_eq!((names(&herd.settled("data", 1)), running_on("db")), (vec![node.clone()], vec![node]));
    remove(&herd, "data");
}

#[test]
fn a_deletion_that_nodeherd_did_not_watch_releases_the_group() {
    let mut herd = following();
    apply(resource("orphaned", json!({"minSize": 1})));
    let vm = name(&herd.settled("orphaned", 1)[0]);
    herd.stop();
    kubectl("delete nodegroup orphaned --cascade=orphan --wait=false");
    // The garbage collector may take half a minute to learn of a new kind.
    edit("orphaned", json!({"metadata": {"finalizers": ["nodeherd.io/drain"]}}));
    herd.run();
    kubectl("wait --for delete nodegroup/orphaned");
    assert_eq!(herd.machines(), [vm]);
    assert!(!follows(&herd, "orphaned") && herd.has_event("GroupReleased"));
    remove(&herd, "orphaned");
}

#[test]
fn deleting_every_resource_at_once_takes_no_node_that_a_pod_needs() {
    let (_cluster, herd) = (LivedIn::start(), following());
    let mut nodes = Vec::new();
    for group in ["left", "right", "idle", "movable"] {
        apply(resource(group, json!({"minSize": 1})));
        nodes.push(name(&eventually("a node", || {
            herd.list(&format!("/vms?group={group}&phase=Ready")).pop()
        })));
    }
    let [left, right, idle, movable] = <[_; 4]>::try_from(nodes).unwrap();
    let run = |app: &str, node: &str, cpu: &str| {
        let terms = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}]);
        let wish = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": terms[0]}]});
        apply(sized(
            "Deployment",
            app,
            "",
            cpu,
            json!({"spec": {"nodeSelector": null, "affinity": {"nodeAffinity": wish}}}),
        ));
        // A wish does not wait for a new node, which the scheduler may still take for tainted.
        until("the pod to run where it wishes", || {
            let is_there = await_pods(app, 1) == [node];
            if !is_there {
                kubectl(&format!("delete pods -l app={app} --force"));
            }
            is_there
        });
    };
    run("one", &left, "400m");
    run("two", &right, "400m");
    run("small", &movable, "100m");
    // Only the smallest pod has room on the one node that stays.
    let staying = crate::nodes_of(&herd, "staying", 1, json!({})).remove(0);
    run("large", &staying, "800m");

    kubectl("delete nodegroup left right idle movable --wait=false");
    kubectl("wait --for delete nodegroup/idle nodegroup/movable --timeout 3m");
    assert!([&idle, &movable].iter().all(|vm| !herd.machines().contains(vm)));
    assert_eq!([running_on("one"), running_on("two")], [[&*left], [&*right]]);
    assert!(!is_cordoned(&left) && !is_cordoned(&right));
    assert!(message(&in_state("left", "Deleting")).contains("nodeherd.io/confirm-delete=true"));

    kubectl("annotate nodegroup left nodeherd.io/confirm-delete=true");
    kubectl("annotate nodegroup right nodeherd.io/keep-group=true");
    kubectl("wait --for delete nodegroup/left nodegroup/right --timeout 3m");
    assert_eq!((names(&herd.settled("right", 1)), herd.target("right")), (vec![right], 1));
    assert!(!herd.machines().contains(&left));
    herd.request("DELETE", "/node-groups/staying").reply().ok();
    remove(&herd, "right");
}
