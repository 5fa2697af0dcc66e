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
    mounts::{host_paths, pod_of},
    pods::timestamp,
};
use crate::{
    fit::{Host, NodeRules, shape_of},
    model::{ClusterState, HostPath, Mounts, Node, Owner, PodEnd, Seen, VmName, WARM_TAINT},
};

/// No pod of a Deployment or a StatefulSet is made, does its work and is gone in less time.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Writer {
    owner: Owner,
    host_paths: Vec<HostPath>,
    node_name: Option<String>,
    node_rules: NodeRules,
    history: History,
}

#[derive(Clone, Copy, Debug)]
enum History {
    /// A Deployment's or a StatefulSet's status changes whenever one of its pods comes or goes.
    Replicated { created_at: Timestamp, last_change: Timestamp, was_edited: bool },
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
    fn of_replicated(workload: &impl ResourceExt) -> Self {
        let changes = workload.managed_fields().iter().filter_map(|entry| timestamp(entry.time.as_ref()?));
        Self::Replicated {
            created_at: workload.meta().creation_timestamp.as_ref().and_then(timestamp).unwrap_or_default(),
            last_change: changes.max().unwrap_or(Timestamp::MAX),
            was_edited: workload.meta().generation != Some(1),
        }
    }

    /// `pods` are those that the workload has now.
    fn may_have_run_after(self, start: Timestamp, pods: &[&Mounts]) -> bool {
        match self {
            Self::Ran(last_run, limits) => last_run > start && !limits.has_kept_all(pods, start),
            Self::Replicated { last_change, was_edited: true, .. } if pods.is_empty() => {
                last_change > start + SHORTEST_LIFE
            }
            Self::Replicated { created_at, last_change, .. } => {
                // Another pod may have come and gone before one that is later than this.
                let first_end = start.max(created_at) + SHORTEST_LIFE;
                pods.iter().map(|pod| pod.created_at).max().unwrap_or(last_change) > first_end
            }
        }
    }
}

impl Writer {
    pub fn of_deployment(deployment: Deployment) -> Option<Self> {
        Self::of(&deployment, &deployment.spec.as_ref()?.template, History::of_replicated(&deployment))
    }

    pub fn of_stateful_set(set: StatefulSet) -> Option<Self> {
        Self::of(&set, &set.spec.as_ref()?.template, History::of_replicated(&set))
    }

    /// A Job that someone made from it by hand leaves only the time of its success.
    pub fn of_cron_job(job: CronJob) -> Option<Self> {
        let status = job.status.as_ref()?;
        let times = status.last_schedule_time.iter().chain(&status.last_successful_time);
        let spec = job.spec.as_ref()?;
        let history = History::Ran(times.filter_map(timestamp).max()?, HistoryLimits::of(spec));
        Self::of(&job, &spec.job_template.spec.as_ref()?.template, history)
    }

    fn of<K: Resource<DynamicType = ()>>(
        workload: &K,
        template: &core::PodTemplateSpec,
        history: History,
    ) -> Option<Self> {
        let owner = Owner {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            namespace: workload.namespace()?,
            name: workload.name_any(),
        };
        let pod = pod_of(template);
        let host_paths = host_paths(&pod, &owner).data;
        (!host_paths.is_empty()).then(|| Self {
            owner,
            host_paths,
            node_name: template.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            node_rules: shape_of(&pod).node_rules,
            history,
        })
    }

    /// Any taint but that of a warm VM may have come since.
    fn may_run_on(&self, node: &Node) -> bool {
        self.node_name.as_ref().is_none_or(|name| name == node.name.as_str())
            && self.node_rules.matches(&Host::of(node))
            && !node.taints.iter().any(|taint| taint.key == WARM_TAINT)
    }
}

/// Where pods may have written that came and went after `seen_until`.
pub(crate) fn unseen_writes(
    writers: &[Writer],
    cluster: &ClusterState,
    seen_until: Timestamp,
) -> Vec<(VmName, Seen)> {
    let mut pods: HashMap<&Owner, Vec<&Mounts>> = HashMap::new();
    for mounts in cluster.contents.mounts.values().flat_map(|pods| pods.values()) {
        if let Some(host_path) = mounts.host_paths.first() {
            pods.entry(&host_path.owner).or_default().push(mounts);
        }
    }
    let mut writes = Vec::new();
    for writer in writers {
        let own_pods = pods.get(&writer.owner).map(Vec::as_slice).unwrap_or_default();
        if !writer.history.may_have_run_after(seen_until, own_pods) {
            continue;
        }
        let vms = cluster.nodes.values().filter(|node| node.name.origin().is_some());
        for node in vms.filter(|node| writer.may_run_on(node)) {
            let signs = writer.host_paths.iter().cloned().map(Seen::UnseenHostPath);
            writes.extend(signs.map(|seen| (node.name.clone(), seen)));
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{LabelSet, Labels, Registration};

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

    fn held(writer: Option<Writer>, cluster: &ClusterState) -> Vec<String> {
        let writes = unseen_writes(writer.as_slice(), cluster, SEEN_UNTIL.parse().unwrap());
        let mut nodes: Vec<_> = writes.iter().map(|(node, _)| node.to_string()).collect();
        nodes.sort();
        nodes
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
            let mounts = Mounts {
                host_paths: writer.host_paths.clone(),
                created_at: pod_created_at.parse().unwrap(),
                ..Mounts::default()
            };
            let mut cluster = cluster();
            cluster.put_mounts(&HDD.into(), "a/db-1", Some(mounts));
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
            let mounts = Mounts {
                host_paths: writer.host_paths.clone(),
                created_at: created_at.parse().unwrap(),
                end: Some(end),
                ..Mounts::default()
            };
            let mut cluster = cluster();
            cluster.put_mounts(&HDD.into(), "a/db-1", Some(mounts));
            assert_eq!(held(Some(writer), &cluster), expected, "{limit} {created_at} {end:?}");
        }
    }
}
