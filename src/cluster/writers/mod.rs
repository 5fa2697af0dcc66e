//! Reads the workloads whose pods may have written to a node while the cluster was out of sight, and are gone.

mod edits;
mod history;
mod labels;
mod revisions;
#[cfg(test)]
mod tests;
mod unseen;

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1 as core,
};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

pub use self::revisions::Revision;
use self::{
    edits::{created_at, last_change, last_edit},
    history::{History, HistoryLimits},
};
pub(crate) use self::{labels::NodeLabels, unseen::Outage};
use super::{pods::timestamp, template::Template};
use crate::model::{Owner, VolumesByClaim, WorkloadPin};

#[derive(Debug, Default)]
pub struct Writers {
    pub workloads: Vec<Writer>,
    pub revisions: Vec<Revision>,
}

/// A workload whose template has a `hostPath` or a claim, or may have had one.
#[derive(Clone, Debug)]
pub struct Writer {
    spec: WriterSpec,
    pin: Option<WorkloadPin>,
    template_edited_at: Timestamp,
    /// A Deployment's ReplicaSets tell this more exactly than it does.
    last_resize: Timestamp,
    /// A StatefulSet makes the pods below its partition from the revision of this name.
    current_revision: Option<String>,
    history: History,
}

/// It is stored, because the cluster may keep no trace of a template that is edited while nodeherd cannot see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriterSpec {
    pub(crate) owner: Owner,
    uid: Option<String>,
    generation: i64,
    template: Template,
    /// The claims that a StatefulSet makes, as `namespace/name` without the ordinal.
    claim_stems: Vec<String>,
}

impl WriterSpec {
    pub(crate) fn may_write(&self) -> bool {
        self.template.may_write() || !self.claim_stems.is_empty()
    }

    /// Whether only its pods show which nodes may have its data. `volumes` are those that their pods place.
    pub(crate) fn writes_to_nodes(&self, volumes: &VolumesByClaim) -> bool {
        let mut claims = self.template.claims.iter().chain(&self.claim_stems);
        !self.template.host_paths.is_empty() || claims.any(|claim| volumes.contains_key(claim.as_str()))
    }
}

/// Otherwise its pods count as those of its parent.
fn stands_alone(workload: &impl ResourceExt) -> bool {
    !workload.owner_references().iter().any(|parent| parent.controller == Some(true))
}

impl Writer {
    pub fn of_deployment(deployment: Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let history = History::of_replicated(&deployment.metadata, spec.replicas);
        Self::of(&deployment, "template", &spec.template, history)
    }

    pub fn of_stateful_set(set: StatefulSet) -> Option<Self> {
        let spec = set.spec.as_ref()?;
        let writer =
            Self::of(&set, "template", &spec.template, History::of_replicated(&set.metadata, spec.replicas))?;
        let Owner { namespace, name, .. } = &writer.spec.owner;
        let claims = spec.volume_claim_templates.iter().flatten();
        let claim_stems = claims.map(|claim| format!("{namespace}/{}-{name}-", claim.name_any())).collect();
        Some(Self {
            spec: WriterSpec { claim_stems, ..writer.spec },
            last_resize: last_edit(&set.metadata, "replicas"),
            current_revision: set.status.and_then(|status| status.current_revision),
            ..writer
        })
    }

    /// A Job that someone made from it by hand leaves only the time of its success.
    pub fn of_cron_job(job: CronJob) -> Option<Self> {
        let (spec, status) = (job.spec.as_ref()?, job.status.clone().unwrap_or_default());
        let [scheduled_at, succeeded_at] = [status.last_schedule_time, status.last_successful_time]
            .map(|time| time.as_ref().and_then(timestamp).unwrap_or(Timestamp::MIN));
        let history = History::Ran { scheduled_at, succeeded_at, limits: HistoryLimits::of(spec) };
        Self::of(&job, "jobTemplate", &spec.job_template.spec.as_ref()?.template, history)
    }

    pub fn of_job(job: Job) -> Option<Self> {
        let status = job.status.as_ref().filter(|_| stands_alone(&job))?;
        let ended = status.succeeded.unwrap_or_default() + status.failed.unwrap_or_default();
        let history = History::Counted { ended, last_change: last_change(&job.metadata) };
        Self::of(&job, "template", &job.spec.as_ref()?.template, history)
    }

    pub fn of_replica_set(set: ReplicaSet) -> Option<Self> {
        let spec = set.spec.as_ref().filter(|_| stands_alone(&set))?;
        let history = History::of_replicated(&set.metadata, spec.replicas);
        let writer = Self::of(&set, "template", spec.template.as_ref()?, history)?;
        Some(Self { last_resize: last_edit(&set.metadata, "replicas"), ..writer })
    }

    /// Only its claims count, because its host paths are about the node.
    pub fn of_daemon_set(set: DaemonSet) -> Option<Self> {
        let history =
            History::Everywhere(created_at(&set.metadata).max(last_edit(&set.metadata, "template")));
        let mut writer = Self::of(&set, "template", &set.spec.as_ref()?.template, history)?;
        writer.spec.template.host_paths.clear();
        Some(writer)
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
        let (template, generation) = (Template::read(template, &owner), workload.meta().generation?);
        Some(Self {
            pin: template.pin(workload.annotations()),
            spec: WriterSpec { owner, uid: workload.uid(), generation, template, claim_stems: Vec::new() },
            template_edited_at: last_edit(workload.meta(), field),
            last_resize: Timestamp::MIN,
            current_revision: None,
            history,
        })
    }

    pub(crate) fn into_spec(self) -> WriterSpec {
        self.spec
    }
}
