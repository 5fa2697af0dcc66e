//! The definitions of node groups.

use actix_web::{
    HttpResponse, delete, get,
    http::{StatusCode, header},
    patch, post, put,
    web::{Data, Json, Path, Payload},
};
use jiff::Timestamp;
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read, Removal, RemovalQuery, Write, WriteHeaders, WriteQuery};
use crate::{
    api::{Calendar, GroupDiff, GroupView, List},
    http::{Site, input},
    model::{Definition, FaultType, Group, GroupName, read_object},
    service::{Edited, Proposal, Request, Result, impact_of},
};

pub fn routes(config: &mut ServiceConfig) {
    config
        .service(list_groups)
        .service(create_group)
        .service(get_group)
        .service(get_calendar)
        .service(diff_group)
        .service(put_group)
        .service(patch_group)
        .service(delete_group);
}

pub fn reply(status: StatusCode, group: Group, request: &Request) -> HttpResponse {
    with_etag(status, changed(group, request))
}

pub fn edit_reply(status: StatusCode, edited: Edited, request: &Request) -> HttpResponse {
    let mut view = changed(edited.group, request);
    view.status.replaces = Some(edited.replaces);
    view.status.removes = Some(edited.removes);
    with_etag(status, view)
}

fn changed(group: Group, request: &Request) -> GroupView {
    let mut view = GroupView::new(group, &request.caller);
    view.status.impact = impact_of(request);
    view
}

fn with_etag(status: StatusCode, view: GroupView) -> HttpResponse {
    let etag = header::ETag(header::EntityTag::new_strong(view.status.generation.to_string()));
    HttpResponse::build(status).insert_header(etag).json(view)
}

/// List groups
#[utoipa::path(tag = "groups", params(PageQuery), responses((status = 200, description = "By name", body = List<GroupView>)))]
#[get("/node-groups")]
async fn list_groups(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<GroupView>>> {
    let page = site.service.groups(&read.query.paging()?).await?;
    Ok(Json(List::of(page, |group| GroupView::new(group, &read.caller))))
}

/// Create a group (admin)
///
/// It starts at `minSize`.
#[utoipa::path(tag = "groups", params(WriteQuery, WriteHeaders), request_body = Definition,
    responses((status = 201, description = "Created", body = GroupView)))]
#[post("/node-groups")]
async fn create_group(site: Data<Site>, write: Write) -> Result<HttpResponse> {
    let group = site.service.create_group(&write.request, write.json()?).await?;
    Ok(reply(StatusCode::CREATED, group, &write.request))
}

/// Read a group
#[utoipa::path(tag = "groups", responses((status = 200, description = "The group", body = GroupView)))]
#[get("/node-groups/{name}")]
async fn get_group(site: Data<Site>, name: Path<GroupName>, read: Read) -> Result<HttpResponse> {
    Ok(with_etag(StatusCode::OK, GroupView::new(site.service.group(&name).await?, &read.caller)))
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Range {
    /// Such as `2027-03-01T00:00:00Z`. Default: now.
    from: Option<Timestamp>,
    /// Default: a week after `from`. The range can be two years long, and hold 20,000 starts.
    to: Option<Timestamp>,
}

/// List a group's schedules, disruption windows and expiries by time
#[utoipa::path(tag = "groups", params(Range), responses((status = 200, description = "All that overlaps the range", body = Calendar)))]
#[get("/node-groups/{name}/calendar")]
async fn get_calendar(site: Data<Site>, name: Path<GroupName>, read: Read<Range>) -> Result<Json<Calendar>> {
    let from = read.query.from.unwrap_or_else(crate::system::clock::now);
    let to = read.query.to.unwrap_or(from.checked_add(crate::model::WEEK).unwrap_or(from));
    Ok(Json(Calendar { items: site.service.calendar(&name, from, to).await? }))
}

/// Give one of the three.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it only documents the body")]
struct DiffBody {
    /// As for `PUT`.
    #[schema(value_type = Option<Object>)]
    definition: Option<()>,
    /// The `spec` of a `NodeGroup` resource.
    #[schema(value_type = Option<Object>)]
    spec: Option<()>,
    /// True, for the group's deletion.
    delete: Option<bool>,
}

/// Say what a definition would change
///
/// It changes nothing, so any role may ask. Only an admin learns whether `cloudInit` differs.
#[utoipa::path(tag = "groups", request_body = DiffBody,
    responses((status = 200, description = "The old and new values, and the VMs that would go", body = GroupDiff)))]
#[post("/node-groups/{name}/diff")]
async fn diff_group(
    site: Data<Site>,
    name: Path<GroupName>,
    read: Read,
    payload: Payload,
) -> Result<Json<GroupDiff>> {
    let body = input::json_object(&input::body(payload, input::MAX_BODY_BYTES).await?)?;
    let proposal = read_object(body, |fields| {
        match (
            fields.optional("definition"),
            fields.optional("spec"),
            fields.optional("delete").unwrap_or(false),
        ) {
            (Some(definition), None, false) => Some(Proposal::Definition(definition)),
            (None, Some(spec), false) => Some(Proposal::Spec(spec)),
            (None, None, true) => Some(Proposal::Deletion),
            _ => {
                fields.fault(
                    "definition",
                    FaultType::Required,
                    "give one of `definition`, `spec` and `delete`",
                );
                None
            }
        }
    })?;
    Ok(Json(site.service.diff(&read.caller, &name, proposal).await?))
}

/// Create a group or replace its definition (admin)
///
/// The target size is kept, and pulled inside the new bounds.
#[utoipa::path(tag = "groups", params(WriteQuery, WriteHeaders),
    request_body = ref("#/components/schemas/DefinitionReplacement"),
    responses((status = 200, description = "Replaced", body = GroupView), (status = 201, description = "Created", body = GroupView)))]
#[put("/node-groups/{name}")]
async fn put_group(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    let (group, is_new) = site.service.put_group(&write.request, &name, write.json()?).await?;
    Ok(edit_reply(if is_new { StatusCode::CREATED } else { StatusCode::OK }, group, &write.request))
}

/// Change part of a definition (admin)
#[utoipa::path(tag = "groups", params(WriteQuery, WriteHeaders),
    request_body = ref("#/components/schemas/DefinitionPatch"),
    responses((status = 200, description = "Changed", body = GroupView)))]
#[patch("/node-groups/{name}")]
async fn patch_group(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    let group = site.service.patch_group(&write.request, &name, write.json()?).await?;
    Ok(edit_reply(StatusCode::OK, group, &write.request))
}

/// Delete a group (admin)
///
/// The group stays listed until its VMs are drained and gone.
#[utoipa::path(tag = "groups", params(RemovalQuery, WriteHeaders),
    responses((status = 202, description = "Being deleted", body = GroupView)))]
#[delete("/node-groups/{name}")]
async fn delete_group(site: Data<Site>, name: Path<GroupName>, write: Removal) -> Result<HttpResponse> {
    Ok(edit_reply(
        StatusCode::ACCEPTED,
        site.service.delete_group(&write.request, &name).await?,
        &write.request,
    ))
}
