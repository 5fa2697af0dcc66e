//! How nodes leave: no departure kills work or a service, and each does what was said of it.

mod hooks;
mod machines;
mod services;
mod words;
mod work;

use crate::support::{lab::*, lived_in::*, *};

/// Kubernetes' own record of each change to a collection, so that no brief state is missed between two looks.
struct History {
    path: &'static str,
    version: String,
}

impl History {
    fn of_nodes() -> Self {
        Self::of("/api/v1/nodes")
    }

    fn of(path: &'static str) -> Self {
        let list: Value = serde_json::from_str(&kubectl(&format!("get --raw {path}"))).unwrap();
        Self { path, version: text(&list["metadata"]["resourceVersion"]) }
    }

    /// Each state that an object has had since, in order, and whether that was its end.
    fn changes(&self) -> Vec<(Value, bool)> {
        let Self { path, version } = self;
        let lines =
            kubectl(&format!("get --raw {path}?watch=true&timeoutSeconds=1&resourceVersion={version}"));
        let change = |line: &str| {
            let mut change: Value = serde_json::from_str(line).unwrap();
            assert_ne!(change["type"], "ERROR", "{change}");
            (change["object"].take(), change["type"] == "DELETED")
        };
        lines.lines().map(change).collect()
    }

    fn most_cordoned_at_once(&self) -> usize {
        let mut cordoned = std::collections::HashSet::new();
        let count_after = |(node, is_deleted): (Value, bool)| {
            if node["spec"]["unschedulable"] == true && !is_deleted {
                cordoned.insert(name(&node["metadata"]));
            } else {
                cordoned.remove(&name(&node["metadata"]));
            }
            cordoned.len()
        };
        self.changes().into_iter().map(count_after).max().unwrap_or(0)
    }
}

fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().is_some_and(|taints| taints.iter().any(|taint| taint["key"] == key))
}

/// The cause that the Node is annotated with.
fn leaving(name: &str) -> Value {
    node(name)["metadata"]["annotations"]["nodeherd.io/leaving"].take()
}

/// A simulated machine, as its zone has it.
fn is_running(herd: &Herd, vm: &Value) -> bool {
    let file = std::fs::read(herd.machine_file(vm));
    file.is_ok_and(|bytes| serde_json::from_slice::<Value>(&bytes).unwrap()["power"] == "Running")
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

/// Ends the Job's pods, and fails if the Job has lost any.
fn complete(app: &str) {
    pod_names(app).iter().for_each(|pod| finish(pod));
    until("the Job to complete", || {
        let status = object(&format!("job {app}"))["status"].take();
        assert!(status["failed"].is_null(), "Job {app} has lost a pod: {status}");
        condition(status.get("conditions").unwrap_or(&json!([])), "Complete")["status"] == "True"
    });
}

/// A Deployment. Gives its nodes once all replicas are available, which takes each `seconds`.
fn replicas(app: &str, group: &str, count: usize, cpu: &str, seconds: u32) -> Vec<String> {
    let mut deployment = sized("Deployment", app, group, cpu, json!({}));
    json_patch::merge(&mut deployment["spec"], &json!({"replicas": count, "minReadySeconds": seconds}));
    apply(deployment);
    until(&format!("{count} available replicas of {app}"), || {
        object(&format!("deployment {app}"))["status"]["availableReplicas"] == count
    });
    sorted(running_on(app))
}

/// Deletes every group, and checks that the cluster holds nothing of them.
fn remove_all(herd: &Herd) {
    let groups = names(&herd.list("/node-groups"));
    for group in &groups {
        herd.request("DELETE", &format!("/node-groups/{group}?force=true")).reply().ok();
    }
    until("the groups to go", || herd.list("/node-groups").is_empty());
    groups.iter().for_each(|group| assert_eq!(traces(&format!("{group}-")), [""; 0]));
}
