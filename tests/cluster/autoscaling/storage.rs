//! What CSI drivers allow, and what only the scheduler knows. No driver runs, so the tests write its objects.

use super::{launches, remove_all, rests, said};
use crate::{
    herd, scaled,
    support::{lab::*, lived_in::*, *},
};

const DRIVER: &str = "csi.lab.local";

/// Takes away what the cluster's other tests do not expect.
struct Driver;

impl Drop for Driver {
    fn drop(&mut self) {
        kubectl("delete volumeattachments,csinodes,csistoragecapacities,csidrivers --all");
    }
}

fn storage_object(kind: &str, name: &str, more: Value) -> Value {
    let mut object = json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    json_patch::merge(&mut object, &more);
    object
}

fn with_attach_limit(count: u32) -> (LivedIn, Driver) {
    let add_on = move |node: &str| {
        let drivers = json!([{"name": DRIVER, "nodeID": node, "allocatable": {"count": count}}]);
        apply(storage_object("CSINode", node, json!({"spec": {"drivers": drivers}})));
    };
    (LivedIn::with_add_on(add_on), Driver)
}

/// Every node can reach it.
fn network_volume(name: &str) -> Value {
    let mut disk = volume(name, "", "");
    json_patch::merge(
        &mut disk["spec"],
        &json!({"nodeAffinity": null, "csi": {"driver": DRIVER, "volumeHandle": name}}),
    );
    disk
}

fn claim(name: &str, more: Value) -> Value {
    let mut spec = claim_spec();
    json_patch::merge(&mut spec, &more);
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

fn mounting(app: &str) -> Value {
    let volumes = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": app}}]);
    sized("Deployment", app, "disks", "100m", json!({"spec": {"volumes": volumes}}))
}

/// Each app gets one pod, and a volume of its own.
fn deploy_with_volumes(apps: &[&str]) {
    apply_all(apps.iter().flat_map(|app| [network_volume(app), claim(app, json!({"volumeName": app}))]));
    kubectl("wait --for jsonpath={.status.phase}=Bound pvc --all");
    apply_all(apps.iter().map(|app| mounting(app)));
}

#[test]
fn attach_limits_add_nodes_and_keep_them() {
    let _cluster = with_attach_limit(2);
    let herd = herd("boot_time = '2s'", "");
    herd.create("disks", scaled("1s", json!({"minSize": 2, "startupTaints": gate()})));
    herd.settled("disks", 2);
    let apps = ["a", "b", "c", "d", "e", "f", "g", "h"];
    deploy_with_volumes(&apps[..3]);
    apps[..3].iter().for_each(|app| _ = await_pods(app, 1));
    herd.patch("disks", json!({"minSize": 0}));
    rests(&herd, &apps[..3]);

    deploy_with_volumes(&apps[3..]);
    apps.iter().for_each(|app| _ = await_pods(app, 1));
    let mut ready: Vec<_> = herd.events("Ready").iter().map(|event| time(&event["time"])).collect();
    ready.sort();
    let are_asked_for_at_once = herd.vms("disks").iter().all(|vm| time(&vm["createdAt"]) < ready[2]);
    assert!(launches(&herd) == 4 && are_asked_for_at_once);
    remove_all(&herd);
}

#[test]
fn a_node_is_added_for_a_volume_that_has_no_room_and_none_for_one_that_never_would() {
    let capacity = |node: &str, bytes: &str| {
        let nodes = json!({"matchLabels": {"kubernetes.io/hostname": node}});
        storage_object(
            "CSIStorageCapacity",
            node,
            json!({"storageClassName": "lvm", "capacity": bytes, "nodeTopology": nodes}),
        )
    };
    let _cluster = (LivedIn::with_add_on(move |node| apply(capacity(node, "10Gi"))), Driver);
    apply_all([
        storage_object("CSIDriver", DRIVER, json!({"spec": {"storageCapacity": true}})),
        storage_object(
            "StorageClass",
            "lvm",
            json!({"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}),
        ),
    ]);
    let herd = herd("", "");
    herd.create("disks", scaled("10m", json!({"minSize": 1, "startupTaints": gate()})));
    let first = name(&herd.settled("disks", 1)[0]);
    until("its capacity", || objects("csistoragecapacities").len() == 1);
    let mut used = volume("used", "kubernetes.io/hostname", &first);
    let spec = json!({"storageClassName": "lvm", "capacity": {"storage": "8Gi"}, "claimRef": {"namespace": "a", "name": "a"},
        "csi": {"driver": DRIVER, "volumeHandle": "used"}});
    json_patch::merge(&mut used["spec"], &spec);
    apply_all([used, capacity(&first, "2Gi")]);
    let wanting = |app: &str, bytes: &str| {
        [
            claim(app, json!({"storageClassName": "lvm", "resources": {"requests": {"storage": bytes}}})),
            mounting(app),
        ]
    };

    apply_all(wanting("huge", "20Gi"));
    assert_eq!(
        said(&herd, "/pending-pods", "class lvm has no room there for the 20Gi")["reason"],
        "NoGroupFits"
    );
    apply_all(wanting("fair", "5Gi"));
    let chosen = eventually("the scheduler to pick a node", || {
        object("pvc fair")["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]
            .as_str()
            .map(String::from)
    });
    assert!(chosen != first && launches(&herd) == 2);
    remove_all(&herd);
    kubectl("delete storageclass lvm");
}

/// The scheduler counts a VolumeAttachment that no pod uses, and nodeherd does not.
#[test]
fn the_scheduler_is_believed_when_an_evicted_pod_does_not_get_its_place() {
    let _cluster = with_attach_limit(1);
    let mut herd = herd("", "");
    herd.create("disks", scaled("1s", json!({"minSize": 1, "startupTaints": gate()})));
    apply(sized("Deployment", "large", "disks", "950m", json!({})));
    let full = await_pods("large", 1).remove(0);
    deploy_with_volumes(&["web"]);
    await_pods("web", 1);
    let spec = json!({"attacher": DRIVER, "nodeName": full, "source": {"persistentVolumeName": "stale"}});
    apply_all([network_volume("stale"), storage_object("VolumeAttachment", "stale", json!({"spec": spec}))]);
    let pinned = json!({"spec": {"nodeName": full}});
    apply(sized("Deployment", "half", "disks", "600m", pinned));
    kubectl("delete deployment large");

    until("the move", || herd.has_event("ScaledDown"));
    said(&herd, "/pending-pods", "the scheduler should place it");
    herd.holds_past_timer(45.0, "the scheduler has a minute", || launches(&herd) == 2);
    until("a new node", || launches(&herd) == 3);
    await_pods("web", 1);
    assert_eq!(herd.events("SchedulerDisagrees")[0]["type"], "Warning");
    said(&herd, "/kept-nodes", "so such pods are not moved before");
    rests(&herd, &["web"]);
    herd.kill();
    herd.run();
    rests(&herd, &["web"]);
    remove_all(&herd);
}
