//! The Helm chart. No node runs its pod, so the test starts nodeherd with the pod's files and service account.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::{lab::*, resources::*, *};

fn helm(words: &str, values: &Value) -> Result<String, String> {
    let program = std::env::var("NODEHERD_HELM").expect("this test needs Helm; run scripts/test");
    let words = words.replace("CHART", &format!("{ROOT}/deploy/chart --values -"));
    try_run(&program, &words.split(' ').collect::<Vec<_>>(), &values.to_string())
}

fn values(more: Value) -> Value {
    let mut values = json!({"image": {"repository": "lab.local/nodeherd"}, "config": {
        "machine_types": {"small": {"cpus": 1, "memory": "1Gi", "disk": "4Gi", "price_per_hour": 0.5}},
        "zones": {"a": {"provider": "sim", "poll_interval": "50ms", "boot_time": "50ms"}},
        "bootstrap": {"pre_join": "echo \"<a>\" 'é' \\\n\ttrue"},
    }});
    json_patch::merge(&mut values, &more);
    values
}

fn prepare_pod() -> Herd {
    let mut herd = Herd::prepare("");
    let pod = [
        ("KUBERNETES_SERVICE_HOST", "192.168.122.1"),
        ("KUBERNETES_SERVICE_PORT", "6443"),
        ("KUBECONFIG", ""),
    ];
    herd.environment.extend(pod.map(|(name, value)| (name.into(), value.into())));
    herd
}

fn start_as_pod(herd: &mut Herd) {
    mount_files(herd);
    herd.run();
}

fn mount_files(herd: &Herd) {
    let account = std::path::Path::new("/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(account).unwrap();
    fs::write(account.join("token"), kubectl("-n herd create token my-nodeherd")).unwrap();
    fs::write(account.join("namespace"), "herd").unwrap();
    fs::copy(dir().join("kubernetes/pki/ca.crt"), account.join("ca.crt")).unwrap();
    for (name, content) in object("-n herd secret my-nodeherd-files")["data"].as_object().unwrap() {
        fs::write(herd.path(name), STANDARD.decode(text(content)).unwrap()).unwrap();
    }
}

#[test]
fn helm_installs_upgrades_and_uninstalls_and_the_vms_outlive_it() {
    kubectl("delete crd nodegroups.nodeherd.io --ignore-not-found");
    let mut herd = prepare_pod();
    let mut values = values(
        json!({"config": {"data_dir": herd.path("data"), "cluster": {"sim_kubeconfig": dir().join("kubeconfig")}}}),
    );
    values["config"]["zones"]["a"]["dir"] = json!(herd.path("data/sim/a"));
    kubectl("create namespace herd");
    kubectl("label namespace herd pod-security.kubernetes.io/enforce=restricted");
    helm("lint --strict CHART", &values).unwrap();
    helm("install my CHART -n herd", &values).unwrap();
    until("the pod to be admitted", || objects("-n herd pods").len() == 1);
    start_as_pod(&mut herd);

    apply(resource("helmed", json!({"minSize": 1})));
    kubectl("wait --for condition=Ready nodegroup/helmed");
    kubectl("scale nodegroup helmed --replicas 2");
    kubectl("wait --for condition=Ready nodegroup/helmed");
    let table = kubectl("get ng");
    let cells: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        cells[..15].join(" "),
        "NAME READY NODES TARGET MAX TYPE STATE AGE helmed True 2 2 10 small Ready"
    );
    assert!(kubectl("explain nodegroup.spec.repair.after").contains("How long a node may stay NotReady"));
    let vms = herd.machines();

    values["config"]["machine_types"]["large"] = json!({"cpus": 4, "memory": "4Gi", "disk": "8Gi"});
    helm("upgrade my CHART -n herd", &values).unwrap();
    assert_eq!(object("-n herd deployment my-nodeherd")["metadata"]["generation"], 2);
    herd.stop();
    start_as_pod(&mut herd);
    assert_eq!(herd.list("/machine-types").len(), 2);

    // Helm waits by kstatus, as Flux does.
    let chart = herd.path("groups");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: groups, version: 1.0.0}").unwrap();
    let release = |more: Value, timeout: &str| {
        fs::write(chart.join("templates/group.yaml"), resource("waited", more).to_string()).unwrap();
        helm(
            &format!("upgrade --install groups {} -n herd --wait --timeout {timeout}", chart.display()),
            &json!({}),
        )
    };
    release(json!({"minSize": 1}), "3m").unwrap();
    assert_eq!(herd.get("/node-groups/waited")["status"]["ready"], 1);
    let failure = release(json!({"machineType": "tiny"}), "5s").unwrap_err();
    assert!(failure.contains("NodeGroup") && failure.contains("waited"), "{failure}");
    helm("uninstall groups -n herd --wait", &json!({})).unwrap();

    helm("uninstall my -n herd", &json!({})).unwrap();
    herd.holds_in_outage(2.0, "the VMs stay", || herd.machines() == vms);
    herd.stop();
    assert_eq!(kubectl("-n herd get pvc,nodegroups -o name").lines().count(), 2);
    helm("install my CHART -n herd", &values).unwrap();
    start_as_pod(&mut herd);
    assert_eq!(names(&herd.settled("helmed", 2)), vms);
    move_to_two_replicas(&mut herd, &mut values);
    assert_eq!(herd.machines(), vms);
    kubectl("delete nodegroup helmed");
    assert_eq!((herd.machines(), traces("helmed-")), (vec![], vec![]));
    herd.stop();
    helm("uninstall my -n herd", &json!({})).unwrap();
    kubectl("delete crd/nodegroups.nodeherd.io namespace/herd --wait=false");
    kubectl("wait --for delete crd/nodegroups.nodeherd.io");
    until("the pod to go", || objects("-n herd pods").is_empty());
}

/// Leaves `herd` as the leader, after a change of leader each way.
fn move_to_two_replicas(herd: &mut Herd, values: &mut Value) {
    let secrets = json!({"database": {"urlSecret": {"name": "db"}}, "adminTokenSecret": {"name": "admin"}});
    json_patch::merge(values, &secrets);
    assert!(helm("upgrade my CHART -n herd", values).unwrap_err().contains("database.migrateTo=postgres"));
    helm("upgrade my CHART -n herd --set database.migrateTo=postgres", values).unwrap();
    let pod = object("-n herd deployment my-nodeherd")["spec"]["template"]["spec"].take();
    let words: Vec<_> = pod["initContainers"][0]["args"].as_array().unwrap().iter().map(text).collect();
    let url = postgres::SHARED.new_database();
    herd.stop();
    herd.use_database(&url);
    herd.cli(&words.join(" ").replace("/etc/nodeherd/", ""), "").unwrap();

    values["replicas"] = 2.into();
    helm("upgrade my CHART -n herd", values).unwrap();
    // No pod becomes ready, so the rollout keeps an old one. Any two stay as they are.
    let has_rolled = || object("-n herd deployment my-nodeherd")["status"]["replicas"] == 3;
    until("the rollout to stall", has_rolled);
    let pods = objects("-n herd pods");
    let pods: Vec<_> = pods.iter().map(|pod| text(&pod["metadata"]["name"])).collect();
    let selector = object("-n herd service my-nodeherd")["spec"]["selector"].take();
    let selector = selector.as_object().unwrap().iter().map(|(key, value)| format!("{key}={}", text(value)));
    let query = format!("-n herd get pods -o name -l {}", selector.collect::<Vec<_>>().join(","));
    let mut standby = prepare_pod();
    standby.use_database(&url);
    mount_files(&standby);
    // Each pod has its own volume and its own address, and both reach one zone.
    let (file, data) = (standby.path("nodeherd.toml"), herd.path("data").display().to_string());
    let own =
        fs::read_to_string(&file).unwrap().replace(&format!("{data:?}"), "'data'").replace(":8080", ":8090");
    fs::write(file, own).unwrap();
    for (herd, pod) in [&mut *herd, &mut standby].into_iter().zip(&pods) {
        herd.environment.push(("NODEHERD_POD_NAME".into(), pod.clone()));
    }
    start_as_pod(herd);
    standby.stand_by();
    let await_leader = |pod: &str| until("the Service to follow", || kubectl(&query) == format!("pod/{pod}"));
    await_leader(&pods[0]);
    herd.stop();
    await_leader(&pods[1]);
    herd.stand_by();
    standby.stop();
    await_leader(&pods[0]);
}

fn rendered(more: Value) -> Result<Vec<Value>, String> {
    Ok(serde_saphyr::from_multiple(&helm("template nodeherd CHART", &values(more))?).unwrap())
}

#[test]
fn no_value_puts_the_pod_on_a_managed_node_and_the_options_render() {
    let rack =
        |name: &str| json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [name]}]});
    let named = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["one"]}]});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let all = rendered(json!({
        "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [rack("a"), rack("b"), named]}}},
        "config": {"guest": {"listen": "0.0.0.0:8081", "url": "http://10.0.0.9:8081"}},
        "existingSecrets": ["proxmox"], "adminTokenSecret": {"name": "admin"}, "files": {"cloud.yaml": "a: 1"},
        "ingress": {"enabled": true, "host": "nodeherd.example.com", "tlsSecret": "tls"},
        "serviceMonitor": {"enabled": true, "tokenSecret": {"name": "viewer"}}, "prometheusRule": {"enabled": true},
    }))
    .unwrap();
    let spec = |kind: &str| &all.iter().find(|object| object["kind"] == kind).unwrap()["spec"];
    let pod = &spec("Deployment")["template"]["spec"];
    let terms = pod["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"].as_array().unwrap();
    let unmanaged = json!({"key": "nodeherd.io/group", "operator": "DoesNotExist"});
    assert_eq!(
        terms.iter().filter(|it| it["matchExpressions"].as_array().unwrap().contains(&unmanaged)).count(),
        3
    );
    assert_eq!(spec("Service")["ports"][0], json!({"name": "guest", "port": 8081}));
    assert_eq!(pod["volumes"][0]["projected"]["sources"][1]["secret"]["name"], "proxmox");
    assert_eq!(spec("PrometheusRule")["groups"][0]["rules"][0]["alert"], "NodeherdDown");
    assert_eq!(spec("ServiceMonitor")["endpoints"][0]["authorization"]["credentials"]["name"], "viewer");
    let built_in =
        all.iter().filter(|it| ["Deployment", "Service", "Ingress", "Secret"].contains(&&*text(&it["kind"])));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(built_in)});
    try_run("kubectl", &["apply", "--dry-run=server", "-f", "-"], &list.to_string()).unwrap();

    for (more, cause) in [
        (json!({"image": null}), "image.repository is required"),
        (json!({"config": {"zones": null}}), "config.zones is required"),
        (json!({"config": {"listen": "127.0.0.1:8080"}}), "listen"),
        (json!({"ingres": {}}), "ingres"),
        (json!({"replicas": 2}), "more than one needs database.urlSecret"),
        (json!({"database": {"urlSecret": {"name": "db"}}}), "adminTokenSecret.name is required"),
    ] {
        let error = rendered(more).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
