use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::kubernetes::convert,
    model::{HOSTNAME_LABEL, LabelSet, Labels, Registration, Verdict},
};

const FIRST: &str = "web-bcdfgh-bbbbbbbb";
const SECOND: &str = "web-bcdfgh-cccccccc";

fn node(name: &str, more: &[(&str, &str)]) -> Node {
    let pairs = [(HOSTNAME_LABEL, name), (ZONE_LABEL, "a")].into_iter().chain(more.iter().copied());
    let labels: Labels = pairs.map(|(key, value)| (key.into(), value.into())).collect();
    let node = Node::awaiting_kubelet(&name.into(), &Registration::default());
    Node { ready: Verdict::holds("Ready"), labels: LabelSet::of([&labels]), uid: "1".into(), ..node }
}

/// With one volume, which the claim `default/data` is bound to. `more` is merged into it.
fn cluster(nodes: &[Node], source: &str, key: &str, values: &[&str], more: Value) -> ClusterState {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
    let mut volume = json!({"metadata": {"name": "pv"}, "status": {"phase": "Bound"}, "spec": {
        source: {"path": "/a", "driver": "a", "volumeHandle": "a"}, "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {"namespace": "default", "name": "data", "uid": "1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
    json_patch::merge(&mut volume, &more);
    let nodes = nodes.iter().map(|node| (node.name.clone(), node.clone())).collect();
    let (mut cluster, (name, volume)) = (
        ClusterState { nodes, ..ClusterState::default() },
        convert::volume(serde_json::from_value(volume).unwrap()),
    );
    cluster.contents.storage.volumes.put(name, volume);
    cluster
}

fn mount(cluster: &mut ClusterState, node: &str, is_mounted: bool) {
    let mounts = Mounts { claims: vec!["default/data".into()], ..Mounts::default() };
    cluster.put_mounts(&node.into(), "default/db", is_mounted.then_some(mounts));
}

fn ties(cluster: &ClusterState, together: &[&str]) -> [Option<Tie>; 2] {
    let together = together.iter().map(|name| (*name).into()).collect();
    [FIRST, SECOND].map(VmName::from).map(|name| {
        match cluster.data_on(Disks::of_node(&name), &cluster.evidence(&name), &together).pop() {
            Some(Data::Volume { tie, .. }) => Some(tie),
            _ => None,
        }
    })
}

#[test]
fn a_volume_on_a_disk_holds_all_that_match_until_a_pod_shows_where_it_is() {
    let nodes = [node(FIRST, &[("disk", "ssd")]), node(SECOND, &[("disk", "ssd")])];
    let without_affinity = json!({"spec": {"nodeAffinity": null}});
    for (source, more) in [("local", json!({})), ("hostPath", without_affinity)] {
        let mut cluster = cluster(&nodes, source, "disk", &["ssd"], more);
        assert_eq!(ties(&cluster, &[]), [Some(Tie::SomeDisk); 2]);
        mount(&mut cluster, FIRST, true);
        mount(&mut cluster, FIRST, false);
        assert_eq!(ties(&cluster, &[]), [Some(Tie::Disk), None]);
        mount(&mut cluster, SECOND, true);
        assert_eq!(ties(&cluster, &[]), [Some(Tie::Disk); 2]);
    }
}

#[test]
fn only_a_volume_that_is_being_deleted_holds_nothing() {
    let nodes = [node(FIRST, &[]), node(SECOND, &[])];
    for (phase, policy, holds) in [
        ("Available", "Delete", true),
        ("Released", "Retain", true),
        ("Failed", "Delete", true),
        ("Released", "Delete", false),
    ] {
        let more = json!({"status": {"phase": phase}, "spec": {"persistentVolumeReclaimPolicy": policy}});
        let cluster = cluster(&nodes, "local", HOSTNAME_LABEL, &[FIRST], more);
        assert_eq!(ties(&cluster, &[]), [holds.then_some(Tie::Disk), None], "{phase} {policy}");
    }
}

#[test]
fn a_later_claim_of_the_same_name_does_not_place_a_released_volume() {
    let nodes = [node(FIRST, &[("disk", "ssd")]), node(SECOND, &[("disk", "ssd")])];
    let more = json!({"status": {"phase": "Released"}, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    let mut cluster = cluster(&nodes, "local", "disk", &["ssd"], more);
    mount(&mut cluster, SECOND, true);
    assert_eq!(ties(&cluster, &[]), [Some(Tie::SomeDisk); 2]);
}

#[test]
fn a_node_that_leaves_too_is_no_way_to_a_volume() {
    let mut cluster =
        cluster(&[node(FIRST, &[]), node(SECOND, &[])], "csi", HOSTNAME_LABEL, &[FIRST, SECOND], json!({}));
    assert_eq!(ties(&cluster, &[]), [None; 2]);
    assert_eq!(ties(&cluster, &[FIRST]), [None, Some(Tie::Nodes)]);
    cluster.note_leaving(&"web".into(), [SECOND.into()].into());
    assert_eq!(ties(&cluster, &[]), [Some(Tie::Nodes), None]);
}

#[test]
fn a_volume_of_a_zone_needs_the_last_node_there_only_while_a_pod_uses_it() {
    for key in
        [ZONE_LABEL, "topology.csi.vmware.com/k8s-zone", "topology.gke.io/zone", "csi.hetzner.cloud/location"]
    {
        let mut cluster = cluster(&[node(FIRST, &[(key, "a")])], "csi", key, &["a"], json!({}));
        assert_eq!(ties(&cluster, &[]), [None; 2], "{key}");
        mount(&mut cluster, FIRST, true);
        assert_eq!(ties(&cluster, &[]), [Some(Tie::Zone), None], "{key}");
    }
}

#[test]
fn a_node_that_has_lost_its_label_keeps_its_volume() {
    for (source, tie) in [("local", Tie::SomeDisk), ("csi", Tie::Nodes)] {
        let mut cluster =
            cluster(&[node(FIRST, &[("disk", "7")]), node(SECOND, &[])], source, "disk", &["7"], json!({}));
        cluster.remember_nodes();
        cluster.nodes.insert(FIRST.into(), node(FIRST, &[]));
        assert_eq!(ties(&cluster, &[]), [Some(tie), None]);
    }
}

#[test]
fn a_machine_without_a_node_may_have_any_volume_that_names_no_other() {
    let by = |key, value| ties(&cluster(&[], "local", key, &[value], json!({})), &[]);
    assert_eq!(by("disk", "ssd"), [Some(Tie::SomeDisk); 2]);
    assert_eq!(by(HOSTNAME_LABEL, FIRST), [Some(Tie::Disk), None]);
    assert_eq!(by("topology.topolvm.io/node", FIRST), [Some(Tie::Disk), None]);
    assert_eq!(by(HOSTNAME_LABEL, "control-plane"), [None; 2]);
}

#[test]
fn only_the_node_that_was_protected_can_end_its_protection() {
    let (mut cluster, name) = (ClusterState::default(), VmName::from(FIRST));
    let mut protected_as = |uid: &str, is_protected| {
        cluster.nodes.insert(name.clone(), Node { uid: uid.into(), is_protected, ..node(FIRST, &[]) });
        cluster.remember_node(&name);
        cluster.data_on(Disks::of_node(&name), &cluster.evidence(&name), &Together::new())
            == [Data::Protected]
    };
    let steps = [("1", true), ("2", false), ("2", true), ("2", false)];
    assert_eq!(steps.map(|(uid, is_protected)| protected_as(uid, is_protected)), [true, true, true, false]);
}
