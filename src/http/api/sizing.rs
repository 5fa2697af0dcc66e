//! The size of node groups.

use actix_web::{
    HttpResponse,
    http::StatusCode,
    post, put,
    web::{Data, Path},
};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    extract::{Removal, RemovalQuery, Write, WriteHeaders, WriteQuery},
    groups::{edit_reply, reply},
};
use crate::{
    api::GroupView,
    http::Site,
    model::GroupName,
    service::{Request, Resize, Result},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(set_size).service(increase).service(decrease).service(delete_nodes);
}

#[derive(ToSchema)]
struct Size {
    size: u32,
}

#[derive(ToSchema)]
struct Delta {
    delta: i64,
}

#[derive(ToSchema)]
struct Nodes {
    /// Names or provider IDs.
    #[schema(min_items = 1, max_items = 256)]
    nodes: Vec<String>,
}

impl Delta {
    fn of(write: &Write) -> Result<Self> {
        write.fields(|fields| Some(Self { delta: fields.required("delta")? }))
    }
}

async fn resize(site: &Site, request: &Request, name: &GroupName, resize: Resize) -> Result<HttpResponse> {
    Ok(edit_reply(StatusCode::OK, site.service.resize(request, name, resize).await?, request))
}

/// Set the target size (scaler)
///
/// Surplus nodes are drained, cheapest to lose first.
#[utoipa::path(tag = "size", params(RemovalQuery, WriteHeaders), request_body = Size,
    responses((status = 200, description = "The target is set", body = GroupView)))]
#[put("/node-groups/{name}/size")]
async fn set_size(site: Data<Site>, name: Path<GroupName>, write: Removal) -> Result<HttpResponse> {
    let body = write.fields(|fields| Some(Size { size: fields.required("size")? }))?;
    resize(&site, &write.request, &name, Resize::To(body.size)).await
}

/// Raise the target size (scaler)
///
/// `delta` must be positive.
#[utoipa::path(tag = "size", params(WriteQuery, WriteHeaders), request_body = Delta,
    responses((status = 200, description = "The target is raised", body = GroupView)))]
#[post("/node-groups/{name}/increase")]
async fn increase(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    resize(&site, &write.request, &name, Resize::Increase(Delta::of(&write)?.delta)).await
}

/// Cancel VMs that have not joined (scaler)
///
/// `delta` must be negative. This never removes a node.
#[utoipa::path(tag = "size", params(WriteQuery, WriteHeaders), request_body = Delta,
    responses((status = 200, description = "The target is lowered", body = GroupView)))]
#[post("/node-groups/{name}/decrease")]
async fn decrease(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    resize(&site, &write.request, &name, Resize::Decrease(Delta::of(&write)?.delta)).await
}

/// Remove these nodes and lower the target (scaler)
///
/// All of them, or none.
#[utoipa::path(tag = "size", params(RemovalQuery, WriteHeaders), request_body = Nodes,
    responses((status = 200, description = "They are being removed", body = GroupView)))]
#[post("/node-groups/{name}/delete-nodes")]
async fn delete_nodes(site: Data<Site>, name: Path<GroupName>, write: Removal) -> Result<HttpResponse> {
    let body = write.fields(|fields| {
        Some(Nodes { nodes: fields.required_list("nodes", |faults, path, node| faults.read(path, node)) })
    })?;
    let group = site.service.delete_nodes(&write.request, &name, &body.nodes).await?;
    Ok(reply(StatusCode::OK, group, &write.request))
}
