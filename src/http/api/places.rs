//! The cluster, the zones, the machine types and the images.

use actix_web::{
    HttpResponse, delete, get, post,
    web::{Data, Json, Path},
};
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read, Removal, RemovalQuery, Write, WriteHeaders, WriteQuery};
use crate::{
    api::{ClusterView, ImageView, List, MachineTypeView, ZoneView},
    http::Site,
    model::{Orphan, VmName, ZoneName},
    service::Result,
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(get_cluster).service(list_zones).service(list_machine_types);
    config.service(list_images).service(refresh_image).service(delete_machine);
}

/// Read the cluster's state
#[utoipa::path(tag = "places", responses((status = 200, description = "As last seen", body = ClusterView)))]
#[get("/cluster")]
async fn get_cluster(site: Data<Site>, _read: Read) -> Result<Json<ClusterView>> {
    Ok(Json(site.service.cluster().await?.into()))
}

/// List zones
#[utoipa::path(tag = "places", params(PageQuery), responses((status = 200, description = "By name", body = List<ZoneView>)))]
#[get("/zones")]
async fn list_zones(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<ZoneView>>> {
    Ok(Json(List::of(site.service.zones(&read.query.paging()?).await?, ZoneView::from)))
}

/// Delete a machine that has neither a record nor a Node (admin)
///
/// It is one of a zone's `orphans` or `foreign` machines. This takes `force`, because its disks may have data.
#[utoipa::path(tag = "places", params(("name" = ZoneName, Path), ("machine" = VmName, Path), RemovalQuery, WriteHeaders),
    responses((status = 202, description = "Being deleted", body = Orphan)))]
#[delete("/zones/{name}/machines/{machine}")]
async fn delete_machine(
    site: Data<Site>,
    path: Path<(ZoneName, VmName)>,
    write: Removal,
) -> Result<HttpResponse> {
    let (zone, machine) = &*path;
    Ok(HttpResponse::Accepted().json(site.service.delete_machine(&write.request, zone, machine).await?))
}

/// List machine types
#[utoipa::path(tag = "places", params(PageQuery),
    responses((status = 200, description = "By name", body = List<MachineTypeView>)))]
#[get("/machine-types")]
async fn list_machine_types(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<MachineTypeView>>> {
    Ok(Json(List::of(site.service.machine_types(&read.query.paging()?), MachineTypeView::from)))
}

/// List the images that nodeherd can fetch
#[utoipa::path(tag = "places", params(PageQuery), responses((status = 200, description = "By name", body = List<ImageView>)))]
#[get("/images")]
async fn list_images(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<ImageView>>> {
    Ok(Json(List::of(site.service.images(&read.query.paging()?).await?, |image| image)))
}

/// Take the newest build of an image (admin)
///
/// New VMs get the old build until the download has been checked. Then the VMs of the old build are out of date.
#[utoipa::path(tag = "places", params(WriteQuery),
    responses((status = 202, description = "One item for each architecture", body = List<ImageView>)))]
#[post("/images/{name}/refresh")]
async fn refresh_image(site: Data<Site>, name: Path<String>, write: Write) -> Result<HttpResponse> {
    let items = site.service.refresh_image(write.without_body()?, &name).await?;
    Ok(HttpResponse::Accepted().json(List { items, next: None }))
}
