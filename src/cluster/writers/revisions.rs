//! Reads the pod templates that a Deployment or a StatefulSet has had, from its ReplicaSets or ControllerRevisions.

use jiff::Timestamp;
use k8s_openapi::{
    api::apps::v1::{ControllerRevision, ReplicaSet},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::edits::{created_at, last_change, last_edit};
use crate::{
    cluster::{pods, template::Template},
    model::Owner,
};

const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Clone, Debug)]
pub struct Revision {
    pub(super) owner: Owner,
    pub(super) name: String,
    number: i64,
    /// The one before it had pods until at least this time.
    began_at: Timestamp,
    pub(super) last_resize: Timestamp,
    /// A rollout that is paused or stuck leaves an earlier ReplicaSet with replicas.
    pub(super) has_replicas: bool,
    /// `None` if its pods write nothing that lasts.
    pub(super) template: Option<Template>,
}

fn parent(metadata: &ObjectMeta, kind: &str) -> Option<Owner> {
    let mut parents = metadata.owner_references.iter().flatten();
    let parent = parents.find(|parent| parent.controller == Some(true) && parent.kind == kind)?;
    Some(pods::owner_from(parent, metadata.namespace.clone()?))
}

impl Revision {
    pub fn of_replica_set(ReplicaSet { metadata, spec, .. }: ReplicaSet) -> Option<Self> {
        let (owner, spec) = (parent(&metadata, "Deployment")?, spec?);
        Some(Self {
            name: metadata.name.clone()?,
            number: metadata.annotations.as_ref()?.get(REVISION)?.parse().ok()?,
            began_at: created_at(&metadata),
            last_resize: last_edit(&metadata, "replicas"),
            has_replicas: spec.replicas != Some(0),
            template: Some(Template::read(&spec.template?, &owner)).filter(Template::may_write),
            owner,
        })
    }

    /// Whether the cluster cannot have pruned a revision before this one that had pods after `start`.
    pub(super) fn reaches_back_to(&self, start: Timestamp) -> bool {
        self.number == 1 || self.began_at <= start
    }

    /// A rollback gives an old one a new number, which counts as a change.
    pub fn of_controller_revision(revision: ControllerRevision) -> Option<Self> {
        let owner = parent(&revision.metadata, "StatefulSet")?;
        let template = serde_json::from_value(revision.data?.0.pointer_mut("/spec/template")?.take()).ok()?;
        Some(Self {
            number: revision.revision,
            began_at: last_change(&revision.metadata),
            name: revision.metadata.name?,
            last_resize: Timestamp::MIN,
            has_replicas: false,
            template: Some(Template::read(&template, &owner)).filter(Template::may_write),
            owner,
        })
    }
}

/// Of one workload's revisions, those before the newest that may still have had pods after `start`.
pub(super) fn former<'a>(revisions: &[&'a Revision], start: Timestamp) -> Vec<&'a Revision> {
    let mut sorted = revisions.to_vec();
    sorted.sort_by_key(|revision| revision.number);
    let lasted = |pair: &&[&Revision]| pair[0].last_resize.max(pair[1].began_at) > start;
    sorted.windows(2).filter(lasted).map(|pair| pair[0]).collect()
}
