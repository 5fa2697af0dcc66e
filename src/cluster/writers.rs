//! Finds the workloads whose pods may have written to a `hostPath` while the cluster was out of sight, and are gone.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::{CronJob, CronJobSpec},
    core::v1 as core,
};
use kube::{Resource, ResourceExt};

use super::{
    edits::{created_at, last_change, last_edit, last_resize},
    pods::timestamp,
    revisions::{Revision, former},
    template::Template,
};
use crate::model::{ClusterState, Mounts, Owner, PodEnd, Seen, VmName};

/// No pod of a Deployment or a StatefulSet is made, does its work and is gone in less time.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Writers {
    pub workloads: Vec<Writer>,
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Debug)]
pub struct Writer {
    owner: Owner,
    template: Template,
    template_edited_at: Timestamp,
    /// How many of its earlier templates the cluster keeps.
    revision_limit: i32,
    history: History,
}

#[derive(Clone, Copy, Debug)]
enum History {
    /// A Deployment's or a StatefulSet's status changes whenever one of its pods comes or goes.
    Replicated { created_at: Timestamp, last_change: Timestamp, last_resize: Timestamp, was_edited: bool },
    /// A CronJob last started a run, or saw one succeed, at this time.
    Ran(Timestamp, HistoryLimits),
}

/// How many of a CronJob's finished Jobs stay. The oldest of each sort is deleted first.
#[derive(Clone, Copy, Debug, Default)]
struct HistoryLimits {
    succeeded: i32,
    failed: i32,
}

impl HistoryLimits {
    fn of(spec: &CronJobSpec) -> Self {
        if spec.job_template.spec.as_ref().is_some_and(|job| job.ttl_seconds_after_finished.is_some()) {
            return Self::default();
        }
        Self {
            succeeded: spec.successful_jobs_history_limit.unwrap_or_default(),
            failed: spec.failed_jobs_history_limit.unwrap_or_default(),
        }
    }

    /// Whether these pods show every run from `start` on.
    fn has_kept_all(self, pods: &[&Mounts], start: Timestamp) -> bool {
        let count = |end| pods.iter().filter(|pod| pod.end == Some(end)).count() as i32;
        let has_room = count(PodEnd::Succeeded) < self.succeeded && count(PodEnd::Failed) < self.failed;
        let is_earlier = |pod: &&Mounts| pod.created_at <= start && pod.end == Some(PodEnd::Succeeded);
        (has_room && !pods.is_empty()) || pods.iter().any(is_earlier)
    }
}

impl History {
    fn of_replicated(workload: &impl Resource, last_resize: Timestamp) -> Self {
        let metadata = workload.meta();
        Self::Replicated {
            created_at: created_at(metadata),
            last_change: last_change(metadata),
            last_resize,
            was_edited: metadata.generation != Some(1),
        }
    }

    /// `pods` and `revisions` are those that the workload has now.
    fn may_have_run_after(self, start: Timestamp, pods: &[&Mounts], revisions: &[&Revision]) -> bool {
        match self {
            Self::Ran(last_run, limits) => last_run > start && !limits.has_kept_all(pods, start),
            Self::Replicated { last_change, was_edited: true, .. } if pods.is_empty() => {
                last_change > start + SHORTEST_LIFE
            }
            Self::Replicated { created_at, last_change, last_resize, .. } => {
                // Another pod may have come and gone before a new pod, or before a lower number of replicas.
                let last_pod = pods.iter().map(|pod| pod.created_at).max().unwrap_or(last_change);
                let resizes = revisions.iter().map(|revision| revision.last_resize);
                let first_end = start.max(created_at) + SHORTEST_LIFE;
                resizes.chain([last_resize, last_pod]).any(|time| time > first_end)
            }
        }
    }
}

impl Writer {
    /// Its ReplicaSets tell more exactly when it was resized.
    pub fn of_deployment(deployment: Deployment) -> Option<Self> {
        let (spec, history) =
            (deployment.spec.as_ref()?, History::of_replicated(&deployment, Timestamp::MIN));
        Self::of(&deployment, ("template", &spec.template), spec.revision_history_limit, history)
    }

    pub fn of_stateful_set(set: StatefulSet) -> Option<Self> {
        let (spec, history) = (set.spec.as_ref()?, History::of_replicated(&set, last_resize(&set.metadata)));
        Self::of(&set, ("template", &spec.template), spec.revision_history_limit, history)
    }

    /// A Job that someone made from it by hand leaves only the time of its success.
    pub fn of_cron_job(job: CronJob) -> Option<Self> {
        let status = job.status.as_ref()?;
        let times = status.last_schedule_time.iter().chain(&status.last_successful_time);
        let spec = job.spec.as_ref()?;
        let history = History::Ran(times.filter_map(timestamp).max()?, HistoryLimits::of(spec));
        Self::of(&job, ("jobTemplate", &spec.job_template.spec.as_ref()?.template), None, history)
    }

    fn of<K: Resource<DynamicType = ()>>(
        workload: &K,
        (field, template): (&str, &core::PodTemplateSpec),
        revision_limit: Option<i32>,
        history: History,
    ) -> Option<Self> {
        let owner = Owner {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            namespace: workload.namespace()?,
            name: workload.name_any(),
        };
        Some(Self {
            template: Template::read(template, &owner).if_writing()?,
            template_edited_at: last_edit(workload.meta(), field),
            revision_limit: revision_limit.unwrap_or_default(),
            owner,
            history,
        })
    }

    /// Whether it had a template after `start` that the cluster no longer has.
    fn may_have_lost_a_template(&self, start: Timestamp, revisions: &[&Revision]) -> bool {
        self.template_edited_at > start && former(revisions, start).len() as i32 >= self.revision_limit
    }
}

impl Writers {
    /// The templates of the pods that may have come and gone after `seen_until`.
    ///
    /// Without that time, nodeherd has never seen the cluster. Earlier templates may then be older than any node.
    fn unseen_templates(&self, cluster: &ClusterState, seen_until: Option<Timestamp>) -> Vec<Template> {
        let mut pods: HashMap<&Owner, Vec<&Mounts>> = HashMap::new();
        for mounts in cluster.contents.mounts.values().flat_map(|pods| pods.values()) {
            if let Some(host_path) = mounts.host_paths.first() {
                pods.entry(&host_path.owner).or_default().push(mounts);
            }
        }
        let mut revisions: HashMap<&Owner, Vec<&Revision>> = HashMap::new();
        for revision in &self.revisions {
            revisions.entry(&revision.owner).or_default().push(revision);
        }
        let mut templates = Vec::new();
        for writer in &self.workloads {
            let pods = pods.get(&writer.owner).map(Vec::as_slice).unwrap_or_default();
            let revisions = revisions.get(&writer.owner).map(Vec::as_slice).unwrap_or_default();
            if !writer.history.may_have_run_after(seen_until.unwrap_or_default(), pods, revisions) {
                continue;
            }
            templates.push(writer.template.clone());
            let has_gap = seen_until.is_some_and(|start| writer.may_have_lost_a_template(start, revisions));
            if has_gap && writer.template.named_nodes().is_none() {
                templates.push(writer.template.anywhere());
            }
        }
        if let Some(start) = seen_until {
            let former = revisions.values().flat_map(|revisions| former(revisions, start + SHORTEST_LIFE));
            templates.extend(former.filter_map(|revision| revision.template.clone()));
        }
        templates
    }

    /// Where pods may have written that came and went after `seen_until`.
    pub(crate) fn unseen_writes(
        &self,
        cluster: &ClusterState,
        seen_until: Option<Timestamp>,
    ) -> Vec<(VmName, Seen)> {
        let mut writes = Vec::new();
        for template in self.unseen_templates(cluster, seen_until) {
            // A template that allows one node leaves nothing to guess, so no later template can free that node.
            let is_certain = template.named_nodes().is_some_and(|names| names.len() == 1);
            let sign = if is_certain { Seen::HostPath } else { Seen::UnseenHostPath };
            for node in cluster.nodes.values().filter(|node| node.name.is_vm() && template.may_run_on(node)) {
                writes.extend(template.host_paths.iter().map(|path| (node.name.clone(), sign(path.clone()))));
            }
        }
        writes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;
    use crate::model::{LabelSet, Labels, Node, Registration};

    const HDD: &str = "web-bcdfgh-bbbbbbbb";
    const SSD: &str = "web-bcdfgh-cccccccc";
    const NONE: [&str; 0] = [];
    const BEFORE: &str = "2026-01-01T00:00:00Z";
    const SEEN_UNTIL: &str = "2026-02-01T00:00:00Z";
    const AFTER: &str = "2026-03-01T00:00:00Z";

    fn cluster() -> ClusterState {
        let node = |(name, disk): (&str, &str)| {
            let labels = LabelSet::of([&Labels::from([("disk".into(), disk.into())])]);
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
            "spec": {"replicas": 0, "revisionHistoryLimit": 10, "template": template, "jobTemplate": {"spec": {"template": template}}},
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

    fn held(writer: Option<Writer>, cluster: &ClusterState) -> Vec<String> {
        held_with(writer, Vec::new(), cluster)
    }

    fn held_with(writer: Option<Writer>, revisions: Vec<Revision>, cluster: &ClusterState) -> Vec<String> {
        let writers = Writers { workloads: writer.into_iter().collect(), revisions };
        let writes = writers.unseen_writes(cluster, SEEN_UNTIL.parse().ok());
        let nodes: BTreeSet<_> = writes.iter().map(|(node, _)| node.to_string()).collect();
        nodes.into_iter().collect()
    }

    fn on(disk: &str) -> Value {
        json!({"spec": {"nodeSelector": {"disk": disk}}})
    }

    /// Both kinds of revision, made at this time and last changed at that.
    fn revisions(number: i64, template: Value, [made_at, changed_at]: [&str; 2]) -> [Revision; 2] {
        let mut object = workload(json!({"revision": number, "spec": {"template": template}, "metadata": {
            "annotations": {"deployment.kubernetes.io/revision": number.to_string()},
            "creationTimestamp": made_at, "managedFields": [{"time": changed_at}]}}));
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
        let host_paths = writer.template.host_paths.clone();
        let mounts = Mounts { host_paths, created_at: created_at.parse().unwrap(), end, ..Mounts::default() };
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
        let writes = writers.unseen_writes(&cluster(), SEEN_UNTIL.parse().ok());
        assert!(matches!(&writes[..], [(node, Seen::HostPath(_))] if node.as_str() == HDD), "{writes:?}");
        assert_eq!(writers.unseen_writes(&cluster(), None), []);
    }

    #[test]
    fn a_template_that_the_cluster_did_not_keep_may_have_allowed_any_node() {
        let edit = |time| {
            json!({"managedFields": [{"time": AFTER},
            {"time": time, "fieldsV1": {"f:spec": {"f:template": {}, "f:jobTemplate": {}}}}]})
        };
        for (edited_at, expected) in [(BEFORE, &[SSD][..]), (AFTER, &[HDD, SSD])] {
            let spec = json!({"revisionHistoryLimit": 0, "template": on("ssd"), "jobTemplate": {"spec": {"template": on("ssd")}}});
            let more =
                json!({"metadata": edit(edited_at), "spec": spec, "status": {"lastScheduleTime": AFTER}});
            let job = Writer::of_cron_job(serde_json::from_value(workload(more.clone())).unwrap());
            assert_eq!(held(job, &cluster()), expected);
            assert_eq!(held(deployment(more), &cluster()), expected);
        }
    }

    #[test]
    fn a_pod_that_stayed_is_not_enough_if_the_workload_may_have_grown_and_shrunk() {
        let replicas = json!({"f:spec": {"f:replicas": {}}});
        for (generation, time, expected) in [
            (2, Some(AFTER), &NONE[..]),
            (3, Some(BEFORE), &NONE),
            (3, Some(AFTER), &[HDD, SSD]),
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
        let held_by = |more| held(deployment(more), &cluster());
        let template = |more: Value| json!({"spec": {"template": more}});
        assert_eq!(held_by(json!({})), [HDD, SSD]);
        assert_eq!(held_by(template(json!({"spec": {"nodeSelector": {"disk": "ssd"}}}))), [SSD]);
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
    fn a_cron_job_holds_nodes_only_for_runs_that_were_out_of_sight() {
        let held_by = |status| held(cron_job(status), &cluster());
        assert_eq!(held_by(json!({})), NONE);
        assert_eq!(held_by(json!({"lastScheduleTime": BEFORE, "lastSuccessfulTime": BEFORE})), NONE);
        assert_eq!(held_by(json!({"lastScheduleTime": AFTER})), [HDD, SSD]);
        assert_eq!(held_by(json!({"lastSuccessfulTime": AFTER})), [HDD, SSD]);
    }

    #[test]
    fn a_cron_jobs_pods_are_enough_while_none_has_been_cleared_away() {
        for (limit, created_at, end, expected) in [
            (1, BEFORE, PodEnd::Succeeded, &NONE[..]),
            (3, AFTER, PodEnd::Succeeded, &NONE),
            (1, AFTER, PodEnd::Succeeded, &[HDD, SSD]),
            (0, BEFORE, PodEnd::Failed, &[HDD, SSD]),
        ] {
            let spec = json!({"successfulJobsHistoryLimit": limit, "failedJobsHistoryLimit": 1});
            let job = workload(json!({"spec": spec, "status": {"lastScheduleTime": AFTER}}));
            let writer = Writer::of_cron_job(serde_json::from_value(job).unwrap()).unwrap();
            let cluster = with_pod(&writer, created_at, Some(end));
            assert_eq!(held(Some(writer), &cluster), expected, "{limit} {created_at} {end:?}");
        }
    }
}
