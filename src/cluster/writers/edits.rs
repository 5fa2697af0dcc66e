//! Reads from an object's `managedFields` when it last changed. An object without them may have changed at any time.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};

use crate::cluster::pods::timestamp;

fn time_of(entry: &ManagedFieldsEntry) -> Option<Timestamp> {
    timestamp(entry.time.as_ref()?)
}

pub(super) fn created_at(metadata: &ObjectMeta) -> Timestamp {
    metadata.creation_timestamp.as_ref().and_then(timestamp).unwrap_or_default()
}

/// A change of its status counts too.
pub(super) fn last_change(metadata: &ObjectMeta) -> Timestamp {
    metadata.managed_fields.iter().flatten().filter_map(time_of).max().unwrap_or(Timestamp::MAX)
}

/// The latest time at which this field of the spec may have been edited. `kubectl scale` records no time.
pub(super) fn last_edit(metadata: &ObjectMeta, field: &str) -> Timestamp {
    if metadata.generation == Some(1) {
        return Timestamp::MIN;
    }
    let place = format!("/f:spec/f:{field}");
    let has_field = |entry: &&ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(&place).is_some())
    };
    let times: Option<Vec<_>> =
        metadata.managed_fields.iter().flatten().filter(has_field).map(time_of).collect();
    times.into_iter().flatten().max().unwrap_or_else(|| last_change(metadata))
}
