//! Single VMs.

use actix_web::{
    HttpResponse, delete, get,
    web::{Data, Json, Path},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read, Removal, RemovalQuery, WriteHeaders};
use crate::{
    api::{List, VmView},
    http::Site,
    model::{GroupName, Phase, VmName, ZoneName},
    service::{Result, VmFilter},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(list_vms).service(get_vm).service(get_vm_log).service(delete_vm);
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct VmQuery {
    group: Option<GroupName>,
    /// Without it, every phase but `Deleted`.
    phase: Option<Phase>,
    provider_id: Option<String>,
    zone: Option<ZoneName>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    after: Option<String>,
}

/// List VMs
#[utoipa::path(tag = "vms", params(VmQuery), responses((status = 200, description = "By name", body = List<VmView>)))]
#[get("/vms")]
async fn list_vms(site: Data<Site>, read: Read<VmQuery>) -> Result<Json<List<VmView>>> {
    let VmQuery { group, phase, provider_id, zone, limit, after } = read.query;
    let filter = VmFilter { group, phase, provider_id, zone, name_part: None };
    let page = site.service.vms(&filter, &PageQuery { limit, after }.paging()?).await?;
    Ok(Json(List::of(page, VmView::from)))
}

/// Read a VM
#[utoipa::path(tag = "vms", responses((status = 200, description = "The VM, also after it is deleted", body = VmView)))]
#[get("/vms/{name}")]
async fn get_vm(site: Data<Site>, name: Path<VmName>, _read: Read) -> Result<Json<VmView>> {
    Ok(Json(site.service.vm(&name).await?.into()))
}

/// Read a VM's join log
#[utoipa::path(tag = "vms", responses((status = 200, description = "Its last 64 KiB, without secrets", body = String)))]
#[get("/vms/{name}/log")]
async fn get_vm_log(site: Data<Site>, name: Path<VmName>, _read: Read) -> Result<String> {
    site.service.vm_log(&name).await
}

/// Remove a VM and lower its group's target (scaler)
#[utoipa::path(tag = "vms", params(RemovalQuery, WriteHeaders),
    responses((status = 202, description = "Being removed", body = VmView)))]
#[delete("/vms/{name}")]
async fn delete_vm(site: Data<Site>, name: Path<VmName>, write: Removal) -> Result<HttpResponse> {
    let vm = site.service.delete_vm(&write.request, &name).await?;
    Ok(HttpResponse::Accepted().json(VmView::after(vm, &write.request)))
}
