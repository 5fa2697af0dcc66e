//! The lab's cluster and libvirt host, seen through kubectl and virsh rather than through nodeherd.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use kube::Client;
use tokio::runtime::Runtime;

use super::{Value, json, text};

/// For the stock image. With no registry and no CNI DaemonSet in the lab, `pre_join` stands in for both.
pub const STOCK_BOOTSTRAP: &str = r#"
[bootstrap]
packages_url = "http://192.168.122.1:8090/k8s/core:/stable:/v{minor}/deb/"
pre_join = "curl -fsS --create-dirs -o /etc/cni/net.d/10-lab.conflist http://192.168.122.1:8090/cni.conflist"
"#;

const MARKER: &str = "/run/nodeherd-lab";

/// Fails outside a lab, so that no test can reach a real cluster or host.
pub fn dir() -> PathBuf {
    std::fs::read_to_string(MARKER).expect("this test needs the lab; run scripts/test").trim().into()
}

/// The Nodes of a failed test would pause the next one's installation. With VMs, two tests share the cluster.
pub fn clear_after_failure() {
    if Path::new(MARKER).exists() && !has_vms() {
        try_run("kubectl", &["delete", "nodes", "--all"], "").ok();
    }
}

pub fn has_vms() -> bool {
    std::env::var_os("NODEHERD_LAB_DIR").is_some_and(|dir| PathBuf::from(dir).join("node").exists())
}

/// As [`least_rights`], for zones of simulated machines.
pub fn cluster() -> String {
    format!("{}sim_kubeconfig = '{}'\n", least_rights(), dir().join("kubeconfig").display())
}

pub fn try_run(program: &str, args: &[&str], input: &str) -> Result<String, String> {
    dir();
    let mut command = Command::new(program);
    let mut child = command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let read = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(read(&output.stdout)) } else { Err(read(&output.stderr)) }
}

#[track_caller]
fn run(program: &str, words: &str) -> String {
    try_run(program, &words.split(' ').collect::<Vec<_>>(), "")
        .unwrap_or_else(|error| panic!("{program} {words}: {error}"))
}

#[track_caller]
pub fn kubectl(words: &str) -> String {
    run("kubectl", words)
}

/// Asks the API server directly. This is for what is polled, as each start of kubectl costs much processor time.
pub fn try_read(path: &str) -> Result<Value, String> {
    static API: LazyLock<(Runtime, Client)> = LazyLock::new(|| {
        dir();
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(Client::try_default()).unwrap();
        (runtime, client)
    });
    let (runtime, client) = &*API;
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    runtime.block_on(client.request(request)).map_err(|error| error.to_string())
}

#[track_caller]
pub fn read(path: &str) -> Value {
    try_read(path).unwrap_or_else(|error| panic!("GET {path}: {error}"))
}

#[track_caller]
pub fn node(name: &str) -> Value {
    read(&format!("/api/v1/nodes/{name}"))
}

pub fn pods_of(app: &str) -> Vec<Value> {
    let pods = read(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}"));
    pods["items"].as_array().unwrap().clone()
}

#[track_caller]
pub fn virsh(words: &str) -> String {
    run("virsh", &format!("--quiet {words}"))
}

/// The XML of a domain with no disk and no mark of ours.
pub fn empty_domain(name: &str) -> String {
    format!(
        "<domain type='qemu'><name>{name}</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>"
    )
}

/// Runs a shell command in a VM, through its guest agent.
pub fn in_guest(vm: &str, script: &str) -> String {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let ask = |execute: &str, arguments: Value| {
        let request = json!({"execute": execute, "arguments": arguments}).to_string();
        serde_json::from_str::<Value>(
            &try_run("virsh", &["qemu-agent-command", "--timeout", "60", vm, &request], "").unwrap(),
        )
        .unwrap()["return"]
            .take()
    };
    let started =
        ask("guest-exec", json!({"path": "/bin/sh", "arg": ["-c", script], "capture-output": true}));
    let ended = super::eventually("the command to end", || {
        Some(ask("guest-exec-status", started.clone())).filter(|status| status["exited"] == true)
    });
    String::from_utf8(STANDARD.decode(ended["out-data"].as_str().unwrap_or_default()).unwrap())
        .unwrap()
        .trim()
        .into()
}

pub fn service(words: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lab");
    dir();
    assert!(Command::new(script).arg("service").args(words.split(' ')).status().unwrap().success());
}

pub fn apply(object: Value) {
    try_run("kubectl", &["apply", "-f", "-"], &object.to_string()).unwrap();
}

#[track_caller]
pub fn object(words: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get {words} -o json"))).unwrap()
}

pub fn objects(words: &str) -> Vec<Value> {
    object(words)["items"].as_array().unwrap().clone()
}

/// A workload of this `kind` whose pods run only in `group`.
pub fn workload(kind: &str, app: &str, group: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "template": {
                "metadata": {"labels": {"app": app}},
                "spec": {
                    "nodeSelector": {"nodeherd.io/group": group},
                    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
                    "terminationGracePeriodSeconds": 1,
                    "containers": [{"name": "main", "image": "lab.local/sleep:1", "imagePullPolicy": "Never"}],
                },
            },
        },
    })
}

pub fn budget(app: &str, min_available: u32) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": format!("{app}-budget")},
           "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}}})
}

pub fn is_cordoned(name: &str) -> bool {
    node(name)["spec"]["unschedulable"] == true
}

/// The nodes on which pods of `app` are running.
pub fn running_on(app: &str) -> Vec<String> {
    let pods = pods_of(app);
    let is_running =
        |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    pods.iter().filter(is_running).map(|pod| text(&pod["spec"]["nodeName"])).collect()
}

/// Each Node, token, domain and volume whose VM's name starts with `prefix`.
pub fn traces(prefix: &str) -> Vec<String> {
    let mut listings = vec![
        ("node", kubectl("get nodes -o jsonpath={.items[*].metadata.name}")),
        (
            "token",
            kubectl(r"-n kube-system get secrets -o jsonpath={.items[*].metadata.labels.nodeherd\.io/vm}"),
        ),
    ];
    if has_vms() {
        listings
            .extend([("domain", virsh("list --all --name")), ("file", run("ls", "/var/lib/libvirt/images"))]);
    }
    let ours = |(kind, listing): &(&str, String)| -> Vec<String> {
        listing
            .split_whitespace()
            .filter(|name| name.starts_with(prefix))
            .map(|name| format!("{kind} {name}"))
            .collect()
    };
    listings.iter().flat_map(ours).collect()
}

/// The `[cluster]` table, with only the rights that the docs ask for.
pub fn least_rights() -> &'static str {
    static TABLE: LazyLock<String> = LazyLock::new(|| {
        let (root, file) = (env!("CARGO_MANIFEST_DIR"), dir().join("least-rights"));
        try_run("kubectl", &["apply", "-f", &format!("{root}/deploy/rbac.yaml")], "").unwrap();
        std::fs::write(&file, try_run(&format!("{root}/scripts/kubeconfig"), &[], "").unwrap()).unwrap();
        format!("\n[cluster]\nkubeconfig = '{}'\n", file.display())
    });
    &TABLE
}

/// Zone `a` on the lab's libvirt.
pub fn libvirt_zone(more: &str) -> String {
    let image = if more.contains("image =") { "" } else { "image = 'node.qcow2'" };
    format!("{}\n[zones.a]\nprovider = 'libvirt'\n{image}\n{more}\n", least_rights())
}

pub fn guest_listener(port: u16) -> String {
    format!("\n[guest]\nlisten = '192.168.122.1:{port}'\n")
}
