//! A group in the form of a `NodeGroup` resource.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::model::{Definition, Group, GroupName, RESOURCE_API_VERSION, RESOURCE_KIND};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Resource)]
pub struct ResourceView {
    pub name: GroupName,
    pub uid: String,
    /// The `metadata.generation` whose `spec` is in force.
    pub generation: i64,
}

impl ResourceView {
    pub(super) fn of(group: &Group) -> Option<Self> {
        let link = group.resource.clone()?;
        Some(Self { name: group.name().clone(), uid: link.uid, generation: link.generation })
    }
}

/// From a group as the API gives it. There is none if its `cloudInit` is hidden, which the resource would erase.
pub(crate) fn resource_of(mut group: Value) -> Option<Value> {
    let name = group["name"].take();
    let status = group["status"].take();
    let secret = &status["cloudInitSecret"];
    if !secret.is_null() {
        group["cloudInit"] = Value::Null;
        group["cloudInitSecret"] = secret.clone();
    } else if status["cloudInitHidden"] == true {
        return None;
    }
    let spec = without_defaults(group);
    Some(
        json!({"apiVersion": RESOURCE_API_VERSION, "kind": RESOURCE_KIND, "metadata": {"name": name}, "spec": spec}),
    )
}

pub(super) fn without_defaults(mut definition: Value) -> Value {
    let mut defaults = json!(Definition::default());
    defaults["maxSize"] = Value::Null;
    defaults["scaleDown"]["replace"] = definition.get("sizing").map(|_| true).into();
    defaults["taints"] = json!([{"value": ""}]);
    defaults["startupTaints"] = json!([{"value": ""}]);
    defaults["schedules"] = json!([{"timeZone": "UTC"}]);
    defaults["disruption"] = json!({"windows": [{"timeZone": "UTC"}]});
    drop_defaults(&mut definition, &defaults);
    definition
}

/// A list's first default stands for each of its items.
fn drop_defaults(value: &mut Value, defaults: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_defaults(item, &defaults[0])),
        Value::Object(fields) => fields.retain(|key, field| {
            drop_defaults(field, &defaults[key]);
            ![&Value::Null, &json!([]), &json!({}), &defaults[key]].contains(&&*field)
        }),
        _ => {}
    }
}
