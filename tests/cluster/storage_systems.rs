//! Replicated storage, by its resources alone. None of the systems runs.

use crate::{
    foreseen, herd, nodes_of, remove, roll_spares,
    support::{lab::*, lived_in::*, *},
};

/// Installed until it is dropped.
struct Definition(String);

impl Definition {
    fn install(group: &str, version: &str, kind: &str, scope: &str) -> Self {
        let plural = format!("{}s", kind.to_lowercase());
        let (name, schema) = (
            format!("{plural}.{group}"),
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        );
        apply(
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]}}),
        );
        kubectl(&format!("wait --for condition=Established crd/{name}"));
        Self(name)
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        kubectl(&format!("delete crd {}", self.0));
    }
}

fn replica(name: &str, node: &str, failed_at: &str) -> Value {
    json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Replica", "metadata": {"name": name},
        "spec": {"volumeName": "pvc-1234", "volumeSize": "10737418240", "nodeID": node, "dataEngine": "v1", "active": true,
            "diskID": "7c1e6a52-0b7d-4c0e-9d55-3f1f0c2a8b11", "diskPath": "/var/lib/longhorn/", "desireState": "stopped",
            "healthyAt": "2026-08-01T10:00:00Z", "failedAt": failed_at, "evictionRequested": false},
        "status": {"currentState": "stopped"}})
}

/// Without a pod, as after a drain.
fn rook_daemon(name: &str, labels: Value, selector: Value) -> Value {
    let mut daemon = workload("Deployment", name, "");
    json_patch::merge(&mut daemon, &json!({"metadata": {"labels": labels}, "spec": {"replicas": 0}}));
    daemon["spec"]["template"]["spec"]["nodeSelector"] = selector;
    daemon
}

fn holds(herd: &Herd, group: &str) -> Vec<String> {
    let impact = foreseen(herd, "DELETE", &format!("/node-groups/{group}"), json!({}));
    impact.iter().filter_map(|vm| vm["holds"][0]["message"].as_str()).map(Into::into).collect()
}

#[test]
fn each_system_keeps_the_nodes_that_its_resources_name() {
    let (_cluster, herd) = (LivedIn::start(), herd("", "[timeouts]\norphan_grace = '1s'"));
    let nodes = nodes_of(&herd, "stores", 7, json!({}));
    let _definitions = [
        Definition::install("longhorn.io", "v1beta2", "Replica", "Namespaced"),
        Definition::install("openebs.io", "v1beta3", "DiskPool", "Namespaced"),
        Definition::install("piraeus.io", "v1", "LinstorSatellite", "Cluster"),
    ];
    kubectl(&format!("label node {} example.com/ceph-host=c3", nodes[3]));
    let osd = |portable: &str| json!({"app": "rook-ceph-osd", "ceph-osd-id": "0", "portable": portable});
    let items = [
        replica("pvc-1234-r-0", &nodes[0], ""),
        replica("pvc-1234-r-1", &nodes[1], "2026-08-02T10:00:00Z"),
        replica("pvc-1234-r-2", "", ""),
        rook_daemon("rook-ceph-osd-0", osd("false"), json!({"kubernetes.io/hostname": nodes[2]})),
        rook_daemon("rook-ceph-osd-1", osd("true"), Value::Null),
        rook_daemon(
            "rook-ceph-mon-a",
            json!({"app": "rook-ceph-mon", "mon": "a"}),
            json!({"example.com/ceph-host": "c3"}),
        ),
        rook_daemon(
            "rook-ceph-exporter",
            json!({"app": "rook-ceph-exporter"}),
            json!({"kubernetes.io/hostname": nodes[6]}),
        ),
        json!({"apiVersion": "openebs.io/v1beta3", "kind": "DiskPool", "metadata": {"name": "pool"},
            "spec": {"node": nodes[4], "disks": ["aio:///dev/disk/by-id/scsi-disk1"]}}),
        json!({"apiVersion": "piraeus.io/v1", "kind": "LinstorSatellite", "metadata": {"name": nodes[5]},
            "spec": {"clusterRef": {"name": "linstorcluster"}}}),
    ];
    apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    until("the systems to be noticed", || holds(&herd, "stores").len() == 6);
    let said = holds(&herd, "stores");
    for (hold, words) in said.iter().zip(["Longhorn", "Longhorn", "osd-0", "mon-a", "Mayastor", "LINSTOR"]) {
        assert!(hold.contains(words), "{hold}");
    }
    roll_spares(&herd, "stores", &Vec::from_iter(&nodes[..6]), "is on this node");

    kubectl("delete replicas.longhorn.io pvc-1234-r-0");
    herd.vm_in_phase(&nodes[0], "Deleted");

    // By default, a satellite's deletion leaves its replicas where they are.
    kubectl(&format!("delete linstorsatellite {}", nodes[5]));
    herd.waiting(&nodes[5], "was not seen to evacuate it");
    herd.holds_past_timer(4.0, "its node stays", || herd.vm(&nodes[5])["phase"] == "Ready");
    apply(json!({"apiVersion": "piraeus.io/v1", "kind": "LinstorSatellite", "metadata": {"name": nodes[5]},
        "spec": {"clusterRef": {"name": "linstorcluster"}, "deletionPolicy": "Evacuate"}}));
    herd.waiting(&nodes[5], "is on this node");
    kubectl(&format!("delete linstorsatellite {}", nodes[5]));
    herd.vm_in_phase(&nodes[5], "Deleted");
    remove(&herd, "stores");
}

#[test]
fn a_system_that_cannot_be_read_keeps_every_node() {
    let _longhorn = Definition::install("longhorn.io", "v1beta2", "Replica", "Namespaced");
    least_rights();
    let role = object("clusterrole nodeherd");
    let mut narrower = json!({"apiVersion": role["apiVersion"], "kind": role["kind"], "metadata": {"name": "nodeherd"}, "rules": role["rules"]});
    narrower["rules"]
        .as_array_mut()
        .unwrap()
        .retain(|rule| rule["apiGroups"][0] != "longhorn.io" && rule["apiGroups"][0] != "piraeus.io");
    apply(narrower);
    let herd = herd("", "");
    let vm = nodes_of(&herd, "blind", 1, json!({})).remove(0);
    herd.resize("blind", 0);
    let wait = text(&herd.waiting(&vm, "a Longhorn replica may be on this node")["message"]);
    assert!(wait.contains("forbidden") && !wait.contains("LINSTOR"), "{wait}");
    kubectl(concat!("apply -f ", env!("CARGO_MANIFEST_DIR"), "/deploy/rbac.yaml"));
    herd.vm_in_phase(&vm, "Deleted");
}
