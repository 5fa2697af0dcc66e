//! What nodeherd reads of a `NodeGroup` resource and of a Secret.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use k8s_openapi::{ClusterResourceScope, api::core::v1::Secret};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{CONFIRM_DELETE, Failure, GroupName, RESOURCE_KIND};

pub(super) const FINALIZER: &str = "nodeherd.io/drain";
pub(super) const FIELD_MANAGER: &str = "nodeherd";
pub(super) const SECRET_LABEL: &str = "nodeherd.io/cloud-init";
const KEEP_ANNOTATION: &str = "nodeherd.io/keep-group";

/// Any `spec` and `status` decode, so that one odd resource cannot end the watch of all.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeGroup {
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
    #[serde(skip)]
    pub past: Past,
}

/// What the watch has shown of a resource's earlier versions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Past {
    /// It was deleted already when it was listed, and the garbage collector may have been at it since.
    #[default]
    Unwatched,
    Watched,
    /// It had the finalizer of `--cascade=orphan`, which the garbage collector soon removes.
    Orphaned,
}

/// Who last wrote `spec.replicas`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReplicasWriter {
    /// Or nobody.
    Manifest,
    /// Through the `scale` subresource.
    Scaler,
    Nodeherd,
}

impl NodeGroup {
    pub fn name(&self) -> GroupName {
        self.metadata.name.as_deref().unwrap_or_default().into()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.metadata.finalizers.iter().flatten().map(String::as_str)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers().any(|name| name == FINALIZER)
    }

    pub fn is_orphaned(&self) -> bool {
        self.past == Past::Orphaned || self.finalizers().any(|name| name == "orphan")
    }

    /// A misspelt value keeps it too.
    pub fn keeps_group(&self) -> bool {
        let asked = self.metadata.annotations.as_ref().and_then(|all| all.get(KEEP_ANNOTATION));
        self.is_orphaned() || asked.is_some_and(|value| value != "false")
    }

    pub fn is_deletion_confirmed(&self) -> bool {
        self.metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(CONFIRM_DELETE))
            .is_some_and(|value| value == "true")
    }

    pub fn replicas_writer(&self) -> ReplicasWriter {
        let mut managers = self.metadata.managed_fields.iter().flatten();
        match managers.find(|entry| entry.subresource.as_deref() == Some("scale")) {
            Some(entry) if entry.manager.as_deref() == Some(FIELD_MANAGER) => ReplicasWriter::Nodeherd,
            Some(_) => ReplicasWriter::Scaler,
            None => ReplicasWriter::Manifest,
        }
    }
}

impl kube::Resource for NodeGroup {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        RESOURCE_KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "nodeherd.io".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodegroups".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// A Secret that has [`SECRET_LABEL`].
pub(super) struct UserData {
    pub name: String,
    pub version: Option<u64>,
    pub data: BTreeMap<String, Vec<u8>>,
}

impl From<Secret> for UserData {
    fn from(Secret { metadata, data, .. }: Secret) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            version: metadata.resource_version.and_then(|version| version.parse().ok()),
            data: data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect(),
        }
    }
}

/// An object that a watch keeps current.
pub(super) trait Watched {
    fn key(&self) -> String;

    fn succeed(&mut self, _earlier: &Self) {}
}

impl Watched for NodeGroup {
    fn key(&self) -> String {
        self.name().to_string()
    }

    fn succeed(&mut self, earlier: &Self) {
        self.past = match earlier {
            _ if earlier.uid() != self.uid() => Past::Unwatched,
            _ if !earlier.is_deleted() => Past::Watched,
            _ if earlier.is_orphaned() => Past::Orphaned,
            _ => earlier.past,
        };
    }
}

impl Watched for UserData {
    fn key(&self) -> String {
        self.name.clone()
    }
}

/// All objects of one kind, by name.
pub(super) enum Listing<T> {
    Pending,
    Failed(Failure),
    Whole(BTreeMap<String, Arc<T>>),
}

impl<T> Clone for Listing<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Pending => Self::Pending,
            Self::Failed(failure) => Self::Failed(failure.clone()),
            Self::Whole(all) => Self::Whole(all.clone()),
        }
    }
}
