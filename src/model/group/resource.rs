//! A group as the custom resource `NodeGroup`, and what the group's record keeps of it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::{Definition, EmptyDirPolicy, FaultType, Faults, LocalVolumePolicy, ScaledBy, read_object};

pub(crate) const RESOURCE_API_VERSION: &str = "nodeherd.io/v1";
pub(crate) const RESOURCE_KIND: &str = "NodeGroup";
pub(crate) const CONFIRM_DELETE: &str = "nodeherd.io/confirm-delete";
pub(crate) const RESOURCE_ACTOR: &str = "node-group-resource";

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SecretKey {
    /// The Secret's name. It must have the label `nodeherd.io/cloud-init`, and be in `kube.secrets_namespace`.
    pub name: String,
    /// The key that holds the user data.
    pub key: String,
}

/// The resource that a group follows, as it was when its `spec` was last accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceLink {
    pub uid: String,
    pub generation: i64,
    pub spec_hash: String,
    pub replicas: Option<u32>,
    pub secret: Option<SecretKey>,
    pub secret_version: Option<u64>,
}

impl ResourceLink {
    /// Only a cluster that was restored from a backup goes back in time, or gives one generation to two specs.
    pub(crate) fn is_later_than(&self, seen: &Self) -> bool {
        self.generation > seen.generation
            || (self.generation == seen.generation && self.spec_hash != seen.spec_hash)
            || (self.secret == seen.secret && self.secret_version > seen.secret_version)
    }
}

/// A resource's `spec`: a definition, and two fields of its own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ResourceSpec {
    /// Not yet checked.
    pub definition: Value,
    pub replicas: Option<u32>,
    pub secret: Option<SecretKey>,
}

impl ResourceSpec {
    pub fn read(mut definition: Value) -> Result<Self, Faults> {
        let take = |key: &str| Some((key.to_owned(), definition.as_object_mut()?.remove(key)?));
        let own = ["replicas", "cloudInitSecret"].into_iter().filter_map(take).collect();
        read_object(Value::Object(own), |fields| {
            let replicas = fields.optional("replicas");
            let secret = fields.object("cloudInitSecret", |fields| {
                let (name, key) = (fields.required("name"), fields.required("key"));
                Some(SecretKey { name: name?, key: key? })
            });
            if secret.is_some() && !definition["cloudInit"].is_null() {
                fields.fault("cloudInitSecret", FaultType::Forbidden, "give this or `cloudInit`, not both");
            }
            Some(Self { definition, replicas, secret })
        })
    }

    /// `replicas` acts when it changes, so that it does not undo what an autoscaler or a person has done since.
    pub fn asked_size(&self, accepted: Option<&ResourceLink>) -> Option<u32> {
        self.replicas.filter(|_| accepted.is_none_or(|link| link.replicas != self.replicas))
    }
}

/// Where a definition's field is in a resource.
pub(crate) fn path_in_resource(field: &str) -> String {
    match field {
        "" => "spec".into(),
        field => format!("spec.{field}"),
    }
}

impl Definition {
    /// Whether `new` lets nodeherd take VMs later on that this would have kept.
    pub(crate) fn keeps_more_than(&self, new: &Self) -> bool {
        let scales_otherwise = self.scaled_by != new.scaled_by
            || self.scale_down != new.scale_down
            || self.headroom != new.headroom
            || self.min_size > new.min_size;
        let discards = |it: &Self| it.drain.local_volumes == LocalVolumePolicy::Discard;
        (new.scaled_by != ScaledBy::Api && scales_otherwise)
            || self.largest_warm_pool() > new.largest_warm_pool()
            || new.max_age.is_some_and(|age| self.max_age.is_none_or(|before| before > age))
            || (discards(new) && !discards(self))
            || (new.drain.empty_dirs == EmptyDirPolicy::Discard
                && self.drain.empty_dirs == EmptyDirPolicy::Keep)
    }
}
