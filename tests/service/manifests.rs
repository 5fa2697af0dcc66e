//! Files as charts and editors really write them get the right answer, or one that says what it cannot tell.

use crate::support::*;

fn herd() -> Herd {
    let herd = Herd::simulated("");
    herd.create("workers", json!({"machineType": "large", "scaledBy": "pendingPods"}));
    herd
}

fn explain(herd: &Herd, manifest: &str) -> Reply {
    herd.request("POST", "/explain").body(manifest.to_owned()).reply()
}

/// With these lines in its own spec and in its pod's.
fn workload(kind: &str, spec: &str, pod: &str) -> String {
    format!(
        "---\napiVersion: apps/v1\nkind: {kind}\nmetadata: {{name: web}}\nspec:\n  {spec}\n  template:\n    spec:\n      \
         containers: [{{name: main}}]\n      {pod}\n"
    )
}

#[test]
fn what_the_api_server_takes_gets_a_verdict() {
    let herd = herd();
    for manifest in [
        workload("Deployment", "", "volumes: [{name: a, configMap: {name: a, defaultMode: 0755}}]"),
        workload("Deployment", "replicas: 5\n  replicas: 1", "tolerations: [null]\n      affinity:"),
        "kind: Pod\nmetadata: {labels: {a: , b: 1e999}}\nspec: {containers: [{resources: {limits: {cpu: null}}}]}".into(),
        workload("Deployment", "", "") + "---\nkind: Secret\ndata: {key: !!binary /w==}\n" + &"---\nkind: ConfigMap\n".repeat(2000),
    ] {
        assert_eq!(explain(&herd, &manifest).ok()["workloads"][0]["pods"], 1, "{manifest}");
    }
    let joined = workload("Deployment", "", "") + "kind: Service\n";
    assert!(explain(&herd, &joined).problem(400, "Malformed").contains("line 11 has a second `kind`"));
}

#[test]
fn a_pasted_space_is_named_with_its_line() {
    let herd = herd();
    for (text, line) in
        [("name:\u{a0}a\nmaxSize: 1\n", 1), ("name: a\nrepair:\n\u{a0}\u{a0}enabled: false\n", 3)]
    {
        let said = herd.cli("apply -f -", text).unwrap_err();
        assert!(said.contains(&format!("line {line} has a no-break space (U+00A0)")), "{said}");
    }
    let pasted = workload("Deployment", "\u{a0}replicas: 3", "");
    assert!(explain(&herd, &pasted).problem(400, "Malformed").contains("line 6 has a no-break space"));
    let said = herd.cli("apply -f -", "name: a\nname: b").unwrap_err();
    assert!(said.contains("line 2") && !said.contains("Policy"), "{said}");
}

#[test]
fn a_group_takes_what_cloud_init_and_k3s_take() {
    let herd = herd();
    for more in [
        json!({"kubernetesVersion": "v1.34.3+k3s1"}),
        json!({"cloudInit": "write_files: [{path: /a, encoding: gzip, content: !!binary H4sI/w==}]\ntimezone: UTC\ntimezone: CET"}),
        json!({"cloudInit": "## template: jinja\n#cloud-config\nfqdn: {{ v1.local_hostname }}.lan"}),
        json!({"cloudInit": "Content-Type: multipart/mixed; boundary=a\n\n--a\n\n#!/bin/sh\ntrue\n--a--\n"}),
    ] {
        herd.send("POST", "/node-groups?dryRun=true", group("web", more)).ok();
    }
}

#[test]
fn a_key_at_the_wrong_depth_is_named() {
    let herd = herd();
    for (manifest, field) in [
        (workload("Deployment", "nodeSelector: {a: b}", ""), "spec.nodeSelector"),
        (workload("Deployment", "", "") + "    affinity: {nodeAffinity: {}}", "spec.template.affinity"),
        (workload("Deployment", "", "") + "replicas: 3", "replicas"),
        (workload("Deployment", "", "replicas: 3"), "spec.template.spec.replicas"),
        (workload("Deployment", "strategy: {replicas: 3}", ""), "spec.strategy.replicas"),
        (workload("Deployment", "replica: 3", ""), "spec.replica"),
        (workload("Job", "replicas: 3", ""), "spec.replicas"),
        ("kind: JobSet\nspec: {replicatedJobs: [{parallelism: 5, template: {spec: {template: {spec: {containers: [{}]}}}}}]}".into(), "spec.replicatedJobs[0].parallelism"),
    ] {
        assert_eq!(explain(&herd, &manifest).faults(), [format!("{field} Invalid")]);
    }
}

#[test]
fn an_operators_pods_are_counted_or_said_to_be_unknown() {
    let herd = herd();
    let pod = json!({"spec": {"containers": [{"name": "main"}]}});
    let custom = |kind: &str, spec: Value| json!({"apiVersion": "example.org/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
    let jobs =
        json!({"name": "part", "replicas": 2, "template": {"spec": {"parallelism": 3, "template": pod}}});
    let manifest = json!([
        custom("AutoscalingRunnerSet", json!({"minRunners": 5, "template": pod})),
        custom("JobSet", json!({"replicatedJobs": [jobs]})),
        custom("Function", json!({"template": pod, "nodeSelector": {"a": "b"}})),
        custom("Prometheus", json!({"replicas": 2})),
        custom("ServiceMonitor", json!({})),
    ]);
    let answer = explain(&herd, &manifest.to_string()).ok();
    assert_eq!([0, 1, 2].map(|index| answer["workloads"][index]["pods"].clone()), [5, 6, 1]);
    assert_eq!(
        (&answer["uncounted"], &answer["skipped"]),
        (&json!(["Prometheus/a"]), &json!(["ServiceMonitor/a"]))
    );
    let page = herd.submit("/explain", &herd.page("/explain"), &[("manifest", &manifest.to_string())]).text;
    assert!(page.contains("they make: Prometheus/a") && page.contains("spec.nodeSelector of Function/a"));
    let refused = explain(&herd, &workload("DaemonSet", "", "priorityClassName: none")).ok();
    assert!(text(&refused["notes"][0]).contains("there is no PriorityClass none"));
    let said = herd.cli("explain -f -", &manifest.to_string()).unwrap();
    assert!(
        said.contains("cannot tell how many pods Function/a") && said.contains("they make: Prometheus/a"),
        "{said}"
    );
}

#[test]
fn each_replica_has_its_own_claim_of_the_files_class() {
    let herd = herd();
    let claims = "volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: quick, accessModes: [ReadWriteOncePod]}}]";
    let set = workload("StatefulSet", &format!("replicas: 3\n  {claims}"), "");
    let class = |by: &str| {
        format!(
            "kind: StorageClass\nmetadata: {{name: quick}}\nprovisioner: {by}\nvolumeBindingMode: WaitForFirstConsumer\n"
        )
    };
    let volume =
        "---\nkind: PersistentVolume\nspec: {storageClassName: quick, accessModes: [ReadWriteOncePod]}\n";
    let lost = "---\nkind: PersistentVolumeClaim\nmetadata: {name: data-web-1}\nspec: {volumeName: gone}\n";
    for (before, unplaced, why) in [
        (class("csi.example.org"), 0, ""),
        (class("kubernetes.io/no-provisioner") + volume, 2, "serve only 1 more"),
        (
            class("kubernetes.io/no-provisioner") + volume + &set.replace("name: web", "name: db"),
            5,
            "serve only 1 more",
        ),
        (class("csi.example.org") + lost, 1, "claim data-web-1 is bound to volume gone"),
    ] {
        let answer = explain(&herd, &(before + &set)).ok();
        assert_eq!(answer["unplaced"], unplaced, "{answer}");
        assert!(answer["workloads"][0]["whyUnplaced"].as_str().unwrap_or_default().contains(why), "{answer}");
    }
}

#[test]
fn the_files_other_objects_shape_its_pods() {
    let herd = herd();
    let range =
        |item: &str| format!("kind: LimitRange\nmetadata: {{name: sizes}}\nspec: {{limits: [{{{item}}}]}}\n");
    let runtime = "kind: RuntimeClass\nmetadata: {name: vm}\nhandler: a\n";
    let scaler = "kind: HorizontalPodAutoscaler\nspec: {minReplicas: 4, scaleTargetRef: {kind: Deployment, name: web}}\n---\n";
    let agent =
        "kind: DaemonSet\nspec: {template: {spec: {containers: [{resources: {requests: {cpu: 2}}}]}}}\n---\n";
    let sized =
        |cpu: &str| format!("initContainers: [{{name: init, resources: {{requests: {{cpu: {cpu}}}}}}}]");
    for (before, pod, nodes, why) in [
        (range("type: Container, default: {cpu: 3}"), "", 3, ""),
        (format!("{scaler}{}", range("type: Container, max: {cpu: 3}")), "", 4, ""),
        (range("type: Container, default: {cpu: 1}"), &*sized("2"), 0, "more cpu than its limit of 1"),
        (range("type: Pod, min: {memory: 1Gi}"), "", 0, "the min, 1Gi, of LimitRange sizes"),
        (agent.into(), &sized("1"), 3, ""),
        (format!("{runtime}overhead: {{podFixed: {{cpu: 3}}}}\n"), "runtimeClassName: vm", 3, ""),
        (format!("{runtime}scheduling: {{nodeSelector: {{vm: a}}}}\n"), "runtimeClassName: vm", 0, "vm=a"),
        (String::new(), "runtimeClassName: vm", 0, "there is no RuntimeClass vm"),
        (
            "kind: PriorityClass\nmetadata: {name: low}\nvalue: -1e+06\n".into(),
            "priorityClassName: low",
            0,
            "adds no node",
        ),
        (String::new(), "priorityClassName: system-node-critical", 1, ""),
        (String::new(), "nodeName: that-one", 0, "that-one"),
    ] {
        let answer = explain(&herd, &(before + &workload("Deployment", "replicas: 3", pod))).ok();
        assert_eq!(answer["plan"][0]["add"].as_u64().unwrap_or(0), nodes, "{pod}: {answer}");
        assert!(answer["workloads"].to_string().contains(why), "{answer}");
    }
}

#[test]
fn nothing_counts_twice() {
    let herd = herd();
    let agent = "kind: DaemonSet\nspec: {template: {spec: {containers: [{ports: [{containerPort: 9, hostPort: 9}]}]}}}";
    assert_eq!(explain(&herd, agent).ok()["workloads"][0]["groups"][0]["fits"], true);
    let owned = "---\nkind: Pod\nmetadata: {ownerReferences: [{kind: Deployment, name: web}]}\nspec: {containers: [{}]}\n";
    let manifest =
        workload("Deployment", "replicas: 2", "") + owned + &workload("Deployment", "replicas: 3", "");
    let answer = explain(&herd, &manifest).ok();
    assert_eq!(
        (answer["workloads"].as_array().unwrap().len(), &answer["workloads"][0]["pods"]),
        (1, &json!(3))
    );
}

#[test]
fn what_the_plan_takes_for_granted_is_noted() {
    let herd = herd();
    let claim = "kind: PersistentVolumeClaim\nmetadata: {name: data}\nspec: {accessModes: [ReadWriteOnce]}\n";
    let volume = "volumes: [{name: a, persistentVolumeClaim: {claimName: data}}]";
    for (manifest, note) in [
        (workload("Job", "suspend: true", ""), "Job/web is suspended"),
        (claim.to_owned() + &workload("Deployment", "replicas: 2", volume), "share claim data"),
    ] {
        assert!(text(&explain(&herd, &manifest).ok()["notes"][0]).contains(note));
    }
    let range = "kind: LimitRange\nmetadata: {namespace: shop}\nspec: {limits: [{type: Container, default: {cpu: 9}}]}\n";
    let manifest = range.to_owned() + &workload("Deployment", "", "");
    let is_too_big = |words| herd.cli(words, &manifest).unwrap().contains("9000m");
    assert_eq!(["explain -f -", "explain -n shop -f -"].map(is_too_big), [false, true]);
}
