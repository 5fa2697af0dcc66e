//! Finds the workloads whose pods may have written to a `hostPath` while the cluster was out of sight, and are gone.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::{CronJob, CronJobSpec, JobSpec},
    core::v1 as core,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use super::{
    edits::{created_at, last_change, last_edit},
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
    /// A StatefulSet makes the pods below its partition from the revision of this name.
    current_revision: Option<String>,
    history: History,
}

#[derive(Clone, Copy, Debug)]
enum History {
    /// A Deployment's or a StatefulSet's status changes whenever one of its pods comes or goes.
    Replicated {
        replicas: i32,
        created_at: Timestamp,
        last_change: Timestamp,
        last_resize: Timestamp,
        was_edited: bool,
    },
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
        if spec.job_template.spec.as_ref().is_none_or(deletes_pods)
            || spec.concurrency_policy.as_deref() == Some("Replace")
        {
            return Self::default();
        }
        Self {
            succeeded: spec.successful_jobs_history_limit.unwrap_or_default(),
            failed: spec.failed_jobs_history_limit.unwrap_or_default(),
        }
    }

    /// Whether these pods show every run from `start` on.
    fn has_kept_all(self, pods: &[&Mounts], start: Timestamp) -> bool {
        let has_kept = |(end, limit)| {
            let ended: Vec<_> = pods.iter().filter(|pod| pod.end == Some(end)).collect();
            (ended.len() as i32) < limit || ended.iter().any(|pod| pod.created_at <= start)
        };
        let limits = [(PodEnd::Succeeded, self.succeeded), (PodEnd::Failed, self.failed)];
        !pods.is_empty() && limits.into_iter().all(has_kept)
    }
}

/// Whether its pod may be gone while the Job would still be among those that are kept.
fn deletes_pods(job: &JobSpec) -> bool {
    let restart_policy = job.template.spec.as_ref().and_then(|pod| pod.restart_policy.as_deref());
    job.ttl_seconds_after_finished.is_some()
        || job.active_deadline_seconds.is_some()
        || restart_policy == Some("OnFailure")
}

impl History {
    fn of_replicated(metadata: &ObjectMeta, replicas: Option<i32>, last_resize: Timestamp) -> Self {
        Self::Replicated {
            replicas: replicas.unwrap_or(1),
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
            Self::Replicated { replicas, created_at, last_change, last_resize, .. } => {
                let first_end = start.max(created_at) + SHORTEST_LIFE;
                if (pods.iter().filter(|pod| pod.end.is_none()).count() as i32) < replicas {
                    return last_change > first_end;
                }
                // Another pod may have come and gone before a new pod, or before a new number of replicas.
                let resizes = revisions.iter().map(|revision| revision.last_resize).chain([last_resize]);
                pods.iter().map(|pod| pod.created_at).chain(resizes).any(|time| time > first_end)
            }
        }
    }
}

impl Writer {
    /// Its ReplicaSets tell more exactly when it was resized.
    pub fn of_deployment(deployment: Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let history = History::of_replicated(&deployment.metadata, spec.replicas, Timestamp::MIN);
        Self::of(&deployment, "template", &spec.template, history)
    }

    pub fn of_stateful_set(set: StatefulSet) -> Option<Self> {
        let spec = set.spec.as_ref()?;
        let history =
            History::of_replicated(&set.metadata, spec.replicas, last_edit(&set.metadata, "replicas"));
        let writer = Self::of(&set, "template", &spec.template, history)?;
        Some(Self { current_revision: set.status.and_then(|status| status.current_revision), ..writer })
    }

    /// A Job that someone made from it by hand leaves only the time of its success.
    pub fn of_cron_job(job: CronJob) -> Option<Self> {
        let status = job.status.as_ref()?;
        let times = status.last_schedule_time.iter().chain(&status.last_successful_time);
        let spec = job.spec.as_ref()?;
        let history = History::Ran(times.filter_map(timestamp).max()?, HistoryLimits::of(spec));
        Self::of(&job, "jobTemplate", &spec.job_template.spec.as_ref()?.template, history)
    }

    fn of<K: Resource<DynamicType = ()>>(
        workload: &K,
        field: &str,
        template: &core::PodTemplateSpec,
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
            current_revision: None,
            owner,
            history,
        })
    }

    /// The templates from which it makes pods, and a stand-in for any after `seen_until` that the cluster has not kept.
    fn templates(&self, revisions: &[&Revision], seen_until: Option<Timestamp>) -> Vec<Template> {
        let is_in_use = |revision: &&&Revision| {
            revision.has_replicas || self.current_revision.as_ref() == Some(&revision.name)
        };
        let in_use = revisions.iter().filter(is_in_use).filter_map(|revision| revision.template.clone());
        let has_gap = seen_until.is_some_and(|start| {
            self.template_edited_at > start
                && !revisions.iter().any(|revision| revision.reaches_back_to(start))
        });
        // Whoever names the workload's nodes has said where its data is.
        let lost = (has_gap && self.template.named_nodes().is_none()).then(|| self.template.anywhere());
        in_use.chain(lost).chain([self.template.clone()]).collect()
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
            if writer.history.may_have_run_after(seen_until.unwrap_or_default(), pods, revisions) {
                templates.extend(writer.templates(revisions, seen_until));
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
mod tests;
