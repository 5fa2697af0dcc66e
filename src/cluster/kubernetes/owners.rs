//! Finds out whether the object that made a pod still exists.

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::{convert, discovery::api_group, failure};
use crate::{
    cluster::{Result, pods, template::Template},
    model::{Owner, OwnerSpec, OwnerState},
};

/// `None` if the cluster no longer has the kind. It may serve a custom one under another version by now.
async fn resource_of(client: &Client, owner: &Owner) -> Result<Option<(ApiResource, bool)>> {
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    if ["", "apps", "batch"].contains(&group) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
        return Ok(Some((resource, owner.kind != "Node")));
    }
    let served = api_group(client, group).await.map_err(failure)?.map(|group| group.resources_by_stability());
    let found = served.into_iter().flatten().find(|(resource, _)| resource.kind == owner.kind);
    Ok(found.map(|(resource, traits)| (resource, traits.scope == kube::discovery::Scope::Namespaced)))
}

fn pod_template(workload: &DynamicObject, owner: &Owner) -> Option<Template> {
    let places = ["/spec/template", "/spec/jobTemplate/spec/template"];
    let template = places.into_iter().find_map(|place| workload.data.pointer(place))?;
    Some(Template::read(&serde_json::from_value(template.clone()).ok()?, owner))
}

fn spec(workload: &DynamicObject, owner: &Owner) -> OwnerSpec {
    let template = pod_template(workload, owner);
    OwnerSpec {
        pin: template.as_ref().and_then(Template::named_nodes),
        scratch_paths: template.map(|template| template.scratch_paths).unwrap_or_default(),
        data_nodes: convert::data_nodes(workload),
    }
}

pub(super) async fn get(client: &Client, owner: &Owner) -> Result<Option<DynamicObject>> {
    let api: Api<DynamicObject> = match resource_of(client, owner).await? {
        None => return Ok(None),
        Some((resource, true)) => Api::namespaced_with(client.clone(), &owner.namespace, &resource),
        Some((resource, false)) => Api::all_with(client.clone(), &resource),
    };
    api.get_opt(&owner.name).await.map_err(failure)
}

pub(super) async fn read(client: &Client, owner: &Owner) -> Result<OwnerState> {
    let Some(object) = get(client, owner).await? else { return Ok(OwnerState::Gone) };
    let controller = object.owner_references().iter().find(|parent| parent.controller == Some(true));
    Ok(match controller.filter(|_| owner.may_have_parent()) {
        None => OwnerState::Exists(spec(&object, owner)),
        Some(parent) => OwnerState::PartOf(pods::owner_from(parent, owner.namespace.clone())),
    })
}
