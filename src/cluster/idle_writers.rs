//! Workloads that write to a `hostPath`, have run, and may have no pod left to show where.

use std::collections::HashSet;

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::CronJob,
    core::v1 as core,
};
use kube::{Resource, ResourceExt};

use super::{mounts::host_paths, pods::timestamp};
use crate::{
    fit::{Host, NodeRules, shape_of},
    model::{ClusterState, Node, Owner, Seen, VmName, WARM_TAINT},
};

#[derive(Clone, Debug)]
pub struct IdleWriter {
    owner: Owner,
    signs: Vec<Seen>,
    node_name: Option<String>,
    node_rules: NodeRules,
    /// Its controller writes its status whenever a pod comes or goes, so no pod ran after this.
    last_change: Timestamp,
}

/// One that was made with no replicas, and never changed, has not run.
fn is_scaled_to_zero(workload: &impl Resource, replicas: Option<i32>) -> bool {
    replicas == Some(0) && workload.meta().generation != Some(1)
}

impl IdleWriter {
    pub fn of_deployment(deployment: Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref().filter(|spec| is_scaled_to_zero(&deployment, spec.replicas))?;
        Self::of(&deployment, &spec.template)
    }

    pub fn of_stateful_set(set: StatefulSet) -> Option<Self> {
        let spec = set.spec.as_ref().filter(|spec| is_scaled_to_zero(&set, spec.replicas))?;
        Self::of(&set, &spec.template)
    }

    pub fn of_cron_job(job: CronJob) -> Option<Self> {
        job.status.as_ref()?.last_schedule_time.as_ref()?;
        Self::of(&job, &job.spec.as_ref()?.job_template.spec.as_ref()?.template)
    }

    fn of<K: Resource<DynamicType = ()>>(workload: &K, template: &core::PodTemplateSpec) -> Option<Self> {
        let owner = Owner {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            namespace: workload.namespace()?,
            name: workload.name_any(),
        };
        let pod = core::Pod {
            metadata: template.metadata.clone().unwrap_or_default(),
            spec: template.spec.clone(),
            status: None,
        };
        let signs: Vec<_> = host_paths(&pod, &owner).data.into_iter().map(Seen::HostPath).collect();
        let changes = workload.managed_fields().iter().filter_map(|entry| timestamp(entry.time.as_ref()?));
        (!signs.is_empty()).then(|| Self {
            owner,
            signs,
            node_name: template.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            node_rules: shape_of(&pod).node_rules,
            last_change: changes.max().unwrap_or(Timestamp::MAX),
        })
    }

    /// Any taint but that of a warm VM may have come since.
    fn may_have_run_on(&self, node: &Node) -> bool {
        node.created_at <= self.last_change
            && self.node_name.as_ref().is_none_or(|name| name == node.name.as_str())
            && self.node_rules.matches(&Host::of(node))
            && !node.taints.iter().any(|taint| taint.key == WARM_TAINT)
    }
}

/// Where pods may have written that came and went while the cluster was out of sight.
pub(crate) fn unseen_writes(writers: &[IdleWriter], cluster: &ClusterState) -> Vec<(VmName, Seen)> {
    let all_mounts = cluster.contents.mounts.values().flat_map(|pods| pods.values());
    let with_pods: HashSet<_> = all_mounts.flat_map(|it| &it.host_paths).map(|it| &it.owner).collect();
    let known: HashSet<_> = cluster.contents.seen.all().flat_map(|(_, signs)| signs).collect();
    // A CronJob may have run again since it was last seen, and on another node.
    let is_placed = |writer: &IdleWriter| {
        with_pods.contains(&writer.owner)
            || (writer.owner.kind != "CronJob" && writer.signs.iter().all(|seen| known.contains(seen)))
    };
    let mut writes = Vec::new();
    for writer in writers.iter().filter(|writer| !is_placed(writer)) {
        let vms = cluster.nodes.values().filter(|node| node.name.origin().is_some());
        for node in vms.filter(|node| writer.may_have_run_on(node)) {
            writes.extend(writer.signs.iter().map(|seen| (node.name.clone(), seen.clone())));
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{LabelSet, Labels, Mounts, Registration};

    const OLD: &str = "web-bcdfgh-bbbbbbbb";
    const OLD_SSD: &str = "web-bcdfgh-cccccccc";
    const NEW: &str = "web-bcdfgh-dddddddd";

    fn cluster() -> ClusterState {
        let node = |(name, disk, created_at): (&str, &str, &str)| {
            let node = Node {
                labels: LabelSet::of([&Labels::from([("disk".into(), disk.into())])]),
                created_at: created_at.parse().unwrap(),
                ..Node::awaiting_kubelet(&name.into(), &Registration::default())
            };
            (node.name.clone(), node)
        };
        let nodes = [
            (OLD, "hdd", "2026-01-01T00:00:00Z"),
            (OLD_SSD, "ssd", "2026-01-01T00:00:00Z"),
            (NEW, "ssd", "2026-03-01T00:00:00Z"),
        ];
        ClusterState { nodes: nodes.into_iter().map(node).collect(), ..ClusterState::default() }
    }

    fn workload(more: Value) -> Value {
        let template =
            json!({"spec": {"containers": [], "volumes": [{"name": "a", "hostPath": {"path": "/srv"}}]}});
        let mut workload = json!({
            "metadata": {"namespace": "a", "name": "db", "generation": 2, "managedFields": [{"time": "2026-02-01T00:00:00Z"}]},
            "spec": {"replicas": 0, "selector": {}, "template": template, "schedule": "", "jobTemplate": {"spec": {"template": template}}},
        });
        json_patch::merge(&mut workload, &more);
        workload
    }

    fn deployment(more: Value) -> Option<IdleWriter> {
        IdleWriter::of_deployment(serde_json::from_value(workload(more)).unwrap())
    }

    fn held(writer: Option<IdleWriter>, cluster: &ClusterState) -> Vec<String> {
        let mut nodes: Vec<_> =
            unseen_writes(writer.as_slice(), cluster).iter().map(|(node, _)| node.to_string()).collect();
        nodes.sort();
        nodes
    }

    #[test]
    fn a_workload_that_was_never_seen_holds_the_nodes_that_it_may_have_run_on() {
        let held_by = |more| held(deployment(more), &cluster());
        let template = |more: Value| json!({"spec": {"template": more}});
        assert_eq!(held_by(json!({})), [OLD, OLD_SSD]);
        assert_eq!(held_by(template(json!({"spec": {"nodeSelector": {"disk": "ssd"}}}))), [OLD_SSD]);
        assert_eq!(held_by(template(json!({"spec": {"nodeName": OLD}}))), [OLD]);
        let scratch = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "a"});
        assert_eq!(held_by(template(json!({"metadata": {"annotations": scratch}}))), [""; 0]);
        assert_eq!(held_by(json!({"metadata": {"generation": 1}})), [""; 0]);
        assert_eq!(held_by(json!({"spec": {"replicas": 1}})), [""; 0]);
    }

    #[test]
    fn what_is_known_of_a_deployment_is_enough() {
        let (mut cluster, writer) = (cluster(), deployment(json!({})).unwrap());
        cluster.remember(&OLD.into(), writer.signs[0].clone());
        assert_eq!(held(Some(writer), &cluster), [""; 0]);
    }

    #[test]
    fn a_cron_job_that_has_run_needs_a_pod_to_show_where() {
        let cron_job = |more| IdleWriter::of_cron_job(serde_json::from_value(workload(more)).unwrap());
        assert!(cron_job(json!({"status": {}})).is_none());
        let writer = cron_job(json!({"status": {"lastScheduleTime": "2026-02-01T00:00:00Z"}})).unwrap();
        let (mut cluster, Seen::HostPath(host_path)) = (cluster(), writer.signs[0].clone()) else { panic!() };
        let mounts = Mounts { host_paths: vec![host_path], ..Mounts::default() };
        cluster.put_mounts(&OLD.into(), "a/db-1", Some(mounts));
        assert_eq!(held(Some(writer.clone()), &cluster), [""; 0]);
        cluster.put_mounts(&OLD.into(), "a/db-1", None);
        assert_eq!(held(Some(writer), &cluster), [OLD, OLD_SSD]);
    }
}
