//! What `--prune` would do. It goes by diffs, which any token may ask for, so that `apply` and `diff` agree.

mod renames;

use anyhow::Context;
use renames::{Created, Outline, Totals};
pub(super) use renames::{Handover, Renames};
use serde_json::{Value, json};

use super::{client::Client, files::Wanted};
use crate::{
    api::{FieldChange, GroupDiff, GroupView, field_changes},
    model::Group,
};

const TARGET: &str = "targetSize";

/// A group that nodeherd made for pending pods is in nobody's file, and one from a resource is not ours to delete.
pub(super) fn unwanted<'a>(existing: &'a [GroupView], wanted: &[Wanted]) -> Vec<&'a GroupView> {
    let is_unwanted = |GroupView { definition, status }: &&GroupView| {
        !status.provisioned
            && status.resource.is_none()
            && !wanted.iter().any(|group| group.name() == definition.name.as_str())
    };
    existing.iter().filter(is_unwanted).collect()
}

/// `diffs` has one for each of `wanted`, in that order.
pub(super) fn renames(existing: &[GroupView], wanted: &[Wanted], diffs: &[GroupDiff]) -> Renames {
    let mut created = Vec::new();
    let mut kept = Totals::default();
    for (group, diff) in wanted.iter().zip(diffs) {
        match existing.iter().find(|old| old.definition.name == diff.name) {
            Some(old) => {
                kept.before += old.status.target_size;
                kept.after += new_number(diff, TARGET).unwrap_or(old.status.target_size);
            }
            None => created.push(outline_of_new(group, diff)),
        }
    }
    let pruned: Vec<_> = unwanted(existing, wanted).into_iter().map(outline_of_old).collect();
    renames::plan(&pruned, &created, kept)
}

/// The new group's diff with the size that it takes over. It fails if `[policy]` has no room for both groups.
pub(super) async fn try_handover(
    client: &Client,
    group: &Wanted,
    handover: &Handover,
) -> anyhow::Result<GroupDiff> {
    let mut spec = group.document.body.clone();
    spec["replicas"] = handover.size.into();
    let diff = client.diff(group.name(), json!({"spec": spec})).await;
    diff.with_context(|| {
        format!("group {} cannot have its nodes beside those of {}", handover.to, handover.from)
    })
}

fn new_number(diff: &GroupDiff, field: &str) -> Option<u32> {
    diff.changes.iter().find(|change| change.field == field)?.new.as_u64()?.try_into().ok()
}

fn fields_of(changes: &[FieldChange]) -> Vec<(String, Value)> {
    let of_definition = changes.iter().filter(|change| change.field != TARGET);
    of_definition.map(|change| (change.field.clone(), change.new.clone())).collect()
}

fn outline_of_new(group: &Wanted, diff: &GroupDiff) -> Created {
    let target = new_number(diff, TARGET).unwrap_or_default();
    let has_replicas = !group.document.body["replicas"].is_null();
    Created {
        outline: Outline { name: group.name().into(), target, fields: fields_of(&diff.changes) },
        max_size: new_number(diff, "maxSize").filter(|_| !has_replicas),
    }
}

/// It is described as the diff of its creation would describe it.
fn outline_of_old(GroupView { definition, status }: &GroupView) -> Outline {
    let mut group = Group::new(definition.clone(), status.created_at);
    // A diff tells only whether there is a text, so any text can stand for one that is hidden.
    if status.cloud_init_hidden {
        group.definition.cloud_init = Some("hidden".into());
    }
    let fields = fields_of(&field_changes(None, &group));
    Outline { name: definition.name.to_string(), target: status.target_size, fields }
}
