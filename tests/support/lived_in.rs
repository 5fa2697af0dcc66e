//! Makes the lab's cluster one that people use: local volumes, Jobs, runners, agents, and add-ons that change new nodes.

use std::{
    collections::HashSet,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Value, json, lab::*, text, until};

/// A group with this startup taint takes no pod until the add-on has seen its node, as with a network plugin.
const GATE: &str = "lab.local/add-on";
const OWNER_KINDS: [&str; 2] = ["Runner", "InstanceManager"];

pub fn gate() -> Value {
    json!([{"key": GATE, "effect": "NoSchedule"}])
}

/// Runs the add-ons until it is dropped, and then takes all of its workloads away.
pub struct LivedIn(Option<(Sender<()>, JoinHandle<()>)>);

impl LivedIn {
    pub fn start() -> Self {
        Self::with_add_on(|_| {})
    }

    /// `add_on` gets the name of each new Node, once.
    pub fn with_add_on(add_on: impl Fn(&str) + Send + 'static) -> Self {
        let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "local-path"},
            "provisioner": "lab.local/local-path", "volumeBindingMode": "WaitForFirstConsumer"});
        apply_all(OWNER_KINDS.map(custom_kind).into_iter().chain([class]));
        kubectl("wait --for condition=Established crd --all");
        let (stop, stopped) = mpsc::channel();
        let controllers = thread::spawn(move || {
            let mut seen = HashSet::new();
            while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                // Some tests stop the API server.
                let list = |kind: &str| {
                    let listing = try_read(&format!("/api/v1/{kind}")).unwrap_or_default();
                    listing["items"].as_array().cloned().unwrap_or_default()
                };
                for node in list("nodes") {
                    let name = text(&node["metadata"]["name"]);
                    if seen.insert(text(&node["metadata"]["uid"])) {
                        add_on(&name);
                        if node["spec"]["taints"].to_string().contains(GATE) {
                            try_run("kubectl", &["taint", "node", &name, &format!("{GATE}-")], "").ok();
                        }
                    }
                }
                for claim in list("namespaces/default/persistentvolumeclaims") {
                    let (metadata, uid) = (&claim["metadata"], text(&claim["metadata"]["uid"]));
                    let node = metadata["annotations"]["volume.kubernetes.io/selected-node"].as_str();
                    if let Some(node) = node.filter(|_| seen.insert(uid.clone())) {
                        provision(&text(&metadata["name"]), &uid, node);
                    }
                }
            }
        });
        Self(Some((stop, controllers)))
    }
}

impl Drop for LivedIn {
    fn drop(&mut self) {
        let (stop, controllers) = self.0.take().unwrap();
        drop(stop);
        let ended = controllers.join();
        kubectl(
            "delete deployments,replicasets,statefulsets,daemonsets,cronjobs,jobs,pdb,runners,instancemanagers --all",
        );
        kubectl("delete pvc,pv --all --wait=false");
        until("the workloads to go", || {
            kubectl("delete pods --all --force --wait=false");
            kubectl("get pods,pvc,pv -o name").is_empty()
        });
        // The next test's installation has the same name, and would recall these volumes.
        kubectl("delete configmap nodeherd-data -n kube-system --ignore-not-found");
        if !thread::panicking() {
            ended.expect("an add-on failed");
        }
    }
}

pub fn apply_all(items: impl IntoIterator<Item = Value>) {
    apply(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)}));
}

fn custom_kind(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.lab.local")},
        "spec": {"group": "lab.local", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}})
}

/// As k3s's provisioner does, for the node that the scheduler has picked.
fn provision(claim: &str, uid: &str, node: &str) {
    let mut volume = volume(&format!("pvc-{uid}"), "kubernetes.io/hostname", node);
    let source = if claim.ends_with("-0") { "hostPath" } else { "local" };
    volume["spec"][source] = json!({"path": format!("/var/lib/storage/{claim}")});
    volume["spec"]["claimRef"] = json!({"namespace": "default", "name": claim, "uid": uid});
    volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "lab.local/local-path"});
    apply(volume);
}

/// Without a source. Nodes with this label can reach it.
pub fn volume(name: &str, key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local-path",
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
}

pub fn claim_spec() -> Value {
    json!({"storageClassName": "local-path", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// A workload whose pods each ask for this much CPU. `more` is merged into their template.
pub fn sized(kind: &str, app: &str, group: &str, cpu: &str, more: Value) -> Value {
    let mut workload = workload(kind, app, group);
    let template = &mut workload["spec"]["template"];
    template["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    json_patch::merge(template, &more);
    workload
}

/// Gives the nodes once its `count` pods run, in the order of their names.
pub fn await_pods(app: &str, count: usize) -> Vec<String> {
    super::eventually(&format!("{count} pods of {app}"), || {
        Some(running_on(app)).filter(|nodes| nodes.len() == count)
    })
}

/// A StatefulSet with one pod on each small node. Their claims are `data-APP-0` and so on.
pub fn database(app: &str, group: &str, replicas: usize) -> Vec<String> {
    let mut set = sized("StatefulSet", app, group, "600m", json!({}));
    let claims = json!([{"metadata": {"name": "data"}, "spec": claim_spec()}]);
    let spec =
        json!({"replicas": replicas, "podManagementPolicy": "Parallel", "volumeClaimTemplates": claims});
    json_patch::merge(&mut set["spec"], &spec);
    apply(set);
    await_pods(app, replicas)
}

/// One lost pod fails it.
pub fn job(app: &str, group: &str, pods: usize, cpu: &str) {
    let mut job = sized("Job", app, group, cpu, json!({"spec": {"restartPolicy": "Never"}}));
    let patch = json!({"apiVersion": "batch/v1",
        "spec": {"selector": null, "parallelism": pods, "completions": pods, "backoffLimit": 0}});
    json_patch::merge(&mut job, &patch);
    apply(job);
}

/// A pod that belongs to a custom resource. `more` is merged into it.
pub fn owned_pod(kind: &str, name: &str, app: &str, group: &str, more: Value) {
    apply(json!({"apiVersion": "lab.local/v1", "kind": kind, "metadata": {"name": name}}));
    let uid = object(&format!("{kind} {name}"))["metadata"]["uid"].clone();
    let mut pod = sized("Pod", app, group, "100m", more)["spec"]["template"].take();
    let owner =
        json!({"apiVersion": "lab.local/v1", "kind": kind, "name": name, "uid": uid, "controller": true});
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "ownerReferences": [owner]}}),
    );
    apply(pod);
}

/// A CI runner, as Actions Runner Controller makes them. Gives its node.
pub fn runner(name: &str, group: &str) -> String {
    owned_pod("Runner", name, name, group, json!({"spec": {"restartPolicy": "Never"}}));
    await_pods(name, 1).remove(0)
}

/// Does what the kubelet does when a pod's work is done.
pub fn finish(pod: &str) {
    kubectl(&format!(
        "patch pod {pod} --subresource=status -p {}",
        json!({"status": {"phase": "Succeeded"}})
    ));
}

pub fn pod_names(app: &str) -> Vec<String> {
    pods_of(app).iter().map(|pod| text(&pod["metadata"]["name"])).collect()
}
