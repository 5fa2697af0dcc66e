//! Looking after groups, VMs and zones.

use actix_web::{
    HttpResponse,
    http::StatusCode,
    post,
    web::{Data, Json, Path},
};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    extract::{Removal, RemovalQuery, Write, WriteHeaders, WriteQuery},
    groups::{edit_reply, reply},
};
use crate::{
    api::{GroupView, VmView, ZoneView},
    http::Site,
    model::{GroupName, HostName, VmName, ZoneMode, ZoneName},
    service::{Result, VmAction, impact_of},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(pause_group).service(resume_group).service(roll_group);
    config.service(stop_vm).service(start_vm).service(replace_vm).service(forget_vm);
    config.service(keep_vm).service(adopt_vm);
    config.service(cordon_zone).service(uncordon_zone).service(drain_zone);
    config.service(cordon_host).service(uncordon_host).service(drain_host);
}

/// Pause a group (admin)
///
/// No VM is launched, picked as surplus, replaced or repaired. Joins and removals under way go on.
#[utoipa::path(tag = "groups", params(WriteQuery, WriteHeaders), responses((status = 200, description = "Paused", body = GroupView)))]
#[post("/node-groups/{name}/pause")]
async fn pause_group(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    Ok(reply(
        StatusCode::OK,
        site.service.set_paused(write.without_body()?, &name, true).await?,
        &write.request,
    ))
}

/// Resume a group (admin)
#[utoipa::path(tag = "groups", params(WriteQuery, WriteHeaders), responses((status = 200, description = "Resumed", body = GroupView)))]
#[post("/node-groups/{name}/resume")]
async fn resume_group(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    Ok(reply(
        StatusCode::OK,
        site.service.set_paused(write.without_body()?, &name, false).await?,
        &write.request,
    ))
}

#[derive(ToSchema)]
struct Roll {
    /// Also replace VMs that are up to date.
    all: Option<bool>,
}

/// Replace the VMs that are out of date (admin)
#[utoipa::path(tag = "groups", params(WriteQuery, WriteHeaders), request_body = Option<Roll>,
    responses((status = 200, description = "`status.replaces` names them", body = GroupView)))]
#[post("/node-groups/{name}/roll")]
async fn roll_group(site: Data<Site>, name: Path<GroupName>, write: Write) -> Result<HttpResponse> {
    let body = write.fields(|fields| Some(Roll { all: fields.optional("all") }))?;
    let edited = site.service.roll(&write.request, &name, body.all.unwrap_or(false)).await?;
    Ok(edit_reply(StatusCode::OK, edited, &write.request))
}

async fn act<const CAN_FORCE: bool>(
    site: &Site,
    name: &VmName,
    write: &Write<CAN_FORCE>,
    action: VmAction,
) -> Result<HttpResponse> {
    let vm = site.service.act_on_vm(write.without_body()?, name, action).await?;
    Ok(HttpResponse::Accepted().json(VmView::after(vm, &write.request)))
}

/// Drain a VM and shut it down (scaler)
///
/// It still counts in the target.
#[utoipa::path(tag = "vms", params(RemovalQuery, WriteHeaders), responses((status = 202, description = "Stopping", body = VmView)))]
#[post("/vms/{name}/stop")]
async fn stop_vm(site: Data<Site>, name: Path<VmName>, write: Removal) -> Result<HttpResponse> {
    act(&site, &name, &write, VmAction::Stop).await
}

/// Start a VM, and uncordon it once it is Ready (scaler)
#[utoipa::path(tag = "vms", params(WriteQuery, WriteHeaders), responses((status = 202, description = "Starting", body = VmView)))]
#[post("/vms/{name}/start")]
async fn start_vm(site: Data<Site>, name: Path<VmName>, write: Write) -> Result<HttpResponse> {
    act(&site, &name, &write, VmAction::Start).await
}

/// Replace a VM with a new one (scaler)
///
/// Within `maxSurge` and `maxUnavailable`; with `force`, at once.
#[utoipa::path(tag = "vms", params(RemovalQuery, WriteHeaders), responses((status = 202, description = "To be replaced", body = VmView)))]
#[post("/vms/{name}/replace")]
async fn replace_vm(site: Data<Site>, name: Path<VmName>, write: Removal) -> Result<HttpResponse> {
    act(&site, &name, &write, VmAction::Replace).await
}

/// Give up on a VM whose host is gone for good (admin)
#[utoipa::path(tag = "vms", params(RemovalQuery, WriteHeaders), responses((status = 202, description = "Forgotten", body = VmView)))]
#[post("/vms/{name}/forget")]
async fn forget_vm(site: Data<Site>, name: Path<VmName>, write: Removal) -> Result<HttpResponse> {
    act(&site, &name, &write, VmAction::Forget).await
}

/// Call off a VM's removal (admin)
///
/// Until its drain is over. The node is uncordoned, and the target rises by one if it was lowered for it.
#[utoipa::path(tag = "vms", params(WriteQuery, WriteHeaders), responses((status = 202, description = "Kept", body = VmView)))]
#[post("/vms/{name}/keep")]
async fn keep_vm(site: Data<Site>, name: Path<VmName>, write: Write) -> Result<HttpResponse> {
    let vm = site.service.keep_vm(write.without_body()?, &name).await?;
    Ok(HttpResponse::Accepted().json(VmView::after(vm, &write.request)))
}

/// Take back a machine that has a Node and no record (admin)
///
/// It joins the group that its name gives. The target rises by one unless a VM of the group is missing.
#[utoipa::path(tag = "vms", params(WriteQuery, WriteHeaders), responses((status = 202, description = "Adopted", body = VmView)))]
#[post("/vms/{name}/adopt")]
async fn adopt_vm(site: Data<Site>, name: Path<VmName>, write: Write) -> Result<HttpResponse> {
    let vm = site.service.adopt_vm(write.without_body()?, &name).await?;
    Ok(HttpResponse::Accepted().json(VmView::after(vm, &write.request)))
}

async fn set_mode(site: &Site, name: &ZoneName, write: &Write, mode: ZoneMode) -> Result<Json<ZoneView>> {
    let zone = site.service.set_zone_mode(write.without_body()?, name, mode).await?;
    Ok(Json(ZoneView { impact: impact_of(&write.request), ..zone.into() }))
}

/// Stop launching in a zone (admin)
#[utoipa::path(tag = "places", params(WriteQuery), responses((status = 200, description = "Cordoned", body = ZoneView)))]
#[post("/zones/{name}/cordon")]
async fn cordon_zone(site: Data<Site>, name: Path<ZoneName>, write: Write) -> Result<Json<ZoneView>> {
    set_mode(&site, &name, &write, ZoneMode::Cordoned).await
}

/// Launch in a zone again, and end its drain (admin)
#[utoipa::path(tag = "places", params(WriteQuery), responses((status = 200, description = "Open", body = ZoneView)))]
#[post("/zones/{name}/uncordon")]
async fn uncordon_zone(site: Data<Site>, name: Path<ZoneName>, write: Write) -> Result<Json<ZoneView>> {
    set_mode(&site, &name, &write, ZoneMode::Open).await
}

/// Cordon a zone, and move its VMs to their groups' other zones (admin)
#[utoipa::path(tag = "places", params(WriteQuery), responses((status = 200, description = "Draining", body = ZoneView)))]
#[post("/zones/{name}/drain")]
async fn drain_zone(site: Data<Site>, name: Path<ZoneName>, write: Write) -> Result<Json<ZoneView>> {
    set_mode(&site, &name, &write, ZoneMode::Draining).await
}

type HostPath = Path<(ZoneName, HostName)>;

async fn set_host_mode(
    site: &Site,
    (zone, host): &(ZoneName, HostName),
    write: &Write,
    mode: ZoneMode,
) -> Result<Json<ZoneView>> {
    let zone = site.service.set_host_mode(write.without_body()?, zone, host, mode).await?;
    Ok(Json(ZoneView { impact: impact_of(&write.request), ..zone.into() }))
}

/// Stop launching on a host (admin)
#[utoipa::path(tag = "places", params(("name" = ZoneName, Path), ("host" = HostName, Path), WriteQuery),
    responses((status = 200, description = "The host's zone", body = ZoneView)))]
#[post("/zones/{name}/hosts/{host}/cordon")]
async fn cordon_host(site: Data<Site>, path: HostPath, write: Write) -> Result<Json<ZoneView>> {
    set_host_mode(&site, &path, &write, ZoneMode::Cordoned).await
}

/// Launch on a host again, and end its drain (admin)
#[utoipa::path(tag = "places", params(("name" = ZoneName, Path), ("host" = HostName, Path), WriteQuery),
    responses((status = 200, description = "The host's zone", body = ZoneView)))]
#[post("/zones/{name}/hosts/{host}/uncordon")]
async fn uncordon_host(site: Data<Site>, path: HostPath, write: Write) -> Result<Json<ZoneView>> {
    set_host_mode(&site, &path, &write, ZoneMode::Open).await
}

/// Cordon a host, and replace its VMs by ones elsewhere (admin)
#[utoipa::path(tag = "places", params(("name" = ZoneName, Path), ("host" = HostName, Path), WriteQuery),
    responses((status = 200, description = "The host's zone", body = ZoneView)))]
#[post("/zones/{name}/hosts/{host}/drain")]
async fn drain_host(site: Data<Site>, path: HostPath, write: Write) -> Result<Json<ZoneView>> {
    set_host_mode(&site, &path, &write, ZoneMode::Draining).await
}
