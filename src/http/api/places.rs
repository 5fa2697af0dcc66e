//! The cluster, the zones and the machine types.

use actix_web::{
    get,
    web::{Data, Json},
};
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read};
use crate::{
    api::{ClusterView, List, MachineTypeView, ZoneView},
    http::Site,
    service::Result,
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(get_cluster).service(list_zones).service(list_machine_types);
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

/// List machine types
#[utoipa::path(tag = "places", params(PageQuery),
    responses((status = 200, description = "By name", body = List<MachineTypeView>)))]
#[get("/machine-types")]
async fn list_machine_types(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<MachineTypeView>>> {
    Ok(Json(List::of(site.service.machine_types(&read.query.paging()?), MachineTypeView::from)))
}
