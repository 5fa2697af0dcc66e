//! Reads the workloads whose pods may have written to a `hostPath` while the cluster was out of sight, and are gone.

mod edits;
mod history;
mod revisions;
#[cfg(test)]
mod tests;
mod unseen;

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::CronJob,
    core::v1 as core,
};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

pub use self::revisions::Revision;
use self::{
    edits::last_edit,
    history::{History, HistoryLimits},
};
use super::{pods::timestamp, template::Template};
use crate::model::Owner;

#[derive(Debug, Default)]
pub struct Writers {
    pub workloads: Vec<Writer>,
    pub revisions: Vec<Revision>,
}

/// A workload whose template has a `hostPath`, or may have had one.
#[derive(Clone, Debug)]
pub struct Writer {
    spec: WriterSpec,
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
}

impl WriterSpec {
    pub(crate) fn has_host_paths(&self) -> bool {
        !self.template.host_paths.is_empty()
    }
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
        Some(Self {
            last_resize: last_edit(&set.metadata, "replicas"),
            current_revision: set.status.and_then(|status| status.current_revision),
            ..writer
        })
    }

    /// A Job that someone made from it by hand leaves only the time of its success.
    pub fn of_cron_job(job: CronJob) -> Option<Self> {
        let times =
            job.status.iter().flat_map(|status| [&status.last_schedule_time, &status.last_successful_time]);
        let last_run = times.flatten().filter_map(timestamp).max().unwrap_or(Timestamp::MIN);
        let spec = job.spec.as_ref()?;
        let history = History::Ran(last_run, HistoryLimits::of(spec));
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
        let (template, generation) = (Template::read(template, &owner), workload.meta().generation?);
        Some(Self {
            spec: WriterSpec { owner, uid: workload.uid(), generation, template },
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
