use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::kubernetes::convert,
    model::{ClusterState, HostPath, LabelSet, Labels, Mounts, Node, NodePod, PodEnd, Registration, Seen},
};

const HDD: &str = "web-bcdfgh-bbbbbbbb";
const SSD: &str = "web-bcdfgh-cccccccc";
const DISK: &str = "node.kubernetes.io/disk";
const NONE: [&str; 0] = [];
const BEFORE: &str = "2026-01-01T00:00:00Z";
const SEEN_UNTIL: &str = "2026-02-01T00:00:00Z";
const AFTER: &str = "2026-03-01T00:00:00Z";

fn cluster() -> ClusterState {
    let node = |(name, disk): (&str, &str)| {
        let labels = LabelSet::of([&Labels::from([(DISK.into(), disk.into())])]);
        (name.into(), Node { labels, ..Node::awaiting_kubelet(&name.into(), &Registration::default()) })
    };
    ClusterState {
        nodes: [(HDD, "hdd"), (SSD, "ssd")].into_iter().map(node).collect(),
        ..ClusterState::default()
    }
}

fn workload(more: Value) -> Value {
    let template =
        json!({"spec": {"containers": [], "volumes": [{"name": "a", "hostPath": {"path": "/srv"}}]}});
    let mut workload = json!({
        "metadata": {"namespace": "a", "name": "db", "generation": 2, "managedFields": [{"time": AFTER}]},
        "spec": {"replicas": 0, "template": template, "jobTemplate": {"spec": {"template": template}}},
    });
    json_patch::merge(&mut workload, &more);
    workload
}

fn deployment(more: Value) -> Option<Writer> {
    Writer::of_deployment(serde_json::from_value(workload(more)).unwrap())
}

fn cron_job(status: Value) -> Option<Writer> {
    Writer::of_cron_job(serde_json::from_value(workload(json!({"status": status}))).unwrap())
}

fn outage(cluster: &ClusterState) -> Outage<'_> {
    let last_labels = Box::leak(Box::default());
    Outage { seen_until: SEEN_UNTIL.parse().ok(), last_seen: &[], last_labels, cluster, without_node: &[] }
}

fn held(writer: Option<Writer>, cluster: &ClusterState) -> Vec<String> {
    held_with(writer, Vec::new(), cluster)
}

fn held_with(writer: Option<Writer>, revisions: Vec<Revision>, cluster: &ClusterState) -> Vec<String> {
    let writers = Writers { workloads: writer.into_iter().collect(), revisions };
    let writes = writers.unseen_writes(&outage(cluster));
    let nodes: BTreeSet<_> = writes.iter().map(|(node, _)| node.to_string()).collect();
    nodes.into_iter().collect()
}

fn on(disk: &str) -> Value {
    json!({"spec": {"nodeSelector": {DISK: disk}}})
}

/// Both kinds of revision, made at this time and last changed at that.
fn revisions(number: i64, template: Value, [made_at, changed_at]: [&str; 2]) -> [Revision; 2] {
    let mut object = workload(json!({"revision": number, "spec": {"template": template}, "metadata": {
            "annotations": {"deployment.kubernetes.io/revision": number.to_string()},
            "creationTimestamp": made_at, "name": format!("db-{number}"),
            "managedFields": [{"time": changed_at, "fieldsV1": {"f:spec": {"f:replicas": {}}}}]}}));
    object["data"] = json!({"spec": object["spec"]});
    let mut of = |kind: &str| {
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": "db", "controller": true}]);
        object.clone()
    };
    [
        Revision::of_replica_set(serde_json::from_value(of("Deployment")).unwrap()).unwrap(),
        Revision::of_controller_revision(serde_json::from_value(of("StatefulSet")).unwrap()).unwrap(),
    ]
}

fn with_pod(writer: &Writer, created_at: &str, end: Option<PodEnd>) -> ClusterState {
    let host_paths = writer.spec.template.host_paths.clone();
    let owner = Some(writer.spec.owner.clone());
    let mounts =
        Mounts { owner, host_paths, created_at: created_at.parse().unwrap(), end, ..Mounts::default() };
    let mut cluster = cluster();
    cluster.put_mounts(&HDD.into(), "a/db-1", Some(mounts));
    cluster
}

#[test]
fn a_template_that_gave_way_unseen_holds_the_nodes_that_it_allowed() {
    for (replaced_at, expected) in [(BEFORE, &NONE[..]), (AFTER, &[HDD])] {
        let earlier = revisions(1, on("hdd"), [BEFORE; 2]);
        let later = revisions(2, on("ssd"), [replaced_at; 2]);
        for (earlier, later) in earlier.into_iter().zip(later) {
            assert_eq!(held_with(None, vec![later, earlier], &cluster()), expected);
        }
    }
}

#[test]
fn a_node_that_an_earlier_template_named_is_no_guess() {
    let [earlier, _] = revisions(1, json!({"spec": {"nodeName": HDD}}), [BEFORE, AFTER]);
    let [later, _] = revisions(2, json!({"spec": {"nodeName": SSD}}), [AFTER; 2]);
    let writers = Writers { workloads: Vec::new(), revisions: vec![earlier, later] };
    let writes = writers.unseen_writes(&outage(&cluster()));
    assert!(matches!(&writes[..], [(node, Seen::HostPath(_))] if node.as_str() == HDD), "{writes:?}");
    assert_eq!(writers.unseen_writes(&Outage { seen_until: None, ..outage(&cluster()) }), []);
}

#[test]
fn a_template_that_the_cluster_did_not_keep_may_have_allowed_any_node() {
    let edit = |time| {
        json!({"managedFields": [{"time": AFTER},
            {"time": time, "fieldsV1": {"f:spec": {"f:template": {}, "f:jobTemplate": {}}}}]})
    };
    for (edited_at, expected) in [(BEFORE, &[SSD][..]), (AFTER, &[HDD, SSD])] {
        let spec = json!({"template": on("ssd"), "jobTemplate": {"spec": {"template": on("ssd")}}});
        let more = json!({"metadata": edit(edited_at), "spec": spec, "status": {"lastScheduleTime": AFTER}});
        let job = Writer::of_cron_job(serde_json::from_value(workload(more.clone())).unwrap());
        assert_eq!(held(job, &cluster()), expected);
        assert_eq!(held(deployment(more), &cluster()), expected);
    }
}

#[test]
fn a_pod_that_stayed_is_not_enough_if_the_workload_may_have_grown_and_shrunk() {
    let replicas = json!({"f:spec": {"f:replicas": {}}});
    for (generation, time, expected) in [
        (1, Some(AFTER), &NONE[..]),
        (3, Some(BEFORE), &NONE),
        (2, Some(AFTER), &[HDD, SSD]),
        (3, None, &[HDD, SSD]),
    ] {
        let edits = json!([{"time": AFTER}, {"time": time, "fieldsV1": replicas}]);
        let set = workload(json!({"metadata": {"generation": generation, "managedFields": edits}}));
        let writer = Writer::of_stateful_set(serde_json::from_value(set).unwrap()).unwrap();
        let cluster = with_pod(&writer, BEFORE, None);
        assert_eq!(held(Some(writer), &cluster), expected, "{generation} {time:?}");
    }
}

#[test]
fn a_workload_that_changed_unseen_holds_the_nodes_that_it_may_have_run_on() {
    let held_by = |more| held_with(deployment(more), revisions(1, json!({}), [BEFORE; 2]).into(), &cluster());
    let template = |more: Value| json!({"spec": {"template": more}});
    assert_eq!(held_by(json!({})), [HDD, SSD]);
    assert_eq!(held_by(template(json!({"spec": {"nodeSelector": {DISK: "ssd"}}}))), [SSD]);
    assert_eq!(held_by(template(json!({"spec": {"nodeName": HDD}}))), [HDD]);
    let scratch = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "a"});
    assert_eq!(held_by(template(json!({"metadata": {"annotations": scratch}}))), NONE);
    assert_eq!(held_by(json!({"metadata": {"generation": 1, "creationTimestamp": AFTER}})), NONE);
    assert_eq!(held_by(json!({"metadata": {"managedFields": [{"time": BEFORE}]}})), NONE);
}

#[test]
fn a_deployments_pod_is_enough_unless_another_may_have_come_before_it() {
    for (created_at, pod_created_at, expected) in
        [(BEFORE, BEFORE, &NONE[..]), (AFTER, AFTER, &NONE), (BEFORE, AFTER, &[HDD, SSD])]
    {
        let writer = deployment(json!({"metadata": {"creationTimestamp": created_at}})).unwrap();
        let cluster = with_pod(&writer, pod_created_at, None);
        assert_eq!(held(Some(writer), &cluster), expected, "{created_at} {pod_created_at}");
    }
}

#[test]
fn a_pod_that_stayed_is_not_enough_while_another_is_missing() {
    for (replicas, expected) in [(1, &NONE[..]), (2, &[HDD, SSD])] {
        let writer = deployment(json!({"spec": {"replicas": replicas}})).unwrap();
        let cluster = with_pod(&writer, BEFORE, None);
        assert_eq!(held(Some(writer), &cluster), expected);
    }
}

#[test]
fn a_rollout_that_stopped_halfway_makes_pods_from_both_templates() {
    for (current, expected) in [("db-2", &[SSD][..]), ("db-1", &[HDD, SSD])] {
        let set = workload(json!({"spec": {"template": on("ssd")}, "status": {"currentRevision": current}}));
        let writer = Writer::of_stateful_set(serde_json::from_value(set).unwrap());
        let both = [(1, "hdd"), (2, "ssd")].map(|(number, disk)| revisions(number, on(disk), [BEFORE; 2]));
        assert_eq!(held_with(writer, both.map(|[_, revision]| revision).into(), &cluster()), expected);
    }
}

#[test]
fn a_cron_job_may_always_have_been_run_by_hand() {
    assert_eq!(held(cron_job(json!({})), &cluster()), [HDD, SSD]);
}

#[test]
fn only_a_storage_systems_daemon_set_that_has_changed_holds_nodes() {
    for (app, time, expected) in
        [("minio", AFTER, &[HDD, SSD][..]), ("minio", BEFORE, &NONE), ("logs", AFTER, &NONE)]
    {
        let template = json!({"metadata": {"labels": {"app": app}}});
        let set = workload(
            json!({"metadata": {"managedFields": [{"time": time}]}, "spec": {"template": template}}),
        );
        let writer = Writer::of_daemon_set(serde_json::from_value(set).unwrap());
        assert_eq!(held(writer, &cluster()), expected, "{app} {time}");
    }
}

fn held_since(last_seen: Value, now: Option<Value>, has_pod: bool) -> Vec<String> {
    let read = |more| Writer::of_stateful_set(serde_json::from_value(workload(more)).unwrap()).unwrap();
    let last_seen = read(last_seen);
    let cluster = if has_pod { with_pod(&last_seen, BEFORE, None) } else { cluster() };
    let stored = serde_json::from_value(json!(last_seen.spec)).unwrap();
    let writers = Writers { workloads: now.map(read).into_iter().collect(), revisions: Vec::new() };
    let writes = writers.unseen_writes(&Outage { last_seen: &[stored], ..outage(&cluster) });
    writes.iter().map(|(node, _)| node.to_string()).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn the_template_that_was_last_seen_holds_its_nodes_though_the_cluster_has_not_kept_it() {
    let last_seen = || json!({"spec": {"template": on("hdd")}});
    let without_path = json!({"template": {"spec": {"volumes": []}}});
    for (now, expected) in [
        (None, &[HDD][..]),
        (Some(json!({"metadata": {"generation": 1, "uid": "anew"}})), &[HDD]),
        (Some(json!({"metadata": {"generation": 3}, "spec": without_path})), &[HDD]),
        (Some(json!({"metadata": {"generation": 3}, "spec": {"template": on("none")}})), &[HDD]),
        (Some(json!({"metadata": {"generation": 4}, "spec": {"template": on("none")}})), &[HDD, SSD]),
    ] {
        assert_eq!(held_since(last_seen(), now.clone(), false), expected, "{now:?}");
    }
}

#[test]
fn a_workload_that_is_as_it_was_last_seen_has_not_been_resized() {
    for replicas in [0, 1] {
        let same = json!({"spec": {"replicas": replicas}});
        assert_eq!(held_since(same.clone(), Some(same), replicas > 0), NONE);
    }
}

fn with_volume(status: Value, mut spec: Value) -> ClusterState {
    spec["claimRef"] = json!({"namespace": "a", "name": "shared", "uid": "1"});
    let volume = json!({"metadata": {"name": "pv"}, "spec": spec, "status": status});
    let (name, volume) = convert::volume(serde_json::from_value(volume).unwrap());
    let mut cluster = cluster();
    cluster.contents.storage.volumes.put(name, volume);
    cluster
}

fn tied(mut spec: Value, key: &str, value: &str) -> Value {
    let rule = json!({"key": key, "operator": "In", "values": [value]});
    spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
    spec
}

fn on_disk() -> Value {
    json!({"hostPath": {"path": "/srv"}})
}

fn since(phase: &str, time: Option<&str>) -> Value {
    json!({"phase": phase, "lastPhaseTransitionTime": time})
}

#[test]
fn any_pod_may_have_mounted_a_volume_on_each_node_that_matches() {
    let remote = json!({"csi": {"driver": "a.example", "volumeHandle": "a"}});
    for (volume, expected) in [
        (on_disk(), &[HDD, SSD][..]),
        (tied(on_disk(), DISK, "ssd"), &[SSD]),
        (tied(on_disk(), "custom", "true"), &[HDD, SSD]),
        (tied(on_disk(), "a.example/node", SSD), &[SSD]),
        (tied(on_disk(), "kubernetes.io/hostname", SSD), &NONE),
        (tied(remote, DISK, "ssd"), &NONE),
    ] {
        assert_eq!(
            held(None, &with_volume(since("Bound", Some(BEFORE)), volume.clone())),
            expected,
            "{volume}"
        );
    }
}

#[test]
fn a_volume_that_was_released_in_sight_has_not_been_mounted_since() {
    for (released_at, expected) in
        [(Some(BEFORE), &NONE[..]), (Some(AFTER), &[HDD, SSD]), (None, &[HDD, SSD])]
    {
        assert_eq!(
            held(None, &with_volume(since("Released", released_at), on_disk())),
            expected,
            "{released_at:?}"
        );
    }
}

#[test]
fn a_machine_whose_node_has_gone_may_have_had_any_labels() {
    let lost = ["web-bcdfgh-dddddddd".into()];
    let holds = |writers: Writers, cluster: &ClusterState| {
        let writes = writers.unseen_writes(&Outage { without_node: &lost, ..outage(cluster) });
        writes.iter().any(|(node, _)| *node == lost[0])
    };
    assert!(holds(Writers::default(), &with_volume(since("Bound", None), tied(on_disk(), DISK, "ssd"))));
    for (template, is_held) in [(on("ssd"), true), (json!({"spec": {"nodeName": SSD}}), false)] {
        let workloads = deployment(json!({"spec": {"template": template}})).into_iter().collect();
        let writers = Writers { workloads, revisions: revisions(1, template.clone(), [BEFORE; 2]).into() };
        assert_eq!(holds(writers, &cluster()), is_held, "{template}");
    }
}

fn failed_job(template: Value) -> Option<Writer> {
    let job = json!({"metadata": {"generation": 1}, "spec": {"template": template}, "status": {"failed": 1}});
    Writer::of_job(serde_json::from_value(workload(job)).unwrap())
}

#[test]
fn a_label_that_was_taken_off_out_of_sight_still_counts() {
    let last_labels = &NodeLabels::of(&cluster());
    let volume = with_volume(since("Bound", None), tied(on_disk(), DISK, "ssd"));
    for (writer, mut cluster) in [(failed_job(on("ssd")), cluster()), (None, volume)] {
        cluster.nodes.values_mut().for_each(|node| node.labels = LabelSet::default());
        let writers = Writers { workloads: writer.into_iter().collect(), revisions: Vec::new() };
        assert_eq!(writers.unseen_writes(&outage(&cluster)), []);
        let writes = writers.unseen_writes(&Outage { last_labels, ..outage(&cluster) });
        assert!(matches!(&writes[..], [(node, _)] if node.as_str() == SSD), "{writes:?}");
    }
}

#[test]
fn any_node_may_have_had_a_custom_label_for_a_while() {
    let affinity = |rules: Value| {
        let required = json!({"nodeSelectorTerms": [{"matchExpressions": rules}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
    };
    let custom = json!({"key": "backup", "operator": "Exists"});
    let own = json!({"key": DISK, "operator": "In", "values": ["ssd"]});
    for (spec, expected) in [
        (json!({"nodeSelector": {"backup": "true"}}), &[HDD, SSD][..]),
        (json!({"nodeSelector": {"backup": "true", DISK: "ssd"}}), &[SSD]),
        (json!({"nodeSelector": {"node-role.kubernetes.io/control-plane": ""}}), &NONE),
        (affinity(json!([custom])), &[HDD, SSD]),
        (affinity(json!([custom, own])), &[SSD]),
    ] {
        assert_eq!(held(failed_job(json!({"spec": spec})), &cluster()), expected, "{spec}");
    }
}

fn path_of(api_version: &str, kind: &str) -> HostPath {
    let owner = Owner {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: "a".into(),
        name: "db".into(),
    };
    HostPath { owner, path: "/srv".into() }
}

#[test]
fn an_operator_may_have_used_any_node_unless_its_pods_stayed() {
    let path = path_of("a.example/v1", "Cache");
    for (pods, expected) in [(&[][..], &[HDD, SSD][..]), (&[BEFORE], &NONE), (&[BEFORE, AFTER], &[HDD, SSD])]
    {
        let mut cluster = cluster();
        cluster.remember(&HDD.into(), Seen::HostPath(path.clone()));
        for time in pods {
            let mounts = Mounts {
                host_paths: vec![path.clone()],
                created_at: time.parse().unwrap(),
                ..Mounts::default()
            };
            cluster.put_mounts(&HDD.into(), time, Some(mounts));
        }
        assert_eq!(held(None, &cluster), expected, "{pods:?}");
    }
}

#[test]
fn another_workloads_pod_with_the_same_path_says_nothing_of_an_operators() {
    let mut cluster = with_pod(&deployment(json!({})).unwrap(), BEFORE, None);
    cluster.remember(&HDD.into(), Seen::HostPath(path_of("a.example/v1", "Cache")));
    assert_eq!(held(None, &cluster), [HDD, SSD]);
}

fn replayed(writer: Option<Writer>, cluster: &ClusterState, mounts: Mounts) -> Vec<Seen> {
    let pod = NodePod {
        name: "a/gone".into(),
        node: SSD.into(),
        traits: None,
        mounts: Some(mounts),
        version: None,
    };
    let writers = Writers { workloads: writer.into_iter().collect(), revisions: Vec::new() };
    let writes = writers.replayed_writes(&outage(cluster), &[pod]);
    assert!(writes.iter().all(|(node, _)| node.as_str() == SSD), "{writes:?}");
    writes.into_iter().map(|(_, seen)| seen).collect()
}

#[test]
fn a_replayed_pod_places_a_volume_by_its_claim_and_may_have_mounted_one_that_has_been_bound_anew() {
    let made_at = jiff::Timestamp::UNIX_EPOCH;
    let (mounted, guess) = (Seen::Mounted("pv".into(), made_at), Seen::UnseenMount("pv".into(), made_at));
    for (status, claim, is_unstarted, expected) in [
        (since("Bound", Some(BEFORE)), "a/shared", false, Some(&mounted)),
        (since("Bound", Some(BEFORE)), "a/shared", true, None),
        (since("Bound", Some(BEFORE)), "a/other", false, None),
        (since("Bound", Some(AFTER)), "a/other", false, Some(&guess)),
        (since("Bound", Some(AFTER)), "a/shared", false, Some(&mounted)),
        (since("Released", Some(SEEN_UNTIL)), "a/shared", false, Some(&mounted)),
        (since("Released", Some(BEFORE)), "a/shared", false, None),
        (since("Released", Some(AFTER)), "a/shared", false, Some(&mounted)),
    ] {
        let mounts = Mounts { claims: vec![claim.into()], is_unstarted, ..Mounts::default() };
        let signs = replayed(None, &with_volume(status.clone(), on_disk()), mounts);
        assert_eq!(signs, Vec::from_iter(expected.cloned()), "{status} {claim}");
    }
}

#[test]
fn a_volume_that_was_deleted_out_of_sight_holds_the_nodes_that_may_have_mounted_it() {
    let (mut cluster, made_at) = (cluster(), jiff::Timestamp::UNIX_EPOCH);
    cluster.remember(&HDD.into(), Seen::Mounted("pv".into(), made_at));
    assert_eq!(held(None, &cluster), [HDD, SSD]);
    let mounts = Mounts { claims: vec!["a/shared".into()], ..Mounts::default() };
    assert!(replayed(None, &cluster, mounts).contains(&Seen::Needed("pv".into(), made_at)));
}

#[test]
fn a_replayed_job_counts_for_the_cron_job_that_has_its_path() {
    let mounts = Mounts { host_paths: vec![path_of("batch/v1", "Job")], ..Mounts::default() };
    let expected = ["CronJob", "Job"].map(|kind| Seen::HostPath(path_of("batch/v1", kind)));
    assert_eq!(replayed(cron_job(json!({})), &cluster(), mounts.clone()), expected);
    assert_eq!(replayed(deployment(json!({})), &cluster(), mounts), expected[1..]);
}

#[test]
fn a_job_holds_nodes_for_pods_that_ended_out_of_sight_and_are_gone() {
    let job = |more| Writer::of_job(serde_json::from_value(workload(more)).unwrap());
    let done = json!({"succeeded": 1});
    let parent =
        |kind| json!({"apiVersion": "batch/v1", "kind": kind, "name": "a", "uid": "1", "controller": true});
    for (more, expected) in [
        (json!({"status": done}), &[HDD, SSD][..]),
        (json!({"status": {"active": 1}}), &NONE),
        (json!({"status": done, "metadata": {"managedFields": [{"time": BEFORE}]}}), &NONE),
        (json!({"status": done, "metadata": {"ownerReferences": [parent("CronJob")]}}), &NONE),
        (json!({"status": done, "metadata": {"ownerReferences": [parent("ScaledJob")]}}), &[HDD, SSD]),
    ] {
        assert_eq!(held(job(more.clone()), &cluster()), expected, "{more}");
    }
    let writer = job(json!({"status": done})).unwrap();
    let cluster = with_pod(&writer, AFTER, Some(PodEnd::Succeeded));
    assert_eq!(held(Some(writer), &cluster), NONE);
}

#[test]
fn a_replica_set_without_a_parent_counts_as_a_deployment_does() {
    let set = Writer::of_replica_set(serde_json::from_value(workload(json!({}))).unwrap());
    assert_eq!(held(set, &cluster()), [HDD, SSD]);
}
