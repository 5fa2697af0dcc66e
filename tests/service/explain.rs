use crate::support::*;

const WEB: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  template:
    spec:
      containers:
        - name: main
          resources:
            limits: {cpu: 0.4, memory: 100Mi}
";

fn herd() -> Herd {
    let herd = Herd::simulated("");
    herd.create("workers", json!({"scaledBy": "pendingPods"}));
    herd.create("gpu", json!({"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}));
    herd
}

fn explain(herd: &Herd, query: &str, manifest: &str) -> Reply {
    herd.request("POST", &format!("/explain{query}")).body(manifest.to_owned()).reply()
}

#[test]
fn every_group_gets_a_verdict_and_nothing_changes() {
    let herd = herd();
    let reply = explain(&herd, "?verbose=true", WEB).ok();
    let refusal = json!({"group": "gpu", "fits": false, "type": "NotSchedulable", "predicate": "TaintToleration",
        "message": "the pod does not tolerate the taint gpu=yes:NoSchedule", "reasons": ["node(s) had untolerated taint(s)"],
        "debugInfo": "taints on node: gpu=yes:NoSchedule"});
    assert_eq!(reply["workloads"][0]["groups"], json!([refusal, {"group": "workers", "fits": true}]));
    assert_eq!((&reply["plan"], &reply["unplaced"]), (&json!([{"group": "workers", "add": 2}]), &json!(0)));
    assert!(!explain(&herd, "", WEB).text.contains("debugInfo"));
    assert_eq!(herd.target("workers"), 0);

    let many = explain(&herd, "", &WEB.replace("replicas: 3", "replicas: 25")).ok();
    assert_eq!(many["unplaced"], 5);
    assert_eq!(many["workloads"][0]["whyUnplaced"], "group workers fits, but it is at its maxSize of 10");
    let said = herd.cli("explain -f -", WEB).unwrap();
    assert!(
        said.contains("TaintToleration") && said.contains("This would add 2 nodes to group workers."),
        "{said}"
    );
}

#[test]
fn manifests_read_as_people_have_them() {
    let herd = herd();
    let object: Value = serde_saphyr::from_str(WEB).unwrap();
    let cron = json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"parallelism": 5, "completions": 3, "template": object["spec"]["template"]}}}});
    for manifest in [
        format!("\u{feff}# mine\n---\nkind: Service\nmetadata: {{name: web}}\n---\n{WEB}---\n")
            .replace('\n', "\r\n"),
        json!({"kind": "List", "items": [object]}).to_string(),
        cron.to_string(),
    ] {
        assert_eq!(explain(&herd, "", &manifest).ok()["plan"][0]["add"], 2, "{manifest}");
    }
}

#[test]
fn a_slip_that_would_change_the_answer_is_named() {
    let herd = herd();
    let inside = "spec.template.spec.containers[0]";
    for (right, wrong, field) in [
        ("100Mi", "100MB", format!("{inside}.resources.limits.memory")),
        ("limits:", "limit:", format!("{inside}.resources.limit")),
        ("resources:", "resource:", format!("{inside}.resource")),
        ("- name: main", "- name: main\n          tolerations: []", format!("{inside}.tolerations")),
        ("replicas: 3", "replicas: -3", "spec.replicas".into()),
        ("replicas: 3", "replicas: 4000000000", "spec.replicas".into()),
    ] {
        assert_eq!(explain(&herd, "", &WEB.replace(right, wrong)).faults(), [format!("{field} Invalid")]);
    }
    assert_eq!(explain(&herd, "", "kind: Service").faults(), ["kind Required"]);
    explain(&herd, "", "a: [").problem(400, "Malformed");
}

#[test]
fn an_empty_node_goes_unless_only_observed() {
    for observe_only in [true, false] {
        let herd = Herd::simulated(&format!("[autoscale]\nobserve_only = {observe_only}"));
        herd.create("idle", json!({"scaledBy": "pendingPods", "minSize": 1, "scaleDown": {"after": "1s"}}));
        herd.resize("idle", 2);
        until("a decision", || herd.has_event(if observe_only { "WouldScaleDown" } else { "ScaledDown" }));
        let left = 1 + usize::from(observe_only);
        herd.settled("idle", left);
        herd.holds_past_timer(1.5, "the size", || herd.target("idle") == left as u64);
        assert!(herd.page("/explain").contains("the group is at its minSize"));
        assert!(herd.cli("get kept-nodes", "").unwrap().contains("Minimum"));
    }
}
