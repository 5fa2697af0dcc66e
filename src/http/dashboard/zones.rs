use actix_web::{HttpResponse, get, web::Data};
use askama::Template;

use super::{
    frame::{Frame, render},
    visitor::Visitor,
    words::{self, Tone},
};
use crate::{
    http::Site,
    model::ZoneMode,
    service::{ClusterSummary, Paging, Result, ZoneSummary},
};

#[derive(Template)]
#[template(path = "dashboard/zones.html")]
struct ZonesPage {
    frame: Frame,
    cluster: ClusterSummary,
    zones: Vec<ZoneSummary>,
}

#[get("/zones")]
pub async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    let zones = site.service.zones(&Paging::first(1000)).await?.items;
    render(&ZonesPage { frame: visitor.frame, cluster: site.service.cluster().await?, zones })
}
